"""t and F contrasts of a fitted GLM, and the false discovery rate (FDR)."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy import special

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import require_dims, set_metadata

Weights = str | Mapping[str, float]


def adjust_for_search(
    p: xr.DataArray,
    t: xr.DataArray,
    dof: xr.DataArray,
    search_lengths: Sequence[float | xr.DataArray],
) -> xr.DataArray:
    """Return the p value of the largest |t| along searches of these arc lengths, in radians.

    For one search this is the bound by the expected number of upcrossings (Hotelling 1939; Davies
    1987), which holds however the duration was selected. Further searches multiply its factor.
    """
    if not search_lengths:
        return p
    upcrossings = (1 + t**2 / dof) ** ((1 - dof) / 2) / np.pi
    ratio = (upcrossings / (2 * xr.apply_ufunc(special.stdtr, dof, -abs(t)))).where(p > 0, 0)
    for length in search_lengths:
        p = p * (1 + length * ratio)
    return p.clip(max=1).transpose(*t.dims)


def compute_t_test(
    effect: xr.DataArray,
    se: xr.DataArray,
    dof: xr.DataArray,
    units: str,
    search_lengths: Sequence[float | xr.DataArray] = (),
) -> xr.Dataset:
    """Return an effect and its standard error, with ``t`` and the two-sided ``p``."""
    t = effect / se
    p = 2 * xr.apply_ufunc(special.stdtr, dof, -abs(t)).transpose(*t.dims)
    p = adjust_for_search(p, t, dof, search_lengths)
    return xr.Dataset(
        {
            "effect": set_metadata(effect, "effect", units=units),
            "se": set_metadata(se, "standard error", units=units),
            "t": set_metadata(t, "t", units="1"),
            "p": set_metadata(p, "two-sided p", units="1"),
            "dof": set_metadata(dof, "degrees of freedom", units="1"),
        }
    )


def contrast(fit: xr.Dataset, weights: Weights) -> xr.Dataset:
    """Test one regressor, or a weighted sum of regressors.

    Parameters
    ----------
    fit
        From `glm` or `fit_glm`.
    weights
        A regressor's name, or weights by name such as ``{"left": 1, "right": -1}``.

    Returns
    -------
    xarray.Dataset
        ``effect`` and ``se`` in the data's units, ``t``, ``dof``, the two-sided ``p``, and ``q``,
        which is `fdr` over all series.
    """
    fit, (row,), search_lengths = _select_regressors(fit, _build_contrast_matrix(fit, [weights]))
    vector = xr.DataArray(row, {"regressor": fit["regressor"].values}, "regressor")
    other_vector = vector.rename(regressor="other_regressor")
    effect = xr.dot(fit["effect"], vector, dim="regressor")
    variance = xr.dot(fit["covariance"], vector, other_vector, dim=["regressor", "other_regressor"])
    result = compute_t_test(
        effect, variance**0.5, fit["dof"], fit["effect"].attrs["units"], search_lengths
    )
    result = result.assign(q=fdr(result["p"])).assign_attrs(fit.attrs)
    return add_provenance(
        result, "contrast", contrast=weights, search_lengths=search_lengths or None
    )


def f_test(fit: xr.Dataset, contrasts: Sequence[Weights] | None = None) -> xr.Dataset:
    """Test whether any of several contrasts is non-zero, such as the bins of an FIR response.

    Parameters
    ----------
    fit
        From `glm` or `fit_glm`.
    contrasts
        Each as for `contrast`. By default, all regressors.

    Returns
    -------
    xarray.Dataset
        ``F``, ``p`` and ``q`` for each series.
    """
    rows = _build_contrast_matrix(
        fit, fit["regressor"].values.tolist() if contrasts is None else contrasts
    )
    fit, rows, search_lengths = _select_regressors(fit, rows)
    _, singular_values, right_vectors = np.linalg.svd(rows, full_matrices=False)
    rows = right_vectors[singular_values > 1e-10 * singular_values[0]]
    dof = fit["dof"]
    effects = fit["effect"].transpose(*dof.dims, "regressor").values @ rows.T
    covariance = fit["covariance"].transpose(*dof.dims, "regressor", "other_regressor").values
    is_estimated = np.isfinite(dof.values + effects.sum(axis=-1))
    values = np.full(dof.shape, np.nan)
    solved = np.linalg.solve(
        rows @ covariance[is_estimated] @ rows.T, effects[is_estimated][..., None]
    )
    values[is_estimated] = (effects[is_estimated] * solved[..., 0]).sum(axis=-1) / len(rows)
    p = dof.copy(data=special.fdtrc(len(rows), dof.values, values))
    p = adjust_for_search(p, dof.copy(data=np.sqrt(len(rows) * values)), dof, search_lengths)
    p = set_metadata(p, "p", units="1")
    result = {"F": set_metadata(dof.copy(data=values), "F", units="1"), "p": p, "q": fdr(p)}
    return add_provenance(xr.Dataset(result, attrs=fit.attrs), "f_test", contrast=contrasts)


def fdr(p: xr.DataArray) -> xr.DataArray:
    """Adjust p values for the false discovery rate, by Benjamini and Hochberg's method.

    Parameters
    ----------
    p
        p values over any dimensions. All that are not NaN form one family.

    Returns
    -------
    xarray.DataArray
        q values. Of the tests with q under 0.05, at most 5% are expected to be false discoveries.
    """
    from scipy.stats import false_discovery_control  # Its import would delay every GLM.

    require_dims(p, name="p")
    adjusted, is_tested = np.full(p.shape, np.nan), np.isfinite(p.values)
    if is_tested.any():
        adjusted[is_tested] = false_discovery_control(p.values[is_tested])
    return add_provenance(
        set_metadata(p.copy(data=adjusted), "FDR-adjusted p", units="1"), "fdr", p
    )


def _select_regressors(
    fit: xr.Dataset, rows: np.ndarray
) -> tuple[xr.Dataset, np.ndarray, list[float]]:
    """Drop the regressors of weight 0, which may be NaN, and list the others' search lengths."""
    is_used = rows.any(axis=0)
    fit = fit.isel(regressor=is_used, other_regressor=is_used)
    lengths = fit["search_length"].values.tolist() if "search_length" in fit.coords else []
    return fit, rows[:, is_used], [length for length in lengths if length]


def _build_contrast_matrix(fit: xr.Dataset, contrasts: Sequence[Weights]) -> np.ndarray:
    if not isinstance(fit, xr.Dataset) or "other_regressor" not in fit.dims:
        raise InputError("fit must be the complete result of glm or fit_glm.")
    names = fit["regressor"].values.tolist()
    if names != fit["other_regressor"].values.tolist():
        raise InputError("fit must have all its regressors. Select them by name in the contrast.")
    rows = np.zeros((len(contrasts), len(names)))
    for row, weights in zip(rows, contrasts, strict=True):
        for name, weight in ({weights: 1} if isinstance(weights, str) else weights).items():
            require_choice("A contrast's regressor", name, names)
            row[names.index(name)] = weight
    if not rows.any() or not np.isfinite(rows).all():
        raise InputError(f"weights must be finite and not all zero, got {contrasts!r}.")
    return rows
