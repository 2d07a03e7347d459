"""Arrays with a ``voxel`` dimension, and the 3-D grid that it indexes.

A ``voxel`` coordinate holds C-order indices into the grid. Its attributes hold the grid's ``shape``
and ``affine``, so that they propagate to every result.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata
from dotkit.geometry.volume.affine import apply_affine


def build_voxel_coordinate(
    voxels: np.ndarray, shape: Sequence[int], affine: ArrayLike, **attrs: int
) -> xr.Variable:
    """Return a ``voxel`` coordinate. The attribute ``space`` is NIfTI's affine code."""
    grid = {"shape": np.array(shape), "affine": np.ravel(affine).astype(float)}
    return xr.Variable("voxel", voxels, grid | attrs)


def get_grid(array: xr.DataArray | xr.Dataset) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the grid's shape and affine."""
    attrs = array["voxel"].attrs if "voxel" in getattr(array, "coords", ()) else {}
    if not {"shape", "affine"} <= attrs.keys():
        raise InputError(
            "The array has no voxels on a grid: it needs a 'voxel' coordinate from "
            'dotkit.multiecho.read or dotkit.light.sensitivity(..., on="voxels").'
        )
    return tuple(map(int, attrs["shape"])), np.reshape(attrs["affine"], (4, 4))


def has_same_grid(first: xr.DataArray, second: xr.DataArray) -> bool:
    """Return whether both arrays have the same grid shape and affine."""
    (shape, affine), (other_shape, other_affine) = get_grid(first), get_grid(second)
    return shape == other_shape and np.allclose(affine, other_affine, rtol=0, atol=1e-3)


def get_voxel_indices(array: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Return each voxel's i, j and k, with shape (3, voxel)."""
    shape, _ = get_grid(array)
    return np.array(np.unravel_index(array["voxel"].values, shape))


def voxel_positions(array: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Return the position of each voxel's centre.

    Parameters
    ----------
    array
        Data with a ``voxel`` coordinate.

    Returns
    -------
    numpy.ndarray
        x, y and z in mm, with shape (voxel, 3).
    """
    return apply_affine(get_grid(array)[1], get_voxel_indices(array).T)


def voxels_near(array: xr.DataArray | xr.Dataset, centre: ArrayLike, radius: float) -> xr.DataArray:
    """Select a spherical region of interest in a volume.

    Parameters
    ----------
    array
        Data with a ``voxel`` coordinate.
    centre
        (x, y, z) in mm, in the image's coordinate system.
    radius
        Radius in mm.

    Returns
    -------
    xarray.DataArray
        Boolean mask with dimension ``voxel``.
    """
    inside = np.linalg.norm(voxel_positions(array) - np.asarray(centre), axis=1) <= radius
    if not inside.any():
        raise InputError(
            f"No voxel lies within {radius:g} mm of {np.asarray(centre)}. Check the space."
        )
    region = xr.DataArray(inside, {"voxel": array["voxel"].variable}, "voxel", "region")
    return add_provenance(
        set_metadata(region, "in the region", units="1"),
        "voxels_near",
        centre=centre,
        radius=radius,
    )


def to_volume(array: xr.DataArray, fill: float = 0) -> np.ndarray:
    """Scatter voxel values into their 3-D grid.

    Parameters
    ----------
    array
        Data with a ``voxel`` coordinate.
    fill
        Value of the grid's other voxels.

    Returns
    -------
    numpy.ndarray
        The three spatial axes, followed by the other dimensions of ``array``.
    """
    shape, _ = get_grid(array)
    values = array.transpose("voxel", ...).values
    volume = np.full((np.prod(shape), *values.shape[1:]), fill, np.result_type(values, fill))
    volume[array["voxel"].values] = values
    return volume.reshape(*shape, *values.shape[1:])


def crop_grid(array: xr.DataArray) -> xr.DataArray:
    """Crop the grid to the bounding box of the array's voxels, preserving their positions."""
    indices, affine = get_voxel_indices(array), get_grid(array)[1].copy()
    affine[:3, 3] = apply_affine(affine, indices.min(axis=1))
    indices -= indices.min(axis=1, keepdims=True)
    shape = tuple(indices.max(axis=1) + 1)
    voxel = build_voxel_coordinate(np.ravel_multi_index(tuple(indices), shape), shape, affine)
    voxel.attrs = array["voxel"].attrs | voxel.attrs
    return array.drop_vars(list("ijk"), errors="ignore").assign_coords(voxel=voxel)
