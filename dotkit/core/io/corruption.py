"""The error that is reported for a corrupt binary file."""

from functools import partial

from dotkit.core.exceptions import FileFormatError, translate_read_errors

_MESSAGE = "The file is truncated or corrupt{}. Copy or export it again."

translate_corruption = partial(translate_read_errors, _MESSAGE.format(""))


def build_corruption_error(cause: str) -> FileFormatError:
    """Return the error for a file whose structure contradicts its format."""
    return FileFormatError(_MESSAGE.format(f" ({cause})"))
