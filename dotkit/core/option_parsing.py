"""Values that are typed as text, into a command's option or a dashboard's field."""

import re
from collections.abc import Sequence

from dotkit.core.exceptions import InputError


def parse_numbers(text: str, option_name: str) -> tuple[float, ...]:
    """Return the numbers in ``text``, which commas, semicolons or spaces separate."""
    try:
        return tuple(float(part) for part in _split_items(text))
    except ValueError:
        raise InputError(
            f"{option_name} must be numbers separated by commas, got {text!r}."
        ) from None


def parse_number(text: str, option_name: str) -> float:
    """Return the one finite number in ``text``, which may have a decimal comma."""
    if not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d{1,2})?", text.strip()):
        raise InputError(f"{option_name} must be a number, got {text!r}.")
    return float(text.replace(",", "."))


def parse_count(text: str, option_name: str) -> int:
    """Return the non-negative integer in ``text``."""
    if not re.fullmatch(r"\d{1,9}", text.strip()):
        raise InputError(f"{option_name} must be a non-negative integer, got {text!r}.")
    return int(text)


def parse_interval(text: str, option_name: str) -> tuple[float, ...]:
    """Return the two numbers in ``text``."""
    if len(numbers := parse_numbers(text, option_name)) != 2:
        raise InputError(f"{option_name} must be two numbers separated by a comma, got {text!r}.")
    return numbers


def parse_labels(text: str, option_name: str) -> dict[str, str]:
    """Return the mapping in a list such as "deflection=N20m, hemisphere=left"."""
    items = [item.rpartition("=") for item in re.split(r"[,;]", text) if item.strip()]
    if not all(name.strip() and value.strip() for name, _, value in items):
        raise InputError(f"{option_name} must be a list of NAME=VALUE, got {text!r}.")
    return {name.strip(): value.strip() for name, _, value in items}


def parse_labelled_numbers(text: str, option_name: str) -> float | dict[str, float]:
    """Return one number from "30", or one for each label from "S1D1=30, S1D2=8"."""
    if "=" in text:
        labels = parse_labels(text, option_name)
        return {name: parse_number(value, option_name) for name, value in labels.items()}
    if len(numbers := parse_numbers(text, option_name)) != 1:
        raise InputError(
            f"{option_name} must be one number, or a list of NAME=NUMBER, got {text!r}."
        )
    return numbers[0]


def convert_zero_cutoffs(band: Sequence[float]) -> tuple[float | None, float | None] | None:
    """Return a filter band for the library, in which a typed cutoff of 0 is switched off."""
    return (band[0] or None, band[1] or None) if any(band) else None


def parse_volumes(text: str, option_name: str) -> tuple[int, ...]:
    """Return the volume indices in a list such as "17,40-42"."""
    spans = [re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", item) for item in _split_items(text)]
    ranges = [range(int(s[1]), int(s[2] or s[1]) + 1) if s else range(0) for s in spans]
    if not all(ranges):
        raise InputError(
            f"{option_name} must be a list such as 17,40-42, counting from 0, got {text!r}."
        )
    return tuple(volume for item in ranges for volume in item)


def _split_items(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)
