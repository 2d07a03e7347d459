"""Go Decomposition (GODEC): removal of global signals as the low-rank part of a series."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_in_range, require_positive
from dotkit.core.xarray_utils import build_variable
from dotkit.multiecho.time_series import (
    compute_moments,
    compute_z_scores,
    get_steady_index,
    order_dims,
)

_MAX_ITERATIONS = 200
_GODEC_TOLERANCE = 1e-6
_PATTERN_TOLERANCE = 1e-4
_REGIONAL_MODE_COUNT = 3


def godec(
    series: xr.DataArray,
    *,
    rank: int = 1,
    threshold: float = 1.0,
    variant: Literal["default", "original"] = "default",
) -> xr.Dataset:
    """Remove widespread BOLD signals that ME-ICA retains, such as those of respiration.

    The z-scored series is decomposed as low rank + sparse + noise.

    Parameters
    ----------
    series
        Signal with dimensions (time, voxel).
    rank
        Number of time courses to remove. Any after the first may be a network or a task.
    threshold
        Residuals above this many SDs belong to the sparse part and do not affect the low-rank fit.
    variant
        By default the first time course is the global signal, estimated outside the strongest
        regional modes. In "original" it is the mode of highest variance, which can be the task.

    Returns
    -------
    xarray.Dataset
        ``cleaned`` (time, voxel), with the mean and scale of ``series``; the removed ``course``
        (time, mode) and ``pattern`` (mode, voxel); and the ``sparse`` part, in SDs.

    References
    ----------
    Zhou and Tao (2011).
    """
    series = order_dims(series, "time", "voxel")
    require_positive("threshold", threshold)
    require_choice("variant", variant, ("default", "original"))
    scores = compute_z_scores(series)
    steady_scores = scores[get_steady_index(series)]
    require_in_range("rank", rank, 1, min(steady_scores.shape) - 1)
    gram = steady_scores @ steady_scores.T
    if not gram.any():
        raise InputError("series must vary over time, got constant values in every voxel.")
    fixed = (
        _estimate_global_signal(steady_scores, gram)
        if variant == "default"
        else steady_scores[:, :0]
    )
    basis = np.hstack([fixed, _find_leading_modes(gram, fixed, rank - fixed.shape[1])])
    patterns = basis.T @ steady_scores
    for _ in range(_MAX_ITERATIONS):
        product, previous = np.zeros(basis.shape), patterns.copy()
        for chunk in split_range(steady_scores.shape[1], len(steady_scores)):
            low_rank = basis @ patterns[:, chunk]
            dense = low_rank + np.clip(steady_scores[:, chunk] - low_rank, -threshold, threshold)
            patterns[:, chunk] = basis.T @ dense
            product += dense @ patterns[:, chunk].T
        step = np.sum((patterns - previous) ** 2) / np.sum(patterns**2)
        product[:, : fixed.shape[1]] = fixed
        updated = np.linalg.qr(product)[0].astype(np.float32)
        overlap = updated.T.astype(float) @ basis
        basis, patterns = updated, overlap.astype(np.float32) @ patterns
        if 1 - (overlap**2).sum() / rank < _GODEC_TOLERANCE and step < _PATTERN_TOLERANCE:
            break
    result = subtract_low_rank(series, scores, basis, patterns, threshold)
    return add_provenance(result, "godec", series, threshold=threshold, rank=rank, variant=variant)


def _estimate_global_signal(scores: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """The median over the half of the voxels least involved in the strongest regional modes.

    The result is one column of unit norm. A task or a network, however strong, hardly enters it.
    """

    def compute_median(voxel_mask: np.ndarray) -> np.ndarray:
        median = np.array([np.median(volume[voxel_mask]) for volume in scores])
        median -= median.mean()
        return median[:, None] / (np.linalg.norm(median) or 1)

    is_varying = scores.any(axis=0)
    modes = _find_leading_modes(gram, compute_median(is_varying), _REGIONAL_MODE_COUNT)
    power = np.sum((modes.T @ scores) ** 2, axis=0)
    return compute_median(is_varying & (power <= np.median(power[is_varying])))


def _find_leading_modes(gram: np.ndarray, excluded: np.ndarray, count: int) -> np.ndarray:
    """The leading eigenvectors of ``gram`` that are orthogonal to the columns of ``excluded``."""
    deflated = gram - excluded @ (excluded.T @ gram)
    deflated -= deflated @ excluded @ excluded.T
    return np.linalg.eigh(deflated)[1][:, ::-1][:, :count]


def subtract_low_rank(
    series: xr.DataArray,
    scores: np.ndarray,
    basis: np.ndarray,
    patterns: np.ndarray,
    threshold: float,
) -> xr.Dataset:
    """Subtract ``basis @ patterns`` from ``scores`` in place, and return the parts as a Dataset."""
    scale = np.where(patterns.sum(axis=1) < 0, -1, 1).astype(np.float32) * len(basis) ** 0.5
    patterns = patterns / scale[:, None]
    time_courses = scores @ np.linalg.pinv(patterns)  # For the volumes that were left out.
    time_courses[get_steady_index(series)] = basis * scale
    scores -= time_courses @ patterns
    mean, sd = compute_moments(series)
    sparse = scores - np.clip(scores, -threshold, threshold)
    parts = {
        "cleaned": build_variable(series.dims, scores * sd + mean, "cleaned signal", "a.u."),
        "sparse": build_variable(series.dims, sparse, "sparse part"),
        "course": build_variable(("time", "mode"), time_courses, "time course"),
        "pattern": build_variable(("mode", "voxel"), patterns, "standardised amplitude"),
    }
    return xr.Dataset(parts, series.coords)
