"""Estimation and correction of site effects, from travelling subjects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.meg.mixed_model.design import build_design, split_factors
from dotkit.meg.mixed_model.input_table import Observations, RowFilter, Table, read_observations
from dotkit.meg.mixed_model.mcmc_diagnostics import SAMPLE_DIMS, summarise_draws
from dotkit.meg.mixed_model.variance_components import EFFECTS, run_gibbs_sampler


def site_effects(
    table: Table,
    *,
    value: str = "value",
    effects: Sequence[str] = EFFECTS,
    site: str = "site",
    subject: str = "subject",
    where: RowFilter = None,
    seed: int = 0,
) -> xr.Dataset:
    """Estimate each site's offset from the mean of all sites.

    Site is a fixed factor, because a few sites give little information about a variance.

    Parameters
    ----------
    table, value, effects, where, seed
        As in `variance_components`. Subjects measured at several sites must link all sites.
    site, subject
        Names of those columns.

    Returns
    -------
    xarray.Dataset
        ``effect``, its 95% ``effect_interval`` and its ``sd``, for each ``site``, in the units of
        the value.
    """
    effects = [effects] if isinstance(effects, str) else effects
    factors = [name for effect in effects for name in split_factors(effect)]
    rows = read_observations(table, value, [site, subject, *factors], where)
    with prefix_error_source(rows.name):
        _require_linked_sites(rows, site, subject)
    design = build_design(rows, value, effects, f"C({site})")
    differences = run_gibbs_sampler(design, "half_t", 4, 2500, seed).flat[..., :-1]
    levels = np.insert(differences, 0, 0, axis=2)
    centred = levels - levels.mean(axis=2, keepdims=True)
    draws = xr.DataArray(centred, {"site": design.fixed_levels}, (*SAMPLE_DIMS, "site"))
    sd = draws.std(SAMPLE_DIMS).assign_attrs(long_name="SD of the site effect", units="the value's")
    variables = summarise_draws(draws, "effect", "site effect", "the value's") | {"sd": sd}
    return add_provenance(
        xr.Dataset(variables),
        "site_effects",
        rows,
        value=value,
        site_column=site,
        measure=rows.measure,
        seed=seed,
    )


def correct_sites(
    table: Table,
    effects: xr.Dataset,
    *,
    keep: Sequence[str] = ("subject", "visit"),
    where: RowFilter = None,
) -> pd.DataFrame:
    """Subtract each site's effect from the values of a table.

    Parameters
    ----------
    table
        The table from which the effects were estimated, or another from the same sites.
    effects
        Output of `site_effects`.
    keep
        Further columns to read from a file. A DataFrame keeps all its columns.
    where
        The rows to use, such as ``{"deflection": "N20m"}``. Required with several deflections.

    Returns
    -------
    pandas.DataFrame
        The corrected rows, with the SD of the site effect as ``correction_sd``. That error is
        common to all rows of a site, so averaging them does not reduce it.
    """
    value, site = effects.attrs["value"], effects.attrs["site_column"]
    is_frame = isinstance(table, pd.DataFrame)
    rows = read_observations(
        table, value, [site] if is_frame else [site, *keep], where, keep_doubtful=is_frame
    )
    for name, level in effects.attrs.get("measure", {}).items():
        if rows.measure.get(name, level) != level:
            raise InputError(
                f"effects were estimated for {name} {level!r}, got a table of "
                f"{rows.measure[name]!r}. Call site_effects for each {name}."
            )
    names = rows.labels[site].cat.categories.str.casefold()
    site_indices = effects.indexes["site"].str.casefold().get_indexer(names)
    if (site_indices < 0).any():
        raise InputError(
            f"No effect was estimated for {site} {format_list(names[site_indices < 0])}."
        )
    site_indices = site_indices[rows.labels[site].cat.codes]
    selected = table.iloc[rows.labels.index] if isinstance(table, pd.DataFrame) else rows.labels
    corrected = rows.values - effects["effect"].values[site_indices]
    return selected.assign(**{value: corrected}, correction_sd=effects["sd"].values[site_indices])


def _require_linked_sites(rows: Observations, site: str, subject: str) -> None:
    sites, subjects = rows.get_level_codes([site]), rows.get_level_codes([subject])
    visited = sparse.csr_array((np.ones(len(sites)), (sites, subjects)))
    group_count, group_of = connected_components(visited @ visited.T)
    if group_count > 1:
        names = rows.labels[site].cat.categories
        raise InputError(
            f"{site} is confounded with {subject}: nobody was measured both at "
            f"{format_list(names[group_of == 0])} and at {format_list(names[group_of != 0])}. "
            "A correction needs subjects who travelled between them."
        )
