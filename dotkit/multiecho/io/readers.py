"""Readers that return a run's echoes as one array of masked voxels."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError, SizeLimitError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.bids import parse_entities
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import build_variable
from dotkit.geometry.io.nifti import get_file_indices
from dotkit.geometry.volume.voxel_grid import build_voxel_coordinate
from dotkit.multiecho.io import bids, input_validation, nifti_reader
from dotkit.multiecho.io.timing import read_volume_times
from dotkit.multiecho.masking import brain_mask

MAX_SAMPLE_COUNT = 2**33
_MASK_VOLUME_COUNT = 10
_AFFINE_TOLERANCE_MM = 1e-3


def read(
    source: PathLike | Iterable[PathLike],
    *,
    echo_times: ArrayLike | None = None,
    repetition_time: float | None = None,
    mask: PathLike | None = None,
    dummy_volumes: int | None = None,
    exclude: Sequence[int] = (),
) -> xr.DataArray:
    """Read one multi-echo run from NIfTI files.

    Parameters
    ----------
    source
        One image for each echo, in any order; a directory that holds one run; or a single image
        whose last axis is the echo.
    echo_times
        In s, in the order of the files. By default they come from the JSON sidecars.
    repetition_time
        In s. By default it comes from the sidecars, or else from the headers.
    mask
        Mask image. By default the run's ``desc-brain_mask``, or else the result of `brain_mask`.
    dummy_volumes
        Number of leading volumes to exclude from every estimate. By default, those that fMRIPrep
        flagged, or else those that are brighter than the steady state.
    exclude
        Indices (from 0) of further volumes to exclude from the estimates. Noise-only and
        incomplete volumes are detected and excluded too.

    Returns
    -------
    xarray.DataArray
        The masked voxels in their stored dtype, with dimensions (echo, time, voxel). The
        coordinate ``steady`` is false for excluded volumes.

    Examples
    --------
    >>> import tempfile
    >>> from dotkit import multiecho
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     paths = multiecho.write_echoes(multiecho.simulate((16, 18, 12), 20).echoes, directory)
    ...     multiecho.read(paths).echo_time.values.tolist()
    [0.012, 0.028, 0.044, 0.06]
    """
    paths = _resolve_paths(source)
    images = [nifti_reader.open_image(path) for path in paths]
    sidecars = [bids.read_metadata(path) for path in paths]
    for path, fields in zip(paths, sidecars, strict=True):
        _require_magnitude_label(path, fields)
    _require_same_geometry(paths, images)
    names, volume_count = [str(path) for path in paths], nifti_reader.get_volume_count(images[0])
    is_stacked = len(paths) == 1 and echo_times is not None and np.size(echo_times) == volume_count
    if is_stacked:
        names, volume_count = [f"{paths[0]} (echo {index + 1})" for index in range(volume_count)], 1
    times = _resolve_echo_times(echo_times, names, [{}] * len(names) if is_stacked else sidecars)
    rank = np.argsort(np.argsort(times))
    volume_times = (
        read_volume_times(paths, images, sidecars, repetition_time, times.max())
        if volume_count > 1
        else np.zeros(1)
    )

    first = images[0 if is_stacked else int(times.argmin())]
    mask = mask or bids.find_companion_file(
        paths[0], "desc-brain_mask.nii.gz", "desc-brain_mask.nii"
    )
    inside = _read_mask(mask, first) if mask else _make_mask(first)
    affine, space = nifti_reader.get_affine(first), nifti_reader.get_space_code(first)
    voxel = build_voxel_coordinate(np.flatnonzero(inside), inside.shape, affine, space=space)
    if (sample_count := len(times) * volume_count * voxel.size) > MAX_SAMPLE_COUNT:
        raise SizeLimitError(
            f"{paths[0]}: the run has {sample_count:,} samples in the mask, and the limit is "
            f"{MAX_SAMPLE_COUNT:,}. Use a smaller mask, or split the run."
        )
    dtype = np.result_type(*map(nifti_reader.get_storage_dtype, images))
    signal = np.empty((len(times), volume_count, voxel.size), dtype)
    flat_indices = get_file_indices(voxel.values, inside.shape)

    def load_echo(file_index: int) -> None:
        for index, volume in enumerate(nifti_reader.read_volumes(images[file_index])):
            signal[(rank[index], 0) if is_stacked else (rank[file_index], index)] = volume.take(
                flat_indices
            )

    list(thread_map(load_echo, range(len(images)), "Reading echoes"))
    names = [names[index] for index in np.argsort(times)]
    if (
        dummy_volumes is None
        and (flagged := bids.read_non_steady_flags(paths[0], volume_count)) is not None
    ):
        dummy_volumes, exclude = 0, [*exclude, *np.flatnonzero(flagged)]
    echoes = _build_echoes(
        signal, np.sort(times), names, voxel, volume_times, dummy_volumes, exclude
    )
    simulated = sidecars[0].get("simulated") is True
    metadata = bids.select_run_metadata(
        paths[0], sidecars[0 if is_stacked else int(times.argmin())]
    )
    return add_provenance(
        echoes,
        "read",
        prefix=bids.get_run_prefix(paths[0]),
        simulated=simulated,
        source_metadata=metadata,
    )


def from_arrays(
    echoes: Sequence[np.ndarray],
    echo_times: ArrayLike,
    *,
    repetition_time: float,
    affine: ArrayLike,
    mask: np.ndarray | None = None,
    dummy_volumes: int | None = None,
    exclude: Sequence[int] = (),
) -> xr.DataArray:
    """Build the result of `read` from NumPy arrays.

    Parameters
    ----------
    echoes
        One array with shape (x, y, z, time) for each echo.
    echo_times, repetition_time
        In s.
    affine
        4 x 4 matrix from voxel indices to mm.
    mask
        Array with shape (x, y, z), positive in the brain. By default the result of `brain_mask`.
    dummy_volumes, exclude
        Volumes to exclude from the estimates, as in `read`.

    Returns
    -------
    xarray.DataArray
        The masked voxels, with dimensions (echo, time, voxel).
    """
    names = [f"Echo {index + 1}" for index in range(len(echoes))]
    times = input_validation.validate_echo_times(echo_times, names)
    require_positive("repetition_time", repetition_time)
    for name, echo in zip(names, echoes, strict=True):
        if echo.ndim != 4 or echo.shape != echoes[0].shape:
            raise InputError(
                f"All echoes must have one shape (x, y, z, time), got {echo.shape} for {name}."
            )
    order = np.argsort(times)
    if mask is None:
        mask = brain_mask(echoes[order[0]][..., :_MASK_VOLUME_COUNT].mean(axis=-1))
    if mask.shape != echoes[0].shape[:3] or not (inside := mask > 0).any():
        raise InputError(
            f"mask must be non-empty and have the echoes' shape {echoes[0].shape[:3]}, got shape "
            f"{mask.shape}."
        )
    signal = np.array([echoes[index][inside].T for index in order], order="C")
    voxel = build_voxel_coordinate(np.flatnonzero(inside), inside.shape, affine, space=1)
    names = [names[index] for index in order]
    volume_times = repetition_time * np.arange(signal.shape[1])
    assembled = _build_echoes(
        signal, times[order], names, voxel, volume_times, dummy_volumes, exclude
    )
    return add_provenance(assembled, "from_arrays", simulated=False)


def _build_echoes(
    signal: np.ndarray,
    times: np.ndarray,
    names: Sequence[str],
    voxel: xr.Variable,
    volume_times: np.ndarray,
    dummy_volumes: int | None,
    exclude: Sequence[int],
) -> xr.DataArray:
    input_validation.require_decay(signal, times, names)
    index = np.arange(signal.shape[1])
    dummy_count = (
        input_validation.count_dummy_volumes(signal[0]) if dummy_volumes is None else dummy_volumes
    )
    steady = (index >= dummy_count) & ~np.isin(index, exclude)
    if dummy_count < 0 or not steady.any() or not np.isin(exclude, index).all():
        raise InputError(
            f"The excluded volumes must lie in 0 to {index[-1]} and leave at least one, got "
            f"dummy_volumes={dummy_count} and exclude=[{format_list(exclude)}]."
        )
    steady &= ~input_validation.find_unusable_volumes(signal, steady)
    coords = {
        "echo": np.arange(1, len(times) + 1),
        "echo_time": build_variable("echo", times, "echo time", "s"),
        "time": build_variable("time", volume_times, "time", "s"),
        "steady": ("time", steady),
        "voxel": voxel,
    }
    attrs = {"long_name": "signal", "units": "a.u."}
    return xr.DataArray(signal, coords, ("echo", "time", "voxel"), "echoes", attrs)


def _resolve_paths(source: PathLike | Iterable[PathLike]) -> list[Path]:
    specified = [source] if isinstance(source, str | os.PathLike) else source
    if not (paths := [Path(path).expanduser() for path in specified]):
        raise InputError("source must name at least one echo, got none. Check the file pattern.")
    runs = bids.find_runs(paths[0]) if len(paths) == 1 and paths[0].is_dir() else [paths]
    if len(runs) > 1:
        raise InputError(
            f"{paths[0]}: source must hold one run, got {len(runs)} runs. List them with find_runs."
        )
    for path in runs[0]:
        if len({bids.get_run_prefix(path), bids.get_run_prefix(runs[0][0])} - {""}) > 1:
            raise InputError(
                f"{path}: it belongs to another run than {runs[0][0].name}. Give one run's echoes, "
                "or a directory."
            )
    # echo_times for a directory follow the echo numbers, so sort numerically (10 after 9).
    return paths if runs[0] is paths else sorted(runs[0], key=_get_echo_number)


def _get_echo_number(path: Path) -> int:
    return int(parse_entities(path).get("echo", 0))


def _require_magnitude_label(path: Path, fields: dict[str, Any]) -> None:
    part, kinds = parse_entities(path).get("part", "mag"), fields.get("imagetype")
    if fields.get("units") == "rad" or (isinstance(kinds, list) and "PHASE" in kinds):
        part = "phase"
    if part != "mag":
        raise InputError(f"{path}: this is a {part} image. Give only magnitude images (part-mag).")


def _require_same_geometry(paths: list[Path], images: list[Any]) -> None:
    """Raise InputError if the echoes differ in grid or volume count."""
    properties = {
        "shape": [image.shape[:3] for image in images],
        "number of volumes": [nifti_reader.get_volume_count(image) for image in images],
        "affine": [nifti_reader.get_affine(image)[:3].round(4).tolist() for image in images],
    }
    for name, values in properties.items():
        table = np.reshape(values, (len(paths), -1))
        is_equal = (np.abs(table[:, None] - table) <= _AFFINE_TOLERANCE_MM).all(axis=-1)
        majority = is_equal.sum(axis=1).argmax()  # The first file may be the mismatched one.
        if not is_equal[majority].all():
            mismatched = is_equal[majority].argmin()
            raise InputError(
                f"{paths[mismatched]}: its {name} is {values[mismatched]}, but that of "
                f"{paths[majority].name} is {values[majority]}. All echoes must come from one run, "
                "preprocessed alike."
            )


def _resolve_echo_times(
    specified: ArrayLike | None, names: list[str], sidecars: list[dict[str, Any]]
) -> np.ndarray:
    sidecar_times = []
    for name, fields in zip(names, sidecars, strict=True):
        with prefix_error_source(name):
            sidecar_times.append(bids.get_time_field(fields, "EchoTime"))
            if specified is None and sidecar_times[-1] is None:
                raise InputError(
                    "No JSON sidecar gives its EchoTime. Add one, or give echo_times=."
                )
    times = input_validation.validate_echo_times(
        np.array(sidecar_times) if specified is None else specified, names
    )
    for name, time, sidecar_time in zip(names, times, sidecar_times, strict=True):
        if sidecar_time and not np.isclose(sidecar_time, [time, 1000 * time], rtol=0.02).any():
            emit_warning(
                f"{name}: its sidecar's EchoTime is {sidecar_time:g}, but {time:g} s was given and "
                "used."
            )
            break
    return times


def _read_mask(path: PathLike, echo: Any) -> np.ndarray:
    image = nifti_reader.open_image(path)
    offset = nifti_reader.get_affine(image) - nifti_reader.get_affine(echo)
    aligned = np.abs(offset).max() <= _AFFINE_TOLERANCE_MM
    if image.shape[:3] != echo.shape[:3] or nifti_reader.get_volume_count(image) > 1 or not aligned:
        raise InputError(
            f"{path}: the mask must be one volume with the echoes' shape {echo.shape[:3]} and "
            f"affine, got shape {image.shape}. Resample it to their grid."
        )
    if not (inside := next(nifti_reader.read_volumes(image)) > 0).any():
        raise InputError(
            f"{path}: the mask is empty. Give another mask, or omit mask= to compute one."
        )
    return inside.reshape(echo.shape[:3], order="F")


def _make_mask(image: Any) -> np.ndarray:
    total = np.zeros(np.prod(image.shape[:3]), np.float32)
    for volume in islice(nifti_reader.read_volumes(image), _MASK_VOLUME_COUNT):
        input_validation.require_magnitude(volume, image.get_filename())
        total += np.nan_to_num(volume, posinf=0, neginf=0)
    with prefix_error_source(image.get_filename()):
        return brain_mask(total.reshape(image.shape[:3], order="F"))
