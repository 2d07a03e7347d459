"""Zero-phase Butterworth filters."""

import json
from numbers import Real

import numpy as np
import xarray as xr
from scipy import fft

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance, decode_attribute
from dotkit.fnirs.signals.chunked_apply import apply_to_series
from dotkit.fnirs.signals.missing_samples import apply_to_interpolated
from dotkit.fnirs.signals.time_axis import (
    estimate_sampling_rate,
    find_gaps,
    interpolate_samples,
    require_times,
)

Band = tuple[float | None, float | None]

_MAX_GRID_RATIO = 10  # Maximum length of the gap-filled grid, divided by the sample count.


def band_pass(data: xr.DataArray, band: Band, *, order: int = 3) -> xr.DataArray:
    """Apply a zero-phase Butterworth filter: one pass forwards and one backwards.

    The linear trend is removed first, and restored if there is no low cutoff. Each series is
    mirrored at its ends. Missing samples and gaps in time are interpolated while filtering.

    Parameters
    ----------
    data
        Any array with a ``time`` dimension in s. NaN marks a missing sample, and stays NaN.
    band
        ``(low_cutoff, high_cutoff)`` in Hz, at which the amplitude is halved. None or 0 for the
        first gives a low-pass filter, and None for the second a high-pass filter.
    order
        Filter order of one pass.

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``. The attribute ``band`` holds the passband of all
        filters applied so far.
    """
    time = require_times(data)
    rate = estimate_sampling_rate(time)
    low_cutoff, high_cutoff = validate_filter_band(band, rate, len(time) / rate, order)
    grid_indices = np.r_[0, np.where(find_gaps(time), np.diff(time) * rate, 1).round().cumsum()]
    if grid_indices[-1] > _MAX_GRID_RATIO * len(time):
        raise InputError(
            "data must have samples for at least a tenth of their duration. Filter the parts "
            "between the gaps separately."
        )
    length = int(grid_indices[-1]) + 1
    # With mirrored ends, the filter is a product in the cosine transform's domain. That needs no
    # initial conditions, is stable at any order, and avoids the slow import of scipy.signal.
    gain = _compute_squared_gain(
        np.arange(length) * rate / (2 * length), low_cutoff, high_cutoff, rate, order
    )
    trend_basis = np.linalg.qr(np.vander(np.linspace(-1, 1, length), 2))[0]

    def filter_series(series: np.ndarray) -> np.ndarray:
        if length > len(time):
            series = interpolate_samples(series, grid_indices, np.arange(length))
        trend = (series @ trend_basis) @ trend_basis.T
        spectrum = fft.dct(series - trend, overwrite_x=True)
        spectrum *= gain
        filtered_series = fft.idct(spectrum, overwrite_x=True)
        if low_cutoff is None:
            filtered_series += trend
        return (
            filtered_series[:, grid_indices.astype(int)] if length > len(time) else filtered_series
        )

    with np.errstate(invalid="ignore"):
        filtered = apply_to_series(
            lambda series: apply_to_interpolated(filter_series, series, rate), data
        )
    return add_provenance(set_filter_band(filtered, (low_cutoff, high_cutoff)), "band_pass")


def get_filter_band(data: xr.DataArray) -> Band:
    """Return the cutoffs in Hz of all filters applied to ``data``; None where there is none.

    An attribute ``band`` that is not two frequencies belongs to the user, and is ignored.
    """
    band = data.attrs.get("band")
    try:  # Results of format 1 hold the attribute as JSON text.
        band = decode_attribute(band)
    except json.JSONDecodeError:
        return None, None
    if not isinstance(band, list | tuple | np.ndarray) or np.array(band, object).shape != (2,):
        return None, None
    if not all(cutoff is None or isinstance(cutoff, Real) for cutoff in band):
        return None, None
    return band[0] or None, band[1] or None


def set_filter_band(data: xr.DataArray, band: Band) -> xr.DataArray:
    """Return ``data`` with a filter added to its history: the intersection of the passbands."""
    low_cutoffs, high_cutoffs = (
        [float(cutoff) for cutoff in cutoffs if cutoff]
        for cutoffs in zip(get_filter_band(data), band, strict=True)
    )
    return data.assign_attrs(band=[max(low_cutoffs, default=None), min(high_cutoffs, default=None)])


def validate_band_shape(band: Band) -> Band:
    """Return the two cutoffs, with a low cutoff of 0 replaced by None."""
    if np.array(band, object).shape != (2,):
        raise InputError(f"band must be (low_cutoff, high_cutoff) in Hz, got {band!r}.")
    low_cutoff, high_cutoff = band[0] or None, band[1]
    if not 0 <= (low_cutoff or 0) < (np.inf if high_cutoff is None else high_cutoff):
        raise InputError(f"band must satisfy 0 <= low_cutoff < high_cutoff, got {band!r}.")
    return low_cutoff, high_cutoff


def drop_cutoff_at_nyquist(high_cutoff: float | None, rate: float) -> float | None:
    """Return ``high_cutoff``, or None if data sampled at ``rate`` hold no frequency above it."""
    return None if high_cutoff and 2 * high_cutoff >= rate * (1 - 1e-6) else high_cutoff


def validate_filter_band(band: Band, rate: float, duration: float, order: int) -> Band:
    """Return the cutoffs, if they suit a signal of this sampling rate in Hz and duration in s."""
    if order < 1 or order != int(order):
        raise InputError(f"order must be a positive integer, got {order!r}.")
    low_cutoff, high_cutoff = validate_band_shape(band)
    if (high_cutoff or low_cutoff or 0) >= rate / 2:
        raise InputError(
            f"band must be below the Nyquist frequency, {rate / 2:.3g} Hz, got {band!r}."
        )
    if (min_cutoff := low_cutoff or high_cutoff) and duration * min_cutoff < 1 - 1e-9:
        raise InputError(
            f"A cutoff of {min_cutoff:g} Hz requires at least {1 / min_cutoff:.3g} s of data, got "
            f"{duration:.3g} s. Use a longer recording, or raise the cutoffs of band."
        )
    return low_cutoff, high_cutoff


def _compute_squared_gain(
    frequency: np.ndarray,
    low_cutoff: float | None,
    high_cutoff: float | None,
    rate: float,
    order: int,
) -> np.ndarray:
    """Return the squared magnitude response of the filter, by the bilinear transform."""
    if low_cutoff is None and high_cutoff is None:
        return np.ones_like(frequency)
    warped = np.tan(np.pi * frequency / rate)
    lower, upper = (np.tan(np.pi * (cutoff or 0) / rate) for cutoff in (low_cutoff, high_cutoff))
    with np.errstate(divide="ignore", over="ignore"):
        if low_cutoff is None:
            detuning = warped / upper
        elif high_cutoff is None:
            detuning = lower / warped
        else:
            detuning = (warped - lower * upper / warped) / (upper - lower)
        return 1 / (1 + detuning ** (2 * order))
