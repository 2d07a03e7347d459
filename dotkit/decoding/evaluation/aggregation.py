"""Means of the cross-run scores by run, session and subject, and their p values."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice

RELATIONS = ("same sitting", "other sitting", "other subject")


def matrix(result: xr.Dataset, by: Literal["run", "sitting", "subject"] = "run") -> xr.DataArray:
    """Average the scores of `pairings` by group.

    Parameters
    ----------
    result
        From `pairings`.
    by
        "run", "sitting" (the session) or "subject".

    Returns
    -------
    xarray.DataArray
        The mean AUC or circular error over ``train, test``.
    """
    require_choice("by", by, ("run", "sitting", "subject"))
    scores = _get_scores(result)
    if by == "run":
        return scores
    groups = result["train_subject"].values.astype(str)
    if by == "sitting":
        groups = np.strings.strip(groups + " " + result["train_sitting"].values.astype(str))
    group_indices, names = pd.factorize(groups)
    members = group_indices == np.arange(len(names))[:, None]
    sums = members @ scores.fillna(0).values @ members.T
    counts = members @ scores.notnull().values.astype(float) @ members.T
    coords = {dim: scores[dim].values for dim in scores.dims[:-2]} | {"train": names, "test": names}
    means = sums / np.where(counts > 0, counts, np.nan)
    return xr.DataArray(means, coords, scores.dims, scores.name, scores.attrs)


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Summarise `pairings` within a session, across sessions and across subjects.

    Parameters
    ----------
    result
        From `pairings`.

    Returns
    -------
    pandas.DataFrame
        For each ``relation``: the number of ``pairings``, the mean score and its ``sd``, the null's
        mean as ``chance``, and the mean score's ``compute_permutation_p``.
    """
    scores, rows = _get_scores(result), []
    same_subject, same_session = (
        result[f"train_{label}"] == result[f"test_{label}"] for label in ("subject", "sitting")
    )
    for relation, is_member in zip(
        RELATIONS,
        (same_subject & same_session, same_subject & ~same_session, ~same_subject),
        strict=True,
    ):
        selected, pair_dims = scores.where(is_member), ["train", "test"]
        if selected.isnull().all():
            continue
        null = result["null"].where(is_member).mean(pair_dims)
        columns = {
            "pairings": selected.count(pair_dims),
            scores.name: selected.mean(pair_dims),
            "sd": selected.std(pair_dims),
            "chance": null.mean("permutation"),
            "p_value": compute_permutation_p(selected.mean(pair_dims), null),
        }
        rows.append(xr.Dataset(columns).expand_dims(relation=[relation]).to_dataframe())
    return pd.concat(rows).reset_index()


def _get_scores(result: xr.Dataset) -> xr.DataArray:
    if not isinstance(result, xr.Dataset) or "null" not in result:
        raise InputError("result must be a result of dotkit.decoding.pairings.")
    return result["auc" if "auc" in result else "error"].transpose(..., "train", "test")


def compute_permutation_p(score: xr.DataArray, null: xr.DataArray) -> xr.DataArray:
    """Return the fraction of null scores that are as good, counting the real score among them."""
    advantage = null - score if score.name == "auc" else score - null
    p = (1 + (advantage >= -1e-9).sum("permutation")) / (1 + null.sizes["permutation"])
    p.attrs = {"long_name": "permutation p value", "units": "1"}
    return p.where(score.notnull())
