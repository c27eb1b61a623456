"""Fill a cache with `longtail warm` in one process, and serve from it in another."""

import platform
import stat

from support import ROOT, run_python

TARGET = "x86-64-v2" if platform.machine() == "x86_64" else "generic"

# The image is built on one core of a processor with other caches.
FILL = """
import os, pathlib
os.umask(0o077)
read_text = pathlib.Path.read_text
pathlib.Path.read_text = lambda p, *a, **k: "96K" if p.name == "size" else read_text(p, *a, **k)
from longtail.cli.main import main
assert main({arguments!r}) == 0
"""
SERVE = """
import logging, sys
logging.basicConfig(format="%(message)s")
logging.getLogger("longtail").setLevel(logging.DEBUG)
sys.path.append({tests!r})
import longtail as lt
lt.set_num_threads(3)
{requests}
"""


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def fill(folder, model, *flags):
    arguments = ["warm", str(model), *flags]
    env = {"LONGTAIL_CACHE_DIR": str(folder), "NUMBA_CPU_NAME": TARGET, "OMP_NUM_THREADS": "1"}
    said = run_python(FILL.format(arguments=arguments), env=env, timeout=3600).stdout
    assert f"kernels for {TARGET} are in {folder}" in said
    for path in listing(folder):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)


def serve(folder, requests):
    """Gives what the requests logged. They must leave the folder, now read-only, as it is."""
    for path in (before := listing(folder)):
        path.chmod(0o555)
    env = {"LONGTAIL_CACHE_DIR": str(folder), "NUMBA_CPU_NAME": TARGET}
    try:
        code = SERVE.format(tests=str(ROOT / "tests"), requests=requests)
        log = run_python(code, env=env, timeout=3600).stderr
    finally:
        for path in before:
            path.chmod(0o755)
    assert listing(folder) == before, log
    return log
