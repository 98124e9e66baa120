"""A campaign's results as CSV files for ARCH-COMP, whose validator holds each input sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmus.simulator import Simulator
from harness.campaign.statistics import HeldInput, Score, write_csv
from harness.dataset.store import Dataset
from harness.problem.assessment import create_record, evaluate_requirements
from harness.problem.problem import Problem
from specs.stimulus import Stimulus, Waveform

COLUMNS = [
    "system", "property", "instance", "simulations", "time", "simulation time", "falsified",
    "robustness", "parameters", "input",
]  # fmt: skip
STEP_COUNTS = 200, 2000
"""The steps per simulation of each piecewise-constant approximation of a linear input."""


def write_arch_comp_files(scores: Sequence[Score], output_directory: Path, instance: str) -> None:
    """Write one file for each method."""
    for method in {score.method for score in scores}:
        rows = (_format_row(score, instance) for score in scores if score.method == method)
        write_csv(output_directory / f"arch-comp-{method}.csv", COLUMNS, rows)


def lacks_held_input(score: Score) -> bool:
    """Whether ``score`` has an interpolated counterexample with no piecewise-constant version."""
    is_held = not any("shape" in signal for signal in score.inputs.values())
    return score.falsified and not is_held and score.held_input is None


def attach_held_input(score: Score, problem: Problem, dataset: Dataset, record_id: str) -> Score:
    """Approximate the counterexample ``record_id`` by steps, and confirm that on the model."""
    if not lacks_held_input(score):
        return score
    name, refutation_count = score.requirement, 0
    with Simulator(problem.model, problem.get_settings()) as simulator:
        for stimulus in _approximate_by_steps(dataset.read_record(record_id, ()).stimulus, problem):
            outcome = simulator.run(stimulus, confirm=True)
            record = create_record(problem, stimulus, outcome, outcome.trace, confirms=record_id)
            if name in (assessment := evaluate_requirements(problem, record)).violated:
                break
            refutation_count += 1
    held_input = HeldInput(
        inputs={
            input_name: {"times": waveform.times.tolist(), "values": waveform.values.tolist()}
            for input_name, waveform in stimulus.inputs.items()
        },
        robustness=assessment.robustness.get(name),
        falsified=name in assessment.violated,
        refutation_count=refutation_count,
    )
    return score.model_copy(update={"held_input": held_input})


def _approximate_by_steps(stimulus: Stimulus, problem: Problem) -> Iterator[Stimulus]:
    """A step's middle value keeps integrals, and its first value keeps the extremes."""
    for step_count in STEP_COUNTS:
        grid = np.linspace(0, problem.stop_time, step_count + 1)
        for fraction in (0.5, 0.0):
            inputs = dict(stimulus.inputs)
            for name, waveform in stimulus.inputs.items():
                if waveform.linear:
                    times = np.union1d(grid, waveform.times.clip(0, problem.stop_time))
                    values = waveform.evaluate_at(
                        times + fraction * np.diff(times, append=times[-1])
                    )
                    inputs[name] = Waveform(times=times, values=values)
            yield replace(stimulus, inputs=inputs)


def _format_row(score: Score, instance: str) -> list[Any]:
    """The input is ``[time u1 u2; ...]``, each row held until the next."""
    result = score.held_input or score
    waveforms = [
        Waveform(times=np.array(signal["times"]), values=np.array(signal["values"]))
        for signal in result.inputs.values()
    ]
    times = np.unique(np.concatenate([[], *(waveform.times for waveform in waveforms)]))
    rows = np.column_stack(
        [times, *(waveform.evaluate_at(times) for waveform in waveforms)]
    ).tolist()
    return [
        score.problem,
        score.requirement,
        instance,
        score.simulations + (score.held_input.refutation_count if score.held_input else 0),
        score.seconds,
        score.simulation_seconds,
        "yes" if result.falsified else "no",
        result.robustness,
        f"[{' '.join(map(repr, score.parameters.values()))}]",
        f"[{'; '.join(' '.join(map(repr, row)) for row in rows)}]",
    ]
