"""The options of a run. Imports nothing heavy, as the command line's help reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from specs.errors import UsageError

if TYPE_CHECKING:
    from numpy.random import Generator

    from specs.strategy import Strategy, Task

type LearningMethod = Literal["nha", "paper"]
type Method = Literal["nha", "paper", "direct", "cma", "random", "corners"]
type Observe = Literal["all", "outputs"]
type BudgetLimit = int | timedelta
"""A number of simulations, or a wall time."""
type BudgetArgument = BudgetLimit | str
"""A limit, or its text: "100", "60s", "10m" or "2h"."""
type StrategyFactory = "Callable[[Task, Generator], Strategy]"

METHODS: tuple[Method, ...] = get_args(Method.__value__)
LEARNING_METHODS: tuple[LearningMethod, ...] = get_args(LearningMethod.__value__)
DEFAULT_DATASET = Path("falsify-data")
DEFAULT_BUDGET = 100
DEFAULT_EXPLAIN_BUDGET = 15
MAX_JOBS = 4096
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600}


def parse_budget(budget: BudgetArgument) -> BudgetLimit:
    """Return the limit that ``budget`` stands for. Raises ``UsageError`` if it is invalid."""
    if isinstance(budget, str):
        if match := re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?([smh])", budget.strip()):
            budget = timedelta(seconds=float(match[1]) * _SECONDS_BY_UNIT[match[2]])
        elif re.fullmatch(r"[-+]?\d{1,18}", budget.strip()):
            budget = int(budget)
    elif isinstance(budget, Integral) or (isinstance(budget, float) and budget.is_integer()):
        budget = int(budget)
    if not isinstance(budget, int | timedelta):
        raise UsageError(
            "budget must be a number of simulations such as 100, or a time such as 60s, 10m or "
            f"2h, got {budget!r}."
        )
    if isinstance(budget, int) and budget < 0:
        raise UsageError(f"budget must be 0 or more simulations, got {budget}.")
    if isinstance(budget, timedelta) and budget.total_seconds() < 0:
        raise UsageError(f"budget must be 0 or more seconds, got {budget.total_seconds():g}.")
    return budget


@dataclass(frozen=True, kw_only=True)
class Options:
    budget: BudgetArgument = DEFAULT_BUDGET
    seed: int = 0
    method: Method | StrategyFactory | None = "nha"
    """None for a run that does not search, such as that of ``simplify``."""
    jobs: int | None = None
    scheduler: str | None = None
    time_limit: float | None = None
    worst_case: bool = False

    def __post_init__(self) -> None:
        if not callable(self.method) and self.method not in (None, *METHODS):
            raise UsageError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}.")
        parse_budget(self.budget)
        if self.seed < 0:
            raise UsageError(f"seed must be 0 or more, got {self.seed}.")
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise UsageError(f"jobs must be 1 to {MAX_JOBS}, got {self.jobs}.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise UsageError(f"time_limit must be greater than 0 seconds, got {self.time_limit:g}.")

    @property
    def budget_limit(self) -> BudgetLimit:
        return parse_budget(self.budget)

    @property
    def shares_time(self) -> bool:
        """Whether the learner and direct search run side by side."""
        return self.method == "nha" and isinstance(self.budget_limit, timedelta)

    @property
    def learns(self) -> bool:
        """Whether the method learns from traces. A user's own strategy is assumed to."""
        return callable(self.method) or self.method in LEARNING_METHODS

    @property
    def reads_traces(self) -> bool:
        return self.learns or self.method == "direct"

    @property
    def method_name(self) -> str:
        if isinstance(self.method, str):
            return self.method
        return getattr(self.method, "__name__", "custom")
