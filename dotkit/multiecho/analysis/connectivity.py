"""Seed connectivity by correlation and multi-echo independent coefficient regression (ME-ICR)."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable, get_coords_along, set_metadata
from dotkit.geometry.volume.voxel_grid import has_same_grid
from dotkit.multiecho.selection.component_selection import get_accepted_mask
from dotkit.multiecho.time_series import compute_z_scores, get_steady_index, order_dims


def get_seed_mask(region: xr.DataArray, array: xr.DataArray) -> np.ndarray:
    """Return a Boolean mask of the voxels of ``array`` that lie in ``region``."""
    region = order_dims(region, "voxel", name="region")
    if not has_same_grid(region, array):
        raise InputError("region must be on the run's voxel grid. Resample one of them.")
    inside = np.isin(array["voxel"].values, region["voxel"].values[region.values > 0])
    if not inside.any():
        raise InputError("region must contain at least one of the run's voxels. Move or widen it.")
    return inside


def seed_correlation(series: xr.DataArray, region: xr.DataArray) -> xr.DataArray:
    """Correlate each voxel's time series with the mean of a seed region.

    Parameters
    ----------
    series
        Signal with dimensions (time, voxel).
    region
        Boolean seed mask with dimension ``voxel``, as from `dotkit.geometry.voxels_near`.

    Returns
    -------
    xarray.DataArray
        Pearson's r, with dimension ``voxel``.
    """
    series = order_dims(series, "time", "voxel")
    scores = compute_z_scores(series)[get_steady_index(series)]
    r = _correlate_columns(scores, scores[:, get_seed_mask(region, series)].mean(axis=1))
    result = xr.DataArray(r, get_coords_along(series, "voxel"), "voxel", "r")
    return add_provenance(
        set_metadata(result, "correlation with the seed", units="1"), "seed_correlation", series
    )


def icr(components: xr.Dataset, region: xr.DataArray) -> xr.Dataset:
    """Compute ME-ICR seed connectivity: correlation across the accepted components' coefficients.

    Parameters
    ----------
    components
        Output of `classify` or `denoise`, with at least four accepted components.
    region
        Boolean seed mask with dimension ``voxel``, as from `dotkit.geometry.voxels_near`.

    Returns
    -------
    xarray.Dataset
        ``r`` and ``z`` (voxel). Z is Fisher's transform of r divided by its standard error, with
        the number of accepted components minus 3 as the degrees of freedom.

    References
    ----------
    Kundu et al. (2013).
    """
    amplitude = components["amplitude"].transpose("component", "voxel")
    values = amplitude.values[get_accepted_mask(components)]
    if len(values) <= 3:
        raise InputError(f"ME-ICR needs at least four accepted components, got {len(values)}.")
    r = _correlate_columns(values, values[:, get_seed_mask(region, amplitude)].mean(axis=1))
    z = np.arctanh(np.clip(r, -1 + 1e-6, 1 - 1e-6)) * np.sqrt(len(values) - 3)
    maps = {"r": build_variable("voxel", r, "correlation"), "z": build_variable("voxel", z, "Z")}
    result = xr.Dataset(maps, get_coords_along(amplitude, "voxel"))
    return add_provenance(result, "icr", components, degrees_of_freedom=len(values) - 3)


def _correlate_columns(columns: np.ndarray, seed: np.ndarray) -> np.ndarray:
    columns, seed = columns - columns.mean(axis=0), seed - seed.mean()
    norms = np.linalg.norm(columns, axis=0) * np.linalg.norm(seed)
    return np.asarray(seed @ columns / np.where(norms > 0, norms, np.inf))
