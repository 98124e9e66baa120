"""Builds a Modelica source into an FMU, which is cached by the hash of the build's inputs.

Translation takes seconds with a large library, so its list of dependencies is cached too. The list
is valid while those files, and the files that the compiler could choose instead, are unchanged.
"""

import hashlib
import json
import logging
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from fmus.loading.data_files import extend_identity, hash_data_files
from fmus.loading.modelica_dependencies import (
    REPORT_SCRIPT,
    Dependencies,
    hash_source,
    read_dependencies,
)
from fmus.loading.modelica_patches import PATCHES, prepare_patches
from fmus.loading.openmodelica import Compiler, find_compiler
from specs.atomic_write import write_atomically
from specs.cache import (
    create_cache_directory,
    read_cache_entry,
    write_cache_entry,
)
from specs.errors import UsageError

logger = logging.getLogger(__name__)

_CLASS_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_WITHIN = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*+within\s+([\w.]+)\s*;", re.ASCII | re.DOTALL)
_LOAD_STATEMENT = "if not loadFile({file}) then print(getErrorString()); exit(1); end if;\n"
_LIST_SCRIPT = """\
for c in getClassNames(recursive=true, qualified=true) loop
  if (isModel(c) or isBlock(c) or isClass(c)) and not isPartial(c) then
    print("\\nmodel " + typeNameString(c) + " " + getSourceFile(c) + "\\n");
  end if;
end for;
"""
_BUILD_SCRIPT = """\
setCommandLineOptions("--fmiSources=false");
buildModelFMU({name}, version="2.0", fmuType="me_cs", fileNamePrefix="model", \
platforms={{"static"}});
print(getErrorString());
"""
_TRANSLATE_SCRIPT = """\
translated := translateModelFMU({name}, version="2.0", fmuType="me_cs", fileNamePrefix="model", \
platforms={{"static"}});
if not translated then print(getErrorString()); exit(1); end if;
"""
_SEARCH_VARIABLES = ("OPENMODELICALIBRARY", "MODELICAPATH")
_MISSING_PACKAGE = re.compile(
    r"Failed to load package (\w+) |(?:[Cc]lass|Variable|Function|Import) (\w+)\.\S+ not found"
)


@dataclass(frozen=True, kw_only=True)
class Build:
    """A built FMU and the files on which it depends."""

    file: Path
    """The FMU, in the cache."""
    identity: str
    """Equal for all builds of the same files, unlike the hash of the FMU, which has a timestamp."""
    source_files: tuple[Path, ...]
    data_files: dict[str, str]
    """The digests of the files that the FMU reads at run time."""


def build_fmu(
    source: Path,
    class_name: str | None = None,
    libraries: Sequence[Path] = (),
    is_part: bool = False,
) -> Build:
    """Build a ``.mo`` file unless its FMU is cached. Raises ``UsageError`` if it does not build.

    Each of ``libraries`` is a ``.mo`` file, a package's directory or a directory of libraries.
    ``is_part`` adds the corrections that the part of a system needs.
    """
    from filelock import FileLock

    if class_name is not None and not _CLASS_NAME.fullmatch(class_name):
        raise UsageError(f"{source}: {class_name!r} is not a class name such as Package.Model.")
    with tempfile.TemporaryDirectory(prefix="fmu-falsify-build-") as directory:
        library_paths = tuple(map(_resolve_library, libraries))
        builder = _Builder(
            find_compiler(), source.absolute(), class_name, library_paths, is_part, Path(directory)
        )
        dependencies, digests = builder.load_dependencies()
        build = builder.describe_build(dependencies, digests)
        with FileLock(build.file.with_suffix(".lock")):
            if not _is_intact(build.file):
                logger.warning("Building %s with OpenModelica, once for this source.", source.name)
                content = builder.compile_fmu(dependencies)
                if builder.describe_build(dependencies, dependencies.hash_files()) != build:
                    raise UsageError(f"A file of {source} changed during the build. Run it again.")
                write_atomically(build.file, content)
    return build


def _resolve_library(path: Path) -> Path:
    """Return the file to load for the library ``path``, or the directory to search."""
    path = path.resolve()
    if (path / "package.mo").is_file():
        return path / "package.mo"
    if path.is_file() and path.suffix.lower() == ".mo":
        return path
    if path.is_dir() and (any(path.glob("*.mo")) or any(path.glob("*/package.mo"))):
        return path
    cause = "is not a Modelica library" if path.exists() else "does not exist"
    raise UsageError(
        f"The library {path} {cause}. In `libraries`, give a directory with a package.mo, "
        "a .mo file, or a directory that contains libraries."
    )


