"""The strategies ``nha`` and ``paper``: learn an automaton and search it, or search model-free."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

import numpy as np
from threadpoolctl import threadpool_limits

from specs.search.input_sampler import InputSampler
from specs.search.population import ScoredPoint, select_fittest
from specs.strategy import Observation, Proposal, Task
from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.learning.learner import SOLVED_ERROR, Learner, Method
from surrogates.learning.validation import EXACT_ERROR, CandidateModel
from surrogates.progress import (
    Reporter,
    create_series_reporter,
    deduplicate_notices,
    discard_report,
    report_bug,
)
from surrogates.search.ensemble import VARIANT_PAIR_COUNT, Ensemble
from surrogates.search.history import History
from surrogates.search.model_free import MAX_LOW_DIMENSION, rank_corners, suggest_points
from surrogates.search.optimization import (
    INITIAL_SAMPLE_COUNT,
    MAX_GENERATIONS,
    evaluate_points,
    evolve_population,
    score_points,
    search_globally,
    search_with_paper_method,
)
from surrogates.search.proposer_policy import ProposerPolicy
from surrogates.search.surrogate_objective import (
    NoveltyObjective,
    SurrogateObjective,
    build_search_grid,
)
from surrogates.structure import Structure

MAX_TRAINING_TRACES = {"paper": 5, "nha": 8}
MAX_RESTART_ERROR = 0.2  # The search restarts only on a model with a lower relative error.
MAX_MEMBER_COUNT = 3
MAX_MEMBER_RANK_RATIO = 4  # A model whose rank exceeds the first by more joins no ensemble.
MAX_RANK_RATIO = 8  # A model whose rank exceeds the best by a larger factor never proposes.


class SurrogateSearch:
    """A strategy that proposes the inputs with the lowest robustness on a learned automaton.

    ``paper`` follows Kötz and Åkesson, "Learning Neural Hybrid Surrogates for Gradient-Based
    Falsification". ``nha`` adds an evolutionary search, an ensemble and model-free rounds.
    ``automaton`` is the current model, or None before the first is learned.
    """

    def __init__(
        self,
        task: Task,
        method: Method = "nha",
        structure: Structure | None = None,
        *,
        rng: np.random.Generator,
        report: Reporter = discard_report,
    ) -> None:
        self.task, self.method, self.rng, self.report = (
            task,
            method,
            rng,
            deduplicate_notices(report),
        )
        self.automaton: Automaton | None = None
        requirement_signals = set().union(
            *(formula.signals for formula in task.requirements.values())
        )
        self._learner = Learner(
            task.space.bounds,
            requirement_signals,
            method=method,
            structure=structure,
            rng=rng,
            declarations=task.declarations,
            report=self.report,
        )
        self._history = History(task)
        self._sampler = InputSampler(task.space, rng)
        self._models: list[CandidateModel] = []
        self._exact_objective: SurrogateObjective | None = None
        self._has_new_traces = False
        self._pending_proposals: dict[bytes, tuple[str, float | None]] = {}
        """By point bytes: the target requirement, and the prediction if the model proposed it."""
        self._attempt_counts: Counter[str] = Counter()
        self._policy = ProposerPolicy(is_low_dimensional=task.space.dimension <= MAX_LOW_DIMENSION)
        self._model_free_round_counter = count()

    def tell(self, observation: Observation) -> None:
        """Record a simulation result. Learning is deferred to ``ask``."""
        key = b"" if observation.point is None else observation.point.tobytes()
        requirement, predicted = self._pending_proposals.pop(key, ("", None))
        best = min(
            (value for _, value in self._history.get_ranked_points(requirement)), default=np.inf
        )
        entry = self._history.add_observation(observation)
        self._has_new_traces |= entry.trace is not None
        has_improved = entry.guidance.get(requirement, np.inf) < best - 0.03 * abs(best)
        if predicted is None:
            self._policy.record_model_free_result(has_improved)
        elif self.method == "nha":
            actual = observation.robustness.get(requirement, 0.0)
            if self._policy.record_model_result(has_improved, predicted, actual):
                self._report_notice(
                    "The automaton predicts poorly, so some inputs are chosen without it."
                )

    def ask(self, unresolved: Sequence[str], count: int) -> list[Proposal]:
        """Propose up to ``count`` points for the requirements named in ``unresolved``.

        Returns fewer if no novel point is found.
        """
        proposals = []
        # The matrices are small, and sums split among threads would differ between machines.
        with threadpool_limits(1), np.errstate(all="ignore"):
            for _ in range(count):
                if (proposal := self._propose_next(unresolved)) is not None:
                    self._history.reserve_point(proposal.point)
                    proposals.append(proposal)
        return proposals

    def predict(self, point: Floats) -> dict[str, float] | None:
        """Return the predicted robustness by requirement, or None if there is no automaton yet."""
        return (
            None
            if self._exact_objective is None
            else self._exact_objective.compute_robustness(point)
        )

    def _propose_next(self, unresolved: Sequence[str]) -> Proposal | None:
        min_attempt_count = min(self._attempt_counts[name] for name in unresolved)
        eligible_requirements = [
            name for name in unresolved if self._attempt_counts[name] <= min_attempt_count + 1
        ]
        if self._policy.start_round() and self._history.entries and self.task.space.dimension:
            try:
                if proposal := self._propose_with_model(eligible_requirements, unresolved):
                    return proposal
            except OSError:  # From ``report``, as on a full disk. The caller reports it.
                raise
            except MemoryError:
                self._report_notice(
                    "Learning failed for lack of memory, so some inputs use no model."
                )
                self._policy.record_learning_failure()
            except Exception as error:
                report_bug(self.report, error)
                self._policy.record_learning_failure()
        return self._propose_without_model(
            min(eligible_requirements, key=self._attempt_counts.__getitem__)
        )

    def _propose_with_model(
        self, eligible_requirements: Sequence[str], unresolved: Sequence[str]
    ) -> Proposal | None:
        if self._has_new_traces:
            self._has_new_traces = False
            self._update_models(unresolved if self.method == "nha" else ())
        if self._exact_objective is None:
            return None
        supported_requirements = [
            name for name in eligible_requirements if name in self._exact_objective.objectives
        ]
        if not supported_requirements:
            self._report_notice(
                "A requirement names a signal that the learner does not see, "
                "so it is searched without a model."
            )
            return None
        self.report("phase", text="Searching the automaton")
        if self.method == "paper":
            target = min(supported_requirements, key=self._attempt_counts.__getitem__)
            points = search_with_paper_method(
                self._exact_objective,
                target,
                self._history.points,
                self.rng,
                create_series_reporter(self.report, "search"),
            )
        else:
            target, points = self._search_model(supported_requirements, unresolved)
        return self._propose_first_novel(
            points, target, f"least robust for {target} on the automaton", True
        )

    def _update_models(self, priority_requirements: Sequence[str]) -> None:
        """Learn from the history, and move the model that the policy selects to index 0.

        Lower-ranked models are retrained too when the rotation reaches the second best.
        """
        traces, proposer_index = (
            self._history.select_training_traces(
                priority_requirements, MAX_TRAINING_TRACES[self.method]
            ),
            self._policy.proposer_index,
        )
        models = self._models = self._learner.update(traces, is_thorough=proposer_index == 1)
        if models:
            eligible_count = sum(model.rank <= MAX_RANK_RATIO * models[0].rank for model in models)
            models.insert(0, models.pop(proposer_index % max(eligible_count, 1)))
            self.automaton = models[0].automaton
            self._exact_objective = SurrogateObjective(self.task, self.automaton, self.task.time)

    def _search_model(
        self, eligible_requirements: Sequence[str], unresolved: Sequence[str]
    ) -> tuple[str, list[Floats]]:
        """Return the target requirement, and points for it in descending order of priority."""
        history, primary = self._history, self._learner.prepare_for_search(self._models[0])
        objective = self._build_objective(primary.automaton)
        best_points = [
            point
            for name in eligible_requirements
            for point, _ in history.get_ranked_points(name)[:3]
        ]

        def sample_points() -> list[Floats]:
            count = round(INITIAL_SAMPLE_COUNT * objective.effort)
            return [self._sampler.sample_point() for _ in range(count)]

        sampled_points = [*best_points, *sample_points()]
        points, values = evaluate_points(objective, sampled_points, eligible_requirements)
        # Among the least attempted, the easiest first: its trace is training data for the rest.
        column = min(
            range(len(eligible_requirements)),
            key=lambda j: (self._attempt_counts[eligible_requirements[j]], values[:, j].min()),
        )
        target, report_value = (
            eligible_requirements[column],
            create_series_reporter(self.report, "search"),
        )
        initial_points = list(map(ScoredPoint, points, values[:, column], strict=True))
        population = search_globally(objective, target, initial_points, self._sampler, report_value)
        is_exact = primary.has_structure and primary.score < SOLVED_ERROR
        is_trusted = (is_exact or self._policy.is_stalled) and not self._policy.should_explore
        seeks_modes = is_trusted and population[0].value >= 0
        if seeks_modes:
            novelty = NoveltyObjective(objective, primary.automaton, history.points)
            starts = [member.point for member in population] + sampled_points[:100]
            population = evolve_population(
                novelty,
                target,
                score_points(novelty, starts, target),
                self._sampler,
                report_value,
                MAX_GENERATIONS // 6,
            )
        # Restart: on an accurate model, the population may have converged to a local minimum.
        elif population[0].value >= 0 and primary.score < MAX_RESTART_ERROR:
            restart_points = score_points(objective, sample_points(), target)
            restart_population = search_globally(
                objective, target, restart_points, self._sampler, report_value
            )
            population = select_fittest([*population, *restart_population])
        slacks = [edge.slack for part in primary.automaton.components for edge in part.edges]
        if max([primary.score * (not is_exact), *slacks]) > EXACT_ERROR and not seeks_modes:
            starts = [member.point for member in [*population, *select_fittest(initial_points)]]
            population = self._search_ensemble(
                objective, target, population, [*best_points, *starts]
            )
        other_requirements = [
            name for name in unresolved if name != target and name in objective.objectives
        ]

        def compute_priority(member: ScoredPoint) -> float:
            """Return a sort key that is lower if a point also violates other requirements."""
            other_violation_count = (
                np.sum(np.less(objective.compute_guidance(member.point, other_requirements), 0))
                if other_requirements
                else 0
            )
            return float(member.value + 0.3 * min(member.value, 0) * other_violation_count)

        points = np.array([member.point for member in sorted(population, key=compute_priority)])
        return target, list(
            points if population[0].value < 0 else self._perturb_plateau_points(points, target)
        )

    def _search_ensemble(
        self,
        objective: SurrogateObjective,
        target: str,
        population: list[ScoredPoint],
        starts: list[Floats],
    ) -> list[ScoredPoint]:
        """Continue the search on the first model, which gave ``population``, on its ensemble."""
        primary, report_value = self._models[0], create_series_reporter(self.report, "search")
        members, weights = [objective], [1 / primary.rank]
        for model in self._models[1:MAX_MEMBER_COUNT]:
            if model.rank < MAX_MEMBER_RANK_RATIO * primary.rank:
                member = self._build_objective(self._learner.prepare_for_search(model).automaton)
                if target in member.objectives:
                    members.append(member)
                    weights.append(1 / model.rank)

        def evolve_points(ensemble: Ensemble, generation_count: int) -> list[ScoredPoint]:
            scored = score_points(
                ensemble, [*(member.point for member in population), *starts], target
            )
            return evolve_population(
                ensemble, target, scored, self._sampler, report_value, generation_count
            )

        if len(members) > 1:
            population = evolve_points(Ensemble(members, weights), MAX_GENERATIONS // 3)
        # Without a predicted violation, every second round explores where the model is uncertain.
        if population[0].value < 0 or self._policy.should_explore:
            variants = map(
                self._build_objective, self._learner.sample_variants(primary, VARIANT_PAIR_COUNT)
            )
            ensemble = Ensemble(members, weights, list(variants), population[0].value < 0)
            population = evolve_points(ensemble, MAX_GENERATIONS // 8)
        return population

    def _perturb_plateau_points(self, points: Floats, target: str) -> Floats:
        """Usually move ``points`` slightly inwards if the robustness for ``target`` has repeated.

        Values at the bounds of a range recur between inputs, and so give identical results.
        """
        if not self._history.has_repeated_robustness(target) or self.rng.random() < 0.25:
            return points
        return np.asarray(points + np.sign(0.5 - points) * self.rng.uniform(0, 0.06, points.shape))

    def _build_objective(self, automaton: Automaton) -> SurrogateObjective:
        time = build_search_grid(self.task, self._models[0].automaton.step)
        return SurrogateObjective(
            self.task, automaton, time, self._history.scales, self._history.discrete
        )

    def _propose_without_model(self, target: str) -> Proposal | None:
        sampler = self._sampler
        uniform_points = (self.rng.random(sampler.dimension) for _ in range(2000))
        if self.method == "paper" or not sampler.dimension:
            return self._propose_first_novel(uniform_points, target, "uniform random", False)
        if not self._history.entries:
            designs = (sampler.sample_initial_point() for _ in range(20))
            return self._propose_first_novel(
                chain(designs, uniform_points), "", "covers the ranges, to learn from", False
            )
        ranked_points = self._history.get_ranked_points(target)
        points = np.array(
            suggest_points(ranked_points, sampler, next(self._model_free_round_counter))
        )
        return self._propose_first_novel(
            chain(
                rank_corners(ranked_points, sampler),
                self._perturb_plateau_points(points, target),
                uniform_points,
            ),
            target,
            f"model-free search on {target}",
            False,
        )

    def _propose_first_novel(
        self, points: Iterable[Floats], target: str, reason: str, is_model_based: bool
    ) -> Proposal | None:
        repaired: Iterator[Floats | None] = map(self.task.space.repair_point, points)
        point = next((p for p in repaired if p is not None and self._history.is_novel(p)), None)
        if point is None:
            return None
        predicted = self.predict(point) or {}
        self._pending_proposals[point.tobytes()] = (
            target,
            predicted[target] if is_model_based else None,
        )
        self._attempt_counts[target] += 1
        return Proposal(point=point, reason=reason, predicted=predicted)

    def _report_notice(self, text: str) -> None:
        self.report("notice", text=text)
