"""Combining runs and subjects that have different good channels."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core.utils import equivalent

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.fnirs.statistics.contrasts import compute_t_test, fdr

_SPATIAL_DIMS = ("channel", "vertex", "voxel")


def stack[Result: (xr.DataArray, xr.Dataset)](
    results: Mapping[str, Result], dim: str = "subject"
) -> Result:
    """Stack results along a new dimension, with NaN at the channels or vertices that one lacks.

    Parameters
    ----------
    results
        By name. Their units, and their labels along non-spatial dimensions, must be equal.
    dim
        Name of the new dimension.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        With the attributes that all results share.
    """
    if not results:
        raise InputError("There are no results to stack.")
    (first_name, first), parts = next(iter(results.items())), []
    for name, result in results.items():
        if set(result.dims) != set(first.dims) or _get_units(result) != _get_units(first):
            raise InputError(f"{name} and {first_name} differ in their dimensions or units.")
        for axis in set(first.indexes) - set(_SPATIAL_DIMS):
            if mismatched := set(result[axis].values) ^ set(first[axis].values):
                raise InputError(
                    f"Only one of {name} and {first_name} has {axis} "
                    f"{format_list(sorted(mismatched))}. Select what they share."
                )
            result = result.sel({axis: first[axis].values})
        parts.append(result.drop_vars("channel_trials", errors="ignore"))
    labels: dict[str, np.ndarray] = {}
    coords: dict[Hashable, tuple] = {}
    for spatial_dim in set(_SPATIAL_DIMS) & set(first.indexes):
        names = [name for name, coord in first.coords.items() if coord.dims == (spatial_dim,)]
        tables = [pd.DataFrame({name: part[name].values for name in names}) for part in parts]
        table = pd.concat(tables).drop_duplicates(spatial_dim)
        labels[spatial_dim] = np.array(table[spatial_dim].tolist())
        coords |= {n: (spatial_dim, np.array(table[n].tolist()), first[n].attrs) for n in names}
    auxiliary_names = [name for name in coords if name not in labels]
    filled = [part.drop_vars(auxiliary_names).reindex(labels) for part in parts]
    stacked = xr.concat(filled, dim, coords="different", compat="equals", join="exact")
    stacked = stacked.assign_coords({**coords, dim: [str(name) for name in results]})
    stacked.attrs = {
        key: value
        for key, value in first.attrs.items()
        if all(key in part.attrs and equivalent(part.attrs[key], value) for part in parts)
    }
    return add_provenance(stacked, "stack", *parts)


def average_runs(runs: Sequence[xr.Dataset]) -> xr.Dataset:
    """Combine one subject's contrasts from several runs, weighted by their inverse variances.

    Parameters
    ----------
    runs
        Results of `contrast`. A channel that some runs lack comes from the others.

    Returns
    -------
    xarray.Dataset
        As from `contrast`, with the number of ``runs`` in each test.
    """
    if any(not isinstance(run, xr.Dataset) or "se" not in run for run in runs):
        raise InputError("Each run must be a result of contrast, with effect, se and dof.")
    named_runs = {f"run {k}": run[["effect", "se", "dof"]] for k, run in enumerate(runs, 1)}
    stacked = stack(named_runs, "run")
    precision = stacked["se"] ** -2
    total = precision.sum("run", min_count=1)
    effect = (precision * stacked["effect"]).sum("run") / total
    dof = stacked["dof"].sum("run", min_count=1)
    # A run's search changes only its own fraction of the combined regressor.
    search_lengths = [
        length / len(runs) ** 0.5 for run in runs for length in run.attrs.get("search_lengths", ())
    ]
    result = compute_t_test(
        effect, total**-0.5, dof, stacked["effect"].attrs["units"], search_lengths
    )
    count = set_metadata(precision.count("run"), "runs", units="1")
    result = result.assign(q=fdr(result["p"]), runs=count).assign_attrs(stacked.attrs)
    return add_provenance(result, "average_runs", search_lengths=search_lengths or None)


def roi_means(values: xr.DataArray, regions: Mapping[str, Sequence[Hashable]]) -> xr.DataArray:
    """Average over each region of interest, without the channels or vertices that are NaN.

    Parameters
    ----------
    values
        Over ``channel``, ``vertex`` or ``voxel``, and any other dimensions.
    regions
        Channel names or vertex indices, by region name. Those that ``values`` lacks, such as
        rejected channels, do not count; a region must have at least one.

    Returns
    -------
    xarray.DataArray
        With ``roi`` in place of the spatial dimension.
    """
    require_dims(values, name="values")
    spatial_dim = next((dim for dim in _SPATIAL_DIMS if dim in values.indexes), None)
    if spatial_dim is None or not regions:
        raise InputError(
            "values must have a channel, vertex or voxel coordinate, and regions a region."
        )
    means = []
    for name, members in regions.items():
        if not (
            is_member := values.indexes[spatial_dim].isin(np.atleast_1d(np.asarray(members)))
        ).any():
            raise InputError(
                f"The region {name!r} has no {spatial_dim} among "
                f"{format_list(values.indexes[spatial_dim])}."
            )
        means.append(values.isel({spatial_dim: is_member}).mean(spatial_dim))
    result = xr.concat(means, "roi", join="exact").assign_coords(roi=[str(n) for n in regions])
    return result.assign_attrs(values.attrs)


def _get_units(result: xr.DataArray | xr.Dataset) -> object:
    if isinstance(result, xr.DataArray):
        return result.attrs.get("units")
    return {name: _get_units(variable) for name, variable in result.items()}
