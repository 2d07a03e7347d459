"""Whether a model's fixed term is a factor, with a mean for each level, or a slope."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.csv_tables import normalise_name, parse_numeric_column

_IDENTIFIERS = ("site", "subject", "visit")


def parse_fixed_term(fixed: str) -> tuple[str, str | None]:
    """Split ``"C(site)"``, ``"I(age)"`` or ``"age"`` into the column and "C", "I" or None."""
    match = re.fullmatch(r"([CI])\((.+)\)", fixed.strip())
    return (match[2].strip(), match[1]) if match else (fixed, None)


def read_covariate(
    column: pd.Series, wrapper: str | None, declared_factors: Collection[str]
) -> np.ndarray | None:
    """Read the fixed term's column as numbers, if it is a slope.

    Parameters
    ----------
    column
        Categorical, named as the term.
    wrapper
        From `parse_fixed_term`. "C" declares a factor and "I" a slope.
    declared_factors
        Columns that are factors even if their labels are numbers.

    Returns
    -------
    numpy.ndarray or None
        A number for each row, or None for a factor.

    Raises
    ------
    InputError
        If the column mixes numbers and text, or could be either kind.
    """
    name, levels = str(column.name), column.cat.categories
    is_factor = normalise_name(name) in (*_IDENTIFIERS, *map(normalise_name, declared_factors))
    if wrapper == "C" or (wrapper is None and is_factor):
        return None
    is_number = pd.to_numeric(levels.str.replace(",", "."), errors="coerce").notna()
    if wrapper is None and is_number.mean() <= 0.5:
        return None
    if not is_number.all():
        raise InputError(
            f"{name} must hold only numbers for a slope, got {format_list(levels[~is_number])}. "
            f"Correct them, or pass fixed='C({name})' for a mean at each level."
        )
    values = parse_numeric_column(pd.DataFrame({name: levels}), name)
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise InputError(f"{name} must vary to have a slope, got only {distinct[0]:g}.")
    if wrapper is None and len(distinct) == 2:
        return None  # A slope and two means are the same model.
    if wrapper is None and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all():
        raise InputError(
            f"{name} holds the integers {distinct[0]:g} to {distinct[-1]:g}, which may be codes or "
            f"quantities. Pass fixed='C({name})' for a mean at each level, or fixed='I({name})' "
            "for a slope."
        )
    return values[column.cat.codes]
