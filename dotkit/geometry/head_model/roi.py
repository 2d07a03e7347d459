"""Points on the scalp, and regions of interest (ROIs) on the cortex."""

from collections.abc import Sequence

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_in_range
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.landmarks import landmark_name
from dotkit.geometry.mesh.closest_point import find_closest_points

# A landmark name, or (x, y, z) in mm.
Location = str | Sequence[float] | np.ndarray

MAX_SCALP_DISTANCE_MM = 30.0


def scalp_point(head: Head, place: Location) -> np.ndarray:
    """Return a landmark's position, or the closest scalp point to a position.

    Parameters
    ----------
    head
        Head model.
    place
        A landmark name such as "C3", or (x, y, z) in mm, at most 30 mm outside the scalp.

    Returns
    -------
    numpy.ndarray
        Position in mm, with shape (3,).
    """
    if isinstance(place, str):
        if landmark_name(place) not in head.landmarks:
            raise InputError(
                f"The head has no landmark {place!r}. Name a 10-05 point, such as 'C3'."
            )
        return head.landmarks[landmark_name(place)]
    point = np.asarray(place, float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError(
            f"A position must be a 10-05 name, or x, y and z in mm, got {point.tolist()}."
        )
    if np.abs(point).max() < 0.5:
        raise InputError(f"The position {point.tolist()} seems to be in metres. Give it in mm.")
    projection = find_closest_points(head.scalp, point[None])
    if projection.heights[0] > MAX_SCALP_DISTANCE_MM:
        raise InputError(
            f"The position {point.round(1).tolist()} is {projection.heights[0]:.0f} mm off the "
            "scalp. Give it in mm, in the head's frame."
        )
    return projection.points[0]


def vertices_near(head: Head, place: Location, radius: float = 10.0) -> np.ndarray:
    """Select a spherical region of interest on the cortex.

    Parameters
    ----------
    head
        Head model.
    place
        A landmark name, or (x, y, z) in mm. The sphere is centred on the closest cortical vertex.
    radius
        Radius in mm, from 0.5 to 200.

    Returns
    -------
    numpy.ndarray
        Indices into ``head.cortex.vertices``, excluding the medial wall.
    """
    require_in_range("radius", radius, 0.5, 200, units="mm")
    on_scalp = scalp_point(head, place)  # Also validates a numeric position.
    point = on_scalp if isinstance(place, str) else np.asarray(place, float)
    wall = head.cortex.medial_wall
    cortical = np.arange(len(head.cortex.vertices)) if wall is None else np.flatnonzero(~wall)
    vertices = head.cortex.vertices[cortical]
    centre = vertices[np.linalg.norm(vertices - point, axis=1).argmin()]
    return cortical[np.linalg.norm(vertices - centre, axis=1) <= radius]
