"""Evaluates requirements on a log, with no model."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.dataset.journal import RequirementResult
from harness.execution.result import Result
from specs import parse
from specs.errors import UsageError, prefix_errors
from specs.explanation import explain
from specs.io.csv_header import find_columns
from specs.io.formats import open_table
from specs.io.tables import read_trace
from specs.stl.analysis.vacuity import list_coverage_goals, require_temporal_operator
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.stl.symbols import ModelSymbols
from specs.trace import Trace

type _Checks = dict[str, tuple[Formula, Trace]]
"""By requirement, its formula and the trace on which it is evaluated."""


def check_log(log: Path, texts: Sequence[str], problem: Path | None = None) -> Result:
    """Evaluate ``texts`` and the requirements of ``problem``, whose definitions both may use."""
    start_time = time.monotonic()
    requirement_results = []
    for name, (formula, trace) in _load_requirements_and_log(log, texts, problem).items():
        constant_signals = [signal for signal in formula.signals if not np.ptp(trace[signal])]
        with prefix_errors(log):
            require_temporal_operator(formula, constant_signals)
            explanation = explain(formula, trace)
        requirement_result = RequirementResult(
            name=name,
            robustness=explanation.robustness,
            margin=explanation.margins.margin,
            time_margin=explanation.margins.time_margin,
            explanation=explanation.sentence,
        )
        if explanation.verdict is Verdict.VIOLATED:
            requirement_result.verdict = "falsified"
        elif explanation.verdict is Verdict.INCONCLUSIVE:
            requirement_result.verdict = "inconclusive"
        if requirement_result.verdict != "falsified":
            goals = sorted(list_coverage_goals(formula), key=lambda goal: goal.lookahead)
            if goal := next((goal for goal in goals if not goal.is_reached(trace)), None):
                requirement_result.vacuous = not goal.lookahead
                requirement_result.inconclusive_reason = goal.describe_unreached("sample")
                if requirement_result.verdict != "inconclusive":
                    requirement_result.explanation = requirement_result.inconclusive_reason
        requirement_results.append(requirement_result)
    return Result(requirements=requirement_results, seconds=time.monotonic() - start_time)


def _load_requirements_and_log(log: Path, texts: Sequence[str], problem: Path | None) -> _Checks:
    """Loads the problem's model only if a requirement may depend on what that declares."""
    if problem is None:
        return _read_log(log, _parse_specs(texts, {}, None), {})
    from fmus import plants
    from harness.problem import requirements
    from harness.problem.problem_file import ProblemFile

    path = plants.find_problem_file(problem.as_posix()) or problem
    with prefix_errors(problem):
        file = ProblemFile.read(path)
        requirements.validate_requirement_syntax(file)

    def load_with_symbols(symbols: ModelSymbols | None) -> _Checks:
        with prefix_errors(problem):
            formulas = requirements.parse_requirements(file.requirements, file.definitions, symbols)
        formulas |= _parse_specs(texts, file.definitions, symbols)
        return _read_log(log, formulas, symbols.parameters if symbols else {})

    if not all(model_path.exists() for model_path in file.model.list_files(path.parent)):
        return load_with_symbols(None)
    with suppress(UsageError):  # An unknown name may be an item or a parameter of the model.
        checks = load_with_symbols(None)
        if not any(formula.interpolates_samples for formula, _ in checks.values()):
            return checks
    with prefix_errors(problem):
        model = file.model.load_model(path.parent)
    return load_with_symbols(requirements.collect_symbols(model, file, texts))


def _parse_specs(
    texts: Sequence[str], definitions: Mapping[str, float | str], symbols: ModelSymbols | None
) -> dict[str, Formula]:
    with prefix_errors("--spec"):
        return {text: parse(text, definitions, symbols) for text in texts}


def _read_log(log: Path, formulas: dict[str, Formula], parameters: Mapping[str, float]) -> _Checks:
    """Bind the derivatives in ``formulas`` to the log's columns, and read their signals.

    ``parameters`` stand in for missing columns.
    """
    if not formulas:
        raise UsageError('There is nothing to check. Give --spec "always (x < 3)" or --problem.')

    def list_signals(formulas: Iterable[Formula]) -> frozenset[str]:
        return frozenset().union(*(formula.signals for formula in formulas))

    def read_signals(names: frozenset[str]) -> Trace:
        trace = read_trace(reader, names - (parameters.keys() - columns))
        constants = {n: np.full(len(trace.time), parameters[n]) for n in names - trace.keys()}
        return replace(trace, signals={**constants, **trace.signals})

    with open_table(log) as reader:
        with prefix_errors(log):
            columns = find_columns(reader.columns, list_signals(formulas.values())).keys()
        formulas = {name: formula.bind_derivatives(columns) for name, formula in formulas.items()}
        if reader.has_multiple_time_axes:  # Else one requirement would add rows to another's.
            return {name: (f, read_signals(f.signals)) for name, f in formulas.items()}
        trace = read_signals(list_signals(formulas.values()))
    return {name: (formula, trace) for name, formula in formulas.items()}
