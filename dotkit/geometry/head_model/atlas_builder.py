"""Building the atlas from ICBM152's tissue maps and fsaverage's surfaces."""

from functools import partial
from importlib.resources import files

import mne
import numpy as np
from nilearn import datasets
from scipy import ndimage

from dotkit.core.cache import Arrays
from dotkit.core.parallel import thread_map
from dotkit.core.progress import track_progress
from dotkit.geometry.head_model.atlas_constants import (
    MEDIAL_WALL_THICKNESS_MM,
    MNI305_TO_MNI152,
    TISSUES,
)
from dotkit.geometry.head_model.landmarks import landmark_name
from dotkit.geometry.mesh.closest_point import find_closest_points, normalise_vectors
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.mesh.voxelisation import voxelise_surface
from dotkit.geometry.volume.affine import apply_affine

SHAPE = (181, 231, 206)
AFFINE = np.array([[1.0, 0, 0, -90], [0, 1, 0, -128], [0, 0, 1, -100], [0, 0, 0, 1]])
SKULL_FRACTION = 0.55  # Of the gap between the inner skull and the air.
MAX_SKULL_THICKNESS_MM = 7.0
FIT_STAGES = ((2.0, 0.4), (1.0, 0.4), (0.0, 0.5))  # (Gaussian SD in mm, target probability).
FIT_STEPS = 40
WHITE_TO_MIDDLE_MM = 1.5
INFLATED_GAP_MM = 10.0
SIDES = ("left", "right")


def build_atlas_arrays() -> Arrays:
    """Return the arrays of the atlas head."""
    scalp, inner_skull = _read_bem_surface("head"), _read_bem_surface("inner_skull-bem")
    grey, white = datasets.load_mni152_gm_template(), datasets.load_mni152_wm_template()
    map_transform = np.linalg.inv(white.affine) @ MNI305_TO_MNI152
    grey, white = np.asarray(grey.dataobj), np.asarray(white.dataobj)
    return {
        "labels": _build_labels(scalp, inner_skull, grey, white, map_transform),
        "affine": AFFINE,
        "scalp_vertices": scalp.vertices,
        "scalp_faces": scalp.faces,
        **_build_cortex(white, map_transform),
        **_project_landmarks(scalp),
    }


def _read_bem_surface(name: str) -> Surface:
    path = files("mne") / "data" / "fsaverage" / f"fsaverage-{name}.fif"
    (surface,) = mne.read_bem_surfaces(str(path), verbose="error")
    return Surface(1000 * surface["rr"], surface["tris"])


def _sample_volume(volume: np.ndarray, affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(volume, apply_affine(affine, points).T, order=1)


def _compute_mask_distances(source_mask: np.ndarray, target_mask: np.ndarray) -> np.ndarray:
    """Return distances to ``target_mask`` only for ``source_mask``, to save memory."""
    nearest = ndimage.distance_transform_edt(
        ~target_mask, return_distances=False, return_indices=True
    )
    return np.linalg.norm(nearest[:, source_mask] - np.nonzero(source_mask), axis=0)


def _build_labels(
    scalp: Surface,
    inner_skull: Surface,
    grey: np.ndarray,
    white: np.ndarray,
    map_transform: np.ndarray,
) -> np.ndarray:
    label_by_tissue = {name: label for label, name in TISSUES.items()}
    head, cavity = (voxelise_surface(surface, AFFINE, SHAPE) for surface in (scalp, inner_skull))
    shell = head & ~cavity
    to_air, to_cavity = thread_map(
        partial(_compute_mask_distances, shell), [~head, cavity], "Skull"
    )
    skull = to_cavity <= np.minimum(SKULL_FRACTION * (to_air + to_cavity), MAX_SKULL_THICKNESS_MM)
    labels = np.zeros(SHAPE, np.uint8)
    labels[shell] = np.where(skull, label_by_tissue["skull"], label_by_tissue["scalp"])
    voxels = np.argwhere(cavity)
    grey_probability, white_probability = (
        _sample_volume(tissue_map, map_transform @ AFFINE, voxels) for tissue_map in (grey, white)
    )
    brain = np.where(
        grey_probability >= white_probability, label_by_tissue["grey"], label_by_tissue["white"]
    )
    labels[cavity] = np.where(
        grey_probability + white_probability > 0.5, brain, label_by_tissue["csf"]
    )
    return labels


def _build_cortex(white_map: np.ndarray, map_transform: np.ndarray) -> Arrays:
    meshes = datasets.load_fsaverage("fsaverage5")
    white, pial, inflated = (
        [np.array(meshes[kind].parts[side].coordinates, float) for side in SIDES]
        for kind in ("white_matter", "pial", "inflated")
    )
    left, right = (meshes["white_matter"].parts[side].faces for side in SIDES)
    start = Surface(np.concatenate(white), np.concatenate([left, right + len(white[0])]))
    thickness = np.linalg.norm(np.concatenate(pial) - start.vertices, axis=1)
    medial_wall = thickness < MEDIAL_WALL_THICKNESS_MM
    inflated[0][:, 0] -= inflated[0][:, 0].max() + INFLATED_GAP_MM / 2
    inflated[1][:, 0] -= inflated[1][:, 0].min() - INFLATED_GAP_MM / 2
    sulci = datasets.load_fsaverage_data("fsaverage5", data_type="sulcal").data.parts
    return {
        "cortex_vertices": _fit_mid_surface(start, ~medial_wall, white_map, map_transform),
        "cortex_faces": start.faces,
        "pial": np.concatenate(pial),
        "inflated": np.concatenate(inflated),
        "sulcal_depth": np.concatenate([sulci[side] for side in SIDES]).astype(float),
        "medial_wall": medial_wall,
    }


def _fit_mid_surface(
    start: Surface, is_movable: np.ndarray, white_map: np.ndarray, map_transform: np.ndarray
) -> np.ndarray:
    """Fit fsaverage's white surface to ICBM152's white matter, then step into the grey."""

    def smooth_vectors(vectors: np.ndarray) -> np.ndarray:
        return (vectors + start.adjacency @ vectors / start.adjacency.sum(axis=1)[:, None]) / 2

    surface = start
    for blur, level in track_progress(FIT_STAGES, "Cortex"):
        blurred = ndimage.gaussian_filter(white_map, blur)
        for _ in range(FIT_STEPS):
            normal_step = is_movable * (
                _sample_volume(blurred, map_transform, surface.vertices) - level
            )
            displacement = (
                surface.vertices + normal_step[:, None] * surface.normals - start.vertices
            )
            surface = Surface(start.vertices + smooth_vectors(displacement), start.faces)
    outward = normalise_vectors(smooth_vectors(smooth_vectors(surface.normals)))
    return surface.vertices + WHITE_TO_MIDDLE_MM * is_movable[:, None] * outward


def _project_landmarks(scalp: Surface) -> Arrays:
    montage = mne.channels.make_standard_montage("fsaverage_1005").get_positions()
    points = {landmark_name(name): xyz for name, xyz in montage["ch_pos"].items()}
    points |= {"NAS": montage["nasion"], "LPA": montage["lpa"], "RPA": montage["rpa"]}
    return {
        "landmark_names": np.array(list(points)),
        "landmarks": find_closest_points(scalp, 1000 * np.array(list(points.values()))).points,
    }
