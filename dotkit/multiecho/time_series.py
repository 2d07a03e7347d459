"""Validation, steady-state selection and moments of arrays with dimensions (time, voxel)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import align_labels, require_dims
from dotkit.geometry.volume.voxel_grid import has_same_grid

MIN_METRIC_ECHO_COUNT = 3


def order_dims(array: xr.DataArray, *dims: str, name: str = "series") -> xr.DataArray:
    """Transpose ``array`` to ``dims``, which must be all of its dimensions."""
    require_dims(array, *dims, name=name)
    if array.ndim != len(dims):
        raise InputError(f"{name} must have exactly the dimensions {dims}, got {array.dims}.")
    return array.transpose(*dims)


def sort_echoes(echoes: xr.DataArray) -> xr.DataArray:
    """Transpose ``echoes`` to (echo, time, voxel) and sort them by echo time."""
    echoes = order_dims(echoes, "echo", "time", "voxel", name="echoes")
    if "echo_time" not in echoes.coords:
        raise InputError(
            "echoes must have an echo_time coordinate. Use multiecho.read or from_arrays."
        )
    return echoes if (np.diff(echoes["echo_time"].values) > 0).all() else echoes.sortby("echo_time")


def align_voxels(array: xr.DataArray, reference: xr.DataArray, name: str) -> xr.DataArray:
    """Select from ``array`` the voxels of ``reference``, which must share its grid."""
    if not has_same_grid(array, reference):
        raise InputError(f"The {name} must be on the run's voxel grid. Compute both from one run.")
    return align_labels(array, reference, "voxel", names=(name, "run"))


def get_steady_index(array: xr.DataArray | xr.Dataset) -> Any:
    """Return the index of the steady-state volumes: a slice (no copy) if they are contiguous."""
    if "steady" not in array.coords:
        return slice(None)
    index = np.flatnonzero(array["steady"].values)
    if not len(index):
        raise InputError(
            "The steady coordinate must be true for some volume. Exclude fewer volumes."
        )
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] < len(index) else index


def make_component_names(count: int) -> list[str]:
    """Return tedana's component names: ICA_00, ICA_01 and so on."""
    return [f"ICA_{index:0{max(2, len(str(count)))}d}" for index in range(count)]


def iterate_volumes(echoes: xr.DataArray) -> Iterator[np.ndarray]:
    """Yield each volume as (echo, voxel) in one reused float32 buffer, with 0 for NaN."""
    values, buffer = echoes.values, np.empty(echoes.shape[::2], np.float32)
    for index in range(values.shape[1]):
        buffer[:] = values[:, index]
        if values.dtype.kind == "f" and not np.isfinite(buffer).all():
            np.nan_to_num(buffer, copy=False, posinf=0, neginf=0)
        yield buffer


def compute_moments(series: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Compute each voxel's mean and SD over the steady volumes of a (time, voxel) series."""
    values, steady = series.values, get_steady_index(series)
    mean, sd = np.empty((2, values.shape[1]), np.float32)
    for chunk in split_range(len(mean), len(values)):
        block = values[steady, chunk]
        mean[chunk] = block.mean(axis=0, dtype=float)
        centred = block - mean[chunk]
        sd[chunk] = np.sqrt(np.einsum("tv,tv->v", centred, centred) / len(block))
    if not np.isfinite(sd).all():
        raise InputError("series must be finite, got NaN or infinity. Remove those voxels.")
    return mean, sd


def compute_z_scores(series: xr.DataArray, voxels: Any = slice(None)) -> np.ndarray:
    """Z-score a (time, voxel) series by its steady volumes, in float32; constant voxels give 0."""
    mean, sd = (moment[voxels] for moment in compute_moments(series))
    scores = np.empty((series.shape[0], len(mean)), np.float32)
    voxels = slice(None) if len(mean) == series.shape[1] else voxels
    for row, volume in zip(scores, series.values, strict=True):
        np.subtract(volume[voxels], mean, out=row)
    scores /= np.where(sd > 0, sd, np.inf)
    return scores


def find_metric_voxels(series: xr.DataArray) -> np.ndarray:
    """Return the indices of the non-constant voxels with at least three good echoes."""
    is_usable = np.ptp(series.values[get_steady_index(series)], axis=0) > 0
    if "good_echoes" in series.coords:
        is_usable &= series["good_echoes"].values >= MIN_METRIC_ECHO_COUNT
    return np.flatnonzero(is_usable)
