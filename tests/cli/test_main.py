import signal
import sys

import pytest

import longtail as lt
from longtail import cli
from support import run_python


@pytest.fixture
def add_command(tmp_path, monkeypatch):
    def add(body, flags=""):
        source = f"import logging, signal\ndef command({flags}) -> None:\n    {body}\n"
        (tmp_path / "trial.py").write_text(source)
        monkeypatch.setattr(cli, "__path__", [*cli.__path__, str(tmp_path)])

    yield add
    sys.modules.pop("longtail.cli.trial", None)


def test_version(longtail):
    assert longtail("--version").out == f"longtail {lt.__version__}\n"


def test_a_module_with_a_command_is_found_and_its_notices_are_shown(longtail, add_command):
    add_command("logging.getLogger('longtail.io').info('no [bold]header')")
    assert "trial" in longtail("--help").out
    assert longtail("trial").err == "no [bold]header\n"


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (r"raise ValueError('[/red] \x1b[2J :cat:')", 1, r"[/red] \x1b[2J :cat:"),
        ("open('absent.csv')", 1, "absent.csv: No such file or directory"),
        ("raise MemoryError", 1, "out of memory."),
        ("raise OSError(28, 'No space')", 1, "standard output: No space"),
        ("import torch; raise RuntimeError('std::bad_alloc')", 1, "out of memory. std::bad_alloc"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
    ],
)
def test_a_failure_is_one_escaped_line(longtail, add_command, body, status, message):
    add_command(body)
    assert longtail("trial", status=status).err == f"error: {message}\n"


def test_a_vast_integer_is_refused_only_where_it_overflows(longtail, add_command):
    add_command("bytes(row_count)", "seed: int = 0, row_count: int = 0")
    longtail("trial --seed", 2**70)
    assert "--row-count is out of range" in longtail("trial --row-count", 2**70, status=1).err


@pytest.mark.parametrize(("inherited", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 0)])
def test_a_hangup_unwinds_except_under_nohup(longtail, add_command, inherited, status):
    add_command("signal.raise_signal(signal.SIGHUP)")
    before = signal.signal(signal.SIGHUP, inherited)
    try:
        longtail("trial", status=status)
    finally:
        assert signal.signal(signal.SIGHUP, before) == inherited


def test_an_unknown_command_is_a_usage_error(longtail):
    assert "No such command" in longtail("hush", status=2).err


def test_help_loads_no_heavy_library():
    run_python(
        "import sys; from longtail.cli.main import main; assert main(['--help']) == 0\n"
        "assert not {'numba', 'pyarrow', 'scipy', 'torch'} & set(sys.modules)"
    )
