"""Windows cannot replace or delete a file that is open."""

import errno
import threading
from pathlib import Path

import pytest

from harness.cli import main
from specs.atomic_write import find_standard_stream, write_atomically
from specs.errors import format_windows_hint


def test_replacement_waits_until_a_reader_closes_the_file():
    write_atomically(path := Path("index.h5"), b"old")
    with path.open("rb") as reader:
        threading.Timer(0.3, reader.close).start()
        write_atomically(path, b"new")
        assert reader.closed
    assert path.read_bytes() == b"new"


def test_file_that_stays_open_is_unchanged_and_named_with_a_remedy(monkeypatch, capsys):
    monkeypatch.setattr("specs.atomic_write.SHARING_TIMEOUT", 0.1)
    Path("dataset/simulations").mkdir(parents=True)
    assert main(["dataset", "pack", "dataset", "--output", "packed.h5"]) == 0
    content = Path("packed.h5").read_bytes()
    with Path("packed.h5").open("rb"):
        assert main(["dataset", "pack", "dataset", "--output", "packed.h5"]) == 2
    assert "packed.h5: Permission denied. If another program" in capsys.readouterr().err
    assert Path("packed.h5").read_bytes() == content and not any(Path().glob("*.part"))


def test_null_device_is_not_taken_for_a_standard_stream(capfd):
    with capfd.disabled():
        assert find_standard_stream(Path("NUL")) is None


@pytest.mark.parametrize(("length", "has_hint"), [(200, False), (270, True)])
def test_long_path_gets_a_remedy(length, has_hint):
    """Wine has no limit on paths, so this creates the error that Windows raises."""
    error = FileNotFoundError(errno.ENOENT, "No such file", "C:\\" + "a" * (length - 3))
    assert ("LongPathsEnabled" in format_windows_hint(error)) == has_hint
