"""The ``forward`` dashboard: controls and computation."""

import numpy as np
import panel as pn
import param
import xarray as xr

from dotkit import geometry, light
from dotkit_widgets.dashboards.forward import tabs
from dotkit_widgets.dashboards.forward.slice_chart import SliceChart
from dotkit_widgets.dashboards.forward.tabs import (
    CHANNEL,
    COMPARE,
    DEPTH,
    MONTAGE,
    Model,
    Point,
    Result,
)
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.figures import forward as figures
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.cortex_view import CortexView
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.layout import Text, column, row
from dotkit_widgets.parts.worker import cache_stage
from dotkit_widgets.style import Scale

ENGINES = ("Diffusion", "Monte Carlo", "MCX")
SITES = ("C3", "C4", "Cz", "Fp1", "Fp2", "F3", "F4", "T7", "T8", "P3", "P4", "O1", "O2", "Oz")


class App(Dashboard):
    """``head`` is a `dotkit.geometry.Head` to use in place of the atlas."""

    result: Result
    pair = param.Parameter(doc="The positions of the source and the detector.")

    def __init__(self, head: geometry.Head | None = None) -> None:
        super().__init__()
        self.head, self.simulated = head or geometry.atlas(), True
        self._channel = cache_stage(tabs.compute_channel, 8)
        self._depth, self._montage = (
            cache_stage(tabs.compute_depth_profile, 2),
            cache_stage(tabs.design_montage, 2),
        )
        self._is_syncing_slider = False

        widgets = pn.widgets
        self.site = widgets.Select(label="Start at", options=list(SITES))
        self.moved = widgets.RadioButtonGroup(options=["source", "detector"], value="detector")
        self.separation = widgets.IntSlider(label="Separation (mm)", value=30, start=5, end=60)
        self.wavelength = widgets.IntSlider(
            label="Wavelength (nm)", value=850, start=650, end=950, step=10
        )
        self.engine = widgets.Select(label="Engine", options=list(ENGINES))
        counts = {f"{count:,}": count for count in (30_000, 100_000, 1_000_000)}
        self.photons = widgets.Select(
            label="Photons (Monte Carlo, MCX)", options=counts, value=100_000
        )
        self.tissue = widgets.Select(
            label="Tissue to change", options=list(dict.fromkeys(self.head.tissues.values()))
        )
        self.absorption = widgets.FloatSlider(
            label="Absorption (× usual)", value=1, start=0.25, end=4, step=0.25
        )
        self.scattering = widgets.DiscreteSlider(
            label="Scattering (× usual)", value=1, options=[0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2]
        )
        self.sources = widgets.IntSlider(label="Sources", value=4, start=1, end=12, width=180)
        self.detectors = widgets.IntSlider(label="Detectors", value=6, start=1, end=16, width=180)
        self.max_distance = widgets.IntSlider(
            label="Longest channel (mm)", value=35, start=25, end=50, width=180
        )
        self.variable = widgets.RadioButtonGroup(
            options={"sensitivity": "density", "fluence": "fluence"}
        )

        self.scalp = CortexView(
            self.head.scalp, ["Scalp: click to move an optode"], height=320, threshold=0.02
        )
        self.cortex = CortexView(self.head.cortex, ["Cortex"], height=320, threshold=0.03)
        self.slice, self.table = SliceChart(), Text()
        self._on_site_change()
        self.site.param.watch(self._on_site_change, "value")
        self.separation.param.watch(self._on_separation_change, "value")
        self.scalp.param.watch(self._on_scalp_click, "vertex")
        self.arrange(
            views=[self.variable],
            sidebar={
                "Optodes": [self.site, self.separation, Text("A click moves the"), self.moved],
                "Light": [self.wavelength, self.engine, self.photons, self.variable],
                "Tissue": [self.tissue, self.absorption, self.scattering],
            },
            main={
                CHANNEL: column(row(self.scalp, self.cortex), self.slice.chart, self.table),
                DEPTH: self.pages[DEPTH],
                COMPARE: self.pages[COMPARE],
                MONTAGE: column(
                    pn.Row(self.sources, self.detectors, self.max_distance), self.pages[MONTAGE]
                ),
            },
        )

    def compute(
        self,
        tab: str,
        pair: tuple[Point, Point],
        wavelength: float,
        engine: str,
        photons: int,
        tissue: str,
        absorption: float,
        scattering: float,
        sources: int,
        detectors: int,
        max_distance: float,
    ) -> Result:
        solvers: tuple[light.Engine, ...] = (
            light.Diffusion(),
            light.MonteCarlo(photons),
            light.MCX(photons),
        )
        models = {
            name: Model(self.head, wavelength, solver, tissue, absorption, scattering)
            for name, solver in zip(ENGINES, solvers, strict=True)
        }
        if tab == DEPTH:
            return self._depth(models[engine], pair)
        if tab == COMPARE:
            names = ENGINES[0], ENGINES[1] if engine == ENGINES[0] else engine
            return tabs.compare_engines({name: self._channel(models[name], pair) for name in names})
        if tab == MONTAGE:
            return self._montage(models[ENGINES[0]], pair, sources, detectors, max_distance)
        return self._channel(models[engine], pair)

    def show(self) -> None:
        result = self.result
        self.pages.show(result.tab, result.page)
        if result.tab != CHANNEL:
            return
        self.scalp.probe = self.cortex.probe = result.probe
        scalp_sensitivity = result.data.scalp.rename(scalp_vertex="vertex")
        for view, values in ((self.scalp, scalp_sensitivity), (self.cortex, result.data.cortex)):
            view.show(values[values > 0], scale=Scale.of(values, signed=False))
        self.table.set(tabs.tabulate_path_lengths({"This channel": result.data}))

    def redraw(self) -> None:
        if self.result.tab == CHANNEL:
            self.slice.draw_slice(self.result.data, self.variable.value, self._format_caption())

    def dataset(self) -> xr.Dataset:
        return self.result.data

    def figure(self) -> Canvas:
        return self.result.figure or figures.slices(
            {self._format_caption(): self.result.data},
            self.variable.value,
            title="A slice through the channel",
        )

    def _format_caption(self) -> str:
        return "{distance:.0f} mm apart, at {wavelength:g} nm".format(**self.result.data.attrs)

    def _on_site_change(self, *_: object) -> None:
        probe = geometry.grid(
            self.head,
            self.site.value,
            rows=1,
            columns=2,
            spacing=self.separation.value,
            short_distance=None,
        )
        self._set_optodes(probe)
        for view in (self.scalp, self.cortex):
            view.look_from(choose_view_direction(self.head.cortex, np.array(self.pair)))

    def _on_separation_change(self, *_: object) -> None:
        if not self._is_syncing_slider:
            source, detector = self.pair
            self._set_optodes(
                geometry.in_line(self.head, source, detector, [self.separation.value])
            )

    def _set_optodes(self, probe: geometry.Probe) -> None:
        self.pair = tuple(tuple(xyz) for xyz in probe.optodes.values())

    def _on_scalp_click(self, event: param.parameterized.Event) -> None:
        if event.new is None:
            return
        self.scalp.vertex, pair = None, list(self.pair)
        pair[self.moved.value == "detector"] = tuple(self.head.scalp.vertices[event.new])
        distance = np.linalg.norm(np.subtract(*pair))
        if not self.separation.start <= distance <= self.separation.end:
            # The separation is outside the slider's range, so move the other optode too.
            step = -1 if self.moved.value == "detector" else 1
            clicked, other = pair[::step]
            if distance < self.separation.start:
                other = self.pair[::step][0]
            line = geometry.in_line(self.head, clicked, other, [self.separation.value])
            pair = [tuple(xyz) for xyz in line.optodes.values()][::step]
        else:
            self._is_syncing_slider = True
            self.separation.value = round(distance)
            self._is_syncing_slider = False
        self.pair = tuple(pair)
