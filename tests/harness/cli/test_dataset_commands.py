"""Packing, merging, pruning and exporting lose no record and no file of the user's."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness import Dataset, falsify
from harness.cli import dataset_commands
from harness.dataset import maintenance
from harness.dataset.retention import find_prunable_headers
from harness.dataset.runs import RunWriter
from specs.atomic_write import replace_file, write_atomically
from specs.errors import UsageError

NEVER_VIOLATED = {"lax": "always (level < 5)"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs links, pipes and limits.")


def create_dataset(problem, path="data", budget=2, seed=0):
    """Return the ids of the records that the run added."""
    result = falsify(problem, method="random", budget=budget, seed=seed, dataset=path)
    return {entry.record for entry in result.simulated}


def get_ids(path):
    return set(Dataset.open(path).list_record_ids())


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}


@posix_only
def test_no_output_replaces_stored_data(tank, cli):
    id = min(create_dataset(tank(NEVER_VIOLATED)))
    create_dataset(tank(NEVER_VIOLATED), "other")
    for name in ("all.h5", "old.h5"):
        assert cli("dataset", "pack", "data", "--output", name)[0] == 0
    Path("link.png").symlink_to("all.h5")
    Path("notes.txt").write_text("notes")
    stored_paths = [
        *Path().glob("*/runs/*/journal.jsonl"),
        f"data/simulations/{id}.h5",
        "data/simulations/new.h5",
        "data/index.h5",
    ]
    commands = [
        [*arguments, output]
        for source in ("data", "data/index.h5", "all.h5")
        for arguments, outputs in (
            (["report", source, "--output"], ["all.h5", "old.h5", "link.png"]),
            (["monitor", source, "--screenshot"], ["link.png"]),
            (["dataset", "export", source, id, "--output"], ["all.h5", "old.h5"]),
            (["dataset", "pack", source, "--output"], ["notes.txt"]),
        )
        for output in [*stored_paths, *outputs]
    ]
    commands += [
        ["dataset", "pack", "all.h5", "--output", "link.png"],
        ["dataset", "merge", "data", "--into", "notes.txt"],
        ["dataset", "merge", "data", "--into", "data/runs"],
    ]
    expected = read_files()
    for command in commands:
        status, output = cli(*command)
        assert status == 2, command
        assert str(command[-1]) in output
        assert read_files() == expected


@posix_only
def test_export_to_stdout_prints_only_the_table(tank, capfd):
    id = min(create_dataset(tank(NEVER_VIOLATED)))
    dataset_commands.export_record(Path("data"), id, Path("trace.csv"))
    capfd.readouterr()
    dataset_commands.export_record(Path("data"), id, Path("/dev/stdout"))
    assert capfd.readouterr().out == Path("trace.csv").read_text()


def test_pack_adds_to_an_existing_archive(tank, cli):
    expected = create_dataset(tank(NEVER_VIOLATED), "a") | create_dataset(tank(NEVER_VIOLATED), "b")
    for name in "ab":
        assert cli("dataset", "pack", name, "--output", "all.h5")[0] == 0
    assert cli("dataset", "merge", "all.h5", "a", "--into", "all.h5")[0] == 0
    assert cli("dataset", "merge", "all.h5", "--into", "a/index.h5")[0] == 0
    for path in ("all.h5", "a"):
        assert get_ids(path) == expected
        assert len(Dataset.open(path).list_run_ids()) == 2


@pytest.mark.parametrize("target", ["all.h5", "all"])
def test_concurrent_merges_and_a_prune_lose_nothing(tank, cli, target):
    superseded_ids = create_dataset(tank(NEVER_VIOLATED, leak=0.1), "old")
    expected = create_dataset(tank(NEVER_VIOLATED), "old")
    assert cli("dataset", "merge", "old", "--into", target)[0] == 0
    for name in "abc":
        expected |= create_dataset(tank(NEVER_VIOLATED), name, budget=5)
    with ThreadPoolExecutor(4) as executor:
        futures = [
            executor.submit(dataset_commands.merge_datasets, [Path(name)], Path(target))
            for name in "abc"
        ]
        futures.append(executor.submit(dataset_commands.prune_dataset, Path(target), yes=True))
    for future in futures:
        future.result()
    assert get_ids(target) == expected - superseded_ids
    assert len(Dataset.open(target).list_run_ids()) == 5


def test_live_run_blocks_a_prune_and_keeps_its_journal_in_a_merge(tank):
    expected = create_dataset(tank(NEVER_VIOLATED))
    dataset = Dataset.open("data")
    started = dataset.run().state.started
    with closing(RunWriter(dataset.path)) as writer:
        writer.write(started)
        with pytest.raises(UsageError, match="a run is using it"):
            maintenance.prune(dataset, include_current=True)
        maintenance.pack([dataset], Path("all.h5"))
        maintenance.merge([Dataset.open("all.h5")], dataset)
        writer.write(started.model_copy(update={"seed": 7}))
    assert dataset.run().state.started.seed == 7
    assert get_ids("data") == expected


def test_prune_keeps_the_version_that_was_run_last(tank):
    original_ids = create_dataset(tank(NEVER_VIOLATED))
    edited_ids = create_dataset(tank(NEVER_VIOLATED, leak=0.1))
    assert {header.id for header in find_prunable_headers(Dataset.open("data"))} == original_ids
    assert not create_dataset(tank(NEVER_VIOLATED), budget=0)
    assert {header.id for header in maintenance.prune(Dataset.open("data"))} == edited_ids
    assert get_ids("data") == original_ids


def test_prune_keeps_each_model_that_shares_a_name(tank):
    create_dataset(tank(NEVER_VIOLATED))
    create_dataset(replace(tank(NEVER_VIOLATED, leak=0.1), name="other.toml"))
    create_dataset(tank({"other": "always (level < 5)"}, leak=0.2))
    assert len({header.model.hash for header in Dataset.open("data").read_headers()}) == 3
    assert not find_prunable_headers(Dataset.open("data"))
    shutil.rmtree("data/runs")
    assert not find_prunable_headers(Dataset.open("data"))


@posix_only
def test_full_disk_leaves_each_output_unchanged(tank, cli):
    create_dataset(tank(NEVER_VIOLATED), "small", budget=1)
    id = min(create_dataset(tank(NEVER_VIOLATED, sample_interval=0.001)))
    assert cli("dataset", "pack", "small", "--output", "all.h5")[0] == 0
    Path("trace.csv").write_text("earlier")
    commands = [
        ["dataset", "pack", "data", "--output", "all.h5"],
        ["dataset", "merge", "data", "--into", "small"],
        ["dataset", "export", "data", id, "--output", "trace.csv"],
    ]
    script = (
        "import resource; from harness.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))\n"
        f"print(min(map(main, {commands})))"
    )
    expected = read_files()
    process = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True)
    assert int(process.stdout) >= 2
    for line, command in zip(process.stderr.splitlines(), commands, strict=True):
        assert line.startswith(f"Error: {command[-1]}")
        assert "File too large" in line
    assert read_files() == expected
    assert not list(Path().rglob(".*.part"))


@posix_only
def test_atomic_write_follows_a_link_and_keeps_permissions():
    target, link = Path("target"), Path("link")
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(KeyboardInterrupt), replace_file(link) as temporary:
        temporary.write_text("partial")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@posix_only
def test_atomic_write_reaches_a_pipe_and_a_redirected_stdout(capfd):
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as executor:
        content = executor.submit(Path("pipe").read_bytes)
        write_atomically(Path("pipe"), b"content")
    assert content.result() == b"content"
    os.write(1, b"before ")
    write_atomically(Path("/dev/stdout"), b"content")
    assert capfd.readouterr().out == "before content"
