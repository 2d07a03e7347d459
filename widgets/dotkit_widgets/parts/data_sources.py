"""Data sources of a dashboard. Each is hashable and has ``read(reader)``."""

import base64
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

from dotkit.core.exceptions import InputError, SizeLimitError


@dataclass(frozen=True, eq=False)
class NotebookData:
    """An object that a notebook passed to the dashboard."""

    content: Any = field(repr=False)
    name: ClassVar = "From the notebook"

    def read[Content](self, reader: Callable[[Path], Content]) -> Content:
        """Return the object, ignoring ``reader``."""
        return self.content


@dataclass(frozen=True)
class LocalFile:
    """A file under ``root``. ``version`` distinguishes its contents in a cache key."""

    root: Path
    name: str
    version: tuple[int, int] | None = None

    def refresh_version(self) -> "LocalFile":
        """Return the source with the file's present modification time and size."""
        try:
            status = (self.root / self.name).stat()
        except OSError:  # The reader reports the error.
            return replace(self, version=None)
        return replace(self, version=(status.st_mtime_ns, status.st_size))

    def read[Content](self, reader: Callable[[Path], Content]) -> Content:
        """Return ``reader(path)``, if the file resolves to a path under ``root``."""
        path = (self.root / self.name).resolve()
        if not path.is_relative_to(self.root):
            raise InputError(f"{self.name}: it links out of the dashboard's directory. Upload it.")
        return _read_with_relative_paths(reader, path, self.root)


@dataclass(frozen=True, eq=False)
class Upload:
    """An uploaded file. ``content`` is base64, or None if the file exceeds ``limit_mb``."""

    name: str
    content: str | None = field(repr=False)
    limit_mb: int

    def read[Content](self, reader: Callable[[Path], Content]) -> Content:
        """Return ``reader(path)`` for a temporary copy of the file."""
        if self.content is None:
            raise SizeLimitError(
                f"{self.name}: an upload must be at most {self.limit_mb} MB. Put the file in the "
                "directory that dotkit was started in, and open the dashboard again."
            )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, PureWindowsPath(self.name).name)  # Splits at / and at \.
            path.write_bytes(base64.b64decode(self.content))
            return _read_with_relative_paths(reader, path, path.parent)


Source = NotebookData | LocalFile | Upload | None  # None selects the simulated example.


def get_source_stem(source: Source) -> str:
    """Return the part of a saved file's name that identifies its data source."""
    if source is None:
        return "simulated"
    if isinstance(source, NotebookData):
        return "notebook"
    stem = re.sub(r"\.\w+(\.gz)?$", "", source.name).replace("/", "_")
    return re.sub(r"[^\w-]+", "-", stem).strip("-")[-120:]


def _read_with_relative_paths[Content](
    reader: Callable[[Path], Content], path: Path, directory: Path
) -> Content:
    try:
        return reader(path)
    except InputError as error:
        # The server's absolute paths are meaningless in the browser.
        message = str(error).replace(f"{directory}{os.sep}", "")
        raise type(error)(
            message.replace(f"{directory}:", f"The directory of {path.name}:")
        ) from error
