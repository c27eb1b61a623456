"""The stand-in of the ACL runtime accepts a correct launcher and refuses a wrong one."""

import subprocess
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest

from ascendc.model.client import CUBE_CORE, VECTOR_CORE, AclError, Client, unwritten
from ascendc.stand_in import COMPILE_ERROR, Launch, build_sample

KERNELS = """
#include "kernel_operator.h"
#line 1 "scale.h"
using namespace AscendC;
struct Tiling { uint32_t count; float factor; };
extern "C" __global__ __vector__ void scale(GM_ADDR in, Tiling tiling, GM_ADDR out, int16_t add) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> inputs;
    TQue<TPosition::VECOUT, 1> outputs;
    pipe.InitBuffer(inputs, 2, 256);
    pipe.InitBuffer(outputs, 2, 256);
    GlobalTensor<float> from, to;
    from.SetGlobalBuffer((__gm__ float*)in + GetBlockIdx() * tiling.count, tiling.count);
    to.SetGlobalBuffer((__gm__ float*)out);
    DataCopyExtParams row{1, tiling.count * 4, 0, 0, 0};
    auto x = inputs.AllocTensor<float>();
    DataCopyPad(x, from, row, {});
    inputs.EnQue(x);
    x = inputs.DeQue<float>();
    auto y = outputs.AllocTensor<float>();
    Muls(y, x, tiling.factor, tiling.count);
    PipeBarrier<PIPE_V>();
    Adds(y, y, float(add), tiling.count);
    inputs.FreeTensor(x);
    outputs.EnQue(y);
    y = outputs.DeQue<float>();
    DataCopyPad(to[GetBlockIdx() * tiling.count], y, row);
    outputs.FreeTensor(y);
}
extern "C" __global__ __cube__ void cube() {}
extern "C" __global__ __mix__(1, 2) void mixed(GM_ADDR unused) {}
#if __NPU_ARCH__ == 3510
extern "C" __global__ __vector__ void only_950() {}
#endif
"""
BARRIER = ("scale.h", 19)
TILING = np.array((5, 2.0), "u4,f4")[()]


@pytest.fixture
def client():
    return Client("910B")


@pytest.fixture
def binary(client):
    return client.load(client.build(KERNELS))


def refused(message):
    return pytest.raises(AclError, match=message)


def scale(client, binary):
    out = unwritten(10)
    values = np.arange(10, dtype=np.float32), TILING, out, np.int16(1)
    client.launch(binary, "scale", *values, blocks=2)
    return out.tolist()


def test_a_correct_launch_computes_and_is_counted(client, binary):
    assert scale(client, binary) == list(range(1, 21, 2))
    assert client.model.launches() == [Launch("scale", 2, 40, 40, 4, 20, 4, 0, {BARRIER})]
    assert client.model.calls() == [
        *("aclrtcCreateProg", "aclrtcCompileProg", "aclrtcGetBinDataSize", "aclrtcGetBinData"),
        *("aclrtcDestroyProg", "aclrtBinaryLoadFromData", "aclrtBinaryGetFunction"),
        *("aclrtKernelArgsInit", *["aclrtKernelArgsAppend"] * 4, "aclrtKernelArgsFinalize"),
        "aclrtLaunchKernelWithConfig",
    ]
    client.model.clear()
    assert client.model.calls() == client.model.launches() == []


def test_a_barrier_can_be_taken_out_for_a_while(client, binary):
    with client.model.without_barrier(*BARRIER), refused("scale.h:20: Adds: race.*scale.h:18"):
        scale(client, binary)
    assert scale(client, binary) == list(range(1, 21, 2))


def test_models_share_binary_data_but_no_handles(client, binary):
    other = Client("910B")
    assert scale(other, other.load(client.build(KERNELS))) == list(range(1, 21, 2))
    assert client.model.launches() == []
    with refused("unknown binary handle"):
        other.function(binary, "scale")


