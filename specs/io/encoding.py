"""Reads a text file of unknown encoding, which may be compressed with gzip."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from specs.errors import UsageError

MAX_BYTES = 2**30
# A table has too few letters to tell one code page from another, so only one is a candidate.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text(path: Path) -> str:
    """Decode a file in one of ``ENCODINGS``, keeping its line endings. Raises ``UsageError``."""
    import chardet

    with translate_read_errors(path):
        require_size_limit(path, path.stat().st_size)
        data = _decompress_file(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = chardet.detect(data, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise UsageError(f"{path}: this is not a text file. Save or export it as UTF-8 text.")
    return data.decode(encoding, errors="replace")


def require_size_limit(path: Path, byte_count: int) -> None:
    """Raise ``UsageError`` if ``byte_count``, the uncompressed size, exceeds ``MAX_BYTES``."""
    if byte_count > MAX_BYTES:
        raise UsageError(f"{path}: larger than {MAX_BYTES >> 30} GiB. Split or decimate it.")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise ``UsageError`` for an ``OSError``."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def _decompress_file(path: Path) -> bytes:
    chunks, byte_count = [], 0
    try:
        with gzip.open(path) as file:
            while chunk := file.read(2**24):
                chunks.append(chunk)
                require_size_limit(path, byte_count := byte_count + len(chunk))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: not a valid gzip file ({error}). Compress it again.") from None
    return b"".join(chunks)
