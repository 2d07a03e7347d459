"""Validation of HDF5's global heap, which stores variable-length strings.

The heap has no checksum, and one corrupt byte can make the HDF5 library loop indefinitely or
allocate gigabytes.
"""

import os
import struct
from functools import lru_cache
from pathlib import Path

import h5py

from dotkit.core.io.corruption import build_corruption_error, translate_corruption

_REFERENCE = struct.Struct("<IQI")  # the text's length, its collection's address, its index there
_COLLECTION = struct.Struct("<4s4xQ")  # signature and size
_OBJECT = struct.Struct("<H6xQ")  # index and size
_MAX_COLLECTION_BYTES = 2**26


def validate_string_heap(dataset: h5py.h5d.DatasetID, offset: int, count: int) -> None:
    """Raise `FileFormatError` unless each string of a contiguous dataset is in the heap."""
    creation = h5py.h5i.get_file_id(dataset).get_create_plist()
    if creation.get_sizes() != (8, 8):
        return
    collections: dict[int, dict[int, int]] = {}
    with Path(os.fsdecode(h5py.h5f.get_name(dataset))).open("rb") as stream:
        stream.seek(offset)
        with translate_corruption():
            references = _REFERENCE.iter_unpack(stream.read(count * _REFERENCE.size))
        for length, address, index in references:
            if address == length == 0:
                continue
            if address not in collections:
                with translate_corruption():
                    stream.seek(creation.get_userblock() + address)
                    signature, size = _COLLECTION.unpack(stream.read(_COLLECTION.size))
                if signature != b"GCOL" or not _COLLECTION.size <= size <= _MAX_COLLECTION_BYTES:
                    raise build_corruption_error("invalid string heap")
                collections[address] = _parse_object_sizes(stream.read(size - _COLLECTION.size))
            if collections[address].get(index) != length:
                raise build_corruption_error("a string is missing from the heap")


@lru_cache(maxsize=2)  # Thousands of labels share a few collections.
def _parse_object_sizes(collection: bytes) -> dict[int, int]:
    sizes, offset = {}, 0
    while offset + _OBJECT.size <= len(collection):
        index, size = _OBJECT.unpack_from(collection, offset)
        # Index 0 is the free space, whose size counts its own header.
        step = _OBJECT.size + size + -size % 8 if index else size
        if not _OBJECT.size <= step <= len(collection) - offset:
            raise build_corruption_error("invalid string heap")
        sizes[index] = size
        offset += step
    return sizes
