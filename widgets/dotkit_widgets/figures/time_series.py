"""Figures of time series."""

from collections.abc import Mapping

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from dotkit.core.xarray_utils import require_dims
from dotkit_widgets.figures.canvas import LEGEND, Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, CHROMO, INK, MUTED, format_axis_label

_EPOCH_TIME_LABEL = "time from onset (s)"
_MAX_PANEL_LEGENDS = 2  # Narrower panels have no room for one beside the title.


def signals(
    traces: Mapping[str, xr.DataArray],
    *,
    events: pd.DataFrame | None = None,
    one_scale: bool = False,
    title: str = "",
    simulated: bool = False,
) -> Canvas:
    """Plot time series one above another, with the events shaded.

    Parameters
    ----------
    traces
        Arrays by panel title, with dimension ``time`` in s and at most one other, which gives the
        lines.
    events
        Table with ``onset`` and ``duration`` in s.
    one_scale
        Whether the panels share their vertical axis.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each array.
    """
    figure, axes = new_figure(
        len(traces), title=title, simulated=simulated, sharex=True, sharey=one_scale
    )
    for panel, (name, trace) in zip(axes, traces.items(), strict=True):
        _draw_lines(panel, name, trace, width=0.8)
        if events is not None:
            for onset, end in zip(events.onset, events.onset + events.duration, strict=True):
                panel.axvspan(onset, end, color=MUTED, alpha=0.13, linewidth=0.8)
        panel.set_xlim(trace.time[0], trace.time[-1])
    axes[-1].set_xlabel("time (s)" if events is None else "time (s); events are shaded")
    return figure


def time_courses(
    traces: Mapping[str, xr.DataArray], *, title: str = "", simulated: bool = False
) -> Canvas:
    """Plot event-related responses side by side, on one scale.

    Parameters
    ----------
    traces
        Arrays by panel title, with dimension ``time`` in s from onset and at most one other.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each array.
    """
    figure, axes = new_figure(1, len(traces), title=title, simulated=simulated, sharey=True)
    for panel, (name, trace) in zip(axes, traces.items(), strict=True):
        _draw_lines(panel, name, trace, width=1.8)
        _mark_onset(panel)
    if len(axes) > _MAX_PANEL_LEGENDS and (
        legends := [a.get_legend() for a in axes if a.get_legend()]
    ):
        for legend in legends:
            legend.remove()
        for panel in axes:
            panel.set_xlabel("")
        figure.supxlabel(_EPOCH_TIME_LABEL, fontsize=10)
        lines = axes[0].get_legend_handles_labels()
        figure.legend(*lines, loc="outside right center", **LEGEND)
    return figure


def block_averages(evoked: xr.DataArray, *, simulated: bool = False) -> Canvas:
    """Plot every channel's block average for one trial type.

    Parameters
    ----------
    evoked
        Block average with dimensions ``channel``, ``wavelength`` and ``time`` in s from onset.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each wavelength, with the strongest channel highlighted.
    """
    require_dims(evoked, "channel", "wavelength", "time", name="evoked")
    figure, axes = new_figure(
        1, evoked.sizes["wavelength"], title="Block averages", simulated=simulated, sharey=True
    )
    strongest = abs(evoked).max(["wavelength", "time"]).idxmax("channel").item()
    for panel, wavelength in zip(axes, evoked.wavelength.values, strict=True):
        lines = evoked.sel(wavelength=wavelength).transpose("time", "channel")
        panel.plot(lines.time, lines, color=MUTED, alpha=0.35, linewidth=0.8)
        panel.plot(
            lines.time, lines.sel(channel=strongest), color=ACCENT, label=escape_mathtext(strongest)
        )
        panel.set_title(f"{wavelength:g} nm")
        panel.set_ylabel(escape_mathtext(format_axis_label(evoked)))
        _mark_onset(panel)
    axes[0].legend(title="strongest channel")
    return figure


def _draw_lines(axes: Axes, name: str, trace: xr.DataArray, width: float) -> None:
    require_dims(trace, "time", name=name)
    if trace.ndim == 1:
        axes.plot(trace.time, trace, linewidth=width)
    else:
        lines = trace.transpose(..., "time")
        dim = lines.dims[0]
        for line in lines:
            key = line[dim].item()
            label = f"{key:g} nm" if dim == "wavelength" else escape_mathtext(key)
            axes.plot(line.time, line, linewidth=width, label=label, color=CHROMO.get(key))
        axes.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 0.96))
    axes.set_title(escape_mathtext(name))
    axes.set_ylabel(escape_mathtext(format_axis_label(trace)), fontsize=9)


def _mark_onset(axes: Axes) -> None:
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_xlabel(_EPOCH_TIME_LABEL)
    axes.margins(x=0)
    axes.label_outer()
