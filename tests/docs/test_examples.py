"""Runs the examples in docs/."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fmus.function import function_model
from harness import Problem, falsify
from harness.cli import main
from harness.problem.problem_file import ProblemFile
from harness.problem.requirements import parse_requirements

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


def list_code_blocks(page):
    """Return the language, file name and text of each fenced block."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', text, re.S | re.M)


def build_line_pattern(line):
    """Return a regex for ``line`` in which a number matches any number, and ... any text."""
    parts = (NUMBER.join(map(re.escape, re.split(NUMBER, p))) for p in re.split(r" ?\.\.\.", line))
    pattern = re.sub(r"(\\ )+", " +", ".*".join(parts))  # Column widths vary with the numbers.
    return pattern.replace("simulations", "simulations?")


def apply_diff(path, diff):
    text = path.read_text()
    for old, new in re.findall(r"^-(.*\n)((?:\+.*\n)+)", diff, re.M):
        assert text.count(old) == 1
        text = text.replace(old, re.sub(r"^\+", "", new, flags=re.M))
    path.write_text(text)


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_tutorial(capfd):
    statuses = []
    for language, file, text in list_code_blocks("tutorial.md"):
        if language == "diff":
            apply_diff(Path(file), text)
        elif file:
            Path(file).write_text(text)
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$).*\n)*)", text, re.M):
            program, *arguments = shlex.split(command)
            if program == "pytest":
                statuses.append(
                    subprocess.run([sys.executable, "-m", "pytest", *arguments]).returncode
                )
            else:
                statuses.append(main(arguments))
            output = capfd.readouterr().out.replace("\\", "/")
            for line in expected.splitlines():
                assert re.search(f"^{build_line_pattern(line)}", output, re.M), f"{line}\n{output}"
    assert statuses == [0, 1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("page", ["python-api.md", "fmus.md", "requirements.md", "dataset.md"])
def test_python_examples(page):
    shutil.copy(Problem.load("chasing-cars").model.file, "Cars.fmu")
    Path("cars.toml").write_text(
        """[model]\nfile = "Cars.fmu"\nstop_time = 20
        [inputs]\nthrottle = { range = [0.5, 1], segments = 4 }
        [requirements]\ngap = 'always (y3 - y2 <= 16)'"""
    )
    if page == "dataset.md":
        model = function_model(lambda time, inputs, parameters: {"speed": time}, outputs=["speed"])
        falsify(
            Problem.of(model, stop_time=1, requirements={"r": "always (speed < 1)"}),
            method="random",
        )
    examples = [text for language, _, text in list_code_blocks(page) if language == "python"]
    scripts = [text for text in examples if "__main__" in text]
    for script in ("\n".join(text for text in examples if text not in scripts), *scripts):
        assert script
        Path("example.py").write_text(script, encoding="utf-8")
        subprocess.run([sys.executable, "example.py"], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_problem_files_and_links_are_valid(page):
    for text in (text for language, _, text in list_code_blocks(page) if language == "toml"):
        model = {"file": "Model.fmu", "stop_time": 1}
        file = ProblemFile.of({"model": model, **tomllib.loads(text)})
        parse_requirements(file.requirements, file.definitions, None)
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
