// Views of local and global memory. A view is checked when it is used.
#pragma once

#include "calls.h"

namespace AscendC {

template <typename T>
class LocalTensor {
public:
    LocalTensor() {}
    explicit LocalTensor(const ascend_model::Local& view) : model_view(view) {}

    LocalTensor operator[](uint32_t offset) const {
        LocalTensor moved = *this;
        moved.model_view.offset += offset * sizeof(T);
        return moved;
    }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> retyped(model_view);
        retyped.model_view.type = ascend_model::TypeOf<U>::value;
        return retyped;
    }
    T GetValue(uint32_t index, MODEL_SITE) const {
        T value;
        ascend_model::get_value(site, (*this)[index].model_view, &value);
        return value;
    }
    template <typename S>
    void SetValue(uint32_t index, S value, MODEL_SITE) const {
        T element = static_cast<T>(value);
        ascend_model::set_value(site, (*this)[index].model_view, &element);
    }

    ascend_model::Local model_view{ascend_model::TypeOf<T>::value};
};

template <typename T>
class GlobalTensor {
public:
    void SetGlobalBuffer(T* buffer, uint64_t elements = UINT64_MAX) {
        model_view = {model_view.type, reinterpret_cast<uint64_t>(buffer), elements};
    }
    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor moved = *this;
        moved.model_view.index += offset;
        return moved;
    }
    T GetValue(uint64_t index, MODEL_SITE) const {
        T value;
        ascend_model::get_value(site, (*this)[index].model_view, &value);
        return value;
    }

    ascend_model::Global model_view{ascend_model::TypeOf<T>::value};
};

}  // namespace AscendC
