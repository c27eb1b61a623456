"""The plot of the few rows that a user chooses by. It is drawn from the page's tables."""

from pathlib import Path

from benchmarks import report

# Each bar's label, and its work in the tables.
HEADLINES = {
    "One layer, synthetic graph of ogbn-products' size": "products, one layer",
    "One layer, three real graphs (geometric mean)": "real graphs, geometric mean",
    "GAT layer with backward, Facebook": "GAT, musae_facebook, hidden layer",
    "GCN layer with backward, Facebook": "GCN, musae_facebook, hidden layer",
    "Sampled training step": "Sampled training step on products",
    "Full-batch training step": "Full-batch step, a quarter of products",
    "Best 20 of a million items, for 10,000 queries": "10,000 queries, a million items",
    "Embedding training step, Zipf ids": "clicks, training step, Zipf, `store_grad=False`",
    "Hashing 10 million strings": "10 million short strings in Arrow, default recipe",
    "SAGEConv call, new graph of 30 nodes": "`SAGEConv` on a new graph of 30 nodes, forward",
    "Lookup of one bag, from tensors": "One bag of 26 ids, hashed and summed, from tensors",
    "j0 of 4 million values": "j0, 2^22 float32 from -100 to 100",
}
FASTER, SLOWER = "#2b6cb0", "#c05621"


def draw(page: Path = report.PAGE) -> None:
    """Write the plot beside the page."""
    from matplotlib.figure import Figure

    measured = report.fastest_peers(page)
    bars = {label: measured[work] for label, work in HEADLINES.items() if work in measured}
    if missing := [work for work in HEADLINES.values() if work not in measured]:
        print(f"Not on the page, so not in the plot: {'; '.join(missing)}", flush=True)
    ratios = [ratio for ratio, _ in bars.values()]

    figure = Figure(figsize=(10, 0.8 + 0.36 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colors = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh(list(bars), [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colors)
    for place, (ratio, peer) in enumerate(bars.values()):
        label = f"{ratio:.{1 if ratio >= 1 else 2}f}× {peer.replace('`', '')}"
        axes.text(1.05 * max(ratio, 1), place, label, va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    span = 0.8 * min([1, *ratios]), 12 * max([1, *ratios])  # With room for the peers' names.
    axes.set(xscale="log", xlim=span, ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("longtail's speed as a multiple of the fastest peer's")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(page.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    draw()
