"""Volume-by-volume NIfTI reading, so that only masked voxels are held in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from dotkit.core.exceptions import FileFormatError, InputError, translate_read_errors
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.validation import validate_element_count

_MAX_VOXEL_COUNT = 2**28
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SECONDS = {"sec": 1.0, "unknown": 1.0, "msec": 1e-3, "usec": 1e-6}


def open_image(path: PathLike) -> Any:
    """Open a 3-D or 4-D image, reading only its header."""
    path = require_file(path)
    with translate_read_errors(f"{path}: this is not a NIfTI image, or it is corrupt."):
        image = nib.load(path)
    if len(shape := getattr(image, "shape", ())) not in (3, 4) or min(shape) < 1:
        raise FileFormatError(
            f"{path}: the image must be 3-D or 4-D, got shape {shape}. Give one image for each "
            "echo."
        )
    if (dtype := image.get_data_dtype()).kind not in "iuf":
        raise InputError(f"{path}: the values must be real, got {dtype}. Give magnitude images.")
    validate_element_count(
        np.prod(image.shape[:3], dtype=float), f"{path}: a volume", _MAX_VOXEL_COUNT
    )
    return image


def get_volume_count(image: Any) -> int:
    """Return the number of volumes."""
    return int(image.shape[3]) if len(image.shape) == 4 else 1


def get_affine(image: Any) -> np.ndarray:
    """Return the affine in mm, whatever spatial unit the header declares."""
    return np.diag([*[_MILLIMETRES.get(_get_units(image)[0], 1.0)] * 3, 1.0]) @ image.affine


def get_space_code(image: Any) -> int:
    """Return the NIfTI code of the space that the affine maps to; scanner space if it has none."""
    if not isinstance(header := image.header, nib.Nifti1Header):
        return 1
    return int(header["sform_code"]) or int(header["qform_code"]) or 1


def get_repetition_time(image: Any) -> float | None:
    """Return the header's repetition time in s, or None if it states none.

    A step of 1 without a unit is what writers store when they are given none.
    """
    zooms, unit = image.header.get_zooms(), _get_units(image)[1]
    if len(zooms) < 4 or unit not in _SECONDS or not 0 < zooms[3] < np.inf:
        return None
    return (
        None if (zooms[3], unit) == (1, "unknown") else round(float(zooms[3]) * _SECONDS[unit], 6)
    )


def get_time_offset(image: Any) -> float:
    """Return the header's time of the first volume in s."""
    if not isinstance(header := image.header, nib.Nifti1Header):
        return 0.0
    offset = float(np.nan_to_num(header["toffset"], posinf=0, neginf=0))
    return round(offset * _SECONDS.get(_get_units(image)[1], 0.0), 6)


def _get_units(image: Any) -> tuple[str, str]:
    """The spatial and temporal unit. Formats other than NIfTI are in mm, with no stated time."""
    if not isinstance(header := image.header, nib.Nifti1Header):
        return "mm", "unknown"
    code, labels = int(header["xyzt_units"]), nib.nifti1.unit_codes.label
    return labels.get(code & 0x07, "unknown"), labels.get(code & 0x38, "unknown")


def get_storage_dtype(image: Any) -> np.dtype:
    """Return the stored dtype if it is unscaled and at most 16 bits wide, otherwise float32."""
    file_dtype = image.get_data_dtype().newbyteorder("=")
    return (
        file_dtype
        if _get_scaling(image) == (1, 0) and file_dtype.itemsize <= 2
        else np.dtype(np.float32)
    )


def read_volumes(image: Any) -> Iterator[np.ndarray]:
    """Yield each volume, flattened in the file's (Fortran) order."""
    path = Path(image.get_filename())
    with translate_read_errors(f"{path}: the image is truncated or corrupt. Copy it again."):
        if not path.name.lower().endswith(".nii.gz"):
            for index in range(get_volume_count(image)):
                volume = image.dataobj[..., index] if len(image.shape) == 4 else image.dataobj
                yield np.asarray(volume).ravel("F")
            return
        slope, intercept = _get_scaling(image)
        file_dtype = image.get_data_dtype()
        byte_count = int(np.prod(image.shape[:3])) * file_dtype.itemsize
        with igzip.open(path) as file:
            file.read(image.dataobj.offset)
            for _ in range(get_volume_count(image)):
                if len(content := file.read(byte_count)) < byte_count:
                    raise EOFError
                values = np.frombuffer(content, file_dtype)
                yield values if (slope, intercept) == (1, 0) else values * slope + intercept
            file.read(1)  # The checksum is only tested at the end.


def _get_scaling(image: Any) -> tuple[float, float]:
    return getattr(image.dataobj, "slope", np.nan), getattr(image.dataobj, "inter", np.nan)
