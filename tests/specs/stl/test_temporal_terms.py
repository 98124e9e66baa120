"""Past operators and terms over time: seeded random cases, and cases with known values."""

import math
import random

import numpy as np
import pytest

from specs import jit, parse
from specs.errors import UsageError
from specs.explanation import explain
from specs.mining import Template
from specs.objective import Objective
from specs.stl.analysis.margins import compute_margins
from specs.stl.analysis.vacuity import require_temporal_operator
from specs.stl.formula import require_falsifiable
from specs.stl.monitor import Verdict
from specs.stl.parser import parse_term
from specs.stl.symbols import ModelSymbols
from specs.trace import Trace
from specs.violation_attribution import attribute_violation
from tests.specs.stl.reference import Reference

NAMES = ["x", "y"]
SYMBOLS = ModelSymbols(variables=("x", "y"), discrete_signals=("y",))
STEPS = {"even": (1,), "uneven": (0.25, 0.5, 1), "repeated": (0, 0.5, 1)}
LOG = {"time": np.arange(7.0), "x": [4, 3, 1, 2, 3, 4, 5], "on": [0, 1, 1, 0, 1, 0, 1]}


def generate_term(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "x - y", "x * y"])
    a, b = (generate_term(rng, rng.randrange(depth)) for _ in range(2))
    p = generate_formula(rng, depth - 1)
    window = rng.choice(["[0,2]", "[-1.5,0]", "[-inf,0]", "[1,2.25]", "[-2,1]", "[-3,-1]"])
    offset = rng.choice(["+ 1", "- 1", "+ 0.375", "- 2.625"])
    return rng.choice(
        [
            *(f"{name}{window}({a})" for name in ("integral", "mean", "max", "min")),
            *(f"{name}{window}({p})" for name in ("duration", "count")),
            f"({a})[t {offset}]",
            f"x(t {offset}) - y(1.375)",
            f"latch({a}, {p})",
            f"der(({a}) + 0)",
            f"(if {p} then {a} else {b})",
            f"interp({a}, [-1, 0.5, 2], [3, -1, 0.25])",
            f"abs({a}) - ({b})",
            f"-2 * ({a}) + ({b})",
        ]
    )


def generate_formula(rng, depth):
    if depth == 0 or rng.random() < 0.5:
        return f"{generate_term(rng, depth)} {rng.choice(['<', '>='])} {rng.uniform(-1, 2):.3f}"
    a, b = (f"({generate_formula(rng, rng.randrange(depth))})" for _ in range(2))
    window = rng.choice(["", "[0,2]", "[1,3]", "[2,3.5]"])
    options = [f"once{window} {a}", f"historically{window} {a}", *[f"{a} since{window} {b}"] * 2]
    return rng.choice([*options, f"not {a}", f"{a} -> {b}", f"eventually[0,1] {a}"])


def generate_cases(count, steps=(1,)):
    """Each formula looks ahead less far than its trace is long."""
    rng = random.Random(3)
    for _ in range(count):
        operator = f"{rng.choice(['always', 'eventually'])}[{rng.choice([0, 2])},4]"
        text = f"{operator} ({generate_formula(rng, 2)})"
        time = np.cumsum([0.0, *rng.choices(steps, k=40)])
        time = time[: np.searchsorted(time, 10) + 1]
        signals = {name: np.array([rng.uniform(-2, 2) for _ in time]) for name in NAMES}
        yield parse(text, {}, SYMBOLS), Trace(time=time, signals=signals)


def truncate_trace(trace, sample_count):
    signals = {name: values[:sample_count] for name, values in trace.signals.items()}
    return Trace(time=trace.time[:sample_count], signals=signals)


@pytest.mark.parametrize("jit_threshold", [math.inf, -1], ids=["interpreted", "compiled"])
@pytest.mark.parametrize("spacing", STEPS)
def test_kernels_match_the_definitions(monkeypatch, jit_threshold, spacing):
    monkeypatch.setattr(jit, "JIT_THRESHOLD", jit_threshold)
    for formula, trace in generate_cases(150, STEPS[spacing]):
        expected = Reference(trace, "y").compute_robustness(formula.root, 0)
        judgement = formula.judge(trace)
        assert judgement.robustness == pytest.approx(expected, abs=1e-9), str(formula)
        assert judgement.verdict is (Verdict.HOLDS if expected > 0 else Verdict.VIOLATED)
        assert parse(str(formula), {}, SYMBOLS) == formula


