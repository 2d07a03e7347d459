"""The design of a crossed or nested mixed model, reduced to each cell's count and mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, SizeLimitError, emit_warning, prefix_error_source
from dotkit.meg.mixed_model.fixed_term import parse_fixed_term, read_covariate
from dotkit.meg.mixed_model.input_table import Observations, RowFilter, Table, read_observations

MAX_EFFECT_COUNT = 12
MAX_DENSE_LEVELS = 3000
NONE = -1


class Cells(NamedTuple):
    """Sufficient statistics for the kernels. A cell is a combination of all the factors.

    ``cell_effect`` is the effect with one level per cell, which is merged into the cell's noise.
    Of the others, ``absorbed_effect`` has the most levels: cells are sorted by it, and it is
    eliminated level by level. The remaining effects, the fixed term and the mean (last) form a
    small dense system.
    """

    counts: np.ndarray
    means: np.ndarray
    within: float  # The sum of squares within cells.
    starts: np.ndarray  # The first cell of each absorbed level, then the number of cells.
    columns: np.ndarray  # Each cell's dense unknowns, or NONE.
    loadings: np.ndarray  # Their coefficients: 1, or the standardised covariate.
    effect_of: np.ndarray  # Each dense unknown's effect, or NONE if its prior is flat.
    levels: np.ndarray
    cell_effect: int
    absorbed_effect: int


@dataclass(frozen=True, eq=False)
class Design:
    """The cells of values that are centred on ``offset`` and divided by ``scale``.

    ``covariate_sd`` is the SD by which the fixed term was divided, if it is a slope.
    """

    cells: Cells
    effects: list[str]
    offset: float
    scale: float
    rows: Observations
    fixed_levels: list[str]
    covariate_sd: float | None


def split_factors(effect: str) -> list[str]:
    """Split an effect such as "site:subject:visit" into its columns."""
    return [factor.strip() for factor in effect.split(":")]


def build_design(
    table: Table | Observations,
    value: str,
    effects: Sequence[str],
    fixed: str | None,
    where: RowFilter = None,
) -> Design:
    """Read the table and build its design; raise InputError if a variance is not identifiable."""
    effects = [effects] if isinstance(effects, str) else list(effects)
    fixed, wrapper = parse_fixed_term(fixed) if fixed else (None, None)
    declared_factors = [factor for effect in effects for factor in split_factors(effect)]
    if isinstance(table, pd.DataFrame):
        declared_factors += list(table.select_dtypes("category"))
    effects = [effect for effect in effects if effect != fixed]
    if not 0 < len(effects) <= MAX_EFFECT_COUNT or "residual" in effects:
        raise InputError(
            f"effects must name 1 to {MAX_EFFECT_COUNT} random effects other than 'residual', got "
            f"{effects}."
        )
    terms = [*effects, fixed] if fixed else effects
    factors = [factor for term in terms for factor in split_factors(term)]
    rows = (
        table
        if isinstance(table, Observations)
        else read_observations(table, value, factors, where)
    )
    cell = rows.get_level_codes(list(dict.fromkeys(factors)))
    counts, first = np.bincount(cell).astype(float), np.unique(cell, return_index=True)[1]
    codes = {term: rows.get_level_codes(split_factors(term))[first] for term in terms}
    offset, scale = rows.values.mean(), rows.values.std()
    with prefix_error_source(rows.name):
        covariate = read_covariate(rows.labels[fixed], wrapper, declared_factors) if fixed else None
        _require_identifiable(
            codes if covariate is None else {effect: codes[effect] for effect in effects}, len(cell)
        )
        if not np.ptp(rows.values):
            raise InputError(f"Every {value} is the same, so there is no variance to partition.")
        values = (rows.values - offset) / scale
        means = np.bincount(cell, values) / counts
        within = float(np.sum((values - means[cell]) ** 2))
        if len(cell) > len(counts) and within < 1e-20:
            raise InputError(f"{value} is the same in all rows of a cell. Keep one row of each.")

        levels = np.array([codes[effect].max() + 1 for effect in effects])
        ranked = np.argsort(-levels, kind="stable").tolist()
        cell_effect = ranked.pop(0) if levels.max() == len(counts) else NONE
        absorbed_effect = ranked.pop(0) if ranked else NONE
        columns, effect_of = [], list[int]()
        for effect_index in ranked:
            columns.append(len(effect_of) + codes[effects[effect_index]])
            effect_of += [effect_index] * levels[effect_index]
        if covariate is not None:
            columns.append(np.full(len(counts), len(effect_of)))
            effect_of.append(NONE)
        elif fixed:
            columns.append(np.where(codes[fixed] > 0, len(effect_of) + codes[fixed] - 1, NONE))
            effect_of += [NONE] * codes[fixed].max()
        columns.append(np.full(len(counts), len(effect_of)))
        if len(effect_of) > MAX_DENSE_LEVELS:
            raise SizeLimitError(
                f"The effects besides the largest must have at most {MAX_DENSE_LEVELS} levels, "
                f"got {len(effect_of)}. Remove an interaction."
            )
    loadings = np.ones((len(counts), len(columns)))
    if covariate is not None:
        loadings[:, -2] = (covariate[first] - covariate.mean()) / covariate.std()
    groups = (
        np.zeros(len(counts), int) if absorbed_effect == NONE else codes[effects[absorbed_effect]]
    )
    order = np.argsort(groups, kind="stable")
    cells = Cells(
        counts[order],
        means[order],
        within,
        np.r_[0, np.cumsum(np.bincount(groups))],
        np.column_stack(columns).astype(np.int64)[order],
        loadings[order],
        np.array([*effect_of, NONE], np.int64),
        levels.astype(np.int64),
        cell_effect,
        absorbed_effect,
    )
    if covariate is not None:
        return Design(cells, effects, offset, scale, rows, [], float(covariate.std()))
    names = list(rows.labels[fixed].cat.categories) if fixed else []
    return Design(cells, effects, offset, scale, rows, names, None)


def _require_identifiable(codes: dict[str, np.ndarray], row_count: int) -> None:
    levels = {term: code.max() + 1 for term, code in codes.items()}
    for term, count in levels.items():
        if count == 1:
            raise InputError(f"{term} has only one level, so it has no variance. Remove it.")
        if count == row_count:
            raise InputError(
                f"{term} has one row per level, so it is the residual. Remove it from effects."
            )
    for pair in combinations(codes, 2):
        coarse, fine = sorted(pair, key=levels.__getitem__)
        if len(np.unique(codes[coarse] * levels[fine] + codes[fine])) > levels[fine]:
            continue
        if levels[coarse] == levels[fine]:
            raise InputError(
                f"{coarse} is confounded with {fine}: they partition the rows in the same way, so "
                "their variances are not identifiable. Remove one from effects."
            )
        if ":" not in coarse + fine:
            emit_warning(
                f"Each {fine} has only one {coarse}, so {coarse} is confounded with any difference "
                f"between their groups. If the nesting is meant, write '{coarse}:{fine}'."
            )
