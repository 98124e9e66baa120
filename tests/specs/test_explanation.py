import math

import numpy as np
import pytest

from specs import parse
from specs.errors import UsageError
from specs.explanation import explain
from specs.mining import Template

TRACE = {"time": np.arange(6.0), "x": [0, 4, 5, 2, 4, 0], "g": [1, 1, 2, 2, 1, 1]}


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("always x - g < 2.5", "x - g < 2.5 fails at 1 s, where x - g = 3, g = 1, x = 4."),
        ("not eventually x > 4", "x > 4 holds, but must not, at 2 s, where x = 5."),
        (
            "always (rise(g == 2) -> eventually[0,1] x < 0)",
            "x < 0 fails at 3 s, where x = 2, its best chance from 2 to 3 s, "
            "although rise(g == 2) holds at 2 s.",
        ),
        ("always x < 7", "The nearest miss is x < 7 at 2 s, where x = 5."),
        (
            "always (g == 3 -> x < 1)",
            "The premise g == 3 does not hold in this trace.",
        ),
        (
            "always[0,9] x < 7",
            "Nothing is violated up to 5 s, where the trace ends, "
            "but the verdict depends on what comes after.",
        ),
    ],
)
def test_sentence_describes_the_verdict(text, sentence):
    assert explain(parse(text), TRACE).sentence == sentence


def test_parts_contain_false_intervals_and_comparison_terms():
    explanation = explain(parse("always[0,4] (g == 1 -> 3 > x)"), TRACE)
    failing = {part.text: part.false_intervals.tolist() for part in explanation.parts}
    assert failing["3 > x"] == [[1, 2], [4, 4]]
    assert failing["g == 1"] == [[2, 3]]
    assert failing["g == 1 -> 3 > x"] == [[1, 1], [4, 4]]
    assert (
        explanation.critical_part.label,
        explanation.time,
        explanation.values,
        explanation.vacuous_premises,
    ) == ("x", 1, {"x": 4}, ())
    assert explanation.critical_part.quantity.tolist() == TRACE["x"]
    assert explanation.critical_part.threshold.tolist() == [3] * 6


@pytest.mark.parametrize(
    ("text", "polarity", "tightest"),
    [
        ("always x <= c", 1, 5),
        ("always x < c", 1, math.nextafter(5, 6)),
        ("always -x >= c", -1, -5),
        ("always x <= 1 + c * abs(g)", 1, 3),
        ("always (x > c -> g == 2)", 1, 4),
        ("eventually[0,c] x > 4", 1, 2),
        ("eventually x > 9 and x < c", 1, math.inf),
        ("x < 9 or x < c", 1, -math.inf),
    ],
)
def test_template_has_expected_polarity_and_tightest_value(text, polarity, tightest):
    template = Template(text, "c")
    assert template.polarity == polarity
    assert template.tightest(TRACE) == pytest.approx(tightest, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("always c < x < c + 1", "either easier or harder"),
        ("always c * x < 1", "either easier or harder"),
        ("always x < 1", "does not depend on c"),
        ("always[c,4] x < 1", "Specify a range"),
    ],
)
def test_template_rejects_an_unused_or_non_monotone_constant(text, message):
    with pytest.raises(UsageError, match=message):
        Template(text, "c")
