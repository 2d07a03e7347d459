"""Optimal combination of echoes, with T2* or PAID weights."""

from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import get_coords_along
from dotkit.multiecho.masking import compute_echo_means
from dotkit.multiecho.t2star import get_fit_echo_mask
from dotkit.multiecho.time_series import (
    align_voxels,
    get_steady_index,
    iterate_volumes,
    sort_echoes,
)


def combine(
    echoes: xr.DataArray, fit: xr.Dataset, *, weighting: Literal["t2star", "paid"] = "t2star"
) -> xr.DataArray:
    """Compute the optimal combination: a weighted mean of each voxel's good echoes.

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel).
    fit
        Output of `fit_decay`, for the run or per volume.
    weighting
        "t2star" uses the weights ``TE exp(-TE / T2*)``; "paid" uses TE times tSNR.

    Returns
    -------
    xarray.DataArray
        Combined signal with dimensions (time, voxel).
    """
    require_choice("weighting", weighting, ("t2star", "paid"))
    echoes = sort_echoes(echoes)
    t2star = align_voxels(fit["t2star"], echoes, "fit").transpose(..., "voxel")
    good_count, echo_times = t2star["good_echoes"].values, echoes["echo_time"].values[:, None]
    is_used = get_fit_echo_mask(len(echo_times), good_count) & (good_count > 0)

    def compute_weights(t2star_map: np.ndarray) -> np.ndarray:
        if weighting == "paid":
            steady = get_steady_index(echoes)
            sd = np.array([echo[steady].std(axis=0, dtype=float) for echo in echoes.values])
            unnormalised = echo_times * compute_echo_means(echoes) / np.where(sd > 0, sd, 1)
        else:
            unnormalised = echo_times * np.exp(
                (echo_times[0] - echo_times) / np.where(t2star_map > 0, t2star_map, 1)
            )
        unnormalised = np.where(is_used & np.isfinite(unnormalised), unnormalised, 0)
        return (unnormalised / np.maximum(unnormalised.sum(axis=0), 1e-300)).astype(np.float32)

    is_time_varying = "time" in t2star.dims and weighting == "t2star"
    maps = t2star.sel(time=echoes["time"]).values if is_time_varying else t2star.values
    fixed_weights = None if is_time_varying else compute_weights(maps)
    combined = np.empty(echoes.shape[1:], np.float32)
    for index, volume in enumerate(iterate_volumes(echoes)):
        echo_weights = compute_weights(maps[index]) if fixed_weights is None else fixed_weights
        np.einsum("ev,ev->v", echo_weights, volume, out=combined[index])
    coords = get_coords_along(echoes, "time", "voxel") | {
        "good_echoes": t2star["good_echoes"].variable
    }
    attrs = {"long_name": "combined signal", "units": "a.u."}
    return add_provenance(
        xr.DataArray(combined, coords, ("time", "voxel"), None, attrs),
        "combine",
        echoes,
        fit,
        by=weighting,
    )
