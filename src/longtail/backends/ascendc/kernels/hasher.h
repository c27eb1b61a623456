// Ids to slots, a tile at a time: copy in, compute, copy out. The recipes are written once, over
// each chip's own 64-bit arithmetic.
#include "bits.h"
#if __NPU_ARCH__ == 3510
#include "words_950.h"
#else
#include "words_910b.h"
#endif

namespace longtail {

using Recipe = int64_t;
constexpr Recipe kFmix64 = 0, kXxh64 = 1;

// What the array `keys` holds: nothing; the fields' keys, repeated so that a tile can begin at any
// field; or for each id, the hash of the columns before this one.
using Keys = int64_t;
constexpr Keys kNone = 0, kOfFields = 1, kOfCross = 2;

struct HashRule {
    Recipe recipe;
    IntegerType idType;
    IntegerType slotType;
    Keys keys;
    int64_t fields;
    uint64_t key;
    uint64_t numSlots;    // 0 keeps the whole hash.
    uint64_t reciprocal;  // 2^65 / numSlots, or 0 for a power of two.
};

class Hasher {
public:
    // `keys`, `slots` and `fingerprints` may be null. With two `buffers`, copies overlap the work.
    __aicore__ inline void Init(TPipe& pipe, GM_ADDR ids, GM_ADDR keys, GM_ADDR slots,
                                GM_ADDR fingerprints, const HashRule& rule, int32_t capacity,
                                uint8_t buffers)
    {
        rule_ = rule;
        ids_ = Global<int32_t>(ids);
        keys_ = Global<int32_t>(keys);
        slots_ = Global<int32_t>(slots);
        fingerprints_ = Global<uint16_t>(fingerprints);
        hasFingerprints_ = fingerprints != nullptr;
        uint32_t wordBytes = capacity * sizeof(uint64_t);
        pipe.InitBuffer(idQueue_, buffers, wordBytes);
        pipe.InitBuffer(keyQueue_, buffers, wordBytes);
        pipe.InitBuffer(slotQueue_, buffers, wordBytes);
        pipe.InitBuffer(fingerprintQueue_, buffers, capacity * sizeof(uint16_t));
        pipe.InitBuffer(hashBuffer_, wordBytes);
        pipe.InitBuffer(keyBuffer_, wordBytes);
        hash_ = Words::In(hashBuffer_);
        key_ = Words::In(keyBuffer_);
        words_.Init(pipe, capacity);
    }

    __aicore__ inline void CopyIn(int64_t first, int32_t count)
    {
        int32_t halves = HalvesOf(rule_.idType);
        Lanes ids = idQueue_.AllocTensor<int32_t>();
        Fetch(ids, ids_[first * halves], count * halves);
        idQueue_.EnQue(ids);
        if (rule_.keys == kNone) return;
        Lanes keys = keyQueue_.AllocTensor<int32_t>();
        Fetch(keys, keys_[2 * (rule_.keys == kOfCross ? first : first % rule_.fields)], 2 * count);
        keyQueue_.EnQue(keys);
    }

    __aicore__ inline void Compute(int32_t count)
    {
        words_.SetCount(count);
        Load(hash_, idQueue_, rule_.idType);
        if (rule_.recipe == kXxh64) {
            Xxh64();
        } else {
            KeyedFmix64();
        }
        if (hasFingerprints_) {
            LocalTensor<uint16_t> fingerprints = fingerprintQueue_.AllocTensor<uint16_t>();
            words_.StoreTop(fingerprints, hash_);
            fingerprintQueue_.EnQue(fingerprints);
        }
        if (rule_.reciprocal == 0) {
            words_.Mask(hash_, rule_.numSlots - 1);
        } else {
            words_.Remainder(hash_, rule_.numSlots, rule_.reciprocal);
        }
    }

