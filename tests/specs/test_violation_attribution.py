import numpy as np
import pytest

from specs import parse
from specs.explanation import explain
from specs.violation_attribution import attribute_violation


@pytest.mark.parametrize(
    ("text", "expected_indices"),
    [
        ("always (x < 1)", [1, 4, 5, 6]),
        ("always[2,5] (x < 1)", [4, 5]),
        ("always[0,5] eventually[0,2] (x < 1)", [4, 5, 6]),
        ("not eventually[0,4] (x >= 1)", [1, 4]),
        ("always (x >= 1 -> next (x < 1))", [5, 6]),
        ("always[0,2] (x < 1) and always[6,7] (x < 1)", [1, 6]),
        ("(x < 1) until[2,3] (time > 2)", [1]),
    ],
)
def test_violation_is_attributed_only_to_causal_samples(text, expected_indices):
    trace = {"time": np.arange(8.0), "x": np.array([0.0, 1, 0, 0, 1, 1, 1, 0])}
    explanation = explain(parse(text), trace)
    part = explanation.critical_part
    mask = attribute_violation(explanation, trace["time"])[part.formula, part.polarity]
    assert np.flatnonzero(mask).tolist() == expected_indices
