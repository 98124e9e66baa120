"""Problem files, the search loop, the dataset and every user interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.analysis.assertion import assert_not_falsified
    from harness.analysis.causes.explanation import explain
    from harness.analysis.mining import mine
    from harness.analysis.repair.synthesis import repair
    from harness.analysis.simplification import simplify
    from harness.campaign.campaign import Campaign
    from harness.dataset.store import Dataset
    from harness.execution.result import Result
    from harness.notebook.simulation import simulate_inputs
    from harness.problem.problem import Problem
    from harness.search.loop import falsify

_MODULES = {
    "Campaign": "campaign.campaign",
    "Dataset": "dataset.store",
    "Problem": "problem.problem",
    "Result": "execution.result",
    "assert_not_falsified": "analysis.assertion",
    "explain": "analysis.causes.explanation",
    "falsify": "search.loop",
    "mine": "analysis.mining",
    "repair": "analysis.repair.synthesis",
    "simplify": "analysis.simplification",
    "simulate_inputs": "notebook.simulation",
}
__all__ = [
    "Campaign",
    "Dataset",
    "Problem",
    "Result",
    "assert_not_falsified",
    "explain",
    "falsify",
    "mine",
    "repair",
    "simplify",
    "simulate_inputs",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"harness.{_MODULES[name]}"), name)
    if name in ("explain", "falsify", "mine", "repair", "simplify"):
        from harness.notebook.searches import add_notebook_support

        value = add_notebook_support(value, returns_result=name not in ("mine", "repair"))
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*{*globals(), *__all__}]
