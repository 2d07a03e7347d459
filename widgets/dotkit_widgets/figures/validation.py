"""Figures of simulated reconstructions and validation studies."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from dotkit import validation
from dotkit.validation import Bench, Method
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.figures.canvas import LEGEND, Canvas, new_figure
from dotkit_widgets.figures.cortex import cortex_maps
from dotkit_widgets.style import INK, SERIES

NAMES = {
    "auc": "AUC",
    "dmin": "Dmin (mm)",
    "dispersion": "dispersion (mm)",
    "shape_error": "shape error",
    "amplitude_error": "amplitude error",
}
_AXIS_LABELS = {
    "extent": "extent (edges)",
    "snr": "SNR",
    "mean_depth": "mean depth (mm)",
    "area": "area (cm²)",
}
_TREND_METRICS = ("auc", "dispersion", "shape_error")


def method_name(method: Method) -> str:
    """Return a method's label in the notation of Cai et al. (2022).

    Parameters
    ----------
    method
        Inverse method and its depth exponents.

    Returns
    -------
    str
        A label such as "MEM(0.3, 0.5)".
    """
    family = "MEM" if method.name.startswith("mem") else "MNE"
    variants = {"original": "", "calibrated": ", calibrated"}
    variant = variants.get(method.name.rpartition("_")[2], ", dotkit's default")
    return family + (f"({method.label})" if method.weights else "") + variant


def hbo_at_peak(appraisals: Mapping[str, xr.Dataset]) -> dict[str, xr.DataArray]:
    """Select the true and reconstructed HbO at the time when the truth peaks.

    Parameters
    ----------
    appraisals
        Results of `dotkit.validation.appraise` for one simulation, by name.

    Returns
    -------
    dict
        Maps in µM with dimension ``vertex``: "Truth", then one for each name.
    """
    truth = next(iter(appraisals.values()))["truth"].sel(chromo="HbO")
    peak_index = int(truth.values.sum(axis=0).argmax())
    images = {
        name: result["concentration"].sel(chromo="HbO") for name, result in appraisals.items()
    }
    images = {"Truth": truth, **images}
    return {
        name: result.isel(time=peak_index).assign_attrs(long_name="HbO")
        for name, result in images.items()
    }


def metric_table(appraisals: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """Tabulate the metrics of several reconstructions.

    Parameters
    ----------
    appraisals
        Results of `dotkit.validation.appraise`, by name.

    Returns
    -------
    pandas.DataFrame
        One row for each name, rounded to two decimals.
    """
    return pd.DataFrame(
        [
            {"method": name} | {label: round(result[key].item(), 2) for key, label in NAMES.items()}
            for name, result in appraisals.items()
        ]
    )


def beside_truth(
    bench: Bench, appraisals: Mapping[str, xr.Dataset], *, title: str = "HbO at its peak"
) -> Canvas:
    """Plot the true HbO at its peak beside each reconstruction and its AUC.

    Parameters
    ----------
    bench
        Simulation setup, which gives the cortex and the probe.
    appraisals
        Results of `dotkit.validation.appraise` for one simulation, by panel title.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        Maps on the inflated cortex, each on its own scale.
    """
    maps = {
        name if name == "Truth" else f"{name}\nAUC {appraisals[name]['auc'].item():.2f}": values
        for name, values in hbo_at_peak(appraisals).items()
    }
    side = choose_view_direction(bench.cortex, np.array([*bench.probe.optodes.values()]))
    return cortex_maps(
        bench.cortex, maps, threshold=0.1, shape="inflated", side=side, title=title, simulated=True
    )


def l_curve(image: xr.Dataset) -> Canvas:
    """Plot the L-curve of a minimum-norm estimate, with the selected regularisation.

    Parameters
    ----------
    image
        Minimum-norm result at one wavelength, regularised by the L-curve.

    Returns
    -------
    matplotlib.figure.Figure
        Solution norm against misfit, each divided by its maximum.
    """
    figure, (axes,) = new_figure(title="The L-curve", simulated=True, size=(5.5, 3.8))
    candidates = image["candidate_regularisation"].values
    axes.plot(image["misfit"], image["size"], ".-")
    selected_index = int(np.abs(candidates - image["regularisation"].item()).argmin())
    for index in (0, selected_index, len(candidates) - 1):
        point = (image["misfit"].values[index], image["size"].values[index])
        axes.plot(*point, "o", color=SERIES[index == selected_index])
        axes.annotate(f"λ = {candidates[index]:.2g}", point, (6, 6), textcoords="offset points")
    axes.set(xlabel="normalised misfit", ylabel="normalised solution norm")
    axes.margins(x=0.15, y=0.1)
    return figure


def distributions(
    study: xr.Dataset, by: Literal["extent", "snr"], *, title: str = "Metrics"
) -> Canvas:
    """Plot box plots of AUC, Dmin, dispersion and shape error for each method.

    Parameters
    ----------
    study
        Result of `dotkit.validation.study`.
    by
        Dimension along the horizontal axis.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each metric.
    """
    methods = validation.methods_of(study)
    figure, panels = new_figure(2, 2, title=title, simulated=True, size=(10, 6.4))
    levels, width = study[by].values, 0.8 / len(methods)
    for axes, metric in zip(panels, NAMES, strict=False):
        for method_index, method in enumerate(methods):
            scores = validation.scores_of(study, method)[metric].transpose(by, ...).values
            axes.boxplot(
                [row[np.isfinite(row)] for row in scores],
                positions=np.arange(len(levels)) + (method_index + 0.5) * width - 0.4,
                widths=0.8 * width,
                patch_artist=True,
                boxprops={"facecolor": SERIES[method_index % len(SERIES)], "linewidth": 0},
                medianprops={"color": INK},
                flierprops={"marker": ".", "markersize": 3},
                label=method_name(method),
            )
        axes.set_xticks(range(len(levels)), [f"{level:g}" for level in levels])
        axes.set(xlabel=_AXIS_LABELS[by], ylabel=NAMES[metric])
        axes.grid(visible=False, axis="x")
    return _add_legend(figure, panels)


def trends(by_depth: xr.Dataset, by_size: xr.Dataset) -> Canvas:
    """Plot metrics against the generators' depth and area, with trend lines and 95% bands.

    Parameters
    ----------
    by_depth
        Result of `dotkit.validation.study` whose generators differ in depth (mm).
    by_size
        One whose generators differ in area (cm²).

    Returns
    -------
    matplotlib.figure.Figure
        A row of three metrics for each study.
    """
    figure, panels = new_figure(2, 3, title="Depth and size", simulated=True, size=(10.5, 6))
    rows = zip(panels.reshape(2, 3), (by_depth, by_size), ("mean_depth", "area"), strict=True)
    for row, study, predictor in rows:
        for method_index, method in enumerate(validation.methods_of(study)):
            scores, colour = validation.scores_of(study, method), SERIES[method_index % len(SERIES)]
            for axes, metric in zip(row, _TREND_METRICS, strict=True):
                x, y = xr.broadcast(scores[predictor], scores[metric])
                fit = validation.trend(x, y)
                axes.plot(x.values.ravel(), y.values.ravel(), ".", color=colour, ms=3, alpha=0.5)
                axes.plot(fit["x"], fit["fit"], color=colour, label=method_name(method))
                axes.fill_between(fit["x"], fit["low"], fit["high"], color=colour, alpha=0.15, lw=0)
                axes.set(xlabel=_AXIS_LABELS[predictor], ylabel=NAMES[metric])
    for axes, metric in zip(panels, 2 * _TREND_METRICS, strict=True):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, 0), min(high, 1) if metric == "auc" else high)
    return _add_legend(figure, panels)


def exponent_sweep(study: xr.Dataset) -> Canvas:
    """Plot median metrics against the depth exponent, for each depth layer of seeds.

    Parameters
    ----------
    study
        Result of `dotkit.validation.study` whose methods differ only in their depth exponent.

    Returns
    -------
    matplotlib.figure.Figure
        One panel each for AUC, dispersion and shape error.
    """
    methods = validation.methods_of(study)
    figure, panels = new_figure(
        1, 3, title="Minimum norm against its depth exponent", simulated=True, size=(10.5, 3.5)
    )
    for layer in dict.fromkeys(study["layer"].values):
        table = validation.medians(study.sel(seed=study["layer"] == layer), _TREND_METRICS)
        for axes, metric in zip(panels, _TREND_METRICS, strict=True):
            axes.plot([method.weights[0] for method in methods], table[metric], "o-", label=layer)
            axes.set(xlabel="depth exponent ω", ylabel=f"median {NAMES[metric]}")
    return _add_legend(figure, panels)


def _add_legend(figure: Canvas, panels: np.ndarray) -> Canvas:
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, **LEGEND)
    return figure
