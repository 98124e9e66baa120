"""Resolves the relative references of SSP files, on disk and inside archives."""

import io
import posixpath
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from lxml import etree

from fmus.loading.archive import MAX_UNPACKED_BYTES, list_members
from specs.errors import UsageError

MAX_XML_BYTES = 2**26


@dataclass(frozen=True)
class Resource:
    """A file at ``path`` or, with ``archive``, the ``member`` of the archive at ``path``."""

    path: Path
    archive: zipfile.ZipFile | None = None
    member: str = ""

    @property
    def location(self) -> Path:
        """For messages. It exists on disk only if ``archive`` is None."""
        return self.path / self.member

    def resolve_reference(self, uri: str) -> Resource:
        """Return the file that the relative ``uri`` names. It cannot leave an archive."""
        relative = unquote(uri).replace("\\", "/")
        if ":" in uri.partition("/")[0] or PureWindowsPath(relative).anchor or "\0" in relative:
            raise UsageError(f"the source {uri!r} is refused: only relative paths are supported.")
        if self.archive is None:
            return Resource((self.path.parent / relative).resolve())
        member = posixpath.normpath(posixpath.join(posixpath.dirname(self.member), relative))
        if member.partition("/")[0] == "..":
            raise UsageError(
                f"the source {uri!r} is refused: it is outside the archive {self.path}. "
                "Put the file into the archive."
            )
        return replace(self, member=member)

    def read_bytes(self, max_size: int = MAX_UNPACKED_BYTES) -> bytes:
        """Return the content. Raises UsageError if it is missing, corrupt or over ``max_size``."""
        try:
            if self.archive is None:
                if self.path.is_file() and self.path.stat().st_size <= max_size:
                    return self.path.read_bytes()
                exists = self.path.is_file()
            else:
                members = {m.filename.replace("\\", "/"): m for m in self.archive.infolist()}
                exists = self.member in members
                if exists and members[self.member].file_size <= max_size:
                    return self.archive.read(members[self.member])
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"{self.location} cannot be read: {error}.") from error
        cause = f"is larger than {max_size >> 20} MiB" if exists else "does not exist"
        raise UsageError(f"{self.location} {cause}.")

    def open_archive(self) -> Resource:
        """Return the root directory of this ZIP archive, as a base for references."""
        content = io.BytesIO(self.read_bytes())
        list_members(content, self.location, kind="an SSP package")
        return Resource(self.location, zipfile.ZipFile(content))

    def parse_xml(self, root_name: str) -> Any:
        """Return the root element, which must be a ``root_name`` of SSP 1 or 2."""
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        try:
            root = etree.fromstring(self.read_bytes(MAX_XML_BYTES), parser)
        except etree.XMLSyntaxError as error:
            raise UsageError(f"{self.location} is not valid XML: {error.msg}.") from None
        if get_tag(root) != root_name:
            raise UsageError(f"{self.location} has the root {get_tag(root)}, not {root_name}.")
        if (version := root.get("version", "1.0")).partition(".")[0] not in ("1", "2"):
            raise UsageError(f"{self.location} has version {version!r}. SSP 1 and 2 are supported.")
        return root


def get_tag(element: Any) -> str:
    """Return the name of an XML element without its namespace."""
    return str(element.tag).rpartition("}")[2]


def require_attribute(element: Any, name: str) -> str:
    """Return an attribute of an XML element. Raises UsageError if it is missing."""
    if (value := element.get(name)) is None:
        raise UsageError(
            f"the {get_tag(element)} in line {element.sourceline} lacks the attribute {name!r}."
        )
    return str(value)


def parse_number(text: str) -> float:
    """Parse an XML number or Boolean. Raises UsageError."""
    try:
        return float({"true": "1", "false": "0"}.get(text.strip(), text))
    except ValueError:
        raise UsageError(f"{text!r} is not a number.") from None
