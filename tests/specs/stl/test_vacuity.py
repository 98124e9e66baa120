import pytest

from specs import parse
from specs.errors import UsageError
from specs.stl.analysis.vacuity import list_coverage_goals, require_temporal_operator

TRACE = {"time": [0, 1, 2, 3], "a": [1, 0, 0, 0], "b": [0, 0, 0, 1], "x": [-1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("text", "expected_unreached"),
    [
        ("always (a -> x < 1)", []),
        ("always[1,3] (a -> x < 1)", [("a != 0", 0)]),
        ("always ((a -> x < 1) and (x > 5 -> b))", [("x > 5", 0)]),
        ("always (a -> (b -> x < 1))", [("b != 0", 0)]),
        ("always (a -> always[0,3] (b -> x < 1))", []),
        ("always (b -> eventually[0,2] x > 5)", [("b != 0", 2)]),
        ("always (a -> eventually[0,3] x > 5)", []),
        ("always (x > 5 iff x > 6)", []),
        ("(x > 5 -> a) until b", [("x > 5", 0)]),
        ("always (x < 0 or (sqrt(x) > 1 -> a))", [("sqrt(x) > 1", 0)]),
    ],
)
def test_goal_is_unreached_if_its_premise_never_holds_in_time(text, expected_unreached):
    goals = [goal for goal in list_coverage_goals(parse(text)) if not goal.is_reached(TRACE)]
    assert [(str(goal.premise), goal.lookahead) for goal in goals] == expected_unreached


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("x < 5", "always (x < 5)"),
        ("x > 1 -> next x < 5", "always (x > 1 -> next (x < 5))"),
        ("always x < 5 and y < 2", "always (y < 2)"),
        ("always x < 5 -> y < 2", "always (y < 2)"),
        ("gain < 2", None),
        ("always[0,0] x < 5", None),
        ("x > 1 -> always y < 2", None),
        ("x < 1 until y > 2", None),
    ],
)
def test_requirement_on_the_first_sample_only_is_rejected(text, suggestion):
    if suggestion is None:
        assert require_temporal_operator(parse(text), ["gain"]) is None
    else:
        with pytest.raises(UsageError) as error:
            require_temporal_operator(parse(text), ["gain"])
        assert suggestion in str(error.value)
