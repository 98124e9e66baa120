"""Makes a requirement a test: an assertion whose message explains the violation."""

from pathlib import Path
from typing import Any

from harness.analysis.causes.explanation import explain
from harness.execution.result import Result, format_failure
from harness.options import DEFAULT_DATASET
from harness.problem.problem import Problem
from harness.rendering.findings import format_causes, format_margin_with_unit
from harness.search.loop import falsify


def assert_not_falsified(
    problem: Problem, requirement: str, *, dataset: Path | str = DEFAULT_DATASET, **options: Any
) -> Result:
    """Search for a violation of ``requirement``, and raise ``AssertionError`` unless that passes.

    The counterexamples in ``dataset`` are replayed first. ``options`` are those of ``falsify``.
    """
    __tracebackhide__ = True  # pytest then points at the test.
    result = falsify(problem, requirements=[requirement], dataset=dataset, **options)
    found = result[requirement]
    if found.verdict == "falsified":
        lines = [f"{requirement} is falsified, margin {format_margin_with_unit(found)}."]
        lines.append(found.explanation)
        explained = explain(problem, requirement, dataset=result.dataset)[requirement]
        if explained.causes:
            lines += format_causes(explained.causes, explained.unit)
        raise AssertionError(
            "\n".join([*lines, f"Input: {found.counterexample}", *found.replay[:1]])
        )
    if reason := result.get_inconclusive_reason(found):
        failures = map(format_failure, result.failures[:1])
        raise AssertionError("\n".join([f"{requirement} is inconclusive. {reason}", *failures]))
    return result
