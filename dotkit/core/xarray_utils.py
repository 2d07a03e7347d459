"""Validation, alignment and metadata of xarray objects."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list


def require_dims(array: object, *dims: Hashable, name: str = "array") -> None:
    """Raise `InputError` unless ``array`` is a DataArray that has all of ``dims``."""
    if not isinstance(array, xr.DataArray):
        requirement = f" with the dimensions {format_list(dims)}" if dims else ""
        raise InputError(
            f"{name} must be an xarray.DataArray{requirement}, got {type(array).__name__}."
        )
    if missing_dims := [dim for dim in dims if dim not in array.dims]:
        raise InputError(
            f"{name} must have the dimension {format_list(missing_dims)}, "
            f"got ({format_list(array.dims)})."
        )


def require_finite(array: xr.DataArray, name: str) -> None:
    """Raise `InputError` with the coordinates of the first NaN or infinite element, if any."""
    is_finite = np.isfinite(array.values)
    if not is_finite.all():
        indices = np.unravel_index(is_finite.argmin(), is_finite.shape)
        location = ", ".join(
            f"{dim} {array[dim].values[index]}"
            for dim, index in zip(array.dims, indices, strict=True)
        )
        raise InputError(f"{name} must be finite, but is NaN or infinite at {location}.")


def align_labels(
    array: xr.DataArray, reference: xr.DataArray, dim: str, *, names: tuple[str, str]
) -> xr.DataArray:
    """Select from ``array`` the labels of ``reference`` along ``dim``, in that order.

    A label that ``array`` lacks raises `InputError`, so that no data are lost to a join. ``names``
    are the names of the two arrays in messages.
    """
    for name, operand in zip(names, (array, reference), strict=True):
        if dim not in operand.indexes:
            raise InputError(f"The {name} must have a {dim!r} coordinate.")
        if not (index := operand.indexes[dim]).is_unique:
            raise InputError(
                f"The {name} must have unique labels, but has {dim} "
                f"{format_list(index[index.duplicated()])} more than once."
            )
    if array.indexes[dim].equals(reference.indexes[dim]):
        return array
    indices = array.indexes[dim].get_indexer(reference.indexes[dim])
    if (indices < 0).any():
        raise InputError(
            f"The {names[1]} has {dim} {format_list(reference.indexes[dim][indices < 0])}, which "
            f"the {names[0]} lacks. Compute both from the same setup, or select their common "
            "labels."
        )
    return array.isel({dim: indices})


def set_metadata(array: xr.DataArray, long_name: str, *, units: str, **attrs: Any) -> xr.DataArray:
    """Return the array with these attributes in place of those that it inherited."""
    result = array.copy(deep=False)
    result.attrs = {"long_name": long_name, "units": units, **attrs}
    return result


def build_variable(dims: Any, values: ArrayLike, long_name: str, units: str = "1") -> xr.Variable:
    """Return a data variable or coordinate with ``long_name`` and ``units``."""
    return xr.Variable(dims, values, {"long_name": long_name, "units": units})


def get_coords_along(array: xr.DataArray | xr.Dataset, *dims: Hashable) -> dict[Hashable, Any]:
    """Return the non-scalar coordinates whose dimensions are all among ``dims``."""
    coords = array.coords.variables.items()
    return {name: coord for name, coord in coords if coord.dims and set(coord.dims) <= set(dims)}


def get_coords_without(array: xr.DataArray | xr.Dataset, *dims: Hashable) -> dict[Hashable, Any]:
    """Return the coordinates that have none of ``dims``."""
    coords = array.coords.variables.items()
    return {name: coord for name, coord in coords if not set(dims) & set(coord.dims)}
