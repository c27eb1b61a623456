// GraphSAGE's aggregation. A row's "root" is the destination's own row of features.
#include "reducer.h"

namespace longtail {

struct RootRule {
    int64_t averages;
    int64_t addsRoot;    // To the sum, as one more neighbour.
    int64_t copiesRoot;  // Into the output after the aggregate, for a product with both.
    int64_t rootWidth;
    IntegerType rootRowType;
};

template <typename T>
class Neighbours {
public:
    using Value = float;
    Sources<T> sources;

    __aicore__ inline void Init(TPipe& pipe, GM_ADDR x, GM_ADDR columns, GM_ADDR weights,
                                GM_ADDR roots, GM_ADDR rootRows, const RowTiling& tiling,
                                const RootRule& rule)
    {
        sources.Init(pipe, x, columns, weights, tiling);
        rule_ = rule;
        panelWidth_ = tiling.smallPanel;
        roots_.Init(roots, rule.rootWidth);
        rootRows_.Init(rootRows, rule.rootRowType);
    }

    template <int32_t MOST>
    __aicore__ inline Staged<float> Prepare(const Staged<float>& rows, const Batch<MOST>&,
                                            const Run&, const Panel&)
    {
        return rows;
    }

    template <typename Out>
    __aicore__ inline float End(Total<float, Out>& total, const Run& run, const Panel& panel)
    {
        if (rule_.addsRoot) TakeRoot(total, run, panel);
        return rule_.averages ? ShareOf(run.degree + rule_.addsRoot) : 1.0f;
    }

    template <typename Out>
    __aicore__ inline void After(Total<float, Out>& total, const Run& run,
                                 const GlobalTensor<Out>& out)
    {
        for (int64_t left = 0; rule_.copiesRoot && left < roots_.width; left += panelWidth_) {
            Panel panel{left, Held(left, roots_.width, panelWidth_)};
            total.Start(kSum, panel.width);
            TakeRoot(total, run, panel);
            total.Finish(out[sources.x.width + left], 1.0f);
        }
    }

private:
    template <typename Out>
    __aicore__ inline void TakeRoot(Total<float, Out>& total, const Run& run, const Panel& panel)
    {
        Staged<T> root = sources.stage.Consecutive(roots_, rootRows_.At(run.row), 1, panel);
        total.template Take<1>(sources.stage.Widen(root));
        sources.stage.Release(root);
    }

    RootRule rule_;
    int64_t panelWidth_;
    Matrix<T> roots_;
    Integers rootRows_;
};

}  // namespace longtail
