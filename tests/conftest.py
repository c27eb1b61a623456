import os
import sys
from importlib.util import find_spec

import pytest

from support import ROOT, SHARED, unavailable

# Test workers share the cores, so an OpenMP thread that spins keeps another worker's waiting.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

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


def pytest_configure(config):
    # Triton reads this once, when it is imported, which torch's compiler may do in any test.
    if config.getoption("device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_ignore_collect(collection_path, config):
    """tests/ascend needs the environment of `make test-ascend`, which names it."""
    return collection_path == ROOT / "tests" / "ascend" or None


@pytest.fixture(autouse=True)
def seeded():
    """Layers draw their weights from torch's generator, whichever test ran before."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and hash vectors, which lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        unavailable(f"no real data at {SHARED}")
    return SHARED


@pytest.fixture
def set_threads():
    """`lt.set_num_threads`, undone after the test."""
    import longtail as lt

    before = lt.get_num_threads()
    yield lt.set_num_threads
    lt.set_num_threads(before)
