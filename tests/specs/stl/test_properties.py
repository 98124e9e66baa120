"""Seeded random formulas and traces, against a direct transcription of the definitions."""

import functools
import math
import operator
import random

import numpy as np
import pytest

from specs import jit, parse
from specs.errors import UsageError
from specs.explanation import explain
from specs.objective import Objective
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.stl.syntax_tree import (
    Comparison,
    Implies,
    Junction,
    Not,
    Shift,
    Temporal,
    Until,
    compute_min_duration,
)
from specs.stl.terms import Number, Signal

NAMES = ["x", "y"]
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RELATIONS |= {"==": operator.eq, "!=": operator.ne}
FUNCTIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg}
FUNCTIONS |= {"abs": abs, "min": min, "max": max}


def generate_formula_text(rng, depth=3, relations=tuple(RELATIONS)):
    if depth == 0 or rng.random() < 0.1:
        term = rng.choice(["x", "y", "x - y", "abs(x)", "-y", "x * y", "min(x, y)", "y + time"])
        return f"{term} {rng.choice(relations)} {rng.choice(['0', '1', '-1', 'max(x, 1)'])}"
    a, b = (f"({generate_formula_text(rng, depth - 1, relations)})" for _ in range(2))
    start = rng.choice([0, 0, 1, 3])
    window = rng.choice(["", *(f"[{start},{start + width}]" for width in (0, 1, 2, 5))])
    unary = ["not", "next", "previous", *[f"always{window}", f"eventually{window}"] * 2]
    binary = ["and", "or", "->", f"until{window}", f"until{window}"]
    keyword = rng.choice(unary + binary)
    return f"{keyword} {a}" if keyword in unary else f"{a} {keyword} {b}"


def generate_trace(rng, steps=(1,), is_integer=True):
    sample_count = rng.randint(1, 25)
    draw_value = (lambda: rng.randint(-2, 2)) if is_integer else (lambda: rng.uniform(-2, 2))
    trace = {name: np.array([draw_value() for _ in range(sample_count)], float) for name in NAMES}
    return {"time": np.cumsum([0.0, *rng.choices(steps, k=sample_count - 1)]), **trace}


def stack_signals(trace):
    return np.column_stack([trace[name] for name in NAMES])


def compute_reference_bounds(formula, trace, boolean=False):
    """Return the minimum and maximum robustness over all continuations."""
    time = trace["time"]
    end_index = len(time)

    def evaluate_term(node, k):
        if isinstance(node, Number | Signal):
            return node.value if isinstance(node, Number) else trace[node.name][k]
        return FUNCTIONS[node.operator](*(evaluate_term(operand, k) for operand in node.operands))

    def list_window_indices(window, k):
        if k == end_index:
            return [end_index]
        end = time[-1] if window.end == math.inf else time[k] + window.end
        indices = [j for j in range(k, end_index) if time[k] + window.start <= time[j] <= end]
        return indices + [end_index] * bool(end > time[-1])

    @functools.cache
    def compute_robustness(node, k, unknown_margin):
        match node:
            case Comparison(left, relation, right):
                if k == end_index:
                    return unknown_margin
                a, b = evaluate_term(left, k), evaluate_term(right, k)
                if boolean:
                    return 1 if RELATIONS[relation](a, b) else -1
                equality = 1 if a == b else -abs(a - b)
                return {"<": b - a, ">": a - b, "=": equality, "!": -equality}[relation[0]]
            case Not(operand):
                return -compute_robustness(operand, k, -unknown_margin)
            case Junction(keyword, operands):
                return (min if keyword == "and" else max)(
                    compute_robustness(operand, k, unknown_margin) for operand in operands
                )
            case Implies(premise, conclusion):
                return max(
                    -compute_robustness(premise, k, -unknown_margin),
                    compute_robustness(conclusion, k, unknown_margin),
                )
            case Shift(keyword, operand):
                neighbour = k + 1 if keyword == "next" else max(k - 1, 0)
                return compute_robustness(
                    operand, end_index if k == end_index else neighbour, unknown_margin
                )
            case Temporal(keyword, window, operand):
                values = [
                    compute_robustness(operand, j, unknown_margin)
                    for j in list_window_indices(window, k)
                ]
                return min(values) if keyword == "always" else max(values)
            case Until(left, window, right):
                return max(
                    min(
                        [
                            compute_robustness(right, j, unknown_margin),
                            *(compute_robustness(left, i, unknown_margin) for i in range(k, j)),
                        ]
                    )
                    for j in list_window_indices(window, k)
                )

    return compute_robustness(formula.root, 0, -math.inf), compute_robustness(
        formula.root, 0, math.inf
    )


def generate_cases(count, **options):
    rng = random.Random(1)
    return [
        (parse(generate_formula_text(rng)), generate_trace(rng, **options)) for _ in range(count)
    ]