def test_views_share_their_allocation_and_only_writes_come_back(client, binary):
    memory = np.arange(16, dtype=np.float32)
    client.model.own([(memory.ctypes.data, memory.nbytes)])
    function = client.function(binary, "scale")
    arguments = client.arguments(function, memory[1:], TILING, memory[9:], np.int16(0))
    client.call("aclrtKernelArgsFinalize", arguments)
    client.start(function, arguments)
    assert memory.tolist() == [*range(9), 2, 4, 6, 8, 10, 14, 15]
    client.model.own([])
    with refused("lies in no device allocation"):
        client.start(function, arguments)


def test_a_null_pointer_may_be_passed_but_not_used(client, binary):
    client.launch(binary, "mixed", np.uint64(0))
    with refused("scale.h:14: DataCopyPad: the global tensor is null"):
        client.launch(binary, "scale", np.uint64(0), TILING, unwritten(5), np.int16(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--npu-arch=dav-3510"], "needs --npu-arch=dav-2201"),
        (["-O2"], "needs --npu-arch=dav-2201"),
        (["--npu-arch=dav-2201", "--fast"], "unknown options"),
    ],
)
def test_wrong_options_are_refused(client, options, message):
    with refused(message):
        client.compile(client.create(KERNELS), *options)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("void f(LocalTensor<float> x) { Adds(x, x, 1, 8); }", "no matching function"),
        ("void f(LocalTensor<float> x) { Div(x, x, x, 8); }", "Div"),
        ("void f(uint64_t n) { DataCopyExtParams p{1, n, 0, 0, 0}; }", "narrowing"),
        ("void f(uint32_t n) { Nd2NzParams p{1, 1, n, 0, 1, 1, 1, 0}; }", "narrowing"),
        ("void f() { PipeBarrier<PIPE_S>(); }", "PIPE_S has no barrier"),
        ("half f(half x) { return x + x; }", "operator+"),
        ("int f() { return std::min(1, 2); }", "min"),
        ("#include <algorithm>", "cannot include algorithm"),
        ('extern "C" __global__ void f() {}', "must be extern"),
        ("__global__ __vector__ void f() {}", "must be extern"),
    ],
)
def test_what_the_real_compiler_would_refuse_is_in_the_log(client, code, message):
    program = client.create(f'#include "kernel_operator.h"\nusing namespace AscendC;\n{code}')
    with pytest.raises(AclError) as error:
        client.compile(program)
    assert error.value.code == COMPILE_ERROR
    assert message in client.output(program, "CompileLog").decode()
    with refused("not compiled"):
        client.output(program, "BinData")


def test_headers_can_be_passed_with_the_source(client):
    binary = client.load(client.build('#include "all.h"', {"all.h": KERNELS}))
    assert scale(client, binary) == list(range(1, 21, 2))


def test_a_program_is_used_in_order(client):
    program = client.create(KERNELS)
    with refused("not compiled"):
        client.output(program, "BinData")
    client.compile(program)
    with refused("compiled already"):
        client.compile(program)
    with refused("size was never asked for"):
        client.result("aclrtcGetBinData", program)
    with refused("address of the handle"):
        client.call("aclrtcDestroyProg", program)
    client.call("aclrtcDestroyProg", byref(c_void_p(program.value)))
    with refused("unknown program handle"):
        client.output(program, "BinData")


def test_loading_checks_the_data_and_the_option(client):
    data = client.build(KERNELS)
    with refused("not a compiled binary"):
        client.load(data[:-1])
    with refused("the binary is for the 910B"):
        Client("950").load(data)
    with refused("unknown magic number"):
        client.load(data, magic=1)
    with refused("option 1 is not the magic number"):
        client.load(data, option=1)
    with refused("no kernel only_950"):
        client.function(client.load(data), "only_950")


@pytest.mark.parametrize(("magic", "fits"), [(VECTOR_CORE, "scale"), (CUBE_CORE, "cube")])
def test_the_magic_number_must_fit_the_kernel(client, magic, fits):
    binary = client.load(client.build(KERNELS), magic)
    assert client.function(binary, fits)
    for name in {"scale", "cube", "mixed"} - {fits}:
        with refused("does not fit"):
            client.function(binary, name)


