"""The entries of a run's journal, one JSON line each. Field names are stored keys."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from harness.dataset.findings import ModeCoverage, SearchEvidence, ViolationCauses
from harness.formatting import format_count
from specs.stl.symbols import ModelSymbols

if TYPE_CHECKING:
    from specs.stl.formula import Formula

type StopReason = Literal[
    "all falsified",
    "budget spent",
    "input space spent",
    "nothing simpler found",
    "explained",
    "repaired",
    "no better values found",
    "time limit",
    "no simulation succeeds",
    "stopped",
    "interrupted",
    "error",
]


MAX_SETTINGS_VALUES = 5000
"""A ``Settings`` entry describes this many of a model's parameters and start values."""


class _Entry(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    at: float = 0.0
    """Wall-clock seconds since the run started."""


class Started(_Entry):
    """The first entry: the problem and the options of the run."""

    kind: Literal["started"] = "started"
    problem: str
    model: str
    model_hash: str
    stop_time: float
    inputs: list[str]
    outputs: list[str]
    requirements: dict[str, str]
    definitions: dict[str, float | str] = {}
    method: str
    observe: str
    seed: int
    budget: int
    """In simulations. 0 if the run has ``budget_seconds``."""
    budget_seconds: float | None = None
    fingerprint: str = ""
    """Equal for two runs if the later one may continue the earlier."""
    source: str | None = None
    """The problem file's absolute path, or the name of a bundled problem."""
    symbols: ModelSymbols | None = None
    """What the model declares about the names in ``requirements``."""


class ProblemChanged(_Entry):
    """The run continues on a variant of its problem, whose results replace the earlier ones."""

    kind: Literal["problem changed"] = "problem changed"
    requirements: dict[str, str]
    definitions: dict[str, float | str]
    symbols: ModelSymbols


class Settings(_Entry):
    """The rest of the problem, and what its model declares. Release 0.1 wrote none."""

    kind: Literal["settings"] = "settings"
    keys: dict[str, str]
    """The problem file but for requirements and definitions: JSON text by dotted key."""
    parameters: dict[str, float]
    start_values: dict[str, float]
    """The model's own values of its parameters, and of the other variables that can be set."""
    fixed_parameters: dict[str, float]
    searched_parameters: list[str]
    symbols: ModelSymbols
    """Of all signals that a record may hold."""


class Evidence(_Entry):
    """The stored records whose inputs the problem admits, and on which the results also rest."""

    kind: Literal["evidence"] = "evidence"
    records: list[str]


class Phase(_Entry):
    """The run entered the activity that ``text`` describes."""

    kind: Literal["phase"] = "phase"
    text: str


class Notice(_Entry):
    """A warning for the user."""

    kind: Literal["notice"] = "notice"
    text: str


class Progress(_Entry):
    """The training loss, or the optimiser's best value. At most 20 a second are kept."""

    kind: Literal["loss", "search"]
    step: int
    value: float


class Learned(_Entry):
    """An automaton was saved under ``number``."""

    kind: Literal["learned"] = "learned"
    number: int
    errors: dict[str, float] = {}
    text: str = ""


class Simulated(_Entry):
    """One start of the FMU. Its record was stored before this was written."""

    kind: Literal["simulated"] = "simulated"
    number: int
    """The run's count of simulations, which a successful confirmation does not increment."""
    record: str
    purpose: Literal["search", "regression", "confirmation", "refutation"] = "search"
    """A refutation is a confirmation that did not reproduce the violation."""
    reason: str = ""
    status: str = "ok"
    message: str = ""
    failed: bool = False
    seconds: float = 0.0
    robustness: dict[str, float] = {}
    margins: dict[str, float] = {}
    time_margins: dict[str, float] = {}
    """By requirement, as in ``RequirementResult``."""
    violated: list[str] = []
    predicted: dict[str, float] = {}
    automaton: int | None = None
    """The number of the automaton that proposed the input."""
    replay: list[str] = []
    """For a failed simulation, the command that repeats it."""


class Unstored(_Entry):
    """Simulations that improved no result left no record. The fields are totals of the run."""

    kind: Literal["unstored"] = "unstored"
    simulations: int
    failed: int
    """Both include the stored simulations."""
    count: int
    seconds: float
    """The number and the wall time of those without a record."""


class Abandoned(_Entry):
    """A start of the model was aborted, as when the run ends early. It counts, with no record."""

    kind: Literal["abandoned"] = "abandoned"


class Reused(_Entry):
    """``count`` stored records were used instead of new simulations."""

    kind: Literal["reused"] = "reused"
    count: int
    failures: list[Simulated] = []
    """Stored simulations that failed on an input that is still admissible. Their number is 0."""


class RequirementResult(_Entry):
    """The result of one requirement. A later entry of the same name replaces an earlier one."""

    kind: Literal["standing"] = "standing"
    name: str
    verdict: Literal["falsified", "not falsified", "inconclusive"] = "not falsified"
    robustness: float | None = None
    margin: float | None = None
    """The consequent's worst robustness where the premise holds; inf if that is nowhere."""
    time_margin: float | None = None
    """A deadline less the longest response time, in seconds."""
    simulations: int = 0
    record: str | None = None
    """The confirmation of the counterexample, or else the closest simulation."""
    inputs: dict[str, Any] = {}
    parameters: dict[str, float] = {}
    explanation: str = ""
    counterexample: str | None = None
    """The path of the input as a CSV file."""
    replay: list[str] = []
    unconfirmed: bool = False
    """The least robust simulation violates, but the run ended before that could be confirmed."""
    regression: Literal["fixed", "remains"] | None = None
    """The outcome of replaying counterexamples from before a change."""
    vacuous: bool = False
    """A premise of the requirement held in no simulation."""
    inconclusive_reason: str = ""
    """If not empty, why the absence of a violation is no pass."""
    time: float | None = None
    """The time in seconds of the sample that determines the margin."""
    unit: str = ""
    """Of the margin, if the model declares the units of the compared signals."""
    evidence: SearchEvidence | None = None
    """Set at the end of a search that did not falsify the requirement."""
    causes: ViolationCauses | None = None
    """Set by ``explain``."""


class Coverage(_Entry):
    """What a search covered. Written at its end, unless it falsified every requirement."""

    kind: Literal["coverage"] = "coverage"
    searched: dict[str, str]
    """By variable, its range and shape in words."""
    assumptions: dict[str, str]
    record_count: int
    """The number of simulations in which modes and premises were counted."""
    modes: list[ModeCoverage]
    rollout_errors: dict[str, float]
    """The last automaton's relative error on held-out traces, by signal of a requirement."""


class Paused(_Entry):
    kind: Literal["paused"] = "paused"
    paused: bool


class Finished(_Entry):
    """The last entry. ``ending`` is the reason for stopping."""

    kind: Literal["finished"] = "finished"
    ending: StopReason
    message: str = ""


type Entry = (
    Started
    | ProblemChanged
    | Settings
    | Evidence
    | Phase
    | Notice
    | Progress
    | Learned
    | Unstored
    | Abandoned
    | Reused
    | Simulated
    | RequirementResult
    | Coverage
    | Paused
    | Finished
)
ENTRY_ADAPTER: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


@dataclass(kw_only=True)
class RunState:
    """The state that results from applying the entries so far."""

    started: Started | None = None
    settings: Settings | None = None
    evidence: list[str] = field(default_factory=list)
    phase: str = ""
    paused: bool = False
    seconds: float = 0.0
    paused_seconds: float = 0.0
    """The length of the pauses that have ended."""
    reused: int = 0
    simulations: int = 0
    confirmations: int = 0
    failed: int = 0
    unstored: int = 0
    unstored_seconds: float = 0.0
    simulated: list[Simulated] = field(default_factory=list)
    superseded: list[Simulated] = field(default_factory=list)
    """The simulations before the last ``ProblemChanged``, evaluated on other problems."""
    failures: list[Simulated] = field(default_factory=list)
    """The failures among reused records, followed by those of this run."""
    standings: dict[str, RequirementResult] = field(default_factory=dict)
    coverage: Coverage | None = None
    automata: list[Learned] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    progress: dict[str, list[Progress]] = field(default_factory=lambda: {"loss": [], "search": []})
    """The latest curve of each kind. A ``step`` that does not increase starts a new curve."""
    finished: Finished | None = None

    def apply_entry(self, entry: Entry) -> None:
        """Update the state with the next ``entry`` of the journal."""
        self.paused_seconds += entry.at - self.seconds if self.paused else 0.0
        self.seconds = entry.at
        match entry:
            case Started():
                self.started = entry
                self.standings = {name: RequirementResult(name=name) for name in entry.requirements}
            case ProblemChanged() if self.started:
                changes = {"requirements", "definitions", "symbols"}
                self.started = self.started.model_copy(
                    update={key: getattr(entry, key) for key in changes}
                )
                self.standings = {name: RequirementResult(name=name) for name in entry.requirements}
                self.superseded += self.simulated
                self.coverage = None
                self.simulated, self.evidence, self.failures = [], [], []
            case Settings():
                self.settings = entry
            case Evidence():
                self.evidence = entry.records
            case Phase():
                self.phase = entry.text
            case Notice():
                self.notices.append(entry.text)
            case Progress():
                curve = self.progress[entry.kind]
                if curve and entry.step <= curve[-1].step:
                    curve.clear()
                curve.append(entry)
            case Learned():
                self.automata.append(entry)
            case Reused():
                self.reused = entry.count
                self.failures += entry.failures
            case Unstored():
                self.simulations, self.failed = entry.simulations, entry.failed
                self.unstored, self.unstored_seconds = entry.count, entry.seconds
            case Abandoned():
                self.simulations += 1
            case Simulated():
                self.simulated.append(entry)
                self.simulations = entry.number
                self.confirmations += entry.purpose == "confirmation"
                if entry.failed:
                    self.failed += 1
                    self.failures.append(entry)
            case RequirementResult():
                self.standings[entry.name] = entry
            case Coverage():
                self.coverage = entry
            case Paused():
                self.paused = entry.paused
            case Finished():
                self.finished = entry

    def format_budget_use(self) -> str:
        """Return the simulations so far, and how much of the budget the run has used."""
        if self.started is None:
            return ""
        if (limit := self.started.budget_seconds) is None:
            return f"{self.simulations} of {self.started.budget} simulations"
        seconds = min(self.seconds - self.paused_seconds, limit)
        simulations = format_count(self.simulations, "simulation")
        return f"{simulations}, {round(seconds, 1):g} of {round(limit, 1):g} s"

    def get_budget_fraction(self) -> float:
        """Return the part of the budget that the run has used, from 0 to 1."""
        if self.started is None:
            return 0.0
        if limit := self.started.budget_seconds:
            return min(1.0, (self.seconds - self.paused_seconds) / limit)
        return min(1.0, self.simulations / max(self.started.budget, 1))

    def parse_requirement(self, requirement: str) -> Formula:
        """Parse the requirement of that name, with the names of the ``Started`` entry."""
        from specs import parse

        assert self.started is not None
        return parse(
            self.started.requirements[requirement], self.started.definitions, self.started.symbols
        )

    def get_symbols(self) -> ModelSymbols | None:
        """Return the symbols for a new formula, which may name more than the requirements do."""
        if (settings := self.settings) is None:
            return self.started.symbols if self.started else None
        parameters = settings.symbols.parameters | settings.parameters | settings.fixed_parameters
        for name in settings.searched_parameters:
            parameters.pop(name, None)
        return replace(settings.symbols, parameters=parameters)
