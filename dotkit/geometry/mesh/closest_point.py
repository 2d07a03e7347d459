"""Closest-point queries on a triangle mesh, with a k-d tree of the face centroids."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dotkit.core.chunking import split_range
from dotkit.geometry.mesh.surface import Surface

CANDIDATE_FACE_COUNT = 24
POINT_CHUNK_SIZE = 4096


class ClosestPoints(NamedTuple):
    """Surface points, their outward normals, and each query's signed distance (outside > 0)."""

    points: np.ndarray
    normals: np.ndarray
    heights: np.ndarray


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors along the last axis to unit length; zero vectors stay zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def find_closest_points(surface: Surface, points: np.ndarray) -> ClosestPoints:
    """Return the closest point on the surface's triangles to each point of an (n, 3) array."""
    candidate_count = min(CANDIDATE_FACE_COUNT, len(surface.faces))
    candidates = _build_face_tree(surface).query(points, range(1, candidate_count + 1))[1]
    projections = [
        _project_onto_faces(surface, surface.faces[candidates[chunk]], points[chunk])
        for chunk in split_range(len(points), chunk_size=POINT_CHUNK_SIZE)
    ]
    return ClosestPoints(*map(np.concatenate, zip(*projections, strict=True)))


def _project_onto_faces(surface: Surface, faces: np.ndarray, points: np.ndarray) -> ClosestPoints:
    corners = surface.vertices[faces]
    weights = _compute_barycentric_candidates(corners, points[:, None])
    projections = np.einsum("pfwc,pfcx->pfwx", weights, corners).reshape(len(points), -1, 3)
    best = np.linalg.norm(projections - points[:, None], axis=2).argmin(axis=1)
    rows = np.arange(len(points))
    face, candidate = np.divmod(best, weights.shape[2])
    corner_normals = surface.normals[faces[rows, face]]
    normals = normalise_vectors(
        np.einsum("pc,pcx->px", weights[rows, face, candidate], corner_normals)
    )
    offsets = points - projections[rows, best]
    heights = np.copysign(np.linalg.norm(offsets, axis=1), np.vecdot(offsets, normals))
    return ClosestPoints(projections[rows, best], normals, heights)


@lru_cache(maxsize=4)
def _build_face_tree(surface: Surface) -> KDTree:
    return KDTree(surface.face_centres)


def _compute_barycentric_candidates(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the barycentric coordinates of four candidates for each triangle's closest point.

    They are the closest point of each edge, and the projection onto the plane if it is inside.
    """
    edges = np.roll(corners, -1, axis=-2) - corners
    offsets = points[..., None, :] - corners
    edge_fractions = np.clip(
        np.vecdot(offsets, edges) / np.maximum(np.vecdot(edges, edges), 1e-30), 0, 1
    )
    identity = np.eye(3)
    on_edges = identity + edge_fractions[..., None] * (np.roll(identity, -1, axis=0) - identity)
    normal = np.cross(edges[..., :1, :], edges[..., 1:2, :])
    areas = np.roll(np.vecdot(np.cross(edges, offsets), normal), -1, axis=-1)
    inside = (areas > 0).all(axis=-1, keepdims=True)
    on_plane = np.where(inside, areas, on_edges[..., 0, :])
    on_plane /= on_plane.sum(axis=-1, keepdims=True)
    return np.concatenate([on_edges, on_plane[..., None, :]], axis=-2)
