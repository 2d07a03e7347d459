"""Voxelisation of a closed triangle mesh by ray casting."""

import numpy as np

from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.volume.affine import apply_affine

# Keeps voxel centres off the vertices, edges and faces of meshes with round coordinates.
_TIE_BREAK_OFFSET = np.array([1.1e-6, 2.3e-6, 1.7e-6])


def voxelise_surface(
    surface: Surface, affine: np.ndarray, shape: tuple[int, int, int]
) -> np.ndarray:
    """Return the mask of the voxels whose centre is inside a closed surface.

    Signed triangle crossings are accumulated along each column of voxels.
    """
    corners = (apply_affine(np.linalg.inv(affine), surface.vertices) + _TIE_BREAK_OFFSET)[
        surface.faces
    ]
    first = np.maximum(np.ceil(corners[..., :2].min(axis=1)), 0).astype(int)
    last = np.minimum(np.floor(corners[..., :2].max(axis=1)), np.subtract(shape[:2], 1))
    sides = np.maximum(last.astype(int) - first + 1, 0)
    counts = sides.prod(axis=1)
    face = np.repeat(np.arange(len(corners)), counts)
    local_indices = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    columns = first[face] + np.stack(np.divmod(local_indices, sides[face, 1]), axis=1)

    offsets = corners[face, :, :2] - columns[:, None]
    following, opposite = np.roll(offsets, -1, axis=1), np.roll(offsets, -2, axis=1)
    areas = following[..., 0] * opposite[..., 1] - following[..., 1] * opposite[..., 0]
    is_hit = (areas > 0).all(axis=1) | (areas < 0).all(axis=1)
    total_areas = areas[is_hit].sum(axis=1)
    heights = np.vecdot(areas[is_hit], corners[face[is_hit], :, 2]) / total_areas
    crossing_indices = np.clip(np.ceil(heights), 0, shape[2]).astype(int)

    crossings = np.zeros((*shape[:2], shape[2] + 1), np.int8)
    np.add.at(
        crossings, (*columns[is_hit].T, crossing_indices), np.sign(total_areas).astype(np.int8)
    )
    return crossings.cumsum(axis=2, dtype=np.int8)[..., :-1] != 0