def test_arguments_must_match_the_parameters(client, binary):
    function, pointer = client.function(binary, "scale"), np.uint64(0)
    with refused("argument 3 of scale has 2 bytes, not 4"):
        client.arguments(function, pointer, TILING, pointer, np.int32(0))
    with refused("takes only 4 arguments"):
        client.arguments(function, pointer, TILING, pointer, np.int16(0), pointer)
    with refused("takes 4 arguments, not 2"):
        client.call("aclrtKernelArgsFinalize", client.arguments(function, pointer, TILING))


def test_a_launch_checks_its_order_and_handles(client, binary):
    function = client.function(binary, "cube")
    arguments = client.arguments(function)
    with refused("not finalized"):
        client.start(function, arguments)
    client.call("aclrtKernelArgsFinalize", arguments)
    with refused("finalized already"):
        client.result("aclrtKernelArgsAppend", arguments, b"1234", c_size_t(4))
    with refused("another function's"):
        client.start(client.function(binary, "mixed"), arguments)
    with refused("unknown function handle"):
        client.start(binary, arguments)
    with refused("unknown stream"):
        client.start(function, arguments, stream=client.model.stream & 0xFFFFFFFF)
    with refused("must be null"):
        client.start(function, arguments, config=b"x")
    for blocks in (0, 3):
        with refused(f"{blocks} blocks do not fit 2 cores"):
            client.start(function, arguments, blocks)
    client.start(function, arguments, 2)
    client.call("aclrtBinaryUnLoad", binary)
    with refused("unloaded"):
        client.start(function, arguments)
    assert client.library.aclGetRecentErrMsg() is None


def test_the_device_describes_itself():
    client = Client("950", vector_cores=6)
    facts = [client.result("aclrtGetDeviceInfo", 0, fact).value for fact in (102, 201, 601)]
    assert facts == [3, 6, 3510]
    with refused("unknown attribute"):
        client.result("aclrtGetDeviceInfo", 0, 7)
    with refused("unknown device"):
        client.result("aclrtGetDeviceInfo", 1, 201)


MAIN = """
#include <cstdio>
#include <string>
#include "acl/acl.h"
int main(int, char** argv) {
    std::string skip = argv[1];
    float values[4] = {1, 2, 3, 4};
    uint8_t *in, *out;
    aclrtStream stream;
    int64_t cores;
    aclInit(nullptr);
    if (skip != "device") aclrtSetDevice(0);
    aclrtGetDeviceInfo(0, ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores);
    aclrtCreateStream(&stream);
    aclrtMalloc((void**)&in, 16, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&out, 16, ACL_MEM_MALLOC_HUGE_FIRST);
    if (skip != "upload") aclrtMemcpy(in, 16, values, 16, ACL_MEMCPY_HOST_TO_DEVICE);
    scale<<<cores, nullptr, stream>>>(in, Tiling{1, 3}, out, 0);
    mixed<<<2, 0, stream>>>(nullptr);
    scale<<<1, 0, stream>>>(out, {4, 1}, in, 1);
    if (skip != "wait") aclrtSynchronizeStream(stream);
    aclrtMemcpy(values, 16, in, 16,
                skip == "kind" ? ACL_MEMCPY_HOST_TO_DEVICE : ACL_MEMCPY_DEVICE_TO_HOST);
    printf("%g %g", values[0], values[3]);
    aclrtFree(in);
    if (skip != "free") aclrtFree(out);
    aclrtDestroyStream(stream);
    aclrtResetDevice(0);
    return aclFinalize();
}
"""


def test_a_sample_runs_and_its_mistakes_end_it(tmp_path):
    sample = build_sample(KERNELS + MAIN, "950", tmp_path)
    assert subprocess.check_output([sample, "nothing"], text=True) == "4 13"
    for skip, message in {
        "device": "no device is set",
        "upload": "never written",
        "wait": "synchronise the stream",
        "kind": "does not fit the kind",
        "free": "an allocation is left",
    }.items():
        done = subprocess.run([sample, skip], capture_output=True, text=True)
        assert done.returncode == 1
        assert message in done.stderr
