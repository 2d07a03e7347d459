"""NIfTI export, one volume at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from isal import igzip
from nibabel import Nifti1Header, Nifti1Image

from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import PathLike, stage_file
from dotkit.core.provenance import format_description
from dotkit.core.xarray_utils import require_dims
from dotkit.geometry.volume.voxel_grid import crop_grid, get_grid, to_volume

if TYPE_CHECKING:
    from dotkit.geometry.head_model.head import Head

_DESCRIPTION_BYTES = 79
_ALIGNED_SPACE = 2


def to_nifti(
    values: xr.DataArray, *, head: "Head | None" = None, crop: bool = False
) -> Nifti1Image:
    """Convert an image to NIfTI, for nibabel, nilearn and viewers.

    Parameters
    ----------
    values
        Image with dimension ``voxel`` or ``vertex``, and at most one other, such as ``time``.
    head
        For an image on the cortex: the head that ``vertex`` indexes. Each voxel within 3 mm of the
        cortex takes the value of its nearest vertex.
    crop
        Whether to crop the grid to the bounding box of the field of view.

    Returns
    -------
    nibabel.Nifti1Image
        0 outside the image's voxels. The header holds the long name, units and time step.
    """
    values = _convert_to_voxels(values, head, crop)
    volume = to_volume(values.astype(_get_storage_dtype(values), copy=False))
    return Nifti1Image(volume, get_grid(values)[1], _build_header(values))


def write_nifti(
    values: xr.DataArray,
    path: PathLike,
    *,
    head: "Head | None" = None,
    crop: bool = False,
    overwrite: bool = False,
) -> None:
    """Write an image as NIfTI, holding only one full volume in memory.

    Parameters
    ----------
    values, head, crop
        As in `to_nifti`.
    path
        Output file, ending in .nii or .nii.gz.
    overwrite
        Whether an existing file may be replaced.
    """
    if not Path(path).name.endswith((".nii", ".nii.gz")):
        raise InputError(f"path must end in .nii or .nii.gz, got {str(path)!r}.")
    values = _convert_to_voxels(values, head, crop)
    with stage_file(path, overwrite=overwrite) as temporary_path:
        write_volumes(values, iterate_volumes(values), temporary_path)


def get_file_indices(voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Convert C-order voxel indices to the Fortran order of a NIfTI file."""
    return np.asarray(np.ravel_multi_index(np.unravel_index(voxels, shape), shape, order="F"))


def iterate_volumes(values: xr.DataArray) -> Iterator[np.ndarray]:
    """Yield each full volume in file order, reusing one buffer."""
    shape, _ = get_grid(values)
    file_indices = get_file_indices(values["voxel"].values, shape)
    volume: np.ndarray = np.zeros(np.prod(shape), _get_storage_dtype(values))
    for row in np.atleast_2d(values.transpose(..., "voxel").values):
        volume[file_indices] = row
        yield volume


def write_volumes(template: xr.DataArray, volumes: Iterable[np.ndarray], path: Path) -> None:
    """Write full volumes with the header of ``template``."""
    is_compressed = path.suffix == ".gz"
    with igzip.IGzipFile(path, "wb", 1, mtime=0) if is_compressed else path.open("wb") as file:
        _build_header(template).write_to(file)
        for volume in volumes:
            file.write(volume.data)


def _convert_to_voxels(values: xr.DataArray, head: "Head | None", crop: bool) -> xr.DataArray:
    require_dims(values, name="The image")
    if values.ndim > 2 or not values.size:
        raise InputError(
            "values must be non-empty, with voxel or vertex and at most one more dimension, got "
            f"sizes {dict(values.sizes)}. Select or sum over the others."
        )
    if "vertex" in values.dims:
        if head is None:
            raise InputError("An image on the cortex needs head=, to place it in voxels.")
        from dotkit.geometry.head_model.surface_to_volume import map_surface_to_volume

        values = map_surface_to_volume(values, head)
    require_dims(values, "voxel", name="The image")
    return crop_grid(values) if crop else values


def _build_header(values: xr.DataArray) -> Nifti1Header:
    shape, affine = get_grid(values)
    header = Nifti1Header()
    header.set_data_shape((*shape, *(n for dim, n in values.sizes.items() if dim != "voxel")))
    header.set_data_dtype(_get_storage_dtype(values))
    header.set_qform(affine, space := int(values["voxel"].attrs.get("space", _ALIGNED_SPACE)))
    header.set_sform(affine, space)
    header.set_xyzt_units("mm")
    header["descrip"] = format_description(values).replace("µ", "u").encode()[:_DESCRIPTION_BYTES]
    steps = np.diff(values["time"].values) if "time" in values.indexes else np.empty(0)
    if steps.size and (step := steps.min()) > 0:
        # A series from which volumes were censored keeps its repetition time.
        counts = np.rint(steps / step)
        if np.allclose(steps, counts * step, rtol=1e-3):
            header.set_xyzt_units("mm", "sec")
            header["pixdim"][4] = steps.sum() / counts.sum()
            header["toffset"] = values["time"].values[0]
    return header


def _get_storage_dtype(values: xr.DataArray) -> type:
    return np.int16 if np.can_cast(values.dtype, np.int16) else np.float32
