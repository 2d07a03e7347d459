"""Landmark registration: an affine fit regularised towards the Procrustes similarity transform."""

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.probes.probe import Points

# Priors: the error of one landmark, and the relative variation of head proportions.
LANDMARK_ERROR_MM = 5.0
SHAPE_VARIATION = 0.08
SCALE_LIMITS = (0.75, 1.35)
MAX_RMS_MM = 18.0
MAX_RESIDUAL_MM = 35.0
# Landmarks with a smaller RMS extent along a direction do not constrain that direction.
MIN_EXTENT_MM = 12.0
MIN_PROBE_HEIGHT_MM = -10.0

MIRROR_MESSAGE = (
    "The probe is a mirror image of the head: {evidence}. Either one axis is reversed, or the "
    "ears (or nasion and inion) have swapped names. Correct the positions or the names, or "
    "register with only the landmarks that you trust: using=['NAS', 'LPA', 'RPA']."
)


def fit_landmarks(landmarks: Points, head: Head, optodes: np.ndarray) -> np.ndarray:
    """Return the 4 x 4 affine transform from ``landmarks`` to the head's of the same names.

    The fit is regularised towards a similarity transform, and equals it in any direction that the
    landmarks do not span. The same method therefore serves three fiducials and 300 points.
    """
    names = list(landmarks)
    if len(names) < 3:
        raise InputError(
            "The probe has too few landmarks to be placed on the head "
            f"({format_list(names) or 'none'}). It needs three: the nasion and both ears (NAS, "
            "LPA, RPA), or 10-05 points. If its positions are in the head's frame already, "
            "register it with aligned=True."
        )
    source = np.array([landmarks[name] for name in names])
    target = np.array([head.landmarks[name] for name in names])
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    source, target = source - source_centre, target - target_centre
    rms_extents = np.linalg.svd(target, compute_uv=False) / np.sqrt(len(names))
    if rms_extents[1] < MIN_EXTENT_MM or np.linalg.matrix_rank(source, rtol=0.02) < 2:
        raise InputError(
            f"The probe's landmarks ({format_list(names)}) lie at one point or along a line, which "
            "does not place it on the head. Give the nasion and both ears."
        )
    scale = np.linalg.norm(target) / np.linalg.norm(source)
    similarity, mirror = (
        scale * _solve_procrustes(source, target, handedness) for handedness in (1, -1)
    )
    residuals, mirror_residuals = (
        np.linalg.norm(source @ m - target, axis=1) for m in (similarity, mirror)
    )
    spans_volume = rms_extents[2] >= MIN_EXTENT_MM
    if spans_volume and _compute_rms(mirror_residuals) < min(_compute_rms(residuals), MAX_RMS_MM):
        evidence = f"its landmarks miss by {_compute_rms(residuals):.0f} mm, and by "
        evidence += f"{_compute_rms(mirror_residuals):.0f} mm once reflected"
        raise InputError(MIRROR_MESSAGE.format(evidence=evidence))
    if _compute_rms(residuals) > MAX_RMS_MM or residuals.max() > MAX_RESIDUAL_MM:
        raise InputError(
            f"The probe fits the head badly: its landmarks miss by {_compute_rms(residuals):.0f} "
            f"mm (rms), and {names[residuals.argmax()]} by {residuals.max():.0f} mm. Check their "
            "names and positions."
        )
    if not SCALE_LIMITS[0] <= scale <= SCALE_LIMITS[1]:
        raise InputError(
            f"The probe fits the head badly: the head is {scale:.3g} times the size of its "
            "landmarks. Give positions in mm, and use a head of the participant's age."
        )
    # Coplanar landmarks fit their mirror image equally well, but with the probe upside down.
    up = np.linalg.svd(target, full_matrices=False).Vh[2]
    up *= np.sign((head.cortex.vertices.mean(axis=0) - target_centre) @ up)
    height = (optodes.mean(axis=0) - source_centre) @ similarity @ up
    if (
        not spans_volume
        and height < MIN_PROBE_HEIGHT_MM
        and _is_below_brain(head, target_centre, up)
    ):
        evidence = f"its optodes would lie {-height:.0f} mm below its landmarks, off the brain"
        raise InputError(MIRROR_MESSAGE.format(evidence=evidence))

    regularisation = (LANDMARK_ERROR_MM / SHAPE_VARIATION) ** 2
    linear = np.linalg.solve(
        source.T @ source + regularisation * np.eye(3),
        source.T @ target + regularisation * similarity,
    )
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = linear.T, target_centre - source_centre @ linear
    return affine


def _solve_procrustes(source: np.ndarray, target: np.ndarray, handedness: int) -> np.ndarray:
    """Return the least-squares orthogonal matrix of determinant ``handedness``, for row vectors."""
    left, _, right = np.linalg.svd(source.T @ target)
    return left * [1, 1, handedness * np.linalg.det(left @ right)] @ right


def _is_below_brain(head: Head, point: np.ndarray, up: np.ndarray) -> bool:
    """Return whether 90% of the cortex is above a plane, as it is for the fiducial plane."""
    return bool(np.mean((head.cortex.vertices - point) @ up > 0) > 0.9)


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
