"""Reading numbers and strings from an untrusted HDF5 file."""

import math
import re
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from dotkit.core.exceptions import FileFormatError, InputError
from dotkit.core.io.corruption import build_corruption_error, translate_corruption
from dotkit.core.io.hdf5_heap_check import validate_string_heap
from dotkit.core.validation import validate_element_count

# Deflate's maximum ratio is 1,032, so an array that declares more was never written.
_MAX_COMPRESSION_RATIO = 1100
_MAX_UNCHECKED_BYTES = 2**16
_MAX_STRING_COUNT = 200_000
_SCALAR_SPACE = h5py.h5s.create(h5py.h5s.SCALAR)
_EXTERNAL_LINK_MESSAGE = (
    "points to another file, which dotkit does not follow. Save it all as one file."
)


def open_hdf5(path: Path) -> h5py.File:
    """Open an HDF5 file for reading."""
    with translate_corruption():
        try:
            return h5py.File(path, "r", locking="best-effort")
        except BlockingIOError as error:
            raise InputError("Another program is writing this file. Close it there.") from error


def get_member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset | None:
    """Return a member of ``group``, or None if there is none."""
    with translate_corruption():
        return group[name] if group.id.links.exists(name.encode()) else None


def require_self_contained(file: h5py.File) -> None:
    """Raise `InputError` if the file has an external link."""

    def find_external_link(name: bytes, link: h5py.h5l.LinkInfo) -> bytes | None:
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    with translate_corruption():
        name = file.id.links.visit(find_external_link, info=True)
    if name:
        raise FileFormatError(f"The entry {name.decode(errors='replace')} {_EXTERNAL_LINK_MESSAGE}")


def list_numbered_members(group: h5py.Group, stem: str) -> list[str]:
    """Return the member names ``stem``, ``stem1``, ``stem2`` and so on, in numerical order."""
    matches = (re.fullmatch(rf"{stem}(\d*)", name) for name in list_members(group))
    return [name for _, name in sorted((int(m[1] or 0), m[0]) for m in matches if m)]


def read_array(group: h5py.Group, name: str) -> np.ndarray:
    """Return a dataset in its stored type, or an empty array if there is none."""
    # The low-level calls are several times faster, and a file has thousands of tiny datasets.
    with translate_corruption():
        if not group.id.links.exists(name.encode()):
            return np.empty(0)
        dataset = h5py.h5o.open(group.id, name.encode())
        if not isinstance(dataset, h5py.h5d.DatasetID) or (shape := dataset.shape) is None:
            return np.empty(0)
        # Only contiguous, unfiltered data within this file have an offset.
        if (offset := dataset.get_offset()) is None:
            creation = dataset.get_create_plist()
            if creation.get_external_count() or creation.get_layout() == h5py.h5d.VIRTUAL:
                raise FileFormatError(f"The entry {group.name}/{name} {_EXTERNAL_LINK_MESSAGE}")
        dtype, storage_bytes = dataset.dtype, dataset.get_storage_size()
    count = math.prod(shape)
    if count * dtype.itemsize > _MAX_UNCHECKED_BYTES:
        validate_element_count(count, f"The entry {name}")
        if dtype.kind not in "fiub":
            validate_element_count(count, f"The entry {name}", _MAX_STRING_COUNT)
        if count * dtype.itemsize > _MAX_COMPRESSION_RATIO * storage_bytes:
            raise FileFormatError(
                f"The entry {name} declares {count:,} values that the file does not hold. "
                "The file is corrupt or was never finished."
            )
    if dtype.kind not in "fiubS" and not h5py.check_ref_dtype(dtype):
        if not h5py.check_string_dtype(dtype):
            raise build_corruption_error(f"{name} holds neither numbers nor text")
        if offset is not None and storage_bytes:
            validate_string_heap(dataset, offset, count)
    with translate_corruption():
        values = np.zeros(shape, dtype)
        if count:
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def read_numbers(group: h5py.Group, name: str) -> np.ndarray:
    """Return a dataset as floating-point numbers, or an empty array if there is none."""
    values = read_array(group, name)
    if values.dtype.kind == "f":
        return values if values.size > _MAX_UNCHECKED_BYTES else values.astype(float)
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The entry {name} must hold numbers, got {decode_strings(values)[:1]}. "
            "Export the file again."
        ) from error


def read_first_number(group: h5py.Group, name: str) -> float:
    """Return the first value of a dataset, or NaN if there is none."""
    # HDF5 raises unless the dataset is one number, which saves querying its shape and type.
    with suppress(KeyError, OSError, RuntimeError, TypeError, ValueError):
        dataset, value = h5py.h5d.open(group.id, name.encode()), np.empty(())
        if dataset.get_offset() is not None:
            dataset.read(_SCALAR_SPACE, h5py.h5s.ALL, value, h5py.h5t.NATIVE_DOUBLE)
            return float(value)
    values = read_numbers(group, name)
    return float(values.flat[0]) if values.size else np.nan


def list_members(group: h5py.Group) -> list[str]:
    """Return the names of the members of ``group``."""
    member_names: list[bytes] = []
    with translate_corruption():
        group.id.links.iterate(member_names.append)
    return [name.decode(errors="replace") for name in member_names]


def decode_strings(values: np.ndarray) -> list[str]:
    """Decode fixed- or variable-length strings. Of a 2-D array, return the first column."""
    if values.dtype.kind not in "SO" or not values.size:
        return []
    rows = np.atleast_1d(values.squeeze())
    rows = rows.reshape(len(rows), -1)
    if values.dtype.itemsize == 1:  # A MATLAB character matrix.
        items = [row.tobytes() for row in (rows if values.ndim > 1 else rows.T)]
    else:
        items = [item if isinstance(item, bytes) else b"" for item in rows[:, 0]]
    return [item.split(b"\0")[0].decode(errors="replace").strip() for item in items]


def read_string(group: h5py.Group, name: str) -> str:
    """Return a string or a formatted number, or "" if the dataset is missing."""
    values = read_array(group, name)
    if values.dtype.kind in "fiu" and values.size == 1:
        return f"{values.item():g}"
    return next(iter(decode_strings(values)), "")
