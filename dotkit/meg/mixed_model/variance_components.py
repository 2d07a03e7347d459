"""Variance components of a linear mixed model, by Gibbs sampling or REML."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable
from dotkit.meg.mixed_model.design import Design, build_design
from dotkit.meg.mixed_model.gibbs_sampler import Draws, sample_posterior
from dotkit.meg.mixed_model.input_table import RowFilter, Table
from dotkit.meg.mixed_model.mcmc_diagnostics import (
    SAMPLE_DIMS,
    compute_diagnostics,
    summarise_draws,
)
from dotkit.meg.mixed_model.reml import estimate_reml

EFFECTS = ("site", "subject", "site:subject:visit")

_BURN_IN = 1000
_MAX_DRAW_COUNT = 10**7
_MAX_R_HAT = 1.05
_SQUARED_UNITS = "the value's, squared"


def variance_components(
    table: Table,
    *,
    value: str = "value",
    effects: Sequence[str] = EFFECTS,
    method: Literal["bayes", "reml"] = "bayes",
    fixed: str | None = None,
    where: RowFilter = None,
    prior: Literal["half_t", "gamma"] = "half_t",
    chains: int = 4,
    draws: int = 10_000,
    seed: int = 0,
) -> xr.Dataset:
    """Fit value = mean + independent Gaussian effects + residual, to any unbalanced table.

    Parameters
    ----------
    table
        A DataFrame, or a CSV or TSV file, with a row for each measurement.
    value
        Column of the measurements.
    effects
        Columns, or combinations such as "site:subject:visit". Name a nested factor together with
        the factors in which it is nested.
    method
        "bayes" or "reml".
    fixed
        A column whose levels get a mean each, in place of a variance, or a column of numbers that
        gets a slope. ``"C(name)"`` declares the first kind and ``"I(name)"`` the second.
    where
        The rows to use, such as ``{"deflection": "N20m"}``. Required with several deflections.
    prior
        "half_t" scales with the data, so shares do not depend on their units. "gamma" puts
        Gamma(0.01, 0.01) on each precision and a variance of 10⁴ on the mean, in the data's units,
        in the manner of Ou et al. (2007).
    chains, draws, seed
        For "bayes"; each chain keeps ``draws`` after 1,000 of burn-in.

    Returns
    -------
    xarray.Dataset
        ``variance`` and ``share`` over ``component``, the last being "residual", and the ``mean``.
        For "bayes" they are medians, each with a 95% ``_interval``, beside ``r_hat``, ``ess`` and
        ``variance_draws``; shares are taken draw by draw, so their medians need not sum to 1. For
        "reml" there are ``mean_se`` and the ``criterion``. A numeric ``fixed`` adds ``slope``, with
        ``slope_interval`` or ``slope_se``; the ``mean`` is then that at the covariate's mean.

    References
    ----------
    Ou, Golland and Hämäläinen (2007), MICCAI.

    Examples
    --------
    >>> from dotkit import meg
    >>> components = meg.variance_components(meg.simulate_table(rows=8), method="reml")
    >>> components.component.values.tolist()
    ['site', 'subject', 'site:subject:visit', 'residual']
    """
    require_choice("method", method, ("bayes", "reml"))
    design = build_design(table, value, effects, fixed, where)
    levels = [*design.cells.levels, len(design.rows.values)]
    coords = {"component": [*design.effects, "residual"], "levels": ("component", levels)}
    slope_units = f"the value's per unit of {fixed}"
    if method == "reml":
        reml = estimate_reml(design)
        variances, mean = (
            xr.DataArray(reml.variances, coords, "component"),
            xr.DataArray(reml.mean),
        )
        extra: dict[str, Any] = {
            "mean_se": build_variable(
                (), reml.mean_se, "standard error of the mean", "the value's"
            ),
            "criterion": build_variable((), reml.criterion, "REML criterion"),
        }
        if reml.slope is not None:
            extra["slope"] = build_variable((), reml.slope[0], "slope", slope_units)
            extra["slope_se"] = build_variable(
                (), reml.slope[1], "slope's standard error", slope_units
            )
        settings = {}
    else:
        sampled = run_gibbs_sampler(design, prior, chains, draws, seed)
        variances = xr.DataArray(sampled.variances, coords, (*SAMPLE_DIMS, "component"))
        differences = sampled.flat[..., :-1].sum(axis=2) / (len(design.fixed_levels) or np.inf)
        mean = xr.DataArray(sampled.flat[..., -1] + differences, dims=SAMPLE_DIMS)
        r_hat, ess = np.transpose(
            [
                compute_diagnostics(chain_draws)
                for chain_draws in np.moveaxis(sampled.variances, 2, 0)
            ]
        )
        if (is_unconverged := ~(r_hat < _MAX_R_HAT)).any():
            emit_warning(
                "The chains disagree on "
                f"{format_list(variances['component'].values[is_unconverged])}. Take more draws."
            )
        extra = {
            "r_hat": build_variable("component", r_hat, "R-hat"),
            "ess": build_variable("component", ess, "effective sample size"),
            "variance_draws": variances.assign_attrs(long_name="variance", units=_SQUARED_UNITS),
        }
        if design.covariate_sd is not None:
            slopes = xr.DataArray(sampled.flat[..., 0] / design.covariate_sd, dims=SAMPLE_DIMS)
            extra |= summarise_draws(slopes, "slope", "slope", slope_units)
        settings = {"prior": prior, "seed": seed}
    result = xr.Dataset(
        summarise_draws(variances, "variance", "variance", _SQUARED_UNITS)
        | summarise_draws(variances / variances.sum("component"), "share", "share of the variance")
        | summarise_draws(mean, "mean", "mean", "the value's")
        | extra
    )
    return add_provenance(
        result,
        "variance_components",
        design.rows,
        value=value,
        method=method,
        fixed=fixed,
        where=where,
        **settings,
    )


def run_gibbs_sampler(design: Design, prior: str, chains: int, draws: int, seed: int) -> Draws:
    """Validate the sampler settings, and sample the posterior."""
    require_choice("prior", prior, ("half_t", "gamma"))
    if chains < 1 or draws < 100 or chains * draws > _MAX_DRAW_COUNT:
        raise InputError(
            f"chains must be at least 1, draws at least 100 and their product at most "
            f"{_MAX_DRAW_COUNT:,}, got {chains} and {draws}."
        )
    return sample_posterior(design, prior, chains, draws, _BURN_IN, seed)
