"""Projection of a flat optode layout onto the scalp (azimuthal or cylindrical)."""

from dataclasses import replace

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.roi import Location, scalp_point
from dotkit.geometry.mesh.closest_point import ClosestPoints, find_closest_points, normalise_vectors
from dotkit.geometry.mesh.spring_relaxation import compute_pair_distances, relax_springs
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.probes.probe import Probe

MAX_LAYOUT_OPTODE_COUNT = 2000
WALK_STEP_MM = 5.0
MAX_STRETCH = 0.25
MAX_SLIDE_MM = 30.0
MAX_DISTANCE_LIMITS_MM = (8.0, 300.0)
# Neighbours without a channel get weak springs: no projection of a plane preserves all distances.
NEIGHBOUR_COUNT = 4
NEIGHBOUR_STIFFNESS = 0.02
# Elevations of the scalp's normal, in degrees, between which a layout turns from up to forward.
# Each pair is for the midline and for the side; the hand knob, at 49°, is below the turn.
_TURN_START_ELEVATIONS, _TURN_END_ELEVATIONS = (43.5, 51.0), (52.0, 82.0)


def wrap(probe: Probe, head: Head, centre: Location = "C3", *, rotation: float = 0.0) -> Probe:
    """Project a flat layout onto the scalp, preserving its source-detector distances.

    Parameters
    ----------
    probe
        Layout in mm, with every optode at the same z, as seen from outside the head. Its y axis
        points up on the sides, the back and the forehead, and turns gradually to point forward on
        top of the head, from Fz to Pz.
    head
        Head model.
    centre
        Location of the layout's centre: a 10-05 name, or (x, y, z) in mm.
    rotation
        Anticlockwise rotation of the layout, in degrees.

    Returns
    -------
    Probe
        In the head's frame. Its ``orientation`` says where the layout's axes point.
    """
    used_names = {name for pair in probe.pairs for name in pair}
    names = [name for name in probe.optodes if name in used_names]
    if not 2 <= len(names) <= MAX_LAYOUT_OPTODE_COUNT:
        raise InputError(
            f"A layout must have 2 to {MAX_LAYOUT_OPTODE_COUNT} optodes in channels, got "
            f"{len(names)}."
        )
    points = np.array([probe.optodes[name] for name in names])
    if not np.isfinite(points).all() or not np.isfinite(rotation):
        raise InputError("The layout has an optode without a position. Give every one x and y.")
    if np.ptp(points[:, 2]) > 1e-6:
        raise InputError("The probe is not flat. Use dotkit.geometry.register for 3-D positions.")
    max_distance = float(probe.distances.max())
    if not MAX_DISTANCE_LIMITS_MM[0] <= max_distance <= MAX_DISTANCE_LIMITS_MM[1]:
        raise InputError(
            f"The layout's longest channel is {max_distance:.3g} mm. Give positions in mm, not in "
            "metres, centimetres or pixels."
        )
    layout = points[:, :2] - (points[:, :2].min(axis=0) + points[:, :2].max(axis=0)) / 2
    cosine, sine = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    rotation_matrix = np.array([[cosine, sine], [-sine, cosine]])
    layout = layout @ rotation_matrix
    index = {name: row for row, name in enumerate(names)}
    channels = np.array([(index[source], index[detector]) for source, detector in probe.pairs])
    nearest = np.linalg.norm(layout[:, None] - layout, axis=2).argsort(axis=1)[
        :, 1 : NEIGHBOUR_COUNT + 1
    ]
    neighbours = np.c_[np.repeat(np.arange(len(layout)), nearest.shape[1]), nearest.ravel()]
    springs = np.r_[channels, neighbours]
    stiffness_factors = np.r_[np.ones(len(channels)), np.full(len(neighbours), NEIGHBOUR_STIFFNESS)]
    centre_point = scalp_point(head, centre)
    starts = [
        project(head.scalp, centre_point, layout)
        for project in (project_azimuthal, project_cylindrical)
    ]
    start = min(starts, key=lambda candidate: compute_max_stretch(candidate, layout, channels))
    slide = min(max_distance, MAX_SLIDE_MM)
    positions = relax_springs(
        head.scalp,
        start,
        springs,
        compute_pair_distances(layout, springs),
        slide,
        stiffness_factors,
    )
    if (max_stretch := compute_max_stretch(positions, layout, channels)) > MAX_STRETCH:
        raise InputError(
            f"The layout does not fit on the head there: a channel's length would change by "
            f"{max_stretch:.0%}. Choose another centre or rotation, or wrap its parts one at a "
            "time."
        )
    return replace(
        probe,
        sources={name: positions[index[name]] for name in probe.sources if name in used_names},
        detectors={name: positions[index[name]] for name in probe.detectors if name in used_names},
        landmarks=head.landmarks,
        registration=None,
        coordinate_system="",
        orientation=_describe_axes(
            rotation_matrix
            @ _compute_layout_axes(find_closest_points(head.scalp, centre_point[None]).normals[0])
        ),
    )