def test_truncated_trace_gives_an_upper_bound_and_no_wrong_verdict():
    decided_count = 0
    for formula, trace in generate_cases(200, STEPS["uneven"]):
        expected = formula.judge(trace)
        for sample_count in (1, 4, 8, 11):
            judgement = formula.judge(truncate_trace(trace, sample_count), trace.time[-1])
            assert judgement.robustness >= expected.robustness - 1e-9, str(formula)
            assert judgement.verdict in (expected.verdict, Verdict.INCONCLUSIVE), str(formula)
            decided_count += judgement.verdict is expected.verdict
    assert decided_count > 200


def test_objective_agrees_with_the_verdict():
    for formula, trace in generate_cases(200, STEPS["uneven"]):
        expected, signals = formula.robustness(trace), np.column_stack([trace[n] for n in NAMES])
        unscaled = Objective(formula, trace.time, NAMES, discrete=["y"])
        scaled = Objective(formula, trace.time, NAMES, {"x": 30, "y": 0.1}, discrete=["y"])
        assert unscaled.exact(signals) == expected
        assert unscaled.smooth(signals, 1e12)[0] == pytest.approx(expected, abs=1e-6), str(formula)
        assert np.sign(scaled.guidance(signals)) == np.sign(expected), str(formula)


@pytest.mark.parametrize("spacing", STEPS)
def test_gradient_matches_finite_differences(spacing):
    rng, nonzero_count = np.random.default_rng(0), 0
    for formula, trace in generate_cases(200, STEPS[spacing]):
        objective = Objective(formula, trace.time, NAMES, {"x": 3, "y": 1}, discrete=["y"])
        signals = np.column_stack([trace[name] for name in NAMES])
        value, gradient = objective.smooth(signals, 4)
        if math.isfinite(value):
            direction = 1e-6 * rng.normal(size=signals.shape)
            above, below = (objective.smooth(signals + s * direction, 4)[0] for s in (1, -1))
            expected = pytest.approx((above - below) / 2, rel=1e-4, abs=1e-11)
            assert np.sum(gradient * direction) == expected, str(formula)
            nonzero_count += gradient.any()
    assert nonzero_count > 150


def test_every_violation_is_explained_and_attributed():
    for formula, trace in generate_cases(150):
        explanation = explain(formula, trace)
        if explanation.verdict is Verdict.VIOLATED and explanation.robustness > -math.inf:
            masks = attribute_violation(explanation, trace.time)
            assert explanation.time is not None, str(formula)
            assert any(mask.any() for mask in masks.values()), str(formula)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("integral(x)", 17.5),
        ("integral[0.5,1.5](x)", 2.875),
        ("mean[0,2](x)", 2.75),
        ("max(x) - min[3,4](x)", 3),
        ("duration(on)", 3),
        ("duration[1.5,4.25](on)", 1.75),
        ("count(rise(on))", 3),
        ("x(t + 2) + x[t+0.5] + x[t - 3] + x(6)", 13.5),
        ("'x'(t + 1)", 3),
        ("max(latch(x, rise(on)) - x)", 2),
        ("min(der(x))", -2),
        ("max(if on then x else -x)", 5),
        ("interp(x, [0, 10], [5, 2])", 3.8),
        ("max(integral[-inf,0](x))", 17.5),
    ],
)
def test_value(term, expected):
    assert parse(f"{term} > 0").robustness(LOG) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "verdict", "robustness"),
    [
        ("count[0,100](rise(on)) <= 2", Verdict.VIOLATED, -1),
        ("count[0,100](rise(on)) <= 3", Verdict.INCONCLUSIVE, 0),
        ("count[0,100](rise(on)) >= 2", Verdict.HOLDS, math.inf),
        ("max[0,100](x) - min[0,100](x) < 3", Verdict.VIOLATED, -1),
        ("duration[0,8](on) > 6", Verdict.VIOLATED, -1),
        ("integral[0,100](x) < 1", Verdict.INCONCLUSIVE, math.inf),
        ("always (abs(x[t+1] - x) < 3)", Verdict.INCONCLUSIVE, 1),
        ("x > 0 unless x > 9", Verdict.HOLDS, 1),
        ("x > 1.5 weak until on", Verdict.HOLDS, 1),
        ("x > 3.5 W x < 2", Verdict.VIOLATED, -0.5),
        ("always (on -> once[2,3] x > 0)", Verdict.VIOLATED, -1),
    ],
)
def test_verdict(text, verdict, robustness):
    judgement = parse(text).judge(LOG)
    assert (judgement.verdict, judgement.robustness) == (verdict, robustness)


