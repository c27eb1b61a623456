// Reduce the rows of a graph, each with the template of its degree's bucket.
#include "total.h"

namespace longtail {

// The buckets are the degrees under these, and the hubs. An earlier launch has cut each hub into
// pieces of kLarge edges, and reduced those; here their totals are combined in order.
constexpr int32_t kSmall = 8, kMedium = 32, kLarge = 128;

// A line of the array `runs`.
struct Run {
    int64_t start;  // Its first edge, or a hub's first piece.
    int64_t count;
    int64_t row;
    int64_t degree;  // 0 for a piece.
};

struct RowTiling {
    int64_t numRuns;
    int64_t arePieces;  // A piece's total has the piece's number, not its row's.
    int64_t width;
    int64_t outPitch;
    IntegerType columnType;
    Fold fold;
    int64_t stage;  // Elements in one buffer of rows. Each bucket's panel fits it.
    int64_t smallPanel;
    int64_t mediumPanel;
    int64_t largePanel;
};

// The weighted rows of `x` at the sources of edges.
template <typename T>
struct Sources {
    Matrix<T> x;
    Integers columns;
    GlobalTensor<float> weights;
    bool hasWeights;
    Stage<T> stage;

    __aicore__ inline void Init(TPipe& pipe, GM_ADDR xAddress, GM_ADDR columnAddress,
                                GM_ADDR weightAddress, const RowTiling& tiling)
    {
        x.Init(xAddress, tiling.width);
        columns.Init(columnAddress, tiling.columnType);
        weights = Global<float>(weightAddress);
        hasWeights = weightAddress != nullptr;
        stage.Init(pipe, tiling.stage);
    }

    template <int32_t MOST>
    __aicore__ inline void List(Batch<MOST>& batch, const Run& run) const
    {
        batch.count = static_cast<int32_t>(run.count);
        for (int32_t i = 0; i < MOST && i < batch.count; ++i) {
            batch.rows[i] = columns.At(run.start + i);
            if (hasWeights) batch.weights[i] = weights.GetValue(run.start + i);
        }
    }

    template <int32_t MOST>
    __aicore__ inline Staged<float> Values(const Staged<T>& staged, const Batch<MOST>& batch,
                                           const Panel& panel)
    {
        Staged<float> rows = stage.Widen(staged);
        if (hasWeights) Weigh(rows, batch, panel.width);
        return rows;
    }
};

// `Edges` says what is reduced. It has `sources`, and
//   Prepare(rows, batch, run, panel)  which makes the sources' rows into the Values to fold,
//   End(total, run, panel)            which may add to the total, and gives its scale, and
//   After(total, run, out)            which may write more of the output's row.
template <typename Edges, typename Out>
class Reducer {
public:
    using Value = typename Edges::Value;
    Edges edges;

    __aicore__ inline void Init(TPipe& pipe, GM_ADDR runs, GM_ADDR pieces, GM_ADDR out,
                                const RowTiling& tiling)
    {
        tiling_ = tiling;
        runs_ = Global<int64_t>(runs);
        pieces_.Init(pieces, tiling.width);
        out_.Init(out, tiling.outPitch);
        total_.Init(pipe, tiling.smallPanel);
    }

    // The runs are in order of degree, so dealing them out in turn gives the cores equal work.
    __aicore__ inline void Process()
    {
        for (int64_t i = GetBlockIdx(); i < tiling_.numRuns; i += GetBlockNum()) {
            Run run = RunAt(i);
            Reduce(run, tiling_.arePieces ? i : run.row);
        }
    }

    __aicore__ inline Run RunAt(int64_t i) const
    {
        return Run{runs_.GetValue(4 * i), runs_.GetValue(4 * i + 1), runs_.GetValue(4 * i + 2),
                   runs_.GetValue(4 * i + 3)};
    }

    __aicore__ inline void Reduce(const Run& run, int64_t outRow)
    {
        if (run.degree >= kLarge) {
            ReduceHub(run, outRow);
        } else if (run.count >= kMedium) {
            ReduceEdges<kLarge>(run, outRow, tiling_.largePanel);
        } else if (run.count >= kSmall) {
            ReduceEdges<kMedium>(run, outRow, tiling_.mediumPanel);
        } else {
            ReduceEdges<kSmall>(run, outRow, tiling_.smallPanel);
        }
        edges.After(total_, run, out_.At(outRow, Panel{0, 0}));
    }

private:
    template <int32_t MOST>
    __aicore__ inline void ReduceEdges(const Run& run, int64_t outRow, int64_t panelWidth)
    {
        auto& sources = edges.sources;
        Batch<MOST> batch;
        sources.List(batch, run);
        for (int64_t left = 0; left < tiling_.width; left += panelWidth) {
            Panel panel{left, Held(left, tiling_.width, panelWidth)};
            total_.Start(tiling_.fold, panel.width);
            if (batch.count > 0) {
                auto staged = sources.stage.Scattered(sources.x, batch, panel);
                Staged<float> rows = sources.Values(staged, batch, panel);
                total_.template Take<MOST>(edges.Prepare(rows, batch, run, panel));
                sources.stage.Release(staged);
            }
            total_.Finish(out_.At(outRow, panel), edges.End(total_, run, panel));
        }
    }

    // The totals are 32-bit, and the stage may be sized for 16: a quarter as many rows always fit.
    __aicore__ inline void ReduceHub(const Run& run, int64_t outRow)
    {
        auto& stage = edges.sources.stage;
        for (int64_t left = 0; left < tiling_.width; left += tiling_.largePanel) {
            Panel panel{left, Held(left, tiling_.width, tiling_.largePanel)};
            total_.Start(tiling_.fold, panel.width);
            for (int64_t done = 0; done < run.count; done += kMedium) {
                int32_t count = Held(done, run.count, kMedium);
                Staged<Value> totals = stage.Consecutive(pieces_, run.start + done, count, panel);
                total_.template Take<kMedium>(totals);
                stage.Release(totals);
            }
            total_.Finish(out_.At(outRow, panel), edges.End(total_, run, panel));
        }
    }

    RowTiling tiling_;
    GlobalTensor<int64_t> runs_;
    Matrix<Value> pieces_;
    Matrix<Out> out_;
    Total<Value, Out> total_;
};

// For Edges whose total is stored as it is.
template <typename V>
struct Unscaled {
    using Value = V;

    template <typename Sum>
    __aicore__ inline V End(Sum&, const Run&, const Panel&) { return static_cast<V>(1); }

    template <typename Sum, typename Row>
    __aicore__ inline void After(Sum&, const Run&, const Row&) {}
};

}  // namespace longtail
