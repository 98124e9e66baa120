"""Searches the structure of a term graph: adds and removes terms where the score gains.

Candidates are products, lags and limiters of the graph's variables. They are ranked on the
linearised rollouts, as in sparse Bayesian learning (Tipping and Faul 2003).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from specs.trace import Floats
from surrogates.automaton.functions import Monomial
from surrogates.learning.latent.fitting import (
    NODE_COST,
    Fit,
    get_prior_deviation,
    get_term_cost,
    index_factors,
)
from surrogates.learning.latent.graph import Graph, Key, Node, create_names

MAX_ADDED_TERMS = 6  # In one step.
MAX_NODE_COUNT = 4  # Of latent states, and of rectifiers.
PROBE_COUNT = 24
SHORTLIST_SIZE = 150
MAX_FAILURE_COUNT = 3


@dataclass(frozen=True, eq=False)
class CandidateNode:
    """A lag or a rectifier of ``source``, and its ``values`` [trace, step] along the rollouts."""

    source: Monomial
    values: Floats
    gains: dict[Node, float]
    weights: dict[Key, float]
    """The first is that of ``source``."""


def grow_graph(
    fit: Fit, step_count: int, rng: np.random.Generator, report: Callable[[float], None]
) -> Fit:
    """Return the best fit found by at most ``step_count`` steps from an optimized ``fit``."""

    def try_graph(graph: Graph | None, iteration_count: int) -> bool:
        nonlocal fit
        if graph is None:
            return False
        trial = Fit(graph, fit.batch, fit.likelihood, fit.correlations).optimize_weights(
            iteration_count, report
        )
        is_better = trial.score < fit.score
        if is_better:
            fit = trial
            fit.linearize_loss()
        return is_better

    fit.linearize_loss()
    failure_count = 0
    for _ in range(step_count):
        try_graph(_prune_terms(fit), 2)
        failure_count += not try_graph(
            _add_terms(fit, max(MAX_ADDED_TERMS // 3**failure_count, 1), rng), 4
        )
        if failure_count == MAX_FAILURE_COUNT:
            break
    return fit


def _prune_terms(fit: Fit) -> Graph | None:
    """Remove the terms that cost more than they explain, and adjust the others to that."""
    weights, covariance, costs = fit.weights.copy(), np.linalg.inv(fit.hessian), fit.compute_costs()
    removed: list[Key] = []
    while True:
        variances = np.maximum(np.diag(covariance), 1e-300)
        gains = (weights**2 / variances + np.log(fit.precisions * variances)) / 2 - costs
        index = int(np.argmin(gains := np.where(costs > 0, gains, np.inf)))
        if not gains[index] < 0:
            return fit.replace_weights(weights).remove_terms(removed) if removed else None
        column = covariance[:, index] / variances[index]
        weights -= column * weights[index]
        covariance -= np.outer(column, covariance[index])
        costs[index] = 0
        removed.append(fit.keys[index])


def _add_terms(fit: Fit, max_count: int, rng: np.random.Generator) -> Graph | None:
    """Return the graph with up to ``max_count`` more terms, of weight 0, and their nodes."""
    graph, batch = fit.graph, fit.batch
    latents = graph.list_nodes("flow")[len(batch.signals) :]
    variables = [*batch.variables, *batch.parents, *latents, *graph.list_nodes("rectifier")]
    columns = {name: fit.values[..., fit.registers[name]] for name in variables}
    products = sorted(
        {
            monomial
            for _, monomial in graph.weights
            if len(monomial) > 1 and set(monomial) <= set(variables)
        }
    )
    nodes = _create_nodes(fit, columns, [term for term in products if len(term) == 2], rng)
    terms = [*zip([*variables, *nodes]), *combinations_with_replacement(variables, 2)]
    terms += [(*term, name) for term in products if len(term) == 2 for name in variables]
    terms += [pair for pair in product(nodes, variables) if rng.random() < 0.25]
    for term, (name, node) in product(products, nodes.items()):
        terms += [
            (*term[:i], *term[i + 1 :], name)
            for i in range(len(term))
            if node.source == term[i : i + 1]
        ]
    terms = sorted({tuple(sorted(term)) for term in terms})
    columns |= {name: node.values for name, node in nodes.items()}
    table = np.array([np.ones(fit.values.shape[:2]), *columns.values()], np.float32)
    factors = index_factors(terms, {name: 1 + i for i, name in enumerate(columns)}).T
    features = table[factors[0]] * table[factors[1]] * table[factors[2]]

    # Random probes estimate the part of every candidate's norm that the graph leaves unexplained.
    factor, jacobian = cho_factor(fit.hessian, check_finite=False), fit.jacobian
    residuals = fit.residuals - jacobian @ cho_solve(factor, fit.gradient, check_finite=False)
    probes = rng.standard_normal((len(residuals), PROBE_COUNT))
    prior_probes = (
        rng.standard_normal((len(fit.keys), PROBE_COUNT)) * np.sqrt(fit.precisions)[:, None]
    )
    probes -= jacobian @ cho_solve(factor, jacobian.T @ probes + prior_probes, check_finite=False)
    cotangents = fit.pull_back_cotangents(np.c_[residuals, probes])
    row_gains = np.array([graph.gains[row] for row in fit.rows], np.float32)
    projections = np.nan_to_num(np.tensordot(features, cotangents, 2) * row_gains[:, None]).astype(
        float
    )
    keys: list[Key] = [(("output", ""), term) for term in terms]
    precisions = np.array([get_prior_deviation(key, ()) ** -2 for key in keys])
    costs = np.array(
        [get_term_cost(key) + 2.5 * NODE_COST * any(v in nodes for v in key[1]) for key in keys]
    )
    gains = (
        _compute_gains(
            projections[..., 0], np.mean(projections[..., 1:] ** 2, axis=2), precisions[:, None]
        )
        - costs[:, None]
    )

    def is_allowed(row: Node, term: Monomial) -> bool:
        if row[0] == "output":  # A state here would amplify the pull towards the measurement.
            return set(term) <= set(batch.data.inputs)
        if row[0] == "rectifier":
            return (
                len(term) == 1
                and term[0] in variables
                and ("rectifier", term[0]) not in graph.gains
            )
        return row[0] == "flow"

    shortlist = [
        (term, row)
        for term, row in zip(
            *np.divmod(np.argsort(-gains, axis=None)[:3000], len(fit.rows)), strict=True
        )
        if (fit.rows[row], terms[term]) not in graph.weights
        and is_allowed(fit.rows[row], terms[term])
    ][:SHORTLIST_SIZE]
    if not shortlist:
        return None
    indices, rows = np.transpose(shortlist)
    candidates = fit.compute_sensitivities(
        np.ascontiguousarray(features[indices].transpose(1, 2, 0)) * row_gains[rows], rows
    )
    overlaps = jacobian.T @ candidates
    gram = candidates.T @ candidates - overlaps.T @ cho_solve(factor, overlaps, check_finite=False)
    slopes, precisions, costs = candidates.T @ residuals, precisions[indices], costs[indices]
    for _ in range(max_count):
        gains = _compute_gains(slopes, np.maximum(np.diag(gram), 0), precisions) - costs
        if not gains[best := int(np.argmax(gains))] > 0:
            break
        column = gram[:, best] / (gram[best, best] + precisions[best])
        slopes, gram, costs[best] = (
            slopes - column * slopes[best],
            gram - np.outer(column, gram[best]),
            np.inf,
        )
        term = terms[indices[best]]
        graph = replace(graph, weights=graph.weights | {(fit.rows[rows[best]], term): 0.0})
        for node in (nodes[name] for name in term if name in nodes):
            graph = replace(
                graph,
                gains=graph.gains | node.gains,
                weights=node.weights | graph.weights,
                means=graph.means | node.weights,
                fixed=graph.fixed | {next(iter(node.weights))},
            )
    return None if graph is fit.graph else graph


def _compute_gains(slopes: Floats, norms: Floats, precisions: Floats) -> Floats:
    """Return the gain in log marginal likelihood from adding each term alone."""
    return np.asarray(slopes**2 / (norms + precisions) - np.log1p(norms / precisions)) / 2


def _create_nodes(
    fit: Fit, columns: dict[str, Floats], products: list[Monomial], rng: np.random.Generator
) -> dict[str, CandidateNode]:
    """Return lags at several time constants, and rectifiers at several knots, by unused names."""
    from scipy.signal import lfilter

    graph, step_count = fit.graph, fit.batch.step_count
    rectifiers, nodes = graph.list_nodes("rectifier"), {}
    variables = [name for name in columns if name not in rectifiers]
    names = iter(create_names("node", fit.registers))
    can_add_lag = len(graph.list_nodes("flow")) < len(fit.batch.signals) + MAX_NODE_COUNT
    for source in [*zip(columns), *zip(variables, variables, strict=True), *products] * can_add_lag:
        values = np.prod([columns[name] for name in source], axis=0)
        start = values.mean() if source[0] in fit.batch.data.inputs else values[:, 0].mean()
        # The last is nearly an integrator.
        lags = [*2 * (step_count / 8) ** ((np.arange(4) + rng.random()) / 4), 2 * step_count]
        for lag in lags[:: len(source)]:
            decay = np.exp(-1 / lag)
            lagged = lfilter([(1 - decay) / 2] * 2, [1, -decay], values - start) + start
            mean, spread, name = lagged.mean(), lagged.std() + 1e-6, next(names)
            flow: Node = ("flow", name)
            gain = max(1, 0.5 / spread)
            weights = {(flow, source): 1 / spread / gain, (flow, (name,)): -1 / gain}
            weights |= {
                (flow, ()): -mean / spread / gain,
                (("initial", name), ()): (start - mean) / spread,
            }
            gains: dict[Node, float] = {flow: gain / lag, ("initial", name): 1.0}
            nodes[name] = CandidateNode(source, (lagged - mean) / spread, gains, weights)
    for variable in variables * (len(rectifiers) < MAX_NODE_COUNT):
        knots = np.quantile(columns[variable][:, ::4], (np.arange(4) + rng.uniform(0.1, 0.9)) / 4)
        for knot, sign in product(knots, (1.0, -1.0)):
            rectified = np.maximum(sign * (columns[variable] - knot), 0)
            if (size := rectified.max() / 2) > 0.05:
                unit: Node = ("rectifier", next(names))
                weights = {(unit, (variable,)): sign, (unit, ()): -sign * knot}
                nodes[unit[1]] = CandidateNode(
                    (variable,), rectified / size, {unit: 1 / size}, weights
                )
    return nodes