def _describe_axes(axes: np.ndarray) -> str:
    """Return a sentence on the anatomical directions of a layout's x and y axes."""
    words = (
        ("to the subject's left", "to the subject's right"),
        ("backward", "forward"),
        ("down", "up"),
    )
    x_words, y_words = (
        " and ".join(
            words[k][int(axis[k] > 0)] for k in np.argsort(-abs(axis)) if abs(axis[k]) > 0.5
        )
        for axis in axes
    )
    return f"The layout's x axis points {x_words}, and its y axis {y_words}."


def compute_max_stretch(points: np.ndarray, layout: np.ndarray, springs: np.ndarray) -> float:
    """Return the largest relative change of a spring's length from the flat layout."""
    rest_lengths = compute_pair_distances(layout, springs)
    return float(
        (
            np.abs(compute_pair_distances(points, springs) - rest_lengths)
            / np.maximum(rest_lengths, 1)
        ).max()
    )


def project_azimuthal(scalp: Surface, centre: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """Map a layout to the scalp, preserving bearing and geodesic distance from ``centre``."""
    projection = find_closest_points(scalp, centre[None])
    distances = np.linalg.norm(layout, axis=1, keepdims=True)
    return _trace_geodesics(
        scalp, projection, layout @ _compute_layout_axes(projection.normals[0]), distances
    ).points


def project_cylindrical(
    scalp: Surface, centre: np.ndarray, layout: np.ndarray, pole: np.ndarray | None = None
) -> np.ndarray:
    """Map a layout to a band: x runs round the head perpendicular to ``pole``, y towards it."""
    projection = find_closest_points(scalp, centre[None])
    pole = _compute_layout_axes(projection.normals[0])[1] if pole is None else pole
    step_count = max(1, int(np.ceil(np.abs(layout[:, 0]).max() / WALK_STEP_MM)))
    for _ in range(step_count):
        direction = normalise_vectors(np.cross(pole, projection.normals))
        projection = find_closest_points(
            scalp, projection.points + direction * layout[:, :1] / step_count
        )
    direction = np.cross(projection.normals, np.cross(pole, projection.normals))
    return _trace_geodesics(scalp, projection, direction, layout[:, 1:]).points


def _compute_layout_axes(normal: np.ndarray) -> np.ndarray:
    """Return the directions of a layout's x and y axes on the scalp with this normal.

    No continuous field can point up all round the head. This one jumps only on the
    midline of the forehead, between AFFz and Fz, and is continuous everywhere else.
    """
    up, forward = (normalise_vectors(axis - (axis @ normal) * normal) for axis in np.eye(3)[[2, 1]])
    lateral_fraction = normal[0] ** 2 / (normal[0] ** 2 + normal[1] ** 2 + 1e-12)
    elevations = [
        np.interp(lateral_fraction, [0, 1], pair)
        for pair in (_TURN_START_ELEVATIONS, _TURN_END_ELEVATIONS)
    ]
    weight = np.interp(np.degrees(np.arcsin(normal[2].clip(-1, 1))), elevations, [0, 1])
    angle = (1 - weight) * np.arctan2(np.cross(forward, up) @ normal, forward @ up)
    x_axis = np.cos(angle) * np.cross(forward, normal) + np.sin(angle) * forward
    if not weight:  # At the front and back, forward has no component along the scalp.
        x_axis = normalise_vectors(np.cross(up, normal))
    return np.array([x_axis, np.cross(normal, x_axis)])


def _trace_geodesics(
    scalp: Surface, projection: ClosestPoints, direction: np.ndarray, distances: np.ndarray
) -> ClosestPoints:
    step_count = max(1, int(np.ceil(np.abs(distances).max() / WALK_STEP_MM)))
    for _ in range(step_count):
        projection = find_closest_points(
            scalp, projection.points + normalise_vectors(direction) * distances / step_count
        )
        direction = (
            direction - np.vecdot(direction, projection.normals)[:, None] * projection.normals
        )
    return projection
