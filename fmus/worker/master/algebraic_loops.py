"""Runs a sequence of transfers, and solves its algebraic loops by a damped Newton method.

The inverse Jacobian is reused while it converges quickly. The first iteration is a fixed-point
step, which is exact where an FMU declares no dependencies and the loop is only apparent.
"""

import math

from fmus.worker.kernels.fmi import DISCARD
from fmus.worker.kernels.native import (
    Pointer,
    Record,
    cast_doubles,
    cast_record,
    copy_values,
    jit_kernel,
)
from fmus.worker.master.records import (
    LOOP,
    LOOP_FAILURE,
    LOOP_ROWS,
    deactivate_part,
    get_link,
    get_transfer,
)
from fmus.worker.master.transfers import evaluate_link, run_transfer

# Rows of a loop's work array. The Jacobian and its inverse follow.
_POINT, _RESIDUAL, _TRIAL_RESIDUAL, _STEP, _SCALE, _MAGNITUDE = range(LOOP_ROWS)
_TOLERANCE = 1e-13
_NOISE_TOLERANCE = 1e-6
"""A relative residual that no step reduces is accepted below this, as an FMU's own solver and
single precision allow no better."""
_PERTURBATION = 1e-6
_MAX_ITERATIONS, _MAX_HALVINGS = 100, 30


@jit_kernel
def run_transfers(master: Record, transfers: int, count: int) -> int:
    """Run ``count`` transfers. Returns the system status, DISCARD if a loop has no solution."""
    for index in range(count):
        transfer = get_transfer(transfers, index)
        status = (
            _solve_loop(master, transfer.loop) if transfer.loop else run_transfer(master, transfer)
        )
        if status:
            return status
    return deactivate_part(master)


@jit_kernel
def _get_row(loop: Record, row: int) -> Pointer:
    return cast_doubles(loop.work + 8 * row * loop.size)


@jit_kernel
def _evaluate_residual(master: Record, loop: Record, fraction: float, residual: Pointer) -> int:
    """Pass once around the loop, from the current point plus ``fraction`` of the step."""
    values, point, step = cast_doubles(master.values), _get_row(loop, _POINT), _get_row(loop, _STEP)
    for i in range(loop.size):
        values[get_link(loop.tears, i).target] = point[i] + (fraction * step[i] if fraction else 0)
    for index in range(loop.transfer_count):
        status = run_transfer(master, get_transfer(loop.transfers, index))
        if status:
            return status
    for i in range(loop.size):
        tear = get_link(loop.tears, i)
        residual[i] = evaluate_link(tear, values) - values[tear.target]
        if master.is_initializing and math.isnan(values[tear.source]):
            residual[i] = 0  # The source is an FMI 1 part that is not initialized yet.
    return 0


@jit_kernel
def _compute_norm(loop: Record, residual: Pointer) -> float:
    total, scale = 0.0, _get_row(loop, _SCALE)
    for i in range(loop.size):
        total += (residual[i] / scale[i]) ** 2
    return math.sqrt(total)


@jit_kernel
def _update_scale(loop: Record) -> None:
    """Scale each unknown by its largest magnitude so far, or by its residual if that is larger."""
    point, residual = _get_row(loop, _POINT), _get_row(loop, _RESIDUAL)
    scale, magnitude = _get_row(loop, _SCALE), _get_row(loop, _MAGNITUDE)
    largest = 0.0
    for i in range(loop.size):
        scale[i] = max(magnitude[i], abs(point[i]), abs(residual[i]))
        largest = max(largest, scale[i])
    for i in range(loop.size):
        if scale[i] <= 1e-12 * largest:
            scale[i] = largest if largest else 1.0


