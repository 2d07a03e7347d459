"""dotkit's exceptions and its warning category."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that dotkit cannot use. The message names the file, the cause and the remedy.

    All of dotkit's other exceptions derive from it.
    """


class FileFormatError(InputError):
    """A file is corrupt, or its format or version is not supported."""


class SizeLimitError(InputError):
    """The input exceeds a documented limit of size or nesting."""


class SolverError(InputError):
    """A numerical method did not converge, or an external solver failed."""


class OutputError(InputError):
    """A result cannot be written: a file is in the way, or the file system reported an error."""


class DataWarning(UserWarning):
    """Input that dotkit could use only after a correction or an assumption."""


def emit_warning(message: str) -> None:
    """Issue a `DataWarning` for the caller's caller."""
    warnings.warn(message, DataWarning, stacklevel=3)


@contextmanager
def prefix_error_source(source: object) -> Iterator[None]:
    """Prefix the message of any `InputError` raised in the block with a file name."""
    try:
        yield
    except InputError as error:
        if not source or str(error).startswith(f"{source}:"):
            raise
        raise type(error)(f"{source}: {error}") from error


@contextmanager
def translate_read_errors(message: str) -> Iterator[None]:
    """Raise `FileFormatError` for any failure of a third-party parser in the block.

    Parsers raise exceptions of many classes for corrupt bytes. The block must therefore hold only
    the third-party call, or a bug in dotkit would be reported as a corrupt file.
    """
    try:
        yield
    except InputError, MemoryError, Warning:
        raise
    except PermissionError as error:
        raise InputError(
            "Permission to read the file was denied. Check its permissions."
        ) from error
    except Exception as error:
        raise FileFormatError(message) from error
