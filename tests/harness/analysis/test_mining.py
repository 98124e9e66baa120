import pytest

from harness import mine


@pytest.mark.parametrize(
    ("text", "start", "tightest"),
    [
        ("always (level <= c)", 1, 4),
        ("always (level <= c)", 100, 4),
        ("always (10 - level >= c)", 9, 6),
        ("always[0,c] (level < 2.05)", 4, 2.1),
    ],
)
def test_mine_finds_the_tightest_constant(tank, text, start, tightest):
    mined = mine(tank({"r": text}, definitions={"c": start}), "r", "c", method="corners")
    assert mined.holds_at == pytest.approx(tightest, rel=2e-3)
    assert (
        min(mined.holds_at, mined.violated_at) < tightest < max(mined.holds_at, mined.violated_at)
    )
    assert (mined.counterexample.verdict, mined.simulations) == ("falsified", 16)


def test_mine_reports_that_no_value_holds(tank):
    problem = tank({"r": "always (level < c and flow < -1)"}, definitions={"c": 1})
    assert mine(problem, "r", "c", method="random").holds_at is None


@pytest.mark.parametrize("initial_deadline", [0.5, 4])
def test_mine_tightens_from_either_side(tank, initial_deadline):
    problem = tank(
        {"r": "always[0,0] (flow > 0.9 -> eventually[0,deadline] time >= 2)"},
        inputs={"flow": {"range": [0, 1]}},
        definitions={"deadline": initial_deadline},
    )
    mined = mine(problem, "r", "deadline", bounds=(0.5, 4), method="random", budget=20)
    assert mined.holds_at == pytest.approx(2, rel=2e-3)
