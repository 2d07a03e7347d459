"""Robust principal component analysis (RPCA) by the inexact augmented Lagrangian method."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.progress import track_progress
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.multiecho.denoising.godec import subtract_low_rank
from dotkit.multiecho.time_series import (
    compute_z_scores,
    get_steady_index,
    order_dims,
)

_MAX_ITERATIONS = 200
_CONVEX_TOLERANCE = 1e-5
_PENALTY_GROWTH = 1.5


def robust_pca(series: xr.DataArray, *, sparsity: float | None = None) -> xr.Dataset:
    """Decompose a series as low rank + sparse by convex robust PCA, and remove the low-rank part.

    The model has no noise term and selects the rank itself, so on noisy data it removes far more
    than `godec`. With the default ``sparsity``, a rank above a tenth of the volumes is an error.

    Parameters
    ----------
    series
        Signal with dimensions (time, voxel).
    sparsity
        Weight of the sparse part's L1 norm; by default ``max(series.shape) ** -0.5``. A smaller
        value removes less.

    Returns
    -------
    xarray.Dataset
        The same variables as `godec`.
    """
    series = order_dims(series, "time", "voxel")
    scores = compute_z_scores(series)
    steady_scores = scores[get_steady_index(series)]
    weight = float(max(steady_scores.shape) ** -0.5 if sparsity is None else sparsity)
    require_positive("sparsity", weight)
    spectral_norm = float(np.sqrt(np.linalg.eigvalsh(steady_scores @ steady_scores.T)[-1]))
    if not spectral_norm:
        raise InputError("series must vary over time, got constant values in every voxel.")
    # Inexact augmented Lagrangian; ``dual`` is the multiplier divided by the penalty.
    penalty, frobenius_norm = 1.25 / spectral_norm, np.linalg.norm(steady_scores)
    dual = steady_scores / (
        penalty * max(spectral_norm, float(np.abs(steady_scores).max()) / weight)
    )
    low_rank = np.zeros_like(steady_scores)
    for _ in track_progress(range(_MAX_ITERATIONS), "Robust PCA"):
        dense = low_rank + np.clip(
            steady_scores - low_rank + dual, -weight / penalty, weight / penalty
        )
        values, vectors = np.linalg.eigh(dense @ dense.T.astype(float))
        singular = np.sqrt(np.maximum(values[::-1], 0))
        rank = int((singular > max(1 / penalty, 1e-6 * spectral_norm)).sum())
        basis = vectors[:, ::-1][:, :rank].astype(np.float32)
        patterns = (basis * (1 - 1 / (penalty * singular[:rank]))).astype(np.float32).T @ dense
        low_rank = basis @ patterns
        dense -= low_rank
        if np.linalg.norm(dense - dual) < _CONVEX_TOLERANCE * frobenius_norm:
            break
        dual, penalty = dense / _PENALTY_GROWTH, penalty * _PENALTY_GROWTH
    if rank > len(steady_scores) // 10:
        message = (
            f"With sparsity={weight:.3g}, robust PCA removes {rank} time courses from "
            f"{len(steady_scores)} volumes, including networks and task responses. Use godec, or a "
            "smaller sparsity."
        )
        if sparsity is None:
            raise InputError(message)
        emit_warning(message)
    result = subtract_low_rank(series, scores, basis, patterns, 0.0)
    return add_provenance(result, "robust_pca", series, threshold=0.0, rank=rank, sparsity=weight)
