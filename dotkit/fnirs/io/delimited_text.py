"""Blocks of numbers in instruments' text files."""

import io
from typing import Any

import pandas as pd

from dotkit.core.exceptions import FileFormatError
from dotkit.core.validation import validate_element_count

MAX_TEXT_BYTES = 2**32


def parse_numbers(text: str, block_name: str, **options: Any) -> pd.DataFrame:
    """Return rows of numbers without a header. ``options`` are for `pandas.read_csv`."""
    try:
        table = pd.read_csv(io.StringIO(text), header=None, dtype=float, **options)
    except ValueError as error:
        raise FileFormatError(
            f"{block_name} must be a table of numbers, got: {str(error).strip()}. The file is "
            "truncated or corrupt; copy or export it again."
        ) from error
    validate_element_count(table.size, block_name)
    return table


def parse_positive_numbers(text: str, field_name: str) -> list[float]:
    """Return the numbers of a header field, which are separated by commas or white space."""
    try:
        values = [float(item) for item in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or not all(0 < value < float("inf") for value in values):
        raise FileFormatError(f"The header's {field_name} must be positive numbers, got {text!r}.")
    return values
