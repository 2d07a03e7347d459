"""Reversible encoding of the parts of an xarray object that netCDF cannot hold."""

import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_ENCODING = "dotkit_encoding"
# Readers would interpret these attributes, and change the values or drop the attribute.
_RESERVED_ATTRIBUTES = frozenset(
    {"scale_factor", "add_offset", "missing_value", "coordinates", "dtype", "bounds", "endian"}
    | {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
)
_GLOBAL = ""


def encode_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Return a Dataset that netCDF can hold, with a JSON attribute that reverses the changes."""
    stacked = {
        dim: list(index.names)
        for dim, index in dataset.indexes.items()
        if dim in dataset.dims and isinstance(index, pd.MultiIndex)
    }
    dataset = dataset.reset_index(list(stacked))
    names = dict.fromkeys([*dataset.variables, *dataset.dims])
    renames = {
        name: f"{re.sub(r'[/\0]', '_', str(name))}_{index}"
        for index, name in enumerate(names)
        if not isinstance(name, str)
        or name in ("", ".")
        or re.search(r"[/\0]", name)
        # The "coordinates" attribute is a list that is separated by spaces.
        or (name in dataset.coords and name not in dataset.dims and len(name.split()) > 1)
    }
    renames = {name: "_".join(stored.split()) for name, stored in renames.items()}
    dataset = dataset.rename(renames).copy()
    attributes = {}
    containers: dict[Hashable, Any] = {_GLOBAL: dataset, **dataset.variables}
    for name, container in containers.items():
        is_time = name != _GLOBAL and container.dtype.kind in "mM"
        encoded = {
            key: value
            for key, value in container.attrs.items()
            if not _is_native_attribute(key, value) or (is_time and key in ("units", "calendar"))
        }
        if encoded:
            container.attrs = {
                key: value for key, value in container.attrs.items() if key not in encoded
            }
            attributes[name] = _encode_value(encoded)
    encoding = {
        "attributes": attributes,
        "times": [
            name for name, variable in dataset.variables.items() if variable.dtype.kind in "mM"
        ],
        "names": {stored: _encode_value(name) for name, stored in renames.items()},
        "stacked": list(stacked.items()),
    }
    if any(encoding.values()):
        dataset.attrs[_ENCODING] = json.dumps(encoding)
    return dataset


def decode_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Reverse `encode_dataset` on a Dataset that was read with ``decode_times=False``."""
    if _ENCODING not in dataset.attrs:
        return dataset
    encoding = json.loads(dataset.attrs.pop(_ENCODING), object_hook=_decode_object)
    for name in encoding["times"]:
        times = xr.Dataset({"times": dataset.variables[name].to_base_variable()})
        dataset[name] = xr.decode_cf(times, decode_timedelta=True).variables["times"].load()
    for name, attributes in encoding["attributes"].items():
        (dataset if name == _GLOBAL else dataset.variables[name]).attrs.update(attributes)
    dataset = dataset.rename(encoding["names"])
    for dim, levels in encoding["stacked"]:
        index = pd.MultiIndex.from_arrays([dataset[name].values for name in levels], names=levels)
        coords = xr.Coordinates.from_pandas_multiindex(index, dim)
        for name in levels:
            coords.variables[name].attrs.update(dataset[name].attrs)
        dataset = dataset.drop_vars(levels).assign_coords(coords)
    return dataset


def _is_native_attribute(key: object, value: object) -> bool:
    if not isinstance(key, str) or key[:1] in ("", "_") or key in _RESERVED_ATTRIBUTES:
        return False
    if isinstance(value, str):
        return "\0" not in value
    if isinstance(value, list | tuple):
        # netCDF does not distinguish a sequence of one element from a scalar.
        is_uniform = len(value) > 1 and len(set(map(type, value))) == 1
        return is_uniform and np.isscalar(value[0]) and _is_native_attribute(key, value[0])
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.size > 1 and value.dtype.kind in "iuf"
    return isinstance(value, int | float | np.number) and np.asarray(value).dtype.kind in "iuf"


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"array": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, np.ndarray | np.generic):
        return _encode_value(value.tolist())
    if isinstance(value, dict):
        return {"items": [[_encode_value(key), _encode_value(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_encode_value(item) for item in value]}
    if isinstance(value, list | set | frozenset):
        return [_encode_value(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _decode_object(fields: dict[str, Any]) -> Any:
    match fields:
        case {"array": list() | int() | float() | str() as values, "dtype": str(dtype)}:
            return np.array(values, dtype)
        case {"items": list(items)}:
            return dict(items)
        case {"tuple": list(items)}:
            return tuple(items)
    return fields
