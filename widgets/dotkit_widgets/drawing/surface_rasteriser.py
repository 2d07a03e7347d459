"""A z-buffer triangle rasteriser in NumPy, for images of a surface without OpenGL."""

import numpy as np
import xarray as xr

from dotkit.geometry.mesh.surface import Surface
from dotkit_widgets.drawing.surface_views import (
    Side,
    compute_grey_levels,
    expand_to_surface,
    get_vertex_positions,
    get_view_direction,
)
from dotkit_widgets.style import Scale

_AMBIENT = 0.45


class SurfaceRenderer:
    """An orthographic view of a surface, rasterised once and then coloured repeatedly.

    ``pixels`` is the length of the image's longer edge. The points ``include`` (mm) are also
    framed.
    """

    def __init__(
        self,
        surface: Surface,
        side: Side,
        *,
        shape: str = "pial",
        pixels: int = 520,
        include: np.ndarray | None = None,
    ) -> None:
        self.surface = surface
        towards = get_view_direction(side)
        right = np.cross((0, 0, 1), towards)
        right = get_view_direction(right if right.any() else "right")
        self._axes = np.stack([right, np.cross(right, towards), towards], axis=1)
        vertices = get_vertex_positions(surface, shape)
        view_points = (vertices if include is None else np.vstack([vertices, include])) @ self._axes
        span = np.ptp(view_points[:, :2], axis=0)
        margin = 0.025 * span.max()
        self._origin = np.append(view_points[:, :2].min(axis=0) - margin, 0)
        self._zoom = pixels / (span.max() + 2 * margin)
        self.width, self.height = np.ceil((span + 2 * margin) * self._zoom).astype(int).tolist()

        projected = self.project_points(vertices)
        self._pixels, self._corners, self._weights = _rasterise_faces(
            projected, surface.faces, self.width, self.height
        )
        self._depth = np.full(self.height * self.width, -np.inf)
        self._depth[self._pixels] = self._interpolate_vertices(projected[:, 2])
        diffuse = np.abs(
            Surface(projected, surface.faces).normals @ get_view_direction((-0.25, -0.35, 1))
        )
        self._illumination = self._interpolate_vertices(_AMBIENT + 0.65 * diffuse)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return each point's column, row and depth (towards the viewer) in pixels."""
        return (np.reshape(points, (-1, 3)) @ self._axes - self._origin) * self._zoom

    def is_visible(self, points: np.ndarray, tolerance: float = 8.0) -> np.ndarray:
        """Return whether each point is at most ``tolerance`` mm behind the surface."""
        column, row, depth = self.project_points(points).T
        pixel = row.astype(int) * self.width + column.astype(int)
        return depth + tolerance * self._zoom >= self._depth.take(pixel, mode="clip")

    def render_uniform(self, colour: tuple[int, int, int]) -> np.ndarray:
        """Return an RGB image of the surface in one colour."""
        return self._shade_pixels(np.array([colour]))

    def render_map(self, values: xr.DataArray, scale: Scale, threshold: float) -> np.ndarray:
        """Return an RGB image of a map over the grey surface."""
        vertex_values = expand_to_surface(values, self.surface)
        # At the edge of the field of view, a pixel interpolates only the finite corners.
        finite_weight = self._interpolate_vertices(np.isfinite(vertex_values))
        interpolated = self._interpolate_vertices(np.nan_to_num(vertex_values)) / np.where(
            finite_weight > 0.5, finite_weight, np.nan
        )
        levels = scale.levels(interpolated, threshold)[:, None]
        grey = self._interpolate_vertices(compute_grey_levels(self.surface))[:, None]
        return self._shade_pixels(
            np.where(levels > 0, scale.palette[levels[:, 0] - (levels[:, 0] > 0)], grey)
        )

    def _interpolate_vertices(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", values.astype(np.float32)[self._corners], self._weights)

    def _shade_pixels(self, colours: np.ndarray) -> np.ndarray:
        image = np.full((self.height * self.width, 3), 255, np.uint8)
        image[self._pixels] = np.minimum(colours * self._illumination[:, None], 255)
        return image.reshape(self.height, self.width, 3)


def _rasterise_faces(
    points: np.ndarray, faces: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the covered pixels, and the corners and barycentric weights of their front faces."""
    x, y, z = points.astype(np.float32).T[:, faces.T]
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    left, top = (np.ceil(coordinate.min(axis=0)).astype(np.int32) for coordinate in (x, y))
    columns = x.max(axis=0).astype(np.int32) - left + 1
    rows = y.max(axis=0).astype(np.int32) - top + 1
    # Rows increase downwards, so a front-facing triangle has a negative area.
    counts = np.where(area < 0, columns * rows, 0)

    face = np.repeat(np.arange(len(faces)), counts)
    within = np.arange(len(face)) - (np.cumsum(counts) - counts)[face]
    down, across = np.divmod(within.astype(np.int32), columns[face])
    column, row = left[face] + across, top[face] + down
    dx, dy = x[:, face] - column.astype(np.float32), y[:, face] - row.astype(np.float32)
    weights = np.stack([dx[i - 2] * dy[i - 1] - dx[i - 1] * dy[i - 2] for i in range(3)])
    weights /= area[face]
    inside = np.flatnonzero((weights > -1e-4).all(axis=0))

    face, weights, pixel = face[inside], weights[:, inside], (row * width + column)[inside]
    depth = np.einsum("ij,ij->j", z[:, face], weights)
    nearest = np.full(width * height, -np.inf, np.float32)
    np.maximum.at(nearest, pixel, depth)
    front = depth == nearest[pixel]
    return pixel[front], np.ascontiguousarray(faces[face[front]].T), weights[:, front]
