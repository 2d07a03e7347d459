"""Spatial autocorrelation of noise, and the effective number of independent pixels."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.sfdi.xarray_utils import IMAGE_DIMS, align_for_broadcast

LAGS = ("lag_y", "lag_x")
_MAX_LAG = 64
_MIN_PIXELS = 400
_MAX_REPEATS = 64
_MIN_RING_FRACTION = 0.005  # Of the summed correlation, in one more ring of lags.


def noise_correlation(flat: xr.DataArray, *, region: xr.DataArray | None = None) -> xr.DataArray:
    """Estimate the spatial autocorrelation of the noise from images of a homogeneous phantom.

    Parameters
    ----------
    flat
        Images with the dimensions ``y, x``. A fitted plane is subtracted from each, and the
        residual is the noise. Differences of mean along ``repeat`` are source flicker, which
        correlates all pixels and sets the value at the largest lags. Other dimensions except
        ``fx`` are pooled. For an inhomogeneous scene, pass the repeats minus their mean.
    region
        Boolean mask of the pixels to use, with the dimensions ``y, x``.

    Returns
    -------
    xarray.DataArray
        Correlation with the dimensions ``lag_y, lag_x`` in pixels, and ``fx`` if ``flat`` has it.
    """
    require_dims(flat, *IMAGE_DIMS, name="flat")
    original = flat
    if region is not None:
        flat = flat.where(align_for_broadcast(region, flat, ("region", "image")))
    is_finite = flat.notnull().any([dim for dim in flat.dims if dim not in IMAGE_DIMS]).compute()
    if is_finite.sum() < _MIN_PIXELS:
        raise InputError(
            f"flat must have at least {_MIN_PIXELS} finite pixels, got {int(is_finite.sum())}."
        )
    flat = flat.isel(find_bounding_box(is_finite))
    max_lag = min(_MAX_LAG, min(flat.sizes[dim] for dim in IMAGE_DIMS) // 3)
    stacked = flat.expand_dims([dim for dim in ("fx", "repeat") if dim not in flat.dims])
    stacked = stacked.isel(repeat=slice(_MAX_REPEATS)).transpose("fx", ..., "repeat", *IMAGE_DIMS)
    values = [
        _estimate_correlation(images.values.reshape(-1, *stacked.shape[-3:]), max_lag)
        for images in stacked.variable
    ]
    lags = np.arange(-max_lag, max_lag + 1)
    result = xr.DataArray(np.array(values), dict.fromkeys(LAGS, lags), ("fx", *LAGS))
    result = result.assign_coords(fx=flat.fx.variable) if "fx" in flat.indexes else result
    result = result if "fx" in flat.dims else result.squeeze("fx")
    return add_provenance(
        set_metadata(result.rename("spatial_correlation"), "noise correlation", units="1"),
        "noise_correlation",
        original,
    )


def find_bounding_box(mask: xr.DataArray) -> dict[str, slice]:
    """Return the slices of the smallest rectangle that contains ``mask``."""
    indices_by_dim = {
        dim: np.flatnonzero(mask.any(other)) for dim, other in (IMAGE_DIMS, IMAGE_DIMS[::-1])
    }
    return {dim: slice(indices[0], indices[-1] + 1) for dim, indices in indices_by_dim.items()}


def count_effective_pixels(mask: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return n² divided by the correlation summed over pixel pairs. Lags are the last two axes."""
    flicker_fraction, count = correlation[..., 0, 0], mask.sum()
    pairs = _compute_autocorrelation(mask.astype(float), correlation.shape[-1] // 2)
    near = ((correlation - flicker_fraction[..., None, None]) * pairs).sum(axis=(-2, -1))
    # Sampling error can make white noise look better than independent.
    return count**2 / np.maximum(near + flicker_fraction * count**2, count)


def _compute_autocorrelation(image: np.ndarray, max_lag: int) -> np.ndarray:
    from scipy import fft

    shape = [fft.next_fast_len(max(size, max_lag + 1) + max_lag, real=True) for size in image.shape]
    products = fft.irfft2(abs(fft.rfft2(image, shape)) ** 2, shape)
    lags = np.arange(-max_lag, max_lag + 1)
    return products[np.ix_(lags, lags)]


def _estimate_correlation(groups: np.ndarray, max_lag: int) -> np.ndarray:
    """Estimate the correlation from images shaped (group, repeat, y, x)."""
    size = 2 * max_lag + 1
    products, pairs = np.zeros((size, size)), np.zeros((size, size))
    flicker, counts = [], []
    for repeats in groups:
        is_finite = np.isfinite(repeats).all(axis=0)
        if is_finite.sum() < _MIN_PIXELS:
            continue
        plane, _ = np.linalg.qr(np.c_[np.ones(is_finite.sum()), np.argwhere(is_finite)])
        values = repeats[:, is_finite].astype(float)
        residuals = values - (values @ plane) @ plane.T
        scale, image = residuals.std(), np.zeros(is_finite.shape)
        if not scale > 1e-9 * abs(values).max():
            raise InputError(f"flat must contain noise, got a residual SD of {scale:.3g}.")
        for residual in residuals:
            image[is_finite] = residual / scale
            products += _compute_autocorrelation(image, max_lag)
        pairs += len(repeats) * _compute_autocorrelation(is_finite.astype(float), max_lag)
        counts.append(is_finite.sum())
        if len(repeats) > 1:
            flicker.append(values.mean(axis=1).var(ddof=1) / scale**2)
    if not counts:
        raise InputError(
            f"flat must have at least {_MIN_PIXELS} pixels that are finite in all repeats, got "
            "fewer."
        )
    observed = products / np.maximum(pairs, 1)
    ring = np.maximum.outer(*[abs(np.arange(-max_lag, max_lag + 1))] * 2)
    sums = np.bincount(ring.ravel(), observed.ravel())
    near = ring <= min(_select_max_lag(sums, pairs[max_lag, max_lag]), max_lag - 1)
    # Detrending lowered every lag by three times the summed correlation divided by the area.
    detrending_bias = min(3 / np.mean(counts), 0.5 / near.sum())
    total = observed[near].sum() / (1 - detrending_bias * near.sum())
    covariance = np.where(near, observed + detrending_bias * total, 0)
    # Image means also differ by sampling error. An excess under two standard errors is ignored.
    sampling_variance, degrees_of_freedom = (
        total / np.mean(counts),
        len(flicker) * (groups.shape[1] - 1),
    )
    if flicker and np.mean(flicker) > sampling_variance * (1 + 2 * np.sqrt(2 / degrees_of_freedom)):
        covariance += np.mean(flicker) - sampling_variance
    return covariance / covariance[max_lag, max_lag]


def _select_max_lag(ring_sums: np.ndarray, samples: float) -> int:
    """Return the lag beyond which further rings would add more noise than correlation."""
    cumulative, rings = np.cumsum(ring_sums), np.arange(len(ring_sums))
    noise = 2 * np.sqrt(16 * rings * np.maximum(cumulative, 1) / samples)
    is_negligible = ring_sums < np.maximum(_MIN_RING_FRACTION * cumulative, noise)
    first = int(is_negligible.argmax()) if is_negligible.any() else len(is_negligible)
    return first + first // 4
