"""The admissible inputs of a problem, which every strategy searches."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from specs.errors import UsageError
from specs.inputs.assumptions import AssumptionConstraints
from specs.inputs.unit_cube import UnitCube
from specs.stimulus import Stimulus
from specs.stl.symbols import ModelSymbols
from specs.trace import Floats


class InputSpace(UnitCube):
    """A unit cube whose points are admissible only if they satisfy the ``assumptions``.

    ``assumptions`` maps names to STL formulas, which may use ``definitions`` and ``symbols``.
    ``sample_interval`` is that of the simulations, in seconds. The other arguments are as for
    ``UnitCube``.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        assumptions: Mapping[str, str] | None = None,
        *,
        stop_time: float,
        definitions: Mapping[str, float | str] | None = None,
        symbols: ModelSymbols | None = None,
        base_directory: Path = Path(),
        integer_names: Collection[str] = (),
        units: Mapping[str, str] | None = None,
        sample_interval: float | None = None,
    ) -> None:
        super().__init__(
            inputs,
            parameters,
            stop_time=stop_time,
            base_directory=base_directory,
            integer_names=integer_names,
            units=units,
        )
        for name, channel in self.channels.items():
            if (sine := channel.entry.sine) and 2 * sine.frequency[1] * (sample_interval or 0) >= 1:
                raise UsageError(
                    f"inputs.{name}.sine: frequency reaches {sine.frequency[1]:g} Hz, which "
                    f"samples {sample_interval:g} s apart would alias. Set sample_interval to "
                    f"{0.05 / sine.frequency[1]:g} s, or lower frequency."
                )
        self._constraints = (
            AssumptionConstraints(self, assumptions, definitions, symbols, sample_interval)
            if assumptions
            else None
        )

    def encode_stimulus(self, stimulus: Stimulus) -> Floats | None:
        """Return the admissible point [dimension] that decodes to ``stimulus``, or None."""
        if {*stimulus.inputs, *stimulus.parameters} != set(self.names):
            return None
        point = self.fit_stimulus(stimulus)
        if not self.matches_stimulus(point, stimulus, self.names):
            return None
        return point if self._constraints is None or self._constraints.is_feasible(point) else None

    def repair_point(self, point: Floats) -> Floats | None:
        """Return an admissible point [dimension] near ``point``; an admissible one is unchanged."""
        point = self.project_point(point)
        return point if self._constraints is None else self._constraints.repair_point(point)
