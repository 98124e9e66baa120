"""Validates a stimulus against the model and converts it to a table for the compiled loops."""

from dataclasses import dataclass

import numpy as np

from fmus.loading.model_types import MODEL_EXCHANGE, Model
from fmus.loading.variables import Variable, validate_values
from fmus.protocol.settings import Plan
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform
from specs.trace import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class InputTable:
    """In segment k, the inputs are ``knot_values[k] + slopes[k] * (time - knots[k])``."""

    knots: Floats
    """[segment + 1] times in seconds. The first is 0 and the last is infinity."""
    knot_values: Floats
    """[segment, input], in the order of ``Plan.inputs``."""
    slopes: Floats
    """[segment, input], per second."""
    jumps: Floats
    """[segment]: 1 if an input is discontinuous at the knot, 0 if only slopes change."""
    parameters: dict[str, float]

    def find_probe_values(self, stop_time: float) -> Floats | None:
        """Return the [input] values in which most inputs differ from their initial values.
        They serve to detect direct feedthrough. None if all inputs are constant."""
        durations = np.diff(np.minimum(self.knots, stop_time))
        later_values = self.knot_values + self.slopes * durations[:, None] / 2
        change_counts = (later_values != self.knot_values[0]).sum(axis=1)
        return later_values[change_counts.argmax()] if change_counts.any() else None


def build_input_table(model: Model, plan: Plan, stimulus: Stimulus) -> InputTable:
    """Merge the waveforms of ``stimulus`` into one table. Omitted inputs keep their start values.

    Raises UsageError for an unknown name, or a value or ramp that the variable's type forbids.
    """
    for name, value in stimulus.parameters.items():
        validate_values(model.get_parameter(name), np.array([value], dtype=float))
    for name, waveform in stimulus.inputs.items():
        _validate_waveform(model.get_input(name), waveform, plan)

    times = np.concatenate([[0.0], *(waveform.times for waveform in stimulus.inputs.values())])
    knots = np.unique(times[(times >= 0) & (times <= plan.time[-1] * (1 + 1e-12))])
    knot_values = np.zeros((len(knots), len(plan.inputs)))
    slopes = np.zeros_like(knot_values)
    jumps = np.zeros(len(knots), dtype=bool)
    for column, variable in enumerate(plan.inputs):
        if variable.name in stimulus.inputs:
            knot_values[:, column], slopes[:, column], steps = _sample_waveform(
                stimulus.inputs[variable.name], knots
            )
            jumps |= steps
        else:
            knot_values[:, column] = variable.start or 0.0
    required_mask = jumps | np.append(True, (slopes[1:] != slopes[:-1]).any(axis=1))
    return InputTable(
        knots=np.append(knots[required_mask], np.inf),
        knot_values=knot_values[required_mask],
        slopes=slopes[required_mask],
        jumps=jumps[required_mask].astype(float),
        parameters={name: float(value) for name, value in stimulus.parameters.items()},
    )


def _sample_waveform(waveform: Waveform, knots: Floats) -> tuple[Floats, Floats, np.ndarray]:
    """Return the value and right-hand slope at each knot, and whether it is a discontinuity."""
    times, values = np.asarray(waveform.times, float), np.asarray(waveform.values, float)
    next_index = np.searchsorted(times, knots, side="right")
    previous_index = np.maximum(next_index - 1, 0)
    if not waveform.linear:
        knot_values = values[previous_index]
        jumps = np.append(False, knot_values[1:] != knot_values[:-1])
        return knot_values, np.zeros_like(knot_values), jumps
    next_index = np.minimum(next_index, len(times) - 1)
    width = times[next_index] - times[previous_index]
    slopes = (values[next_index] - values[previous_index]) / np.where(width > 0, width, np.inf)
    first_index = np.minimum(np.searchsorted(times, knots), previous_index)
    return (
        values[previous_index] + slopes * (knots - times[previous_index]),
        slopes,
        values[first_index] != values[previous_index],
    )


def _validate_waveform(variable: Variable, waveform: Waveform, plan: Plan) -> None:
    times, values = np.asarray(waveform.times), np.asarray(waveform.values, float)
    is_ordered = np.isfinite(times).all() and (times[1:] >= times[:-1]).all()
    if not (is_ordered and 0 < len(times) == len(values)):
        raise UsageError(
            f"The input {variable.name!r} needs one value for each of its ascending times."
        )
    validate_values(variable, values)
    has_ramps = waveform.linear and ((np.diff(times) > 0) & (np.diff(values) != 0)).any()
    is_discrete = variable.variability != "continuous" and plan.interface == MODEL_EXCHANGE
    if has_ramps and (is_discrete or variable.type != "real"):
        raise UsageError(
            f"The input {variable.name!r} is discrete and cannot ramp. Make it piecewise constant."
        )
