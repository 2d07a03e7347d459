"""Coordinates, alignment and Dask chunking of SFDI images."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.xarray_utils import align_labels

IMAGE_DIMS = ("y", "x")
_ATTRIBUTES = {
    "fx": {"long_name": "spatial frequency", "units": "1/mm"},
    "wavelength": {"long_name": "wavelength", "units": "nm"},
    "phase": {"long_name": "phase", "units": "degree"},
    "time": {"long_name": "time", "units": "s"},
    "mua": {"long_name": "absorption coefficient", "units": "1/mm"},
    "musp": {"long_name": "reduced scattering coefficient", "units": "1/mm"},
}


def build_coordinate(name: str, values: ArrayLike) -> xr.DataArray:
    """Return a coordinate of unique finite numbers. Only time and phase may be negative."""
    numbers = _validate_labels(name, values)
    return xr.DataArray(
        numbers, {name: (name, numbers, get_quantity_attrs(name))}, attrs=get_quantity_attrs(name)
    )


def validate_frequencies(frequencies: ArrayLike) -> np.ndarray:
    """Return ``frequencies`` as floats, if there are two or more and all are unique."""
    fx = _validate_labels("fx", frequencies)
    if len(fx) < 2:
        raise InputError(
            "fx must have at least two frequencies to separate absorption from scattering, got "
            f"{format_numbers(fx)}. demodulate(add_planar=True) computes fx = 0 from the same "
            "frames."
        )
    return fx


def _validate_labels(name: str, values: ArrayLike) -> np.ndarray:
    numbers = np.atleast_1d(convert_to_floats(name, values))
    if numbers.ndim != 1 or not numbers.size or not np.isfinite(numbers).all():
        raise InputError(
            f"{name} must be a 1-D list of finite numbers, got [{format_numbers(numbers)}] with "
            f"shape {numbers.shape}."
        )
    if name not in ("time", "phase") and numbers.min() < 0:
        raise InputError(f"{name} must be non-negative, got {numbers.min():g}.")
    if len(np.unique(numbers)) < len(numbers):
        raise InputError(f"{name} must have unique values, got {format_numbers(numbers)}.")
    return numbers


def get_quantity_attrs(name: str) -> dict[str, str]:
    """Return a quantity's ``long_name`` and ``units``."""
    return dict(_ATTRIBUTES[name])


