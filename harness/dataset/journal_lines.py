"""A journal as bytes: one JSON line for each entry, with a checksum as its last key."""

import re
import zlib
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import reduce
from io import BytesIO

from pydantic import ValidationError

from harness.dataset.journal import ENTRY_ADAPTER, Entry

MAX_JOURNAL_BYTES = 2**29
_CHECKSUM = re.compile(rb', ?"crc32": ?"([0-9a-f]{8})"\}\s*\Z')


def encode_line(entry: Entry) -> bytes:
    """Return the line of ``entry``. Its CRC-32 is that of the JSON object without that key."""
    text = entry.model_dump_json().encode()
    return b'%s,"crc32":"%08x"}\n' % (text[:-1], zlib.crc32(text))


def decode_line(line: bytes) -> Entry | None:
    """Return the entry of ``line``, or None if the line is corrupt or incomplete."""
    if not line.endswith(b"\n"):
        return None
    try:
        if (checksum := _find_checksum(line)) is None:
            # Otherwise a corrupt key would give its field the default, such as "not falsified".
            return ENTRY_ADAPTER.validate_json(line, extra="forbid")
        text = line[: checksum.start()] + b"}"
        return (
            ENTRY_ADAPTER.validate_json(text) if zlib.crc32(text) == int(checksum[1], 16) else None
        )
    except ValidationError:
        return None


def is_intact(journal: bytes) -> bool:
    """Whether ``journal`` has lines, and none is corrupt."""
    return bool(journal) and all(map(decode_line, BytesIO(journal)))


def has_checksums(journal: bytes) -> bool:
    """Whether every line has a checksum. Release 0.1 wrote none."""
    return all(map(_find_checksum, BytesIO(journal)))


def merge_journals(copies: Sequence[bytes]) -> bytes:
    """Return one journal from ``copies`` of it, each of which may be older, truncated or corrupt.

    Wherever they differ, it has the version with the most intact lines. The first copy wins a tie.
    """
    return reduce(_merge_pair, dict.fromkeys(copies))


def _merge_pair(first: bytes, second: bytes) -> bytes:
    left, right = list(BytesIO(first)), list(BytesIO(second))
    lines: list[bytes] = []
    # Two corrupt lines may be equal by chance, so they must not align the copies.
    keys = [line if decode_line(line) else None for line in left]
    for tag, start, end, *right_range in SequenceMatcher(None, keys, right).get_opcodes():
        versions = left[start:end], right[slice(*right_range)]
        lines += versions[0] if tag == "equal" else max(versions, key=_count_lines)
    return b"".join(lines)


def _find_checksum(line: bytes) -> re.Match[bytes] | None:
    return _CHECKSUM.search(line, len(line) - 32)


def _count_lines(lines: Sequence[bytes]) -> tuple[int, int]:
    """Return the number of intact lines, and the negated number of corrupt ones."""
    intact_count = sum(decode_line(line) is not None for line in lines)
    return intact_count, intact_count - len(lines)
