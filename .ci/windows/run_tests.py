"""Install the wheel in a Windows Python under Wine, and test it there.

Arguments replace the selection of tests under Wine, as in ``run_tests.py tests/fmus -x``. The
remedies for Wine's missing features are all in this directory. The product has none.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
CHECKOUT = SCRIPT_DIRECTORY.parents[1]
ROOT = CHECKOUT / ".venv" / "windows"
DRIVE = ROOT / "wine" / "drive_c"
BASE_PYTHON = DRIVE / "Python"
# The name has a space, a letter in the ANSI code page and letters outside it.
USER_DIRECTORY = DRIVE / "Jürgen 测试"
ENVIRONMENT = USER_DIRECTORY / "venv"
PYTHON = ENVIRONMENT / "Scripts" / "python.exe"
POWERSHELL = ROOT / "powershell"

COMPILER = "x86_64-w64-mingw32-gcc"
DEBIAN_PACKAGES = "wine", "wine64", "gcc-mingw-w64-x86-64-win32"
TEST_DEPENDENCIES = "hypothesis", "psutil", "pytest", "pytest-qt", "XlsxWriter"
PRODUCT_EXTRAS = "cluster", "excel", "mdf"
SETUP_TIMEOUT, TEST_TIMEOUT = 900, 2400
WINE_TESTS = [
    "tests/windows",
    "tests/fmus/test_faults.py::test_assertion_failure_in_stiff_interval_is_reported",
    "tests/specs/io/test_formats.py",
]
HOST_TESTS = ["tests/windows/host"]


def main(pytest_arguments: list[str]) -> None:
    require_programs()
    configure_wine()
    inputs = [CHECKOUT / name for name in ("setup.cfg", "constraints.txt", ".python-version")]
    inputs += sorted(SCRIPT_DIRECTORY.glob("*.*"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()
    marker = ROOT / f"installed-{digest}"
    if not marker.exists():
        shutil.rmtree(ROOT, ignore_errors=True)
    with run_wine_server():
        if not marker.exists():
            install_python()
            install_dependencies()
            marker.touch()
        install_product()
        run_tests(pytest_arguments)


def require_programs() -> None:
    if not shutil.which("micromamba"):
        sys.exit(
            "make test-windows needs micromamba on PATH, to install a Windows Python from "
            "conda-forge. See the installation guide of the mamba project."
        )
    if all(map(shutil.which, ("wine", "wineserver", COMPILER))):
        return
    command = ["apt-get", "install", "--yes", "--no-install-recommends", *DEBIAN_PACKAGES]
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit(f"make test-windows needs Wine and MinGW. On Debian: sudo {' '.join(command)}")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run_command("apt-get", "update")
    run_command(*command)


def configure_wine() -> None:
    """Set the environment of all child processes."""
    for name in list(os.environ):
        # PYTHONDONTWRITEBYTECODE, for example, would double the time that a worker takes to start.
        if name.startswith(("PYTHON", "WINE", "FMU_FALSIFY")) or name.endswith("DISPLAY"):
            del os.environ[name]
    # Installers and a debugger that would wait for input, and drivers that are only slow.
    disabled_modules = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe"
    disabled_modules += ",mountmgr.sys,winebus.sys,wineusb.sys"
    os.environ.update(
        POWERSHELL_TELEMETRY_OPTOUT="1",
        POWERSHELL_UPDATECHECK="Off",
        LC_ALL="C.UTF-8",  # Wine decodes file names with the locale's encoding.
        WINEPREFIX=str(DRIVE.parent),
        WINEDEBUG="-all",
        WINEDLLOVERRIDES=f"ucrtbase=n,b;{disabled_modules}=d",  # NumPy needs Microsoft's ucrtbase.
        KMP_AFFINITY="disabled",  # Otherwise torch calls a NUMA function that Wine 8 lacks.
    )


@contextmanager
def run_wine_server() -> Iterator[None]:
    """Start the server of this prefix. On exit, kill it and all of its Windows processes."""
    DRIVE.parent.mkdir(parents=True, exist_ok=True)
    # Wine's services inherit these streams, and would keep a pipe open.
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)

    def stop_server() -> None:
        for option in ("--kill", "--wait"):
            subprocess.run(["wineserver", option], timeout=60, check=False, **options)

    stop_server()  # That of a run which was killed.
    try:
        # The server also exits by itself, once it has been idle for this many seconds.
        subprocess.run(["wineserver", f"-p{SETUP_TIMEOUT}"], timeout=60, check=True, **options)
        subprocess.run(["wine", "wineboot"], timeout=SETUP_TIMEOUT, check=True, **options)
        yield
    finally:
        stop_server()


def install_python() -> None:
    version = (CHECKOUT / ".python-version").read_text().strip()
    create = "micromamba", "create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"
    run_command(*create, "-p", BASE_PYTHON, "--platform", "win-64", f"python={version}", "pip")
    run_command(*create, "-p", POWERSHELL, "powershell")
    run_command("wine", "winecfg", "-v", "win10")
    (BASE_PYTHON / "DLLs" / "_wmi.pyd").unlink()  # Wine 8 lacks part of WMI.
    shutil.copy(SCRIPT_DIRECTORY / "sitecustomize.py", BASE_PYTHON / "Lib")
    system_directory = DRIVE / "windows" / "system32"
    for name in ("bcryptprimitives", "icuuc"):
        source, library = SCRIPT_DIRECTORY / f"{name}.c", system_directory / f"{name}.dll"
        run_command(COMPILER, "-shared", source, "-o", library)
    options = "-municode", f'-DCOMPILER="{COMPILER}"'
    run_command(COMPILER, *options, SCRIPT_DIRECTORY / "cc.c", "-o", system_directory / "cc.exe")
    run_command(
        *("wine", BASE_PYTHON / "python.exe", "-m", "venv", "--without-pip"),
        get_windows_path(ENVIRONMENT),
    )


def install_dependencies() -> None:
    """Install wheels only, so that this fails if a user on Windows would need a compiler."""
    config = ConfigParser()
    config.read(CHECKOUT / "setup.cfg", encoding="utf-8")
    sections = [config["options"]["install_requires"]]
    sections += [config["options.extras_require"][extra] for extra in PRODUCT_EXTRAS]
    dependencies = [line for section in sections for line in section.splitlines() if line]
    # Unlike pip, uv evaluates the dependencies' markers for the target platform.
    run_command(
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs"),
        *("--python", sys.executable, "--python-platform", "windows", "--only-binary", ":all:"),
        *("--target", ENVIRONMENT / "Lib" / "site-packages", "--constraint", "constraints.txt"),
        *dependencies,
        *TEST_DEPENDENCIES,
    )


def install_product() -> None:
    """Install the wheel with the Windows pip, which creates ``fmu-falsify.exe``."""
    with tempfile.TemporaryDirectory(dir=DRIVE) as directory:
        run_command(
            *(sys.executable, "-m", "uv", "build", "--quiet", "--system-certs"),
            *("--python", sys.executable, "--out-dir", directory),
        )
        run_command(
            *("wine", PYTHON, get_windows_path(BASE_PYTHON / "Lib/site-packages/pip")),
            *("--isolated", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"),
            *("--force-reinstall", get_windows_path(next(Path(directory).glob("*.whl")))),
        )


def run_tests(pytest_arguments: list[str]) -> None:
    # A copy of the tests without the sources, so that they import the installed wheel.
    test_directory, temporary_directory = USER_DIRECTORY / "checkout", USER_DIRECTORY / "Temp"
    for directory in (test_directory, temporary_directory):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
    shutil.copytree(CHECKOUT / "tests", test_directory / "tests")
    shutil.copy(CHECKOUT / "pyproject.toml", test_directory)
    for name in ("TEMP", "TMP"):
        value = get_windows_path(temporary_directory)
        run_command("wine", "reg", "add", r"HKCU\Environment", "/f", "/v", name, "/d", value)
    run_command(
        *("wine", PYTHON, "-m", "pytest", *(pytest_arguments or WINE_TESTS)),
        directory=test_directory,
        timeout=TEST_TIMEOUT,
    )
    if not pytest_arguments:
        os.environ["WINE_SCRIPTS_DIRECTORY"] = str(PYTHON.parent)
        os.environ["PATH"] += f"{os.pathsep}{POWERSHELL / 'bin'}"
        run_command(sys.executable, "-m", "pytest", *HOST_TESTS, timeout=TEST_TIMEOUT)


def get_windows_path(path: Path) -> str:
    return str(PureWindowsPath("C:/", path.relative_to(DRIVE)))


def run_command(
    *arguments: object, directory: Path = CHECKOUT, timeout: int = SETUP_TIMEOUT
) -> None:
    """Run a command in a new process group. Exits if it fails or exceeds ``timeout`` seconds."""
    command = [*map(str, arguments)]
    print(shlex.join(command), flush=True)
    # A pipe, because Python under Wine does not start if its output is a file.
    process = subprocess.Popen(
        command,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    def copy_output() -> None:
        while chunk := os.read(process.stdout.fileno(), 4096):
            os.write(sys.stdout.fileno(), chunk)

    reader = threading.Thread(target=copy_output, daemon=True)
    reader.start()
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        sys.exit(f"Timed out after {timeout} s: {command[0]}")
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        reader.join(1)  # A Windows process that is still running may hold the pipe.
    if process.returncode:
        sys.exit(f"Exit status {process.returncode}: {command[0]}")


if __name__ == "__main__":
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    main(sys.argv[1:])
