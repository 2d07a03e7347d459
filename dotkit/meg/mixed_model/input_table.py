"""Reading and validation of a table of measurements and their factor labels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.io.csv_tables import (
    MISSING_LABELS,
    normalise_name,
    parse_numeric_column,
    read_table,
)

type Table = pd.DataFrame | PathLike
type RowFilter = Mapping[str, object] | None

# Columns whose levels are different measures, which have different means and variances.
MEASURE_COLUMNS = ("deflection", "peak", "component", "feature", "condition", "hemisphere")
_FLAG_COLUMNS = ("doubtful", "simulated")


@dataclass(frozen=True, eq=False)
class Observations:
    """The complete rows: their ``values``, and their ``labels`` as categories.

    ``measure`` holds the one level of each of the table's `MEASURE_COLUMNS`. ``labels`` has a
    ``simulated`` column if any row is, so that a table made from it stays marked.
    """

    values: np.ndarray
    labels: pd.DataFrame
    name: str
    measure: dict[str, str]

    @property
    def simulated(self) -> bool:
        """Whether any row is simulated."""
        return "simulated" in self.labels

    def get_level_codes(self, factors: Sequence[str]) -> np.ndarray:
        """Return each row's index among the combinations of ``factors`` that occur."""
        return self.labels.groupby(list(factors), observed=True, sort=True).ngroup().to_numpy()


def read_observations(
    table: Any,
    value: str,
    factors: Sequence[str],
    where: RowFilter = None,
    *,
    keep_doubtful: bool = False,
) -> Observations:
    """Read the rows of one measure. Incomplete and doubtful rows are left out, with a warning.

    Parameters
    ----------
    table
        A DataFrame or a file.
    value, factors
        The columns of the numbers and of their labels.
    where
        The label that a row must have in each of these columns.
    keep_doubtful
        Whether to keep the rows whose ``doubtful`` column is true.

    Returns
    -------
    Observations
        The index of its ``labels`` is each row's position in the table.
    """
    factors, where, name, unit = list(dict.fromkeys(factors)), where or {}, "", "row"
    if isinstance(table, str | os.PathLike):
        name, unit = require_file(table).name, "line"
        required = list(dict.fromkeys([value, *factors, *where]))
        named = set(map(normalise_name, required))
        optional = [key for key in (*MEASURE_COLUMNS, *_FLAG_COLUMNS) if key not in named]
        table = read_table(table, required, optional)
    elif not isinstance(table, pd.DataFrame):
        raise InputError(f"table must be a DataFrame or a CSV file, got {type(table).__name__}.")
    with prefix_error_source(name):
        column = _get_column(table, value)
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
        else:
            text = column.astype(str).fillna("").str.strip()
            text = text if text.index.is_unique else text.reset_index(drop=True)
            values = parse_numeric_column(text.to_frame(value), value)
        if np.isinf(values).any():
            raise InputError(
                f"{value} is infinite in {unit} {format_list(table.index[np.isinf(values)])}."
            )
        labels = pd.DataFrame(
            {key: _build_categorical(_get_column(table, key), key) for key in factors}
        )
        selected = _select_rows(table, where)
        complete = selected & ~np.isnan(values) & labels.notna().all(axis=1).to_numpy()
        keep_doubtful |= "doubtful" in map(normalise_name, [*where, *factors])
        doubtful = complete & _read_flags(table, "doubtful") & (not keep_doubtful)
        if not (used := complete & ~doubtful).any():
            raise InputError(
                f"No row has all of {format_list([value, *factors])} and is not doubtful."
            )
        measure = _identify_measure(table[used], [value, *factors])
    for rows, cause in (
        (selected & ~complete, "for missing values or labels"),
        (doubtful, "that are marked doubtful"),
    ):
        if rows.any():
            emit_warning(
                f"Left out {rows.sum()} of {selected.sum()} rows {cause}: "
                f"{unit} {format_list(table.index[rows])}."
            )
    labels = labels[used].apply(lambda key: key.cat.remove_unused_categories())
    if _read_flags(table, "simulated")[used].any():
        labels["simulated"] = True
    return Observations(values[used], labels, name, measure)


def _select_rows(table: pd.DataFrame, where: Mapping[str, object]) -> np.ndarray:
    selected = np.ones(len(table), bool)
    for name, label in where.items():
        column = _build_categorical(_get_column(table, name), name)
        keys = [_normalise_label(level) for level in column.categories]
        if _normalise_label(label) not in keys:
            raise InputError(
                f"where[{name!r}] must be one of {format_list(column.categories)}, got {label!r}."
            )
        selected &= column.codes == keys.index(_normalise_label(label))
    return selected


def _identify_measure(table: pd.DataFrame, modelled: Sequence[str]) -> dict[str, str]:
    """Return the level of each measure column outside the model; raise if it has several."""
    present = set(map(normalise_name, table.columns)) - set(map(normalise_name, modelled))
    measure = {}
    for name in filter(present.__contains__, MEASURE_COLUMNS):
        if len(levels := _build_categorical(_get_column(table, name), name).categories) > 1:
            raise InputError(
                f"The table holds more than one {name} ({format_list(levels)}), and pooling them "
                "would count their difference as noise. Select one, as in "
                f"where={{{name!r}: {levels[0]!r}}}."
            )
        if len(levels):
            measure[name] = _normalise_label(levels[0])
    return measure


def _read_flags(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in map(normalise_name, table.columns):
        return np.zeros(len(table), bool)
    codes, labels = pd.factorize(_get_column(table, name))
    is_true = [_normalise_label(label) in ("true", "1", "1.0", "yes") for label in labels]
    return np.array([*is_true, False])[codes]


def _normalise_label(label: object) -> str:
    return " ".join(normalize("NFKC", str(label)).split()).rstrip(".").casefold()


def _get_column(table: pd.DataFrame, name: str) -> pd.Series:
    matches = [i for i, header in enumerate(table.columns) if header == name]
    matches = matches or [
        i
        for i, header in enumerate(table.columns)
        if normalise_name(header) == normalise_name(name)
    ]
    if len(matches) != 1:
        raise InputError(
            f"The table has {len(matches) or 'no'} columns named {name!r}. It has "
            f"{format_list(table.columns, 12)}."
        )
    return table.iloc[:, matches[0]]


def _build_categorical(column: pd.Series, name: str) -> pd.Categorical:
    """Convert to a categorical, merging labels that differ in case, spaces or a final full stop."""
    codes, unique_labels = pd.factorize(column)
    spellings: dict[str, list[str]] = {}
    keys = [_normalise_label(label) for label in unique_labels]
    for key, label in zip(keys, unique_labels, strict=True):
        if key not in MISSING_LABELS:
            spellings.setdefault(key, []).append(str(label).strip())
    if merged := [
        " = ".join(variants) for variants in spellings.values() if len(set(variants)) > 1
    ]:
        emit_warning(
            f"Merged labels of {name} that differ only in case or spaces: {format_list(merged)}."
        )
    order = {key: index for index, key in enumerate(sorted(spellings))}
    renumbered = np.array([*(order.get(key, -1) for key in keys), -1])[codes]
    return pd.Categorical.from_codes(renumbered, pd.Index([spellings[key][0] for key in order]))
