"""Temporal signal-to-noise ratio (tSNR) and DVARS."""

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable
from dotkit.multiecho.time_series import compute_moments, order_dims


def quality(series: xr.DataArray) -> xr.Dataset:
    """Compute tSNR and DVARS.

    Parameters
    ----------
    series
        Signal with dimensions (time, voxel).

    Returns
    -------
    xarray.Dataset
        ``tsnr`` (voxel; NaN in constant voxels) and ``dvars`` (time; % of the mean signal).
    """
    series = order_dims(series, "time", "voxel")
    (mean, sd), values = compute_moments(series), series.values
    differences = (np.subtract(values[t], values[t - 1], dtype="f4") for t in range(1, len(values)))
    varying_count = max(np.count_nonzero(sd), 1)
    rms_difference = np.sqrt(
        np.array([np.nan, *(difference @ difference for difference in differences)]) / varying_count
    )
    metrics = {
        "tsnr": build_variable("voxel", mean / np.where(sd > 0, sd, np.nan), "tSNR"),
        "dvars": build_variable(
            "time", 100 * rms_difference * varying_count / (mean[sd > 0].sum() or 1), "DVARS", "%"
        ),
    }
    return add_provenance(xr.Dataset(metrics, series.coords), "quality", series)