@jit_kernel
def _solve_loop(master: Record, address: int) -> int:
    loop, values = cast_record(address, LOOP), cast_doubles(master.values)
    point, step = _get_row(loop, _POINT), _get_row(loop, _STEP)
    residual, trial = _get_row(loop, _RESIDUAL), _get_row(loop, _TRIAL_RESIDUAL)
    for i in range(loop.size):
        point[i] = values[get_link(loop.tears, i).target]
    status = _evaluate_residual(master, loop, 0.0, residual)
    if status:
        return status
    is_jacobian_current, tolerance = False, _TOLERANCE
    for _ in range(_MAX_ITERATIONS):
        _update_scale(loop)
        norm = _compute_norm(loop, residual)
        if norm <= tolerance:
            magnitude = _get_row(loop, _MAGNITUDE)
            for i in range(loop.size):
                magnitude[i] = max(magnitude[i], abs(point[i]))
            return 0
        if tolerance == _NOISE_TOLERANCE or not math.isfinite(norm):
            break
        _compute_step(loop)
        fraction, trial_norm = 1.0, math.inf
        for _halving in range(_MAX_HALVINGS):
            status = _evaluate_residual(master, loop, fraction, trial)
            if status > DISCARD:
                return status
            trial_norm = math.inf if status else _compute_norm(loop, trial)
            if trial_norm < norm or not is_jacobian_current or norm < _NOISE_TOLERANCE:
                break
            fraction /= 2
        if trial_norm < norm:
            for i in range(loop.size):
                point[i] += fraction * step[i]
            copy_values(trial, residual, loop.size)
            if trial_norm < max(0.01 * norm, _TOLERANCE):
                is_jacobian_current = False
                continue
        elif is_jacobian_current:
            tolerance = _NOISE_TOLERANCE
        status = _update_inverse(master, loop) if tolerance == _TOLERANCE else 0
        if status:
            return status
        is_jacobian_current = True
        status = _evaluate_residual(master, loop, 0.0, residual)
        if status:
            return status
    deactivate_part(master)
    master.failure, master.failure_detail = LOOP_FAILURE, address
    return DISCARD


@jit_kernel
def _compute_step(loop: Record) -> None:
    residual, step = _get_row(loop, _RESIDUAL), _get_row(loop, _STEP)
    for i in range(loop.size):
        step[i] = 0.0 if loop.has_inverse else residual[i]
        inverse_row = _get_row(loop, LOOP_ROWS + loop.size + i)
        for j in range(loop.size * loop.has_inverse):
            step[i] -= inverse_row[j] * residual[j]


@jit_kernel
def _update_inverse(master: Record, loop: Record) -> int:
    """Invert a forward-difference Jacobian by Gauss-Jordan elimination, unless it is singular."""
    size, step, scale = loop.size, _get_row(loop, _STEP), _get_row(loop, _SCALE)
    residual, trial = _get_row(loop, _RESIDUAL), _get_row(loop, _TRIAL_RESIDUAL)
    matrix, inverse = _get_row(loop, LOOP_ROWS), _get_row(loop, LOOP_ROWS + size)
    loop.has_inverse = False
    for j in range(size):
        for i in range(size):
            step[i] = _PERTURBATION * scale[j] * (i == j)
        status = _evaluate_residual(master, loop, 1.0, trial)
        if status:
            return status
        for i in range(size):  # Scaled, so that pivots are comparable.
            matrix[i * size + j] = (trial[i] - residual[i]) / (_PERTURBATION * scale[i])
            inverse[i * size + j] = (i == j) / scale[i]
    for j in range(size):
        pivot_row = j
        for i in range(j, size):
            if abs(matrix[i * size + j]) > abs(matrix[pivot_row * size + j]):
                pivot_row = i
        pivot = matrix[pivot_row * size + j]
        if not 1e-8 < abs(pivot) < math.inf:
            return 0
        for k in range(size):
            first, second = j * size + k, pivot_row * size + k
            matrix[second], matrix[first] = matrix[first], matrix[second] / pivot
            inverse[second], inverse[first] = inverse[first], inverse[second] / pivot
        for i in range(size):
            factor = matrix[i * size + j] * (i != j)
            for k in range(size):
                matrix[i * size + k] -= factor * matrix[j * size + k]
                inverse[i * size + k] -= factor * inverse[j * size + k]
    for i in range(size):
        for k in range(size):
            inverse[i * size + k] *= scale[i]
    loop.has_inverse = True
    return 0
