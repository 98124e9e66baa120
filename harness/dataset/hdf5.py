"""Reading HDF5 files that may be corrupt or untrusted, and writing large ones."""

import math
import os
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l, h5o, h5z

from harness.dataset.records import FORMAT_VERSION, HDF5_VERSION
from specs.errors import UsageError

HDF5_ERRORS = (OSError, LookupError, ValueError, RuntimeError, TypeError, AttributeError)
MAX_COMPRESSION_RATIO = 1100
"""Deflate reaches at most 1,032."""
MAX_READ_BYTES = 8 * 2**30
"""Twice the largest trace that a simulation may record."""
TEXT_CHUNK_BYTES = 4096
_HEAP_HEADER = struct.Struct("<H6xQ")
"""The index and size of an object in a global heap. The heap header has the same layout."""
_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}


class NewerFormatError(UsageError):
    """A file is not corrupt, but was written by a later release."""


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.Group]:
    """Yield the root group, through which only data that the file itself stores can be read.

    Indexing it raises ValueError for a soft or external link, for external or virtual storage, and
    for an array that declares more data than the file can hold. May raise NewerFormatError.
    """
    # By name, HDF5 would refuse a file that the user has open with other flags, or for writing.
    with _CheckedReader(FileIO(path), 4096) as stream, h5py.File(stream, "r") as file:
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise NewerFormatError(
                f"{path}: written in dataset format {version}, but this release reads up to "
                f"{FORMAT_VERSION}. Upgrade fmu-falsify."
            )
        max_bytes = min(MAX_COMPRESSION_RATIO * os.fstat(stream.fileno()).st_size, MAX_READ_BYTES)
        yield _CheckedGroup(h5o.open(file.id, b"/"), _ReadBudget(max_bytes))


def write_hdf5(path: Path, write_content: Callable[[h5py.Group], Iterator[None]]) -> None:
    """Create a file too large for memory. ``write_content`` yields wherever it may be cancelled.

    HDF5 crashes if one of its writes raises. A full disk's OSError is therefore deferred, and the
    work is done in a thread, where no KeyboardInterrupt arises.
    """

    def write_file() -> None:
        with h5py.File(stream, "w", libver=HDF5_VERSION) as file:
            file.attrs["format_version"] = FORMAT_VERSION
            for _ in write_content(file):
                if stream.error:
                    break

    with _DeferredErrorFile(path, "w+") as stream, ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(write_file).result()
        except BaseException as error:
            stream.error = stream.error or error
    if stream.error:
        raise stream.error


def write_text(group: h5py.Group, name: str, text: bytes, checksum: bool = True) -> None:
    """Store ``text`` as an array of bytes. With ``checksum``, each chunk gets one."""
    layout = {"chunks": (min(len(text), TEXT_CHUNK_BYTES),), "fletcher32": checksum} if text else {}
    group.create_dataset(name, data=np.frombuffer(text, np.uint8), **layout)


def read_text(array: h5py.Dataset, offset: int = 0) -> bytes:
    """Return what ``write_text`` stored, from ``offset`` on. A corrupt chunk reads as zeros."""
    if array.ndim != 1 or array.dtype != np.uint8:
        raise ValueError(f"{array.name} is not an array of bytes")
    try:
        return bytes(array[offset:].tobytes())
    except OSError:
        if array.chunks is None:
            raise
    text = bytearray()
    for chunk in array.iter_chunks():
        try:
            text += array[chunk].tobytes()
        except OSError:
            text += bytes(chunk[0].stop - chunk[0].start)
    return bytes(text[offset:])


class _CheckedReader(BufferedReader):
    """Refuses a corrupt global heap, on which HDF5 would loop forever.

    A heap holds the strings of variable length, such as units, and has no checksum.
    """

    def readinto(self, buffer: Any) -> int:
        byte_count = super().readinto(buffer)
        if memoryview(buffer)[:5].tobytes() == b"GCOL\1":
            position = self.tell()
            self._validate_heap(position - byte_count)
            self.seek(position)
        return byte_count

    def _validate_heap(self, start: int) -> None:
        end = start + self._read_heap_header(start)[1]
        offset = start + _HEAP_HEADER.size
        while offset + _HEAP_HEADER.size <= end:
            index, size = self._read_heap_header(offset)
            # Index 0 is the free space. Its size includes its header, and is not padded.
            step = _HEAP_HEADER.size + (size + 7) // 8 * 8 if index else size
            if not 0 < step <= end - offset:
                raise ValueError("its strings are malformed")
            offset += step

    def _read_heap_header(self, offset: int) -> tuple[int, ...]:
        self.seek(offset)
        return _HEAP_HEADER.unpack(self.read(_HEAP_HEADER.size).ljust(_HEAP_HEADER.size, b"\0"))


class _DeferredErrorFile(FileIO):
    """Keeps the error of a write in ``error`` instead of raising it."""

    error: BaseException | None = None

    def write(self, buffer: Any) -> int:
        data, offset = memoryview(buffer).cast("B"), 0
        try:
            while offset < len(data):
                offset += super().write(data[offset:])
        except OSError as error:
            self.error = self.error or error.with_traceback(None)  # HDF5 frees the buffer.
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


@dataclass
class _ReadBudget:
    """Shared by all groups of a file, since many links may lead to one array."""

    remaining_bytes: int


class _CheckedGroup(h5py.Group):  # type: ignore[misc]
    def __init__(self, id: h5py.h5g.GroupID, budget: _ReadBudget) -> None:
        super().__init__(id)
        self._budget = budget

    def __getitem__(self, name: str) -> Any:
        id = self.id
        for part in name.encode().split(b"/"):
            if id.links.get_info(part).type != h5l.TYPE_HARD:
                raise ValueError(f"{name} is a link to other data")
            id = h5o.open(id, part)
        if not isinstance(id, h5d.DatasetID):
            return _CheckedGroup(id, self._budget)
        self._validate_array(name, id)
        return h5py.Dataset(id, readonly=True)

    def _validate_array(self, name: str, id: h5d.DatasetID) -> None:
        properties, dtype = id.get_create_plist(), id.dtype
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or properties.get_external_count():
            raise ValueError(f"{name} is stored in another file")
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        if dtype.kind not in "biuf" or len(_FILTERS.intersection(filters)) < len(filters):
            raise ValueError(f"{name} has an unsupported type or filter")
        byte_count = dtype.itemsize * math.prod(id.shape)
        if byte_count and layout == h5d.CHUNKED:
            byte_count = max(byte_count, dtype.itemsize * math.prod(properties.get_chunk()))
        self._budget.remaining_bytes -= byte_count
        ratio = MAX_COMPRESSION_RATIO if h5z.FILTER_DEFLATE in filters else 1
        if self._budget.remaining_bytes < 0 or byte_count > ratio * id.get_storage_size():
            raise ValueError(f"{name} declares {byte_count:,} bytes, more than the file stores")
