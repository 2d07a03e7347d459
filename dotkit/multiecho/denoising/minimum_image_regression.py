"""Minimum-image regression (MIR) of the T1-like global signal."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable
from dotkit.multiecho.regression import build_design_matrix, fit_coefficients
from dotkit.multiecho.selection.component_selection import get_accepted_mask
from dotkit.multiecho.selection.decision_trees import BORDERLINE, LOW_VARIANCE
from dotkit.multiecho.time_series import (
    compute_moments,
    compute_z_scores,
    get_steady_index,
    order_dims,
)


def minimum_image_regression(combined: xr.DataArray, components: xr.Dataset) -> xr.Dataset:
    """Remove the rejected components and the T1-like global signal of the accepted ones.

    Parameters
    ----------
    combined
        Output of `combine`, with dimensions (time, voxel).
    components
        Output of `classify` or `relabel`.

    Returns
    -------
    xarray.Dataset
        ``cleaned`` (time, voxel), ``minimum_image`` (voxel) and ``global_signal`` (time).
    """
    combined, is_accepted = order_dims(combined, "time", "voxel"), get_accepted_mask(components)
    is_bold = is_accepted & ~np.isin(components["tag"].values, (LOW_VARIANCE, BORDERLINE))
    if not is_bold.any():
        raise InputError("Minimum-image regression needs an accepted component of likely BOLD.")
    steady, (mean, sd) = get_steady_index(combined), compute_moments(combined)
    time_courses, scores = (
        build_design_matrix(components["mixing"], combined),
        compute_z_scores(combined),
    )
    weights, time_courses = (
        fit_coefficients(time_courses, scores, steady),
        time_courses.astype(np.float32),
    )
    image = (time_courses[steady][:, is_bold] @ weights[is_bold]).min(axis=0)
    image = np.where(sd > 0, image - image[sd > 0].mean(), 0)
    signal = scores @ image / (image @ image)
    shared = signal[steady] @ time_courses[steady][:, is_bold] / (signal[steady] @ signal[steady])
    scores -= np.c_[time_courses[:, ~is_accepted], signal] @ np.vstack(
        [weights[~is_accepted], shared @ weights[is_bold]]
    )
    scores *= sd
    scores += mean
    maps = {
        "cleaned": build_variable(combined.dims, scores, "denoised signal", "a.u."),
        "minimum_image": build_variable("voxel", image, "minimum image"),
        "global_signal": build_variable("time", signal, "global signal"),
    }
    return add_provenance(
        xr.Dataset(maps, combined.coords), "minimum_image_regression", combined, components
    )
