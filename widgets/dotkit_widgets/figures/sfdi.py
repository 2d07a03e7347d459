"""Figures for spatial frequency domain imaging (SFDI)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from dotkit.core.provenance import is_simulated
from dotkit_widgets.drawing.sfdi import (
    BOUND_TITLES,
    MUA,
    MUSP,
    compute_colour_range,
    get_bound_maps,
)
from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, AMBER, CHROMO, GRID, INK, MUTED, format_axis_label

_SD_LABELS = {name: title for name, title in BOUND_TITLES.items() if name != "correlation"}


def image_maps(
    maps: Mapping[str, xr.DataArray],
    *,
    columns: int = 3,
    title: str = "",
    simulated: bool = False,
    region: xr.DataArray | None = None,
) -> Canvas:
    """Plot images in a grid, each with a colour bar. NaN is grey.

    Parameters
    ----------
    maps
        Arrays with dimensions ``y`` and ``x``, by panel title.
    columns
        Number of panels in a row.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.
    region
        Boolean mask with dimensions ``y`` and ``x``, drawn as an outline.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each image.
    """
    first_map = next(iter(maps.values()))
    rows, aspect = (
        -(-len(maps) // columns),
        np.clip(first_map.sizes["y"] / first_map.sizes["x"], 0.3, 2),
    )
    size = 10, 0.7 + rows * (0.5 + 6.9 / columns * aspect)
    figure, axes = new_figure(
        rows,
        columns,
        title=title,
        simulated=simulated or any(map(is_simulated, maps.values())),
        size=size,
        sharex=True,
        sharey=True,
    )
    unit = first_map.x.attrs.get("units", "pixels")
    for panel, (name, image) in zip(axes, maps.items(), strict=False):
        values = image.transpose("y", "x").values
        low, high = compute_colour_range(values)
        mesh = panel.pcolormesh(image.x, image.y, values, vmin=low, vmax=high, rasterized=True)
        units = image.attrs.get("units", "1")
        _add_colour_bar(figure, mesh, panel)
        panel.set(aspect="equal", facecolor=GRID, xlabel=f"x ({unit})", ylabel=f"y ({unit})")
        panel.set_title(escape_mathtext(name if units == "1" else f"{name} ({units})"))
        panel.yaxis.set_inverted(True)
        panel.label_outer()
        if region is not None:
            panel.contour(region.x, region.y, region.transpose("y", "x"), [0.5], colors="white")
    for unused_axes in axes[len(maps) :]:
        unused_axes.set_visible(False)
    return _annotate_noise_model(figure, *maps.values())


def bound_maps(bound: xr.Dataset, *, title: str = "Cramér-Rao bounds") -> Canvas:
    """Plot Cramér-Rao bounds against μa and μs′, as in Fig. 5 of Pera et al. (2018).

    Parameters
    ----------
    bound
        Result of `dotkit.sfdi.crb_map`.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        The relative SDs of μa and μs′ in %, and the correlation of their errors.
    """
    figure, axes = new_figure(1, 3, title=title, size=(10, 3.5), sharey=True)
    subsampled = bound.isel(
        {dim: slice(None, None, 1 + n // 300) for dim, n in bound.sizes.items()}
    )
    steps = np.diff(bound.mua.values)
    for panel, (name, values) in zip(axes, get_bound_maps(subsampled).items(), strict=True):
        signed = name == "correlation"
        style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1} if signed else {"norm": "log"}
        mesh = panel.pcolormesh(subsampled.mua, subsampled.musp, values, rasterized=True, **style)
        bar = _add_colour_bar(figure, mesh, panel)
        if not signed:
            bar.ax.yaxis.set(major_formatter="{x:g}", minor_formatter=_format_minor_tick)
        panel.set(xlabel=MUA, xscale="linear" if np.allclose(steps, steps[0]) else "log")
        panel.set_xlim(bound.mua.min(), bound.mua.max())
        panel.set_title(BOUND_TITLES[name])
    axes[0].set_ylabel(MUSP)
    return _annotate_noise_model(figure, bound)


def bound_curves(
    bounds: xr.Dataset, *, observed: xr.Dataset | None = None, title: str = ""
) -> Canvas:
    """Plot the relative SDs of several media, as in Figs. 3, 4 and 6 of Pera et al. (2018).

    Parameters
    ----------
    bounds
        Cramér-Rao bounds with ``medium`` and one other dimension. Floats along that dimension give
        lines, and labels give bars.
    observed
        Relative SDs of simulated inversions, with the same variables, drawn as markers.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for μa and one for μs′, in %.
    """
    (dim,) = set(bounds.mua_relative_sd.dims) - {"medium"}
    x_values, count = bounds[dim].values, bounds.sizes["medium"]
    figure, axes = new_figure(1, 2, title=title, simulated=observed is not None, size=(10, 3.8))
    for panel, (name, label) in zip(axes, _SD_LABELS.items(), strict=True):
        for index, medium in enumerate(bounds.medium.values):
            percent = 100 * bounds[name].sel(medium=medium).values
            if x_values.dtype.kind == "f":
                (line,) = panel.plot(x_values, percent, label=escape_mathtext(medium))
                if observed is not None:
                    observed_percent = 100 * observed[name].sel(medium=medium)
                    panel.plot(
                        observed[dim],
                        observed_percent,
                        "o",
                        color=line.get_color(),
                        fillstyle="none",
                    )
            else:
                positions = np.arange(len(x_values)) + 0.8 * (index + 0.5) / count - 0.4
                panel.bar(positions, percent, 0.8 / count, label=escape_mathtext(medium))
                panel.set_xticks(range(len(x_values)), map(escape_mathtext, x_values))
        panel.set(xlabel=format_axis_label(bounds[dim]), ylabel=label, ylim=(0, None))
    axes[0].legend(title="μa, μs′ (1/mm)")
    return _annotate_noise_model(figure, bounds)


def noise_checks(fit: xr.Dataset, *, simulated: bool = False) -> Canvas:
    """Plot a fitted noise model, with each image's Q-Q plot, skewness and kurtosis.

    Parameters
    ----------
    fit
        Result of `dotkit.sfdi.fit_noise`.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        Three panels.
    """
    figure, (model, quantiles, moments) = new_figure(
        1,
        3,
        title="The fitted noise",
        simulated=simulated or is_simulated(fit),
        size=(10, 3.4),
    )
    percent = 100 * fit.relative_sd.transpose("fx", ...)
    names = [f"{nm:g} nm" for nm in np.atleast_1d(fit.get("wavelength", []))]
    lines = model.plot(fit.fx, percent, "o-", markersize=4)
    if names:
        model.legend(lines, names)
    model.set(xlabel="spatial frequency (1/mm)", ylabel="SD over mean (%)", ylim=(0, None))
    normal = ndtri(fit.probability.values)
    observed_quantiles = fit.quantiles.transpose("probability", ...).values.reshape(len(normal), -1)
    quantiles.plot(normal, observed_quantiles, color=ACCENT, alpha=0.2)
    quantiles.axline((0, 0), slope=1, color=INK, linestyle="--", linewidth=1)
    quantiles.set(xlabel="Gaussian quantile (SD)", ylabel="observed quantile (SD)")
    moments.fill_between([-0.5, 0.5], -0.5, 0.5, color=GRID, alpha=0.6)
    moments.plot(fit.skewness.values.ravel(), fit.excess_kurtosis.values.ravel(), ".")
    moments.margins(0.2)
    moments.set(xlabel="skewness", ylabel="excess kurtosis")
    return figure


def trade_off(ranking: xr.Dataset) -> Canvas:
    """Plot precision against the depth mismatch of frequency sets, with the Pareto front.

    Parameters
    ----------
    ranking
        Result of `dotkit.sfdi.rank_frequencies`.

    Returns
    -------
    matplotlib.figure.Figure
        One panel, without the sets whose SD exceeds ten times the best.
    """
    name = f"{ranking.target}_relative_sd"
    figure, (axes,) = new_figure(title="Precision against depth, in the worst tissue", size=(10, 4))
    ranking = ranking.isel(rank=ranking[name] < 10 * ranking[name].min())
    best = ranking.isel(rank=ranking.efficient)
    axes.plot(
        ranking.depth_ratio, 100 * ranking[name], ".", color=MUTED, label="a set of frequencies"
    )
    axes.plot(
        best.depth_ratio, 100 * best[name], "o-", color=AMBER, label="no set is better at both"
    )
    for rank in best["rank"].values[:5]:
        selected = best.sel(rank=rank)
        text = ", ".join(f"{fx:g}" for fx in selected.fx.values)
        position = selected.depth_ratio.item(), 100 * selected[name].item()
        axes.annotate(text, position, (2, 6), textcoords="offset points", fontsize=8, rotation=35)
    axes.set(
        xlabel="mismatch: the deepest frequency's median depth over the shallowest's",
        ylabel=_SD_LABELS[name],
        ylim=(0, None),
    )
    axes.legend()
    return _annotate_noise_model(figure, ranking)


def occlusion(
    courses: Mapping[str, xr.Dataset],
    *,
    truth: xr.DataArray | None = None,
    cuff: tuple[float, float] = (120, 240),
    simulated: bool = False,
) -> Canvas:
    """Plot haemoglobin changes during a cuff occlusion, as in Fig. 8 of Pera et al. (2018).

    Parameters
    ----------
    courses
        Results of `dotkit.sfdi.chromophores` with dimension ``time`` in s, by panel title.
    truth
        True concentrations in µM, with dimensions ``chromo`` and ``time``.
    cuff
        Start and end of the occlusion in s.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        Changes from the first sample in µM, with ±1 SD bands that include that sample's variance.
    """
    figure, axes = new_figure(
        1,
        len(courses),
        title="Cuff occlusion, ±1 SD",
        simulated=simulated or any(map(is_simulated, courses.values())),
        size=(10, 3.8),
    )
    for panel, (title, time_series) in zip(axes, courses.items(), strict=True):
        panel.axvspan(*cuff, color=GRID, alpha=0.6, label="cuff")
        for name, colour in CHROMO.items():
            selected = time_series.sel(chromo=name)
            change, sd = selected.concentration.values, selected.concentration_sd.values
            change, sd = change - change[0], np.hypot(sd, sd[0])
            panel.plot(selected.time, change, color=colour, label=name)
            panel.fill_between(
                selected.time, change - sd, change + sd, color=colour, alpha=0.2, lw=0
            )
            if truth is not None:
                true = truth.sel(chromo=name)
                label = "truth" if name == "HbR" else None
                panel.plot(true.time, true - true[0], "--", color=INK, linewidth=1, label=label)
        panel.set(xlabel="time (s)", ylabel="change (µM)")
        panel.set_title(escape_mathtext(title))
    axes[0].legend()
    return _annotate_noise_model(figure, *courses.values())


def _format_minor_tick(value: float, _: object) -> str:
    return f"{value:g}" if f"{value:e}"[0] in "235" else ""


def _add_colour_bar(figure: Canvas, mesh: Any, axes: Any) -> Any:
    bar = figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.045, 1)))
    bar.ax.tick_params(which="both", colors=MUTED, labelsize=8)
    return bar


def _annotate_noise_model(figure: Canvas, *results: xr.Dataset | xr.DataArray) -> Canvas:
    """Add a footer that names the noise model behind the uncertainties."""
    if sources := sorted({result.attrs.get("noise_model", "") for result in results} - {""}):
        text = escape_mathtext(f"Noise model: {'; '.join(sources)}.")
        figure.supxlabel(text, x=0.01, ha="left", color=MUTED, fontsize=8)
    return figure
