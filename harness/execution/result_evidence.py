"""Collects the evidence behind "not falsified": what was searched, reached and predicted."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from statistics import median

from harness.dataset.findings import ModeCoverage
from harness.dataset.journal import Coverage, RunState
from harness.dataset.records import Record
from harness.dataset.store import CorruptRecordError, Dataset
from harness.options import LEARNING_METHODS
from harness.problem.assessment import get_requirement_traces, read_adapted_record
from harness.problem.modes import ModeSequence, extract_mode_sequences, list_mode_signals
from harness.problem.problem import Problem
from specs.inputs.description import describe_variable
from specs.stl.analysis.vacuity import list_coverage_goals

MAX_COVERAGE_RECORDS = 100
"""Premises and modes are counted in this many of the newest simulations."""
MIN_TREND_SIMULATIONS = 6
MIN_TREND_FRACTION = 0.05
"""A margin that falls by less than this fraction of its value has levelled off."""
PREDICTION_COUNT = 5

type Improvement = tuple[int, tuple[float, ...]]
"""The number of a simulation that came closer than all before it, and its rank."""


def measure_coverage(
    problem: Problem, dataset: Dataset, run_id: str, state: RunState, names: Sequence[str]
) -> tuple[Coverage, dict[str, dict[str, int]]]:
    """Return the coverage of a run, and the count of each premise of the requirements ``names``."""
    automaton, errors = None, {}
    proposers = [entry.automaton for entry in state.simulated if entry.automaton]
    # A user's own strategy may store any arrays.
    if proposers and state.started and state.started.method.endswith(LEARNING_METHODS):
        from surrogates.automaton.automaton import Automaton

        automaton = Automaton.from_arrays(dataset.read_automaton_arrays(run_id, proposers[-1]))
        errors = {n: e for n, e in automaton.errors.items() if n in problem.requirement_signals}
    goals = {
        name: [g for g in list_coverage_goals(problem.requirements[name]) if not g.lookahead]
        for name in names
    }
    counts = {name: Counter({str(goal.premise): 0 for goal in goals[name]}) for name in names}
    sequences: dict[tuple[str, bool], list[ModeSequence]] = defaultdict(list)
    record_count = 0
    has_modes = automaton or list_mode_signals(problem)
    for record in (
        _read_records(problem, dataset, state) if has_modes or any(goals.values()) else ()
    ):
        record_count += 1
        for sequence in extract_mode_sequences(problem, record, automaton):
            sequences[sequence.name, sequence.is_learned].append(sequence)
        traces = get_requirement_traces(problem, record) if any(goals.values()) else {}
        for name in goals.keys() & traces.keys():
            reached = (g for g in goals[name] if g.is_reached(traces[name], problem.stop_time))
            counts[name].update({str(goal.premise) for goal in reached})
    entries = {**problem.file.inputs, **problem.file.parameters}
    coverage = Coverage(
        searched={name: describe_variable(entries[name]) for name in problem.space.channels},
        assumptions=problem.file.assumptions,
        record_count=record_count,
        modes=[_merge_sequences(group) for group in sequences.values()],
        rollout_errors=errors,
    )
    return coverage, {name: dict(counter) for name, counter in counts.items()}


def detect_falling_margin(improvements: Sequence[Improvement], state: RunState) -> bool | None:
    """Whether the rank fell in the last third of the search; None if that is too short to tell."""
    first_number = state.simulated[0].number if state.simulated else state.simulations + 1
    if (count := state.simulations - first_number + 1) < MIN_TREND_SIMULATIONS:
        return None
    earlier = [rank for number, rank in improvements if number <= state.simulations - count / 3]
    return not earlier or any(
        new < old and (math.isinf(old) or old - new > MIN_TREND_FRACTION * abs(old))
        for old, new in zip(earlier[-1], improvements[-1][1], strict=True)
    )


def compute_prediction_error(state: RunState, name: str) -> float | None:
    """Return the median absolute error of the last predictions of requirement ``name``."""
    errors = [
        abs(entry.predicted[name] - entry.robustness[name])
        for entry in state.simulated
        if name in entry.predicted and name in entry.robustness
    ]
    finite_errors = list(filter(math.isfinite, errors))[-PREDICTION_COUNT:]
    return median(finite_errors) if finite_errors else None


def _read_records(problem: Problem, dataset: Dataset, state: RunState) -> Iterator[Record]:
    new_ids = [e.record for e in state.simulated if e.purpose in ("search", "regression")]
    signals = list_mode_signals(problem)
    for record_id in [*state.evidence, *new_ids][-MAX_COVERAGE_RECORDS:]:
        with suppress(CorruptRecordError):  # The dataset lists it.
            yield read_adapted_record(dataset, record_id, problem, extra_signals=signals)


def _merge_sequences(sequences: Sequence[ModeSequence]) -> ModeCoverage:
    first = sequences[0]
    modes = dict.fromkeys(mode for sequence in sequences for mode in sequence.modes)
    edges = dict.fromkeys(edge for sequence in sequences for edge in pairwise(sequence.modes))
    unvisited_edges = dict.fromkeys(edge for edge in first.known_edges if edge not in edges)
    return ModeCoverage(
        name=first.name,
        is_learned=first.is_learned,
        visited_modes=list(modes),
        unvisited_modes=[mode for mode in first.known_modes if mode not in modes],
        visited_edges=[" -> ".join(edge) for edge in edges],
        unvisited_edges=[" -> ".join(edge) for edge in unvisited_edges],
    )
