"""A simt function under autograd and torch's tools, beyond what the matrix holds."""

import io
import math

import numpy as np
import pytest
import torch
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import longtail as lt
from support import require_tool, torchscript
from twins import Calling, assert_same, bent, plain_bent

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.

X = torch.linspace(-2, 5, 12).reshape(4, 3)
SCALE = torch.tensor([0.5, -1.0, 2.0])


@lt.simt.function
def times(x, n):
    return x * np.float32(n)


@lt.simt.function
def rooted(x: np.float32, y: np.float32):
    return x + math.sqrt(y)


@lt.simt.function
def next_up(x: np.float32):
    return (x.view(np.uint32) + 1).view(np.float32)


@lt.simt.function
def is_positive(x: np.float32):
    return x > 0


def with_gradients(function, *args):
    tracked = [a.clone().requires_grad_() for a in args]
    out = function(*tracked)
    return out, *torch.autograd.grad(out.sin().sum(), tracked)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def tangent_of(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (X, SCALE),
        (X.T[:, None], X[:2, :1] + 3),
        (X[0, 0], X),
        (X, SCALE[:1]),
        (X[3, 1], SCALE[0]),
        (X[:0], SCALE),
    ],
)
def test_a_gradient_is_summed_where_its_argument_was_broadcast(x, scale):
    assert_same(with_gradients(bent, x, scale), with_gradients(plain_bent, x, scale))