def _is_intact(fmu: Path) -> bool:
    try:
        with zipfile.ZipFile(fmu) as archive:
            return archive.testzip() is None and "modelDescription.xml" in archive.namelist()
    except OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return False


@dataclass
class _Builder:
    compiler: Compiler
    source: Path
    class_name: str | None
    libraries: tuple[Path, ...]
    """Results of ``_resolve_library``."""
    is_part: bool
    directory: Path
    """Temporary, for the compiler's output."""

    def load_dependencies(self) -> tuple[Dependencies, dict[str, str]]:
        """The dependencies, from the cache if they are current, and the digests of their files."""
        analyzer_digests = [
            hash_source(file) for file in sorted(Path(__file__).parent.glob("modelica*.py"))
        ]
        environment = [os.environ.get(name) for name in ("HOME", "CC", "CPATH")]
        inputs = self.compiler, self.compiler.version, self.source, self._root, self.class_name
        search = self.libraries, self._search_path, self.is_part
        key = _hash_text(repr((inputs, search, environment, analyzer_digests)))
        path = create_cache_directory("models") / f"{key}.dependencies"

        def hash_state(dependencies: Dependencies, digests: dict[str, str]) -> str:
            return _hash_text(repr((digests, dependencies.hash_alternatives())))

        if entry := read_cache_entry(path):
            fields, state = json.loads(entry)
            dependencies = Dependencies(**fields)
            digests = dependencies.hash_files()
            if hash_state(dependencies, digests) == state:
                return dependencies, digests
        dependencies, _ = self._translation
        digests = dependencies.hash_files()
        state = hash_state(dependencies, digests)
        write_cache_entry(path, json.dumps([asdict(dependencies), state]).encode())
        return dependencies, digests

    def describe_build(self, dependencies: Dependencies, digests: dict[str, str]) -> Build:
        # Stored records hold this hash, so it must not change for a self-contained model.
        digest = hashlib.sha256(
            f"{self.compiler.version}\0{_BUILD_SCRIPT}\0{self.class_name}".encode()
        )
        model_files = _list_source_files(self.source)
        for file in model_files:
            digest.update(bytes.fromhex(hash_source(file)))
        for name in dependencies.patches:
            digest.update(PATCHES[name].code.encode())
        covered = {str(variant) for file in model_files for variant in (file, file.resolve())}
        data_files = hash_data_files(dependencies.strings)
        other_files = {path: value for path, value in digests.items() if path not in covered}
        identity = extend_identity(digest.hexdigest(), other_files | data_files)
        # An FMU refers to its data by absolute path, so a copy of the project cannot share it.
        name = _hash_text(repr((identity, list(data_files)))) if data_files else identity
        # A worker needs no copy of a bundled resource, and a model's output changes as it runs.
        inputs = {path: value for path, value in data_files.items() if path not in digests}
        files = {*model_files, *(Path(path).absolute() for path in other_files | data_files)}
        return Build(
            file=create_cache_directory("models") / f"{name}.fmu",
            identity=identity,
            source_files=tuple(sorted(files - {self.source})),
            data_files={} if dependencies.writes_files else inputs,
        )

    def compile_fmu(self, dependencies: Dependencies) -> bytes:
        environment = {}
        if dependencies.patches:
            _, sources = self._translation
            environment = prepare_patches(dependencies.patches, sources, self.directory / "patches")
        output = self._run_script(
            "build", _BUILD_SCRIPT.format(name=dependencies.class_name), environment
        )
        fmu = next(self.directory.glob("build/*.fmu"), None)
        if fmu is None:
            raise _create_compiler_error(self.source, output)
        return fmu.read_bytes()

    @cached_property
    def _translation(self) -> tuple[Dependencies, Path]:
        """The dependencies, and the directory of the generated C code."""
        name = self._select_class()
        report = self._run_script(
            "translate", (_TRANSLATE_SCRIPT + REPORT_SCRIPT).format(name=name)
        )
        sources = next(self.directory.glob("translate/*.fmutmp/sources"), None)
        if sources is None:
            raise _create_compiler_error(self.source, report)
        total = self.directory / "translate" / "total.mo"
        return read_dependencies(name, report, sources, total, self.is_part), sources

    def _select_class(self) -> str:
        if self.class_name is not None:
            is_relative = self._package and self.class_name.split(".")[0] != self._package[0]
            return ".".join([*self._package, self.class_name]) if is_relative else self.class_name
        listing = self._run_script("list", _LIST_SCRIPT)
        model_files = {file.resolve() for file in _list_source_files(self.source)}
        models = re.findall(r"^model ([\w.]+) (.*)$", listing, re.MULTILINE | re.ASCII)
        names = [name for name, file in models if Path(file).resolve() in model_files]
        return _select_main_class(self.source, names, ".".join([*self._package, self.source.stem]))

    @cached_property
    def _package(self) -> list[str]:
        """The names in the source's ``within`` clause."""
        match = _WITHIN.match(self.source.read_text(encoding="utf-8-sig", errors="replace"))
        return match[1].split(".") if match else []

    @cached_property
    def _root(self) -> Path:
        """The file to load: the source, or the ``package.mo`` of the library that contains it."""
        depth = len(self._package) + (self.source.name == "package.mo")
        parents = self.source.resolve().parents[:depth]
        in_library = self._package and all((path / "package.mo").is_file() for path in parents)
        return parents[-1] / "package.mo" if in_library else self.source

    @cached_property
    def _search_path(self) -> str:
        """The library path as a Modelica expression. omc itself ignores MODELICAPATH."""
        entries = os.pathsep.join(os.environ.get(name, "") for name in _SEARCH_VARIABLES)
        # The libraries that a library uses are usually beside it, as Complex is beside Modelica.
        directories = [
            path if path.is_dir() else path.parents[path.name == "package.mo"]
            for path in self.libraries
        ]
        directories += [Path(entry).absolute() for entry in entries.split(os.pathsep) if entry]
        paths = [directory.as_posix() for directory in directories]
        if os.environ.get("OPENMODELICALIBRARY"):
            return _quote_string(os.pathsep.join(paths))
        return _quote_string(os.pathsep.join([*paths, ""])) + " + getModelicaPath()"

    def _run_script(
        self, step: str, commands: str, environment: dict[str, str] | None = None
    ) -> str:
        directory = self.directory / step
        directory.mkdir()
        files = [path for path in self.libraries if path.is_file() and path != self._root.resolve()]
        load = f"setModelicaPath({self._search_path});\n" + "".join(
            _LOAD_STATEMENT.format(file=_quote_string(file.as_posix()))
            for file in (*files, self._root)
        )
        (directory / "script.mos").write_text(load + commands, encoding="utf-8")
        completed = self.compiler.run("script.mos", directory, environment or {})
        if completed.returncode != 0:
            raise _create_compiler_error(self.source, completed.stdout)
        return completed.stdout


