"""Provenance attributes: the version, the parameters, the history and the simulation flag."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import dotkit

# What is true of an input is true of everything that is computed from it.
_INHERITED_ATTRIBUTES = ("optical_density_base", "optical_density_base_source")
_MAX_HISTORY_VALUE_LENGTH = 60


def add_provenance[Result: (xr.DataArray, xr.Dataset)](
    result: Result, step: str, /, *inputs: object, **parameters: Any
) -> Result:
    """Return ``result`` with its parameters, and with the provenance of its inputs, as attributes.

    Parameters
    ----------
    result
        Its own attributes are kept, and count as those of a first input.
    step
        Name of the public function that computed it, for the ``history`` attribute.
    *inputs
        xarray objects, or objects such as a `Recording` that have a ``simulated`` field. The result
        is simulated if any of them is, and its history continues theirs. Other values are ignored.
    **parameters
        Stored as built-in Python types, except those that are None. Only a simulator passes
        ``simulated=True``.
    """
    attrs = {name: _to_builtin(value) for name, value in parameters.items() if value is not None}
    sources: list[Mapping[str, Any]] = [_get_attributes(source) for source in (result, *inputs)]
    arguments = ", ".join(
        f"{name}={text}"
        for name, value in attrs.items()
        if len(text := repr(value)) <= _MAX_HISTORY_VALUE_LENGTH
    )
    history: list[str] = []
    for source in sources:
        history += [
            line for line in str(source.get("history", "")).splitlines() if line not in history
        ]
        attrs = {name: source[name] for name in _INHERITED_ATTRIBUTES if name in source} | attrs
    if flags := [source["simulated"] for source in (*sources, attrs) if "simulated" in source]:
        attrs["simulated"] = any(flags)
    attrs["history"] = "\n".join([*history, f"{step}({arguments})"])
    result = result.assign_attrs(dotkit_version=dotkit.__version__, **attrs)
    if isinstance(result, xr.Dataset) and is_simulated(result):
        # A variable keeps the flag when it is taken out of its Dataset.
        for name in result.data_vars:
            result.variables[name].attrs["simulated"] = True
    return result


def is_simulated(source: object) -> bool:
    """Return whether an xarray object or a recording is flagged as simulated."""
    return bool(_get_attributes(source).get("simulated"))


def decode_attribute(value: Any) -> Any:
    """Return a list or dictionary attribute, which version 0.1.0 stored as JSON text."""
    return json.loads(value) if isinstance(value, str) else value


def format_description(values: xr.DataArray) -> str:
    """Return an array's long name and units, for a file header."""
    words = [values.attrs.get(name, "") for name in ("long_name", "units")]
    return " ".join(["simulated"] * is_simulated(values) + words).strip()


def _get_attributes(source: object) -> Mapping[str, Any]:
    if isinstance(source, xr.DataArray | xr.Dataset):
        return source.attrs
    if not hasattr(source, "simulated"):
        return {}
    attrs = _get_attributes(getattr(source, "data", None))
    return {**attrs, "simulated": bool(source.simulated or attrs.get("simulated"))}


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    return np.asarray(value).tolist()
