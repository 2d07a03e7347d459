"""Vertex positions, shading and view directions of a surface."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import require_dims
from dotkit.geometry.mesh.surface import Surface

SHAPES = ("pial", "inflated")
SIDES = {
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "top": (0, -0.01, 1),  # Slightly off the pole, so that the nose points up.
    "front": (0, 1, 0),
    "back": (0, -1, 0),
}
type Shape = Literal["pial", "inflated"]
type Side = Literal["left", "right", "top", "front", "back"] | Sequence[float] | np.ndarray


def get_vertex_positions(surface: Surface, shape: str) -> np.ndarray:
    """Return the vertices of ``shape``, or ``surface.vertices`` if the surface lacks it."""
    require_choice("shape", shape, SHAPES)
    vertices = getattr(surface, shape)
    return surface.vertices if vertices is None else vertices


def compute_grey_levels(surface: Surface) -> np.ndarray:
    """Return a grey level for each vertex, darker in the sulci."""
    depth = surface.sulcal_depth
    if depth is None:
        return np.full(len(surface.vertices), 200, np.uint8)
    return (185 - 32 * np.tanh(2 * depth / (depth.std() or 1))).astype(np.uint8)


def expand_to_surface(values: xr.DataArray, surface: Surface) -> np.ndarray:
    """Return a value for every vertex of the surface, NaN outside the field of view."""
    require_dims(values, "vertex", name="map")
    if values.ndim > 1:
        other_dims = ", ".join(str(dim) for dim in values.dims if dim != "vertex")
        raise InputError(
            f"map must have only the dimension vertex, got {values.dims}. Select one {other_dims} "
            "first."
        )
    vertex_values = np.full(len(surface.vertices), np.nan)
    vertices = values["vertex"].values
    if vertices.size and not 0 <= vertices.min() <= vertices.max() < len(vertex_values):
        raise InputError(
            f"map must have vertices below the surface's count, {len(vertex_values)}, got vertex "
            f"{vertices.max()}. Pass the surface that the map was computed on."
        )
    vertex_values[vertices] = values.values
    return vertex_values


def get_view_direction(side: Side) -> np.ndarray:
    """Return the unit vector towards the viewer, from a side's name or any vector."""
    if isinstance(side, str):
        require_choice("side", side, SIDES)
    vector = np.array(SIDES[side] if isinstance(side, str) else side, float)
    return vector / np.linalg.norm(vector)


def choose_view_direction(surface: Surface, points: np.ndarray) -> np.ndarray:
    """Return a view direction that faces points on or near the surface."""
    centre = surface.vertices.mean(axis=0)
    offset = np.reshape(points, (-1, 3)).mean(axis=0) - centre
    is_central = np.linalg.norm(offset) <= 0.1 * np.ptp(surface.vertices)
    # Near the vertex, a view that is not aligned with the head's axes appears rotated.
    if is_central or offset[2] > 2 * np.hypot(*offset[:2]):
        return get_view_direction("top")
    return get_view_direction(offset)


def choose_peak_view_direction(surface: Surface, values: xr.DataArray) -> np.ndarray:
    """Return a view direction that faces the largest magnitude of a map."""
    peak = np.nan_to_num(np.abs(expand_to_surface(values, surface)), nan=-1).argmax()
    return choose_view_direction(surface, surface.vertices[peak])


def describe_direction(side: Side) -> str:
    """Describe a view direction, such as "from above and the left"."""
    names = (("the left", "the right"), ("behind", "the front"), ("below", "above"))
    vector = get_view_direction(side)
    axes = [axis for axis in np.argsort(-np.abs(vector))[:2] if abs(vector[axis]) > 0.4]
    return "from " + " and ".join(names[axis][int(vector[axis] > 0)] for axis in axes)
