"""Spline interpolation of motion artefacts (Scholkmann et al. 2010)."""

import numpy as np
import xarray as xr
from scipy.interpolate import make_smoothing_spline

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import align_labels
from dotkit.fnirs.motion.detection import detect_motion
from dotkit.fnirs.signals.missing_samples import (
    interpolate_missing,
)
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times

_MIN_SPLINE_SAMPLES = 5


_LEVEL_S = 1.0  # About a heartbeat, so that the pulse cancels in a level.


def spline_correction(
    data: xr.DataArray, motion: xr.DataArray | None = None, *, smoothing: float = 0.01
) -> xr.DataArray:
    """Subtract a smoothing spline from each artefact, and remove the baseline shift after it.

    Away from artefacts a series changes only by a constant. It keeps its mean.

    Parameters
    ----------
    data
        Unfiltered optical density or haemoglobin with ``time`` in s.
    motion
        True in artefacts, over ``time`` and any of the data's other dimensions. By default,
        what `detect_motion` finds.
    smoothing
        The spline's penalty on curvature, in s³. Homer's p is 1 / (1 + smoothing).

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``.

    References
    ----------
    Scholkmann et al. (2010).
    """
    time = require_times(data)
    require_positive("smoothing", smoothing)
    mask_dims = () if motion is None else motion.dims
    motion = detect_motion(data) if motion is None else motion
    for dim in mask_dims:
        motion = align_labels(motion, data, str(dim), names=("motion mask", "data"))
    result = data.astype(np.result_type(data.dtype, np.float32))
    series = result.transpose(..., "time")
    is_artefact = motion.broadcast_like(series).transpose(*series.dims).values.astype(bool)
    rate = estimate_sampling_rate(time)
    level_width = max(1, round(_LEVEL_S * rate))
    for index in np.ndindex(series.shape[:-1]):
        row = series.values[index]
        if not (is_finite := np.isfinite(row)).any():
            continue
        mean = row[is_finite].mean()
        row[:] = interpolate_missing(row[None], rate)[0]
        edges = np.flatnonzero(np.diff(is_artefact[index], prepend=False, append=False))
        for start, end, next_start in zip(
            edges[::2], edges[1::2], np.r_[edges[2::2], len(row)], strict=False
        ):
            artefact, before = slice(start, end), row[max(0, start - level_width) : start]
            after = row[end : min(end + level_width, next_start)]
            level = (before if before.size else after if after.size else row).mean()
            if end - start < _MIN_SPLINE_SAMPLES:
                row[artefact] = level
            else:
                lags = time[artefact] - time[start]
                row[artefact] += level - make_smoothing_spline(lags, row[artefact], lam=smoothing)(
                    lags
                )
            if after.size:
                row[end:next_start] += level - after.mean()
        row += mean - row[is_finite].mean()
        row[~is_finite] = np.nan
    return add_provenance(result, "spline_correction", motion="spline", spline_smoothing=smoothing)
