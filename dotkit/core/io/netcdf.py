"""Saving and loading xarray results as netCDF-4."""

import math
from contextlib import closing, nullcontext
from typing import Any

import xarray as xr

from dotkit.core.exceptions import (
    FileFormatError,
    InputError,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file, stage_file
from dotkit.core.io.hdf5_output import open_hdf5_output
from dotkit.core.io.netcdf_encoding import decode_dataset, encode_dataset
from dotkit.core.parallel import get_dask_client

FORMAT_VERSION = 1
_FORMAT_ATTRIBUTE = "dotkit_format"
# A saved DataArray is a file of one variable; this attribute holds that variable's name.
_ARRAY_ATTRIBUTE = "dotkit_array"
_UNNAMED = "unnamed"
_CHUNK_BYTES = 2**20


def save(result: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result as netCDF-4, with checksums.

    Parameters
    ----------
    result
        Any Dataset or DataArray. Attributes may be lists, dictionaries or booleans.
    path
        Output file. It is written atomically.
    overwrite
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import tempfile
    >>> import xarray as xr
    >>> import dotkit as dk
    >>> result = xr.DataArray([1.0, 2.0], dims="time", attrs={"band": [None, 0.5]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     dk.save(result, f"{directory}/result.nc")
    ...     dk.load(f"{directory}/result.nc").identical(result)
    True
    """
    if not isinstance(result, xr.DataArray | xr.Dataset):
        raise InputError(
            f"A {type(result).__name__} is not an xarray result. For a recording use "
            "dotkit.fnirs.write_snirf, and for a table dotkit.fnirs.write_table."
        )
    if isinstance(result, xr.DataArray):
        needs_name = result.name is None or result.name in result.coords
        name = _UNNAMED if needs_name else result.name
        result = result.to_dataset(name=name).assign_attrs({_ARRAY_ATTRIBUTE: name})
    # Encodings left by an earlier load would cut text that has grown longer since.
    stored = encode_dataset(result.drop_encoding()).assign_attrs(
        {_FORMAT_ATTRIBUTE: FORMAT_VERSION}
    )
    encoding = {
        name: _choose_filters(variable)
        for name, variable in stored.variables.items()
        if variable.ndim and variable.size and variable.dtype.kind in "biufcmM"
    }
    # A Dask cluster's workers write their own chunks, and can open the file only by its path.
    is_lazy = any(variable.chunks for variable in stored.variables.values())
    open_output: Any = nullcontext if is_lazy and get_dask_client() else open_hdf5_output
    with (
        stage_file(path, overwrite=overwrite) as temporary_path,
        open_output(temporary_path) as file,
    ):
        try:
            if is_lazy:
                stored.to_netcdf(file, engine="h5netcdf", encoding=encoding)
            else:  # to_netcdf would send the file object to any Dask cluster, as a lock's name.
                with closing(xr.backends.H5NetCDFStore.open(file, "w", lock=False)) as store:
                    stored.dump_to_store(store, encoding=encoding)
        except (TypeError, ValueError) as error:
            unsupported = [
                name for name, variable in stored.variables.items() if variable.dtype.kind in "OV"
            ]
            if not unsupported or isinstance(error, InputError):
                raise
            raise InputError(
                f"result must hold numbers, text or times, got Python objects in "
                f"{format_list(map(repr, unsupported))} ({error}). Convert them with astype."
            ) from error


def _choose_filters(variable: xr.Variable) -> dict[str, Any]:
    limits = [sizes[0] for sizes in variable.chunks] if variable.chunks else variable.shape
    chunk_shape: list[int] = []
    remaining = _CHUNK_BYTES // variable.dtype.itemsize
    for limit in reversed(limits):
        # Equal parts, since HDF5 stores a partial chunk at full size.
        part_count = math.ceil(limit / max(1, remaining))
        chunk_shape.insert(0, max(1, math.ceil(limit / max(1, part_count))))
        remaining //= chunk_shape[0]
    # A zeroed chunk passes Fletcher-32, but is not a zlib stream. Level 0 adds only the framing.
    filters = {"fletcher32": True, "compression": "gzip", "compression_opts": 0}
    return {"chunksizes": tuple(chunk_shape), **filters}


def load(path: PathLike) -> xr.Dataset | xr.DataArray:
    """Load a result that `save` wrote into memory.

    Parameters
    ----------
    path
        A netCDF-4 file from this or an earlier version of dotkit.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The saved object, with its coordinates and attributes. The file is closed.
    """
    path = require_file(path)
    message = "this is not a netCDF-4 file, or it is corrupt. Load a file that dotkit saved."
    with prefix_error_source(path), translate_read_errors(message):
        # Times are numbers of seconds, not dates or durations.
        result = xr.load_dataset(path, engine="h5netcdf", decode_times=False, phony_dims="sort")
    version = result.attrs.pop(_FORMAT_ATTRIBUTE, None)
    if version is None:
        raise FileFormatError(f"{path}: dotkit did not save this file. Try xarray.open_dataset.")
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{path}: its format is {version}, and this dotkit reads up to {FORMAT_VERSION}. "
            "Upgrade dotkit."
        )
    result = decode_dataset(result)
    name = result.attrs.pop(_ARRAY_ATTRIBUTE, None)
    if name is None:
        return result
    array = result[name]
    array.name = None if name == _UNNAMED else name
    return array
