"""The strategy ``nha`` under a time budget: the learner and direct search, side by side."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from harness.search.baselines import get_point_key
from harness.search.direct import DirectSearch
from harness.search.learner_process import (
    AutomatonSnapshot,
    LearnerConfig,
    LearnerDiedError,
    LearnerProcess,
    RoundResult,
)
from harness.search.time_shares import TimeShares
from specs.search.input_sampler import InputSampler
from specs.strategy import Observation, Proposal
from surrogates.progress import Reporter

HEAD_START_SECONDS = 0.5
"""Direct search has all cores for this long after the first result, which settles easy problems."""
MAX_UNTOLD_OBSERVATIONS = 200


class TimeSharingSearch:
    """A strategy whose ``ask`` never blocks: it returns fewer points while ``round`` runs.

    Direct search is told every result. The learner gets only its own proposals and, before each
    round, the best input of direct search, simulated again with internal signals. If simulations
    are slow, it gets every result, and direct search only the jobs that it cannot fill.

    ``list_running`` returns the proposals being simulated, and ``max_job_count`` is their limit.
    If ``expects_states``, a stored trace without states is no training data.
    """

    def __init__(
        self,
        config: LearnerConfig,
        *,
        expects_states: bool,
        max_job_count: int,
        report: Reporter,
        list_running: Callable[[], Sequence[Proposal]],
    ) -> None:
        self._config, self._expects_states, self._report = config, expects_states, report
        self._list_running, self._max_job_count = list_running, max_job_count
        self._core_count = os.process_cpu_count() or 1
        self._shares = TimeShares(self._core_count)
        self._direct = DirectSearch(config.task, config.rng.spawn(1)[0])
        self._learner: LearnerProcess | None = None
        self._has_learner_stopped = not config.task.space.dimension
        self.round: Future[RoundResult] | None = None
        """The running round of learning and search. When it is done, ``ask`` has a point more."""
        self.automaton: AutomatonSnapshot | None = None
        self._round_count = 0
        self._ready: deque[Proposal] = deque()
        self._untold: deque[Observation] = deque(maxlen=MAX_UNTOLD_OBSERVATIONS)
        self._learner_keys: set[bytes] = set()
        """Of the points that were simulated for the learner."""
        self._has_training_trace = self._has_resimulated = False
        self._first_result_time: float | None = None
        self._poll_time = self._round_start_time = time.monotonic()

    def close(self) -> None:
        if self._learner:
            self._learner.close()

    def poll_learner(self) -> None:
        """Update the time shares, and pass on the learner's reports and any finished round."""
        now, finished = time.monotonic(), self.round if self.round and self.round.done() else None
        self._shares.advance_time(now - self._poll_time, is_learning=self.round is not None)
        self._poll_time = now
        while self._learner and self._learner.reports:
            kind, fields = self._learner.reports.popleft()
            self._report(kind, **fields)
        if finished is None:
            return
        self.round = None
        self._shares.record_round(now - self._round_start_time)
        try:
            result = finished.result()
        except LearnerDiedError as error:
            self._has_learner_stopped = True
            text = f"The learner's process ended with {error}, so direct search continues alone."
            self._report("notice", text=text)
            return
        self.automaton = result.automaton or self.automaton
        self._ready += result.proposals
        self._has_learner_stopped = not result.proposals

    def ask(self, unresolved: Sequence[str], count: int) -> list[Proposal]:
        """Returns no point while ``round`` is None only if the input space is exhausted."""
        if not (self.round or self._has_learner_stopped) and len(self._ready) < count:
            self._advance_learner(unresolved, count)
        proposals = [self._ready.popleft() for _ in range(min(count, len(self._ready)))]
        if (direct_count := count - len(proposals) - self._count_reserved_jobs(count)) <= 0:
            return proposals
        direct_proposals = self._direct.ask(unresolved, direct_count)
        if not direct_proposals:
            self.round, self._has_learner_stopped = None, True
        is_slow = self._shares.has_slow_simulations
        return [*proposals, *(replace(p, needs_internals=is_slow) for p in direct_proposals)]

    def tell(self, observation: Observation) -> None:
        previous_best, proposal = dict(self._direct.best), observation.proposal
        self._direct.tell(observation)
        trace, is_training = observation.trace, proposal is None or proposal.needs_internals
        if proposal is None:
            is_training = trace is None or bool(trace.states) or not self._expects_states
        else:
            self._first_result_time = self._first_result_time or time.monotonic()
            self._shares.record_simulation(observation.seconds)
        if is_training and (trace or len(self._untold) < MAX_UNTOLD_OBSERVATIONS // 2):
            self._untold.append(observation)
            self._has_training_trace |= proposal is not None or trace is not None
            if observation.point is not None:
                self._learner_keys.add(get_point_key(observation.point))
        if proposal and self._round_count:
            changes = [(old.value, self._direct.best[n].value) for n, old in previous_best.items()]
            gain = sum((old - new) / max(abs(old), abs(new)) for old, new in changes if new < old)
            is_learner = proposal.needs_internals and bool(proposal.predicted)
            self._shares.record_gain(gain, is_learner=is_learner)

    def _advance_learner(self, unresolved: Sequence[str], free_count: int) -> None:
        """Queue a simulation that the next round needs, or else start that round if it is due."""
        running, is_slow = self._list_running(), self._shares.has_slow_simulations
        is_waiting = any(proposal.needs_internals for proposal in (*running, *self._ready))
        if self._first_result_time is None:
            # The cost is unknown. Direct search starts, unless that would delay a slow first trace.
            is_due = bool(running) or free_count > 1 or self._max_job_count == 1
        else:
            has_started = time.monotonic() - self._first_result_time > HEAD_START_SECONDS
            is_due = self._shares.is_learner_due and (is_slow or has_started)
        if not is_due or (is_waiting and not (is_slow and self._has_training_trace)):
            return
        self._learner = self._learner or LearnerProcess(self._config)
        if proposal := self._propose_training_point(unresolved):
            self._ready.append(proposal)
            return
        observations = [replace(observation, proposal=None) for observation in self._untold]
        self._untold.clear()
        self.round = self._learner.submit_round(observations, list(unresolved))
        self._round_start_time, self._has_resimulated = time.monotonic(), False
        self._round_count += 1

    def _propose_training_point(self, unresolved: Sequence[str]) -> Proposal | None:
        space = self._config.task.space
        if not self._has_training_trace:
            point = space.repair_point(InputSampler(space, self._direct.rng).sample_initial_point())
            reason = "covers the ranges, to learn from"
            return None if point is None else Proposal(point=point, reason=reason)
        if self._has_resimulated or not self._round_count or self._shares.has_slow_simulations:
            return None
        name = unresolved[self._round_count % len(unresolved)]
        best = self._direct.best.get(name)
        if best is None or get_point_key(best.point) in self._learner_keys:
            return None
        self._has_resimulated = True
        return Proposal(point=best.point, reason=f"the closest input to {name}, to learn from")

    def _count_reserved_jobs(self, free_count: int) -> int:
        """Return the jobs to leave free: for the learner's core, or its forthcoming proposals."""
        if self.round is None:
            return 0
        if self._shares.has_slow_simulations:
            return max(1, int(1 / self._shares.simulations_per_round))
        job_count = free_count + len(self._list_running())
        # With two cores and less than half of the time, it competes with two simulations.
        has_own_core = self._core_count > 2 or self._shares.learner_share >= 0.5
        return int(has_own_core and job_count >= self._core_count > 1)
