"""Fitting the GLM to many series, in batches on threads."""

from dataclasses import dataclass

import numpy as np

from dotkit.core.chunking import MEDIUM_CHUNK_SIZE, split_range
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.fnirs.statistics.ar_irls import fit_system
from dotkit.fnirs.statistics.sandwich_covariance import compute_sandwich_covariance

_MIN_PROGRESS_SIZE = 2**23
# With less of its sum of squares outside bad spans, a regressor holds only a response's tail.
_MIN_OBSERVED_ENERGY = 0.02


@dataclass(frozen=True)
class NoiseSettings:
    """The AR order, or its maximum if it is selected by BIC, and the sampling rate in Hz."""

    order: int
    selects_order: bool
    robust: bool
    rate: float


def fit_all_series(
    values: np.ndarray,
    regressors: np.ndarray,
    nuisance: np.ndarray | None,
    task: np.ndarray,
    settings: NoiseSettings,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each series with the common regressors and its own nuisance. Time is the last axis.

    Returns the coefficients of the regressors indexed by ``task``, their covariance, and the
    degrees of freedom stacked with the AR order.
    """
    shape, length = values.shape[:-1], values.shape[-1]
    effect = np.full((*shape, len(task)), np.nan)
    covariance = np.full((*shape, len(task), len(task)), np.nan)
    diagnostics = np.full((*shape, 2), np.nan)
    is_valid = (
        np.isfinite(values) if nuisance is None else np.isfinite(values) & np.isfinite(nuisance)
    )
    with np.errstate(invalid="ignore"):
        varies = np.fmax.reduce(values, axis=-1) > np.fmin.reduce(values, axis=-1)
    # Whitening may drop half of the valid samples of a series that has gaps.
    valid_counts = np.count_nonzero(is_valid, axis=-1)
    indices = np.argwhere(varies & (valid_counts >= min(length, 4 * (len(regressors) + 2))))
    task_energy = regressors[task] ** 2 / (regressors[task] ** 2).sum(axis=1, keepdims=True)
    regressor_count = len(regressors) + (nuisance is not None)

    def fit_batch(chunk: slice) -> None:
        batch = tuple((batch_indices := indices[chunk]).T)
        system = np.empty((len(batch_indices), regressor_count + 1, length))
        system[:, : len(regressors)], system[:, -1] = regressors, values[batch]
        if nuisance is not None:
            system[:, -2] = nuisance[batch]
        is_estimable = is_valid[batch].reshape(-1, length) @ task_energy.T > _MIN_OBSERVED_ENERGY
        fits = fit_system(system, settings.order, settings.selects_order, settings.robust)
        if settings.order:
            noise = fits.scores, fits.inverse, fits.sample_counts
            batch_covariance, degrees_of_freedom = compute_sandwich_covariance(
                fits.whitened, *noise, task, settings.rate
            )
        else:
            degrees_of_freedom = fits.sample_counts - fits.rank
            variance = np.vecdot(fits.scores, fits.scores) / degrees_of_freedom
            batch_covariance = variance[:, None, None] * fits.inverse[:, task[:, None], task]
        effect[batch] = np.where(is_estimable, fits.coefficients[:, task], np.nan)
        covariance[batch] = np.where(
            is_estimable[:, None] & is_estimable[..., None], batch_covariance, np.nan
        )
        diagnostics[batch] = np.c_[degrees_of_freedom, fits.order]

    chunks = split_range(len(indices), regressor_count * length, 2 * MEDIUM_CHUNK_SIZE)
    with limit_blas_threads():
        list(thread_map(fit_batch, chunks, "GLM" if values.size > _MIN_PROGRESS_SIZE else None))
    return effect, covariance, diagnostics