def _list_source_files(source: Path) -> list[Path]:
    """List ``source``, the other files of its package, and the files in ``Resources``."""
    package = source.parent.rglob("*.mo") if source.name == "package.mo" else []
    resources = (source.parent / "Resources").rglob("*")
    return [source, *sorted(file for file in (*package, *resources) if file.is_file())]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _select_main_class(source: Path, names: list[str], default_name: str) -> str:
    """Return ``default_name`` if it is a top-level model, or else the only top-level model."""
    top_level_names = [name for name in names if name.rpartition(".")[0] not in names]
    if default_name in top_level_names:
        return default_name
    if len(top_level_names) == 1:
        return top_level_names[0]
    if not top_level_names:
        raise UsageError(f"{source} holds no model or block to simulate. Add one.")
    raise UsageError(
        f"{source} holds several models ({', '.join(sorted(top_level_names))}). "
        "Name the file after the one to simulate, or give its class name."
    )


def _quote_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _create_compiler_error(source: Path, output: str) -> UsageError:
    lines = [line for line in output.splitlines() if line.strip() not in ("", '""', "true")]
    if match := _MISSING_PACKAGE.search(output):
        name = match[1] or match[2]
        lines.append(
            f'If the library {name} is missing, add libraries = ["path/to/{name}"] under [model] '
            "(--library for `init` and `variables`), or its parent directory to MODELICAPATH. "
            f"Libraries are never downloaded automatically; installPackage({name}) in omc does so."
        )
    if b"\0" in source.read_bytes():
        lines = ["It is not UTF-8 text, and may be UTF-16. Save it as UTF-8."]
    return UsageError(f"OpenModelica could not build {source}:\n" + "\n".join(lines))
