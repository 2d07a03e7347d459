"""Conversion of light intensity to optical density."""

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.fnirs.signals.chunked_apply import apply_to_series


def optical_density(intensity: xr.DataArray) -> xr.DataArray:
    """Convert intensity to the change in optical density, -ln(I / mean I).

    Parameters
    ----------
    intensity
        Light intensity with a ``time`` dimension. A sample that is not a positive number becomes
        NaN, and is left out of the mean.

    Returns
    -------
    xarray.DataArray
        Dimensionless, with the dimensions of ``intensity``.
    """
    require_dims(intensity, "time", name="intensity")
    density = apply_to_series(_compute_log_ratio, intensity).rename("optical_density")
    density = set_metadata(density, "optical density change", units="1")
    return add_provenance(density, "optical_density", intensity)


def _compute_log_ratio(series: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        mean = series.mean(axis=1, keepdims=True)
        if not ((series.min(axis=1) > 0).all() and np.isfinite(mean).all()):
            is_valid = np.isfinite(series) & (series > 0)
            series = np.where(is_valid, series, np.nan)
            mean = (np.nansum(series, axis=1) / is_valid.sum(axis=1))[:, None]
        return np.log(mean / series)
