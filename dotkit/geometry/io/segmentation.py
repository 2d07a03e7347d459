"""Tissue labels in cubic voxels, from a labelled volume or from probability maps."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import nibabel as nib
import numpy as np
from scipy import ndimage

from dotkit.core.exceptions import (
    FileFormatError,
    InputError,
    SizeLimitError,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.io.csv_tables import normalise_name, parse_numeric_column, read_table
from dotkit.geometry.head_model.atlas_constants import TISSUES
from dotkit.geometry.head_model.head import Space
from dotkit.geometry.volume.affine import apply_affine

MAX_VOXEL_COUNT = 2**28
NATIVE_VOXEL_LIMITS_MM = (0.79, 2.01)  # Cubic voxels of these sizes are used as they are.
FIELD_OF_VIEW_LIMITS_MM = (60.0, 600.0)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_FORMAT_MESSAGE = "This is not a NIfTI or MGZ volume, or it is corrupt."
_SPELLINGS = {
    "air": ("background", "outside", "air cavities", "air cavity", "sinus", "sinuses"),
    "scalp": ("skin", "soft tissue"),
    "skull": ("bone",),
    "csf": ("cerebrospinal fluid",),
    "grey": ("gm", "gray", "gray matter", "grey matter"),
    "white": ("wm", "white matter"),
}
_NAMES = {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)
}


class Segmentation(NamedTuple):
    """The volume fields of a `Head`, and the transform from FreeSurfer's surface frame."""

    labels: np.ndarray
    affine: np.ndarray
    tissues: dict[int, str]
    from_freesurfer: np.ndarray | None = None
    space: Space = "aligned"


def read_label_volume(path: PathLike, names: Mapping[int, str] | PathLike) -> Segmentation:
    """Read an integer volume, with label names as a mapping or a table."""
    if not isinstance(names, Mapping):
        table = read_table(
            names, ("index", "name"), aliases={"index": ("label", "id"), "name": ("tissue",)}
        )
        with prefix_error_source(names):
            indices = parse_numeric_column(table, "index")
            if len(set(indices)) < len(indices):
                raise InputError("An index is listed twice. Give each label one name.")
        names = dict(zip(indices.tolist(), table["name"], strict=True))
    values, affine, from_freesurfer, space = _read_volume(path)
    with prefix_error_source(path):
        present = np.unique(values)
        if (present != np.rint(present)).any():
            raise InputError(
                "A label volume must hold integers, got fractional values. Pass probability maps "
                "as a dict of paths by tissue."
            )
        tissue_by_label = {0: "air"} | {
            label: _normalise_tissue_name(name) for label, name in names.items()
        }
        if unnamed_labels := [
            f"{label:g}" for label in present.tolist() if label not in tissue_by_label
        ]:
            raise InputError(
                f"Its label {format_list(unnamed_labels)} has no tissue, and so no optical "
                "properties. Name it "
                'in tissues; "air" leaves it out.'
            )
        label_by_tissue = _assign_labels([tissue_by_label[label] for label in present.tolist()])
        lookup = np.array(
            [label_by_tissue[tissue_by_label[label]] for label in present.tolist()], np.uint8
        )
        grid = _select_cubic_grid(values.shape, affine)
        labels = _resample_volume(lookup[np.searchsorted(present, values)], affine, *grid, order=0)
        return _crop_to_head(labels, grid[1], label_by_tissue)._replace(
            from_freesurfer=from_freesurfer, space=space
        )


def read_probability_maps(maps: Mapping[str, PathLike]) -> Segmentation:
    """Label each voxel with its most probable tissue, or as air if their sum is at most 0.5."""
    label_by_tissue, grid = _assign_labels([_normalise_tissue_name(name) for name in maps]), None
    sums: dict[int, Any] = {}
    for name, path in maps.items():
        values, affine, from_freesurfer, space = _read_volume(path)
        with prefix_error_source(path):
            # Maps come as fractions, as percentages, and as bytes.
            full_scale = next(
                (scale for scale in (1, 100, 255) if values.max() <= 1.01 * scale), None
            )
            if full_scale is None or values.min() < -0.01 * full_scale:
                raise InputError(
                    "A probability map must range from 0 to 1, 100 or 255, got values from "
                    f"{values.min():g} to {values.max():g}."
                )
        grid = grid or _select_cubic_grid(values.shape, affine)
        if label := label_by_tissue[_normalise_tissue_name(name)]:
            probability = _resample_volume(
                values.astype(np.float32) / full_scale, affine, *grid, order=1
            )
            sums[label] = sums.get(label, 0) + probability
    if grid is None or not sums:
        raise InputError("There are no probability maps. Give a path for each tissue.")
    labels, max_probability = np.zeros(grid[0], np.uint8), np.zeros(grid[0], np.float32)
    for label, probability in sums.items():
        labels[probability > max_probability] = label
        np.maximum(max_probability, probability, out=max_probability)
    labels[sum(sums.values()) <= 0.5] = 0
    return _crop_to_head(labels, grid[1], label_by_tissue)._replace(
        from_freesurfer=from_freesurfer, space=space
    )


def _normalise_tissue_name(name: str) -> str:
    return _NAMES.get(normalise_name(name), name)


