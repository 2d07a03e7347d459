"""Linked 3-D views of a surface in the browser, coloured from Python."""

from collections.abc import Sequence
from importlib.resources import files
from typing import ClassVar, TypedDict, Unpack

import numpy as np
import panel as pn
import param
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.geometry.mesh.surface import Surface
from dotkit.geometry.probes.probe import Probe
from dotkit_widgets import markup
from dotkit_widgets.drawing.surface_views import (
    SHAPES,
    Shape,
    Side,
    compute_grey_levels,
    expand_to_surface,
    get_vertex_positions,
    get_view_direction,
)
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.figures.cortex import cortex_maps
from dotkit_widgets.parts.panel_setup import load_panel
from dotkit_widgets.style import CSS, OPTODES, Scale


class CortexViewOptions(TypedDict, total=False):
    """Initial values of the parameters of `CortexView`."""

    shape: Shape
    threshold: float
    probe: Probe | None
    optodes: bool
    vertex: int | None
    name: str


# Bokeh does not register a model whose name starts with an underscore.
class Meshes(pn.reactive.ReactiveHTML):
    """The browser-side model. Each parameter is sent only when it changes."""

    mesh = param.Dict({})
    field = param.Dict({})
    levels = param.Dict({})
    legends = param.Dict({})
    optodes = param.Dict({})
    eye = param.List([0.0, -0.01, 1.0])
    vertex = param.Integer(-1)

    _template = '<div id="holder" class="cortex" style="display: flex; height: 100%"></div>'
    _stylesheets: ClassVar = [CSS]
    _scripts: ClassVar = {
        "render": files(__package__).joinpath("cortex_view.js").read_text(encoding="utf-8"),
        "remove": "state.close()",
        **{
            name: f"state.changed?.('{name}')"
            for name in ("mesh", "field", "levels", "legends", "optodes", "eye", "vertex")
        },
    }


class CortexView(pn.viewable.Viewer):
    """Interactive 3-D views of a surface, side by side with linked cameras.

    Parameters
    ----------
    surface
        Usually ``head.cortex``, or ``head.scalp``.
    titles
        One title for each view.
    height
        Height in pixels.
    **params
        Initial values of ``shape``, ``threshold``, ``probe``, ``optodes`` and ``vertex``. They can
        also be set later, and a click sets ``vertex``.
    """

    shape = param.Selector(objects=list(SHAPES))
    threshold = param.Number(0.2, bounds=(0, 1), doc="Fraction of each scale that stays grey.")
    probe = param.Parameter(None, doc="A registered probe.")
    optodes = param.Boolean(True, doc="Whether to draw the probe, on the pial shape only.")
    vertex = param.Integer(None, allow_None=True, doc="The marked vertex.")

    def __init__(
        self,
        surface: Surface,
        titles: Sequence[str] = ("",),
        *,
        height: int = 400,
        **params: Unpack[CortexViewOptions],
    ) -> None:
        load_panel()
        super().__init__(**params)
        self.surface, self.titles = surface, list(titles)
        self._maps: Sequence[xr.DataArray] = ()
        self._scales: Sequence[Scale] = ()
        self._meshes = Meshes(height=height, sizing_mode="stretch_width")
        self._meshes.param.watch(self._on_click, "vertex")
        for send in (self._send_mesh, self._send_optodes, self._send_vertex):
            send()

    def __panel__(self) -> pn.viewable.Viewable:
        return self._meshes

    def show(self, *maps: xr.DataArray, scale: Scale | Sequence[Scale] | None = None) -> None:
        """Colour each view by a map.

        Parameters
        ----------
        *maps
            One array with dimension ``vertex`` for each view.
        scale
            One colour scale for all maps, or one for each. By default each spans its map, about
            zero.
        """
        if len(maps) != len(self.titles):
            raise InputError(
                f"maps must hold one map for each of the {len(self.titles)} views, got {len(maps)}."
            )
        if scale is None:
            scale = [Scale.of(values) for values in maps]
        self._maps = maps
        self._scales = [scale] * len(maps) if isinstance(scale, Scale) else scale
        self._send_colours()

    def look_from(self, side: Side) -> None:
        """Rotate the views.

        Parameters
        ----------
        side
            Name of a side, or a vector towards the viewer.
        """
        self._meshes.eye = get_view_direction(side).tolist()

    def controls(self) -> list[pn.widgets.Widget]:
        """Create widgets that are linked to the view.

        Returns
        -------
        list
            Panel widgets for ``shape``, ``threshold`` and ``optodes``.
        """
        return [
            pn.widgets.RadioButtonGroup.from_param(self.param.shape, description=None),
            pn.widgets.FloatSlider.from_param(
                self.param.threshold, label="Threshold", step=0.05, format="0%"
            ),
            pn.widgets.Checkbox.from_param(self.param.optodes, label="Optodes (on pial)"),
        ]

    def figure(self, *, title: str = "", simulated: bool = False) -> Canvas:
        """Draw the current maps with Matplotlib.

        Parameters
        ----------
        title
            Title of the figure.
        simulated
            Whether to label the data as simulated.

        Returns
        -------
        matplotlib.figure.Figure
            As from `figures.cortex_maps`.
        """
        return cortex_maps(
            self.surface,
            dict(zip(self.titles, self._maps, strict=True)),
            scale=self._scales,
            threshold=self.threshold,
            shape=self.shape,
            side=self._meshes.eye,
            probe=self.probe if self.optodes else None,
            title=title,
            simulated=simulated,
        )

    def _on_click(self, event: param.parameterized.Event) -> None:
        self.vertex = event.new if 0 <= event.new < len(self.surface.vertices) else None

    @param.depends("vertex", watch=True)
    def _send_vertex(self) -> None:
        self._meshes.vertex = -1 if self.vertex is None else self.vertex

    @param.depends("shape", watch=True)
    def _send_mesh(self) -> None:
        self._meshes.mesh = {
            "points": get_vertex_positions(self.surface, self.shape).astype(np.float32).ravel(),
            "faces": self.surface.faces.astype(np.int32).ravel(),
            "greys": compute_grey_levels(self.surface),
            "views": len(self.titles),
        }

    @param.depends("probe", "optodes", "shape", watch=True)
    def _send_optodes(self) -> None:
        is_visible = self.probe is not None and self.optodes and self.shape == "pial"
        self._meshes.optodes = {
            kind: {
                "points": [xyz.tolist() for xyz in getattr(self.probe, kind).values()],
                "colour": colour,
            }
            for kind, colour in OPTODES.items()
            if is_visible
        }

    @param.depends("threshold", watch=True)
    def _send_colours(self) -> None:
        if not self._maps:
            return
        values = [expand_to_surface(array, self.surface) for array in self._maps]
        field = np.unique(np.concatenate([array["vertex"].values for array in self._maps]))
        if not np.array_equal(field, self._meshes.field.get("vertices")):
            self._meshes.field = {"vertices": field.astype(np.int32)}
        self._meshes.legends = {
            "titles": self.titles,
            "bars": [str(markup.colour_bar(scale)) for scale in self._scales],
            "palettes": [scale.palette.tobytes().hex() for scale in self._scales],
        }
        pairs = zip(self._scales, values, strict=True)
        self._meshes.levels = {
            "views": np.concatenate([s.levels(v[field], self.threshold) for s, v in pairs])
        }
