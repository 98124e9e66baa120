"""Locates an FMU's shared library in its archive and inspects it without loading it."""

import io
import re
import zipfile
from pathlib import Path

import fmpy
from fmpy import fmi1, fmi2, fmi3

FMPY_CLASSES = {
    (1, False): fmi1.FMU1Slave,
    (2, False): fmi2.FMU2Slave,
    (2, True): fmi2.FMU2Model,
    (3, False): fmi3.FMU3Slave,
    (3, True): fmi3.FMU3Model,
}
"""By FMI version and whether the interface is model exchange."""
_DELAY_INDICATOR = re.compile(rb"ZeroCrossing\(\d")


def get_library_path(version: int, identifier: str) -> Path:
    """The path within the archive that the standard gives the library for this platform."""
    platform = fmpy.platform_tuple if version == 3 else fmpy.platform
    return Path("binaries", platform, Path(identifier + fmpy.sharedLibraryExtension).name)


def has_delay_lines(content: bytes) -> bool:
    """Whether an FMU from OpenModelica uses ``delay`` or ``spatialDistribution``.

    Its description does not say so, but its code has the text of each event indicator.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if name.startswith("binaries/")]
        return any(_DELAY_INDICATOR.search(archive.read(name)) for name in names)


def can_fmpy_load(content: bytes, version: int, identifier: str, is_model_exchange: bool) -> bool:
    """Whether the archive ``content`` has a library with every function that FMPy requires.

    A function counts as exported if its name occurs in the library, which needs no parser.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        try:
            library = archive.read(get_library_path(version, identifier).as_posix())
        except KeyError:
            return False
    prefix = f"fmi{version}"
    names = [n for n in dir(FMPY_CLASSES[version, is_model_exchange]) if n.startswith(prefix)]
    return all(name.replace("fmi1", f"{identifier}_fmi").encode() in library for name in names)
