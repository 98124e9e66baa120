"""Each formula in the cookbook of docs/requirements.md, on both sides of what its sentence says."""

import re
from pathlib import Path

import numpy as np
import pytest

from specs import parse
from specs.stl.analysis.vacuity import require_temporal_operator
from specs.stl.formula import require_falsifiable
from specs.stl.monitor import Verdict
from specs.stl.symbols import ModelSymbols

PAGE = (Path(__file__).parents[2] / "docs" / "requirements.md").read_text(encoding="utf-8")
COOKBOOK = PAGE.partition("## Cookbook")[2].partition("\n## ")[0]
FORMULAS = dict(re.findall(r"^\| (.*?) \|.*\| `(.*)` \|$", COOKBOOK, re.M))
DEFINITIONS = dict(re.findall(r"`(\w+)` is the definition `(.*?)`", COOKBOOK))
SYMBOLS = ModelSymbols(enumerations={"mode": {"Cooling": 1, "Derate": 2}})
TIME = np.arange(101.0)


def create_pulse(start, end):
    return 1.0 * ((start <= TIME) & (end > TIME))


STEP = create_pulse(20, np.inf)
# By kind: the signals as a function of one value, a value that satisfies, and one that violates.
CASES = {
    "Limit": (lambda v: {"T": 20 + v * STEP}, 25, 25.1),
    "Limit in a mode": (
        lambda v: {"mode": 1 + STEP, "power": 2000 + (v - 2000) * STEP},
        1499,
        1500,
    ),
    "Limit curve": (lambda v: {"T": 20 + 20 * STEP, "power": 3000 - v * STEP}, 1000, 999),
    "Deadline": (lambda v: {"T": 30 + 11 * STEP, "fan": create_pulse(20 + v, np.inf)}, 5, 6),
    "Settling": (lambda v: {"setpoint": STEP, "T": create_pulse(20 + v, np.inf)}, 30, 31),
    "Overshoot": (lambda v: {"setpoint": 10 * STEP, "T": 1 + v * create_pulse(50, 60)}, 11, 11.1),
    "Rate limit": (lambda v: {"T": -v * TIME}, 2, 2.1),
    "Change over a period": (lambda v: {"T": v * TIME}, 0.5, 0.51),
    "Ripple": (lambda v: {"power": 500 * STEP + v * create_pulse(50, 51)}, 100, 101),
    "Budget": (lambda v: {"power": v}, 1800, 1801),
    "Moving average": (lambda v: {"power": v * create_pulse(40, 50)}, 2400, 2401),
    "Time above a level": (
        lambda v: {"T": 41 * (create_pulse(0, 10) + create_pulse(50, v))},
        55,
        56,
    ),
    "Switching limit": (lambda v: {"fan": np.isin(TIME, (20, 30, 20 + v))}, 31, 30),
    "Minimum dwell": (lambda v: {"fan": create_pulse(20, 20 + v)}, 11, 10),
    "Precondition": (lambda v: {"mode": 1 + STEP, "T": 43 * create_pulse(20 - v, 30)}, 3, 2),
}


@pytest.mark.parametrize("kind", {**FORMULAS, **CASES})
def test_formula_has_the_boundary_of_its_sentence(kind):
    create_signals, *values = CASES[kind]
    formula = parse(FORMULAS[kind], DEFINITIONS, SYMBOLS)
    require_temporal_operator(formula, ())
    require_falsifiable(kind, formula, TIME[-1])
    verdicts = [formula.judge({"time": TIME, **create_signals(v)}).verdict for v in values]
    assert verdicts == [Verdict.HOLDS, Verdict.VIOLATED]
