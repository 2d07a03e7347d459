"""TIFF, PNG, NumPy and MATLAB files as lazily read stacks of frames."""

import math
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dotkit.core.exceptions import (
    FileFormatError,
    InputError,
    SizeLimitError,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import require_file
from dotkit.core.io.matlab import read_variables
from dotkit.core.validation import require_choice

IMAGE_SUFFIXES = (".tif", ".tiff", ".png")
_ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".nc")
_COLOURS = ("red", "green", "blue")
_MAX_PIXELS = 80_000_000
_MAX_BYTES = 8 * 2**30
# The names under which a file of several variables may hold its settings.
_SETTING_NAMES = {
    "wavelength": ("wavelength", "wavelengths"),
    "fx": ("fx", "frequencies"),
    "phase": ("phase", "phases"),
    "exposure": ("exposure", "exposures"),
    "time": ("time", "times"),
}
CORRUPT_FILE_MESSAGE = "The file cannot be read. It is corrupt, or has the wrong extension."


@dataclass(frozen=True)
class Stack:
    """One file. ``frames(start, stop)`` counts frames through the leading axes of ``shape``."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    frames: Callable[[int, int], np.ndarray]
    settings: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return math.prod(self.shape[:-2])


def open_stack(path: Path, variable: str | None, colour: str | None) -> Stack:
    """Open a TIFF, PNG, NumPy or MATLAB file as a stack of frames."""
    path = require_file(path)
    suffix = path.suffix.lower()
    with prefix_error_source(path):
        if suffix in IMAGE_SUFFIXES:
            stack = _open_image(path, colour)
        elif suffix == ".npy":
            with translate_read_errors(CORRUPT_FILE_MESSAGE):
                stored = np.lib.format.open_memmap(path, mode="r")
            stack = Stack(path, stored.shape, stored.dtype, partial(_read_npy_frames, path))
        elif suffix == ".npz":
            with translate_read_errors(CORRUPT_FILE_MESSAGE), zipfile.ZipFile(path) as archive:
                validate_byte_count(sum(member.file_size for member in archive.infolist()))
                with np.load(path) as file:
                    variables = dict(file)
            stack = _build_stack(path, variables, variable)
        elif suffix == ".mat":
            stack = _build_stack(path, read_variables(path), variable)
        else:
            suffixes = format_list(IMAGE_SUFFIXES + _ARRAY_SUFFIXES, 9)
            raise FileFormatError(f"The extension must be one of {suffixes}, got {suffix!r}.")
        if len(stack.shape) < 2 or stack.dtype.kind not in "uif" or not math.prod(stack.shape):
            raise FileFormatError(
                f"The file must hold numeric images, got {stack.dtype} with shape {stack.shape}."
            )
    return stack


def validate_byte_count(byte_count: int) -> None:
    """Raise `SizeLimitError` if the frames are too large to read eagerly."""
    if byte_count > _MAX_BYTES:
        raise SizeLimitError(
            f"Frames must total at most {_MAX_BYTES >> 30} GiB, got {byte_count / 2**30:.0f} GiB. "
            "Pass lazy=True, with TIFF, PNG, .npy or netCDF files."
        )


def select_frame_variable(ndim_by_name: Mapping[Any, int], variable: str | None) -> Any:
    """Return the name of the variable that holds the frames."""
    candidates = [name for name, ndim in ndim_by_name.items() if ndim >= 3]
    candidates = candidates or [name for name, ndim in ndim_by_name.items() if ndim == 2]
    if variable is not None:
        require_choice("variable", variable, ndim_by_name)
    elif len(candidates) != 1:
        raise InputError(
            "variable must be specified unless the file has exactly one image array, got None. "
            f"Pass variable=; the file holds {format_list(ndim_by_name) or 'no arrays'}."
        )
    return variable or candidates[0]


def _build_stack(path: Path, variables: dict[str, Any], variable: str | None) -> Stack:
    arrays = {name: np.asarray(value) for name, value in variables.items() if np.isscalar(value)}
    arrays |= {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}
    original_names = {name.casefold(): name for name in arrays}
    settings = {
        setting: arrays.pop(original_names[name]).squeeze()
        for setting, names in _SETTING_NAMES.items()
        for name in names
        if name in original_names
    }
    images = arrays[
        select_frame_variable({name: value.ndim for name, value in arrays.items()}, variable)
    ]
    if path.suffix.lower() == ".mat" and images.ndim > 2:  # MATLAB puts rows and columns first.
        images = np.moveaxis(images, (0, 1), (-2, -1))
    return Stack(path, images.shape, images.dtype, partial(_slice_frames, images), settings)


def _slice_frames(images: np.ndarray, start: int, stop: int) -> np.ndarray:
    stack = images if images.ndim > 2 else images[None]
    return stack[np.unravel_index(np.arange(start, stop), stack.shape[:-2])]


def _read_npy_frames(path: Path, start: int, stop: int) -> np.ndarray:
    # A new memory map for each call, so that the pages of a long series do not stay resident.
    with prefix_error_source(path), translate_read_errors(CORRUPT_FILE_MESSAGE):
        images = np.load(path, mmap_mode="r")
    return _slice_frames(images, start, stop)


def _open_image(path: Path, colour: str | None) -> Stack:
    size_message = f"A frame must have at most {_MAX_PIXELS:,} pixels, got more. Crop it."
    with translate_read_errors(CORRUPT_FILE_MESSAGE):
        try:
            with Image.open(path, formats=("TIFF", "PNG")) as image:
                shape = getattr(image, "n_frames", 1), image.height, image.width
        except Image.DecompressionBombError as error:
            raise SizeLimitError(size_message) from error
    if image.width * image.height > _MAX_PIXELS:
        raise SizeLimitError(size_message)
    if len(image.getbands()) > 1 and ";16" in str(image.tile):
        raise FileFormatError(
            "The image must be greyscale or 8-bit colour, got 16-bit colour. Save one channel."
        )
    dtype = _select_channel(Image.new(image.mode, (1, 1)), colour).dtype
    return Stack(path, shape, dtype, partial(_read_pages, path, colour))


def _read_pages(path: Path, colour: str | None, start: int, stop: int) -> np.ndarray:
    pages = []
    with prefix_error_source(path):
        with translate_read_errors(CORRUPT_FILE_MESSAGE):
            image = Image.open(path, formats=("TIFF", "PNG"))
        with image:
            expected = image.size, image.mode
            for page in range(start, stop):
                with translate_read_errors(CORRUPT_FILE_MESSAGE):
                    image.seek(page)
                    if (actual := (image.size, image.mode)) != expected:
                        raise FileFormatError(
                            f"Page {page + 1} must have the size and mode of the first, "
                            f"{expected}, got {actual}."
                        )
                    image.load()
                pages.append(_select_channel(image, colour))
    return np.stack(pages)


def _select_channel(image: Any, colour: str | None) -> np.ndarray:
    if len(image.getbands()) == 1 and image.mode != "P":
        return np.asarray(image)
    channels = np.asarray(image.convert("RGB"))
    if colour is not None:
        require_choice("colour", colour, _COLOURS)
    elif (channels != channels[..., :1]).any():
        raise InputError(
            "colour must be specified for an image in colour, got None. Pass a channel, such as "
            'colour="red".'
        )
    return channels[..., _COLOURS.index(colour or "red")]
