"""Motion correction by the name of a method."""

from typing import Literal, get_args

import xarray as xr

import dotkit.fnirs
from dotkit.core.validation import require_choice

MotionMethod = Literal["tddr", "spline", "wavelet"]
MOTION_METHODS = get_args(MotionMethod)
_FUNCTION_NAMES = {"tddr": "tddr", "spline": "spline_correction", "wavelet": "wavelet_correction"}


def correct_motion(data: xr.DataArray, method: MotionMethod) -> xr.DataArray:
    """Correct motion artefacts with the default parameters of one method.

    Parameters
    ----------
    data
        Unfiltered optical density or haemoglobin, with a ``time`` dimension in s.
    method
        "tddr" and "spline" remove spikes and baseline shifts. "wavelet" removes spikes only.

    Returns
    -------
    xarray.DataArray
        With the dimensions and units of ``data``.

    See Also
    --------
    tddr, spline_correction, wavelet_correction
    """
    require_choice("method", method, MOTION_METHODS)
    # The package imports each method on first use; Numba and scipy.interpolate are slow to load.
    return getattr(dotkit.fnirs, _FUNCTION_NAMES[method])(data)
