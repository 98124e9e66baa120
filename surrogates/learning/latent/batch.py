"""Traces as standardised means over the steps of a fit. Means resist noise and aliasing."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from specs.stl.parser import parse_term
from specs.trace import Floats
from surrogates.automaton.functions import Row, build_constant_row, evaluate_term
from surrogates.data.training_data import TrainingData
from surrogates.learning.guards.edges import fit_initial_values
from surrogates.learning.sparse_regression import evaluate_row

type Scales = Mapping[str, tuple[float, float]]
"""By variable, its centre and spread."""

MAX_STEP_COUNT = 500
MAX_RESIDUAL_COUNT = 4000
MIN_INDEPENDENCE = 0.15


def format_known_name(signal: str) -> str:
    """Return the name of the input that holds the known part of a signal's derivative."""
    return f"known({signal})"


class Batch:
    """``inputs`` [trace, step, input] and ``measured`` [trace, step, signal], padded with zeros.

    A step takes ``step`` seconds. Residuals are means over blocks of ``stride`` steps, and ``mask``
    [trace, block, 1] is 0 where a trace has ended.
    """

    def __init__(
        self,
        data: TrainingData,
        signals: Sequence[str],
        input_names: Sequence[str],
        scales: Scales,
        step: float,
    ) -> None:
        self.data, self.signals, self.scales, self.step = data, list(signals), scales, step
        available = {"time", *data.bounds, *scales}
        self.known = {
            signal: data.known[signal]
            for signal in signals
            if signal in data.known and Row(known=data.known[signal]).reads <= available
        }
        self.variables = list(input_names)
        """The inputs that terms may read."""
        self.input_names = [*input_names, *map(format_known_name, self.known)]
        columns = {name: (data.columns[name] - c) / s for name, (c, s) in scales.items()}
        for signal, text in self.known.items():
            rate = evaluate_term(parse_term(text), data.columns)
            columns[format_known_name(signal)] = rate * step / scales[signal][1]
        size = round(step / data.interval)
        counts = np.array([(span.stop - span.start - 1) // size for span in data.spans])

        def average_steps(values: Sequence[Floats]) -> Floats:
            table = np.zeros((len(counts), counts.max(), len(values)))
            for trace, (start, count) in enumerate(zip(data.starts, counts, strict=True)):
                for i, column in enumerate(values):
                    table[trace, :count, i] = (
                        column[start:][: count * size].reshape(-1, size).mean(1)
                    )
            return table

        self.inputs = average_steps([columns[name] for name in self.input_names])
        self.measured = average_steps([(columns[s][1:] + columns[s][:-1]) / 2 for s in signals])
        table = self.measured.reshape(-1, len(signals))
        triangle = np.linalg.qr(np.c_[np.ones(len(table)), table], mode="r")
        residuals = np.abs(np.diag(triangle)[1:]) / (
            np.sqrt(len(table)) * table.std(axis=0) + 1e-12
        )
        self.parents = list(compress(signals, residuals > MIN_INDEPENDENCE))
        """The signals that others may read: those that are no linear function of earlier ones.

        The difference of two similar states would leak the measurements that they are drawn to.
        """
        stride = -(-counts.sum() * len(signals) // MAX_RESIDUAL_COUNT)
        self.stride = int(np.clip(stride, 1, max(counts.max() // 60, 1)))
        ends = self.stride * np.arange(1, counts.max() // self.stride + 1)
        self.mask = 1.0 * (ends <= counts[:, None])[..., None]
        self.initial_rows = dict(fit_initial_values(data, signals).rows)
        for signal in filter(data.follows_inputs, signals):
            self.initial_rows[signal] = build_constant_row(scales[signal][0])
        first = {name: column[data.starts] for name, column in data.columns.items()}
        self.starts = np.transpose(
            [
                (evaluate_row(row, first) - scales[s][0]) / scales[s][1]
                for s, row in self.initial_rows.items()
            ]
        )
        self.limits = np.array(
            [(np.array(data.estimate_limits(s)) - scales[s][0]) / scales[s][1] for s in signals]
        )

    @property
    def step_count(self) -> int:
        return int(self.inputs.shape[1])
