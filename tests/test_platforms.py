"""Systems that are not Linux, and libraries that are not installed, as far as mocks can show."""

from support import run_python


def test_windows_is_refused_in_one_sentence():
    code = """
import os, sys
sys.platform, sys.modules["fcntl"] = "win32", None
del os.register_at_fork
try:
    import longtail
except ImportError as error:
    print(error)
"""
    said = run_python(code).stdout
    assert said == "longtail does not run on Windows itself; install it inside WSL 2 instead.\n"


WITHOUT_LINUX = """
import mmap, os, sys
import numpy as np, llvmlite.binding as llvm
for name in ("sched_getaffinity", "posix_fallocate", "posix_fadvise", "POSIX_FADV_DONTNEED"):
    vars(os).pop(name, None)
for name in [name for name in vars(mmap) if name.startswith(("MADV_", "MAP_NORESERVE"))]:
    delattr(mmap, name)
def hide(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/self", "/sys")):
        raise FileNotFoundError(arguments[0])
sys.addaudithook(hide)
llvm.get_host_cpu_features = llvm.FeatureMap  # LLVM names none for Apple's processors.

import longtail as lt
from longtail.io import writing
from longtail.runtime import capacity, recycling, threads
from longtail.workflows import large_arrays
os.chdir({folder!r})
assert lt.get_num_threads() == os.cpu_count() and "machine has" in capacity.describe_memory()
assert threads._torch_parallel() is None

lt.set_num_threads(2)
ids = np.arange(1 << 20)
assert (lt.Hasher(1000)(ids)[-9:] == lt.Hasher(1000)(ids[-9:])).all()
assert recycling.empty((1 << 23,), ids.dtype).size == 1 << 23
assert (large_arrays.spilled(np.eye(3), ".") == np.eye(3)).all()
lt.save_model({{"ids": ids}}, "model")
assert all((lt.load_model("model", mmap=way)["ids"] == ids).all() for way in (False, True))

from longtail.cli.main import main
writing._WRITE_BACK_BYTES = 1
np.savetxt("ids.csv", ids[:9], "%d", header="id", comments="")
assert main("hash ids.csv --columns id --slots 1000 -o slots.csv".split()) == 0
assert np.loadtxt("slots.csv", skiprows=1).tolist() == lt.Hasher(1000)(ids[:9]).tolist()
"""


def test_what_macos_lacks_is_not_needed(tmp_path):
    run_python(WITHOUT_LINUX.format(folder=str(tmp_path)), env={"OMP_NUM_THREADS": ""})


def test_a_missing_library_names_its_extra():
    extras = {"nn": "torch", "optim": "torch", "distributed": "torch"}
    extras |= {name: name for name in ("pyg", "sklearn", "mindspore")}
    code = f"""
import importlib, sys
sys.modules.update(dict.fromkeys(["torch", "torch_geometric", "sklearn", "mindspore"]))
for package in {list(extras)}:
    try:
        importlib.import_module("longtail." + package)
    except ModuleNotFoundError as error:
        print(error)
"""
    lines = run_python(code).stdout.splitlines()
    for (package, extra), line in zip(extras.items(), lines, strict=True):
        assert line.startswith(f"longtail.{package} needs ")
        assert f"pip install '.[{extra}]' in a clone" in line
