"""Variables that depend on time: held between the ticks of a clock, delayed, or scheduled."""

from collections.abc import Sequence
from itertools import batched, pairwise

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import Row, Table
from surrogates.data.derivatives import subsample_evenly
from surrogates.data.training_data import TrainingData
from surrogates.learning.delays import Registers, build_shift_register, format_delay
from surrogates.learning.diagram.regression import TOLERANCE, Laws
from surrogates.learning.diagram.solver import Solver
from surrogates.learning.modes.discrete import compute_indicators

MAX_LAG_COUNT = 2  # In ticks.
MAX_LAGGED_COUNT = 30
MAX_KNOT_COUNT = 2500
MAX_DELAY_ERROR = 0.01  # Of the standard deviation.


def estimate_hold_period(data: TrainingData, name: str) -> float:
    """Return the period at whose events alone a variable changes, or 0 if there is none."""
    if data.events is None or name not in (events := data.events[1]).before:
        return 0.0
    before, after = events.before[name], events.after[name]
    tolerance, gaps = TOLERANCE * data.compute_spread(name), np.diff(_list_change_times(data, name))
    drifts = np.abs(before[1:] - after[:-1])[np.diff(events.time) > 0]
    if len(gaps := gaps[gaps > 0]) < 5 or np.any(drifts > tolerance):
        return 0.0
    if data.jumps[1:][np.diff(data.columns[name]) != 0].all():  # It only follows the inputs.
        return 0.0
    period = float(f"{gaps.min():.9g}")
    return period * np.allclose(gaps / period, np.round(gaps / period), 0, 1e-3)


def _list_change_times(data: TrainingData, name: str) -> Floats:
    assert data.events is not None
    events = data.events[1]
    changes = np.abs(events.after[name] - events.before[name])
    return events.time[changes > TOLERANCE * data.compute_spread(name)]


def add_held_part(data: TrainingData, name: str, parents: Sequence[str]) -> str:
    """Add to ``data`` what ``name`` has besides a linear law, if that changes only at events.

    That part is a held state which the plant hides. Returns its name, or "".
    """
    if data.events is None or not {name, *parents} <= data.events[1].before.keys():
        return ""
    indices, events = data.events
    is_smooth = ~data.jumps & ~np.isin(np.arange(len(data.time)), indices)
    steps = np.diff([data.columns[n] for n in (name, *parents)])[:, is_smooth[1:]]
    weights = np.r_[1, -np.linalg.lstsq(steps[1:].T, steps[0])[0]]
    if not np.linalg.norm(weights @ steps) < TOLERANCE * np.linalg.norm(steps[0]):
        return ""
    values, before, after = (
        weights @ np.array([side[n] for n in (name, *parents)])
        for side in (data.columns, events.before, events.after)
    )
    data.add_column(held := f"held({name})", values, before, after)
    return held


def solve_ticks(
    data: TrainingData, solver: Solver, held: Sequence[str], period: float
) -> tuple[Registers, Laws]:
    """Return the registers of the ``held`` variables, and the laws of their next values."""
    assert data.events is not None
    events = data.events[1]
    phase = _list_change_times(data, held[0])[0]
    is_tick = np.abs(((events.time - phase) / period + 0.5) % 1 - 0.5) < 1e-4
    columns = {name: events.before[name][is_tick] for name in held}
    # At a tick, the other variables still have their values from before it.
    names = [name for name in solver.list_independent(held) if name in events.after]
    columns |= {name: events.after[name][is_tick] for name in names}
    registers, roots = {name: (period, f"next({name})") for name in held}, list(columns)
    columns |= {registers[name][1]: events.after[name][is_tick] for name in held}
    columns["time"] = events.time[is_tick]
    is_late = columns["time"] > data.time[0] + (MAX_LAG_COUNT + 1.5) * period
    ticks = Solver({name: column[is_late] for name, column in columns.items()}, roots, solver.rng)
    for name in (name for name in names if name in solver.partitions):
        ticks.add_root(name, compute_indicators(name, ticks.columns[name]))
    ticks.solve_goals(ticks.unknown)
    # The plant may keep earlier values in variables that it hides; most likely of its outputs.
    roots = [name for name in (*held, *data.inputs, *data.signals) if name in roots]
    for group in batched(list(dict.fromkeys(roots))[:MAX_LAGGED_COUNT], 10, strict=False):
        for name in group if ticks.unknown else ():
            chain = [name, *(format_delay(name, (k + 1) * period) for k in range(MAX_LAG_COUNT))]
            for lag, (source, lagged) in enumerate(pairwise(chain), 1):
                registers[lagged], data.columns[lagged] = (period, source), data.columns[name]
                ticks.columns[lagged] = np.roll(columns[name], lag)[is_late]
                ticks.known.append(lagged)
        ticks.solve_goals(ticks.unknown)
    ticks.solve_goals(ticks.unknown, may_approximate=True)
    return registers, ticks.laws | {
        n: ticks.approximate_law(n, ticks.known)[0] for n in ticks.unknown
    }


def find_schedule(data: TrainingData, name: str) -> Row | None:
    """Return a table over time if the variable is the same in two or more traces."""
    *others, longest = sorted((data.columns[name][span] for span in data.spans), key=len)
    if not others or not all(
        np.allclose(v, longest[: len(v)], 0, 1e-6 * longest.std()) for v in others
    ):
        return None
    samples = subsample_evenly(np.arange(len(longest)), MAX_KNOT_COUNT)
    knots = data.time[0] + data.interval * samples
    return Row(table=Table(reads="time", knots=knots, values=longest[samples]))


def find_delay(data: TrainingData, variables: Sequence[str], target: str) -> Registers:
    """Return a shift register that ends in ``target``, if that is one of ``variables``, delayed."""
    from scipy.signal import correlate

    values = data.columns[target][data.spans[0]]
    table = np.array([data.columns[name][data.spans[0]] for name in variables])
    distances = np.abs(table.mean(axis=1) - values.mean()) + np.abs(
        table.std(axis=1) - values.std()
    )
    for index in np.argsort(distances)[:3]:
        name, source = variables[index], table[index]
        lag = int(correlate(np.diff(values), np.diff(source))[len(values) - 2 :].argmax())
        if not 1 < lag < len(values) / 3:
            continue
        shifts: Floats = lag + np.arange(-1.0, 2)
        matrix = np.transpose([np.roll(source, int(shift)) for shift in shifts])[lag + 1 :]
        weights = np.linalg.lstsq(matrix, values[lag + 1 :])[0]
        error = np.sqrt(np.mean((matrix @ weights - values[lag + 1 :]) ** 2))
        if error < MAX_DELAY_ERROR * values.std() and abs(weights.sum() - 1) < MAX_DELAY_ERROR:
            return build_shift_register(data, name, target, float(weights @ shifts) * data.interval)
    return {}
