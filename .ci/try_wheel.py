"""Build the wheel, install it in a new environment and use it from outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = ("harness", "fmus", "surrogates", "specs")


def main(directory: Path) -> None:
    def run_command(*arguments: object) -> str:
        completed_process = subprocess.run(
            [*map(str, arguments)], cwd=directory, check=True, stdout=subprocess.PIPE
        )
        return completed_process.stdout.decode()

    # Builds from a source archive, so that the wheel has no stale file from build/.
    run_command(sys.executable, "-m", "build", "--outdir", directory, CHECKOUT)
    environment = directory / "environment"
    venv.create(environment)
    paths = sysconfig.get_paths("venv", {"base": environment, "platbase": environment})
    python, command = (Path(paths["scripts"], name) for name in ("python", "fmu-falsify"))
    wheel = next(directory.glob("*.whl"))
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Reuses the dependencies, without the editable install: nested .pth files are not read.
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    for package in PACKAGES:
        package_file = run_command(python, "-c", f"import {package}; print({package}.__file__)")
        assert package_file.startswith(paths["purelib"]), f"{package} came from {package_file}"
    print(run_command(command, "demo"))
    (dataset,) = directory.glob("falsify-data/demo-*")
    run_command(command, "report", dataset, "--output", "report.html")

    (source,) = Path(paths["purelib"]).glob("fmus/plants/chasing_cars/*.mo")
    run_command(command, "init", source, "--output", "own.toml")
    text = (directory / "own.toml").read_text(encoding="utf-8")
    text = text.replace('first = "FILL IN"', 'first = "always (y1 < 1)"')
    text = text.replace('["FILL IN"', "[0").replace('"FILL IN"', "1")
    (directory / "own.toml").write_text(text, encoding="utf-8")
    run_command(
        command, "run", "own.toml", "--method", "random", "--budget", 2, "--json", "result.json"
    )
    assert json.loads((directory / "result.json").read_text())["simulations"] == 2


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory).resolve())
