"""Every kind of layer under every tool of torch that runs in one process, against plain torch."""

import copy
import io
import re

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.autograd import forward_ad
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.utils import parametrizations, prune, spectral_norm
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

import longtail as lt
from support import ROOT, is_torch_before, onnx_session, run_python, torchscript
from twins import CASES, HASHER, assert_same, bent, loss_of, step, train_both, trained

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.

TOOLS = {}  # By the row of the table in docs/torch.md.
TABLE, PENDING = CASES["table"].column, CASES["pending"].column
# (row, column) -> what the error must name. All else must be right.
REFUSED = {
    ("`GradScaler`", PENDING): "GradScaler.*store_grad=False",
    ("ONNX", CASES["simt"].column): "bent has no form in ONNX",
    ("FSDP", TABLE): "FSDP",
    ("FSDP", PENDING): "FSDP",
    **{("`torch.jit.script`", case.column): "jit.script" for case in CASES.values()},
}
ACROSS_RANKS = ["`DistributedDataParallel`", "FSDP"]  # In tests/distributed/test_tools.py.


def tool(row):
    return lambda check: TOOLS.setdefault(row, []).append(check) or check


def floats_of(inputs):
    return [x for x in inputs if x.is_floating_point()]


@tool("`torch.compile(fullgraph=True)`")
def compiled(case):
    ours, twin = case.models()
    torch.compiler.reset()
    run = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    train_both(case, ours, twin, run, sizes=(7, 9))
    if case.column in ("Lookups", TABLE):
        assert ours.layer.weight.grad.is_sparse


@tool("`torch.export`")
def exported(case):
    ours, twin = trained(case)
    fails_strictly = (is_torch_before(2, 10) and case is CASES["sage on a Graph"]) or (
        is_torch_before(2, 11) and case.column == TABLE
    )  # As docs/install.md says.
    for strict in (False,) if fails_strictly else (False, True):
        program = torch.export.export(
            ours, case.batch(7), dynamic_shapes=case.shapes(), strict=strict
        )
        assert_same(program.module()(*case.batch(11)), twin(*case.batch(11)))