@pytest.mark.parametrize(
    "text", ["duration[0,0.3](x > 0) <= 0.3", "always[0,50] mean[0,0.7](x) == 0.1"]
)
def test_rounding_of_a_sum_causes_no_violation(text):
    assert parse(text).judge({"time": np.arange(999) * 0.1, "x": 0.1}).verdict is Verdict.HOLDS


@pytest.mark.parametrize(
    "name", ["once", "since", "H", "S", "W", "count", "mean", "if", "latch", "duration"]
)
def test_new_keywords_remain_valid_signal_names(name):
    trace = {"time": [0, 1], name: [1, 2]}
    assert parse(f"always ({name} < 5 and 0 < {name}(t) and {name})").robustness(trace) == 1


def test_recorded_derivative_takes_precedence():
    assert parse("always der(x) < 9").robustness({**LOG, "der(x)": 7}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean[3,1](x) < 1", r"column 5.*Write \[1,3\]"),
        ("integral[2,2](x) < 1", "column 1.*is empty"),
        ("interp(x, [0, 5, 3], [1, 2, 3]) < 1", "column 18.*ascending"),
        ("interp(x, [0, 5], [1]) < 1", "2 breakpoints and 1 values"),
        ("integral(x > 1) < 1", "column 10.*expected a number"),
        ("duration(x + 1) < 1", "column 10.*expected a condition"),
        ("mean[](x) < 1", "column 6.*brackets are empty"),
        ("interp(x, [], []) < 1", "brackets are empty"),
        ("mean[0,2] x < 1", r"column 11.*Write mean\[0,2\]\(x\)"),
        ("count(on, 2) < 1", "one argument"),
        ("(if on then 1) < 1", "column 14.*else y"),
        ("if on then x < 3 else x < 5", "column 14.*use ->"),
        ("x < 1 + if on then 9 else 3", r"expected \(if p"),
        ("x(t + on) < 1", "column 3.*must be constant"),
        ("latch(x) < 1", r"latch\(value, condition\)"),
        ("x(2 * t) < 1", r"t \+ d"),
        ("always[-1,0] x < 1", "historically"),
        ("abs([1, 2]) < 1", "only in interp"),
        ("max(sqrt(x - 2)) < 9", "undefined at time 2"),
        ("abs(max(sqrt(x - 2))) < 9", "undefined at time 2"),
    ],
)
def test_error_names_position_and_remedy(text, message):
    with pytest.raises(UsageError, match=message):
        parse(text).judge(LOG)


def test_conditional_guards_an_undefined_term():
    assert parse("max(if x >= 4 then sqrt(x - 4) else 0) < 3").robustness(LOG) == 2


def test_model_symbols_name_items_and_bounds():
    symbols = ModelSymbols(
        variables=("on", "x"), parameters={"delay": 2}, enumerations={"on": {"Off": 0, "On": 1}}
    )
    formula = parse("always[delay,2 * delay] (on == Mode.Off -> x[t - delay] < 4)", {}, symbols)
    assert (formula.signals, formula.robustness(LOG)) == ({"on", "x"}, 1)
    with pytest.raises(UsageError, match=r"on is never 7\. Use one of Off = 0, On = 1"):
        parse("always on != 7", {}, symbols)
    with pytest.raises(UsageError, match=r"column 21.*on is never Of\. Use one of"):
        parse("always on[t - 1] != Of", {}, symbols)