def convert_to_floats(name: str, values: Any) -> np.ndarray:
    """Convert the parameter ``name`` to a float array, or raise `InputError`."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numeric, got {str(values)[:60]!r}.") from error


def format_numbers(numbers: ArrayLike) -> str:
    """Format numbers for a message."""
    return format_list((f"{number:g}" for number in np.ravel(numbers)), 13)


def get_labels(array: xr.DataArray | xr.Dataset, dim: str, name: str) -> np.ndarray:
    """Return the values of a 1-D or scalar coordinate as a float vector."""
    if dim not in array.coords:
        raise InputError(
            f"{name} must have the coordinate {dim!r}, got ({format_list(array.coords)})."
        )
    return np.atleast_1d(convert_to_floats(dim, array.coords.variables[dim].values))


def align_numeric_labels(
    array: xr.DataArray, reference: xr.DataArray, dim: str, names: tuple[str, str]
) -> xr.DataArray:
    """Apply `align_labels` to labels that may be scalar, or rounded to float32."""
    available, requested = get_labels(array, dim, names[0]), get_labels(reference, dim, names[1])
    array = array if dim in array.dims else array.expand_dims(dim)
    if not np.array_equal(available, requested):
        is_close = np.isclose(requested[:, None], available, rtol=1e-5, atol=1e-9)
        snapped = np.where(is_close.any(axis=0), requested[is_close.argmax(axis=0)], available)
        target = xr.DataArray(requested, {dim: requested})
        array = align_labels(array.assign_coords({dim: snapped}), target, dim, names=names)
    return array if dim in reference.dims else array.squeeze(dim, drop=True)


def align_for_broadcast(
    array: xr.DataArray, reference: xr.DataArray, names: tuple[str, str]
) -> xr.Variable:
    """Align ``array`` to ``reference`` in all dimensions, so that it broadcasts against it."""
    if array.sizes.keys() & reference.sizes.keys() >= set(IMAGE_DIMS):
        sizes = [
            " × ".join(str(image.sizes[dim]) for dim in IMAGE_DIMS) for image in (array, reference)
        ]
        if sizes[0] != sizes[1]:
            raise InputError(
                f"The {names[0]} must have the {sizes[1]} pixels of the {names[1]}, got "
                f"{sizes[0]}. Use the same crop and binning for both."
            )
    for dim in ("wavelength", "fx", "phase"):
        if dim in array.coords and dim in reference.coords:
            array = align_numeric_labels(array, reference, dim, names)
    for dim in map(str, array.dims):
        if array.sizes[dim] == 1 and dim not in reference.dims:
            array = array.squeeze(dim, drop=True)
        elif array.sizes[dim] != reference.sizes.get(dim):
            raise InputError(
                f"The {names[0]} must have as many values of {dim} as the {names[1]} "
                f"({reference.sizes.get(dim, 'none')}), got {array.sizes[dim]}. Select or label "
                "the corresponding values."
            )
        elif (index := array.indexes.get(dim)) is not None and not index.equals(
            reference.indexes.get(dim, index)
        ):
            array = align_numeric_labels(array, reference, dim, names)
    return array.variable


def build_pixel_coords(shape: tuple[int, ...], pixel_size: float) -> dict[str, xr.Variable]:
    """Return ``y`` and ``x`` of the pixel centres, in mm from the image's corner."""
    return {
        dim: xr.Variable(dim, (np.arange(size) + 0.5) * pixel_size, {"units": "mm"})
        for dim, size in zip(IMAGE_DIMS, shape, strict=True)
    }


def get_pixel_size(image: xr.DataArray) -> float | None:
    """Return the pixel width in mm, or None unless the coordinate ``x`` is in mm."""
    is_in_mm = "x" in image.indexes and image.x.attrs.get("units") == "mm" and image.x.size > 1
    return abs(float(image.x[1] - image.x[0])) if is_in_mm else None


def get_exposure(frames: xr.DataArray) -> xr.Variable:
    """Return the validated ``exposure`` coordinate, or 1 if there is none."""
    if "exposure" not in frames.coords:
        return xr.Variable((), 1.0)
    exposure = frames.exposure.variable.compute()
    if not ((exposure.values > 0) & np.isfinite(exposure.values)).all():
        raise InputError(
            f"exposure must be positive and finite, got {format_numbers(exposure.values)}."
        )
    return exposure


def map_chunks[Data: (xr.DataArray, xr.Dataset)](
    function: Callable[[Data], Any], data: Data, core_dims: Collection[str]
) -> Any:
    """Return ``function(data)``, lazily and per chunk if ``data`` is backed by Dask.

    ``core_dims`` are never split, and ``function`` must preserve the other dimensions. It runs
    eagerly on the first item, so invalid input raises before the long computation starts.
    """
    if not data.chunks:
        return function(data)
    data = data.chunk({dim: -1 for dim in data.dims if dim in core_dims}).unify_chunks()
    chunks = {dim: sizes for dim, sizes in data.chunksizes.items() if len(sizes) > 1}
    first = function(data.isel(dict.fromkeys(chunks, slice(1))).compute())
    coords = {
        name: data[name].variable
        for name, coord in first.coords.items()
        if chunks.keys() & set(coord.dims)
    }
    # Repeating the first item lazily gives the shape and chunks of the result.
    repeats = {dim: np.zeros(data.sizes[dim], int) for dim in chunks}
    template = first.chunk().isel(repeats).chunk(chunks).assign_coords(coords)
    return xr.map_blocks(function, data, template=template)