def _assign_labels(names: list[str]) -> dict[str, int]:
    """Return the atlas's labels for its tissues, and higher labels for other tissues."""
    standard_labels = {"air": 0} | {name: label for label, name in TISSUES.items()}
    others = sorted(set(names) - standard_labels.keys())
    if len(standard_labels) + len(others) > 256:
        raise InputError("There are over 255 tissues. Give labels of one tissue the same name.")
    return standard_labels | {
        name: label for label, name in enumerate(others, len(standard_labels))
    }


def _read_volume(path: PathLike) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, Space]:
    """Return the values in the orientation closest to RAS, and the affine in mm."""
    path = require_file(path)
    with prefix_error_source(path):
        with translate_read_errors(_FORMAT_MESSAGE):
            image: Any = nib.load(path)
        if not isinstance(image, nib.spatialimages.SpatialImage):
            raise FileFormatError(_FORMAT_MESSAGE)
        if len(image.shape) < 3 or np.prod(image.shape[3:]) > 1:
            raise InputError(f"The file must hold one 3-D volume, got shape {image.shape}.")
        if np.prod(image.shape, dtype=float) > MAX_VOXEL_COUNT:
            raise SizeLimitError(f"It has over {MAX_VOXEL_COUNT:,} voxels. Resample it to 1 mm.")
        with translate_read_errors(_FORMAT_MESSAGE):
            values = np.asarray(image.dataobj).reshape(image.shape[:3])
        affine, header, from_freesurfer = image.affine.copy(), image.header, None
        space: Space = "scanner"
        if isinstance(image, nib.MGHImage):
            from_freesurfer = affine @ np.linalg.inv(header.get_vox2ras_tkr())
        elif isinstance(header, nib.Nifti1Header) and (
            header["sform_code"] or header["qform_code"]
        ):
            affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1)
            space = get_args(Space)[(header["sform_code"] or header["qform_code"]) - 1]
        else:
            raise InputError(
                "Its header does not say which way is left. Save it as NIfTI with an sform."
            )
        field = np.linalg.norm(affine[:3, :3], axis=0) * values.shape
        is_head_sized = (
            FIELD_OF_VIEW_LIMITS_MM[0] <= field.min() <= field.max() <= FIELD_OF_VIEW_LIMITS_MM[1]
        )
        if not (is_head_sized and np.linalg.det(affine)):
            raise InputError(
                "The volume must span 60 to 600 mm, got "
                f"{' x '.join(f'{mm:.3g}' for mm in field)}. Its voxel size may be in metres or "
                "centimetres: correct the header to mm."
            )
    orientation = nib.orientations.io_orientation(affine)
    affine = affine @ nib.orientations.inv_ornt_aff(orientation, values.shape)
    values = np.nan_to_num(nib.orientations.apply_orientation(values, orientation))
    return values, affine, from_freesurfer, space


def _select_cubic_grid(
    shape: tuple[int, ...], affine: np.ndarray
) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the native grid if its voxels are cubes of a usual size, or else a 1 mm grid."""
    left, sizes, right = np.linalg.svd(affine[:3, :3])
    if np.ptp(sizes) < 1e-3 and NATIVE_VOXEL_LIMITS_MM[0] <= sizes[0] <= NATIVE_VOXEL_LIMITS_MM[1]:
        return shape, affine
    grid = np.eye(4)
    grid[:3, :3] = left @ right
    box = np.array(list(np.ndindex(2, 2, 2))) * shape - 0.5
    corners = apply_affine(grid.T @ affine, box)
    grid[:3, 3] = grid[:3, :3] @ (corners.min(axis=0) + 0.5)
    return tuple(np.ceil(np.ptp(corners, axis=0) - 1e-3).astype(int)), grid


def _resample_volume(
    values: np.ndarray, affine: np.ndarray, shape: tuple[int, ...], grid: np.ndarray, order: int
) -> np.ndarray:
    if values.shape == shape and np.allclose(affine, grid, atol=1e-4):
        return values
    matrix = np.linalg.inv(affine) @ grid
    return ndimage.affine_transform(
        values, matrix, output_shape=shape, order=order, mode="grid-constant"
    )


def _crop_to_head(
    labels: np.ndarray, affine: np.ndarray, label_by_tissue: dict[str, int]
) -> Segmentation:
    """Keep the largest connected component, cropped to its bounding box."""
    components, _ = ndimage.label(labels)
    sizes = np.bincount(components[components > 0], minlength=2)
    labels = labels * (components == sizes.argmax())
    present = np.bincount(labels[labels > 0], minlength=256) > 0
    tissues = {label: name for name, label in label_by_tissue.items() if present[label]}
    if "grey" not in tissues.values() or set(tissues.values()) <= {"grey", "white", "csf"}:
        raise InputError(
            "The segmentation must cover the whole head, with 'grey', 'scalp' and 'skull', got "
            f"{format_list(tissues.values()) or 'no tissue'}."
        )
    (box,) = ndimage.find_objects((labels > 0).view(np.uint8))
    affine = affine.copy()
    affine[:3, 3] = apply_affine(affine, np.array([side.start for side in box]))
    return Segmentation(np.ascontiguousarray(labels[box]), affine, tissues)
