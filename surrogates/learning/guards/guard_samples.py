"""Sorts a component's samples and switches into evidence for and against each guard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import Monomial
from surrogates.data.derivatives import Flags, subsample_evenly
from surrogates.data.switches import LabelledComponent, Switches
from surrogates.data.training_data import TrainingData, der, format_signed_square
from surrogates.learning.guards.surfaces import GuardFit, GuardSamples, fit_hyperplanes

MAX_CROSSING_COUNT = 150
MAX_INTERIOR_SAMPLE_COUNT = 1200
FEATURE_COST_PER_CROSSING = 0.15
"""The price of a variable per crossing: a fit to many points must gain more from one."""


@dataclass(frozen=True, kw_only=True)
class GuardCandidate:
    """One way to explain an edge."""

    fit: GuardFit
    evidence: GuardSamples

    @classmethod
    def add_feature_cost(cls, fit: GuardFit, evidence: GuardSamples) -> Self:
        feature_cost = FEATURE_COST_PER_CROSSING * evidence.count_switches()[0] * len(fit.features)
        return cls(fit=replace(fit, misfit=fit.misfit + feature_cost), evidence=evidence)

    @property
    def is_proven(self) -> bool:
        """Exact, on more crossings than it took to place it."""
        linear = self.fit.guard.network is None
        return (
            linear
            and self.fit.is_exact
            and self.evidence.count_switches()[0] > len(self.fit.features)
        )


class SwitchHistory:
    def __init__(
        self, data: TrainingData, labelled: LabelledComponent, variables: Sequence[str]
    ) -> None:
        self.data, self.labels = data, labelled.labels
        self.switches = switches = Switches(data, labelled)
        self.discrete = set(labelled.signals) <= set(data.discrete)
        self.clock = f"clock({labelled.name})"
        self.names = [*variables, "time", self.clock]
        self.prices = _compute_feature_costs(labelled, variables) | {
            ("time",): 3.0,
            (self.clock,): 3.0,
        }
        self._linear_features = list(self.prices)
        h = data.interval
        entries = np.r_[data.starts, switches.first]
        order = np.argsort(entries, kind="stable")
        self.visit = np.searchsorted(entries[order], np.arange(len(self.labels)), side="right") - 1
        self.entered = np.r_[data.time[data.starts], switches.time][order]
        self.dwell_times = switches.time - self.entered[self.visit[switches.last]]
        jumps = np.flatnonzero(data.jumps)
        self.since_jump = jumps[np.searchsorted(jumps, np.arange(len(self.labels)), "right") - 1]
        lag = switches.time - data.time[self.since_jump[switches.first]]
        # A switch this soon after a step or another switch was caused by it, not by a crossing.
        mean_stay = len(self.labels) * h / len(entries)
        self.max_latency = min(data.horizon / 200, mean_stay / 20) + 1.5 * h
        self.scales = {
            name: (data.compute_centre(name), data.compute_spread(name)) for name in variables
        }
        self.scales |= {"time": (data.compute_centre("time"), data.compute_spread("time"))}
        self.scales |= {self.clock: (mean_stay / 2, mean_stay / 2)}
        self.is_forced = (lag <= self.max_latency) | (self.dwell_times <= self.max_latency)
        self.period = _estimate_period(switches.time[switches.is_located] / h, labelled, data) * h
        lags = np.round(lag[lag <= self.max_latency] / h)
        median = np.median(lags) if len(lags) else 0
        repeats = np.sum(lags == median) - 8 * len(jumps) * len(lag) // len(self.labels)  # Chance.
        self.delay = float(median * h) if median > 1 and repeats >= max(2, len(lags) / 2) else 0.0

    def select_switches(self, source: int, target: int) -> Flags:
        switches = self.switches
        return np.asarray(
            switches.is_located & (switches.source == source) & (switches.target == target)
        )

    def collect_variants(self, source: int, target: int) -> list[GuardSamples]:
        """What the traces show of an edge, if need be also with a least time in the mode."""
        is_taken = self.select_switches(source, target)
        stays, h = self.dwell_times[is_taken], self.data.interval
        variants = [self._collect_samples(source, is_taken, 0.0)]
        shortest = stays <= stays.min(initial=np.inf) + 1.5 * h
        if 2 <= shortest.sum() < len(stays) and stays.min() > self.max_latency:
            delayed = self._collect_samples(source, is_taken, float(stays[shortest].mean()))
            dwell_gain = (shortest.sum() - 1) * np.log(stays.mean() / h) - 3
            variants.append(replace(delayed, dwell_gain=dwell_gain))
        return [evidence for evidence in variants if len(evidence.visits)]

    def fit_candidates(self, variants: Sequence[GuardSamples]) -> list[GuardCandidate]:
        """Guards in the usual terms for each reading, then quadratic ones, until one is exact."""
        attempts = [(evidence, self._linear_features) for evidence in variants]
        if variants and sum(variants[0].count_switches()) >= 8 and len(self.names) <= 14:
            for square in combinations_with_replacement(sorted(self.names[:-2]), 2):
                self.prices.setdefault(square, 5.0)
            attempts.append((variants[0], list(self.prices)))
        found: list[GuardCandidate] = []
        for evidence, features in attempts:
            feature_cost = FEATURE_COST_PER_CROSSING * evidence.count_switches()[0]
            fits = fit_hyperplanes(
                evidence, features, {f: self.prices[f] + feature_cost for f in features}
            )
            found += [GuardCandidate.add_feature_cost(fit, evidence) for fit in fits]
            if any(fit.is_exact for fit in fits):
                break
        return found

    def _collect_samples(self, source: int, is_taken: Flags, dwell: float) -> GuardSamples:
        data, switches, h = self.data, self.switches, self.data.interval
        is_forced = self.is_forced | (self.dwell_times <= dwell + 1.5 * h)
        crossed = subsample_evenly(np.flatnonzero(is_taken & ~is_forced), MAX_CROSSING_COUNT)
        passed = subsample_evenly(np.flatnonzero(is_taken & is_forced), MAX_CROSSING_COUNT)
        latency = self.delay + self.period / 2
        on_surface = {name: switches.get_values_before(name)[crossed] for name in self.names[:-1]}
        uncertainty = dict.fromkeys(self.names, np.zeros(len(crossed)))
        if latency:
            # The guard came to hold between two ticks, of which only the samples are known.
            tick = switches.time[crossed] - self.delay - data.time[switches.last[crossed]]
            late = np.maximum(switches.last[crossed] + np.round(tick / h).astype(int), 0)
            early = np.maximum(late - round(self.period / h), 0)
            for name in self.names[:-1]:
                column = data.columns[name]
                on_surface[name] = (column[late] + column[early]) / 2
                uncertainty[name] = (column[late] - column[early]) / 2
            uncertainty[self.clock] = uncertainty["time"]
        beyond = {
            name: (
                switches.get_values_after if name in data.inputs else switches.get_values_before
            )(name)[passed]
            for name in self.names[:-1]
        }
        # The guard may have held unseen for a while before each switch or step.
        margin = int(max(self.delay + self.period, self.max_latency if len(passed) else 0) / h) + 1
        ends = np.r_[switches.last + 1, data.starts[1:], len(self.labels)]
        uncertain_samples = np.clip(ends[:, None] - np.arange(1, margin + 1), 0, None)
        is_interior = self.labels == source
        is_interior[uncertain_samples] = False
        is_interior &= data.time - self.entered[self.visit] >= dwell
        visits = np.unique(self.visit[is_interior])
        is_interior &= np.isin(self.visit, subsample_evenly(visits, MAX_CROSSING_COUNT))
        samples = np.flatnonzero(is_interior)
        # The samples on both sides of a step are the extremes of most visits.
        cuts = np.flatnonzero((np.diff(samples) > 1) | data.jumps[samples[1:]])
        stayed = np.unique(
            np.r_[
                subsample_evenly(samples, MAX_INTERIOR_SAMPLE_COUNT),
                samples[cuts],
                samples[cuts + 1],
            ]
        )
        return GuardSamples(
            crossed=on_surface | {self.clock: self.dwell_times[crossed] - latency},
            uncertainty=uncertainty,
            resolution=self.period
            / float(self.dwell_times[is_taken].sum() / max(is_taken.sum(), 1) + self.period or 1),
            passed=beyond | {self.clock: self.dwell_times[passed]},
            stayed={name: data.columns[name][stayed] for name in self.names[:-1]}
            | {self.clock: data.time[stayed] - self.entered[self.visit[stayed]]},
            visits=np.unique(self.visit[stayed], return_index=True)[1],
            dwell=dwell,
        )


def _compute_feature_costs(
    labelled: LabelledComponent, variables: Sequence[str]
) -> dict[Monomial, float]:
    """A guard tends to read what the component's laws do, and how fast that changes."""
    rows = (row for mode in labelled.modes for row in mode.flow.rows.values())
    terms = {tuple(sorted(term)) for row in rows for term, _ in row.terms}
    near = {name for term in terms for name in term} - set(labelled.states)
    prices = dict.fromkeys(variables, 3.5 if near else 2.0)
    for name in near:
        prices |= {name: 2.0, der(name): 2.0, format_signed_square(der(name)): 2.5}
    prices |= dict.fromkeys(labelled.states, 1.6)
    products = (term for term in sorted(terms) if len(term) == 2 and set(term) <= set(variables))
    return {(name,): prices[name] for name in variables} | dict.fromkeys(products, 2.0)


def _estimate_period(times: Floats, labelled: LabelledComponent, data: TrainingData) -> int:
    """The number of samples of which nearly all ``times`` are multiples, unless by chance."""
    on_grid = np.abs(times - np.round(times)) < 1e-2
    if len(times) < 4 or on_grid.mean() < 0.9:
        return 0
    whole = np.round(times[on_grid]).astype(int)
    period = int(np.gcd.reduce(whole))
    if (
        period > 1
        and period ** -float(len(set(whole)) - 1) < 0.01
        and period * data.interval < data.horizon / 50
    ):
        return period
    return 1
