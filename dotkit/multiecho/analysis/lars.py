"""Least-angle regression (LARS): the exact lasso path, on a Gram matrix shared by all voxels."""

import numpy as np

from dotkit.core.kernels import compiled

# The path stops when BIC exceeds its minimum by the cost of this many parameters.
_BIC_TOLERANCE = 8.0


@compiled
def solve_lasso_paths(
    gram: np.ndarray,
    correlations: np.ndarray,
    energy: np.ndarray,
    sample_count: np.ndarray,
    penalty: np.ndarray,
) -> np.ndarray:
    """Refit each row by least squares on the lasso support selected by BIC or by ``penalty``.

    A row of ``correlations`` is H'y, ``energy`` is the residual sum of squares of the null model,
    and ``sample_count`` is the n of BIC. A negative ``penalty`` selects by BIC.
    """
    fits = np.zeros(correlations.shape, np.float32)
    max_active = max(1, len(gram) // 2)
    factor = np.zeros((max_active, max_active))
    for row in range(len(fits)):
        initial_correlation = correlations[row]
        support = _trace_path(
            gram, initial_correlation, energy[row], sample_count[row], penalty[row], factor
        )
        for count in range(len(support)):
            _extend_cholesky(gram, support, count, factor)
        fits[row][support] = _solve_cholesky(factor, initial_correlation[support])
    return fits


@compiled
def _trace_path(
    gram: np.ndarray,
    initial_correlation: np.ndarray,
    energy: float,
    sample_count: float,
    penalty: float,
    factor: np.ndarray,
) -> np.ndarray:
    size, max_active = len(gram), len(factor)
    active, signs, values = (
        np.zeros(max_active, np.int64),
        np.zeros(max_active),
        np.zeros(max_active),
    )
    is_inactive, correlation, correlation_rate = (
        np.ones(size, np.bool_),
        initial_correlation.copy(),
        np.zeros(size),
    )
    entering = int(np.abs(correlation).argmax())
    max_correlation, min_penalty, parameter_cost = (
        abs(correlation[entering]),
        max(penalty, 0.0),
        np.log(sample_count),
    )
    count, min_bic, best_support = 0, 0.0, active[:0].copy()
    if max_correlation <= min_penalty or energy <= 0:
        return best_support
    for _ in range(8 * size):
        if entering >= 0:
            if count == max_active:
                break
            active[count], signs[count], values[count] = (
                entering,
                np.sign(correlation[entering]),
                0.0,
            )
            is_inactive[entering] = False
            if _extend_cholesky(gram, active, count, factor):
                count += 1
        direction = _solve_cholesky(factor, signs[:count])
        correlation_rate[:] = 0
        for i in range(count):
            column, coefficient_rate = gram[active[i]], direction[i]
            for j in range(size):
                correlation_rate[j] += coefficient_rate * column[j]
        step, entering, leaving, tolerance = (
            max_correlation - min_penalty,
            -1,
            -1,
            1e-10 * max_correlation,
        )
        for j in range(size):
            if is_inactive[j]:
                for sign in (1.0, -1.0):
                    gap, gap_rate = (
                        max_correlation - sign * correlation[j],
                        1 - sign * correlation_rate[j],
                    )
                    if tolerance < gap < step * gap_rate:
                        step, entering = gap / gap_rate, j
        for i in range(count):
            if values[i] * direction[i] < 0 and -values[i] / direction[i] < step:
                step, entering, leaving = -values[i] / direction[i], -1, i
        max_correlation -= step
        for j in range(size):
            correlation[j] -= step * correlation_rate[j]
        residual_energy = energy
        for i in range(count):
            values[i] += step * direction[i]
            residual_energy -= values[i] * (initial_correlation[active[i]] + correlation[active[i]])
        if leaving >= 0:
            is_inactive[active[leaving]] = True
            count -= 1
            for i in range(leaving, count):
                active[i], signs[i], values[i] = active[i + 1], signs[i + 1], values[i + 1]
                _extend_cholesky(gram, active, i, factor)
        bic = sample_count * np.log(max(residual_energy / energy, 1e-12)) + parameter_cost * count
        if penalty >= 0 or bic < min_bic:
            min_bic, best_support = bic, active[:count].copy()
        if (entering < 0 and leaving < 0) or bic > min_bic + _BIC_TOLERANCE * parameter_cost:
            break
    return best_support


@compiled
def _extend_cholesky(gram: np.ndarray, active: np.ndarray, row: int, factor: np.ndarray) -> bool:
    """Fill one row of the active set's Cholesky factor; return False for a dependent column."""
    column = gram[active[row]]
    pivot = column[active[row]]
    for i in range(row):
        value = column[active[i]]
        for j in range(i):
            value -= factor[i, j] * factor[row, j]
        factor[row, i] = value / factor[i, i]
        pivot -= factor[row, i] ** 2
    factor[row, row] = np.sqrt(max(pivot, 1e-300))
    return bool(pivot > 1e-10 * column[active[row]])


@compiled
def _solve_cholesky(factor: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    solution = right_side.copy()
    for i in range(len(right_side)):
        for j in range(i):
            solution[i] -= factor[i, j] * solution[j]
        solution[i] /= factor[i, i]
    for i in range(len(right_side) - 1, -1, -1):
        solution[i] /= factor[i, i]
        for j in range(i):
            solution[j] -= factor[i, j] * solution[i]
    return solution