@pytest.mark.parametrize(
    "n",
    [
        3,
        2**40,
        2**63,
        0.5,
        np.float64(0.5),
        True,
        np.int32(3),
        np.int32([1, 2, 3]),
        torch.tensor([[-2]]),
    ],
)
def test_numbers_arrays_and_integers_are_constants(n):
    factor = torch.tensor(np.asarray(n, np.float32))
    for function in (lambda x: times(x, n), compiled(lambda x: times(x, n), backend="eager")):
        out = function(x := X.clone().requires_grad_())
        assert torch.equal(out, X * factor)
        assert torch.equal(*torch.autograd.grad(out.sum(), x), factor.expand(4, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_gradient_is_summed_in_float32_and_rounded_once(dtype):
    x, scale = torch.linspace(-3, 3, 3000)[:, None], SCALE.to(dtype).requires_grad_()
    wide = scale.detach().float().requires_grad_()
    with torch.autocast("cpu", dtype):
        out = bent(x, scale)
    out.sum().backward()
    bent(x, wide).sum().backward()
    assert out.dtype == torch.float32
    assert torch.equal(scale.grad, wide.grad.to(dtype))


def test_changes_before_the_backward_pass():
    x, scale = X.clone().requires_grad_(), SCALE.numpy().copy()
    out = bent(x, scale)
    scale[:] = 7
    out.sin().sum().backward()
    assert_same(x.grad, with_gradients(plain_bent, X, SCALE)[1])
    for change in (torch.Tensor.zero_, lambda saved: bent(SCALE, 1, out=saved)):
        out = bent(x, saved := SCALE.clone())
        change(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()


def test_what_is_refused_when_a_gradient_is_needed():
    x = X.clone().requires_grad_()
    for call, kind, message in [
        (lambda: bent(x, 1, out=X.clone()), ValueError, "x requires a gradient.*omit out"),
        (lambda: bent(X, 1, out=x), ValueError, "out requires a gradient"),
        (lambda: bent(x, 1e300), ValueError, "scale is 1e"),
        (lambda: bent(x, torch.ones(7)), ValueError, r"x \(4, 3\), scale \(7,\)"),
        (lambda: bent(x, torch.tensor(1.0).double()), TypeError, "scale must be float32, not"),
        (lambda: bent(x, X.to(torch.float8_e5m2)), TypeError, "not float8_e5m2"),
        (lambda: bent(x, "text"), TypeError, "scale must be float32"),
        (lambda: bent(x.to_sparse(), 1), TypeError, "x must be dense"),
        (lambda: bent(torch.nested.nested_tensor([X]), 1), TypeError, "x must not be a nested"),
        (lambda: compiled(bent, fullgraph=False)(x.double(), 1), TypeError, "not float64"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    with torch.no_grad():
        assert_same(bent(x, 1, out=X.clone()), plain_bent(X, 1))


def test_a_function_without_a_derivative_runs_and_never_gives_zeros():
    x = X.clone().requires_grad_()
    for function in (next_up, compiled(next_up)):
        out = function(x)
        assert torch.equal(out, torch.nextafter(X, X * torch.inf))
        with pytest.raises(lt.simt.CompileError, match=r"test_simt.py:\d+: next_up has no deriv"):
            out.sum().backward()
    for transform in (func.jacrev, func.jacfwd):
        with pytest.raises(lt.simt.CompileError, match="no derivative by x"):
            transform(next_up)(X)


def test_a_bool_result_is_a_constant():
    def relu(x):
        return x * is_positive(x)

    assert not is_positive(X.clone().requires_grad_()).requires_grad
    for function in (relu, compiled(relu)):
        assert_same(with_gradients(function, X), with_gradients(torch.relu, X))
    assert_same(tangent_of(relu, X), tangent_of(torch.relu, X))
    assert_same(func.jacrev(relu)(X), func.jacrev(torch.relu)(X))


def test_an_argument_without_a_tangent_adds_no_nan():
    def function(x):
        return rooted(x, torch.zeros(3))  # Its slope by y is infinite.

    assert torch.equal(tangent_of(function, X), X.cos())
    assert torch.equal(func.jvp(function, (X,), (X,))[1], X)


def total(function):
    return lambda x, scale: function(x, scale).sin().sum()


USES = {
    "hessian": lambda f: func.hessian(total(f), (0, 1))(X, SCALE),
    "one tensor twice": lambda f: with_gradients(lambda x: f(x, x), X),
    "vjp": lambda f: func.vjp(f, X, SCALE)[1](X),
    "linearize": lambda f: func.linearize(f, X, SCALE)[1](X, SCALE),
    "functionalize": lambda f: func.functionalize(f)(X, SCALE),
    "vmap of the narrower": lambda f: with_gradients(func.vmap(f, (None, 0)), X, SCALE),
    "vmap of columns": lambda f: func.vmap(func.vmap(f), (1, None))(X, X[:, 1]),
    "vmap of grad": lambda f: func.vmap(func.grad(f), (0, None))(X[2], 0.5),
    "vectorized": lambda f: torch.autograd.functional.jacobian(f, (X, SCALE), vectorize=True),
    "make_fx": lambda f: make_fx(
        lambda x, scale: with_gradients(f, x, scale), tracing_mode="symbolic"
    )(X, SCALE)(X[:2], SCALE + 2),
    "compiled grad": lambda f: compiled(func.grad(total(f), (0, 1)))(X, SCALE),
    "compiled jvp": lambda f: compiled(lambda x: func.jvp(lambda y: f(y, 2), (x,), (x,)))(X),
    "compiled duals": lambda f: compiled(lambda x: tangent_of(lambda y: f(y, 2), x))(X),
}


@pytest.mark.parametrize("use", USES)
def test_against_plain_torch(use):
    assert_same(USES[use](bent), USES[use](plain_bent))


def test_tensors_without_values():
    with FakeTensorMode():
        fake = with_gradients(bent, torch.empty(4, 1), torch.empty(3, dtype=torch.float16))
    meta = with_gradients(bent, X[:, :1].to("meta"), SCALE.half().to("meta"))
    expected = [((4, 3), torch.float32), ((4, 1), torch.float32), ((3,), torch.float16)]
    for found in (fake, meta):
        assert [(part.shape, part.dtype) for part in found] == expected


def test_compiled_code_follows_its_function_and_its_numbers():
    run = compiled(lambda function, x, n: function(x, n), dynamic=True, backend="eager")
    for function, n in [(bent, 0.5), (bent, 0.25), (rooted, 0.25), (times, 3), (times, 2**40)]:
        assert torch.equal(run(function, X, n), function(X, n))


def test_compiled_code_tells_functions_of_one_name_apart():
    def scaled(factor):
        @lt.simt.function
        def function(x: np.float32):
            return x * factor

        return function

    run = compiled(model := Calling(None), backend="eager")
    for factor in (2, 3):
        model.function = scaled(factor)
        assert torch.equal(run(X), X * factor)


def test_a_cap_is_reported_from_inductors_code():
    require_tool("g++")
    run = compiled(lambda x, scale: bent(x, scale), backend="inductor")
    with pytest.raises(ValueError, match=r"^twins.py:\d+: this loop .* bent\(x=inf.*\[3, 0\]"):
        run(X.index_fill(0, torch.tensor(3), torch.inf), SCALE)


PROGRAM = """
import math, numpy as np, longtail as lt

KNOTS = np.float32([[0.5, -0.0], [np.inf, 3]])

@lt.simt.function
def größe(x, table):
    for k in range(1, 0, -1):
        x = x * table[k, np.int32(x > -9)]
    return x

@lt.simt.function(max_iterations=9, structure="predication")
def main(x):
    while x > 1:
        x = x / 2
    return math.exp(größe(x, KNOTS))
"""


def test_a_saved_program_needs_neither_the_module_nor_its_path(tmp_path):
    (file := tmp_path / "private.py").write_text(PROGRAM, "utf-8")
    exec(compile(PROGRAM, file, "exec"), module := {})
    model = Calling(module["main"])
    program = torch.export.export(model, (X,))
    (text,) = (node.args[1] for node in program.graph.nodes if "simt" in node.name)
    assert str(tmp_path) not in text
    assert '"predication"' in text
    torch.export.save(program, tmp_path / "program.pt2")
    torchscript().save(torch.jit.trace(model, X), tmp_path / "traced.pt")
    file.unlink()
    exported = torch.export.load(tmp_path / "program.pt2").module()
    for loaded in (exported, torch.jit.load(tmp_path / "traced.pt")):
        assert_same(with_gradients(loaded, X), with_gradients(model, X), 0)


def test_an_exported_program_has_higher_derivatives_but_no_forward_mode():
    rows = ({0: torch.export.Dim("rows")},)
    model = Calling(lambda x: bent(x, x.shape[0]))
    torch.export.save(
        torch.export.export(model, (X,), dynamic_shapes=rows, strict=False), file := io.BytesIO()
    )
    loaded, x = torch.export.load(io.BytesIO(file.getvalue())).module(), X[:3]
    found, expected = (
        torch.autograd.functional.hessian(lambda x, f=f: f(x).sin().sum(), x)
        for f in (loaded, lambda x: plain_bent(x, 3))
    )
    assert_same(found, expected)
    with pytest.raises(ValueError, match="forward-mode"):
        tangent_of(loaded, x)
