"""Changing the sampling rate: by interpolation, by averaging in bins, or by decimation."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.core.xarray_utils import get_coords_without
from dotkit.fnirs.signals.chunked_apply import map_series
from dotkit.fnirs.signals.filtering import band_pass, get_filter_band
from dotkit.fnirs.signals.time_axis import (
    estimate_sampling_rate,
    interpolate_samples,
    require_times,
)

_ANTI_ALIASING_ORDER = 8


def resample(
    data: xr.DataArray,
    rate: float,
    *,
    method: Literal["interpolate", "average", "decimate"] = "interpolate",
) -> xr.DataArray:
    """Change the sampling rate.

    Parameters
    ----------
    data
        Any array with a ``time`` dimension in s.
    rate
        The new sampling rate in Hz.
    method
        "interpolate" gives evenly spaced times from the first sample on, by linear interpolation.
        It first removes frequencies above the new Nyquist frequency, unless `band_pass` has.
        "average" takes the means of bins of an integer number of samples, for about ``rate``.
        Unlike a sharp filter, that leaves noise that the GLM can whiten. "decimate" keeps every
        n-th sample of low-pass filtered data, including the one nearest to time 0, for at least
        ``rate``.

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``.
    """
    time = require_times(data)
    require_positive("rate", rate)
    require_choice("method", method, ("interpolate", "average", "decimate"))
    sampling_rate = estimate_sampling_rate(time)
    if method == "average":
        bins = data.coarsen(time=max(1, round(sampling_rate / rate)), boundary="trim")
        result = bins.reduce(np.mean)
    elif method == "decimate":
        # Epoch times are rounded to 1 µs, which must not change an integer ratio.
        step = max(1, int(sampling_rate / rate + 1e-6))
        result = data.isel(time=slice(int(np.abs(time).argmin()) % step, None, step))
    else:
        new_time, filtered = build_time_grid(time, rate), data
        high_cutoff = min(get_filter_band(data)[1] or np.inf, sampling_rate / 2)
        if high_cutoff > 1.01 * rate / 2 and len(new_time) > 2:
            filtered = band_pass(data, (None, rate / 2), order=_ANTI_ALIASING_ORDER)
        values = map_series(
            lambda series: interpolate_samples(series, time, new_time), filtered, len(new_time)
        )
        coords = {**get_coords_without(data, "time"), "time": ("time", new_time, {"units": "s"})}
        values = np.moveaxis(values, -1, data.dims.index("time"))
        result = xr.DataArray(values, coords, data.dims, data.name, data.attrs)
    return add_provenance(result, "resample", rate=rate)


def build_time_grid(time: np.ndarray, rate: float) -> np.ndarray:
    """Return evenly spaced times at ``rate`` Hz, from the first of ``time`` up to the last."""
    return time[0] + np.arange(int(np.ptp(time) * rate + 1e-6) + 1) / rate
