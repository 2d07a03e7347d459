"""Figures of results in channel space."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from dotkit.geometry.probes.probe import Probe
from dotkit_widgets.drawing.probe_projection import project_probe
from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import ACCENT, GRID, INK, RED, Scale

_OVERLAP_MM = 3.0
_OFFSET_FRACTION = 0.12  # Of a channel's length.


def channel_maps(
    probe: Probe,
    maps: Mapping[str, xr.DataArray],
    *,
    marked: Mapping[str, xr.DataArray] | None = None,
    title: str = "",
    simulated: bool = False,
) -> Canvas:
    """Plot channel values on the probe layout, or as bars if the probe has no positions.

    Parameters
    ----------
    probe
        The probe, drawn as seen from outside the head.
    maps
        Arrays with dimension ``channel``, by panel title. They share one colour scale.
    marked
        Boolean arrays under the same titles: channels to outline, such as significant ones.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each map.
    """
    size = (9, 3.8)
    figure, axes = new_figure(1, len(maps), title=title, simulated=simulated, size=size)
    scale, positions = Scale.of(*maps.values()), project_probe(probe)
    endpoints = dict(
        zip(probe.channels, ([positions[s], positions[d]] for s, d in probe.pairs), strict=True)
    )
    has_positions = np.isfinite(list(endpoints.values())).all()
    area = np.clip(7000 / len(endpoints), 10, 90)
    for panel, (name, values) in zip(axes, maps.items(), strict=True):
        values = values.dropna("channel")
        if has_positions:  # Where markers overlap, the largest magnitude is drawn last.
            values = values.sortby(abs(values))
        channels = values["channel"].values
        is_marked = np.zeros(len(channels), bool)
        if marked is not None:
            is_marked = marked[name].sel(channel=channels).values
        panel.set_title(escape_mathtext(name))
        if not has_positions:
            panel.bar(
                list(map(escape_mathtext, channels)), values, color=np.where(is_marked, RED, ACCENT)
            )
            panel.set(ylabel=escape_mathtext(scale.label))
            panel.tick_params("x", rotation=90, labelsize=7)
            continue
        lines = np.reshape([endpoints[channel] for channel in channels], (-1, 2, 2))
        panel.plot(*lines.T, color=GRID, linewidth=0.16 * area**0.5, zorder=1)
        markers = panel.scatter(
            *_compute_marker_positions(lines).T,
            c=values,
            s=area,
            cmap="RdBu_r",
            vmin=scale.low,
            vmax=scale.high,
            edgecolors=np.where(is_marked, INK, "#c5cbd3"),
            linewidths=np.where(is_marked, 0.2, 0.06) * area**0.5,
            zorder=2,
        )
        panel.set(xlabel="across (mm)", ylabel="up (mm)")
        panel.set_aspect("equal", "datalim")
        panel.grid(False)
        panel.label_outer()
    if has_positions:
        figure.colorbar(markers, ax=axes.tolist(), label=escape_mathtext(scale.label), shrink=0.9)
    return figure


def _compute_marker_positions(lines: np.ndarray) -> np.ndarray:
    """Return each channel's midpoint, shifted towards its source where midpoints overlap."""
    midpoints = lines.mean(axis=1)
    is_overlapping = (
        KDTree(midpoints).query_ball_point(midpoints, _OVERLAP_MM, return_length=True) > 1
    )
    return midpoints + _OFFSET_FRACTION * is_overlapping[:, None] * (lines[:, 0] - lines[:, 1])
