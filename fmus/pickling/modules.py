"""The user's Python modules, which are copied to workers, and installed ones, which are not."""

import hashlib
import sys
import sysconfig
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import TYPE_CHECKING

from fmus.loading.data_files import hash_file

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_OWN_PACKAGES = ("fmus", "harness", "specs", "surrogates")


def is_user_module(name: str | None) -> bool:
    """Whether the imported module ``name`` is Python code outside the installation."""
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return module is not None
    namespace = getattr(module, "__dict__", {})
    # A namespace package has directories but no file.
    location = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return isinstance(location, str) and _is_user_source(location)


@cache
def _is_user_source(location: str) -> bool:
    path = Path(location).resolve()
    return not (
        location.endswith(tuple(EXTENSION_SUFFIXES))
        or any(map(path.is_relative_to, _list_installation_directories()))
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or _is_in_distribution(path)
    )


def _is_in_distribution(path: Path) -> bool:
    """Whether an installer wrote the file's package elsewhere, as ``pip --target`` does."""
    return any(
        f"\n{package.name}/" in "\n" + record.read_text(encoding="utf-8")
        for package in path.parents
        if (package / "__init__.py").is_file()
        for record in package.parent.glob("*.dist-info/RECORD")
    )


@cache
def _list_installation_directories() -> list[Path]:
    directories = [
        sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")
    ]
    own_directories = (Path(__file__).parents[1].with_name(package) for package in _OWN_PACKAGES)
    return [path.resolve() for path in (*map(Path, directories), *own_directories)]


def get_package_version(module_name: str) -> str:
    """Identify the code of an imported module that is not the user's Python code.

    The result is its distribution's version. Where that does not determine the code, as after
    ``pip install ./plant`` or for a local extension module, it is a hash of the files.
    """
    from importlib import metadata

    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package in _OWN_PACKAGES:
        return ""
    if is_user_module(package):
        package = module_name
    file = getattr(sys.modules[package], "__file__", None)
    distributions = list(metadata.distributions(name=package)) or [
        metadata.distribution(name) for name in metadata.packages_distributions().get(package, ())
    ]
    if distributions and not any(map(_is_local_build, distributions)):
        return " ".join(sorted({distribution.version for distribution in distributions}))
    files = [Path(file)] if file else []
    if file and Path(file).stem == "__init__":
        suffixes = (".py", *EXTENSION_SUFFIXES)
        files = sorted(path for path in files[0].parent.rglob("*") if path.name.endswith(suffixes))
    return hashlib.sha256("".join(map(hash_file, files)).encode()).hexdigest()[:16]


def _is_local_build(distribution: Distribution) -> bool:
    # conda's packages keep the URL of the directory in which they were built.
    installer = (distribution.read_text("INSTALLER") or "").strip()
    return installer != "conda" and distribution.read_text("direct_url.json") is not None