@pytest.mark.parametrize(
    ("text", "is_accepted"),
    [
        ("integral(x) < 9", True),
        ("x(5) < 9", True),
        ("integral[-inf,0](x) < 9", False),
        ("x - x(0) < 9", False),
        ("on -> once x > 1", False),
        ("integral[0,20](x) < 9", False),
        ("always x < x(20)", False),
    ],
)
def test_requirement_must_be_temporal_and_falsifiable(text, is_accepted):
    def validate_requirement():
        require_temporal_operator(parse(text), ())
        require_falsifiable("r", parse(text), 10)
        return True

    if is_accepted:
        assert validate_requirement()
    else:
        with pytest.raises(UsageError):
            validate_requirement()


def test_known_dynamics_must_be_arithmetic():
    with pytest.raises(UsageError, match="only arithmetic"):
        parse_term("mean(x)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integral(x) <= c", 17.5),
        ("duration(x > c) <= 1", 4),
        ("count[0,c](rise(on)) <= 1", 4),
        ("always[2,6] (on -> once[0,c] x <= 1)", 4),
    ],
)
def test_mining(text, expected):
    assert Template(text, "c").tightest(LOG) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("text", ["duration(x > 9) < 1", "count(rise(x > 9)) <= 0"])
def test_guidance_falls_towards_the_next_crossing(text):
    objective = Objective(parse(text), LOG["time"], ["x"], {"x": 1})
    values = [objective.guidance(np.c_[LOG["x"]] + offset) for offset in (0, 1, 2, 3)]
    assert values == sorted(set(values), reverse=True) and values[-1] > 0


def test_guidance_falls_with_the_response_time_of_a_mode():
    time = np.arange(40.0)
    formula = parse("always[0,9] (rise(mode == 1) -> eventually[0,10] mode == 2)")
    objective, values = Objective(formula, time, ["mode"]), []
    for delay in (2, 6, 10, 11, 15):
        mode = np.where(time == 5 + delay, 2.0, (time >= 5) & (time < 5 + delay))
        values.append(objective.guidance(np.c_[mode]))
    assert values == sorted(set(values), reverse=True) and values[2] > 0 > values[3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("always x < 9", (4, None)),
        ("always (on -> 100 * x < 200)", (-300, None)),
        ("always (x > 9 -> on)", (math.inf, None)),
        ("always (x < 2 -> eventually[0,5] x > 3.5)", (math.inf, 2)),
        ("always (x > 2 or eventually[0,1] x > 3.5)", (-1, -2)),
        ("always[0,2] (rise(on) -> eventually[0,3] not on)", (1, 1)),
        ("eventually[0,2] x > 9", (-5, -4)),
    ],
)
def test_margins(text, expected):
    formula = parse(text)
    margins = compute_margins(formula, LOG, None, formula.robustness(LOG))
    assert (margins.margin, margins.time_margin) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integral(x) < on", "where integral(x) = 17.5, on = 0."),
        ("always (on -> 100 * x < 200)", "100 * x < 200 fails at 6 s"),
        (
            "always[0,2] (rise(on) -> eventually[0,3] not on)",
            "takes 2 s of the 3 s allowed, from 1 s",
        ),
    ],
)
def test_explanation_describes_the_margin(text, expected):
    assert expected in explain(parse(text), LOG).sentence


@pytest.mark.parametrize(("peak", "expected"), [(42 + 1e-10, (math.inf, None)), (42.1, (0.5, 1))])
def test_margins_agree_on_a_premise_within_its_tolerance(peak, expected):
    signals = {"x": np.array([30.3, peak, 30.3, 30.3]), "y": np.array([0.0, 0, 1, 1])}
    trace = Trace(time=np.arange(4.0), signals=signals, precision=1e-9)
    formula = parse("always (x > 42 -> eventually[0,2] y > 0.5)")
    margins = compute_margins(formula, trace, None, formula.robustness(trace))
    assert (margins.margin, margins.time_margin) == expected