@tool("ONNX")
def in_onnx(case):
    import onnx

    ours, twin = trained(case)
    options = {"dynamic_shapes": case.shapes(), "dynamo": True, "verbose": False}
    model = torch.onnx.export(ours, case.batch(7), **options).model_proto
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert not model.functions
    session = onnx_session(model.SerializeToString())
    for inputs in map(case.batch, (2, 11)):
        named = {s.name: x.numpy() for s, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same(torch.from_numpy(session.run(None, named)[0]), twin(*inputs))


@tool("Activation checkpointing")
def checkpointed(case):
    for reentrant in (False, True):
        ours, twin = case.models()

        def run(*inputs, ours=ours, reentrant=reentrant):
            one = torch.ones((), requires_grad=True)  # The reentrant kind needs such an input.
            return checkpoint(lambda s, *x: s * ours(*x), one, *inputs, use_reentrant=reentrant)

        train_both(case, ours, twin, run)


@tool("`torch.distributed.checkpoint`")
def through_dcp(case, tmp_path):
    (ours, twin), (fresh, _) = case.models(), case.models()
    fresh.layer.reset_parameters()
    fused, plain = case.optimizers(ours, twin)
    train_both(case, ours, twin, optimizers=(fused, plain))
    resumed = case.optimizers(fresh, twin)[0]
    dcp.save(dict(zip("mo", get_state_dict(ours, fused), strict=True)), checkpoint_id=tmp_path)
    state = dict(zip("mo", get_state_dict(fresh, resumed), strict=True))
    dcp.load(state, checkpoint_id=tmp_path)
    set_state_dict(fresh, resumed, model_state_dict=state["m"], optim_state_dict=state["o"])
    train_both(case, fresh, twin, optimizers=(resumed, plain), sizes=[9])


@tool("`AveragedModel`")
def averaged(case):
    for options in ({}, {"use_buffers": True, "multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.6)}):
        models = ours, twin = case.models()
        averages = [swa_utils.AveragedModel(model, **options).eval() for model in models]
        optimizers = case.optimizers(ours, twin)
        for size in (4, 5, 6):
            train_both(case, ours, twin, optimizers=optimizers, sizes=[size])
            for average, model in zip(averages, models, strict=True):
                average.update_parameters(model)
        averages[1].module.layer.known = getattr(twin.layer, "known", None)
        assert_same(*(average(*case.batch(9)) for average in averages))


@tool("`copy.deepcopy`, pickle")
def copied(case):
    ours, twin = case.models()
    optimizers = case.optimizers(ours, twin)
    train_both(case, ours, twin, optimizers=optimizers)
    torch.save((ours, optimizers[0]), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for model, optimizer in (copy.deepcopy((ours, optimizers[0])), loaded):
        other, plain = copy.deepcopy((twin, optimizers[1]))
        train_both(case, model, other, optimizers=(optimizer, plain), sizes=[9])
    train_both(case, ours, twin, optimizers=optimizers, sizes=[10])


@tool("Autocast")
def under_autocast(case):
    ours, twin = case.models()
    with torch.autocast("cpu", torch.float16):
        out = ours(*case.batch(7))
    assert out.dtype == torch.float16
    losses = loss_of(out), loss_of(twin(*case.batch(7)))
    for optimizer, loss in zip(case.optimizers(ours, twin), losses, strict=True):
        step(optimizer, loss)
    assert_same(ours.parameters(), twin.parameters(), 2e-3)


@tool("`GradScaler`")
def scaled(case):
    ours, twin = case.models()
    (fused, plain), scaler = case.optimizers(ours, twin), torch.amp.GradScaler("cpu")
    for size, factor in [(5, 1), (6, torch.inf), (7, 1)]:  # The second step must be skipped.
        fused.zero_grad()
        scaler.scale(factor * loss_of(ours(*case.batch(size)))).backward()
        scaler.step(fused)
        scaler.update()
        step(plain, (factor == 1) * loss_of(twin(*case.batch(size))))
    assert_same(ours.parameters(), twin.parameters())


@tool("Pruning, spectral norm, parametrizations")
def reparametrized(case):
    changes = [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.4),
        spectral_norm,
        parametrizations.weight_norm,
    ]
    for change in changes:
        models = ours, twin = case.models()
        for model in models:
            torch.manual_seed(1)
            change(model.layer.get_submodule(case.inner))
        if not case.inner and case.column != "Hasher":
            refresh_before_calls(twin, *([ours] if "Hashed" not in str(ours.layer) else []))
        train_both(case, ours, twin)


def refresh_before_calls(*models):
    """Where only a layer's weight is read, someone must run the hooks that compute it."""

    def refresh(model, inputs):
        for hook in model.layer._forward_pre_hooks.values():
            hook(model.layer, inputs)

    for model in models:
        if model.run.__name__ not in ("special", "plain_special", "scalar", "plain_scalar"):
            model.register_forward_pre_hook(refresh)


@tool("Hooks")
def hooked(case):
    models = ours, twin = case.models()
    for model in models:
        inner = model.layer.get_submodule(case.inner)
        inner.weight.register_hook(lambda gradient: 3 * gradient)
        if case.inner:
            inner.register_forward_pre_hook(lambda layer, inputs: (inputs[0] + 1,))
            inner.register_forward_hook(lambda layer, inputs, out: out.sin())
            inner.register_full_backward_hook(lambda layer, inputs, out: (2 * inputs[0],))
    train_both(case, ours, twin)


@tool("Resuming from a torch optimizer")
def resumed(case):
    ours, twin = case.models()
    earlier, plain = (torch.optim.Adagrad(m.parameters(), 0.1, eps=1e-3) for m in (ours, twin))
    train_both(case, ours, twin, optimizers=(earlier, plain))
    fused = lt.optim.Adagrad(ours.parameters(), store_grad=case.store_grad)
    fused.load_state_dict(earlier.state_dict())
    train_both(case, ours, twin, optimizers=(fused, plain), sizes=[9, 4])


@tool("`lt.optim.clip_grad_norm_`")
def clipped(case):
    models, norms = case.models(), []
    clips = lt.optim.clip_grad_norm_, torch.nn.utils.clip_grad_norm_
    for model, optimizer, clip in zip(models, case.optimizers(*models), clips, strict=True):
        for size in (5, 6):
            loss_of(model(*case.batch(size))).backward()
        norms.append(clip(model.parameters(), 0.05))
        optimizer.step()
    assert norms[1] > 0.05
    assert_same(*norms)
    assert_same(*(model.parameters() for model in models))


@tool("Second and higher derivatives")
def penalised(case):
    models, results = case.models(), []
    for model, optimizer in zip(models, case.optimizers(*models), strict=True):
        inputs = case.batch(7)
        wanted = [*model.parameters(), *(x.requires_grad_() for x in floats_of(inputs))]
        loss = loss_of(model(*inputs))
        for _ in range(2):  # Then the step takes a third derivative.
            found = torch.autograd.grad(loss, wanted, create_graph=True)
            loss = loss + sum(gradient.to_dense().square().sum() for gradient in found)
        step(optimizer, loss)
        results.append([*found, *model.parameters()])
    assert_same(*results, tolerance=2e-4)


def as_function(model, inputs):
    """The model as a function of its parameters and its floating inputs, and those."""
    names = [name for name, _ in model.named_parameters()]

    def function(*values):
        rest = iter(values[len(names) :])
        passed = tuple(next(rest) if x.is_floating_point() else x for x in inputs)
        return torch.func.functional_call(model, dict(zip(names, values, strict=False)), passed)

    return function, (*(p.detach().clone() for p in model.parameters()), *floats_of(inputs))


@tool("Forward mode")
def in_forward_mode(case):
    results = []
    for model in case.models():
        function, values = as_function(model, case.batch(7))
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(value, value.cos()) for value in values]
            results.append(forward_ad.unpack_dual(function(*duals)))
    assert_same(*results)


@tool("`torch.func`, `torch.vmap`")
def transformed(case):
    ours, twin = trained(case)
    (function, values), (plain, _) = (as_function(m, case.batch(7)) for m in (ours, twin))

    def along(function):  # One number moves every value, so all mixed derivatives count.
        return lambda t: loss_of(function(*(value + t * value.cos() for value in values)))

    t, forward, reverse = torch.tensor(0.1), torch.func.jacfwd, torch.func.jacrev
    expected = torch.autograd.functional.hessian(along(plain), t)
    for outer, inner in [
        (forward, forward),
        (forward, reverse),
        (reverse, forward),
        (reverse,) * 2,
    ]:
        assert_same(outer(inner(along(function)))(t), expected, 1e-4)
    first, second = case.batch(7), [x.flip(0) if x.ndim == 2 else x for x in case.batch(7)]
    if case is CASES["hetero"]:
        second[2] = first[2].roll(1, 1)
    mapped = torch.vmap(ours)(*map(torch.stack, zip(first, second, strict=True)))
    assert_same(mapped, torch.stack([twin(*first), twin(*second)]))


@tool("`torch.jit.trace`")
def traced(case):
    ours, twin = trained(case)
    for needs_gradient in (False, True):
        with torch.set_grad_enabled(needs_gradient):
            torchscript().save(torch.jit.trace(ours, case.batch(7)), file := io.BytesIO())
        loaded = torch.jit.load(io.BytesIO(file.getvalue()))
        assert_same(loaded(*case.batch(11)), twin(*case.batch(11)))


@tool("`torch.jit.script`")
def scripted(case):
    layer = case.models()[0].layer
    if "longtail" not in type(layer).__module__:
        functions = {"Hasher": HASHER, "Lookups": lt.embedding_bag, "Graph layers": lt.sage}
        layer = {**functions, "Your functions": bent}.get(case.column, lt.special.j0)
    torchscript().script(layer)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("row", "check"), [pytest.param(r, c, id=c.__name__) for r in TOOLS for c in TOOLS[r]]
)
def test_a_layer_is_right_or_refused_by_name(row, check, name, tmp_path):
    arguments = (CASES[name], tmp_path)[: check.__code__.co_argcount]
    if (words := REFUSED.get((row, CASES[name].column))) is None:
        check(*arguments)
    else:
        with pytest.raises((ValueError, RuntimeError), match=words):
            check(*arguments)


@pytest.mark.parametrize("imports", ["longtail, torch", "torch, longtail"])
def test_exported_programs_load_in_another_process(imports, tmp_path):
    names = list(CASES)[imports.startswith("torch") :: 2]
    for index, case in enumerate(map(CASES.get, names)):
        ours, twin = trained(case)
        program = torch.export.export(
            ours, case.batch(7), dynamic_shapes=case.shapes(), strict=False
        )
        torch.export.save(program, tmp_path / f"{index}.pt2")
        torch.save((case.batch(11), twin(*case.batch(11))), tmp_path / f"{index}.pt")
    code = f"""
import {imports}
for index in range({len(names)}):
    inputs, expected = torch.load(f"{tmp_path}/{{index}}.pt")
    found = torch.export.load(f"{tmp_path}/{{index}}.pt2").module()(*inputs)
    print(torch.allclose(found, expected, atol=2e-5))
"""
    assert run_python(code).stdout.split() == ["True"] * len(names)


def test_the_manual_shows_this_matrix():
    lines = (ROOT / "docs" / "torch.md").read_text().splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith("| Tool |"))
    table = lines[start : lines.index("", start)]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    assert header[1:] == list(dict.fromkeys(case.column for case in CASES.values()))
    assert {re.sub(r"\[(.*)\]\(.*\)", r"\1", row[0]) for row in rows} == {*TOOLS, *ACROSS_RANKS}
    for name, *cells in rows:
        for column, cell in zip(header[1:], cells, strict=True):
            key = re.sub(r"\[(.*)\]\(.*\)", r"\1", name), column
            assert ("refused" in cell) == (key in REFUSED), key
