"""The search on plants that no sparse model fits, and its fallbacks when learning fails."""

import re
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

from specs import parse
from specs.inputs.space import InputSpace
from specs.strategy import Observation, Task
from specs.trace import Trace
from surrogates.data.training_data import TrainingData
from surrogates.learning import learner
from surrogates.learning.validation import CandidateModel
from surrogates.search.proposer_policy import ProposerPolicy
from surrogates.search.strategy import SurrogateSearch
from surrogates.search.surrogate_objective import build_search_grid
from surrogates.threads import CancellablePool

TIME = np.arange(601) / 20
SPACE = InputSpace({"u": {"range": [-1, 1], "segments": 20}}, stop_time=30)


def simulate_resonator(u):
    """Return the position of an oscillator with a latent velocity and measurement noise."""
    x, v, positions = 0.0, 0.0, []
    for force in np.interp(u, [-1, -0.3, 0.4, 1], [-1, -0.1, 0.2, 1]):
        positions.append(x)
        v += 0.05 * (force - 1.1 * x - 0.12 * v - 0.03 * np.sin(x))
        x += 0.05 * v
    return np.array(positions) + np.random.default_rng(0).normal(0, 0.01, len(u))


def simulate_noise(u):
    return np.random.default_rng(int(abs(u.sum()) * 1e6)).random(len(u))


def run_search(plant, requirement, budget, seed=0, space=SPACE):
    formula, entries, points = parse(requirement), [], []
    strategy = SurrogateSearch(
        Task(space=space, time=TIME, requirements={"r": formula}),
        rng=np.random.default_rng(seed),
        report=lambda kind, **fields: entries.append((kind, fields)),
    )
    robustness = np.inf
    while robustness >= 0 and len(points) < budget and (proposals := strategy.ask(["r"], 1)):
        points.append(point := proposals[0].point)
        stimulus = space.decode_point(point)
        u = stimulus.inputs["u"].evaluate_at(TIME)
        trace = Trace(time=TIME, signals={"u": u, "x": plant(u)})
        robustness = formula.robustness(trace)
        strategy.tell(
            Observation(stimulus=stimulus, point=point, trace=trace, robustness={"r": robustness})
        )
    notices = [fields["text"] for kind, fields in entries if kind == "notice"]
    return robustness, np.array(points), notices, strategy


def test_latent_states_find_a_resonance_that_random_corners_miss():
    rng = np.random.default_rng(0)
    corners = (
        SPACE.decode_point(rng.integers(2, size=20)).inputs["u"].evaluate_at(TIME)
        for _ in range(200)
    )
    assert max(simulate_resonator(u).max() for u in corners) < 7
    robustness, _, notices, strategy = run_search(simulate_resonator, "always (x < 7)", 6)
    assert robustness < 0 and not notices
    assert len(strategy.automaton.states) > 1


def test_the_same_seed_gives_the_same_inputs():
    first, second = (
        run_search(simulate_resonator, "always (x < 99)", 3, seed=4)[1] for _ in range(2)
    )
    assert np.array_equal(first, second)


def test_a_bug_in_learning_is_reported_and_does_not_end_the_search(monkeypatch):
    monkeypatch.setattr(learner.Learner, "update", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match=r"(?s)bug.*Traceback.*in _update_models"):
        _, points, notices, _ = run_search(simulate_resonator, "always (x < 99)", 8)
    assert len(np.unique(points, axis=0)) == 8
    assert re.search(r"bug.*ZeroDivisionError.*test_strategy.py:\d+", notices[0])


def test_a_bug_in_learning_fails_any_other_test(monkeypatch):
    monkeypatch.setattr(learner, "EquationFinder", lambda *_: 1 / 0)
    with pytest.raises(RuntimeWarning, match="bug"):
        run_search(simulate_resonator, "always (x < 99)", 2)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_interrupt_propagates(monkeypatch, is_wrapped):
    def raise_interrupt(*_):
        if is_wrapped:
            raise SystemError from KeyboardInterrupt()
        raise KeyboardInterrupt

    monkeypatch.setattr(learner, "EquationFinder", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_search(simulate_resonator, "always (x < 99)", 2)


def test_an_interrupt_cancels_running_and_queued_tasks():
    started = threading.Event()

    def run_until_cancelled():
        started.set()
        for _ in range(3000):
            pool.raise_if_cancelled()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), CancellablePool(1) as pool:
        running, queued = pool.submit(run_until_cancelled), pool.submit(run_until_cancelled)
        started.wait()
        raise KeyboardInterrupt
    assert isinstance(running.exception(), CancelledError) and queued.cancelled()


@pytest.mark.parametrize(
    "plant",
    [np.zeros_like, np.sign, lambda u: 1e-300 * np.cumsum(u), lambda u: 1e55 * np.cumsum(u)],
    ids=["constant", "discrete", "underflowing", "huge"],
)
def test_degenerate_signals_cause_no_notice(plant):
    _, points, notices, _ = run_search(plant, "always (x < 1e99)", 2)
    assert len(points) == 2 and not notices


