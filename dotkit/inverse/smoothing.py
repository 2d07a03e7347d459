"""Gaussian smoothing of images: separable on a voxel grid, and geodesic on the cortex."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_in_range
from dotkit.core.xarray_utils import require_finite
from dotkit.geometry.mesh.surface import Surface
from dotkit.inverse.inverse_problem import FieldOfView, get_spatial_coords, get_spatial_dimension

MAX_SD_MM = 20.0
# Kernel radii in SDs. That for voxels is rounded up to an integer, as in NeuroDOT and MATLAB.
_VOXEL_TRUNCATION_SDS = 2
_VERTEX_TRUNCATION_SDS = 3
_VERTEX_CHUNK_SIZE = 256
_FRAME_CHUNK_SIZE = 32  # One voxel plane of this many frames fits in the processor's cache.


def smooth(image: xr.DataArray, *, sd: float = 3.0, cortex: Surface | None = None) -> xr.DataArray:
    """Smooth an image with a Gaussian kernel.

    Voxels outside the field of view count as zero. On the cortex, distances are measured along the
    mesh's edges, so the kernel does not cross a sulcus, and a uniform image is unchanged.

    Parameters
    ----------
    image
        Image with dimension ``vertex``, or ``voxel`` with the coordinates ``i, j, k`` (indices) and
        ``x, y, z`` (mm), and any other dimensions.
    sd
        Standard deviation of the kernel in mm, from 0 to 20. The FWHM is 2.355 times this.
    cortex
        The surface that ``vertex`` indexes. Not needed for voxels.

    Returns
    -------
    xarray.DataArray
        The smoothed image, with the dimensions and units of ``image``.
    """
    spatial_dim = get_spatial_dimension(image, "The image")
    require_finite(image, "The image")
    transposed = image.transpose(spatial_dim, ...)
    values = transposed.values.astype(np.result_type(image.dtype, np.float32), order="C")
    smoother = GaussianSmoother(get_spatial_coords(image, cortex, "The image"), cortex, sd, "sd")
    smoother.smooth_in_place(values.reshape(len(values), -1))
    smoothed = transposed.copy(data=values).transpose(*image.dims)
    return add_provenance(smoothed, "smooth", smoothing=sd)


class GaussianSmoother:
    """A Gaussian kernel as sparse matrices: one for the cortex, or one for each axis of a grid.

    ``parameter_name`` is the caller's name for ``sd``, for the error message.
    """

    def __init__(
        self, coords: Mapping[Hashable, Any], cortex: Surface | None, sd: float, parameter_name: str
    ) -> None:
        require_in_range(parameter_name, sd, 0, MAX_SD_MM, units="mm")
        self.kernels: list[sparse.csr_array] = []
        if sd and "vertex" in coords and cortex is not None:
            indices = coords["vertex"].astype(np.int64).tobytes()
            self.kernels = [_build_surface_kernel(FieldOfView(cortex, indices), sd)]
        elif sd:
            self.kernels = _build_axis_kernels(coords, sd)

    def smooth_in_place(self, image: np.ndarray) -> np.ndarray:
        """Overwrite a (vertex or voxel, frame) image with its smoothed values, and return it."""
        kernels = [kernel.astype(image.dtype, copy=False) for kernel in self.kernels]
        for frames in split_range(image.shape[1] if kernels else 0, chunk_size=_FRAME_CHUNK_SIZE):
            chunk = image[:, frames]
            for kernel in kernels:
                chunk = kernel @ chunk
            image[:, frames] = chunk
        return image


@lru_cache(4)
def _build_surface_kernel(view: FieldOfView, sd: float) -> sparse.csr_array:
    graph, row_blocks = view.extract_subgraph(view.cortex.edge_lengths), []
    areas = np.maximum(view.cortex.vertex_areas[np.frombuffer(view.indices, np.int64)], 1e-12)
    for chunk in split_range(len(areas), chunk_size=_VERTEX_CHUNK_SIZE):
        distances = dijkstra(graph, indices=np.r_[chunk], limit=_VERTEX_TRUNCATION_SDS * sd)
        rows, columns = np.nonzero(np.isfinite(distances))
        weights = np.exp(-0.5 * (distances[rows, columns] / sd) ** 2) * areas[columns]
        weights /= np.bincount(rows, weights)[rows]
        row_blocks.append(sparse.csr_array((weights, (rows, columns)), shape=distances.shape))
    return sparse.vstack(row_blocks, format="csr")


def _build_axis_kernels(coords: Mapping[Hashable, Any], sd: float) -> list[sparse.csr_array]:
    if missing := [name for name in "ijkxyz" if name not in coords]:
        raise InputError(
            "Voxels must have the indices i, j, k and the positions x, y, z to be smoothed, but "
            f"lack {format_list(missing)}. Add them, as dotkit.light.sensitivity does, or do not "
            "smooth."
        )
    indices, positions = (
        np.stack([coords[name].values for name in names]) for names in ("ijk", "xyz")
    )
    indices = (indices - indices.min(axis=1, keepdims=True)).astype(np.int64)
    steps = np.linalg.lstsq(np.c_[indices.T, np.ones(indices.shape[1])], positions.T)[0][:3]
    shape = indices.max(axis=1) + 1
    # The spacing along an axis of length 1 is undetermined, so the largest other spacing is used.
    spacings = np.linalg.norm(steps, axis=1)
    sds_in_voxels = sd / np.where(shape > 1, spacings, spacings[shape > 1].max(initial=1e-3))
    radii = np.minimum(np.ceil(_VOXEL_TRUNCATION_SDS * sds_in_voxels - 1e-6), 40).astype(int)
    shape, indices = shape + 4 * radii, indices + 2 * radii[:, None]
    flat_indices = np.ravel_multi_index(tuple(indices), shape)
    if duplicate_count := len(flat_indices) - len(np.unique(flat_indices)):
        raise InputError(f"Voxels must have unique i, j, k, got {duplicate_count} duplicates.")
    shifts = [np.arange(-radius, radius + 1) for radius in radii]
    offsets = [shift * shape[axis + 1 :].prod() for axis, shift in enumerate(shifts)]

    def dilate_along(axis: int) -> np.ndarray:
        mask = np.zeros(shape.prod(), bool)
        mask[flat_indices[:, None] + offsets[axis]] = True
        return np.flatnonzero(mask)

    # The intermediate results need only the voxels that the first pass writes or the last reads.
    supports = [flat_indices, dilate_along(0), dilate_along(2), flat_indices]
    kernels = []
    for axis in range(3):
        column_lookup = np.full(shape.prod(), -1, np.int32)
        column_lookup[supports[axis]] = np.arange(len(supports[axis]))
        columns = column_lookup[supports[axis + 1][:, None] + offsets[axis]]
        taps = np.exp(-0.5 * (shifts[axis] / sds_in_voxels[axis]) ** 2)
        in_support = columns >= 0
        weights = np.broadcast_to(taps / taps.sum(), columns.shape)[in_support]
        row_starts = np.r_[0, in_support.sum(axis=1).cumsum()].astype(np.int32)
        kernel_shape = len(columns), len(supports[axis])
        kernels.append(sparse.csr_array((weights, columns[in_support], row_starts), kernel_shape))
    return kernels
