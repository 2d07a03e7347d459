"""Conversion of a probe's optodes to beams, each with the radius of its fluence field."""

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.mesh.spring_relaxation import compute_pair_distances
from dotkit.geometry.probes.probe import Probe
from dotkit.light.engine import Optodes
from dotkit.light.medium import Medium

MAX_SCALP_DISTANCE_MM = 2.0
MAX_CHANNEL_COUNT = 20_000
# In decay lengths: a field's minimum radius, and its margin beyond the optode's longest channel.
MIN_RADIUS, RADIUS_MARGIN = 8.0, 3.0
MAX_RADIUS = 30.0  # No instrument detects light after this attenuation.
MIN_RADIUS_MM, MAX_DECAY_LENGTH_MM = 30.0, 100.0


def build_optodes(head: Head, probe: Probe, medium: Medium) -> Optodes:
    """Return the optodes that channels use, as beams into the scalp."""
    if not 0 < len(probe.pairs) <= MAX_CHANNEL_COUNT:
        raise InputError(
            f"probe must have 1 to {MAX_CHANNEL_COUNT} channels, got {len(probe.pairs)}."
        )
    in_use = {name for pair in probe.pairs for name in pair}
    used_positions = {name: xyz for name, xyz in probe.optodes.items() if name in in_use}
    index_by_name = {name: index for index, name in enumerate(used_positions)}
    pairs = np.array(
        [(index_by_name[source], index_by_name[detector]) for source, detector in probe.pairs]
    )
    return build_beams(
        head, medium, tuple(used_positions), np.array(list(used_positions.values())), pairs
    )


def build_beams(
    head: Head, medium: Medium, names: tuple[str, ...], positions: np.ndarray, pairs: np.ndarray
) -> Optodes:
    """Return beams at positions on the scalp; ``pairs`` indexes those that form channels."""
    projection = find_closest_points(head.scalp, np.nan_to_num(positions))
    scalp_distances = np.linalg.norm(positions - projection.points, axis=1)
    if (is_off_scalp := ~(scalp_distances <= MAX_SCALP_DISTANCE_MM)).any():
        remedy = "Register it first, with dotkit.geometry.register(probe, head)."
        if np.ptp(positions, axis=0).max() < 1:
            remedy = f"Its positions seem to be in metres; give them in mm. {remedy}"
        raise InputError(
            f"The probe is not on this head: {format_list(np.array(names)[is_off_scalp])} do not "
            f"lie on the scalp, but up to {scalp_distances.max():.0f} mm from it. {remedy}"
        )
    max_channel_lengths = np.zeros(len(names))
    np.maximum.at(max_channel_lengths, pairs, compute_pair_distances(positions, pairs)[:, None])
    decay_length = 1 / max(medium.attenuation(), 1 / MAX_DECAY_LENGTH_MM)
    radii = np.minimum(
        max_channel_lengths + RADIUS_MARGIN * decay_length, MAX_RADIUS * decay_length
    )
    min_radius = max(MIN_RADIUS * decay_length, MIN_RADIUS_MM)
    return Optodes(
        names, projection.points, -projection.normals, np.maximum(radii, min_radius), pairs
    )
