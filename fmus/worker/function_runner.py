"""Simulates a Python model in the worker process."""

import importlib
import os
import sys
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fmus.function import Function, FunctionModel
from fmus.pickling.modules import get_package_version, is_user_module
from fmus.protocol.messages import Job, JobResult, WorkerConfig
from fmus.protocol.outcome import Status
from fmus.protocol.sample_buffer import KIND, PROGRESS, SAMPLE, TIME, VALUES, SampleBuffer
from specs.errors import UsageError
from specs.trace import Floats


def _verify_installation(model: FunctionModel) -> None:
    """Raise ``UsageError`` unless this process has the versions that the identity covers."""
    if sys.version_info[:2] != model.python_version:
        version = ".".join(map(str, model.python_version))
        raise UsageError(f"the worker has Python {sys.version.split()[0]}. Use Python {version}.")
    for name, expected in model.package_versions.items():
        try:
            importlib.import_module(name)
            actual = get_package_version(name)
        except ImportError:
            actual = "none"
        if actual != expected:
            raise UsageError(
                f"it needs version {expected} of {name}, but the worker has {actual}. "
                "Install the same version for the client and every worker."
            )


class FunctionRunner:
    """Runs jobs for a ``FunctionModel``, with a new copy of the function for each."""

    def __init__(self, config: WorkerConfig, sample_buffer: SampleBuffer) -> None:
        assert isinstance(config.model, FunctionModel)
        self._model, self._plan, self._sample_buffer = config.model, config.plan, sample_buffer
        for key, value in self._model.environment.items():
            os.environ.pop(key, None)
            if value is not None:
                os.environ[key] = value
        _verify_installation(self._model)
        self._retained_modules = set(sys.modules)

    def prepare_model(self) -> None:
        """Load a new copy of the function. Raises UsageError if loading fails."""
        from fmus.pickling.pickler import load_pickled

        # The user's modules hold the state of the last simulation.
        new_modules = sys.modules.keys() - self._retained_modules
        user_modules = set(filter(is_user_module, new_modules))
        self._retained_modules |= new_modules - user_modules
        for name in user_modules:
            del sys.modules[name]
        try:
            self._function: Function = load_pickled(self._model.pickled)
        except Exception as error:  # Loading runs the user's code.
            raise UsageError(f"loading it raised {error!r}.") from error

    def run_job(self, job: Job) -> JobResult:
        """Call the function, and write its samples to the sample buffer."""
        plan, input_table, time = self._plan, job.input_table, self._plan.time
        # A step that rounding puts just after a sample applies at that sample.
        tolerance = 1e-12 * (time[-1] - time[0]) + 4 * np.spacing(np.abs(time))
        segment_indices = np.searchsorted(input_table.knots, time + tolerance, side="right") - 1
        elapsed = (time - input_table.knots[segment_indices])[:, None]
        input_values = (
            input_table.knot_values[segment_indices] + input_table.slopes[segment_indices] * elapsed
        )
        inputs = {v.name: input_values[:, i].copy() for i, v in enumerate(plan.inputs)}
        defaults = {
            name: self._model.get_variable(name).start or 0.0 for name in self._model.parameters
        }
        parameters = defaults | input_table.parameters
        try:
            signals = {**parameters, **self._function(time.copy(), inputs, dict(parameters))}
            columns = [
                self._get_output_column(signals, variable.name) for variable in plan.observed
            ]
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}({error})".split())
            return JobResult(Status.FAILED, f"the function raised {cause}")

        count = min(map(len, columns), default=len(time))
        rows = np.empty((count, VALUES + len(plan.columns)))
        rows[:, KIND], rows[:, TIME] = SAMPLE, time[:count]
        rows[:, VALUES:] = np.column_stack([input_values[:count], *(c[:count] for c in columns)])
        non_finite_indices = np.argwhere(~np.isfinite(rows))
        self._sample_buffer.append_rows(
            rows[: non_finite_indices[0, 0]] if len(non_finite_indices) else rows
        )
        if len(non_finite_indices):
            self._sample_buffer.header[PROGRESS] = time[non_finite_indices[0, 0]]
            return JobResult(
                Status.NON_FINITE,
                f"{plan.columns[non_finite_indices[0, 1] - VALUES].name} is not finite",
            )
        self._sample_buffer.header[PROGRESS] = time[max(count - 1, 0)]
        if count < len(time):
            return JobResult(Status.TERMINATED, "the function's outputs end")
        return JobResult(Status.OK)

    def _get_output_column(self, signals: Mapping[str, ArrayLike], name: str) -> Floats:
        if name not in signals:
            raise ValueError(f"its result lacks the output {name!r}")
        values, count = np.asarray(signals[name], dtype=float), len(self._plan.time)
        if values.ndim > 1 or values.size > count:
            raise ValueError(f"{name!r} has shape {values.shape}, but there are {count} samples")
        return values if values.ndim else np.full(count, values)
