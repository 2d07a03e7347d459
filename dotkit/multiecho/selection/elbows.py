"""Elbow thresholds of kappa and rho."""

import numpy as np
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.multiecho.metrics.te_dependence import compute_f_threshold


def elbow(values: ArrayLike) -> float:
    """Find the elbow of a scree plot.

    Parameters
    ----------
    values
        One value for each component, in any order.

    Returns
    -------
    float
        The value that lies farthest from the chord of the sorted values.
    """
    descending = np.sort(np.asarray(values, float))[::-1]
    if not len(descending):
        raise InputError("values must not be empty.")
    rise = np.arange(len(descending)) * (descending[-1] - descending[0])
    return float(
        descending[np.abs((descending - descending[0]) * (len(descending) - 1) - rise).argmax()]
    )


def cautious_elbow(values: ArrayLike) -> float:
    """Find a conservative elbow of a scree plot.

    Parameters
    ----------
    values
        One value for each component, in any order.

    Returns
    -------
    float
        The lower of `elbow` and the last value of the longest run of outliers.
    """
    descending = np.sort(np.asarray(values, float))[::-1]
    run_length, max_run_length, end = 0, 0, 0
    for index in range(len(descending) - 5):
        remaining = descending[index + 1 :]
        run_length = (
            run_length + 1 if descending[index] > remaining.mean() + 2 * remaining.std() else 0
        )
        if run_length > max_run_length:
            max_run_length, end = run_length, index
    return min(elbow(descending), float(descending[end]))


def kappa_elbow(kappa: ArrayLike, echoes: int) -> float:
    """Compute the kappa threshold.

    Parameters
    ----------
    kappa
        One value for each component.
    echoes
        Number of independent echoes.

    Returns
    -------
    float
        The elbow of all values or, if lower, that of six or more non-significant ones (p > 0.01).
    """
    values = np.asarray(kappa, float)
    non_significant = values[values < compute_f_threshold(echoes, 0.01)]
    return (
        min(elbow(values), elbow(non_significant)) if len(non_significant) >= 6 else elbow(values)
    )


def rho_elbow(rho: ArrayLike, undecided: np.ndarray, echoes: int, *, liberal: bool) -> float:
    """Compute the rho threshold from the elbows of all components and of the undecided ones.

    Parameters
    ----------
    rho
        One value for each component.
    undecided
        Boolean mask of the unclassified components.
    echoes
        Number of independent echoes.
    liberal
        Whether to take the larger elbow, or the mean of both and the critical F at p = 0.05.

    Returns
    -------
    float
        The threshold.
    """
    values = np.asarray(rho, float)
    if not undecided.any():
        return elbow(values)
    elbows = [elbow(values), elbow(values[undecided])]
    return max(elbows) if liberal else float(np.mean([*elbows, compute_f_threshold(echoes, 0.05)]))
