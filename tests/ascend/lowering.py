"""Huawei's compiler, from a Triton kernel down to its last IR, without the hardware or CANN."""

import os
import re
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch
import triton
import triton.language as tl

import longtail as lt
import tour
from longtail.runtime.chips import CHIPS
from simulation import Recording


def complaints_about_tour(chip, part, parts):
    launches = tour.launches(CHIPS[chip])
    assert {
        launch[0].__name__ for launch in launches.values()
    } == tour.kernel_names() - tour.NVIDIAS_ALONE
    return {name: _complaint(launches[name], CHIPS[chip]) for name in list(launches)[part::parts]}


def complaint_about_large_tile():
    kernel, blocks, args, named = _hash_launch("fmix64", 1024, 9)
    return _complaint((kernel, blocks, args, named | {"TILE": 16 * named["TILE"]}), CHIPS[0])


def lowered_hash(recipe, num_slots, size):
    """The 910B's code, and the numbers that its launcher passes after the arrays."""
    launch = _hash_launch(recipe, num_slots, size)
    return lower(launch, CHIPS[0]), [value for value in launch[2] if isinstance(value, int)]


@triton.jit
def _plain_fmix64(ids, hashes):
    h = tl.load(ids + tl.arange(0, 1024)).to(tl.uint64)
    h = (h ^ (h >> 33)) * 0xFF51AFD7ED558CCD
    h = (h ^ (h >> 33)) * 0xC4CEB9FE1A85EC53
    tl.store(hashes + tl.arange(0, 1024), (h ^ (h >> 33)).to(tl.int64))


def lowered_control():
    ids = torch.arange(1024)
    return lower((_plain_fmix64, 1, (ids, ids), CHIPS[0].compiler_options()), CHIPS[0])


def _hash_launch(recipe, num_slots, size):
    with Recording.like(CHIPS[0]).installed() as on:
        lt.Hasher(num_slots, recipe=recipe, seed=1)(torch.arange(size))
    return on.launches[0]


def _complaint(launch, chip):
    try:
        lower(launch, chip)
    except AssertionError as error:
        return str(error)
    return None


def lower(launch, chip):
    """The kernel as HIVM. Any error or warning fails, an overflowing buffer among them."""
    tools = Path(find_spec("ascendnpuir").origin).parent / "bin"
    linalg, options = _to_linalg(launch, chip)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.mlir").write_text(linalg)
        done = subprocess.run(
            [
                tools / "bishengir-compile",
                "in.mlir",
                f"--target={chip.target}",
                "--enable-hfusion-compile=true",
                "--enable-triton-kernel-compile=true",
                f"--enable-auto-multi-buffer={options.multibuffer}",
                f"--enable-auto-bind-sub-block={options.enable_auto_bind_sub_block}",
                f"--save-temps={folder}",
            ],
            cwd=folder,
            env={**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        # It always ends by failing to find hivmc, which makes the binary and comes with CANN.
        said = (done.stdout + done.stderr).splitlines()
        complaints = [
            line[:400]
            for line in said
            if re.search("error|warning", line, re.IGNORECASE)
            and not re.search("hivmc|Failed to run BiShengIR pipeline|Executing: .*-a5 ", line)
        ]
        lowered = Path(folder, "module.hivm.opt.mlir")
        assert not complaints, "\n".join(complaints)[:3000]
        assert lowered.exists(), "\n".join(said)[:3000]
        return lowered.read_text()


def _to_linalg(launch, chip):
    from triton._C.libtriton import ir
    from triton.backends.ascend import compiler
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel, _, args, named = launch
    target = GPUTarget("npu", chip.target, 0)
    backend = compiler.AscendBackend(target)
    options = backend.parse_options(named)
    # As `JITFunction.run` does, which needs a device.
    kernel.create_binder(backend)
    bound, kinds, *_ = kernel.binder(*args, **named)
    names = [kernel.params[i].name for i in kernel.non_constexpr_indices]
    signature = {n: "*i8" if k == "none" else k for n, k in zip(names, kinds, strict=False)}
    attributes = backend.get_attrs_descriptor(kernel.params, tuple(bound.values()))
    constants = {
        p.name: value
        for p, value in zip(kernel.params, bound.values(), strict=True)
        if p.is_constexpr or p.num in attributes.get_constants() or value is None
    }
    context = ir.context()
    ir.load_dialects(context)
    module = ASTSource(kernel, signature, constants, attributes).make_ir(
        options, backend.get_codegen_implementation(), backend.get_module_map(), context
    )
    metadata = {"target": target, **vars(options)}
    module = compiler.make_ttir(module, metadata, options)
    try:
        linalg = compiler.ttir_to_linalg(module, metadata, options, named_ops=True)
    except subprocess.CalledProcessError as error:
        raise AssertionError(error.stderr.decode()[:3000]) from None
    return compiler._parse_linalg_metadata(linalg, metadata)[0], options
