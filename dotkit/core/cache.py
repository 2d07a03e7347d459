"""A disk cache of named arrays, keyed on a digest of their inputs."""

import dataclasses
import hashlib
import os
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import dotkit
from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import stage_file

Arrays = dict[str, np.ndarray]

SIZE_LIMIT_BYTES = 4 * 2**30


def get_cache_directory() -> Path:
    """Return ``DOTKIT_CACHE`` if it is set, or else the user's cache directory."""
    return Path(os.environ.get("DOTKIT_CACHE") or platformdirs.user_cache_dir("dotkit"))


def compute_fingerprint(*inputs: object) -> str:
    """Return a digest of arrays, scalars, and dataclasses, mappings and sequences of them."""
    digest = hashlib.sha256()
    _update_digest(digest, inputs)
    return digest.hexdigest()[:32]


def load_or_compute(name: str, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
    """Return the result of ``compute``, from the cache if it has an entry for these inputs.

    Parameters
    ----------
    name
        Prefix of the entry's file name.
    inputs
        Everything that the result depends on, in any form that `compute_fingerprint` takes.
    compute
        Computes the arrays. They hold numbers or text, never objects.
    """
    path = get_cache_directory() / f"{name}-{compute_fingerprint(dotkit.__version__, inputs)}.npz"
    if (arrays := _read_entry(path)) is not None:
        with suppress(OSError):
            os.utime(path)
        return arrays
    arrays = compute()
    # On a full or read-only disk the result is returned without being cached.
    with suppress(OSError, InputError):
        with stage_file(path, overwrite=True) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, _names=np.array(sorted(arrays)), **arrays)
        _evict_least_recently_used(path.parent)
    return arrays


def _read_entry(path: Path) -> Arrays | None:
    """Return an entry's arrays, or None if it is missing or corrupt."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    # The CRC is checked only at the member's end, which a corrupt header can hide.
                    if member.read(1):
                        return None
    # zipfile and NumPy's header parser raise errors of many classes for corrupt bytes.
    except Exception:
        return None
    return arrays if arrays.pop("_names", np.empty(0)).tolist() == sorted(arrays) != [] else None


def _evict_least_recently_used(directory: Path) -> None:
    entries = [(path.stat(), path) for path in directory.glob(f"*-{'[0-9a-f]' * 32}.npz")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > SIZE_LIMIT_BYTES:
            path.unlink(missing_ok=True)


def _update_digest(digest: Any, value: object) -> None:
    if isinstance(value, np.ndarray) and value.dtype != object:
        digest.update(f"{value.dtype.str}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).data)
    elif isinstance(value, np.ndarray | np.generic):
        _update_digest(digest, value.tolist())
    elif value is None or isinstance(value, str | bytes | int | float):
        digest.update(f"{value!r};".encode())
    elif isinstance(value, list | tuple):
        digest.update(f"[{len(value)}".encode())
        for item in value:
            _update_digest(digest, item)
    elif isinstance(value, Mapping):
        _update_digest(digest, list(value.items()))
    elif dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        _update_digest(digest, [type(value).__name__, *fields])
    else:
        raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")
