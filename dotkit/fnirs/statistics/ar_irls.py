"""Robust least squares under autoregressive noise (AR-IRLS; Barker et al. 2013).

A system is shaped (series, row, time): each series' regressors, and then the series itself. Only
plain loops are compiled, since Numba takes a quarter of a minute over the linear algebra.
"""

from typing import NamedTuple

import numpy as np

from dotkit.core.kernels import compiled

_TUKEY_CONSTANT, _MAD_TO_SD = 4.685, 1.482602218505602
_NOISE_ITERATIONS, _MAX_REWEIGHTINGS = 2, 50
_CONVERGENCE_TOLERANCE = (
    1e-6  # The fit's last change, as a sum of squares in units of the noise's variance.
)
_RANK_TOLERANCE = 1e-12
_TILE_LENGTH = 512
_FASTMATH = {"reassoc", "contract"}


class BatchFit(NamedTuple):
    """The fit of each series. Whitened series have ``sample_counts`` samples, and then zeros."""

    coefficients: np.ndarray
    whitened: np.ndarray  # The whitened regressors.
    inverse: np.ndarray  # The pseudo-inverse of their Gram matrix.
    rank: np.ndarray
    scores: np.ndarray  # The residuals, weighted by their influence on the coefficients.
    sample_counts: np.ndarray
    order: np.ndarray


def fit_system(system: np.ndarray, order: int, selects_order: bool, robust: bool) -> BatchFit:
    """Fit each series by its regressors, without the samples at which any of its rows is NaN."""
    unit_weights = np.ones_like(system[:, 0])
    is_valid = np.isfinite(system.sum(axis=1))
    time_index = np.arange(system.shape[-1])
    # The number of consecutive valid samples before each sample; -1 for an invalid sample.
    history = time_index - np.maximum.accumulate(np.where(is_valid, -1, time_index), axis=1) - 1
    max_orders = np.full(len(system), order, int)
    for k in np.flatnonzero(~is_valid.all(axis=1)).tolist():
        system[k][:, ~is_valid[k]] = 0
        # Whitening loses that many samples after each gap, and must leave at least half.
        max_orders[k] = min(order, np.median(history[k, is_valid[k]]))
    coefficients, inverse, rank = _solve_least_squares(system, unit_weights)
    orders, sample_counts = np.zeros(len(system), int), np.zeros(len(system), int)
    for _ in range(_NOISE_ITERATIONS if order else 1):
        whitened = np.zeros_like(system)
        for k, residual in enumerate(_compute_residuals(system, coefficients)):
            taps = fit_burg_filter(residual, history[k], max_orders[k], selects_order)
            sample_counts[k], orders[k] = (
                _whiten_rows(system[k], history[k], taps, whitened[k]),
                len(taps) - 1,
            )
        coefficients, inverse, rank = _solve_least_squares(whitened, unit_weights)
    scores = _compute_residuals(whitened, coefficients)
    if robust:
        _refit_robustly(whitened, coefficients, scores, rank, sample_counts)
    return BatchFit(coefficients, whitened[:, :-1], inverse, rank, scores, sample_counts, orders)


@compiled(fastmath=_FASTMATH)
def fit_burg_filter(
    series: np.ndarray, history: np.ndarray, order: int, selects_order: bool
) -> np.ndarray:
    """Return the AR whitening filter by Burg's method, optionally of the order with the least BIC.

    The Yule-Walker equations would leak the power of slow waves over the whole spectrum.
    """
    sample_count, valid_count = len(series), 0
    for t in range(sample_count):
        valid_count += history[t] >= 0
    forward, backward = series.copy(), series.copy()
    taps = np.zeros(order + 1)
    taps[0], innovation_fraction = 1.0, 1.0
    best_taps, min_criterion = taps[:1].copy(), 0.0
    for m in range(1, order + 1):
        forward_errors, backward_errors = forward[m:], backward[: sample_count - m]
        if valid_count < sample_count:
            for t in range(len(forward_errors)):
                if history[t + m] < m:  # This prediction would reach into a gap.
                    forward_errors[t] = backward_errors[t] = 0.0
        cross = energy = 0.0
        for t in range(len(forward_errors)):
            cross += forward_errors[t] * backward_errors[t]
            energy += forward_errors[t] ** 2 + backward_errors[t] ** 2
        if not energy > 2 * abs(cross):
            break
        reflection = -2 * cross / energy
        for t in range(len(forward_errors)):
            a, b = forward_errors[t], backward_errors[t]
            forward_errors[t], backward_errors[t] = a + reflection * b, b + reflection * a
        previous_taps = taps.copy()
        for k in range(1, m + 1):
            taps[k] += reflection * previous_taps[m - k]
        innovation_fraction *= 1 - reflection**2
        criterion = valid_count * np.log(innovation_fraction) + m * np.log(valid_count)
        if criterion < min_criterion or not selects_order:
            best_taps, min_criterion = taps[: m + 1].copy(), criterion
    return best_taps


