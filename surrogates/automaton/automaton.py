"""A hybrid automaton that can be rolled out, printed and stored."""

import html
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from specs.stimulus import Stimulus
from specs.trace import Floats, Trace
from surrogates.automaton.definition import AutomatonDefinition
from surrogates.automaton.formatting import format_automaton
from surrogates.automaton.functions import build_constant_row, format_start_name

if TYPE_CHECKING:
    from surrogates.automaton.rollout import AutomatonSimulator


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    """The result of a rollout: the inputs, states and readouts, and the active modes."""

    trace: Trace
    modes: NDArray[np.int32]
    """The index of the active mode, as [time, component]."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Automaton(AutomatonDefinition):
    """A learned surrogate of the plant. ``str`` formats its equations."""

    @cached_property
    def simulator(self) -> AutomatonSimulator:
        """The compiled form of this automaton, assembled on first use."""
        from surrogates.automaton.rollout import AutomatonSimulator  # Loads numba.

        return AutomatonSimulator(self)

    def predict(self, stimulus: Stimulus, time: Floats) -> Prediction:
        """Roll out under ``stimulus``, sampled at the ascending ``time`` in seconds."""
        columns = {name: np.full(len(time), value) for name, value in stimulus.parameters.items()}
        columns |= {format_start_name(name): column for name, column in columns.items()}
        columns |= {name: waveform.evaluate_at(time) for name, waveform in stimulus.inputs.items()}
        return self.predict_from_signals({"time": time, **columns})

    def predict_from_signals(self, columns: Mapping[str, Floats]) -> Prediction:
        """Roll out under sampled inputs, such as those of a trace.

        ``columns`` holds one array [time] for ``time`` and for each name in ``inputs``. Other
        entries are ignored.
        """
        names = (*self.inputs, *self.states, *self.readouts)
        time = np.ascontiguousarray(columns["time"], dtype=float)
        inputs = np.empty((len(time), len(self.inputs)))
        for column, name in enumerate(self.inputs):
            inputs[:, column] = columns[name]
        rollout = self.simulator.run(time, inputs, names)
        signals = dict(zip(names, np.ascontiguousarray(rollout.signals.T), strict=True))
        return Prediction(trace=Trace(time=time, signals=signals), modes=rollout.get_modes())

    def replace_start(self, values: Mapping[str, float]) -> Automaton:
        """Return the automaton with those of its states that ``values`` names starting there."""
        components = []
        for component in self.components:
            rows = {n: build_constant_row(values[n]) for n in component.states if n in values}
            initial = replace(component.initial, rows={**component.initial.rows, **rows})
            components.append(replace(component, initial=initial))
        return replace(self, components=tuple(components))

    def __repr__(self) -> str:
        mode_counts = [len(component.modes) for component in self.components]
        return f"<Automaton: {len(self.states)} states, modes per component {mode_counts}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def __str__(self) -> str:
        return format_automaton(self)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Serialize to named arrays.

        The entry ``structure`` is UTF-8 JSON, in which ``{"array": key}`` refers to another entry.
        """
        arrays: dict[str, NDArray[Any]] = {}

        def extract_array(array: Floats) -> dict[str, str]:
            key = f"array{len(arrays)}"
            arrays[key] = array
            return {"array": key}

        text = json.dumps(asdict(self), default=extract_array)
        return {"structure": np.frombuffer(text.encode(), dtype=np.uint8), **arrays}

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Automaton:
        """Deserialize the result of ``to_arrays``. A missing field takes its default."""

        def restore_array(node: dict[str, Any]) -> Any:
            return np.array(arrays[key]) if isinstance(key := node.get("array"), str) else node

        fields = json.loads(arrays["structure"].tobytes(), object_hook=restore_array)
        adapter = TypeAdapter(list[Automaton], config=ConfigDict(arbitrary_types_allowed=True))
        return adapter.validate_python([fields])[0]
