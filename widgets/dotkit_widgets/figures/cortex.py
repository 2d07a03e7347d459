"""Figures of maps on the cortex and of a probe on the scalp."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from dotkit.core.exceptions import InputError
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.probes.probe import Probe
from dotkit_widgets.drawing.surface_rasteriser import SurfaceRenderer
from dotkit_widgets.drawing.surface_views import (
    Shape,
    Side,
    choose_peak_view_direction,
    choose_view_direction,
    describe_direction,
    get_view_direction,
)
from dotkit_widgets.figures.canvas import Canvas, escape_mathtext, new_figure
from dotkit_widgets.style import INK, MUTED, OPTODES, SKIN, Scale

_MAX_COLUMNS = 4
_MIN_AXIS_RANGE_MM = 5.0  # On a shorter axis, a near-perfect fit would look like a poor one.


def cortex_maps(
    cortex: Surface,
    maps: Mapping[str, xr.DataArray],
    *,
    scale: Scale | Sequence[Scale] | None = None,
    signed: bool = True,
    threshold: float = 0.2,
    shape: Shape = "pial",
    side: Side | None = None,
    probe: Probe | None = None,
    title: str = "",
    simulated: bool = False,
) -> Canvas:
    """Plot maps on the cortex side by side, each with a colour bar.

    Parameters
    ----------
    cortex
        Surface that the maps were computed on.
    maps
        Arrays with dimension ``vertex``, by panel title.
    scale
        One colour scale for all maps, or one for each. By default each spans its map.
    signed
        Whether the default scales are symmetric about zero. Otherwise they start at zero.
    threshold
        Fraction of each scale, from its origin, that stays grey.
    shape
        Surface shape.
    side
        Name of a side, or a vector towards the viewer. By default the view faces the peak of the
        first map.
    probe
        Registered probe, drawn on the pial shape only.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each map, at most four in a row.

    Examples
    --------
    >>> import dotkit as dk
    >>> from dotkit_widgets import figures
    >>> hbo = dk.fnirs.example_truth().sel(chromo="HbO")
    >>> figure = figures.cortex_maps(dk.geometry.atlas().cortex, {"HbO": hbo}, simulated=True)
    """
    if scale is None:
        scale = [Scale.of(values, signed=signed) for values in maps.values()]
    scales = [scale] * len(maps) if isinstance(scale, Scale) else scale
    side = choose_peak_view_direction(cortex, next(iter(maps.values()))) if side is None else side
    probe = probe if shape == "pial" else None
    renderer = _get_renderer(cortex, tuple(get_view_direction(side)), shape, probe)

    columns = min(len(maps), _MAX_COLUMNS)
    rows, width = -(-len(maps) // columns), min(4.2, 10 / columns)
    height = width * min(renderer.height / renderer.width, 1) + 1
    figure, axes = new_figure(
        rows,
        columns,
        title=title,
        simulated=simulated,
        size=(max(width * columns, 5), height * rows + 0.5),
    )
    for panel in axes:
        panel.set_axis_off()
    for panel, (name, values), map_scale in zip(axes, maps.items(), scales, strict=False):
        panel.imshow(renderer.render_map(values, map_scale, threshold))
        panel.set_title(escape_mathtext(name), loc="center", fontsize=11)
        if probe is not None:
            _draw_optodes(panel, renderer, probe, size=7 * width)
        colours = ScalarMappable(
            Normalize(map_scale.low, map_scale.high), ListedColormap(map_scale.palette / 255)
        )
        bar = figure.colorbar(colours, ax=panel, location="bottom", shrink=0.7, pad=0.02)
        bar.set_label(escape_mathtext(map_scale.label), fontsize=9)
        bar.ax.tick_params(labelsize=9)
    note = f"Seen {describe_direction(side)}." + (
        " Sources are yellow, detectors green." if probe else ""
    )
    figure.supxlabel(note, color=MUTED, fontsize=9)
    return figure


def registration(head: Head, probe: Probe, *, simulated: bool = False) -> Canvas:
    """Plot a registered probe on the scalp, with the registration residuals.

    Parameters
    ----------
    head
        Head model.
    probe
        Result of `dotkit.geometry.register` for ``head``.
    simulated
        Whether to label the data as simulated.

    Returns
    -------
    matplotlib.figure.Figure
        The probe, the ten largest landmark residuals, and optode-scalp distances in mm.
    """
    if probe.registration is None:
        raise InputError("probe must be registered to the head. Call dk.geometry.register first.")
    figure, (scalp, landmarks, optodes) = new_figure(
        1, 3, title="Registration", simulated=simulated, size=(10, 3.8), width_ratios=(1.5, 1, 1)
    )
    points = np.array([*probe.optodes.values()])
    side = choose_view_direction(head.cortex, points)
    renderer = SurfaceRenderer(head.scalp, side, include=points)
    scalp.imshow(renderer.render_uniform(SKIN))
    scalp.set_axis_off()
    scalp.set_title(f"Seen {describe_direction(side)}", loc="center")
    for source, detector in probe.pairs:
        ends = np.array([probe.sources[source], probe.detectors[detector]])
        if renderer.is_visible(ends).all():
            scalp.plot(*renderer.project_points(ends).T[:2], color=MUTED, linewidth=0.6, zorder=1)
    _draw_optodes(scalp, renderer, probe, size=26)
    scalp.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2)

    residuals = probe.registration["landmark_residual"].to_series().nlargest(10)
    landmarks.barh(
        [escape_mathtext(name) for name in residuals.index], residuals.to_numpy(), height=0.6
    )
    landmarks.invert_yaxis()
    landmarks.set(
        xlabel="distance from the head's (mm)",
        xlim=(0, 1.05 * max([_MIN_AXIS_RANGE_MM, *residuals])),
    )
    landmarks.set_title("Landmarks after the fit")
    scalp_distances = np.abs(probe.registration["scalp_distance"].values)
    optodes.hist(
        scalp_distances, bins=10, range=(0, max(_MIN_AXIS_RANGE_MM, *scalp_distances)), rwidth=0.9
    )
    optodes.set(xlabel="distance from the scalp (mm)", ylabel="optodes")
    optodes.yaxis.get_major_locator().set_params(integer=True)
    optodes.set_title("Optodes before projection")
    return figure


@lru_cache(2)  # Sliders and trial types change the colours, and seldom the view.
def _get_renderer(cortex: Surface, side: Side, shape: str, probe: Probe | None) -> SurfaceRenderer:
    optodes = None if probe is None else np.array([*probe.optodes.values()])
    return SurfaceRenderer(cortex, side, shape=shape, pixels=700, include=optodes)


def _draw_optodes(axes: Axes, renderer: SurfaceRenderer, probe: Probe, size: float) -> None:
    for kind, colour in OPTODES.items():
        points = np.array([*getattr(probe, kind).values()])
        x, y, _ = renderer.project_points(points[renderer.is_visible(points)]).T
        axes.scatter(x, y, size, colour, edgecolors=INK, linewidths=0.4, label=kind, zorder=2)
