"""Time axes: validation, sampling rate, gaps and linear interpolation."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import require_dims

# Jitter and rounded time stamps can double a sampling interval; a longer one is a gap.
_MIN_GAP_RATIO = 2.5


def require_times(data: xr.DataArray) -> np.ndarray:
    """Return the ``time`` coordinate, which must be two or more strictly increasing numbers."""
    require_dims(data, "time", name="data")
    if "time" not in data.indexes or data.time.dtype.kind not in "fiu":
        raise InputError("data must have a numeric time coordinate in s.")
    time = data.time.values.astype(float)
    if len(time) < 2:
        raise InputError(f"data must have at least two samples, got {len(time)}.")
    if not (is_increasing := np.isfinite(steps := np.diff(time)) & (steps > 0)).all():
        index = is_increasing.argmin()
        raise InputError(
            f"time must be strictly increasing, got {time[index]:g} s followed by "
            f"{time[index + 1]:g} s at sample {index + 2}. If runs were joined, export them one by "
            "one."
        )
    return time


def find_gaps(time: np.ndarray) -> np.ndarray:
    """Return True for each interval between samples in which data are missing."""
    steps = np.diff(time)
    return steps > _MIN_GAP_RATIO * np.median(steps)


def estimate_sampling_rate(time: np.ndarray) -> float:
    """Return the sampling rate in Hz, from all intervals that are not gaps."""
    return float(1 / np.diff(time)[~find_gaps(time)].mean())


def interpolate_samples(values: np.ndarray, time: np.ndarray, new_time: np.ndarray) -> np.ndarray:
    """Interpolate linearly along the last axis, at times within the range of ``time``."""
    position = np.interp(new_time, time, np.arange(len(time))).round(6)
    before, after = np.floor(position).astype(int), np.ceil(position).astype(int)
    start = values[..., before]
    return start + (values[..., after] - start) * (position - before)
