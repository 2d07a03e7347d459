"""Figures of the forward model: sensitivity profiles, depth sensitivity and montages."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm

from dotkit.geometry.head_model.head import Head
from dotkit.geometry.probes.probe import Probe
from dotkit_widgets.drawing.channel_slice import ChannelSlice, SliceVariable
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.figures.cortex import cortex_maps
from dotkit_widgets.style import INK, OPTODES, Scale, format_axis_label


def slices(
    bananas: Mapping[str, xr.Dataset],
    show: SliceVariable = "density",
    *,
    title: str = "What one channel sees",
) -> Canvas:
    """Plot slices through channels side by side, on a logarithmic colour scale.

    Parameters
    ----------
    bananas
        Results of `dotkit.light.banana`, by panel title.
    show
        Variable to plot: the sensitivity density or the fluence.
    title
        Title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each slice, in mm.
    """
    count = len(bananas)
    size = (8.5, 4.2) if count == 1 else (10, 1.7 + 4 / count)
    figure, axes = new_figure(1, count, title=title, simulated=True, size=size, sharey=True)
    for panel, (name, banana) in zip(axes, bananas.items(), strict=True):
        channel_slice = ChannelSlice(banana, show)
        image = panel.pcolormesh(
            banana.along,
            banana.below,
            10**channel_slice.log_values,
            norm=LogNorm(10**channel_slice.scale.low, 10**channel_slice.scale.high),
            cmap=ListedColormap(channel_slice.scale.palette / 255),
        )
        for line in channel_slice.borders:
            panel.plot(*line.T, color="white", linewidth=0.5, alpha=0.7)
        for tissue, (along, below) in channel_slice.names.items():
            panel.text(
                along, below, escape_mathtext(tissue), color="white", fontsize=8, va="center"
            )
        panel.scatter(
            channel_slice.optodes, [0, 0], 60, list(OPTODES.values()), edgecolors=INK, zorder=3
        )
        panel.set(
            aspect=1, xlabel=format_axis_label(banana.along), ylim=banana.below.values[[-1, 0]]
        )
        panel.set_title(escape_mathtext(name))
        panel.grid(False)
    axes[0].set_ylabel(format_axis_label(banana.below))
    colour_bar_options = (
        {"shrink": 0.7} if count == 1 else {"location": "bottom", "shrink": 0.4, "aspect": 30}
    )
    figure.colorbar(
        image, ax=axes.tolist(), label=format_axis_label(banana[show]), **colour_bar_options
    )
    return figure


def depth_and_separation(probe: Probe, layers: xr.DataArray, paths: xr.DataArray) -> Canvas:
    """Plot sensitivity against depth, and partial path length against separation.

    Parameters
    ----------
    probe
        Probe whose channels differ in separation.
    layers
        `dotkit.light.sensitivity` with ``on="depth"`` at one wavelength, in mm.
    paths
        The same with ``on="tissue"``.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels.
    """
    title = f"Depth and separation at {layers.wavelength.item():g} nm"
    figure, (depth_axes, tissue_axes) = new_figure(
        1, 2, title=title, simulated=True, size=(10, 4.2)
    )
    distances = probe.distances.sortby(probe.distances)
    per_mm = layers / float(layers.depth[1] - layers.depth[0])
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(distances)))
    for distance, colour in zip(distances, colours, strict=True):
        values = per_mm.sel(channel=distance.channel)
        depth_axes.semilogy(layers.depth, values, color=colour, label=f"{distance.item():.0f} mm")
    depth_axes.set(xlim=(0, 36), ylim=(1e-3, 50), xlabel=format_axis_label(layers.depth))
    depth_axes.set_ylabel("path per mm of depth (mm/mm)")
    depth_axes.legend(title="separation", ncols=2)
    for tissue in paths.tissue.values:
        values = paths.sel(tissue=tissue, channel=distances.channel)
        tissue_axes.semilogy(distances, values, "o-", markersize=4, label=escape_mathtext(tissue))
    tissue_axes.set(
        xlabel=format_axis_label(distances), ylabel="partial path length (mm)", ylim=(1e-2, 300)
    )
    tissue_axes.legend(ncols=2, loc="lower right")
    return figure


def montage(head: Head, probe: Probe, sensitivity: xr.DataArray, target: np.ndarray) -> Canvas:
    """Plot a probe over its target, beside the summed sensitivity of its channels.

    Parameters
    ----------
    head
        Head model.
    probe
        Probe registered to ``head``.
    sensitivity
        Sensitivity in mm, with dimensions ``wavelength``, ``channel`` and ``vertex``.
    target
        Vertex indices of the target.

    Returns
    -------
    matplotlib.figure.Figure
        Two maps on the cortex.
    """
    summed = sensitivity.sum("channel", keep_attrs=True).mean("wavelength", keep_attrs=True)
    return cortex_maps(
        head.cortex,
        {"Target": xr.DataArray(np.ones(len(target)), {"vertex": target}), "All channels": summed},
        scale=[Scale(0, 1, "weight in the target"), Scale.of(summed, signed=False)],
        threshold=0.05,
        side=choose_view_direction(head.cortex, np.array(list(probe.optodes.values()))),
        probe=probe,
        title="The montage and what it sees",
        simulated=True,
    )
