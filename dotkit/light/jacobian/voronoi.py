"""Voronoi partition of voxels among mesh vertices. Lengths are in voxels."""

import numpy as np
from scipy.spatial import KDTree

from dotkit.core.kernels import compiled

NO_INDEX = -1
BLOCK_SIZE = 4
_HALF_BLOCK = (BLOCK_SIZE - 1) / 2  # From a block's centre to its outer voxels' centres.


def find_nearest_vertices(mask: np.ndarray, vertices: np.ndarray, limit: float) -> np.ndarray:
    """Return a volume with each masked voxel's nearest vertex within ``limit``, or `NO_INDEX`.

    The k-d tree is queried only at block centres; few vertices can then be nearer to any voxel
    of a block than the vertex nearest to its centre.
    """
    block_mask = mask
    for axis, size in enumerate(mask.shape):
        block_mask = np.logical_or.reduceat(block_mask, np.arange(0, size, BLOCK_SIZE), axis)
    search_radius, block_vertices = (
        limit + np.sqrt(3) * _HALF_BLOCK,
        np.full(block_mask.shape, NO_INDEX),
    )
    tree = KDTree(vertices, balanced_tree=False)
    result = tree.query(
        BLOCK_SIZE * np.argwhere(block_mask) + _HALF_BLOCK, distance_upper_bound=search_radius
    )[1]
    block_vertices[block_mask] = np.where(result < len(vertices), result, NO_INDEX)
    min_squares, vertex_indices = (
        mask * np.float32(limit**2),
        np.full(mask.shape, NO_INDEX, np.int32),
    )
    first, last = _compute_bounding_boxes(
        (vertices - _HALF_BLOCK) / BLOCK_SIZE, search_radius / BLOCK_SIZE, block_mask.shape
    )
    _assign_voxels(vertices, first, last, block_vertices, min_squares, vertex_indices)
    return vertex_indices


def find_nearest_voxels(mask: np.ndarray, vertices: np.ndarray, limit: float) -> np.ndarray:
    """Return the flat index of each vertex's nearest masked voxel, or `NO_INDEX`."""
    result, remaining = np.full(len(vertices), NO_INDEX), np.arange(len(vertices))
    for radius in (*(small_radius for small_radius in (1.0, 4.0) if small_radius < limit), limit):
        nearest = result[remaining]
        _search_voxels(
            vertices[remaining],
            *_compute_bounding_boxes(vertices[remaining], radius, mask.shape),
            mask,
            radius,
            nearest,
        )
        result[remaining] = nearest
        remaining = remaining[nearest == NO_INDEX]
    return result


def _compute_bounding_boxes(
    centres: np.ndarray, radius: float, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index ranges of the bounding box of a sphere around each centre."""
    first, last = np.ceil(centres - radius), np.floor(centres + radius) + 1
    return first.clip(0, shape).astype(np.int64), last.clip(0, shape).astype(np.int64)


@compiled
def _assign_voxels(
    vertices: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    block_vertices: np.ndarray,
    min_squares: np.ndarray,
    vertex_indices: np.ndarray,
) -> None:
    for v in range(len(vertices)):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        for a in range(first[v, 0], last[v, 0]):
            for b in range(first[v, 1], last[v, 1]):
                for c in range(first[v, 2], last[v, 2]):
                    block_vertex = block_vertices[a, b, c]
                    if block_vertex == NO_INDEX:
                        continue
                    # The difference of two squared distances is linear, so a corner bounds it.
                    min_excess = 0.0
                    for axis in range(3):
                        centre = BLOCK_SIZE * (a, b, c)[axis] + _HALF_BLOCK
                        offset, reference_offset = (
                            vertices[v, axis] - centre,
                            vertices[block_vertex, axis] - centre,
                        )
                        min_excess += (
                            offset * offset
                            - reference_offset * reference_offset
                            - 2 * _HALF_BLOCK * abs(offset - reference_offset)
                        )
                    if min_excess > 0:
                        continue
                    for i in range(
                        BLOCK_SIZE * a, min(BLOCK_SIZE * (a + 1), vertex_indices.shape[0])
                    ):
                        for j in range(
                            BLOCK_SIZE * b, min(BLOCK_SIZE * (b + 1), vertex_indices.shape[1])
                        ):
                            planar_square = (i - x) * (i - x) + (j - y) * (j - y)
                            for k in range(
                                BLOCK_SIZE * c, min(BLOCK_SIZE * (c + 1), vertex_indices.shape[2])
                            ):
                                square = planar_square + (k - z) * (k - z)
                                if square < min_squares[i, j, k]:
                                    min_squares[i, j, k], vertex_indices[i, j, k] = square, v


@compiled
def _search_voxels(
    vertices: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    mask: np.ndarray,
    radius: float,
    result: np.ndarray,
) -> None:
    for v in range(len(vertices)):
        x, y, z, min_square = vertices[v, 0], vertices[v, 1], vertices[v, 2], radius * radius
        for i in range(first[v, 0], last[v, 0]):
            for j in range(first[v, 1], last[v, 1]):
                for k in range(first[v, 2], last[v, 2]):
                    square = (i - x) * (i - x) + (j - y) * (j - y) + (k - z) * (k - z)
                    if mask[i, j, k] and square < min_square:
                        min_square, result[v] = square, (i * mask.shape[1] + j) * mask.shape[2] + k
