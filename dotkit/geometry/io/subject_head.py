"""Reading a subject-specific head model from an MRI segmentation and cortical surfaces."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.validation import require_in_range
from dotkit.geometry.coregistration.landmark_fit import fit_landmarks
from dotkit.geometry.head_model.atlas import atlas
from dotkit.geometry.head_model.atlas_constants import MEDIAL_WALL_THICKNESS_MM
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.landmarks import landmark_name
from dotkit.geometry.io.optode_tables import read_points
from dotkit.geometry.io.segmentation import Segmentation, read_label_volume, read_probability_maps
from dotkit.geometry.io.surface_readers import Paths, orient_outward, read_surfaces
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.mesh.remeshing import decimate_surface, extract_outer_surface
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.volume.affine import apply_affine, sample_labels

MIN_GREY_FRACTION = 0.7
MIN_VERTEX_COUNT = 1000
MAX_FIDUCIAL_DISTANCE_MM = 15.0
FIDUCIALS = ("NAS", "LPA", "RPA")


def read_head(
    segmentation: PathLike | Mapping[str, PathLike],
    tissues: Mapping[int, str] | PathLike | None = None,
    *,
    fiducials: Mapping[str, ArrayLike] | PathLike,
    cortex: Paths | None = None,
    white: Paths | None = None,
    pial: Paths | None = None,
    vertices: int = 25_000,
) -> Head:
    """Read a subject's head model from a segmentation in any orientation and voxel size.

    Parameters
    ----------
    segmentation
        A NIfTI or MGZ label volume, or the path of each tissue's probability map by name.
    tissues
        For a label volume: the name of each label, or a table of ``index`` and ``name``. "scalp",
        "skull", "csf", "grey" and "white" have default optical properties, and "air" is excluded.
    fiducials
        NAS, LPA and RPA in scanner coordinates (mm), or a table of ``name``, ``x``, ``y`` and
        ``z``. Missing 10-05 points are transferred from the atlas.
    cortex, white, pial
        FreeSurfer or GIFTI surfaces, each one file or one per hemisphere. Pass the mid-surface as
        ``cortex``, or pass ``white`` and ``pial`` to compute it.
    vertices
        Approximate vertex count to which a finer cortex is decimated.

    Returns
    -------
    Head
        In the segmentation's coordinates, in mm.
    """
    require_in_range("vertices", vertices, MIN_VERTEX_COUNT)
    surface, transforms = _read_mid_surface(cortex, white, pial)
    if isinstance(segmentation, Mapping):
        volume, name = read_probability_maps(segmentation), "probability maps"
    elif tissues is None:
        raise InputError(
            "tissues must name the labels, as in tissues={1: 'scalp', 2: 'skull', ...}."
        )
    else:
        volume, name = read_label_volume(segmentation, tissues), Path(segmentation).name
    surface = _decimate_and_transform(
        surface, _select_transform(surface, transforms, volume), int(vertices)
    )
    scalp = orient_outward(
        *extract_outer_surface(volume.labels > 0, volume.affine, surface.vertices.mean(axis=0))
    )
    user_landmarks = fiducials if isinstance(fiducials, Mapping) else read_points(fiducials)
    landmarks = _complete_landmarks(user_landmarks, scalp, surface)
    return Head(
        volume.labels, volume.affine, volume.tissues, surface, scalp, landmarks, name, volume.space
    )


def _read_mid_surface(
    cortex: Paths | None, white: Paths | None, pial: Paths | None
) -> tuple[Surface, list[np.ndarray]]:
    if cortex is not None and white is None and pial is None:
        return read_surfaces(cortex)
    if cortex is not None or white is None or pial is None:
        raise InputError("Give the mid-surface as cortex, or else both white and pial.")
    (inner, transforms), (outer, _) = read_surfaces(white), read_surfaces(pial)
    if not np.array_equal(np.sort(inner.faces), np.sort(outer.faces)):
        raise InputError(
            "The white and pial surfaces are not the same mesh. Give those of one person, with "
            "the hemispheres in the same order."
        )
    wall = np.linalg.norm(outer.vertices - inner.vertices, axis=1) < MEDIAL_WALL_THICKNESS_MM
    if wall.mean() > 0.5:
        raise InputError("The white and pial surfaces coincide. Give a mid-surface as cortex.")
    middle = (inner.vertices + outer.vertices) / 2
    return Surface(middle, inner.faces, pial=outer.vertices, medial_wall=wall), transforms


def _select_transform(
    surface: Surface, transforms: list[np.ndarray], volume: Segmentation
) -> np.ndarray:
    """Return the candidate transform that puts the most vertices in the grey matter."""
    transforms = [
        np.eye(4),
        *transforms,
        *([] if volume.from_freesurfer is None else [volume.from_freesurfer]),
    ]
    grey = next(label for label, name in volume.tissues.items() if name == "grey")
    points = (
        surface.vertices if surface.medial_wall is None else surface.vertices[~surface.medial_wall]
    )
    grey_fractions = [
        np.mean(
            sample_labels(volume.labels, volume.affine, apply_affine(candidate, points)) == grey
        )
        for candidate in transforms
    ]
    if max(grey_fractions) < MIN_GREY_FRACTION:
        raise InputError(
            f"The cortex does not lie in the volume's grey matter: {max(grey_fractions):.0%} of "
            f"its vertices do, and {MIN_GREY_FRACTION:.0%} must. Check that both are of one person "
            "and in one frame, that it is a mid-surface, and which label is grey."
        )
    return transforms[int(np.argmax(grey_fractions))]


def _decimate_and_transform(surface: Surface, transform: np.ndarray, vertex_count: int) -> Surface:
    retained_indices, faces = np.arange(len(surface.vertices)), surface.faces
    if len(retained_indices) > 1.1 * vertex_count:
        retained_indices, faces = decimate_surface(surface, vertex_count)
    return Surface(
        apply_affine(transform, surface.vertices[retained_indices]),
        faces if np.linalg.det(transform) > 0 else faces[:, ::-1],
        pial=None
        if surface.pial is None
        else apply_affine(transform, surface.pial[retained_indices]),
        medial_wall=None if surface.medial_wall is None else surface.medial_wall[retained_indices],
    )


def _complete_landmarks(
    user_landmarks: Mapping[str, ArrayLike], scalp: Surface, cortex: Surface
) -> dict[str, np.ndarray]:
    subject_landmarks = {
        landmark_name(name): np.asarray(xyz, float) for name, xyz in user_landmarks.items()
    }
    subject_landmarks = {
        name: xyz
        for name, xyz in subject_landmarks.items()
        if xyz.shape == (3,) and np.isfinite(xyz).all()
    }
    if missing := [name for name in FIDUCIALS if name not in subject_landmarks]:
        raise InputError(
            f"The fiducials lack {format_list(missing)}. Give x, y and z of each, in mm."
        )
    width = np.linalg.norm(subject_landmarks["LPA"] - subject_landmarks["RPA"])
    if width < 40:
        raise InputError(
            f"The fiducials' ears are {width:.3g} mm apart, so they may be in metres or "
            "centimetres. Give them in mm."
        )
    heights = np.abs(
        find_closest_points(
            scalp, np.array([subject_landmarks[name] for name in FIDUCIALS])
        ).heights
    )
    if heights.max() > MAX_FIDUCIAL_DISTANCE_MM:
        raise InputError(
            f"The fiducial {FIDUCIALS[heights.argmax()]} is {heights.max():.0f} mm from the scalp. "
            "Give fiducials in the scanner's mm, not in voxels or FreeSurfer's surface frame."
        )
    template = atlas()
    # The fit assumes an adult size, so the head is first scaled to the atlas.
    scale = np.linalg.norm(template.landmarks["LPA"] - template.landmarks["RPA"]) / width
    common_landmarks = {
        name: scale * xyz for name, xyz in subject_landmarks.items() if name in template.landmarks
    }
    try:
        to_atlas = fit_landmarks(common_landmarks, template, scale * cortex.vertices)
    except InputError as error:
        raise InputError(
            "The fiducials are not arranged as on a head. Check their names and positions, and "
            "that LPA is on the person's left, where x is lower."
        ) from error
    transferred = (
        apply_affine(np.linalg.inv(to_atlas), np.array(list(template.landmarks.values()))) / scale
    )
    points = dict(zip(template.landmarks, transferred, strict=True)) | subject_landmarks
    return dict(
        zip(points, find_closest_points(scalp, np.array(list(points.values()))).points, strict=True)
    )
