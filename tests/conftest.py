import os
import re
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT

# Test workers share the cores, so an OpenMP thread that spins keeps another worker's waiting.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A graph that Inductor kept from an earlier run would hide what our operators now do to it.
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"

APART = ("ascend", "ascendc", "mindspore", "warm")

if find_spec("hypothesis"):  # tests/devices runs without it.
    from hypothesis import HealthCheck, settings

    # No deadline: the first example of a property may compile a kernel.
    settings.register_profile(
        "quick",
        max_examples=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("quick")


def pytest_addoption(parser):
    help = "where tests/devices runs: cuda, npu, or cpu for Triton's interpreter"
    parser.addoption("--device", default="cpu", help=help)
    help = "whose kernels an NPU runs in tests/devices; without one, ascendc means the host model"
    parser.addoption("--backend", default="triton", choices=["triton", "ascendc"], help=help)
    help = "the folder of real data sets; without it, the tests that need them are skipped"
    parser.addoption("--data", metavar="DIR", help=help)
    help = "a module that is not installed, on purpose: the tests that need it are skipped"
    parser.addoption("--without", metavar="MODULE", action="append", default=[], help=help)


def pytest_configure(config):
    config.addinivalue_line("markers", "rehearsal: too slow for any run but `make rehearse-gpu`")
    config.option.markexpr = config.option.markexpr or "not rehearsal"
    if (folder := config.getoption("data")) and not Path(folder).is_dir():
        raise pytest.UsageError(f"--data is {folder}, which is no folder")
    # Some tests send Ctrl-C, which a shell's background job and its children would ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Triton reads this once, when it is imported, which torch's compiler may do in any test.
    if config.getoption("device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_ignore_collect(collection_path, config):
    """These folders have targets of their own in the Makefile, which name them."""
    return (collection_path.parent == ROOT / "tests" and collection_path.name in APART) or None


def _skipped_for_absent_module(report, config):
    for module in config.getoption("without") if report.failed else ():
        if re.search(f"No module named '{module}'|needs {module}, from", report.longreprtext):
            report.outcome, report.longrepr = "skipped", (__file__, 0, f"--without {module}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_for_absent_module((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_for_absent_module((yield), item.config)


@pytest.fixture(autouse=True)
def seeded():
    """Layers draw their weights from torch's generator, whichever test ran before."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    """The folder that `--data` names. A clone has none, so its lack is a skip even in CI."""
    if not (folder := pytestconfig.getoption("data")):
        pytest.skip("needs real data: pass --data=DIR, or run make test DATA=DIR")
    return pytestconfig.invocation_params.dir / folder  # Some tests change directory.


@pytest.fixture
def set_threads():
    """`lt.set_num_threads`, undone after the test."""
    import longtail as lt

    before = lt.get_num_threads()
    yield lt.set_num_threads
    lt.set_num_threads(before)
