"""What a strategy is told about internal signals, from new and from stored simulations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fmus.model import load_model
from harness import Dataset, Problem, falsify
from harness.dataset.maintenance import open_writable_dataset
from harness.problem.assessment import select_signals
from specs.signals.declarations import Declaration, Role
from specs.strategy import Proposal
from specs.trace import Alias, Events
from tests.fmu_builder import build_fmu, declare_input, declare_output
from tests.internals_fmus import LOCAL, build_controller

NEVER = "always (y < 100)"


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    return load_model(build_controller(tmp_path_factory.mktemp("fmu") / "M.fmu"))


def run_search(model, requirement, *levels, **options):
    """Simulate one constant input per level. Returns the result, the task and the told traces."""
    tasks, traces = [], []

    class ScriptedStrategy:
        def __init__(self, task, rng):
            tasks.append(task)
            self.points = [np.full(task.space.dimension, level) for level in levels]

        def ask(self, unresolved, count):
            return [Proposal(point=self.points.pop(0))] if self.points else []

        def tell(self, observation):
            traces.append(observation.trace)

    problem = Problem.of(
        model,
        stop_time=1,
        sample_interval=0.1,
        inputs={"u": {"range": [0, 5], "segments": 2}},
        requirements={"r": requirement},
    )
    return falsify(problem, method=ScriptedStrategy, **options), tasks and tasks[0], traces


def test_observe_limits_declarations_and_signals_even_of_stored_records(controller):
    _, task, _ = run_search(controller, NEVER, 0.2)
    assert {declaration.role for declaration in task.declarations.values()} == {*Role}
    assert task.declarations["y"].dependencies == ("level",)
    assert task.declarations["held"] == Declaration(role=Role.DISCRETE, is_discrete=True)
    _, task, traces = run_search(controller, NEVER, 0.3, observe="outputs")
    assert task.declarations == {"y": Declaration(role=Role.OUTPUT)}
    assert [(list(t.signals), t.aliases, t.states, t.events) for t in traces] == [
        (["u", "y"], {}, (), None)
    ] * 2


@pytest.mark.parametrize("dependencies", [{}, {"y": "", "rate": "held 99"}])
def test_wrong_declarations_change_no_verdict(controller, dependencies):
    model = load_model(build_controller("M.fmu", dependencies=dependencies))
    requirement = "always (held < 2 or opposite > -10)"
    expected, *_ = run_search(controller, requirement, 0.2, 0.9, observe="outputs", dataset="a")
    result, *_ = run_search(model, requirement, 0.2, 0.9, dataset="b")
    assert (result.falsified, result.simulations) == (["r"], 2)
    assert result["r"].robustness == expected["r"].robustness


def test_stored_alias_is_evidence_for_a_later_requirement(controller):
    result, *_ = run_search(controller, NEVER, 0.4)
    (record,) = Dataset.open(result.dataset)
    assert record.trace.aliases["opposite"] == Alias(source="demand", factor=-1)
    result, _, (trace,) = run_search(controller, "always (opposite + offset > 0)")
    assert (result.simulations, result.reused) == (0, 1)
    assert result["r"].robustness == pytest.approx(7 - (2 + 2**2))
    assert {"opposite", "offset"} <= trace.signals.keys() & trace.events.before.keys()


def test_records_with_only_states_are_reused_beside_new_ones(controller):
    result, *_ = run_search(controller, NEVER, 0.1, dataset="source")
    (record,) = Dataset.open(result.dataset)
    names = ("u", "y", "level", "der(level)")  # What the first release of format 1 stored.
    events = record.trace.events
    events = Events(
        time=events.time,
        before={name: events.before[name] for name in names},
        after={name: events.after[name] for name in names},
    )
    trace = replace(select_signals(record.trace, names), states=("level",), events=events)
    header = record.header.model_copy(update={"signals": names, "simulator_revision": 0})
    open_writable_dataset(Path("mixed")).add_record(replace(record, header=header, trace=trace))

    run_search(controller, NEVER, 0.2, dataset="mixed")
    assert ["held" in record.trace for record in Dataset.open("mixed")] == [False, True]
    result, _, traces = run_search(controller, NEVER, dataset="mixed")
    assert result.reused == 2 and [trace.states for trace in traces] == [("level",)] * 2
    result, *_ = run_search(controller, "always (held < 0.9)", dataset="mixed")
    assert (result.falsified, result.simulations) == (["r"], 0)
    result, *_ = run_search(controller, "always (y < 1)", dataset="mixed")
    assert (result.falsified, result.simulations) == (["r"], 0)


def test_start_that_fails_on_an_internal_signal_is_counted():
    getter = "fmi2GetReal(REFS, double *x) "
    check = "for (size_t i = 0; i < n; i++) if (r[i] == 2) return 3;"
    path = build_fmu(
        "M.fmu",
        {"u": declare_input(0), "y": declare_output(), "local": LOCAL},
        on_get="y = u; local = t;",
        transform_api=lambda api: api.replace(f"{getter}GET", f"{getter}{{ {check} GET }}"),
    )
    result, _, traces = run_search(load_model(path), NEVER, 0.2, 0.9)
    assert (len(traces), result.simulations) == (2, 3)
