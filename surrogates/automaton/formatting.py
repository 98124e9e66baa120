"""Formats an automaton as text, in the plant's own names and units."""

from collections.abc import Iterable
from dataclasses import dataclass

from surrogates.automaton.definition import AutomatonDefinition, Edge
from surrogates.automaton.functions import Function, Monomial

MAX_EXACT_SLACK = 0.02  # A guard with no more prints without its uncertainty.


@dataclass(frozen=True)
class ModeText:
    """A mode's flow, readouts and limits, one equation per entry."""

    name: str
    equations: list[str]


@dataclass(frozen=True)
class EdgeText:
    """An edge's guard and resets. ``source`` and ``target`` are mode indices."""

    source: int
    target: int
    guard: str
    resets: list[str]


@dataclass(frozen=True)
class ComponentText:
    """A component's formatted modes and edges, in the component's order."""

    name: str
    modes: list[ModeText]
    edges: list[EdgeText]


def format_components(automaton: AutomatonDefinition) -> list[ComponentText]:
    """Format the equations, guards and resets of each component, to 5 significant digits."""
    texts = []
    for component in automaton.components:
        modes = []
        held = {name for edge in component.edges if edge.period for name in edge.reset.rows}
        for mode in component.modes:
            equations = [
                f"der({name}) = {text}"
                for name, text in _format_rows(mode.flow).items()
                if text != f"der({name})" and (text != "0" or name not in held)
            ]
            # Omit readouts that their name defines: formulas, and indicators like [gear = 2].
            equations += [
                f"{name} = {text}"
                for name, text in _format_rows(mode.readout).items()
                if name[0] != "[" and text != f"({name})"
            ]
            equations += [
                f"{low:.5g} <= {name} <= {high:.5g}"
                for name, (low, high) in component.limits.items()
            ]
            modes.append(ModeText(mode.name, equations))
        edges = [
            EdgeText(edge.source, edge.target, _format_guard(edge), _format_assignments(edge.reset))
            for edge in component.edges
        ]
        texts.append(ComponentText(component.name, modes, edges))
    return texts


def format_automaton(automaton: AutomatonDefinition) -> str:
    """Return a multi-line listing of all components, and the held-out errors if there are any."""
    lines = []
    for component, text in zip(automaton.components, format_components(automaton), strict=True):
        lines.append(f"Component {text.name}")
        lines.append(
            "  starts in "
            + ", ".join([text.modes[0].name, *_format_assignments(component.initial)])
        )
        for index, mode in enumerate(text.modes):
            lines += [f"  {mode.name}", *(f"    {equation}" for equation in mode.equations)]
            for edge in text.edges:
                if edge.source == index:
                    parts = [
                        f"    -> {text.modes[edge.target].name} when {edge.guard}",
                        *edge.resets,
                    ]
                    lines.append("; ".join(parts))
    if automaton.errors:
        errors = ", ".join(f"{name} {error:.2g}" for name, error in automaton.errors.items())
        lines.append(f"Relative rollout error on data it was not fitted to: {errors}")
    return "\n".join(lines)


def _format_assignments(function: Function) -> list[str]:
    return [f"{name} := {text}" for name, text in _format_rows(function).items()]


def _format_rows(function: Function) -> dict[str, str]:
    """Format each output by name."""
    network, texts = function.network, {}
    for index, (name, row) in enumerate(function.rows.items()):
        opaque_terms = [f"({row.known})"] * bool(row.known)
        opaque_terms += [f"table({row.table.reads})"] if row.table else []
        opaque_terms += [f"network({', '.join(rbf.reads)})" for rbf in row.radials]
        if network is not None and index < len(network.gain):
            opaque_terms.append(f"network({', '.join(network.reads)})")
        texts[name] = _format_sum(row.terms, opaque_terms) + _format_error(row.error)
    return texts


def _format_error(error: float) -> str:
    return f" ± {error:.2g}" if error else ""


def _format_sum(terms: Iterable[tuple[Monomial, float]], opaque_terms: Iterable[str] = ()) -> str:
    parts = []
    for monomial, weight in terms:
        magnitude = f"{abs(weight):.5g}"
        factors = monomial if magnitude == "1" and monomial else (magnitude, *monomial)
        parts += [("- " if weight < 0 else "+ ") + "*".join(factors)] * bool(weight)
    text = " ".join([*parts, *(f"+ {term}" for term in opaque_terms)]) or "0"
    return "-" + text[2:] if text[0] == "-" else text.removeprefix("+ ")


def _format_guard(edge: Edge) -> str:
    if edge.period and not edge.guard.reads:
        return f"a clock ticks, every {edge.period:.5g} s"
    conditions = []
    for index, row in enumerate(edge.guard.rows.values()):
        terms = {monomial: weight for monomial, weight in row.terms if monomial}
        # Scaled by the last variable, as later signals tend to be measured from earlier ones.
        leading_weight = next(reversed(terms.values()), 1.0)
        left = _format_sum(
            (monomial, weight / leading_weight) for monomial, weight in reversed(terms.items())
        )
        right = f"{-dict(row.terms).get((), 0.0) / leading_weight + 0.0:.5g}"
        if edge.guard.network is not None and index == 0:
            right = f"network({', '.join(edge.guard.network.reads)})"
        if index == 0 and edge.slack > MAX_EXACT_SLACK:
            right += _format_error(edge.slack / abs(leading_weight))
        conditions.append(f"{left} {'>=' if leading_weight > 0 else '<='} {right}")
    text = " and ".join(conditions)
    text += f" for {edge.delay:.5g} s" if edge.delay else ""
    return text + (f", checked every {edge.period:.5g} s" if edge.period else "")
