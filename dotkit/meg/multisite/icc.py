"""Intraclass correlation coefficients (ICC) from variance components."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import emit_warning
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.meg.mixed_model.design import split_factors
from dotkit.meg.mixed_model.fixed_term import parse_fixed_term
from dotkit.meg.mixed_model.mcmc_diagnostics import summarise_draws


def icc(
    components: xr.Dataset, *, rows: int = 1, subject: str = "subject", site: str = "site"
) -> xr.Dataset:
    """Compute the intraclass correlations of one visit's value.

    Parameters
    ----------
    components
        Output of `variance_components`. Bayesian results give intervals.
    rows
        Number of table rows that are averaged into the visit's value.
    subject, site
        Names of those variance components.

    Returns
    -------
    xarray.Dataset
        ``agreement`` (across sites) and ``consistency`` (within a site), each with a 95%
        ``_interval`` for Bayesian input.
    """
    require_positive("rows", rows)
    by_role = group_variances(components, subject, site)
    noise = by_role["pairing"] + by_role["visit"] + by_role["residual"] / rows
    subject_variance = by_role["subject"]
    if parse_fixed_term(components.attrs.get("fixed", ""))[0] == site:
        emit_warning(
            f"agreement is NaN, since it needs the variance of {site}. Fit without fixed=."
        )
        by_role["site"] = by_role["site"] + np.nan
    variables = summarise_draws(
        subject_variance / (subject_variance + noise + by_role["site"]),
        "agreement",
        "ICC of agreement",
    )
    variables |= summarise_draws(
        subject_variance / (subject_variance + noise), "consistency", "ICC of consistency"
    )
    return add_provenance(xr.Dataset(variables), "icc", components, rows=rows)


def group_variances(components: xr.Dataset, subject: str, site: str) -> dict[str, xr.DataArray]:
    """Sum the variances by role; "pairing" is subject by site, and finer effects are "visit"."""
    variances = components["variance_draws" if "variance_draws" in components else "variance"]
    names = variances["component"].values.tolist()
    nested = [name for name in names if set(split_factors(name)) == {site, subject}]
    subject = subject if subject in names or not nested else nested[0]
    require_choice("subject", subject, names)
    role_by_name = dict.fromkeys(nested, "pairing") | {
        subject: "subject",
        site: "site",
        "residual": "residual",
    }
    roles = np.array([role_by_name.get(name, "visit") for name in names])
    return {
        role: variances.isel(component=roles == role).sum("component")
        for role in ("site", "subject", "pairing", "visit", "residual")
    }
