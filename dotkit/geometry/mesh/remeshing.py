"""Mesh decimation by Lloyd's algorithm, and scalp extraction by radial ray casting."""

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import ConvexHull

from dotkit.geometry.mesh.closest_point import normalise_vectors
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.volume.affine import apply_affine

LLOYD_STEPS = 8
SCALP_VERTEX_COUNT = 8000
SCALP_BLUR_MM = 1.5
RAY_STEP_MM = 1.0


def decimate_surface(surface: Surface, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of about ``vertex_count`` evenly spaced vertices, and their triangles.

    The vertices are the centres of geodesic Voronoi cells, so no triangle bridges a sulcus. Each
    junction of three cells gives one triangle.
    """
    vertices, areas = surface.vertices, surface.vertex_areas + 1e-12
    sampling_keys = np.random.default_rng(0).exponential(size=len(areas)) / areas
    seeds = np.sort(np.argsort(sampling_keys)[:vertex_count])
    for step in range(LLOYD_STEPS + 1):
        nearest_seeds = dijkstra(
            surface.edge_lengths, indices=seeds, min_only=True, return_predecessors=True
        )[2]
        # A connected component without a seed belongs to no cell.
        members = np.flatnonzero(nearest_seeds >= 0)
        cells = np.searchsorted(seeds, nearest_seeds[members])
        if step == LLOYD_STEPS:
            break
        sums = np.stack(
            [np.bincount(cells, (areas * axis)[members], len(seeds)) for axis in vertices.T], axis=1
        )
        centroids = sums / np.bincount(cells, areas[members], len(seeds))[:, None].clip(1e-12)
        order = np.lexsort((np.linalg.norm(vertices[members] - centroids[cells], axis=1), cells))
        seeds = np.sort(members[order[np.unique(cells[order], return_index=True)[1]]])
    faces = nearest_seeds[surface.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1) & (faces >= 0).all(axis=1)]
    # A cell with only two neighbours gives the same triangle twice, with opposite orientations.
    _, first, occurrence_counts = np.unique(
        np.sort(faces), axis=0, return_index=True, return_counts=True
    )
    vertex_indices, faces = np.unique(faces[first[occurrence_counts % 2 == 1]], return_inverse=True)
    return vertex_indices, faces.reshape(-1, 3)


def extract_outer_surface(
    tissue: np.ndarray, affine: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mesh of the points where rays from ``centre`` last exit a mask."""
    height = 1 - (2 * np.arange(SCALP_VERTEX_COUNT) + 1) / SCALP_VERTEX_COUNT
    azimuths, ring_radii = (
        np.pi * (3 - np.sqrt(5)) * np.arange(SCALP_VERTEX_COUNT),
        np.sqrt(1 - height**2),
    )
    rays = np.c_[ring_radii * np.cos(azimuths), ring_radii * np.sin(azimuths), height]
    faces = ConvexHull(rays).simplices
    inward = np.linalg.det(rays[faces]) < 0
    faces[inward] = faces[inward, ::-1]

    voxel_mm = np.linalg.norm(affine[:3, 0])
    blurred = ndimage.gaussian_filter(
        np.pad(tissue, 2).astype(np.float32), SCALP_BLUR_MM / voxel_mm, mode="constant"
    )
    corners = apply_affine(affine, np.array(list(np.ndindex(2, 2, 2))) * tissue.shape)
    radii = np.arange(0, np.linalg.norm(corners - centre, axis=1).max() + 5, RAY_STEP_MM)
    inverse = np.linalg.inv(affine)
    start, directions = (
        apply_affine(inverse, centre) + 2,
        normalise_vectors(rays) @ inverse[:3, :3].T,
    )
    profile = np.array(
        [ndimage.map_coordinates(blurred, (start + r * directions).T, order=1) for r in radii]
    )
    last = np.minimum(len(radii) - 1 - (profile >= 0.5)[::-1].argmax(axis=0), len(radii) - 2)
    inside, outside = (profile[last + offset, np.arange(len(rays))] for offset in (0, 1))
    step_fractions = np.clip((inside - 0.5) / np.maximum(inside - outside, 1e-6), 0, 1)
    return centre + (radii[last] + RAY_STEP_MM * step_fractions)[:, None] * rays, faces
