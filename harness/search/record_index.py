"""Classifies a dataset's records by their use for one problem, from their headers."""

from collections import Counter

from fmus.protocol.outcome import Status
from harness.dataset.records import OK, SIMULATOR_REVISION, Header
from harness.dataset.store import DirectoryDataset
from harness.problem.problem import Problem


class RecordIndex:
    """Each list holds record ids, oldest first."""

    def __init__(self, dataset: DirectoryDataset, problem: Problem) -> None:
        self.evidence: list[str] = []
        """Simulated with the current model and settings. Used if their input is admissible."""
        self.training: list[str] = []
        """Records of the same plant on another time grid, and imported logs."""
        self.confirmations: dict[str, str] = {}
        """By the id of the record that they confirm or refute."""
        self.outdated_confirmations: list[str] = []
        """No evidence any more, but their inputs may be counterexamples again."""
        self.inconclusive: list[str] = []
        """Failures that the machine or an earlier simulator may have caused."""
        self.exclusion_reasons: Counter[str] = Counter()
        self._problem = problem
        self._dataset = dataset
        self._run_has_same_problem: dict[str | None, bool] = {None: False}
        for header in dataset.read_headers():
            if self.is_related(header.model.name, header.model.hash, header.run):
                self._add_header(header)

    def is_related(self, model_name: str, model_hash: str, run_id: str | None) -> bool:
        """Whether this is a version of the problem's model, which may have been renamed since."""
        problem = self._problem
        if (
            model_name == problem.simulation_config.name
            or model_hash == problem.simulation_config.hash
        ):
            return True
        if run_id not in self._run_has_same_problem:
            started = self._dataset.read_start_entry(str(run_id))
            self._run_has_same_problem[run_id] = bool(started and started.problem == problem.name)
        return self._run_has_same_problem[run_id]

    def _add_header(self, header: Header) -> None:
        if header.source == "import":
            has_same_inputs = set(header.inputs) == set(self._problem.space.input_names)
            if has_same_inputs and not self._find_changed_parameters(header):
                self.training.append(header.id)
            return
        is_current = header.simulator_revision >= SIMULATOR_REVISION
        is_inconclusive = header.status == Status.TIMED_OUT or not (
            is_current or header.status in (OK, Status.TERMINATED)
        )
        reason = self._find_exclusion_reason(header)
        if header.confirms:
            if reason or is_inconclusive or not is_current:
                self.outdated_confirmations.append(header.id)
            else:
                self.confirmations[header.confirms] = header.id
        elif reason:
            self.exclusion_reasons[reason] += 1
            if reason == _OTHER_TIME_GRID and header.status == OK:
                self.training.append(header.id)
        elif is_inconclusive:
            self.inconclusive.append(header.id)
            self.exclusion_reasons["a timeout, or a failure under an earlier release"] += 1
        else:
            self.evidence.append(header.id)

    def _find_exclusion_reason(self, header: Header) -> str | None:
        stored, current = header.model, self._problem.simulation_config
        if stored.hash != current.hash:
            return "another version of the model"
        if stored.interface != current.interface:
            return "another interface"
        if names := self._find_changed_parameters(header):
            return f"another value of {', '.join(names[:3])}"
        if (stored.stop_time, stored.sample_interval) != (
            current.stop_time,
            current.sample_interval,
        ):
            return _OTHER_TIME_GRID
        # An output that is not finite ends a simulation, unless it is ignored.
        newly_checked = set(stored.ignored) - set(current.ignored)
        if newly_checked or (header.status != OK and set(stored.ignored) != set(current.ignored)):
            return "other ignored outputs"
        return None

    def _find_changed_parameters(self, header: Header) -> list[str]:
        space, changed_names = self._problem.space, []
        for name in sorted({*header.parameters, *space.parameter_names} - {*space.value_slices}):
            start = self._problem.get_start_value(name)
            current = space.bounds[name][0] if name in space.bounds else start
            if header.parameters.get(name, start) != current:
                changed_names.append(name)
        return changed_names


_OTHER_TIME_GRID = "another stop_time or sample_interval"
