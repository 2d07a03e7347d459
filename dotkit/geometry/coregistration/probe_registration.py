"""Coregistration of a digitised or template probe to a head."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError, SizeLimitError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_in_range
from dotkit.core.xarray_utils import build_variable, set_metadata
from dotkit.geometry.coregistration.coordinate_systems import (
    get_transform_from_mni305,
    is_fiducial_system,
)
from dotkit.geometry.coregistration.landmark_fit import SCALE_LIMITS, fit_landmarks
from dotkit.geometry.head_model.atlas import atlas
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.landmarks import landmark_name
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.mesh.spring_relaxation import compute_pair_distances, relax_springs
from dotkit.geometry.probes.probe import Probe
from dotkit.geometry.volume.affine import apply_affine

MAX_OPTODE_COUNT = 5000
MAX_MEDIAN_HEIGHT_MM = 15.0
MAX_HEIGHT_MM = 30.0
# Optodes without landmarks count as in the head's frame if they are this close to its scalp ...
ALIGNED_MEDIAN_HEIGHT_MM = 5.0
ALIGNED_HEIGHT_MM = 12.0
# ... and a translation of 1 mm in any direction would move them off it by this RMS distance.
ALIGNED_MIN_RMS_OFFSET_MM = 0.15


def register(
    probe: Probe,
    head: Head,
    *,
    max_slide: float = 10.0,
    aligned: bool = False,
    using: Collection[str] | None = None,
) -> Probe:
    """Coregister a probe to a head, and project its optodes onto the scalp.

    The probe's landmarks are fitted to the head's, and each optode is projected onto the scalp.
    Both steps change the source-detector distances, which determine depth and amplitude, so a
    spring relaxation then moves the optodes along the scalp to restore the measured distances.

    Parameters
    ----------
    probe
        Probe with 3-D positions in mm and at least three of the head's landmarks, or a known
        ``coordinate_system``. A probe with neither is accepted, with a warning, if it encloses the
        head and already fits the scalp.
    head
        Head model.
    max_slide
        Approximate limit of an optode's displacement along the scalp, in mm. 0 disables relaxation.
    aligned
        Whether the positions are already in the head's frame. Landmarks are then not used.
    using
        Names of the landmarks to fit. By default, all.

    Returns
    -------
    Probe
        In the head's frame. Its ``registration`` holds, in mm, ``landmark_residual``,
        ``scalp_distance`` (before projection), ``slide`` and ``distance_change``. An optode that no
        channel uses is dropped if it has no position or is over 30 mm from the scalp.

    Examples
    --------
    >>> import dotkit as dk
    >>> head = dk.geometry.atlas()
    >>> probe = dk.geometry.register(dk.geometry.grid(head, "C3"), head)
    >>> bool(probe.registration["landmark_residual"].max() < 0.1)
    True
    """
    require_in_range("max_slide", max_slide, 0, units="mm")
    used_names = {name for pair in probe.pairs for name in pair}
    _require_positions(probe, used_names)
    finite_optodes = {name: xyz for name, xyz in probe.optodes.items() if np.isfinite(xyz).all()}
    names, points = np.array(list(finite_optodes)), np.array(list(finite_optodes.values()))
    in_use = np.isin(names, list(used_names))
    landmarks = {
        landmark_name(name): xyz for name, xyz in probe.landmarks.items() if np.isfinite(xyz).all()
    }
    if using is not None:
        if missing_names := [name for name in using if landmark_name(name) not in landmarks]:
            raise InputError(
                f"The probe has no landmark {format_list(missing_names)}. Leave it out of using."
            )
        landmarks = {name: landmarks[name] for name in map(landmark_name, using)}
    common_landmarks = [] if aligned else [name for name in landmarks if name in head.landmarks]
    from_mni305 = get_transform_from_mni305(probe.coordinate_system)
    if aligned:
        affine = np.eye(4)
    elif len(common_landmarks) < 3 and from_mni305 is not None:
        affine = _fit_coordinate_system(probe.coordinate_system, from_mni305, head, points[in_use])
    elif not common_landmarks and _is_already_aligned(head, points[in_use]):
        affine = np.eye(4)
        emit_warning(
            "The probe has no landmarks, but it already fits the scalp, so its positions "
            "were taken to be in the head's frame (x to the right, y forward, z up)."
        )
    else:
        affine = fit_landmarks(
            {name: landmarks[name] for name in common_landmarks}, head, points[in_use]
        )
    landmarks = {name: apply_affine(affine, xyz) for name, xyz in landmarks.items()}
    projection = find_closest_points(head.scalp, apply_affine(affine, points))
    heights = np.abs(projection.heights)
    _require_near_scalp(names[in_use], heights[in_use])

    retained_mask = heights <= MAX_HEIGHT_MM
    index = {name: row for row, name in enumerate(names[retained_mask].tolist())}
    springs = np.array([(index[source], index[detector]) for source, detector in probe.pairs])
    measured = probe.distances
    points = relax_springs(
        head.scalp, projection.points[retained_mask], springs, measured.values, max_slide
    )
    change = compute_pair_distances(points, springs) - measured
    residuals = [
        np.linalg.norm(landmarks[name] - head.landmarks[name]) for name in common_landmarks
    ]
    slides = np.linalg.norm(points - projection.points[retained_mask], axis=1)
    report = xr.Dataset(
        {
            "landmark_residual": build_variable(
                "landmark", np.array(residuals, float), "landmark residual", "mm"
            ),
            "scalp_distance": build_variable(
                "optode", heights[retained_mask], "distance to scalp before seating", "mm"
            ),
            "slide": build_variable("optode", slides, "slide along the scalp", "mm"),
            "distance_change": set_metadata(
                change, "change in source-detector distance", units="mm"
            ),
        },
        {"landmark": np.array(common_landmarks, str), "optode": list(index)},
    )
    return Probe(
        {name: points[index[name]] for name in probe.sources if name in index},
        {name: points[index[name]] for name in probe.detectors if name in index},
        probe.pairs,
        probe.wavelengths,
        landmarks,
        add_provenance(
            report,
            "register",
            head=head.name,
            coordinate_system="MNI305" if _is_atlas(head) else None,
            max_slide=max_slide,
            affine=affine,
        ),
        probe.actual_wavelengths,
        orientation=probe.orientation,
    )


def _is_atlas(head: Head) -> bool:
    # The name is compared first, so that another head does not cause the atlas to be built.
    return head.name.startswith("ICBM152") and np.array_equal(
        head.scalp.vertices, atlas().scalp.vertices
    )


def _fit_coordinate_system(
    name: str, from_mni305: np.ndarray, head: Head, optodes: np.ndarray
) -> np.ndarray:
    """Return the affine map from a declared coordinate system to the head, through the atlas."""
    template, affine = atlas(), np.linalg.inv(from_mni305)
    if is_fiducial_system(name):
        # The system fixes the origin and the axes. The size is that which fits the scalp best.
        candidates = [
            affine @ np.diag([scale, scale, scale, 1]) for scale in np.linspace(*SCALE_LIMITS, 61)
        ]
        heights = [
            find_closest_points(template.scalp, apply_affine(candidate, optodes)).heights
            for candidate in candidates
        ]
        affine = candidates[int(np.square(heights).sum(axis=1).argmin())]
    if _is_atlas(head):
        return affine
    common_landmarks = {
        key: xyz for key, xyz in template.landmarks.items() if key in head.landmarks
    }
    return fit_landmarks(common_landmarks, head, apply_affine(affine, optodes)) @ affine


def _require_positions(probe: Probe, used_names: set[str]) -> None:
    if not used_names:
        raise InputError("The probe has no channels. Give it source-detector pairs.")
    if len(probe.optodes) > MAX_OPTODE_COUNT:
        raise SizeLimitError(
            f"The probe has {len(probe.optodes)} optodes; the limit is {MAX_OPTODE_COUNT}."
        )
    remedy = "An image needs digitised or template positions in 3-D, with landmarks."
    optodes = {name: xyz for name, xyz in probe.optodes.items() if name in used_names}
    points = np.array(list(optodes.values()))
    if not np.nan_to_num(points).any():
        raise InputError(f"The probe has no 3-D positions. {remedy}")
    if missing_names := [name for name, xyz in optodes.items() if not np.isfinite(xyz).all()]:
        raise InputError(
            f"The probe has no 3-D positions for {format_list(missing_names)}. Give them, or leave "
            "their channels out."
        )
    if not points[:, 2].any():
        raise InputError(f"The probe is a flat layout, with no 3-D positions. {remedy}")


def _is_already_aligned(head: Head, points: np.ndarray) -> bool:
    projection = find_closest_points(head.scalp, points)
    heights = np.abs(projection.heights)
    # A small patch can fit the scalp by chance, far from its true location.
    min_mean_square_offset = np.linalg.eigvalsh(
        projection.normals.T @ projection.normals / len(points)
    )[0]
    return bool(
        np.median(heights) <= ALIGNED_MEDIAN_HEIGHT_MM
        and heights.max() <= ALIGNED_HEIGHT_MM
        and min_mean_square_offset >= ALIGNED_MIN_RMS_OFFSET_MM**2
    )


def _require_near_scalp(names: np.ndarray, heights: np.ndarray) -> None:
    if np.median(heights) > MAX_MEDIAN_HEIGHT_MM:
        raise InputError(
            f"The probe fits the head badly: its optodes lie a median {np.median(heights):.0f} mm "
            f"from the scalp (the limit is {MAX_MEDIAN_HEIGHT_MM:g}). Check that optodes and "
            "landmarks are in the same frame and unit, and that each landmark has the right name."
        )
    if (is_distant := heights > MAX_HEIGHT_MM).any():
        raise InputError(
            f"The probe fits the head badly at {format_list(names[is_distant])}: up to "
            f"{heights.max():.0f} mm from the scalp (the limit is {MAX_HEIGHT_MM:g}). Correct "
            "these positions, or leave their channels out."
        )
