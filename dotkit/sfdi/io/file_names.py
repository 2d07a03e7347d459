"""The order of frame files, and the labels that their names state."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dotkit.core.exceptions import InputError

_INTEGER, _DECIMAL = re.compile(r"(\d+)"), re.compile(r"(\d+(?:[.,]\d+)?)")


def sort_paths(paths: Iterable[Path]) -> list[Path]:
    """Sort paths by the values of the numbers in them: 2 before 10, and 0.05 before 0.1.

    Names such as ``scan1.1`` and ``scan1.10``, which are equal as decimals, hold two integers.
    """
    paths = sorted(paths)
    keys = {path: _split_numbers(path, _DECIMAL) for path in paths}
    if len(set(keys.values())) < len(keys):
        keys = {path: _split_numbers(path, _INTEGER) for path in paths}
    return sorted(paths, key=keys.__getitem__)


def check_names_match_labels(paths: Sequence[Path], labels: Mapping[str, np.ndarray]) -> None:
    """Check that file names which state a wavelength, fx or phase were given that label.

    Parameters
    ----------
    paths
        Each frame's file, with the last axis of ``labels`` changing fastest.
    labels
        The values along each axis.

    Raises
    ------
    InputError
        If a number in the names takes exactly the values of an axis, but in another order.
    """
    rows = {path: _split_numbers(path, _DECIMAL)[1::2] for path in set(paths)}
    if not labels or len({len(row) for row in rows.values()}) > 1:
        return
    grids = dict(zip(labels, np.meshgrid(*labels.values(), indexing="ij"), strict=True))
    columns = np.array([rows[path] for path in paths]).T
    for name in ("wavelength", "fx", "phase"):
        if name not in labels or len(labels[name]) < 2:
            continue
        expected, distinct = grids[name].ravel(), np.sort(labels[name])
        candidates = [column for column in columns if np.array_equal(np.unique(column), distinct)]
        if candidates and not any(np.array_equal(column, expected) for column in candidates):
            index = int(np.argmax(candidates[0] != expected))
            raise InputError(
                f"{paths[index]}: {name} must be {candidates[0][index]:g}, as in the file name, "
                f"got {expected[index]:g} from its position. List the values in the order of the "
                "files, pass the order= of the axes, or use a CSV manifest."
            )


def _split_numbers(path: Path, number: re.Pattern[str]) -> tuple[Any, ...]:
    parts = number.split(str(path).casefold())
    return tuple(float(p.replace(",", ".")) if i % 2 else p for i, p in enumerate(parts))
