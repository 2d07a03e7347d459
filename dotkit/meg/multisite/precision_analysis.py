"""Precision analysis: the standard errors of a planned multi-site study."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.meg.mixed_model.mcmc_diagnostics import summarise_draws
from dotkit.meg.multisite.icc import group_variances

Counts = int | Sequence[int]
_MAX_DRAW_COUNT = 500


def plan(
    components: xr.Dataset,
    *,
    sites: Counts,
    subjects: Counts,
    visits: Counts = 1,
    rows: Counts = 60,
    subject: str = "subject",
    site: str = "site",
) -> xr.Dataset:
    """Predict the precision of a balanced study. A list of counts becomes a dimension.

    Parameters
    ----------
    components
        Output of `variance_components`. Bayesian results give intervals.
    sites, subjects, visits, rows
        Number of sites, of subjects in total, of visits per subject, and of table rows per visit.
        With averages of five, 300 trials give 60 rows.
    subject, site
        Names of those variance components.

    Returns
    -------
    xarray.Dataset
        The standard errors ``mean_se`` (population mean) and ``difference_se`` (between two equal
        groups), if each subject is measured at one site and both groups at all sites; the
        ``reliability`` of one subject's mean at one site; and ``site_effect_se``, if every subject
        makes ``visits`` to every site.
    """
    counts = {"sites": sites, "subjects": subjects, "visits": visits, "rows": rows}
    if invalid := [name for name, count in counts.items() if not np.all(np.asarray(count) >= 1)]:
        raise InputError(f"{invalid[0]} must be at least 1, got {counts[invalid[0]]}.")
    n_sites, n_subjects, n_visits, n_rows = (
        xr.DataArray(np.asarray(count), {name: np.asarray(count)}, (name,) * np.ndim(count))
        for name, count in counts.items()
    )
    if "draw" in components.dims:
        components = components.isel(
            draw=slice(None, None, -(-components.sizes["draw"] // _MAX_DRAW_COUNT))
        )
    by_role = group_variances(components, subject, site)
    error = by_role["pairing"] + (by_role["visit"] + by_role["residual"] / n_rows) / n_visits
    group_mean_variance = (by_role["subject"] + error) / n_subjects
    error_variances = {
        "mean_se": (by_role["site"] / n_sites + group_mean_variance, "standard error of the mean"),
        "difference_se": (4 * group_mean_variance, "standard error of a group difference"),
        "site_effect_se": (
            error / n_subjects * (1 - 1 / n_sites),
            "standard error of a site effect",
        ),
    }
    variables = summarise_draws(
        by_role["subject"] / (by_role["subject"] + error), "reliability", "reliability"
    )
    for name, (variance, long_name) in error_variances.items():
        variables |= summarise_draws(variance**0.5, name, long_name, "the value's")
    return add_provenance(xr.Dataset(variables), "plan", components)
