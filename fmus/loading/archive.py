"""Validates and unpacks an FMU's ZIP archive, and selects or compiles the platform's binary."""

import ctypes
import errno
import io
import os
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import fmpy

from fmus.loading.binaries import get_library_path
from fmus.loading.model_types import Fmu
from specs.cache import create_cache_directory, read_cache_entry, write_cache_entry
from specs.errors import UsageError, format_windows_hint

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_DESCRIPTION_BYTES = 2**29
MAX_FILE_COUNT = 100_000

# A subprocess captures the compiler's output. FMPy's validation would reject a flawed description.
_COMPILE_SCRIPT = """\
import functools, sys
from fmpy import build
build.read_model_description = functools.partial(build.read_model_description, validate=False)
build.build_platform_binary(sys.argv[1])
"""


def read_archive(file: Path) -> bytes:
    """Return the file's bytes. Raises UsageError if it is not an FMU, or is unsafe to unpack."""
    with file.open("rb") as stream:
        validate_archive(stream, file)
    return file.read_bytes()


def list_members(stream: BinaryIO, file: Path, kind: str) -> dict[str, zipfile.ZipInfo]:
    """Return the members of the ZIP archive ``stream``. ``file`` and ``kind`` are for messages.

    Raises UsageError if it is not an archive, or is unsafe to unpack.
    """
    try:
        with zipfile.ZipFile(stream) as archive:
            members = {member.filename: member for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise UsageError(
            f"{file} is not {kind}: it is not a ZIP archive, or is truncated. "
            "Export or copy it again."
        ) from error
    for name in members:
        member = PureWindowsPath(name)  # Understands both kinds of slash, and drives.
        if member.anchor or ".." in member.parts:
            raise UsageError(
                f"{file} is refused: the path {name!r} is outside the archive's directory."
            )
    size = max(sum(member.file_size for member in members.values()), stream.seek(0, os.SEEK_END))
    if size > MAX_UNPACKED_BYTES or len(members) > MAX_FILE_COUNT:
        raise UsageError(
            f"{file} is refused: it unpacks to {size / 2**30:.1f} GiB in {len(members):,} files, "
            f"and the limits are {MAX_UNPACKED_BYTES // 2**30} GiB and {MAX_FILE_COUNT:,} files."
        )
    return members


def validate_archive(stream: BinaryIO, file: Path) -> None:
    """Raise UsageError unless ``stream``, the content of ``file``, is an FMU's safe archive."""
    description = list_members(stream, file, "an FMU").get("modelDescription.xml")
    if description is None:
        raise UsageError(
            f"{file} is not an FMU: it has no modelDescription.xml in its root directory. "
            "If you zipped it yourself, zip the directory's contents and not the directory."
        )
    if description.file_size > MAX_DESCRIPTION_BYTES:
        limit = MAX_DESCRIPTION_BYTES // 2**20
        raise UsageError(f"{file} is refused: its description is larger than {limit} MiB.")


def unpack_archive(fmu: Fmu, interface: str, directory: Path) -> Path:
    """Unpack ``fmu`` into ``directory`` and return the path of the library for ``interface``.

    Compiles the sources if this platform has no binary. Raises UsageError if that fails, and
    OSError if the disk is full.
    """
    directory.mkdir(parents=True, exist_ok=True)
    directory = _get_short_path(directory)
    try:
        with zipfile.ZipFile(io.BytesIO(fmu.content)) as archive:
            for member in archive.infolist():
                member.filename = member.filename.replace("\\", "/")  # As some Windows tools write.
                unpacked = Path(archive.extract(member, directory))
                if member.external_attr >> 16 & 0o100:  # Some FMUs run bundled executables.
                    unpacked.chmod(0o700)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        hint = format_windows_hint(error) if isinstance(error, OSError) else ""
        raise UsageError(f"{fmu.path} cannot be unpacked: {error}.{hint}") from error

    _, platform, name = get_library_path(fmu.version, fmu.identifiers[interface]).parts
    for candidate in (platform, str(fmpy.platform_tuple)):
        if (library := directory / "binaries" / candidate / name).is_file():
            return library
    library = directory / "binaries" / platform / name
    sources_description, remedies = " and no sources", ["export it with its sources"]
    if any(directory.glob("sources/**/*.c*")):
        if (errors := _compile_sources(fmu, directory, library)) is None:
            return library
        sources_description = f", and its sources did not compile ({errors})"
        remedies = ["install a C compiler"]
    binaries = (file for file in directory.glob("binaries/*/*") if file.is_file())
    platforms = sorted({file.parent.name for file in binaries})
    # There are no wheels of numba for 32-bit systems.
    other_platforms = [
        other
        for other in platforms
        if "64" in other and other not in (platform, fmpy.platform_tuple)
    ]
    if other_platforms:
        remedies += [
            f"run fmu-falsify on {' or '.join(other_platforms)}",
            "start Dask workers there and pass --scheduler (see docs/cluster.md)",
        ]
    binaries_description = f"binaries for {', '.join(platforms)}" if platforms else "no binaries"
    raise UsageError(
        f"{fmu.path} has {binaries_description}{sources_description}. This machine needs "
        f"binaries/{platform}/{name}. Export it for {platform}, or {', or '.join(remedies)}."
    )


def _get_short_path(directory: Path) -> Path:
    """On Windows, return the 8.3 form of ``directory``, if its volume has such names.

    TEMP contains the user's name. Many FMUs open their resources without decoding the URI, or
    with a function that takes the ANSI code page, and so fail on spaces and non-ASCII letters.
    """
    if sys.platform == "win32":
        buffer = ctypes.create_unicode_buffer(2**15)
        if ctypes.windll.kernel32.GetShortPathNameW(str(directory), buffer, len(buffer)):
            return Path(buffer.value)
    return directory


def _compile_sources(fmu: Fmu, directory: Path, library: Path) -> str | None:
    """Create ``library``, or return the compiler's errors."""
    import cmake
    from filelock import FileLock

    cache_path = (
        create_cache_directory("binaries") / f"{fmu.identity}-{fmpy.platform_tuple}-{library.name}"
    )
    with FileLock(f"{cache_path}.lock"):
        if (content := read_cache_entry(cache_path)) is None:
            completed = subprocess.run(
                [sys.executable, "-P", "-c", _COMPILE_SCRIPT, directory],
                env={
                    **os.environ,
                    "PATH": os.pathsep.join([cmake.CMAKE_BIN_DIR, *os.get_exec_path()]),
                },
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
            if not library.is_file():
                lines = (completed.stdout + completed.stderr).splitlines()
                errors = [line for line in lines if "error" in line.lower()][:3] or lines[-1:]
                return " ".join(errors)
            content = library.read_bytes()
            write_cache_entry(cache_path, content)
    library.parent.mkdir(parents=True, exist_ok=True)
    library.write_bytes(content)
    return None
