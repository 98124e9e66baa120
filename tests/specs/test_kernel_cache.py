import ctypes
import os
import tempfile

import pytest

from specs.cache import create_cache_directory
from specs.errors import UsageError
from specs.kernel_cache import KernelCache


def add_one(value):
    return value + 1


@pytest.fixture
def source_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FMU_FALSIFY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "source.py").write_text("version = 1")
    return tmp_path / "source.py"


def count_cache_hits(source_file):
    compiled = KernelCache([source_file]).compile_function(add_one)
    assert (compiled(1), compiled(0.5)) == (2, 1.5)
    return sum(compiled.stats.cache_hits.values())


def test_kernel_is_cached_until_a_source_file_changes(source_file, tmp_path):
    assert [count_cache_hits(source_file), count_cache_hits(source_file)] == [0, 2]
    assert len(list((tmp_path / "cache").rglob("*.nbc"))) == 2
    source_file.write_text("version = 2")
    assert count_cache_hits(source_file) == 0


def test_callback_is_cached(source_file):
    for expected_hits in (0, 1):
        callback = KernelCache([source_file]).compile_callback(add_one, "float64(float64)")
        assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(callback.address)(2) == 3
        assert callback.cache_hits == expected_hits


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:2000], lambda data: data[:900] + bytes(99) + data[999:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_entry_is_rebuilt(source_file, tmp_path, corrupt):
    count_cache_hits(source_file)
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(corrupt(path.read_bytes()))
    assert [count_cache_hits(source_file), count_cache_hits(source_file)] == [0, 2]


def test_unwritable_cache_is_replaced_by_a_temporary_directory(source_file, tmp_path):
    (tmp_path / "cache").touch()  # Unlike a permission bit, a regular file also blocks root.
    assert [count_cache_hits(source_file), count_cache_hits(source_file)] == [0, 2]


@pytest.mark.skipif(os.name != "posix", reason="Uses POSIX permissions.")
def test_kernels_run_uncached_if_the_temporary_directory_is_not_private(source_file, tmp_path):
    (tmp_path / "cache").touch()
    create_cache_directory("models").parent.chmod(0o777)
    assert [count_cache_hits(source_file), count_cache_hits(source_file)] == [0, 0]
    with pytest.raises(UsageError, match="FMU_FALSIFY_CACHE"):
        create_cache_directory("models")
