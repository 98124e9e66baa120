"""What a Modelica build depends on, read from the compiler's translation of the model."""

import codecs
import glob
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fmus.loading.data_files import MAX_PATH_LENGTH, hash_file
from fmus.loading.modelica_patches import select_patches
from specs.errors import UsageError

REPORT_SCRIPT = """\
saveTotalModel("total.mo", {name}, stripAnnotations=true, stripComments=true);
print("\\ninstallation " + getInstallationDirectoryPath() + "\\n");
print("\\nsearch_path " + getModelicaPath() + "\\n");
for c in getClassNames() loop
  print("\\nlibrary " + typeNameString(c) + " " + getSourceFile(c) + "\\n");
end for;
"""
"""Follows the translation, which loads further libraries as the model uses them."""

_SOURCE_SUFFIXES = (".mo", ".c", ".h")
_STRING = r'"((?:[^"\\]|\\.)*)"'
_FILE_WRITER = r'\bprint\([^;]*,|writeRealMatrix|fopen\([^;]*"[wa]'


@dataclass(frozen=True, kw_only=True)
class Dependencies:
    """All paths are absolute. The fields are stored as JSON."""

    class_name: str
    libraries: list[str]
    """The file of each top-level class. A ``package.mo`` stands for its whole package."""
    build_files: list[str]
    """C files, linked libraries and bundled resources, except the compiler's own."""
    search_patterns: list[str]
    """Glob patterns of the files that the compiler may prefer to those above."""
    strings: list[str]
    """String literals, any of which may name a file that the model reads."""
    writes_files: bool
    patches: list[str]

    def hash_files(self) -> dict[str, str]:
        """The current digest of each file that the build reads."""
        modelica_files = (file for root in self.libraries for file in _list_package(Path(root)))
        files = {*modelica_files, *map(Path, self.build_files)}
        return {str(file): hash_source(file) for file in sorted(files)}

    def hash_alternatives(self) -> dict[str, str]:
        """The current digest of each file that matches ``search_patterns``."""
        return {str(file): hash_source(file) for file in sorted(_match_files(self.search_patterns))}


def hash_source(file: Path) -> str:
    """The file's digest. In source code, line endings and a byte order mark do not count."""
    if file.suffix.lower() not in _SOURCE_SUFFIXES or not file.is_file():
        return hash_file(file)
    content = file.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()


def _list_package(root: Path) -> Iterator[Path]:
    if root.name != "package.mo":
        yield root
        return
    yield from root.parent.glob("*.mo")
    for subpackage in root.parent.glob("*/package.mo"):
        yield from _list_package(subpackage)


def read_dependencies(
    class_name: str, report: str, sources: Path, total_model_path: Path, is_part: bool
) -> Dependencies:
    """Return the dependencies of the translated class ``class_name``.

    ``report`` and the file ``total_model_path`` are the output of ``REPORT_SCRIPT``.
    ``sources`` is the directory of the generated C code. ``is_part`` is true in a system.
    """

    def get_fields(key: str) -> list[str]:
        return re.findall(rf"^{key} (.*)$", report, re.MULTILINE)

    installation = Path(get_fields("installation")[0]).resolve()
    entries = (field.split(" ", 1) for field in get_fields("library"))
    libraries = {name: Path(file) for name, file in entries if Path(file).is_file()}
    cmake = _read_text(sources / "CMakeLists.txt")

    def get_directories(command: str) -> list[Path]:
        arguments = " ".join(re.findall(rf'{command}((?:"[^"]*"|[^)"])*)', cmake))
        names = re.findall(r'"(?:\$\{DOCKER_VOL_DIR\})?([^"]*)"', arguments)
        paths = (Path(name).resolve() for name in names)
        return [path for path in paths if not path.is_relative_to(installation)]

    include_directories = get_directories(r"PRIVATE \$\{FMI_INTERFACE_HEADER_FILES_DIRECTORY\}")
    headers = _list_headers(sources, include_directories, installation)
    binary_patterns = [
        _join_pattern(directory, f"{prefix}{glob.escape(name)}{suffix}")
        for directory in get_directories(r"set\(EXTERNAL_LIBDIRECTORIES")
        for name in re.findall(r"NAMES (.+)", cmake)
        for prefix in ("", "lib")
        for suffix in ("", ".a", ".so", ".dylib", ".lib", ".dll")
    ]
    binaries = _match_files(binary_patterns)
    # A shared library may load the others in its directory.
    shared_directories = {file.parent for file in binaries if file.suffix not in (".a", ".lib")}
    binaries += _match_files(
        _join_pattern(directory, pattern)
        for directory in shared_directories
        for pattern in ("*.so", "*.so.*", "*.dylib", "*.dll")
    )
    # omc copies the target of each loadResource into the FMU, under its absolute path.
    bundle = sources.parent / "resources"
    originals = (Path("/", file.relative_to(bundle)) for file in bundle.rglob("*"))
    resources = [file for file in originals if file.is_file()]

    search_path = [Path(entry) for entry in get_fields("search_path")[0].split(os.pathsep)]
    code = [total_model_path, sources / "model_literals.h", sources / "model_includes.h", *headers]
    text = "\n".join(_read_text(file) for file in code if file.is_file())
    return Dependencies(
        class_name=class_name,
        libraries=sorted({str(file) for file in libraries.values()}),
        build_files=sorted({str(file) for file in (*headers, *binaries, *resources)}),
        search_patterns=sorted(
            {
                *binary_patterns,
                *_list_library_patterns(libraries, search_path),
                *_list_header_patterns(headers, include_directories),
                *(_join_pattern(file.parent, f"*{glob.escape(file.suffix)}") for file in resources),
            }
        ),
        strings=sorted({_resolve_uri(string, libraries) for string in _list_strings(text)}),
        writes_files=bool(re.search(_FILE_WRITER, text)),
        patches=select_patches(sources, is_part),
    )


