"""Statistics of a simulation study: medians, Wilcoxon signed-rank tests and spline trends."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.validation.inverse_methods import Method

PAPER_METRICS = ("auc", "dmin", "dispersion", "shape_error")

_KNOT_COUNT = 4


def methods_of(result: xr.Dataset) -> list[Method]:
    """List the methods that a study ran.

    Parameters
    ----------
    result
        A result of `study`.

    Returns
    -------
    list of Method
        Each combination of ``method`` and ``weights`` that has scores.
    """
    has_scores = (
        result["auc"]
        .notnull()
        .any([dim for dim in result.dims if dim not in ("method", "weights")])
    )
    return [
        Method(str(name), () if label == "default" else tuple(map(float, label.split(","))))
        for (name, label), present in has_scores.to_series().items()  # type: ignore[has-type, misc]
        if present
    ]


def scores_of(result: xr.Dataset, method: Method) -> xr.Dataset:
    """Select one method's scores from a study.

    Parameters
    ----------
    result
        A result of `study`.
    method
        One of `methods_of`.

    Returns
    -------
    xarray.Dataset
        The metrics over ``seed, extent, snr``.
    """
    if method not in methods_of(result):
        raise InputError(
            f"method must be one that the study ran ({format_list(methods_of(result))}), got "
            f"{method}."
        )
    return result.sel({"method": method.name, "weights": method.label}, drop=True)


def medians(result: xr.Dataset, metrics: Sequence[str] = PAPER_METRICS) -> pd.DataFrame:
    """Compute each method's median scores over all simulations of a study.

    Parameters
    ----------
    result
        A result of `study`, or a selection from one, such as ``result.sel(snr=5)``.
    metrics
        Names of its variables.

    Returns
    -------
    pandas.DataFrame
        One row per method and one column per metric.
    """
    rows = {str(method): scores_of(result, method) for method in methods_of(result)}
    return pd.DataFrame(
        {
            metric: {name: row[metric].median().item() for name, row in rows.items()}
            for metric in metrics
        }
    )


def compare(
    result: xr.Dataset,
    first: Sequence[Method],
    second: Sequence[Method],
    *,
    by: str = "extent",
    metrics: Sequence[str] = PAPER_METRICS,
) -> pd.DataFrame:
    """Compare methods pairwise by Wilcoxon signed-rank tests, as in the paper's tables.

    Parameters
    ----------
    result
        A result of `study`, or a selection from one. Simulations are paired over the dimensions
        other than ``by``. Select one value of the other setting, because they are not
        independent: SNRs share their noise, and extents share their seed.
    first, second
        Each method of ``first`` is tested against each of ``second``.
    by
        The dimension that has one test for each of its values.
    metrics
        Names of the variables to test.

    Returns
    -------
    pandas.DataFrame
        One row per test: the median ``difference``, first minus second, the number of ``pairs``,
        and the two-sided ``p``, multiplied by the number of rows (Bonferroni).
    """
    from scipy.stats import wilcoxon

    rows = []
    for first_method, second_method in product(first, second):
        differences = scores_of(result, first_method) - scores_of(result, second_method)
        for level, metric in product(result[by].values, metrics):
            values = differences[metric].sel({by: level}).values.ravel()
            values = values[np.isfinite(values)]
            p_value = (
                wilcoxon(values, method="auto" if len(values) > 13 else "exact").pvalue
                if values.any()
                else 1.0
            )
            rows.append(
                (
                    str(first_method),
                    str(second_method),
                    level,
                    metric,
                    np.median(values),
                    p_value,
                    len(values),
                )
            )
    table = pd.DataFrame(
        rows, columns=["first", "second", by, "metric", "difference", "p", "pairs"]
    )
    return table.assign(p=np.minimum(table["p"] * len(table), 1))


def trend(x: xr.DataArray, y: xr.DataArray, points: int = 60) -> pd.DataFrame:
    """Fit a natural cubic spline with four knots by least squares.

    Parameters
    ----------
    x, y
        The predictor and the response. They are broadcast, and non-finite pairs are ignored.
    points
        The number of points at which the spline is evaluated.

    Returns
    -------
    pandas.DataFrame
        The columns ``x``, ``fit``, and ``low`` and ``high`` of the pointwise 95% interval.
    """
    from scipy.interpolate import CubicSpline
    from scipy.special import stdtrit

    xs, ys = (array.values.ravel() for array in xr.broadcast(x, y))
    is_finite = np.isfinite(xs + ys)
    xs, ys = xs[is_finite], ys[is_finite]
    if len(np.unique(xs)) <= _KNOT_COUNT:
        raise InputError(
            f"x must have more than {_KNOT_COUNT} distinct values, got {len(np.unique(xs))}. "
            "Run more seeds."
        )
    knots = np.quantile(np.unique(xs), np.linspace(0, 1, _KNOT_COUNT))
    basis = CubicSpline(knots, np.eye(_KNOT_COUNT), bc_type="natural")
    grid, pseudo_inverse = np.linspace(knots[0], knots[-1], points), np.linalg.pinv(basis(xs))
    coefficients = pseudo_inverse @ ys
    residual_sd = np.linalg.norm(ys - basis(xs) @ coefficients) / np.sqrt(len(xs) - _KNOT_COUNT)
    fit = basis(grid) @ coefficients
    half_width = (
        stdtrit(len(xs) - _KNOT_COUNT, 0.975)
        * residual_sd
        * np.linalg.norm(basis(grid) @ pseudo_inverse, axis=1)
    )
    return pd.DataFrame({"x": grid, "fit": fit, "low": fit - half_width, "high": fit + half_width})


def significance(tests: pd.DataFrame) -> pd.DataFrame:
    """Format paired tests as in the paper's tables.

    Parameters
    ----------
    tests
        A result of `compare`.

    Returns
    -------
    pandas.DataFrame
        The differences as text, with one asterisk for p < 0.01 and two for p < 0.001.
    """
    stars = np.select([tests["p"] < 0.001, tests["p"] < 0.01], ["**", "*"], "")
    cells = tests.assign(cell=tests["difference"].map("{:.2f}".format) + stars)
    rows = ["metric", "first", "second"]
    return cells.pivot_table(
        "cell", rows, tests.columns[2], aggfunc="first", sort=False
    ).sort_index(level=0, sort_remaining=False)
