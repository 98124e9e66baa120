"""Finds the OpenModelica compiler, or installs it from conda-forge."""

import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from specs.cache import create_cache_directory, get_configured_cache_root
from specs.errors import UsageError

logger = logging.getLogger(__name__)

_VERSION = "1.26.3"
_COMPLETION_MARKER = "installed"
_SUPPORTED_PLATFORMS = {("linux", "x86_64"), ("darwin", "x86_64")}
_INSTALL_HINT = (
    "Install it from https://openmodelica.org/download and put omc on PATH "
    "(or set OPENMODELICAHOME), or give an .fmu file instead."
)


@dataclass(frozen=True)
class Compiler:
    """An ``omc`` executable."""

    executable: Path

    @cached_property
    def version(self) -> str:
        completed = self.run("--version")
        if completed.returncode != 0:
            raise UsageError(
                f"{self.executable} does not run: {completed.stdout.strip()} {_INSTALL_HINT}"
            )
        return completed.stdout.strip()

    def run(
        self, argument: str, directory: Path | None = None, environment: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[str]:
        """Run ``omc argument`` in ``directory``, offline. The result's stdout includes stderr."""
        # omc downloads missing libraries automatically. With an unsupported proxy scheme, its
        # curl fails before opening any connection.
        offline = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), "offline://none")
        inherited = {key: value for key, value in os.environ.items() if key.lower() != "no_proxy"}
        path = os.pathsep.join([str(self.executable.parent), *os.get_exec_path()])
        return subprocess.run(
            [self.executable, argument],
            cwd=directory,
            env={**inherited, **offline, **environment, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )


def find_compiler() -> Compiler:
    """Return the system's ``omc``, or else a copy in the cache, installed on first use.

    Raises UsageError if there is none and it cannot be installed.
    """
    home = os.environ.get("OPENMODELICAHOME")
    system_executable = shutil.which("omc") or (
        home and shutil.which("omc", path=Path(home) / "bin")
    )
    return (
        Compiler(Path(system_executable).absolute())
        if system_executable
        else _ensure_cached_compiler()
    )


def _ensure_cached_compiler() -> Compiler:
    from filelock import FileLock

    # An installation in a read-only cache, as in a container image, is used in place.
    if compiler := _find_installed_compiler(
        get_configured_cache_root() / "openmodelica" / _VERSION
    ):
        return compiler
    directory = create_cache_directory("openmodelica")
    prefix = directory / _VERSION
    with FileLock(directory / "lock"):
        if compiler := _find_installed_compiler(prefix):
            return compiler
        _require_download_possible()
        logger.warning(
            "Installing OpenModelica %s from conda-forge, once: 390 MB to download, 1.4 GB in "
            "%s. Set FMU_FALSIFY_OFFLINE=1 to forbid downloads.",
            _VERSION,
            directory,
        )
        # The installer would skip the packages that an incomplete installation lists.
        shutil.rmtree(prefix, ignore_errors=True)
        _install_compiler(prefix, download_directory=directory / "downloads")
        (prefix / _COMPLETION_MARKER).touch()
    return Compiler(prefix / "bin" / "omc")


def _find_installed_compiler(prefix: Path) -> Compiler | None:
    """The compiler in ``prefix``, if its installation completed and it runs."""
    compiler = Compiler(prefix / "bin" / "omc")
    with suppress(OSError, UsageError):
        if (prefix / _COMPLETION_MARKER).exists() and compiler.version:
            return compiler
    return None


def _require_download_possible() -> None:
    message_prefix = "Building a .mo file needs OpenModelica, which was not found"
    if (sys.platform, platform.machine()) not in _SUPPORTED_PLATFORMS:
        system = f"{platform.system()} on {platform.machine()}"
        raise UsageError(
            f"{message_prefix}, and conda-forge has no build for {system}. {_INSTALL_HINT}"
        )
    if os.environ.get("FMU_FALSIFY_OFFLINE", "") not in ("", "0"):
        raise UsageError(
            f"{message_prefix}, and FMU_FALSIFY_OFFLINE forbids downloading it. {_INSTALL_HINT}"
        )


def _install_compiler(prefix: Path, download_directory: Path) -> None:
    import asyncio
    from multiprocessing.pool import ThreadPool

    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"omcompiler =={_VERSION}"],
            gateway=rattler.Gateway(cache_dir=download_directory / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=download_directory / "packages", show_progress=True
        )

    try:
        # A separate thread, because a notebook already runs an event loop in this one.
        with ThreadPool(1) as pool:
            pool.apply(asyncio.run, (solve_and_install(),))
    except Exception as error:  # rattler's errors share no narrower base.
        cause = " ".join(str(error).split())
        raise UsageError(
            f"OpenModelica could not be installed: {cause}. {_INSTALL_HINT}"
        ) from error
    shutil.rmtree(download_directory, ignore_errors=True)
