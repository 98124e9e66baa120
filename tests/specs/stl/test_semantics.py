"""Edge cases of the STL semantics, each interpreted and compiled."""

import math
import subprocess
import sys

import numpy as np
import pytest

from specs import jit, parse
from specs.errors import UsageError
from specs.stl.formula import require_falsifiable
from specs.stl.monitor import Verdict
from specs.trace import Trace

HOLDS, VIOLATED, INCONCLUSIVE = Verdict.HOLDS, Verdict.VIOLATED, Verdict.INCONCLUSIVE


@pytest.fixture(params=[math.inf, -1], ids=["interpreted", "compiled"])
def _select_execution_mode(request, monkeypatch):
    monkeypatch.setattr(jit, "JIT_THRESHOLD", request.param)


def create_trace(**signals):
    return {"time": np.arange(len(next(iter(signals.values())))), **signals}


@pytest.mark.usefixtures("_select_execution_mode")
@pytest.mark.parametrize(
    ("text", "trace", "verdict", "robustness"),
    [
        ("x - y + 1 > 0", create_trace(x=[8], y=[2]), HOLDS, 7),
        ("x-1 > 0", create_trace(x=[5]), HOLDS, 4),
        ("-x^2 + 2^-1 * 8 / 2 / 2 > 0", create_trace(x=[3]), VIOLATED, -8),
        ("(x < 0.5) until[0,2] (x >= 0.5)", create_trace(x=[0, 1, 1]), HOLDS, 0.5),
        (
            "(x > 0) until[2,3] (y > 0)",
            create_trace(x=[-1, 1, 1, 1], y=[-1, -1, 1, 1]),
            VIOLATED,
            -1,
        ),
        ("(a == 2) -> (b >= 0)", create_trace(a=[2], b=[-1]), VIOLATED, -1),
        ("always[0,2] (x >= 0)", create_trace(x=[0, 0, 0]), HOLDS, 0),
        ("always[0,2] (x > 0)", create_trace(x=[0, 0, 0]), VIOLATED, 0),
        ("always[5,10] (x > 0)", create_trace(x=[-1, -1, -1]), INCONCLUSIVE, math.inf),
        ("always[0,10] (x > 0)", create_trace(x=[1, -1, 1]), VIOLATED, -1),
        ("always[0,10] (x > 0)", create_trace(x=[3, 2, 3]), INCONCLUSIVE, 2),
        ("eventually[0,10] (x > 0)", create_trace(x=[-1, -1, -1]), INCONCLUSIVE, math.inf),
        ("eventually (x > 0)", create_trace(x=[-1, -2, -1]), VIOLATED, -1),
        ("always (87 <= p <= 87.5)", create_trace(p=[87.25, 88]), VIOLATED, -0.5),
        ("always (on -> x < 3)", create_trace(on=[False, True], x=[9, 2.5]), HOLDS, 0.5),
        ("always (x >= 0 -> sqrt(x) < 3)", create_trace(x=[-4, 4]), HOLDS, 1),
        ("always (time >= 1 -> x > 0)", create_trace(x=[-5, 2]), HOLDS, 1),
        ("next x > 0", create_trace(x=[-1, 2]), HOLDS, 2),
        ("next x > 0", create_trace(x=[-1]), INCONCLUSIVE, math.inf),
        ("always not rise(g == 1)", create_trace(g=[1, 1, 2]), HOLDS, 1),
        ("always not fall(g == 1)", create_trace(g=[1, 1, 2]), VIOLATED, -1),
        ("settles(abs(e) < 1, 2)", create_trace(e=[0, 5, 0.5, 0]), HOLDS, 0.5),
        ("settles(abs(e) < 1, 1, 1)", create_trace(e=[0, 5, 0.5, 0]), VIOLATED, -4),
        ("changes(u < 1, u > 4, 1)", create_trace(u=[0, 9]), HOLDS, 1),
        ("always x < m", {"time": [0, 1], "x": [1, 2], "m": 5}, HOLDS, 3),
        ("always[0,1] x > 0", {"time": [0, 1, 1, 2], "x": [3, 2, -1, -9]}, VIOLATED, -1),
        ("always[1,2] x > 0", {"time": [1e9, 1e9 + 1, 1e9 + 2], "x": [-9, 2, 1]}, HOLDS, 1),
    ],
)
def test_verdict_and_robustness_match_expected(text, trace, verdict, robustness):
    formula = parse(text)
    judgement = formula.judge(trace)
    assert (judgement.verdict, judgement.robustness) == (verdict, robustness)
    assert formula.robustness(trace) == robustness


