import errno
import json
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
from harness.dataset.journal import Learned, Phase, Progress
from harness.dataset.paths import generate_id
from harness.dataset.records import Record
from harness.dataset.runs import RunWriter
from harness.dataset.simulation_config import SimulationConfig
from harness.dataset.store import CorruptRecordError, DirectoryDataset
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform
from specs.trace import Events, Trace

NAMES = ["a/b", "a%2Fb", "bus.v[2]", ".", "der(x)", "Δp"]
SIMULATION_CONFIG = SimulationConfig(
    name="m", hash="h", stop_time=1, sample_interval=0.002, interface="model-exchange"
)
VERSION_1_FIXTURE = Path(__file__).with_name("dataset-v1.json")

WRITER_SCRIPT = """
import os, sys
from pathlib import Path
from dataclasses import replace
from harness.dataset.paths import generate_id
from harness.dataset.store import DirectoryDataset

dataset = DirectoryDataset(Path("data"))
record = dataset.read_record(dataset.list_record_ids()[0])

def add_record_copy():
    id = generate_id()
    dataset.add_record(replace(record, header=record.header.model_copy(update={"id": id})))
    print(id, flush=True)
"""


def create_record():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 501)
    signals = {name: rng.random(501) for name in NAMES} | {"step": np.floor(3 * time)}
    sides = [{name: rng.random(2) for name in NAMES} for _ in "ab"]
    events = Events(time=np.array([0.2, 0.7]), before=sides[0], after=sides[1])
    trace = Trace(time=time, signals=signals, states=("a/b",), events=events, units={"Δp": "°C"})
    ramp = Waveform(times=np.array([0.0, 1.0]), values=np.array([0.1, 0.7]), linear=True)
    stimulus = Stimulus(inputs={"u/1": ramp}, parameters={"k.x": 1 / 3})
    return Record.of(stimulus, trace, id=generate_id(), model=SIMULATION_CONFIG)


def get_record_data(record):
    trace, inputs = record.trace, record.stimulus.inputs
    waveforms = {name: vars(waveform) for name, waveform in inputs.items()}
    return [
        dict(trace),
        trace.states,
        trace.units,
        vars(trace.events),
        waveforms,
        record.stimulus.parameters,
    ]


@pytest.fixture
def dataset():
    dataset = DirectoryDataset.create(Path("data"))
    dataset.add_record(create_record())
    return dataset


def test_record_round_trips_through_directory_pack_and_merge(dataset):
    maintenance.pack([dataset], Path("all.h5"))
    merged = DirectoryDataset.create(Path("merged"))
    sources = [Dataset.open("all.h5"), dataset]
    assert [maintenance.merge(sources, merged).record_count for _ in "ab"] == [1, 0]
    for path in ("data", "all.h5", "merged", "merged/index.h5"):
        (record,) = Dataset.open(path)
        np.testing.assert_equal(get_record_data(record), get_record_data(create_record()))


def test_h5py_reads_records_through_the_index(dataset):
    dataset.write_index()
    shutil.move("data", "moved")
    with h5py.File("moved/index.h5") as file:
        (group,) = file["simulations"].values()
        assert json.loads(group.attrs["header"])["model"]["hash"] == "h"
        assert group["signals/Δp"].attrs["unit"] == "°C"
        np.testing.assert_equal(group["signals/a%2Fb"][()], create_record().trace["a/b"])


def test_stale_or_corrupt_index_hides_no_record(dataset):
    dataset.write_index()
    dataset.add_record(create_record())
    assert len(list(Dataset.open("data").read_headers())) == 2
    Path("data/index.h5").write_bytes(b"invalid")
    assert len(list(Dataset.open("data").read_headers())) == 2


def test_renamed_copy_of_a_record_is_reported_as_corrupt(dataset):
    shutil.copy(
        dataset.get_record_path(dataset.list_record_ids()[0]), dataset.get_record_path("copy")
    )
    assert (
        maintenance.pack([dataset], Path("all.h5")).record_count
        == len(list(dataset.read_headers()))
        == 1
    )
    assert "renamed" in dataset.corrupt_records["copy"]


def test_flipped_bit_is_detected_or_changes_no_data(dataset):
    (id,) = dataset.list_record_ids()
    intact_content, detected_count = dataset.get_record_path(id).read_bytes(), 0
    for offset in np.random.default_rng(0).integers(len(intact_content), size=60):
        corrupt_content = bytearray(intact_content)
        corrupt_content[offset] ^= 16
        dataset.get_record_path(id).write_bytes(corrupt_content)
        try:
            np.testing.assert_equal(
                get_record_data(dataset.read_record(id)), get_record_data(create_record())
            )
        except CorruptRecordError:
            detected_count += 1
    assert detected_count > 30


def test_corrupt_strings_neither_hang_the_reader_nor_drop_events(dataset):
    (id,) = dataset.list_record_ids()
    content = dataset.get_record_path(id).read_bytes()
    heap = content.index(b"GCOL")
    for corrupt_content in (
        content[: heap + 16] + bytes(64) + content[heap + 80 :],
        content[:heap] + content[heap:].replace(b"der(x)", b"der(y)", 1),
        content[:heap] + content[heap:].replace("°C".encode(), b"\xff\xffC", 1),
    ):
        dataset.get_record_path(id).write_bytes(corrupt_content)
        with pytest.raises(CorruptRecordError):
            dataset.read_record(id)


