"""Decoding of users' text files."""

from pathlib import Path

from dotkit.core.exceptions import InputError, SizeLimitError


def read_text(path: Path, max_bytes: int = 2**30) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with normalised line endings."""
    from bs4.dammit import UnicodeDammit

    if (byte_count := path.stat().st_size) > max_bytes:
        raise SizeLimitError(
            f"{path.name} must have at most {max_bytes:,} bytes, got {byte_count:,}. Check the "
            "path, or split the file."
        )
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}.") from error
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    # Fixed-width exports pad text with NUL, which would make two labels of one.
    return (text or "").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
