"""Removal of rejected ICA components by aggressive, non-aggressive or orthogonalised regression."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import set_metadata
from dotkit.multiecho.regression import build_design_matrix, fit_coefficients, regress_out
from dotkit.multiecho.selection.component_selection import get_accepted_mask
from dotkit.multiecho.time_series import (
    get_steady_index,
    order_dims,
)

type Removal = Literal["nonaggressive", "aggressive", "orthogonalised"]

REMOVALS = ("nonaggressive", "aggressive", "orthogonalised")


def remove(
    series: xr.DataArray, components: xr.Dataset, *, method: Removal = "nonaggressive"
) -> xr.DataArray:
    """Regress the rejected components out of a series, keeping its mean and the ICA residual.

    Parameters
    ----------
    series
        The combined series or one echo, with dimensions (time, voxel).
    components
        Output of `classify` or `relabel`.
    method
        "nonaggressive" fits all components and subtracts the rejected ones. "aggressive" fits only
        the rejected ones, and so also removes the variance that they share with accepted ones.
        "orthogonalised" first orthogonalises the rejected components to the accepted ones.

    Returns
    -------
    xarray.DataArray
        Denoised signal (time, voxel), with the attribute ``degrees_of_freedom_lost``.
    """
    require_choice("method", method, REMOVALS)
    series, is_accepted = order_dims(series, "time", "voxel"), get_accepted_mask(components)
    time_courses, steady = (
        build_design_matrix(components["mixing"], series),
        get_steady_index(series),
    )
    nuisance = time_courses[:, ~is_accepted]
    if method == "orthogonalised":
        nuisance = regress_out(nuisance, time_courses[:, is_accepted], steady)
    model = (
        np.hstack([nuisance, time_courses[:, is_accepted]])
        if method == "nonaggressive"
        else nuisance
    )
    slopes = fit_coefficients(model, series.values, steady)[: nuisance.shape[1]]
    cleaned = nuisance.astype(np.float32) @ slopes
    np.subtract(series.values, cleaned, out=cleaned)
    result = set_metadata(series.copy(deep=False, data=cleaned), "denoised signal", units="a.u.")
    return add_provenance(
        result,
        "remove",
        series,
        components,
        removal=method,
        degrees_of_freedom_lost=nuisance.shape[1],
    )


def nuisance_regressors(components: xr.Dataset, *, orthogonalised: bool = True) -> xr.DataArray:
    """Return the rejected time courses, for one regression together with other confounds.

    Parameters
    ----------
    components
        Output of `classify` or `relabel`.
    orthogonalised
        Whether to orthogonalise them to the accepted ones. Otherwise the regression is aggressive.

    Returns
    -------
    xarray.DataArray
        Regressors with dimensions (time, component).
    """
    is_accepted, mixing = (
        get_accepted_mask(components),
        components["mixing"].transpose("time", "component"),
    )
    nuisance, steady = mixing.isel(component=~is_accepted), get_steady_index(mixing)
    if orthogonalised:
        nuisance = nuisance.copy(
            data=regress_out(nuisance.values, mixing.values[:, is_accepted], steady)
        )
    return add_provenance(
        nuisance, "nuisance_regressors", components, orthogonalised=orthogonalised
    )
