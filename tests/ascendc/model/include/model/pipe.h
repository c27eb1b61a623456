// Cores, buffers, queues and synchronisation.
#pragma once

#include "tensors.h"

namespace AscendC {

inline int64_t GetBlockIdx() { return ascend_model::block_index(); }
inline int64_t GetBlockNum() { return ascend_model::block_count(); }
inline int64_t GetSubBlockIdx() { return ascend_model::sub_block_index(); }

template <TPosition position, int32_t depth>
class TQue {
    static_assert(position != TPosition::VECCALC, "a queue cannot be at VECCALC");
    static_assert(depth > 0, "queues of depth 0 are not modelled");

public:
    template <typename T>
    LocalTensor<T> AllocTensor(MODEL_SITE) {
        using namespace ascend_model;
        return LocalTensor<T>(alloc_tensor(site, queue, TypeOf<T>::value));
    }
    template <typename T>
    bool EnQue(const LocalTensor<T>& tensor, MODEL_SITE) {
        ascend_model::enqueue(site, queue, tensor.model_view);
        return true;
    }
    template <typename T>
    LocalTensor<T> DeQue(MODEL_SITE) {
        return LocalTensor<T>(ascend_model::dequeue(site, queue, ascend_model::TypeOf<T>::value));
    }
    template <typename T>
    void FreeTensor(LocalTensor<T>& tensor, MODEL_SITE) {
        ascend_model::free_tensor(site, queue, tensor.model_view);
    }

private:
    friend class TPipe;
    int queue = -1;
};

template <TPosition position = TPosition::VECCALC>
class TBuf {
    static_assert(position == TPosition::VECCALC, "only TBuf<VECCALC> is modelled");

public:
    template <typename T>
    LocalTensor<T> Get(MODEL_SITE) {
        return Get<T>(0, site);
    }
    template <typename T>
    LocalTensor<T> Get(uint32_t elements, MODEL_SITE) {
        using namespace ascend_model;
        return LocalTensor<T>(get_scratch(site, buffer, TypeOf<T>::value, elements));
    }

private:
    friend class TPipe;
    int buffer = -1;
};

class TPipe {
public:
    TPipe(MODEL_SITE) : made(site) { ascend_model::open_pipe(site, this); }
    TPipe(const TPipe&) = delete;
    ~TPipe() { ascend_model::close_pipe(made); }

    template <TPosition position, int32_t depth>
    bool InitBuffer(TQue<position, depth>& queue, uint8_t buffers, uint32_t bytes, MODEL_SITE) {
        ascend_model::init_queue(site, queue.queue, position, depth, buffers, bytes);
        return true;
    }
    template <TPosition position>
    bool InitBuffer(TBuf<position>& scratch, uint32_t bytes, MODEL_SITE) {
        ascend_model::init_scratch(site, scratch.buffer, bytes);
        return true;
    }
    TEventID FetchEventID(HardEvent event, MODEL_SITE) {
        return ascend_model::fetch_event_id(site, event);
    }
    template <HardEvent event>
    TEventID FetchEventID(MODEL_SITE) {
        return FetchEventID(event, site);
    }

private:
    ascend_model::Site made;
};

template <pipe_t pipe>
void PipeBarrier(MODEL_SITE) {
    static_assert(pipe != PIPE_S, "PIPE_S has no barrier");
    ascend_model::pipe_barrier(site, pipe);
}
template <HardEvent event>
void SetFlag(int32_t id, MODEL_SITE) {
    ascend_model::set_flag(site, event, id);
}
template <HardEvent event>
void WaitFlag(int32_t id, MODEL_SITE) {
    ascend_model::wait_flag(site, event, id);
}
template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id, MODEL_SITE) {
    ascend_model::cross_core_set(site, mode, pipe, id);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, MODEL_SITE) {
    ascend_model::cross_core_wait(site, mode, pipe, id);
}

}  // namespace AscendC

// The real one is outside the namespace too.
inline AscendC::TPipe* GetTPipePtr(MODEL_SITE) {
    return static_cast<AscendC::TPipe*>(ascend_model::current_pipe(site));
}
