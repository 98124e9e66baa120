"""Orders signals by their relevance to the requirements, so that a large plant can be reduced."""

from collections.abc import Collection

import numpy as np

from surrogates.data.training_data import TrainingData

MAX_PARENT_COUNT = 4
MAX_SAMPLE_COUNT = 1500


def select_signals(data: TrainingData, needed: Collection[str], max_count: int) -> list[str]:
    """Return the ``needed`` signals, and their ancestors, nearest first, up to ``max_count``.

    A signal's parents are those that best explain its rate, by orthogonal least squares. Unrelated
    signals fill the rest, except those that repeat another one in other units.
    """
    names = [*data.signals, *data.inputs]
    samples = np.flatnonzero(~data.jumps)[:: 1 + len(data.time) // MAX_SAMPLE_COUNT]
    table = np.array([data.columns[name][samples] for name in names])
    table -= table.mean(axis=1, keepdims=True)
    table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
    selected = [i for i, name in enumerate(data.signals) if name in needed]

    def add_signal(index: int) -> None:
        is_repeat = np.abs(table[selected] @ table[index]).max(initial=0) > 1 - 1e-9
        if index < len(data.signals) and index not in selected and not is_repeat:
            selected.append(index)

    for index in selected:  # It grows, breadth first.
        if len(selected) >= max_count:
            break
        column, candidates = data.columns[names[index]], table.copy()
        residual = column[samples] - column[samples - 1]
        residual -= residual.mean()
        for parent in [index, *[None] * MAX_PARENT_COUNT]:
            norms = np.linalg.norm(candidates, axis=1) + 1e-7
            gains = (candidates @ residual / norms) ** 2
            if parent is None:
                if not gains.max() > 0.05 * residual @ residual:
                    break
                add_signal(parent := int(gains.argmax()))
            axis = candidates[parent] / norms[parent]
            residual -= axis * (axis @ residual)
            candidates -= np.outer(candidates @ axis, axis)
    for index in range(len(data.signals)):
        if len(selected) < max_count:
            add_signal(index)
    return [names[i] for i in selected[: max(max_count, len(set(needed) & set(data.signals)))]]
