"""Validation of scalar parameters and of declared sizes."""

from collections.abc import Collection

from dotkit.core.exceptions import InputError, SizeLimitError
from dotkit.core.formatting import format_list

# An hour of 3,000 measurements at 10 Hz is 108 million values.
MAX_ELEMENT_COUNT = 500_000_000


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError` unless ``value`` is one of ``choices``."""
    if value not in choices:
        options = format_list(map(repr, choices), max_items=20)
        raise InputError(f"{name} must be one of {options}, got {value!r}.")


def require_positive(name: str, value: float) -> None:
    """Raise `InputError` unless ``value`` is positive and finite."""
    if not 0 < value < float("inf"):
        raise InputError(f"{name} must be positive and finite, got {value:g}.")


def require_in_range(
    name: str, value: float, low: float, high: float = float("inf"), *, units: str = ""
) -> None:
    """Raise `InputError` unless ``low <= value <= high``."""
    if not low <= value <= high:
        bounds = f"at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {f'{bounds} {units}'.strip()}, got {value:g}.")


def require_fraction(name: str, value: float) -> None:
    """Raise `InputError` unless ``value`` is from 0 to 1."""
    require_in_range(name, value, 0, 1)


def validate_element_count(
    element_count: float, array_name: str, max_count: int = MAX_ELEMENT_COUNT
) -> None:
    """Raise `SizeLimitError` if an array's declared size is too large, before it is allocated."""
    if element_count > max_count:
        raise SizeLimitError(
            f"{array_name} declares {element_count:,.0f} values, and the limit is {max_count:,}. "
            "If the file is not corrupt, split it into shorter runs."
        )
