import sys

import pytest

import longtail as lt
from longtail import cli
from support import run_python


@pytest.fixture
def add_command(tmp_path, monkeypatch):
    def add(body):
        (tmp_path / "trial.py").write_text(f"import logging\ndef command() -> None:\n    {body}\n")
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
        ("raise KeyboardInterrupt", 130, "interrupted"),
    ],
)
def test_a_failure_is_one_escaped_line(longtail, add_command, body, status, message):
    add_command(body)
    assert longtail("trial", status=status).err == f"error: {message}\n"


def test_an_unknown_command_is_a_usage_error(longtail):
    assert "No such command" in longtail("hush", status=2).err


def test_help_loads_no_heavy_library():
    run_python(
        "import sys; from longtail.cli.main import main; assert main(['--help']) == 0\n"
        "assert not {'numba', 'pyarrow', 'scipy', 'torch'} & set(sys.modules)"
    )