@compiled(fastmath=_FASTMATH)
def _whiten_rows(
    rows: np.ndarray, history: np.ndarray, taps: np.ndarray, whitened: np.ndarray
) -> int:
    """Write the filtered rows, without samples whose past is unknown; return their length."""
    order, count = len(taps) - 1, 0
    for t in range(len(history)):
        count += history[t] >= order
    for row in range(len(rows)):
        out = whitened[row, : rows.shape[1] - order]
        for lag in range(order + 1):
            past, tap = rows[row, order - lag :], taps[lag]
            for t in range(len(out)):
                out[t] += tap * past[t]
        if count < len(out):
            filled = 0
            for t in range(len(out)):
                value, out[t] = out[t], 0.0
                if history[t + order] >= order:
                    out[filled] = value
                    filled += 1
    return count


def _compute_residuals(system: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return system[:, -1] - np.einsum("sr,srt->st", coefficients, system[:, :-1])


@compiled(fastmath=_FASTMATH)
def _accumulate_gram(system: np.ndarray, root_weights: np.ndarray, products: np.ndarray) -> None:
    """Accumulate the weighted Gram matrix of the rows. NumPy would hold the GIL for so few."""
    scaled = np.empty(_TILE_LENGTH)
    for k in range(len(system)):
        for start in range(0, system.shape[2], _TILE_LENGTH):
            root = root_weights[k, start : start + _TILE_LENGTH]
            for i in range(system.shape[1]):
                row = system[k, i, start:]
                for t in range(len(root)):
                    scaled[t] = row[t] * root[t] * root[t]
                for j in range(i + 1):
                    row, total = system[k, j, start:], 0.0
                    for t in range(len(root)):
                        total += scaled[t] * row[t]
                    products[k, i, j] += total
                    products[k, j, i] = products[k, i, j]


def _solve_least_squares(
    system: np.ndarray, root_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the coefficients, the pseudo-inverse of the Gram matrix, and its rank."""
    _accumulate_gram(
        system, root_weights, products := np.zeros((*system.shape[:2], system.shape[1]))
    )
    gram = products[:, :-1, :-1]
    norms = np.sqrt(np.linalg.diagonal(gram)) + 1e-150
    scales = norms[:, None] * norms[..., None]
    eigenvalues, eigenvectors = np.linalg.eigh(gram / scales)
    is_retained = eigenvalues > _RANK_TOLERANCE * eigenvalues[:, -1:]
    reciprocals = is_retained / np.maximum(eigenvalues, 1e-300)
    inverse = (eigenvectors * reciprocals[:, None]) @ eigenvectors.mT / scales
    return (inverse @ products[:, :-1, -1:])[..., 0], inverse, is_retained.sum(axis=1)


def _refit_robustly(
    system: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
    rank: np.ndarray,
    sample_counts: np.ndarray,
) -> None:
    """Refit in place with Tukey's biweight, and scale the scores for Huber's covariance."""
    length = system.shape[-1]
    active, change = np.arange(len(system)), np.full(len(system), np.inf)
    for iteration in range(_MAX_REWEIGHTINGS + 1):
        residual, count = scores[active], sample_counts[active, None]
        # The zeros of the padding sort first.
        middle = length - 1 - (count - [1, 0]) // 2
        sorted_residuals = np.sort(np.abs(residual))
        scale = _MAD_TO_SD * np.take_along_axis(sorted_residuals, middle, axis=1).mean(axis=1)
        has_scale = scale > 0
        root = np.maximum(
            1 - (residual / (_TUKEY_CONSTANT * np.where(has_scale, scale, 1)[:, None])) ** 2, 0
        )
        is_unconverged = (
            has_scale
            & (change >= _CONVERGENCE_TOLERANCE * scale**2)
            & (iteration < _MAX_REWEIGHTINGS)
        )
        for k in np.flatnonzero(has_scale & ~is_unconverged):
            slopes = (root[k] * (5 * root[k] - 4))[: count[k, 0]]
            slope = slopes.mean()
            correction = 1 + rank[active[k]] / len(slopes) * slopes.var() / slope**2
            scores[active[k]] *= correction / slope * root[k] ** 2
        if not is_unconverged.any():
            break
        if not is_unconverged.all():
            active, system, root, residual = (
                array[is_unconverged] for array in (active, system, root, residual)
            )
        coefficients[active] = _solve_least_squares(system, root)[0]
        scores[active] = new_residual = _compute_residuals(system, coefficients[active])
        change = np.sum((new_residual - residual) ** 2, axis=1)