def _list_headers(sources: Path, include_directories: list[Path], installation: Path) -> list[Path]:
    """List the files that the ``Include`` annotations read, transitively, with the preprocessor."""
    includes = sources / "model_includes.h"
    if not includes.is_file():
        return []
    candidates = [os.environ.get("CC", "cc"), "gcc", "clang"]
    candidates += map(str, installation.glob("bin/*-cc"))
    candidates += map(str, installation.glob("tools/msys/*/bin/gcc.exe"))
    compiler = next(filter(None, map(shutil.which, candidates)), None)
    if compiler is None:
        raise UsageError("Building a Modelica model needs a C compiler. Install gcc, or set CC.")
    options = ["-MM", "-MT", "target", "-DOMC_MINIMAL_RUNTIME=1", "-DOMC_FMI_RUNTIME=1", "-DNDEBUG"]
    options += [f"-I{directory}" for directory in (".", "fmi", *include_directories)]
    completed = subprocess.run(
        [compiler, *options, includes.name], cwd=sources, capture_output=True, check=False
    )
    if completed.returncode != 0:
        message = os.fsdecode(completed.stderr).strip()
        raise UsageError(f"The model's external C code does not compile:\n{message}")
    # The output is a make rule, which escapes spaces, "#" and "$".
    tokens = re.findall(r"(?:\\ |\S)+", os.fsdecode(completed.stdout))
    files = (sources / re.sub(r"\\([ #])|\$(\$)", r"\1\2", token) for token in tokens)
    return [
        file
        for file in files
        if file.is_file()
        and not any(map(file.resolve().is_relative_to, (sources.resolve(), installation)))
    ]


def _list_library_patterns(libraries: dict[str, Path], search_path: list[Path]) -> Iterator[str]:
    # omc also looks beside the file that it loads. A version may follow a library's name.
    parents = [file.parent for file in libraries.values()]
    for directory in {*search_path, *parents, *(parent.parent for parent in parents)}:
        for name in map(glob.escape, libraries):
            for pattern in (".mo", " *.mo", "/package.mo", " */package.mo"):
                yield _join_pattern(directory, name + pattern)
    for directory in search_path:
        yield _join_pattern(directory, "index.json")
    for parent in parents:
        yield _join_pattern(parent, "Resources/Include/**")


def _list_header_patterns(headers: list[Path], include_directories: list[Path]) -> Iterator[str]:
    directories = {*include_directories, *(header.parent for header in headers)}
    names = {
        header.relative_to(directory).as_posix()
        for header in headers
        for directory in directories
        if header.is_relative_to(directory)
    }
    return (_join_pattern(root, glob.escape(name)) for root in directories for name in names)


def _list_strings(code: str) -> Iterator[str]:
    # Headers and search directories are covered above. Comments may hold unpaired quotes.
    ignored = rf"(?:#include|(?:Include|Library)Directory\s*=)\s*{_STRING}|/\*.*?\*/|//[^\n]*|'\"'"
    for match in re.finditer(rf"{ignored}|{_STRING}", code, re.DOTALL):
        string = re.sub(r"\\([\\'\"])", r"\1", match[2] or "")
        if 0 < len(string) <= MAX_PATH_LENGTH and not string.endswith(".mo"):
            yield string


def _resolve_uri(string: str, libraries: dict[str, Path]) -> str:
    """The path that a ``modelica://`` or ``file://`` URI names. Other strings are unchanged."""
    if string.startswith("file://"):
        return unquote(string.removeprefix("file://"))
    match = re.fullmatch(r"(?i:modelica)://([^/]+)/?(.*)", string)
    library, *classes = match[1].split(".") if match else [""]
    if match is None or library not in libraries:
        return string
    directory = libraries[library].parent
    for name in classes:
        if (directory / name).is_dir():
            directory /= name
    return str(directory / unquote(match[2]))


def _join_pattern(directory: Path, pattern: str) -> str:
    return f"{glob.escape(directory.as_posix())}/{pattern}"


def _match_files(patterns: Iterable[str]) -> list[Path]:
    matches = (Path(match) for pattern in patterns for match in glob.glob(pattern, recursive=True))  # noqa: PTH207
    return [file for file in matches if file.is_file()]


def _read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
