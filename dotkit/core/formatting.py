"""Formatting of values for messages."""

from collections.abc import Iterable


def format_list(items: Iterable[object], max_items: int = 6) -> str:
    """Join the first ``max_items`` items with commas, and count the others."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_items} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + remainder
