"""Reading of camera frames, labelled with their wavelengths, frequencies and phases."""

import glob
import math
import re
import uuid
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import (
    InputError,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.sfdi.io.file_names import check_names_match_labels, sort_paths
from dotkit.sfdi.io.image_stacks import (
    CORRUPT_FILE_MESSAGE,
    IMAGE_SUFFIXES,
    Stack,
    open_stack,
    select_frame_variable,
    validate_byte_count,
)
from dotkit.sfdi.io.manifest import read_manifest
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    align_for_broadcast,
    build_coordinate,
    build_pixel_coords,
    convert_to_floats,
)

AXES = ("time", "wavelength", "fx", "phase")


def read(
    source: PathLike | Sequence[PathLike],
    *,
    wavelengths: ArrayLike | None = None,
    fx: ArrayLike | None = None,
    phases: ArrayLike | None = None,
    times: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    order: Sequence[str] = AXES,
    pixel_size: float | None = None,
    saturation: float | None = None,
    variable: str | None = None,
    colour: Literal["red", "green", "blue"] | None = None,
    lazy: bool = False,
) -> xr.DataArray:
    """Read camera frames from image or array files.

    Parameters
    ----------
    source
        A TIFF, PNG, ``.npy``, ``.npz``, ``.mat`` or netCDF file; a list of files; a directory or
        pattern, whose files are sorted by the numbers in their names (2 before 10, 0.05 before
        0.1); or a CSV manifest with the columns ``file``, ``wavelength``, ``fx``, ``phase``, and
        any of ``exposure``, ``time`` and ``page``.
    wavelengths, fx, phases, times
        In nm, cycles per mm, degrees and s. Variables of these names in the file are the default.
    exposure
        In any one unit: a number, one for each wavelength, an array over the leading axes in
        ``order``, or a DataArray.
    order
        Axes from slowest to fastest changing. In MATLAB files, they follow rows and columns.
    pixel_size
        In mm, at the sample. With it, ``y`` and ``x`` are in mm.
    saturation
        The count at which the camera clips. See `demodulate` for the default.
    variable, colour
        Name of the array to read from the file, and the channel of a colour image.
    lazy
        Return a Dask array with one chunk per time point, which is read when it is computed.

    Returns
    -------
    xarray.DataArray
        Counts in the stored dtype. The dimensions are those of ``time, wavelength, fx, phase``
        that have labels, followed by ``y, x``.
    """
    paths = _list_paths(source)
    arguments = dict(zip(AXES, (times, wavelengths, fx, phases), strict=True), exposure=exposure)
    settings: dict[str, Any] = {name: item for name, item in arguments.items() if item is not None}
    if not set(order) <= set(AXES) or len(set(order)) < len(order):
        raise InputError(
            f"order must list axes among {format_list(AXES)} once each, got {order!r}."
        )
    if paths[0].suffix.lower() == ".nc" and len(paths) == 1:
        require_file(paths[0])
        with prefix_error_source(paths[0]):
            frames = _read_netcdf(paths[0], settings, variable, lazy)
    else:
        if paths[0].suffix.lower() in (".csv", ".tsv", ".xlsx"):
            stacks, frame_indices, file_settings = read_manifest(paths[0], variable, colour)
            order = AXES
        else:
            stacks = [open_stack(path, variable, colour) for path in paths]
            frame_indices = np.array(
                [(i, j) for i, item in enumerate(stacks) for j in range(len(item))]
            )
            file_settings = stacks[0].settings
        settings = file_settings | settings
        with prefix_error_source(paths[0] if len(paths) == 1 else None):
            frames = _assemble_frames(stacks, frame_indices, settings, order, lazy)
        if len(paths) > 1:
            labels = {str(dim): frames[dim].values for dim in frames.dims[:-2]}
            check_names_match_labels([stacks[index].path for index in frame_indices[:, 0]], labels)
    if "exposure" in settings:
        frames = frames.assign_coords(exposure=_align_exposure(settings["exposure"], frames))
    if pixel_size is not None:
        require_positive("pixel_size", pixel_size)
        frames = frames.assign_coords(build_pixel_coords(frames.shape[-2:], pixel_size))
    attributes = {name: frames.attrs.get(name) for name in ("saturation", "simulated")}
    attributes |= {} if saturation is None else {"saturation": saturation}
    frames = frames.transpose(..., *(dim for dim in AXES if dim in frames.dims), *IMAGE_DIMS)
    return add_provenance(
        set_metadata(frames.rename("frames"), "camera counts", units="1"), "read", **attributes
    )


