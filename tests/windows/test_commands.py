"""The installed fmu-falsify.exe, on a win64 FMU."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import Dataset
from harness.cli import main
from tests.processes import TIMEOUT, run_in_background, wait_until
from tests.windows.projects import SATISFIED, create_project

COMMAND = str(Path(sys.executable).with_name("fmu-falsify.exe"))
HANG = 'note("hanging"); for (volatile int i = 0;; i++) {}'
# Sends Ctrl-C to all processes of a console, as the keyboard does.
CTRL_C_SCRIPT = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def run_command(*arguments, expected_status=0):
    """Return the output, which must be UTF-8."""
    completed = subprocess.run(
        [COMMAND, *arguments], capture_output=True, encoding="utf-8", timeout=TIMEOUT
    )
    assert completed.returncode == expected_status, completed.stdout + completed.stderr
    return completed.stdout


def test_replay_command_has_the_exact_path_and_reproduces_the_violation():
    create_project()
    output = run_command("run", "M.toml", "--method=corners", "--dataset=数据", expected_status=1)
    assert "数据" in output
    (replay_file,) = Path("数据").rglob("*.replay.txt")
    command = re.search("fmu-falsify (simulate .*)", replay_file.read_text(encoding="utf-8"))[1]
    # The path contains $, so it is in PowerShell's single quotes.
    tokens = re.findall(r"'((?:[^']|'')*)'|(\S+)", command)
    arguments = [quoted.replace("''", "'") or word for quoted, word in tokens]
    assert str(Path("M.toml").absolute()) in arguments
    assert "low: violated" in run_command(*arguments)


def test_default_search_learns_an_automaton_and_the_window_shows_it(monkeypatch):
    create_project(SATISFIED)
    run_command("run", "M.toml", "--budget", "5")
    assert any(Path("falsify-data").glob("runs/*/automata/*.h5"))
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    run_command("monitor", "falsify-data", "--screenshot", "window.png")
    assert Path("window.png").read_bytes().startswith(b"\x89PNG")


def test_parallel_jobs_store_every_simulation_and_leave_no_files(monkeypatch, tmp_path):
    create_project(SATISFIED)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    run_command("run", "M.toml", "--method=random", "--jobs=2", "--budget=20", "--json=result.json")
    assert json.loads(Path("result.json").read_bytes())["simulations"] == 20
    assert [record.header.status for record in Dataset.open("falsify-data")] == ["ok"] * 20
    assert not any(temporary_directory.iterdir())


def test_parallel_campaign_expands_wildcards():
    create_project(SATISFIED)
    options = "--method=random", "--seeds=2", "--budget=3", "--jobs=2", "--output=results"
    run_command("campaign", "*.toml", *options)
    assert sorted(path.suffix for path in Path("results/runs").iterdir()) == [
        *(".h5", ".h5", ".json", ".json")
    ]


@pytest.mark.parametrize("interruption", ["ctrl-c", "kill"])
def test_interrupted_run_releases_its_lock_workers_and_files(monkeypatch, tmp_path, interruption):
    create_project(SATISFIED, initialise=HANG)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setenv("FMU_NOTES", "notes.txt")
    command = [COMMAND, "run", "M.toml", "--method", "random"]
    with run_in_background(command, creationflags=subprocess.CREATE_NO_WINDOW) as process:
        wait_until(lambda: Path("notes.txt").exists() or process.poll() is not None)
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert Dataset.open("falsify-data").run().live
        assert main(["dataset", "prune", "falsify-data", "--yes"]) == 2
        if interruption == "kill":
            process.kill()
        else:
            script = [sys.executable, "-c", CTRL_C_SCRIPT, str(process.pid)]
            subprocess.run(script, check=True, timeout=TIMEOUT)
            assert process.wait(TIMEOUT) == 3
            assert Dataset.open("falsify-data").run().state.finished.ending == "interrupted"
        wait_until(lambda: not any(descendant.is_running() for descendant in descendants))
    wait_until(lambda: not any(temporary_directory.iterdir()))
    assert not Dataset.open("falsify-data").run().live
    assert main(["dataset", "prune", "falsify-data", "--yes"]) == 0
    shutil.rmtree("falsify-data")


def test_ctrl_break_interrupts_a_command(monkeypatch):
    """Wine cannot send it through the console."""
    monkeypatch.setattr(Dataset, "open", lambda _: signal.raise_signal(signal.SIGBREAK))
    Path("dataset").mkdir()
    assert main(["dataset", "list", "dataset"]) == 130


def test_closed_pipe_does_not_change_the_exit_status():
    create_project()
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [COMMAND, "run", "M.toml", "--method", "corners"]
        assert subprocess.run(command, stdout=pipe, stderr=pipe, timeout=TIMEOUT).returncode == 1
