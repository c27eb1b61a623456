import errno
import subprocess
import sys

import pytest

from longtail.runtime.saving import atomic_write
from support import run_python


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    return path


def test_replaces_through_a_link_and_keeps_the_mode(old, tmp_path):
    old.chmod(0o640)
    (tmp_path / "link.csv").symlink_to(old)
    with atomic_write(tmp_path / "link.csv") as temporary:
        assert temporary.suffix == ".csv"
        temporary.write_text("new")
        assert old.read_text() == "old"
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_kill_in_mid_write_leaves_the_old_file_and_the_next_run_clears_up(old):
    code = f"""
import os
from longtail.runtime.saving import atomic_write
with atomic_write({str(old)!r}) as temporary:
    temporary.write_text("ne")
    temporary.with_name(".tmp-of-the-writer").touch()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert old.read_text() == "old"
    with atomic_write(old):
        pass
    assert list(old.parent.iterdir()) == [old]


def test_a_live_write_is_left_alone_even_if_it_replaces_its_temporary_file(old):
    with atomic_write(old) as first:
        first.with_name("own").write_text("first")
        first.with_name("own").replace(first)
        with atomic_write(old) as second:
            second.write_text("second")
    assert [(path, path.read_text()) for path in old.parent.iterdir()] == [(old, "first")]


def test_a_file_system_without_locks_is_written_to_and_not_cleared(old, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with atomic_write(old) as first, atomic_write(old):
        first.write_text("first")
    assert [(path, path.read_text()) for path in old.parent.iterdir()] == [(old, "first")]


@pytest.mark.parametrize(("number", "is_named"), [(errno.ENOSPC, True), (errno.EPIPE, False)])
def test_only_a_failed_write_is_blamed_on_the_output(old, number, is_named):
    with pytest.raises(OSError, match="cause") as caught, atomic_write(old):
        raise OSError(number, "cause")
    assert caught.value.filename == (str(old) if is_named else None)


def test_a_full_disk_is_an_error_that_leaves_only_the_old_file(old):
    code = f"""
import resource, longtail as lt
graph = lt.Graph.from_csr([0, 100_000], [0] * 100_000)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    graph.save({str(old)!r})
except OSError as error:
    print(error)
"""
    assert "cannot write" in run_python(code).stdout
    assert [(path, path.read_text()) for path in old.parent.iterdir()] == [(old, "old")]


def test_refuses_inputs_folders_and_missing_folders(old, tmp_path):
    (tmp_path / "same").hardlink_to(old)
    cases = {tmp_path / "same": "also an input", tmp_path: "regular", tmp_path / "a/b": "not exist"}
    for path, message in cases.items():
        with pytest.raises(ValueError, match=message), atomic_write(path, inputs=[old]):
            pass