    __aicore__ inline void CopyOut(int64_t first, int32_t count)
    {
        int32_t halves = HalvesOf(rule_.slotType);
        Lanes slots = slotQueue_.AllocTensor<int32_t>();
        if (halves == 2) {
            words_.StoreWhole(slots, hash_);
        } else {
            words_.StoreLow(slots, hash_);
        }
        slotQueue_.EnQue(slots);
        slots = slotQueue_.DeQue<int32_t>();
        Store(slots_[first * halves], slots, count * halves);
        slotQueue_.FreeTensor(slots);
        if (!hasFingerprints_) return;
        LocalTensor<uint16_t> fingerprints = fingerprintQueue_.DeQue<uint16_t>();
        Store(fingerprints_[first], fingerprints, count);
        fingerprintQueue_.FreeTensor(fingerprints);
    }

    // A slot of the last tile, for the scalar unit. The caller orders it with the vector unit.
    __aicore__ inline int64_t Slot(int32_t i) const { return words_.At(hash_, i); }

private:
    using Incoming = TQue<TPosition::VECIN, 2>;  // It holds this tile and the next.

    static constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
    static constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87, kPrime2 = 0xC2B2AE3D27D4EB4F;
    static constexpr uint64_t kPrime3 = 0x165667B19E3779F9, kPrime4 = 0x85EBCA77C2B2AE63;
    static constexpr uint64_t kPrime5 = 0x27D4EB2F165667C5;

    __aicore__ inline static int32_t HalvesOf(IntegerType type)
    {
        return type == kInt64 ? 2 : 1;
    }

    __aicore__ inline void Load(const Word& w, Incoming& queue, IntegerType type)
    {
        Lanes arrived = queue.DeQue<int32_t>();
        words_.Load(w, arrived, type);
        queue.FreeTensor(arrived);
    }

    __aicore__ inline void Fmix64(const Word& h)
    {
        words_.XorShift(h, 33);
        words_.Multiply(h, 0xFF51AFD7ED558CCD);
        words_.XorShift(h, 33);
        words_.Multiply(h, 0xC4CEB9FE1A85EC53);
        words_.XorShift(h, 33);
    }

    __aicore__ inline void KeyedFmix64()
    {
        if (rule_.keys == kOfFields) {
            Load(key_, keyQueue_, kInt64);
        } else {
            words_.Fill(key_, rule_.key);
        }
        words_.Xor(hash_, key_);
        Fmix64(hash_);
        if (rule_.keys != kOfCross) return;
        Load(key_, keyQueue_, kInt64);
        words_.Multiply(key_, kGolden, hash_);
        Word crossed = key_;
        key_ = hash_;
        hash_ = crossed;
        Fmix64(hash_);
    }

    // Of the id's eight bytes. A cross's earlier columns are the seed.
    __aicore__ inline void Xxh64()
    {
        if (rule_.keys == kNone) {
            words_.Fill(key_, rule_.key + kPrime5 + 8);
        } else {
            Load(key_, keyQueue_, kInt64);
            words_.Multiply(key_, 1, kPrime5 + 8);
        }
        words_.Multiply(hash_, kPrime2);
        words_.Rotate(hash_, 31);
        words_.Multiply(hash_, kPrime1);
        words_.Xor(hash_, key_);
        words_.Rotate(hash_, 27);
        words_.Multiply(hash_, kPrime1, kPrime4);
        words_.XorShift(hash_, 33);
        words_.Multiply(hash_, kPrime2);
        words_.XorShift(hash_, 29);
        words_.Multiply(hash_, kPrime3);
        words_.XorShift(hash_, 32);
    }

    HashRule rule_;
    bool hasFingerprints_;
    GlobalTensor<int32_t> ids_, keys_, slots_;
    GlobalTensor<uint16_t> fingerprints_;
    Incoming idQueue_, keyQueue_;
    TQue<TPosition::VECOUT, 1> slotQueue_, fingerprintQueue_;
    TBuf<TPosition::VECCALC> hashBuffer_, keyBuffer_;
    Word hash_, key_;
    Words words_;
};

}  // namespace longtail
