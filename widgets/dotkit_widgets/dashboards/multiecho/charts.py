"""The plots of the multi-echo dashboard."""

from typing import Any

import numpy as np
import xarray as xr
from bokeh.models import (
    ColumnDataSource,
    FixedTicker,
    HoverTool,
    LinearColorMapper,
    PrintfTickFormatter,
    Range1d,
    Span,
    TapTool,
)
from bokeh.palettes import Greys256

from dotkit_widgets.drawing import multiecho as drawing
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.heat_map import HeatMap
from dotkit_widgets.parts.layout import column, row
from dotkit_widgets.style import ACCENT, AMBER, INK, MUTED

_TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]


class KappaRhoChart:
    """Kappa against rho. ``points.selected`` follows clicks."""

    def __init__(self) -> None:
        title = "Components: click one"
        axes: dict[str, Any] = {
            "x_axis_type": "log",
            "y_axis_type": "log",
            "tools": "tap,box_zoom,reset",
        }
        self.chart = new_chart("kappa (fit to R2*)", "rho (fit to S0)", title=title, **axes)
        self.chart.update(height=260, css_classes=["kappa-rho"])
        names = ("kappa", "rho", "size", "colour", "name")
        self.points = ColumnDataSource({name: [] for name in names})
        marker_style = {
            "size": "size",
            "fill_color": "colour",
            "line_color": "white",
            "fill_alpha": 0.8,
        }
        markers = self.chart.scatter("kappa", "rho", source=self.points, **marker_style)
        markers.nonselection_glyph = None
        ring = {"size": 28, "fill_color": None, "line_color": INK, "line_width": 2}
        self._ring = self.chart.scatter([], [], **ring).data_source
        self.chart.add_tools(HoverTool(renderers=[markers], tooltips="@name"))
        self.chart.select_one({"type": TapTool}).renderers = [markers]
        self.chart.axis.formatter = PrintfTickFormatter(format="%g")
        self.chart.axis.ticker = self.chart.grid.ticker = FixedTicker(ticks=_TICKS)
        self.chart.x_range.range_padding = self.chart.y_range.range_padding = 0.2
        dashes = {"line_dash": "dashed", "line_color": MUTED}
        self._elbows = [Span(dimension=dimension, **dashes) for dimension in ("height", "width")]
        self.chart.center.extend(self._elbows)

    def show(self, result: xr.Dataset) -> None:
        """Draw the components with their labels, and the elbows."""
        self.points.data = {
            "kappa": result["kappa"].values,
            "rho": result["rho"].values,
            "size": drawing.compute_marker_sizes(result),
            "colour": [drawing.LABEL_COLOURS[label] for label in result["classification"].values],
            "name": result["component"].values.tolist(),
        }
        for span, name in zip(self._elbows, ("kappa_elbow", "rho_elbow"), strict=True):
            span.location = float(result.attrs[name])

    def mark_component(self, component: xr.Dataset) -> None:
        """Put a ring round a component."""
        self._ring.data = {"x": [component["kappa"].item()], "y": [component["rho"].item()]}


class MosaicChart(HeatMap):
    """Axial slices of a map."""

    def __init__(self, title: str, rows: int, columns: int, **options: Any) -> None:
        super().__init__("", "", title=title, match_aspect=True, **options)
        self.chart.axis.visible = False
        self.chart.x_range.range_padding = self.chart.y_range.range_padding = 0
        self._tiles = rows, columns

    def draw_map(self, values: xr.DataArray, colours: tuple[float, float], peak: bool) -> None:
        """Show a map over ``voxel``."""
        mosaic, aspect = drawing.build_mosaic(values, *self._tiles, peak=peak)
        self.show(mosaic, (0, mosaic.shape[1]), (0, aspect * mosaic.shape[0]), colours)


class ComponentCharts:
    """One component's map, time course, spectrum and dependence on echo time."""

    def __init__(self) -> None:
        self.map = MosaicChart("Standardised amplitude", 2, 4, scale="signed", height=260)
        self.map.chart.css_classes = ["component-map"]
        time_chart = new_chart("time (s)", "z", title="Time course", height=165)
        spectrum = new_chart("frequency (Hz)", "amplitude", title="Spectrum", height=165)
        fit = new_chart("echo time (ms)", "change (%)", height=165)
        fit.title.text = "Over the echoes"
        renderers = [
            time_chart.line([], [], color=INK),
            spectrum.line([], [], color=INK),
            fit.line([], [], color=ACCENT, width=2),
            fit.line([], [], color=AMBER, width=2),
            fit.scatter([], [], color=INK, size=7),
        ]
        self._sources = [renderer.data_source for renderer in renderers]
        self.row = row(time_chart, spectrum, fit)

    def show(self, component: xr.Dataset) -> None:
        """Draw a component."""
        high = drawing.compute_colour_limit(component["weight"])
        self.map.draw_map(component["weight"], (-high, high), peak=True)
        curves = drawing.compute_component_curves(component)
        for source, (x, y) in zip(self._sources, curves, strict=True):
            source.data = {"x": x, "y": y}


class QualityCharts:
    """The denoised series' carpet plot, DVARS and tSNR."""

    def __init__(self) -> None:
        self._time = Range1d()
        shared = {"x_range": self._time, "min_border_left": 60}
        title = f"Denoised voxels, ±{drawing.CARPET_SDS:g} SD"
        carpet = new_chart("", "", title=title, height=130, y_range=(0, 1), **shared)
        carpet.axis.visible, carpet.css_classes = False, ["carpet"]
        greys = LinearColorMapper(palette=Greys256, low=0, high=255)
        self._carpet = carpet.image(
            image=[], x=[], y=0, dw=[], dh=1, color_mapper=greys
        ).data_source
        title = "Before (grey), after (blue)"
        dvars = new_chart("time (s)", "DVARS (%)", title=title, height=130, **shared)
        self._dvars = [dvars.line([], [], color=colour).data_source for colour in (MUTED, ACCENT)]
        self._tsnr = MosaicChart("tSNR after denoising", 2, 4, height=260)
        self.row = row(column(carpet, dvars), self._tsnr.chart)

    def show(self, result: xr.Dataset, before: xr.Dataset, after: xr.Dataset) -> None:
        """Draw the denoised series, and the quality before and after."""
        time = result["time"].values
        shades = 0.5 + drawing.build_carpet(result["denoised"], result["combined"]) / (
            2 * drawing.CARPET_SDS
        )
        image = np.ascontiguousarray(255 * shades.clip(0, 1), np.uint8)
        self._time.update(start=time[0], end=time[-1])
        self._carpet.data = {"image": [image], "x": [time[0]], "dw": [time[-1] - time[0]]}
        for source, metrics in zip(self._dvars, (before, after), strict=True):
            source.data = {"x": time, "y": metrics["dvars"].values}
        self._tsnr.draw_map(
            after["tsnr"], (0, 1.1 * drawing.compute_colour_limit(before["tsnr"])), peak=False
        )
