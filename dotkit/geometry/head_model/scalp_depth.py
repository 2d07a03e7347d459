"""Depth below the scalp."""

import numpy as np
import xarray as xr

from dotkit.core.cache import load_or_compute
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.closest_point import find_closest_points


def depth(head: Head, like: xr.DataArray | xr.Dataset | None = None) -> xr.DataArray:
    """Compute the shortest distance to the scalp.

    Parameters
    ----------
    head
        Head model.
    like
        A sensitivity matrix or an image, whose vertices or voxels are used. By default, all
        cortical vertices.

    Returns
    -------
    xarray.DataArray
        Depth in mm, with dimension ``vertex`` or ``voxel``.
    """
    if like is not None and "voxel" in like.dims and all(axis in like.coords for axis in "xyz"):
        points, locations = np.stack([like[axis].values for axis in "xyz"], axis=1), like["voxel"]
    elif like is None or ("vertex" in like.indexes and like.attrs.get("on") != "scalp"):
        points = head.cortex.vertices
        locations = xr.DataArray(np.arange(len(points)), dims="vertex")
        locations = locations.assign_coords(vertex=locations)
    else:
        raise InputError("like must have cortical vertices, or voxels with x, y and z coordinates.")
    inputs = (points, head.scalp.vertices, head.scalp.faces)
    depths = load_or_compute(
        "depth", inputs, lambda: {"mm": -find_closest_points(head.scalp, points).heights}
    )["mm"]
    result = xr.DataArray(depths, locations.coords, locations.dims, name="depth")
    if like is not None and "vertex" in result.dims:
        result = result.sel(vertex=like["vertex"].values)
    return add_provenance(
        set_metadata(result, "depth below the scalp", units="mm"), "depth", head=head.name
    )