def test_an_inaccurate_model_causes_a_notice():
    _, points, notices, _ = run_search(simulate_noise, "always (x < 1.01)", 9)
    assert len(np.unique(points, axis=0)) == 9
    assert any("predicts poorly" in notice for notice in notices)


def test_all_corners_of_a_low_dimensional_space_are_tried_if_the_model_is_inaccurate():
    space = InputSpace({"u": {"range": [-1, 1], "segments": 3}}, stop_time=30)
    _, points, _, _ = run_search(simulate_noise, "always (x < 1.01)", 20, space=space)
    assert len([point for point in points if np.abs(point - point.round()).max() < 1e-3]) == 8


@pytest.mark.parametrize(
    ("is_low_dimensional", "predicted", "expected_miss_count"),
    [(False, -1.0, 6), (False, 3.0, 3), (True, 1.0, 2)],
)
def test_predicted_violations_delay_the_model_free_search(
    is_low_dimensional, predicted, expected_miss_count
):
    policy, miss_count = ProposerPolicy(is_low_dimensional), 0
    while policy.start_round():
        policy.record_model_result(False, predicted, actual=1.0)
        miss_count += 1
    assert miss_count == expected_miss_count


def test_the_proposer_rotates_until_a_proposal_improves():
    policy, proposer_indices = ProposerPolicy(is_low_dimensional=False), []
    for has_improved in [False] * 7 + [True]:
        policy.record_model_result(has_improved, predicted=-1.0, actual=1.0)
        proposer_indices.append(policy.proposer_index)
    assert proposer_indices == [0, 0, 0, 1, 2, 0, 1, 0]


def test_a_finite_space_is_exhausted_without_duplicates():
    space = InputSpace({"u": {"values": [-1, 1], "segments": 2}}, stop_time=30)
    _, points, _, _ = run_search(simulate_resonator, "always (x < 99)", 9, space=space)
    assert len(points) == len(np.unique(points, axis=0)) == 4


@pytest.mark.parametrize(
    ("requirement", "end"),
    [("always (x < 1)", 30), ("always[0,5] eventually[0,2] (x < 1)", 7.1), ("next (x < 1)", 30)],
)
def test_the_search_grid_covers_the_requirement_horizon(requirement, end):
    task = Task(space=SPACE, time=TIME, requirements={"r": parse(requirement)})
    assert build_search_grid(task, 0.1)[-1] == pytest.approx(end, abs=0.06)


def test_a_start_value_may_share_its_name_with_the_signal():
    space = InputSpace(
        parameters={"x": {"range": [1, 2]}, "k": {"range": [0.1, 0.3]}}, stop_time=30
    )
    rng, observations = np.random.default_rng(0), []
    for point in rng.random((4, 2)):
        stimulus = space.decode_point(point)
        decay = stimulus.parameters["x"] * np.exp(-stimulus.parameters["k"] * TIME)
        trace = Trace(time=TIME, signals={"x": decay})
        observations.append(Observation(stimulus=stimulus, point=point, trace=trace, robustness={}))
    automaton = learner.learn(observations[:3], rng=rng)
    assert automaton.predict(stimulus, TIME).trace["x"] == pytest.approx(decay, abs=1e-3)


@pytest.mark.parametrize("plant", [lambda u: np.r_[0, u[:-1]], np.sign, np.zeros_like])
def test_plants_without_dynamics_are_learned_too(plant):
    space = InputSpace({"u": {"range": [-1, 1], "segments": 5}}, stop_time=30)
    _, points, notices, _ = run_search(plant, "always (x < 2)", 3, space=space)
    assert len(points) == 3 and not notices


def test_one_low_validation_error_does_not_rank_a_model_first():
    inconsistent = CandidateModel(name="", automaton=None, errors=[2.0, 1e-12], misfit=0.8)
    consistent = CandidateModel(name="", automaton=None, errors=[0.4, 0.3], misfit=0.1)
    assert consistent.rank < inconsistent.rank and inconsistent.score >= 0.8


def test_networks_are_trained_if_sparse_regression_fails(monkeypatch):
    monkeypatch.setattr(learner, "EquationFinder", lambda *_: np.linalg.inv(np.zeros((2, 2))))
    robustness, _, notices, _ = run_search(simulate_resonator, "always (x < 7)", 6)
    assert robustness < 0
    assert notices == ["The traces are too ill-conditioned for the equations."]


@pytest.mark.parametrize(
    ("values", "is_limited"),
    [
        (np.clip(3 * np.sin(TIME), -9, 2), True),
        (np.repeat(np.sin(TIME[::10]), 10), False),  # Sampled and held.
        (1 - np.exp(-3 * TIME), False),
    ],
)
def test_only_abrupt_saturation_is_detected_as_a_limit(values, is_limited):
    data = TrainingData([Trace(time=np.arange(len(values)), signals={"x": values})], {})
    assert (data.estimate_limits("x")[1] == values.max()) == is_limited
