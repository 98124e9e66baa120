"""Loads one FMU, from an archive or from a Modelica source."""

import hashlib
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lxml import etree

from fmus.loading.archive import read_archive, validate_archive
from fmus.loading.data_files import extend_identity, hash_data_files
from fmus.loading.description import parse_description
from fmus.loading.model_types import Fmu
from fmus.loading.modelica import build_fmu
from specs.errors import UsageError

# An FMU does not declare which files it writes. These change at run time, so are not verified.
_OUTPUT_FILE_NAME = re.compile(r"(?<![a-z])(log|out|output|result|trace)s?(?![a-z])", re.IGNORECASE)


def load_fmu(
    path: Path, class_name: str | None, libraries: Sequence[Path], *, is_part: bool = False
) -> Fmu:
    """Load the ``.fmu`` file ``path``, or build the ``.mo`` file. Raises UsageError."""
    try:
        build = (
            build_fmu(path, class_name, libraries, is_part)
            if path.suffix.lower() == ".mo"
            else None
        )
        content = read_archive(build.file if build else path)
    except OSError as error:
        raise UsageError(f"{error.filename or path}: {error.strerror}.") from error
    if build is None:
        return parse_fmu(content, path)
    model = parse_description(content, path=path, file=build.file, identity=build.identity)
    return replace(model, source_files=build.source_files, data_files=build.data_files)


def parse_fmu(content: bytes, path: Path) -> Fmu:
    """Return the FMU with the archive ``content``. ``path`` need not exist. Raises UsageError."""
    validate_archive(io.BytesIO(content), path)
    identity = hashlib.sha256(content).hexdigest()
    return _add_data_files(parse_description(content, path=path, file=path, identity=identity))


def _add_data_files(model: Fmu) -> Fmu:
    """Return ``model`` with the data files that the start values of its strings name."""
    with zipfile.ZipFile(io.BytesIO(model.content)) as archive:
        xml = archive.read("modelDescription.xml")
    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    values = root.xpath("ModelVariables//String/@start | ModelVariables/String/Start/@value")
    digests = hash_data_files(map(str, values))
    return replace(
        model,
        identity=extend_identity(model.identity, digests),
        source_files=tuple(Path(path).absolute() for path in digests),
        data_files={
            path: digest
            for path, digest in digests.items()
            if not _OUTPUT_FILE_NAME.search(Path(path).name)
        },
    )
