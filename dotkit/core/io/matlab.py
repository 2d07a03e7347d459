"""Reading variables from an untrusted MATLAB file (MAT versions 5 to 7.3)."""

import io
import math
import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dotkit.core.exceptions import SizeLimitError
from dotkit.core.io.corruption import build_corruption_error, translate_corruption
from dotkit.core.io.hdf5 import open_hdf5, read_array, require_self_contained
from dotkit.core.validation import MAX_ELEMENT_COUNT, validate_element_count

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _CHAR, _SPARSE, _LAST_NUMERIC = 1, 2, 4, 5, 15
_COMPLEX = 0x800
_MAX_DEPTH = 16
_MAX_ENTRY_COUNT = 100_000
_unpack = translate_corruption()(struct.unpack)
_unpack_from = translate_corruption()(struct.unpack_from)


def read_variables(path: Path, names: Collection[str] | None = None) -> dict[str, Any]:
    """Return the named variables, or all, with structures as dictionaries and arrays squeezed."""
    if not h5py.is_hdf5(path):
        return _read_version_5(path, names)
    with open_hdf5(path) as file:
        require_self_contained(file)
        return _read_version_7_3(file, names)


def _read_version_7_3(file: h5py.File, names: Collection[str] | None) -> dict[str, Any]:
    """Read a file saved with -v7.3, which is HDF5."""
    entries = iter(range(_MAX_ENTRY_COUNT))

    @translate_corruption()  # Nearly every line is a call of h5py.
    def read_entry(parent: h5py.Group, name: str, depth: int) -> Any:
        if depth > _MAX_DEPTH or next(entries, None) is None:
            raise SizeLimitError(f"The structures nest too deeply at {name}. The file is corrupt.")
        entry = parent[name]
        if isinstance(entry, h5py.Group):
            return {field: read_entry(entry, field, depth + 1) for field in entry}
        if "MATLAB_empty" in entry.attrs:
            return np.empty(0)
        if entry.dtype.names:  # Complex numbers, which no reader uses.
            return None
        values = read_array(parent, name).T.squeeze()
        if entry.attrs.get("MATLAB_class") == b"char":
            return values.astype("<u2").tobytes().decode("utf-16-le", errors="replace")
        if h5py.check_ref_dtype(entry.dtype):
            cell_paths = [file[reference].name.rpartition("/") for reference in values.ravel()]
            return [
                read_entry(file[group or "/"], cell, depth + 1) for group, _, cell in cell_paths
            ]
        return values

    # Groups such as #refs# hold the cells of other variables.
    with translate_corruption():
        stored_names = [name for name in file if name[0] != "#"]
    return {
        name: read_entry(file, name, 0) for name in stored_names if names is None or name in names
    }


def _read_version_5(path: Path, names: Collection[str] | None) -> dict[str, Any]:
    """Decompress and validate each variable first, since a corrupt one can crash SciPy."""
    from scipy.io import loadmat

    validate_element_count(path.stat().st_size / 8, "The file")
    stored = memoryview(path.read_bytes())
    header = bytes(stored[:_HEADER_BYTES])
    byte_order = "<" if header.endswith(b"IM") else ">"
    variables = {}
    for kind, body in _iterate_elements(stored[_HEADER_BYTES:], byte_order):
        start = _decompress_start(body, 1024)[8:] if kind == _COMPRESSED else body
        parts = list(islice(_iterate_elements(memoryview(start), byte_order), 3))
        if len(parts) < 3:
            raise build_corruption_error("a variable has no name")
        name = bytes(parts[2][1]).decode(errors="replace")
        if names is None or name in names:
            if kind == _COMPRESSED:
                body = _decompress_variable(body, byte_order, name)
            _check_matrix(body, byte_order, name, 0)
            tag = struct.pack(f"{byte_order}II", _MATRIX, len(body))
            stream = io.BytesIO(b"".join([header, tag, body]))
            del body, parts
            with translate_corruption():
                variables[name] = loadmat(stream, simplify_cells=True, spmatrix=False)[name]
    return variables


@translate_corruption()
def _decompress_start(compressed: memoryview, byte_count: int) -> bytes:
    return zlib.decompressobj().decompress(compressed[:4096], byte_count)


def _decompress_variable(compressed: memoryview, byte_order: str, name: str) -> memoryview:
    (size,) = _unpack_from(f"{byte_order}I", _decompress_start(compressed, 8), 4)
    validate_element_count(size / 8, f"The variable {name}", MAX_ELEMENT_COUNT)
    decompressor = zlib.decompressobj()
    with translate_corruption():
        body = decompressor.decompress(compressed, size + 16)
    if not decompressor.eof:
        raise build_corruption_error(f"{name} is longer or shorter than declared")
    return memoryview(body)[8 : 8 + size]


def _iterate_elements(stored: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(stored):
        kind, size = _unpack_from(f"{byte_order}II", stored, offset)
        if kind >> 16:  # Small data element: type, size and up to four data bytes in eight bytes.
            kind, size, start, end = kind & 0xFFFF, kind >> 16, offset + 4, offset + 8
        else:
            start, end = offset + 8, offset + 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if start + size > min(end, len(stored)):
            raise build_corruption_error("a variable extends past the end of the file")
        yield kind, stored[start : start + size]
        offset = end


def _check_matrix(body: memoryview, byte_order: str, name: str, depth: int) -> None:
    if not len(body):
        return
    validate_element_count(depth, f"The nesting of {name}", _MAX_DEPTH)
    parts = list(_iterate_elements(body, byte_order))
    if len(parts) < 3 or len(parts[1][1]) % 4:
        raise build_corruption_error(f"{name} has no valid shape")
    (_, flags), (_, dims), *rest = parts
    (flag_word, _) = _unpack(f"{byte_order}II", flags)
    array_class, count = (
        flag_word & 0xFF,
        math.prod(np.frombuffer(dims, f"{byte_order}u4").tolist()),
    )
    validate_element_count(count, f"The variable {name}")
    nested = [part for kind, part in rest if kind == _MATRIX]
    element_types = [kind for kind, _ in parts[: len(parts) - len(nested)]]
    # After the flags, the shape and the name come the field names, or the indices and values.
    expected = {_CELL: 3, _STRUCT: 5, _SPARSE: 6}.get(array_class, 4) + bool(flag_word & _COMPLEX)
    is_valid = (
        len(element_types) == expected and set(element_types) <= _DATA_TYPES and len(dims) >= 8
    )
    if array_class in (_CELL, _STRUCT):
        validate_element_count(count, f"The variable {name}", _MAX_ENTRY_COUNT)
        fields = 1
        if array_class == _STRUCT and is_valid:
            fields = len(parts[4][1]) // max(_unpack(f"{byte_order}I", parts[3][1])[0], 1)
        is_valid &= len(nested) == count * fields and not flag_word & _COMPLEX
    else:
        is_valid &= _CHAR <= array_class <= _LAST_NUMERIC and not nested
        is_valid &= array_class == _SPARSE or count <= max(len(parts[-1][1]), _MAX_ENTRY_COUNT)
    if not is_valid:
        raise build_corruption_error(f"{name} is not made of arrays, cells and structures")
    for part in nested:
        _check_matrix(part, byte_order, name, depth + 1)
