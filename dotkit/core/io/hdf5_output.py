"""A file for HDF5 to write to, which turns a failed write into an ordinary OSError."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Larger writes are array data, which HDF5 does not need to read back in order to close the file.
_MAX_METADATA_BYTES = 2**18


@contextmanager
def open_hdf5_output(path: Path) -> Iterator[io.FileIO]:
    """Create ``path``, and yield a file object for ``h5py.File(file, "w")`` or ``to_netcdf``.

    HDF5 cannot close a file after a failed write, and the process later ends in a segmentation
    fault. This file object therefore hides the failure until HDF5 has closed the file.

    Raises
    ------
    OSError
        On leaving the block, if any write failed.
    """
    with _DeferredErrorFile(path) as file:
        try:
            yield file
        except Exception:
            if file.error is None:
                raise
        if file.error is not None:
            raise file.error


class _DeferredErrorFile(io.FileIO):
    """After its first failed write, it keeps metadata in memory and discards array data."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any, /) -> int:
        view, start = memoryview(data).cast("B"), self.tell()
        written = 0
        try:
            while self.error is None and written < len(view):
                written += super().write(view[written:])
        except OSError as error:
            self.error = error.with_traceback(None)  # Its frames refer to HDF5's buffer.
        if self.error is not None:
            if len(view) <= _MAX_METADATA_BYTES:
                self._unwritten.append((start, bytes(view)))
            self.seek(start + len(view))
        return len(view)

    def readinto(self, buffer: Any, /) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        if self.error is None:
            return count
        view[count:] = bytes(len(view) - count)
        for offset, data in self._unwritten:
            low, high = max(start, offset), min(start + len(view), offset + len(data))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0