@pytest.mark.parametrize("interval", [0.1, 0.001, 0.014, 1e-9, 3600.1])
@pytest.mark.parametrize("is_accumulated", [False, True])
def test_window_edges_tolerate_rounding(interval, is_accumulated):
    index = np.arange(400.0)
    time = np.cumsum(np.sign(index) * interval) if is_accumulated else index * interval
    shifted = f"eventually[{2 * interval:.12g},{2 * interval:.12g}] (k > 0)"
    formula = parse(f"eventually[0,{397 * interval:.12g}] {shifted}")
    assert formula.robustness({"time": time, "k": index}) == 399


def test_trace_that_ends_before_stop_time_is_inconclusive():
    trace = create_trace(x=[1, 1])
    assert parse("eventually x > 5").judge(trace, stop_time=10).verdict is INCONCLUSIVE
    assert parse("always x < 5").judge(trace, stop_time=10).verdict is INCONCLUSIVE
    assert parse("always x < 5").judge(trace, stop_time=1).verdict is HOLDS


@pytest.mark.usefixtures("_select_execution_mode")
@pytest.mark.parametrize(
    ("text", "trace", "message"),
    [
        ("always[0,2] (x > 0)", create_trace(x=[1, np.nan, 1]), "'x' is missing or NaN at time 1"),
        ("always[0,2] (sped > 0)", create_trace(speed=[1, 1, 1]), "Did you mean 'speed'"),
        ("always[0.2,0.4] (x > 0)", create_trace(x=[1, 1]), "sample interval is 1 s"),
        ("always (sqrt(x) < 9)", create_trace(x=[1, -1]), "sqrt.x. < 9 is undefined at time 1"),
        ("always (max(x / x, 0) < 9)", create_trace(x=[1, 0]), "is undefined at time 1"),
        ("x > 0", {"time": [0, 2, 1], "x": [1, 1, 1]}, "decreases from 2 to 1"),
        ("x > 0", {"time": [0, 1], "x": [1, 1, 1]}, "3 values for 2 times"),
        ("x > 0", {"time": [], "x": []}, "no samples"),
        ("x > 0", {"x": [1]}, "no time axis"),
    ],
)
def test_invalid_trace_raises_usage_error(text, trace, message):
    with pytest.raises(UsageError, match=message):
        parse(text).judge(trace)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("eventually[0,200] x > 0", "before 200 s"),
        ("always[150,200] x > 0", "before 150 s"),
        ("always[0,5] x > 0 -> eventually[0,101] x > 0", "before 101 s"),
        ("eventually eventually[0,5] x > 0", "any length"),
        ("always[0,200] x > 0", None),
        ("always (x > 0 -> eventually[0,100] y > 0)", None),
        ("x > 0 until[0,200] y > 0", None),
        ("eventually always[0,5] x > 0", None),
    ],
)
def test_only_unfalsifiable_requirements_are_rejected(text, message):
    if message is None:
        assert require_falsifiable("r", parse(text), 100) is None
    else:
        with pytest.raises(UsageError, match=message):
            require_falsifiable("r", parse(text), 100)


def test_importing_errors_does_not_import_numpy():
    script = "import sys, specs.errors; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_small_trace_is_evaluated_without_importing_numba():
    script = (
        "import sys; from specs import parse; from specs.explanation import explain;"
        "explain(parse('always[0,1+1] x > 0'), {'time': [0, 1], 'x': [1, -1]});"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "horizon"),
    [("G[0,30] (p -> F[0,2] G[1,3] q)", 35), ("G F p", 0), ("G (p -> F[0,5] q)", math.inf)],
)
def test_horizon_is_the_total_lookahead(text, horizon):
    assert parse(text).horizon == horizon


@pytest.mark.parametrize(
    ("text", "x", "holds"),
    [
        ("always (x >= 0)", [1, 0.3, -2e-13], True),
        ("always (x > 0)", [1, 0.3, -2e-13], False),
        ("always (x > 0)", [1, 1e-9, 1e-11, 1e-13, -1e-15], True),
        ("always (x >= 0)", [1e-12, 0.3e-12, -2e-13], False),
        ("always (x >= 0)", [0, -2e-13, -2e-13, -2e-13], True),
        ("always (x <= 1e-13)", [0, 2e-13, 2e-13, 2e-13], False),
        ("always (x >= 0)", [1.1, -0.01, 1e20], False),
        ("always (x >= 87)", [87.1, 86.998], False),
        ("always (x <= 1e12)", [0, 1e12 + 1], False),
        ("always (x <= 0.1)", [0, float(np.float32(0.1))], True),
        ("eventually (x == 0.3)", [0.1, 0.1 + 0.2], True),
        ("always (x != 0.3)", [0.1, 0.1 + 0.2], True),
    ],
)
def test_violation_within_trace_precision_is_a_tie(text, x, holds):
    time = np.arange(float(len(x)))
    trace = Trace(time=time, signals={"x": np.array(x, float)}, precision=1e-9)
    assert (parse(text).judge(trace).verdict is Verdict.HOLDS) == holds
