"""Validation of cortical images, and their nearest-neighbour mapping to voxels."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage
from scipy.spatial import KDTree

from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import require_dims
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.volume.affine import apply_affine
from dotkit.geometry.volume.voxel_grid import build_voxel_coordinate

_MAX_CORTEX_DISTANCE_MM = 3.0


def get_vertex_indices(array: xr.DataArray, cortex: Surface, name: str = "The image") -> np.ndarray:
    """Return the ``vertex`` coordinate, validated as unique indices into ``cortex``."""
    require_dims(array, "vertex", name=name)
    vertices, vertex_count = array["vertex"].values, len(cortex.vertices)
    if "vertex" not in array.indexes and len(vertices) != vertex_count:
        raise InputError(
            f"{name} must have a 'vertex' coordinate of indices into the cortex, because it has "
            f"{len(vertices)} of the {vertex_count} vertices."
        )
    if not len(vertices):
        raise InputError(f"{name} is empty. Check your selection.")
    if vertices.dtype.kind not in "iu" or vertices.min() < 0 or vertices.max() >= vertex_count:
        raise InputError(
            f"{name}'s vertices are not indices into this cortex of {vertex_count} vertices. "
            "Pass the cortex that it was computed on."
        )
    if np.bincount(vertices.astype(np.intp)).max() > 1:
        raise InputError(f"{name} lists a vertex more than once.")
    return vertices


def map_surface_to_volume(values: xr.DataArray, head: Head) -> xr.DataArray:
    """Assign each voxel within 3 mm of the cortex the value of its nearest vertex."""
    vertices, affine = get_vertex_indices(values, head.cortex), head.affine
    max_distance = max(_MAX_CORTEX_DISTANCE_MM, head.voxel_mm)
    centres = np.rint(apply_affine(np.linalg.inv(affine), head.cortex.vertices[vertices]))
    candidate_mask = np.zeros(head.labels.shape, bool)
    candidate_mask[
        tuple(np.clip(centres.astype(int), 0, np.subtract(candidate_mask.shape, 1)).T)
    ] = True
    candidate_mask = ndimage.maximum_filter(
        candidate_mask, 2 * int(max_distance / head.voxel_mm + 0.5) + 1
    )
    indices = np.argwhere(candidate_mask & (head.labels > 0))
    tree = KDTree(head.cortex.vertices)
    _, nearest = tree.query(apply_affine(affine, indices), distance_upper_bound=max_distance)
    rows = pd.Index(vertices).get_indexer(nearest)
    voxels = np.ravel_multi_index(tuple(indices[rows >= 0].T), head.labels.shape)
    voxel_values = (
        values.reset_coords(drop=True).isel(vertex=rows[rows >= 0]).rename(vertex="voxel")
    )
    voxel = build_voxel_coordinate(voxels, head.labels.shape, affine, space=head.space_code)
    return voxel_values.assign_coords(voxel=voxel)
