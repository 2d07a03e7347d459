"""The global variance of the temporal derivative (GVTD), an index of motion."""

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata
from dotkit.fnirs.signals.time_axis import require_times


def gvtd(density: xr.DataArray) -> xr.DataArray:
    """Compute the global variance of the temporal derivative (GVTD), an index of head motion.

    It is the root mean square, over all series, of the difference between successive samples.
    Differences that are not finite are left out.

    Parameters
    ----------
    density
        Optical density with a ``time`` dimension; usually the good first neighbours at one
        wavelength.

    Returns
    -------
    xarray.DataArray
        Over ``time``; 0 at the first sample.
    """
    time = require_times(density)
    squares, counts = np.zeros((2, len(time)))
    for series in density.transpose(..., "time").values.reshape(-1, len(time)):
        with np.errstate(invalid="ignore"):
            change = np.diff(series.astype(float), prepend=series[0])
        is_finite = np.isfinite(change)
        squares += np.where(is_finite, change, 0) ** 2
        counts += is_finite
    values = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    result = xr.DataArray(values, {"time": density["time"].variable}, "time", "gvtd")
    return add_provenance(
        set_metadata(result, "GVTD of optical density", units="1"), "gvtd", density
    )
