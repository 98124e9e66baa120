"""Draws variants of an automaton from the posterior of its fields and guards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Edge
from surrogates.automaton.functions import Row
from surrogates.learning.fields.residual_field import ResidualField
from surrogates.learning.latent.field import LatentField
from surrogates.learning.refinement import map_rows

VARIANT_SCALE = 0.7
"""Variants lie this many standard deviations away."""


def sample_automata(
    automaton: Automaton,
    latent_field: LatentField | None,
    residual_fields: Sequence[ResidualField],
    rng: np.random.Generator,
) -> Iterator[Automaton]:
    """Yield two opposite variants. ``latent_field`` is that of the last component."""
    laws = {
        id(field.law.radials): field.sample_laws(VARIANT_SCALE, rng)
        for field in residual_fields
        if field.law.radials
    }
    components = (
        latent_field.sample_components(VARIANT_SCALE)
        if latent_field
        else automaton.components[-1:] * 2
    )
    seed = rng.integers(2**32)
    for side, component in enumerate(components):

        def select_law(_: str, row: Row, side: int = side) -> Row:
            return laws[id(row.radials)][side] if id(row.radials) in laws else row

        variant = replace(automaton, components=(*automaton.components[:-1], component))
        yield _shift_guards(
            map_rows(variant, select_law), np.random.default_rng(seed), (-1) ** side
        )


def _shift_guards(automaton: Automaton, rng: np.random.Generator, sign: int) -> Automaton:
    """Guards moved at random within their doubt. The other ``sign`` gives the opposite variant."""

    def shift_guard(edge: Edge) -> Edge:
        name, row = next(iter(edge.guard.rows.items()))
        row = replace(
            row, terms=(*row.terms, ((), sign * VARIANT_SCALE * edge.slack * rng.normal()))
        )
        network = edge.guard.network
        if network is not None and network.doubt is not None:
            step = sign * VARIANT_SCALE * network.doubt @ rng.normal(size=len(network.doubt))
            step = np.pad(step, (len(network.weights) - len(step), 0))
            return replace(
                edge,
                guard=replace(edge.guard, network=replace(network, weights=network.weights + step)),
            )
        return replace(edge, guard=replace(edge.guard, rows={**edge.guard.rows, name: row}))

    components = (
        replace(part, edges=tuple(map(shift_guard, part.edges))) for part in automaton.components
    )
    return replace(automaton, components=tuple(components))