def _list_paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    if not isinstance(source, str) and isinstance(source, Sequence):
        paths = [Path(item).expanduser() for item in source]
    elif (path := Path(source).expanduser()).is_dir():
        visible = (item for item in path.iterdir() if not item.name.startswith("."))
        paths = sort_paths(p for p in visible if p.suffix.lower() in IMAGE_SUFFIXES)
    elif path.exists() or not re.search(r"[*?\[]", str(path)):
        paths = [path]
    else:
        paths = sort_paths(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not paths:
        raise InputError(
            f"source must match at least one image, got none for {source}. Check the path."
        )
    return paths


def _read_netcdf(
    path: Path, settings: dict[str, Any], variable: str | None, lazy: bool
) -> xr.DataArray:
    with translate_read_errors(CORRUPT_FILE_MESSAGE), path.open("rb") as stream:
        engine = "scipy" if stream.read(3) == b"CDF" else "h5netcdf"
        file = xr.open_dataset(path, engine=engine, decode_times=False, decode_timedelta=False)
    with file:
        dataset = file.set_coords([name for name in ("exposure",) if name in file])
        frames = dataset[select_frame_variable({k: v.ndim for k, v in dataset.items()}, variable)]
        require_dims(frames, *IMAGE_DIMS, name="The frames")
        frames = frames.transpose(..., *IMAGE_DIMS)
        for name in settings.keys() & set(AXES):
            values = build_coordinate(name, settings[name])
            if frames.sizes.get(name) != values.size:
                raise InputError(
                    f"{name} must have as many values as that dimension of the file "
                    f"({frames.sizes.get(name, 'none')}), got {values.size}."
                )
            frames = frames.assign_coords({name: values})
        if lazy:
            return frames.chunk({dim: 1 for dim in ("time", "repeat") if dim in frames.dims})
        validate_byte_count(frames.nbytes)
        with translate_read_errors(CORRUPT_FILE_MESSAGE):
            return frames.load()


def _assemble_frames(
    stacks: list[Stack],
    frame_indices: np.ndarray,
    settings: dict[str, Any],
    order: Sequence[str],
    lazy: bool,
) -> xr.DataArray:
    """Build the labelled array. ``frame_indices`` holds the (stack, page) of each frame."""
    if missing_axes := [name for name in AXES if name in settings and name not in order]:
        if missing_axes != ["time"]:
            raise InputError(f"order must include {format_list(missing_axes)}, got {order!r}.")
        order = ["time", *order]
    coords = {name: build_coordinate(name, settings[name]) for name in order if name in settings}
    shape, first = tuple(item.size for item in coords.values()), stacks[0]
    layout = " × ".join(f"{item.size} {name}" for name, item in coords.items()) or "no settings"
    if len(frame_indices) != math.prod(shape):
        raise InputError(
            f"source must have {math.prod(shape)} frames for {layout}, got {len(frame_indices)}. "
            "Check for a missing or extra file, and pass all of wavelengths, fx, phases and times."
        )
    stored, requested = ([size for size in item if size > 1] for item in (first.shape[:-2], shape))
    if len(stored) > 1 and sorted(stored) == sorted(requested) and stored != requested:
        raise InputError(
            f"The frames must have the shape {layout}, got {stored}. Pass their order=."
        )
    dtype = first.dtype.newbyteorder("=")
    for item in stacks:
        if item.shape[-2:] != first.shape[-2:] or item.dtype.newbyteorder("=") != dtype:
            raise InputError(
                f"{item.path} must have the shape and dtype of {first.path}, {first.shape[-2:]} "
                f"{first.dtype}, got {item.shape[-2:]} {item.dtype}."
            )
    frame_indices, image_shape = frame_indices.reshape(*shape, 2), first.shape[-2:]
    read_frames = partial(_read_frames, stacks, image_shape, dtype)
    if lazy:
        import dask.array

        chunks = [1 if name == "time" else item.size for name, item in coords.items()]
        # Without a name, Dask would hash every stack.
        values = dask.array.from_array(frame_indices, (*chunks, 2)).map_blocks(
            read_frames,
            name=f"frames-{uuid.uuid4().hex}",
            chunks=(*chunks, *image_shape),
            new_axis=len(shape) + 1,
            meta=np.empty((0,) * (len(shape) + 2), dtype),
        )
    else:
        validate_byte_count(math.prod(shape + image_shape) * dtype.itemsize)
        values = read_frames(frame_indices)
    return xr.DataArray(values, coords, (*coords, *IMAGE_DIMS))


def _read_frames(
    stacks: list[Stack], image_shape: tuple[int, ...], dtype: np.dtype, frame_indices: np.ndarray
) -> np.ndarray:
    flat = frame_indices.reshape(-1, 2)
    frames = np.empty((len(flat), *image_shape), dtype)
    # Frames that follow each other in one file are read together.
    breaks = np.flatnonzero((np.diff(flat, axis=0) != (0, 1)).any(axis=1)) + 1
    for start, stop in pairwise([0, *breaks, len(flat)]):
        stack, page = flat[start]
        frames[start:stop] = stacks[stack].frames(int(page), int(page + stop - start))
    return frames.reshape(*frame_indices.shape[:-1], *image_shape)


def _align_exposure(exposure: Any, frames: xr.DataArray) -> xr.Variable:
    if isinstance(exposure, xr.DataArray):
        return align_for_broadcast(exposure, frames, ("exposure", "stack"))
    values = convert_to_floats("exposure", exposure).squeeze()
    varying_dims = [dim for dim in frames.dims[:-2] if frames.sizes[dim] > 1]
    dims = (
        varying_dims
        if values.ndim == len(varying_dims)
        else [dim for dim in varying_dims if dim != "time"]
    )
    dims = ["wavelength"] if values.ndim == 1 and "wavelength" in dims else dims[: values.ndim]
    if values.shape != tuple(frames.sizes[dim] for dim in dims):
        raise InputError(
            "exposure must be a number, one value per wavelength, or an array with the dimensions "
            f"({format_list(varying_dims)}), got shape {values.shape}."
        )
    return xr.Variable(dims, values)
