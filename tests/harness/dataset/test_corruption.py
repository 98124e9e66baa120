"""Datasets that are corrupt, open in h5py, or received from someone else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import Dataset, falsify
from harness.dataset import maintenance
from harness.dataset.index import read_index
from harness.dataset.journal import ENTRY_ADAPTER, Notice, RequirementResult
from harness.dataset.journal_lines import encode_line, merge_journals
from harness.dataset.store import CorruptRecordError
from harness.execution.result import Result

PRIVATE_TEXT = b"This line belongs to no dataset.\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs symbolic links and pipes.")


@pytest.fixture
def result(tank):
    """A run in ``data`` that falsifies ``low``, and its backup in ``all.h5``."""
    problem = tank({"low": "always (level < 3)", "lax": "always (level < 5)"})
    result = falsify(problem, method="corners", budget=3, dataset="data")
    assert result.falsified == ["low"]
    maintenance.pack([Dataset.open("data")], Path("all.h5"))
    return result


@pytest.fixture
def journal(result):
    return Path("data/runs", result.run, "journal.jsonl")


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def corrupt_array(path, name):
    with h5py.File(path) as file:
        chunk = file[name].id.get_chunk_info(0)
    Path(path).write_bytes(flip_bit(Path(path).read_bytes(), chunk.byte_offset + chunk.size // 2))


def read_result(path="data"):
    return Result.of(Dataset.open(path).run().state)


def test_any_corrupt_byte_of_a_journal_is_named_and_is_no_pass(journal):
    content = journal.read_bytes()
    line_ends = [offset for offset, byte in enumerate(content) if byte == ord("\n")]
    for offset in [*range(0, len(content), 37), *line_ends]:
        journal.write_bytes(flip_bit(content, offset))
        run = Dataset.open("data").run()
        line_number = content.count(b"\n", 0, offset) + 1
        assert f"run {run.id} is corrupt in line {line_number}." in run.corruption
        verdict = run.state.standings["low"].verdict
        assert verdict == "falsified" or (offset in line_ends and verdict == "inconclusive")


def test_corrupt_line_costs_no_other_verdict(journal):
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([lines[0], b"?\n", *lines[1:]]))
    result = read_result()
    assert (result.falsified, result.get_inconclusive_reason(result["lax"])) == (["low"], None)


def test_corrupt_key_in_a_journal_without_checksums_is_no_pass(journal):
    lines = [
        ENTRY_ADAPTER.validate_json(line).model_dump_json()
        for line in journal.read_text().splitlines()
    ]
    journal.write_text("\n".join(lines) + "\n")
    assert Dataset.open("data").run().corruption is None
    journal.write_text(journal.read_text().replace('"verdict":"fals', '"verdicu":"fals'))
    assert read_result().falsified == ["low"]


def test_corrupt_verdict_of_a_stored_violation_is_inconclusive(result, tank, cli):
    run_id = falsify(tank(), method="corners", budget=0, dataset="data").run
    journal = Path("data/runs", run_id, "journal.jsonl")
    journal.write_bytes(journal.read_bytes().replace(b'"verdict":"fals', b'"verdict":"not fals'))
    assert read_result().exit_status == 3
    output = cli("dataset", "list", "data")[1]
    rows = {line.partition(" ")[0]: line for line in output.splitlines()}
    assert rows[run_id][rows["run"].index("inconclusive") :] == "low"
    assert f"run {run_id} is corrupt" in output


@pytest.mark.parametrize("size", [0, 100, -20])
def test_truncated_journal_is_named_and_restored_by_a_merge(journal, cli, size):
    content = journal.read_bytes()
    journal.write_bytes(content[:size])
    assert "corrupt" in cli("report", "data", "--output", "report.html")[1]
    assert "corrupt" not in cli("dataset", "merge", "all.h5", "--into", "data")[1]
    assert journal.read_bytes() == content


def test_copies_of_a_journal_restore_each_other():
    lines = [encode_line(Notice(text=str(index))) for index in range(8)]
    older = [*lines[:4], b"?\n", *lines[5:7]]
    newer = [b"\0", lines[0], lines[1][9:], b"?\n", *lines[3:]]
    copies = [b"".join(older), b"".join(newer)]
    assert merge_journals(copies) == merge_journals(copies[::-1]) == b"".join(lines)


@pytest.mark.parametrize("target", ["data", "copy.h5"])
def test_corrupt_record_and_journal_are_named_kept_and_restored(result, journal, cli, target):
    id, expected_journal = result["low"].record, journal.read_bytes()
    if target == "data":
        corrupt_array(f"data/simulations/{id}.h5", "time")
        journal.write_bytes(flip_bit(expected_journal, 2000))
    else:
        shutil.copy("all.h5", target)
        corrupt_array(target, f"simulations/{id}/time")
        corrupt_array(target, f"runs/{result.run}/journal")
    for command in (["dataset", "list"], ["report", "--output", "report.html"]):
        status, output = cli(*command, target)
        assert status == 0
        assert f"corrupt record {id}" in output
        assert f"run {result.run} is corrupt" in output
    assert read_result(target).falsified == ["low"]
    assert maintenance.prune(Dataset.open(target), include_current=True)
    assert id in Dataset.open(target).list_record_ids()

    assert "corrupt" not in cli("dataset", "merge", "all.h5", "--into", target)[1]
    dataset = Dataset.open(target)
    assert len(list(dataset)) == len(Dataset.open("all.h5"))
    assert dataset.read_journal(result.run) == expected_journal


def test_compressed_journal_of_an_older_archive_costs_no_record(result, journal, tank):
    name = f"runs/{result.run}/journal"
    with h5py.File("all.h5", "r+") as file:
        del file[name]
        text = np.frombuffer(journal.read_bytes(), np.uint8)
        file.create_dataset(name, data=text, compression=1, fletcher32=True)
    assert read_result("all.h5").falsified == ["low"]
    corrupt_array("all.h5", name)
    assert Dataset.open("all.h5").run().corruption
    assert falsify(tank(), method="corners", budget=0, dataset="all.h5").falsified == ["low"]


@pytest.mark.parametrize("part", ["file", "headers", "stamps"])
def test_corrupt_index_is_rebuilt(result, tank, part):
    if part == "file":
        os.truncate("data/index.h5", 500)
    else:
        corrupt_array("data/index.h5", part)
    repeated = falsify(tank(), method="corners", budget=0, dataset="data")
    assert (repeated.falsified, repeated.notices) == (["low"], [])
    assert sorted(read_index(Path("data"))) == Dataset.open("data").list_record_ids()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_record_open_in_h5py_is_intact(result, tank, mode):
    path = f"data/simulations/{result['low'].record}.h5"
    script = f"import h5py; file = h5py.File({path!r}, {mode!r}); print(flush=True); input()"

    def assert_falsified():
        repeated = falsify(tank(), method="corners", budget=0, dataset="data")
        assert (repeated["low"].record, repeated.notices) == (result["low"].record, [])

    with h5py.File(path, mode), h5py.File("data/index.h5", mode):
        assert_falsified()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline()
        assert_falsified()
        process.communicate(b"\n")


def create_foreign_array(group, name, kind):
    """Replace ``group[name]`` by an array whose data the file does not store."""
    shape, dtype = group[name].shape, group[name].dtype
    content = np.frombuffer(PRIVATE_TEXT * group[name].nbytes, dtype, shape[0])
    Path("private.bin").write_bytes(content.tobytes())
    with h5py.File("private.h5", "w") as file:
        file["data"] = content
    private_path = str(Path("private.h5").absolute())
    del group[name]
    match kind:
        case "external storage":
            group.create_dataset(name, shape, dtype, external=[("private.bin", 0, content.nbytes)])
        case "external link":
            group[name] = h5py.ExternalLink(private_path, "data")
        case "soft link":
            group.file[f"outside-{name}"] = h5py.ExternalLink(private_path, "/")
            group[name] = h5py.SoftLink(f"/outside-{name}/data")
        case "virtual":
            layout = h5py.VirtualLayout(shape, dtype)
            layout[:] = h5py.VirtualSource(private_path, "data", shape)
            group.create_virtual_dataset(name, layout)
        case "declared size":
            group.create_dataset(name, (2**40,), dtype, chunks=(1024,), compression=1)


@pytest.mark.parametrize(
    "kind", ["external storage", "external link", "soft link", "virtual", "declared size"]
)
def test_received_archive_gives_only_data_that_it_stores(result, cli, kind):
    id = result["low"].record
    with h5py.File("all.h5", "r+") as file:
        create_foreign_array(file[f"simulations/{id}"], "time", kind)
        create_foreign_array(file[f"runs/{result.run}"], "journal", kind)
    for target in ("merged", "merged.h5"):
        status, output = cli("dataset", "merge", "all.h5", "--into", target)
        assert status == 0
        assert f"corrupt record {id}" in output
        assert f"corrupt journal of run {result.run}" in output
        assert set(Dataset.open(target).list_record_ids()) == set(
            Dataset.open("data").list_record_ids()
        ) - {id}
        assert PRIVATE_TEXT not in Dataset.open(target).read_journal(result.run)


def test_ids_in_a_received_dataset_are_not_paths(result, journal, cli):
    shutil.copy(f"data/simulations/{result['low'].record}.h5", "outside.h5")
    with journal.open("ab") as file:
        file.write(
            encode_line(RequirementResult(name="low", verdict="falsified", record="../../outside"))
        )
    assert "its id must be" in cli("report", "data", "--output", "report.html")[1]
    with h5py.File("all.h5", "r+") as file:
        file["runs"].move(result.run, "..")
        file["simulations"].move(result["low"].record, "..\\outside")
    assert cli("dataset", "merge", "all.h5", "--into", "merged")[1].count("its id must be") == 2
    assert not list(Path("merged").rglob("*.jsonl"))


@posix_only
def test_links_and_pipes_in_a_received_directory_are_not_followed(result, journal, cli):
    private = Path("private.txt").absolute()
    private.write_bytes(PRIVATE_TEXT)
    dataset = Dataset.open("data")
    linked_id, pipe_id = dataset.list_record_ids()[:2]
    moved = dataset.get_record_path(linked_id).rename("moved.h5").absolute()
    dataset.get_record_path(linked_id).symlink_to(moved)
    dataset.get_record_path(pipe_id).unlink()
    os.mkfifo(dataset.get_record_path(pipe_id))
    for path in (journal, journal.with_name("lock"), Path("data/index.h5")):
        path.unlink()
        path.symlink_to(private)
    for id in (linked_id, pipe_id):
        with pytest.raises(CorruptRecordError):
            dataset.read_record(id)
    assert cli("dataset", "pack", "data", "--output", "new.h5")[0] == 0
    assert PRIVATE_TEXT not in Dataset.open("new.h5").read_journal(result.run)
    assert cli("dataset", "merge", "all.h5", "--into", "data")[0] == 0
    assert private.read_bytes() == PRIVATE_TEXT
    assert read_result().falsified == ["low"]

    Path("data/runs").rename("elsewhere")
    Path("data/runs").symlink_to(Path("elsewhere").absolute())
    assert cli("dataset", "merge", "all.h5", "--into", "data")[0] == 2