@pytest.mark.parametrize("name", ["record", "index", "pack"])
def test_newer_format_is_refused(dataset, name):
    dataset.write_index()
    maintenance.pack([dataset], Path("all.h5"))
    path = {
        "record": dataset.get_record_path(dataset.list_record_ids()[0]),
        "index": "data/index.h5",
        "pack": "all.h5",
    }
    with h5py.File(path[name], "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(UsageError, match=r"format 2.*Upgrade"):
        list(Dataset.open("all.h5" if name == "pack" else "data"))


def test_version_1_stays_readable():
    """The fixture lists every object of a dataset of that version, and must never be edited."""
    fixture = json.loads(VERSION_1_FIXTURE.read_text(encoding="utf-8"))
    for name, content in fixture.items():
        path = Path("old", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(line) + "\n" for line in content))
            continue
        with h5py.File(path, "w") as file:
            for key, node in content.items():
                item = (
                    file.create_dataset(key, data=node["data"])
                    if "data" in node
                    else file.require_group(key)
                )
                for attribute, value in node.get("attrs", {}).items():
                    is_header = attribute == "header"
                    item.attrs[attribute] = (
                        np.bytes_(json.dumps(value).encode()) if is_header else value
                    )
    dataset = Dataset.open("old")
    original, confirmation = dataset
    assert confirmation.header.confirms == original.header.id
    assert original.trace["tank/level"].tolist() == [0, 1, 1.5]
    assert original.trace.units == {"tank/level": "m"}
    assert original.trace.events.after["tank/level"].tolist() == [1]
    assert original.stimulus.inputs["flow"].values.tolist() == [1, 0.5]
    state = dataset.run().state
    assert (state.simulations, state.confirmations, state.finished.ending) == (
        1,
        1,
        "all falsified",
    )
    assert state.standings["low"].record == confirmation.header.id
    assert dataset.read_automaton_arrays(dataset.run().id, 1)["weights"].tolist() == [[1, 2]]


def test_kill_at_any_step_of_a_write_loses_no_record(dataset):
    """What is on disk before each line of a write is what a kill there would leave."""
    committed_ids, snapshots, states = set(dataset.list_record_ids()), [], set()

    def take_snapshot(frame, event, argument):
        if Path(frame.f_code.co_filename).name in ("atomic_write.py", "paths.py", "store.py"):
            state = frozenset((path, path.stat().st_size) for path in Path("data").rglob("*"))
            if state not in states:
                states.add(state)
                snapshots.append(shutil.copytree("data", f"killed-{len(snapshots)}"))
            return take_snapshot
        return None

    record, previous_tracer = create_record(), sys.gettrace()
    sys.settrace(take_snapshot)
    try:
        dataset.add_record(record)
        dataset.write_index()
    finally:
        sys.settrace(previous_tracer)
    assert any(list(Path(path).glob("simulations/*.part")) for path in snapshots)
    for path in snapshots:
        recovered_dataset = Dataset.open(path)
        assert (
            committed_ids
            <= {r.header.id for r in recovered_dataset}
            == {h.id for h in recovered_dataset.read_headers()}
        )
        assert not recovered_dataset.corrupt_records


def test_killing_concurrent_writers_loses_no_committed_record(dataset):
    script = WRITER_SCRIPT + "while True:\n    add_record_copy()\n    dataset.write_index()"
    writers = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
        for _ in "ab"
    ]
    committed_ids = set()
    try:
        for _ in range(8):
            committed_ids |= {writer.stdout.readline().strip() for writer in writers}
            assert committed_ids <= {header.id for header in dataset.read_headers()}
    finally:
        for writer in writers:
            writer.kill()
            committed_ids |= set(writer.communicate()[0].split())
    assert committed_ids <= {record.header.id for record in dataset}
    assert len(committed_ids) >= 16
    assert not dataset.corrupt_records


def test_full_disk_during_a_write_leaves_no_partial_file(dataset):
    pytest.importorskip("resource")
    script = (
        WRITER_SCRIPT + "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))\n"
        "add_record_copy()"
    )
    completed_process = subprocess.run(
        [sys.executable, "-Bc", script], capture_output=True, text=True
    )
    assert "File too large" in completed_process.stderr
    assert len(list(Path("data/simulations").iterdir())) == len(list(dataset)) == 1


def test_run_resumes_after_a_full_disk(tank, monkeypatch):
    def fsync(descriptor, remaining_writes=iter(range(3))):  # noqa: B008
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    problem = tank({"never": "always (level < 5)"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            falsify(problem, method="random", budget=8)
    result = falsify(problem, method="random", budget=8)
    assert (result.reused, result.simulations) == (3, 5)


def test_reader_parses_a_live_journal_incrementally(dataset):
    writer = RunWriter(dataset.path)
    run = dataset.run()
    for step in [*range(5000), 0]:
        writer.write(Progress(kind="loss", step=step, value=float("inf")))
    assert 2 <= len(run.refresh()) < 1000
    assert [(p.step, p.value) for p in run.state.progress["loss"]] == [(0, float("inf"))]
    writer.save_automaton(1, {"a/b": np.eye(2)}, "text")
    writer.write(Learned(number=1))
    assert run.live
    line = Phase(text="late").model_dump_json() + "\n"
    for part, kinds in ((line[:9], ["learned"]), (line[9:], ["phase"])):
        with (writer.directory / "journal.jsonl").open("a") as journal:
            journal.write(part)
        assert [entry.kind for entry in run.refresh()] == kinds
    assert run.corruption is None
    writer.close()
    assert not run.live
    maintenance.pack([dataset], Path("all.h5"))
    packed = Dataset.open("all.h5")
    assert packed.run().state == run.state
    np.testing.assert_equal(packed.read_automaton_arrays(run.id, 1), {"a/b": np.eye(2)})
