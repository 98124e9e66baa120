"""A verdict is independent of the units, the horizon and a signal's earlier magnitude."""

import numpy as np
import pytest

from specs import parse
from specs.stl.monitor import Verdict
from specs.trace import Trace

TEMPLATES = [
    "always[{start},{end}] (x <= {bound})",
    "always[{start},{end}] (x - {bound} < 0)",
    "eventually[{start},{end}] (x > {bound})",
    "always[{start},{end}] (x >= 0)",
    "always (x > {bound} -> eventually[{start},{end}] x <= {bound})",
    "x < {bound} until[{start},{end}] x >= {bound}",
]


def get_verdict(text, time, **signals):
    signals = {name: np.array(values, float) for name, values in signals.items()}
    trace = Trace(time=np.array(time, float), signals=signals, precision=1e-9)
    return parse(text).judge(trace).verdict


@pytest.mark.parametrize("template", TEMPLATES)
def test_verdict_is_invariant_to_units_and_time_origin(template):
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(60):
        bound = rng.uniform(0.5, 2)
        relative_offsets = rng.choice([-1, 1], 12) * rng.choice([1e-13, 1e-4, 0.3, 3, 1e6], 12)
        values = rng.choice([0, bound], 12) + bound * relative_offsets
        start, end = np.sort(rng.integers(0, 6, 2))

        def evaluate_scaled(unit, time_unit, origin, case=(bound, values, start, end)):
            bound, values, start, end = case
            text = template.format(bound=bound * unit, start=start * time_unit, end=end * time_unit)
            return get_verdict(text, (origin + np.arange(12)) * time_unit, x=values * unit)

        verdicts.add(expected := evaluate_scaled(1, 1, 0))
        unit, time_unit = 10 ** rng.uniform(-14, 6, 2)
        assert evaluate_scaled(unit, time_unit, rng.choice([0, 1.7e9])) is expected
    assert len(verdicts) > 1


@pytest.mark.parametrize(
    "comparison", ["p <= 1e-5", "p - 1e-5 <= 0", "p <= limit", "abs(p - 2e-5) < 1e-5", "p <= 0"]
)
def test_violation_is_detected_after_a_reset_from_a_large_value(comparison):
    time, pressure = [0, 2 - 1e-12, 2, 5, 10], [101325.3, 101325.3, 9e-5, 9e-5, 9e-5]
    verdict = get_verdict(f"always[5,10] ({comparison})", time, p=pressure, limit=[1e-5] * 5)
    assert verdict is Verdict.VIOLATED


def test_piecewise_constant_signal_in_small_units_violates_a_zero_bound():
    signals = {"x": np.full(5, 3e-12)}
    trace = Trace(time=np.arange(5.0), signals=signals, precision=1e-9, has_state_events=False)
    assert parse("always x <= 0").judge(trace).verdict is Verdict.VIOLATED


@pytest.mark.parametrize("stop_time", [30, 3e7, 3e9])
def test_window_excludes_a_sample_one_millisecond_after_its_end(stop_time):
    text = f"always[0,{stop_time / 2 - 0.001}] x < 1"
    assert get_verdict(text, [0, stop_time / 2, stop_time], x=[0, 2, 2]) is Verdict.HOLDS


@pytest.mark.parametrize("location_error", [-1e-10, 0, 1e-10])
def test_window_that_opens_at_an_event_excludes_the_value_before_it(location_error):
    event_time = 2 + location_error
    time = [0, 1, event_time - 1e-13, event_time, 3]
    text = "always (request -> always[1,2] ready)"
    assert (
        get_verdict(text, time, request=[0, 1, 0, 0, 0], ready=[0, 0, 0, 1, 1])
        is not Verdict.VIOLATED
    )
