"""Triangle meshes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dotkit.core.exceptions import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """A triangle mesh. Every ``vertex`` coordinate in dotkit holds indices into one.

    Parameters
    ----------
    vertices
        Positions in mm, with shape (n, 3).
    faces
        Zero-based vertex indices, with shape (m, 3), anticlockwise when seen from outside.
    pial, inflated
        Alternative positions of the same vertices in mm, for display.
    sulcal_depth
        One value per vertex, positive in sulci and negative on gyri, for shading.
    medial_wall
        True at vertices that close a hemisphere and are not cortex.
    """

    vertices: np.ndarray
    faces: np.ndarray
    pial: np.ndarray | None = None
    inflated: np.ndarray | None = None
    sulcal_depth: np.ndarray | None = None
    medial_wall: np.ndarray | None = None

    def __post_init__(self) -> None:
        vertices, faces = np.array(self.vertices, float), np.array(self.faces, np.int64)
        if vertices.ndim != 2 or vertices.shape[1] != 3 or not np.isfinite(vertices).all():
            raise InputError(f"vertices must be finite, with shape (n, 3), got {vertices.shape}.")
        if faces.ndim != 2 or faces.shape[1] != 3:
            raise InputError(f"faces must be triangles, with shape (m, 3), got {faces.shape}.")
        if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
            raise InputError(
                f"faces must hold zero-based indices into {len(vertices)} vertices, got indices "
                f"from {faces.min()} to {faces.max()}."
            )
        for name, array in (("vertices", vertices), ("faces", faces)):
            array.flags.writeable = False  # Derived properties are cached.
            object.__setattr__(self, name, array)

    def __repr__(self) -> str:
        return f"<Surface: {len(self.vertices):,} vertices, {self.area / 100:,.0f} cm²>"

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Symmetric adjacency matrix: 1 where an edge joins two different vertices."""
        start, end = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        start, end = start[start != end], end[start != end]
        ends = np.r_[start, end], np.r_[end, start]
        adjacency = sparse.csr_array((np.ones(len(ends[0])), ends), shape=(len(self.vertices),) * 2)
        adjacency.data[:] = 1
        return adjacency

    @cached_property
    def edge_lengths(self) -> sparse.csr_array:
        """Adjacency matrix of edge lengths in mm, for geodesic distances."""
        lengths = self.adjacency.copy()
        start, end = lengths.nonzero()
        lengths.data = np.linalg.norm(self.vertices[start] - self.vertices[end], axis=1)
        return lengths

    @cached_property
    def normals(self) -> np.ndarray:
        """Outward unit normals at the vertices; zero where a vertex has none."""
        summed = np.stack(
            [self._sum_at_vertices(component) for component in self._face_vectors.T], axis=1
        )
        return summed / np.maximum(np.linalg.norm(summed, axis=1, keepdims=True), 1e-30)

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        """A third of the area of the triangles around each vertex, in mm²."""
        return self._sum_at_vertices(np.linalg.norm(self._face_vectors, axis=1)) / 3

    @property
    def area(self) -> float:
        """Total area, in mm²."""
        return float(self.vertex_areas.sum())

    @cached_property
    def face_centres(self) -> np.ndarray:
        """The centroid of each triangle."""
        return self.vertices[self.faces].mean(axis=1)

    @cached_property
    def _face_vectors(self) -> np.ndarray:
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

    def _sum_at_vertices(self, face_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.faces.ravel(), np.repeat(face_values, 3), len(self.vertices))
