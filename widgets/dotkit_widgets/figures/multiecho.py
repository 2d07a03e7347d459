"""Figures of multi-echo fMRI."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.ticker import LogLocator, NullFormatter

from dotkit import multiecho
from dotkit.core.provenance import is_simulated
from dotkit_widgets.drawing import multiecho as drawing
from dotkit_widgets.figures.canvas import Canvas, StyledAxes, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, AMBER, INK, MUTED, format_axis_label


def slices(
    maps: Mapping[str, xr.DataArray],
    *,
    limits: tuple[float, float] | None = None,
    title: str = "",
    simulated: bool = False,
) -> Canvas:
    """Plot a row of axial slices for each map, with the subject's left on the left.

    Parameters
    ----------
    maps
        Arrays with dimension ``voxel``, by title.
    limits
        Lower and upper limit of one colour scale for all maps. By default each has its own.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One row for each map.
    """
    size = (9, 0.4 + 1.85 * len(maps))
    figure, axes = new_figure(
        len(maps),
        title=title,
        simulated=simulated or any(map(is_simulated, maps.values())),
        size=size,
    )
    for panel, (name, values) in zip(axes, maps.items(), strict=True):
        _draw_mosaic(panel, values, name, limits, peak=len(maps) == 1)
    return figure


def decay(echoes: xr.DataArray, fit: xr.Dataset, voxels: Mapping[str, int]) -> Canvas:
    """Plot the mean signal of selected voxels with the fitted decay, and their echo weights.

    Parameters
    ----------
    echoes
        Signal with dimensions ``echo``, ``time`` and ``voxel``.
    fit
        T2* fit of ``echoes``, with ``t2star`` in s, ``s0`` and ``good_echoes``.
    voxels
        Indices along ``voxel``, by legend label.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels against echo time in ms.
    """
    figure, (left, right) = new_figure(
        1, 2, title="Decay with echo time", simulated=is_simulated(echoes)
    )
    times = echoes["echo_time"].values
    span = np.linspace(0, 1.3 * times.max())
    for name, voxel in voxels.items():
        t2star, s0 = (fit[key][voxel].item() for key in ("t2star", "s0"))
        label = f"{escape_mathtext(name)}: T2* {1000 * t2star:.0f} ms"
        (line,) = left.plot(1000 * span, s0 * np.exp(-span / t2star), label=label)
        left.plot(1000 * times, echoes.isel(voxel=voxel).mean("time"), "o", color=line.get_color())
        weights = (times * np.exp(-times / t2star))[: max(2, fit["good_echoes"][voxel].item())]
        right.plot(1000 * times[: len(weights)], weights / weights.sum(), "o-")
    left.set(xlabel="echo time (ms)", ylabel="signal (a.u.)", ylim=0)
    right.set(xlabel="echo time (ms)", ylabel="weight in the combination", ylim=0)
    left.legend()
    return figure


def selection(result: xr.Dataset) -> Canvas:
    """Plot kappa against rho with the elbows, and the model-order criteria.

    Parameters
    ----------
    result
        Result of `dotkit.multiecho.denoise`.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels, or one if the result has no criteria.
    """
    has_criteria = "criterion_value" in result
    figure, axes = new_figure(
        1,
        1 + has_criteria,
        title="Components, sized by their variance",
        simulated=is_simulated(result),
        size=(9, 3.9),
    )
    kappa_axes, sizes = axes[0], drawing.compute_marker_sizes(result) ** 2 / 2
    for label, colour in drawing.LABEL_COLOURS.items():
        is_selected = result["classification"].values == label
        points = (
            result["kappa"].values[is_selected],
            result["rho"].values[is_selected],
            sizes[is_selected],
        )
        kappa_axes.scatter(*points, colour, alpha=0.75, edgecolors="white", label=label)
    kappa_axes.axvline(result.attrs["kappa_elbow"], color=MUTED, ls="--", lw=1, label="elbows")
    kappa_axes.axhline(result.attrs["rho_elbow"], color=MUTED, ls="--", lw=1)
    kappa_axes.set(
        xscale="log", yscale="log", xlabel="kappa (fit to R2*)", ylabel="rho (fit to S0)"
    )
    for axis in (kappa_axes.xaxis, kappa_axes.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axis.set_major_formatter("{x:g}")
    kappa_axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    if has_criteria:
        for curve in result["criterion_value"]:
            name = curve["criterion"].item()
            label = f"{name.upper()}: {result.attrs[name]}"
            axes[1].plot(curve["count"], (curve - curve.min()) / np.ptp(curve.values), label=label)
        axes[1].axvline(result.sizes["component"], color=MUTED, ls="--", lw=1, label="used")
        axes[1].set(xlabel="number of components", ylabel="criterion, scaled from 0 to 1")
        axes[1].legend()
    return figure


def component(result: xr.Dataset, name: str) -> Canvas:
    """Plot one component's map, time course, spectrum and dependence on echo time.

    Parameters
    ----------
    result
        Result of `dotkit.multiecho.denoise`.
    name
        Label along ``component``.

    Returns
    -------
    matplotlib.figure.Figure
        Four panels.
    """
    component_data = result.sel(component=name)
    title = (
        f"{name}: {component_data['classification'].item()}, {component_data['decided_by'].item()}"
    )
    figure, axes = new_figure(2, 3, title=title, simulated=is_simulated(result), size=(9, 4.3))
    for panel in axes[:3]:
        panel.remove()
    panel_title = (
        f"kappa {component_data['kappa'].item():.0f}, rho {component_data['rho'].item():.0f}"
    )
    _draw_mosaic(
        figure.add_subplot(axes[3].get_gridspec()[0, :], axes_class=StyledAxes),
        component_data["weight"],
        panel_title,
        None,
    )
    draw_component_curves(list(axes[3:]), component_data)
    return figure


def draw_component_curves(axes: Sequence[Any], component: xr.Dataset) -> None:
    """Draw a component's time course, spectrum and dependence on echo time into existing axes.

    Parameters
    ----------
    axes
        Three Matplotlib axes.
    component
        Result of `dotkit.multiecho.denoise` at one ``component``.
    """
    axes[0].plot(component["time"], component["mixing"], color=INK, lw=0.8)
    axes[0].set(xlabel="time (s)", ylabel="time course (z)")
    axes[1].plot(*drawing.compute_spectrum(component["mixing"]), color=INK, lw=0.8)
    axes[1].set(xlabel="frequency (Hz)", ylabel="amplitude")
    _draw_echo_fit(axes[2], component["echo_change"])


def echo_dependence(change: xr.DataArray, *, title: str = "", simulated: bool = False) -> Canvas:
    """Plot a signal change against echo time, with the fits of the R2* and S0 models.

    Parameters
    ----------
    change
        Signal change in %, with dimension ``echo`` and the coordinate ``echo_time`` in s.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel.
    """
    figure, (axes,) = new_figure(
        title=title, simulated=simulated or is_simulated(change), size=(6, 3)
    )
    _draw_echo_fit(axes, change)
    return figure


def carpets(series: Mapping[str, xr.DataArray], *, simulated: bool = False) -> Canvas:
    """Plot DVARS above a carpet plot of each series.

    Parameters
    ----------
    series
        Arrays with dimensions ``time`` and ``voxel``, by label. All are scaled by the first's SD.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One DVARS panel in %, and one carpet plot for each series.
    """
    size = (9, 1.9 + 1.5 * len(series))
    figure, axes = new_figure(
        1 + len(series),
        title="DVARS and carpet plots",
        simulated=simulated or any(map(is_simulated, series.values())),
        size=size,
        sharex=True,
    )
    first = next(iter(series.values()))
    for panel, (name, values) in zip(axes[1:], series.items(), strict=True):
        time, limit = values["time"].values, drawing.CARPET_SDS
        axes[0].plot(time, multiecho.quality(values)["dvars"], lw=1, label=escape_mathtext(name))
        image_options = {"extent": (time[0], time[-1], 0, 1), "vmin": -limit, "vmax": limit}
        image = panel.imshow(
            drawing.build_carpet(values, first), "gray", aspect="auto", **image_options
        )
        panel.set(ylabel=f"{escape_mathtext(name)}\nvoxels", yticks=[])
        panel.grid(False)
    figure.colorbar(image, ax=axes[1:], label="signal (SD)", aspect=30, pad=0.01)
    axes[0].set(ylabel="DVARS (%)")
    axes[0].legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    axes[-1].set(xlabel="time (s)")
    return figure


def _draw_mosaic(
    axes: Any,
    values: xr.DataArray,
    name: str,
    limits: tuple[float, float] | None,
    peak: bool = True,
) -> None:
    mosaic, aspect = drawing.build_mosaic(values, peak=peak)
    high = drawing.compute_colour_limit(values)
    low, high = limits or (-high if values.min() < 0 else 0, high)
    colours = "RdBu_r" if low == -high else "viridis"
    image = axes.imshow(mosaic, colours, vmin=low, vmax=high, origin="lower", aspect=aspect)
    axes.set(xticks=[], yticks=[], facecolor="#dfe3e8")
    axes.spines[:].set_visible(False)
    axes.set_title(escape_mathtext(name))
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.012, 1)))
    bar.set_label(format_axis_label(values), fontsize=8)
    bar.ax.tick_params(labelsize=8)


def _draw_echo_fit(axes: Any, change: xr.DataArray) -> None:
    span, r2, s0 = drawing.fit_echo_models(change)
    axes.plot(span, r2, color=ACCENT, label="R2* model")
    axes.plot(span, s0, color=AMBER, label="S0 model")
    axes.plot(1000 * change["echo_time"], change, "o", color=INK)
    axes.set(xlabel="echo time (ms)", ylabel="signal change (%)")
    axes.legend()
