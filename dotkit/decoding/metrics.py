"""Decoding metrics: ROC curves, Youden's threshold and the circular error."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.auc import compute_auc
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable
from dotkit.decoding.task_design import REST

THRESHOLDS = np.arange(-100, 101) / 100


def circular_error(decoded: ArrayLike, truth: ArrayLike, cycle: float = 360.0) -> np.ndarray:
    """Compute the shorter distance round a cycle. Its chance level is a quarter of the cycle.

    Parameters
    ----------
    decoded, truth
        Positions, in the unit of ``cycle``.
    cycle
        The length of the cycle.

    Returns
    -------
    numpy.ndarray
        From 0 to half the cycle.
    """
    return np.abs((np.subtract(decoded, truth, dtype=float) + cycle / 2) % cycle - cycle / 2)


def compute_hit_rates(
    positives: np.ndarray, negatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sensitivity and specificity at each of `THRESHOLDS`."""
    passed = [(scores > THRESHOLDS[:, None]).mean(axis=1) for scores in (positives, negatives)]
    return passed[0], 1 - passed[1]


def find_youden_index(sensitivity: np.ndarray, specificity: np.ndarray) -> int:
    """Return the index of the threshold with the largest Youden's J; of several, the middle."""
    youden = sensitivity + specificity
    best = np.flatnonzero(youden >= youden.max() - 1e-12)
    return int(best[len(best) // 2])


def find_youden_threshold(best: np.ndarray, is_rest: np.ndarray) -> float:
    """Return the threshold on the best correlation that best separates stimulus from rest."""
    return float(THRESHOLDS[find_youden_index(*compute_hit_rates(best[~is_rest], best[is_rest]))])


def list_condition_pairs(names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Return the indices of each pair of conditions by its label, such as "left vs rest"."""
    return {f"{names[a]} vs {names[b]}": (a, b) for a, b in combinations(range(len(names)), 2)}


def roc(decoded: xr.Dataset | Sequence[xr.Dataset]) -> xr.Dataset:
    """Compute an ROC curve for each pair of conditions, including rest, from the scored frames.

    Against rest, a trial's score is its correlation with the condition's template. Between two
    conditions it is half the difference of their correlations, so both run from -1 to 1.

    Parameters
    ----------
    decoded
        What `decode` gives for a task with blocks, or several such results to pool.

    Returns
    -------
    xarray.Dataset
        ``sensitivity`` and ``specificity`` over ``pair, threshold``; ``auc``, which is exact
        whatever the thresholds; Youden's largest J as ``youden``, and its ``best_threshold``.
        That threshold is fitted to these trials: to use one, take it from training runs.
    """
    results = [decoded] if isinstance(decoded, xr.Dataset) else list(decoded)
    if not results or any("correlation" not in result or "error" in result for result in results):
        raise InputError("An ROC curve needs results of decode, for a task with blocks and rest.")
    names = [*results[0]["condition"].values.tolist(), REST]
    if any(result["condition"].values.tolist() != names[:-1] for result in results):
        raise InputError("The results have different conditions. Pool those of one task.")
    truth = np.concatenate([result["truth"].values for result in results])
    if missing := [name for name in names if name not in truth]:
        raise InputError(f"The condition {format_list(map(repr, missing))} has no trials to score.")
    correlations = np.concatenate(
        [result["correlation"].transpose("time", ...).values for result in results]
    )
    correlations, truth = correlations[truth != ""], truth[truth != ""]
    rows = []
    for a, b in list_condition_pairs(names).values():
        scores = (
            correlations[:, a]
            if names[b] == REST
            else (correlations[:, a] - correlations[:, b]) / 2
        )
        positive, negative = truth == names[a], truth == names[b]
        rates = compute_hit_rates(scores[positive], scores[negative])
        best = find_youden_index(*rates)
        auc = compute_auc(scores, positive, negative)
        rows.append((*rates, auc, rates[0][best] + rates[1][best] - 1, THRESHOLDS[best]))
    meanings = {
        "sensitivity": "sensitivity",
        "specificity": "specificity",
        "auc": "area under the ROC curve",
        "youden": "Youden's J",
        "best_threshold": "threshold with the largest J",
    }
    columns = map(np.array, zip(*rows, strict=True))
    variables = {
        name: build_variable(("pair", "threshold")[: values.ndim], values, meaning)
        for (name, meaning), values in zip(meanings.items(), columns, strict=True)
    }
    result = xr.Dataset(
        variables, {"pair": list(list_condition_pairs(names)), "threshold": THRESHOLDS}
    )
    return add_provenance(result, "roc", *results)
