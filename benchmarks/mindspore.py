"""`longtail.mindspore.SAGEConv` against the same layer in MindSpore's own operators."""

import functools
from collections.abc import Callable, Iterator

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.ops.operations import sparse_ops

import longtail as lt
from benchmarks import synthetic
from benchmarks.harness import Result, measure_python, race
from longtail.mindspore import SAGEConv

SCALE, INPUTS, OUTPUTS = 0.05, 100, 256
OURS, OURS_COMPILED = "ours", "ours, compiled"  # The peers are compiled, which is their best.
GATHER, COO = "`gather` and `unsorted_segment_sum`", "`SparseTensorDenseMatmul`"
SEGMENTS, CSR = "`SparseSegmentSumWithNumSegments`", "`SparseMatrixMatMul`"
BY_HAND = f"{GATHER} with a hand-written `bprop`"

Call = Callable[[], list[np.ndarray]]


class Sum(nn.Cell):
    """Each node's sum over its neighbours and itself. The edges are sorted by destination."""

    def __init__(self, graph: lt.Graph, form: str) -> None:
        super().__init__()
        self.form, self.count = form, graph.num_nodes
        loops = np.arange(self.count, dtype=np.int32)
        pairs = (np.concatenate([ends, loops]) for ends in synthetic.edges_of(graph))
        looped = lt.Graph.from_edges(*pairs)
        src, dst = synthetic.edges_of(looped)
        self.src, self.dst, self.ones = Tensor(src), Tensor(dst), Tensor(np.ones(src.size, "f"))
        self.pairs = Tensor(np.stack([dst, src], axis=1)) if form == COO else None
        self.indptr, self.batches = Tensor(np.int32(looped.indptr)), Tensor(np.int32([0, src.size]))
        self.rows, self.size = Tensor(np.int32([self.count])), Tensor(np.int32([self.count] * 2))
        self.coo, self.csr = ops.SparseTensorDenseMatmul(), sparse_ops.SparseMatrixMatMul()
        self.segments = sparse_ops.SparseSegmentSumWithNumSegments()

    def construct(self, x):
        if self.form == COO:
            return self.coo(self.pairs, self.ones, (self.count, self.count), x)
        if self.form == CSR:
            return self.csr(self.size, self.batches, self.indptr, self.src, self.ones, x)
        if self.form == SEGMENTS:
            return self.segments(x, self.src, self.dst, self.rows)
        return ops.unsorted_segment_sum(ops.gather(x, self.src, 0), self.dst, self.count)


class SumByHand(Sum):
    """Its gradient is the same sum on the reversed graph, which autodiff does not see."""

    def __init__(self, graph: lt.Graph) -> None:
        super().__init__(graph, GATHER)
        self.back = Sum(graph.reverse(), GATHER)

    def bprop(self, x, out, gradient):
        return (self.back(gradient),)


class Work:
    """One "gcn" layer with bias and relu. Every contender has the same parameters."""

    def __init__(self) -> None:
        mindspore.device_context.cpu.op_tuning.threads_num(lt.get_num_threads())
        mindspore.set_seed(0)
        self.graph, rng = synthetic.products(SCALE), np.random.default_rng(0)
        self.conv = SAGEConv(INPUTS, OUTPUTS, "gcn", activation="relu")
        self.x, self.gradient = (
            mindspore.from_numpy(rng.random((self.graph.num_nodes, width), np.float32) - 0.5)
            for width in (INPUTS, OUTPUTS)
        )

    def layer(self, name: str) -> Callable[[Tensor], Tensor]:
        conv, graph = self.conv, self.graph
        weight, bias = conv.lin_l.weight, conv.lin_l.bias
        if name in (OURS, OURS_COMPILED):

            def ours(x):
                return conv(x, graph)

            return ours
        add_up = SumByHand(graph) if name == BY_HAND else Sum(graph, name)
        scales = Tensor(np.float32(1 / (np.diff(graph.indptr) + 1))[:, None])

        def plain(x):
            return ops.relu(ops.dense(add_up(x) * scales, weight, bias))

        return plain

    def forward(self, name: str) -> Call:
        layer = self.layer(name) if name == OURS else mindspore.jit(self.layer(name))
        return lambda: [layer(self.x).asnumpy()]

    def with_backward(self, name: str) -> Call:
        """The gradients of the features, the weight and the bias, for a given one of the output."""
        differentiate = ops.GradOperation(get_all=True, get_by_list=True, sens_param=True)
        backward = differentiate(self.layer(name), self.conv.trainable_params())

        def step(x, gradient):
            of_inputs, of_parameters = backward(x, gradient)
            return of_inputs + of_parameters

        run = step if name == OURS else mindspore.jit(step)
        return lambda: [part.asnumpy() for part in run(self.x, self.gradient)]


def agrees(expected: list[np.ndarray], name: str, found: list[np.ndarray]) -> None:
    for ours, theirs in zip(expected, found, strict=True):
        # By norm: a few of 31 million outputs round to the other side of relu's corner.
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
        assert error < 2e-3, f"{name} disagrees by {error:.2g}"


def one_step(name: str) -> None:
    Work().with_backward(name)()


def run() -> Iterator[Result]:
    work, peers = Work(), {}
    for title, make, forms, extras, bar in (
        ("forward", work.forward, [GATHER, COO, SEGMENTS, CSR], [], 3),
        ("with backward", work.with_backward, [GATHER, COO, SEGMENTS], [BY_HAND], 8),
    ):
        contenders = {name: make(name) for name in (OURS, OURS_COMPILED, *forms, *extras)}
        times = race(contenders, rounds=2, check=functools.partial(agrees, make(OURS)()))
        best, title = min(forms, key=times.__getitem__), f"MindSpore, one layer, {title}"
        peers = dict.fromkeys([best, GATHER])
        yield from (Result(title, times[OURS], name, times[name], bar) for name in peers)
        yield from (Result(title, times[OURS], name, times[name]) for name in extras)
        yield Result(f"{title}, ours compiled", times[OURS_COMPILED], best, times[best])

    program = "import sys; from benchmarks.mindspore import one_step; one_step(sys.argv[1])"
    ours = measure_python("-c", program, OURS)[1]
    for name in peers:
        theirs = measure_python("-c", program, name)[1]
        yield Result("MindSpore, peak memory with backward", ours, name, theirs, unit="B")
