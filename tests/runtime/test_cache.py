import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import longtail
from longtail.runtime import cache
from support import run_python

# A kernel in one file, with a constant from its closure and a helper from another file.
PROBE = """
from longtail.runtime.kernel import kernel_family
from longtail.probe_helper import offset
@kernel_family
def probe(constant):
    def body(start, stop, worker, out):
        out[0] = offset(constant)
    return body
"""
HELPER = "from longtail.runtime.kernel import helper\noffset = helper(lambda value: value + {})\n"
PROGRAM = """
import numpy as np
from longtail.probe import probe
from longtail.runtime.tiling import Plan
out = np.zeros(1, np.int64)
for constant in {}:
    probe(constant).run(Plan(1, 1, 1, False), out)
    print(out[0])
"""


@pytest.fixture
def install(tmp_path):
    """The environment of a private copy of the package, with an empty cache."""
    package = tmp_path / "longtail"
    shutil.copytree(Path(longtail.__file__).with_name("runtime"), package / "runtime")
    shutil.copy(Path(longtail.__file__).with_name("_limits.py"), package)
    (package / "__init__.py").touch()
    (package / "probe.py").write_text(PROBE)
    (package / "probe_helper.py").write_text(HELPER.format(100))
    return {"PYTHONPATH": str(tmp_path), "LONGTAIL_CACHE_DIR": str(tmp_path / "cache")}


def run(env, *constants):
    done = run_python(PROGRAM.format(constants), env=env)
    return [int(line) for line in done.stdout.split()], "Compiling" in done.stderr


def test_cold_warm_damaged_and_upgraded(install, tmp_path):
    assert run(install, 8) == ([108], True)
    assert run(install, 16) == ([116], True)
    assert run(install, 8, 16) == ([108, 116], False)

    first, second, *_ = (tmp_path / "cache").rglob("*.o")
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-9])
    assert run(install, 8, 16) == ([108, 116], True)

    (tmp_path / "longtail" / "probe_helper.py").write_text(HELPER.format(2000))
    assert run(install, 8) == ([2008], True)


def test_eight_processes_compile_at_once(install):
    command, env = [sys.executable, "-c", PROGRAM.format((8,))], {**os.environ, **install}
    processes = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(8)]
    assert [int(process.communicate()[0]) for process in processes] == [108] * 8
    assert run(install, 8) == ([108], False)


def test_a_home_that_cannot_be_written_costs_only_a_notice(install, tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder inside it.
    home = {"HOME": str(tmp_path / "file"), "LONGTAIL_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    done = run_python(PROGRAM.format((8, 16)), env={**install, **home})
    assert done.stdout.split() == ["108", "116"]
    assert done.stderr.count("Set LONGTAIL_CACHE_DIR") == 1


def test_nothing_is_stored_once_the_source_has_changed(monkeypatch, tmp_path):
    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_build_digest", lambda: "newer")
    cache.write("key", b"code")
    assert cache.read("key") is None


def test_only_old_builds_are_removed(monkeypatch, tmp_path):
    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path))
    old, recent, foreign = (
        tmp_path / name for name in (f"kernels-{0:032}", f"kernels-{1:032}", "mine")
    )
    for folder in (old, recent, foreign):
        folder.mkdir()
    os.utime(old, (0, 0))
    os.utime(foreign, (0, 0))
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    assert (old.exists(), recent.exists(), foreign.exists()) == (False, True, True)


def test_a_folder_in_an_entrys_place_is_only_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path))
    cache._path("key").mkdir(parents=True)
    cache.write("key", b"code")
    assert cache.read("key") is None
    assert "Cannot keep compiled kernels" in caplog.text
