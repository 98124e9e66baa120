"""Which records a prune may delete."""

from collections.abc import Sequence

from harness.dataset.journal import RunState
from harness.dataset.records import OK, Header
from harness.dataset.runs import UNKNOWN, Run
from harness.dataset.store import Dataset


def find_prunable_headers(dataset: Dataset, include_current: bool = False) -> list[Header]:
    """Return the simulations of superseded model versions or, with ``include_current``, of all.

    Counterexamples (confirmed, unconfirmed or refuted), failures, imported logs and corrupt
    records are never among them.
    """
    headers = [header for header in dataset.read_headers() if header.source == "simulation"]
    states = [Run(dataset, id).state for id in dataset.list_run_ids()]
    retained_hashes = set() if include_current else _find_hashes_in_use(headers, states)
    retained_ids = {header.confirms for header in headers}
    for state in states:
        falsified = {n for n, result in state.standings.items() if result.verdict == "falsified"}
        retained_ids |= {entry.record for entry in state.simulated if {*entry.violated} - falsified}
        retained_ids |= {entry.record for entry in state.superseded if entry.violated}
        retained_ids |= {result.record for result in state.standings.values() if result.unconfirmed}
    return [
        header
        for header in headers
        if header.status == OK
        and header.confirms is None
        and header.id not in retained_ids
        and header.model.hash not in retained_hashes
        and dataset.verify_record(header.id)
    ]


def _find_hashes_in_use(headers: Sequence[Header], states: Sequence[RunState]) -> set[str]:
    """Return the model hash of each problem's latest run. ``states`` are oldest first.

    Models may share a name, and so may problems. A run therefore supersedes an earlier one only if
    they agree in file, both names, inputs and outputs, and have a requirement's name in common.
    """
    hash_by_id = {header.id: header.model.hash for header in headers}
    later_keys: set[object] = set()
    in_use, run_hashes = set(), set()
    for state in reversed(states):
        if (started := state.started) is None:
            continue
        if started.method == UNKNOWN:
            ids = [entry.record for entry in state.simulated]
            ids += [result.record for result in state.standings.values() if result.record]
            in_use |= {hash_by_id[id] for id in ids if id in hash_by_id}
            continue
        problem_key = (
            started.source,
            started.problem,
            started.model,
            *started.inputs,
            *started.outputs,
        )
        keys = {(problem_key, name) for name in started.requirements}
        if later_keys.isdisjoint(keys):
            in_use.add(started.model_hash)
        later_keys |= keys
        run_hashes.add(started.model_hash)
    # Without a journal, nothing shows that a version is superseded.
    return in_use | (set(hash_by_id.values()) - run_hashes)
