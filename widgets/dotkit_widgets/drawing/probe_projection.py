"""Azimuthal equidistant projection of a probe onto a plane."""

import numpy as np

from dotkit.geometry.mesh.closest_point import normalise_vectors
from dotkit.geometry.probes.probe import Probe

_FIDUCIALS = ("NAS", "LPA", "RPA")
_MIN_RELATIVE_THICKNESS = (
    0.01  # A probe with a smaller thickness-to-length ratio is treated as planar.
)


def project_probe(probe: Probe) -> dict[str, np.ndarray]:
    """Return each optode's 2-D position in mm, seen from outside with the top or nose up."""
    points = np.array(list(probe.optodes.values()))
    finite_points = points[np.isfinite(points).all(axis=1)]
    if not len(finite_points) or not np.ptp(finite_points[:, 2]):
        return dict(zip(probe.optodes, points[:, :2], strict=True))
    centroid, head_centre, front, top = finite_points.mean(axis=0), np.zeros(3), *np.eye(3)[1:]
    if all(name in probe.landmarks for name in _FIDUCIALS):
        nose, left, right = (probe.landmarks[name] for name in _FIDUCIALS)
        head_centre = (left + right) / 2
        front, top = (
            normalise_vectors(nose - head_centre),
            normalise_vectors(np.cross(right - left, nose - head_centre)),
        )
    _, singular_values, axes = np.linalg.svd(finite_points - centroid)
    normal = axes[2] * (np.sign(axes[2] @ (centroid - head_centre)) or 1)
    # The centre of the least-squares sphere, or a distant point if the probe is not convex.
    centre = np.linalg.lstsq(
        np.c_[2 * finite_points, np.ones(len(finite_points))], (finite_points**2).sum(axis=1)
    )[0][:3]
    if (
        len(finite_points) < 4
        or singular_values[2] < _MIN_RELATIVE_THICKNESS * singular_values[0]
        or (centroid - centre) @ normal <= 0
    ):
        centre = centroid - 1000 * singular_values[0] * normal

    rays, outward = points - centre, normalise_vectors(centroid - centre)
    across = normalise_vectors(np.cross(front if abs(outward @ top) > 0.9 else top, outward))
    tangential = rays @ np.c_[across, np.cross(outward, across)]
    # Arc lengths from the centroid are preserved, so that a whole-head cap does not overlap itself.
    radii = np.linalg.norm(tangential, axis=1)
    arcs = np.nanmean(np.linalg.norm(rays, axis=1)) * np.arctan2(radii, rays @ outward)
    return dict(
        zip(probe.optodes, tangential * (arcs / np.maximum(radii, 1e-9))[:, None], strict=True)
    )