@pytest.mark.parametrize("jit_threshold", [math.inf, -1], ids=["interpreted", "compiled"])
@pytest.mark.parametrize("steps", [(1,), (0, 0.25, 0.5, 1)], ids=["even", "uneven"])
def test_kernels_match_the_definitions(monkeypatch, jit_threshold, steps):
    monkeypatch.setattr(jit, "JIT_THRESHOLD", jit_threshold)
    verdicts = []
    for formula, trace in generate_cases(600, steps=steps):
        try:
            judgement = formula.judge(trace)
        except UsageError as error:
            assert "holds no sample" in str(error) and len(steps) > 1
            continue
        worst, best = compute_reference_bounds(formula, trace, boolean=True)
        expected = "violated" if best < 0 else "holds" if worst > 0 else "inconclusive"
        assert judgement.verdict.value == expected, formula
        assert judgement.robustness == compute_reference_bounds(formula, trace)[1], formula
        assert judgement.robustness * best >= 0
        verdicts.append(judgement.verdict)
    assert min(map(verdicts.count, Verdict)) > 30


def test_printing_round_trips():
    for formula, _ in generate_cases(300):
        assert parse(str(formula)) == formula


def test_conjuncts_have_the_robustness_of_the_formula():
    split_count = 0
    for formula, trace in generate_cases(400):
        conjuncts = formula.list_conjuncts()
        split_count += len(conjuncts) > 1
        assert min(conjunct.robustness(trace) for conjunct in conjuncts) == formula.robustness(
            trace
        )
    assert split_count > 40


def test_violating_trace_has_at_least_the_minimum_duration():
    for formula, trace in generate_cases(400):
        if formula.judge(trace).verdict is Verdict.VIOLATED:
            assert compute_min_duration(formula.root, False) <= trace["time"][-1] + 1e-6, formula


def test_critical_comparison_contradicts_its_polarity():
    for formula, trace in generate_cases(300):
        explanation = explain(formula, trace)
        if explanation.verdict is Verdict.VIOLATED:
            sample_trace = {"time": [explanation.time], **explanation.values}
            holds = (
                Formula(explanation.critical_part.formula).judge(sample_trace).verdict
                is Verdict.HOLDS
            )
            assert holds != explanation.critical_part.polarity, formula
            assert explanation.parts[-1].false_intervals[0, 0] == 0


@pytest.mark.parametrize("is_integer", [True, False])
def test_objective_matches_robustness(is_integer):
    for formula, trace in generate_cases(400, is_integer=is_integer):
        expected, signals = formula.robustness(trace), stack_signals(trace)
        unscaled = Objective(formula, trace["time"], NAMES)
        scaled = Objective(formula, trace["time"], NAMES, {"x": 1e3, "y": 0.01}, discrete=["y"])
        assert unscaled.exact(signals) == expected
        for value in (unscaled.guidance(signals), scaled.guidance(signals), scaled.exact(signals)):
            assert np.sign(value) == np.sign(expected), formula


def test_smooth_robustness_converges_to_exact():
    for formula, trace in generate_cases(300, is_integer=False):
        objective, signals = Objective(formula, trace["time"], NAMES), stack_signals(trace)
        exact = objective.exact(signals)
        for sharpness in (1, 1e2, 1e4, 1e9, 1e15):
            value, _ = objective.smooth(signals, sharpness)
            assert value == pytest.approx(exact, abs=20 / sharpness + 1e-12), formula


@pytest.mark.parametrize("sharpness", [0.5, 5, 300])
def test_gradient_matches_finite_differences(sharpness):
    rng = random.Random(2)
    texts = [generate_formula_text(rng, relations=("<", ">=")) for _ in range(150)]
    texts += [
        f"always {term} < 1"
        for term in ("sin(x) / exp(y)", "sqrt(x^2) * cos(y)", "log(3 + x) - tanh(y)", "tan(x / 2)")
    ] + ["always (3 + x)^y == 1", "always sign(x) * y != 1"]
    for text in texts:
        trace = generate_trace(rng, is_integer=False)
        objective, signals = Objective(parse(text), trace["time"], NAMES), stack_signals(trace)
        value, gradient = objective.smooth(signals, sharpness)
        if math.isinf(value):
            assert not gradient.any()
            continue
        step = 1e-7 * np.random.default_rng(0).normal(size=signals.shape)
        above, below = (
            objective.smooth(signals + direction * step, sharpness)[0] for direction in (1, -1)
        )
        assert (above - below) / 2 == pytest.approx((gradient * step).sum(), abs=1e-11), text


@pytest.mark.parametrize("magnitude", [1e-200, 1, 1e17, 1e300])
@pytest.mark.parametrize("sharpness", [1e-200, 1, 1e13, 1e300, math.inf])
def test_smoothing_never_overflows(magnitude, sharpness):
    formula = parse("always[0,20] eventually[0,9] (x > 0 until[1,5] y > 0 or always[0,3] y < 0)")
    objective = Objective(formula, np.arange(50.0), NAMES)
    signals = magnitude * np.random.default_rng(3).normal(size=(50, 2))
    value, gradient = objective.smooth(signals, sharpness)
    assert value == pytest.approx(objective.exact(signals), rel=1e-9, abs=20 / sharpness + 1e-280)
    assert 0 < np.abs(gradient).sum() <= 1 + 1e-6
