"""The ``sfdi`` dashboard's first tab: Cramér-Rao bounds, and simulated inversions at one point."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import panel as pn
import param
import xarray as xr
from bokeh.events import Tap
from bokeh.models import ColumnDataSource, PrintfTickFormatter

from dotkit import sfdi
from dotkit.sfdi.forward.models import ModelName
from dotkit_widgets import markup
from dotkit_widgets.drawing.sfdi import (
    BOUND_TITLES,
    MUA,
    MUSP,
    compute_error_ellipse,
    get_bound_maps,
)
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.heat_map import HeatMap
from dotkit_widgets.parts.layout import Text, column, row
from dotkit_widgets.style import ACCENT, AMBER, INK

_MUA_RANGE, _MUSP_RANGE = (0.001, 0.3), (0.3, 3.0)
# Fixed colour ranges, so that the maps are comparable as the controls change.
_COLOUR_RANGES = {"mua_relative_sd": (2, 100), "musp_relative_sd": (1, 50), "correlation": (-1, 1)}
_DRAW_COUNT, _PLOTTED_DRAW_COUNT = 10_000, 2_000


@dataclass(frozen=True, eq=False)
class Bounds:
    maps: xr.Dataset
    point: tuple[float, float]
    bound: xr.Dataset
    draws: xr.Dataset
    depth: xr.DataArray


def compute_bounds(noise: xr.DataArray, model: ModelName, point: tuple[float, float]) -> Bounds:
    """Compute the bounds at the spatial frequencies of ``noise``."""
    fx = noise.fx.values
    axes = np.geomspace(*_MUA_RANGE, 200), np.linspace(*_MUSP_RANGE, 200)
    reflectance = sfdi.reflectance(*point, fx, model=model).expand_dims(draw=_DRAW_COUNT)
    return Bounds(
        sfdi.crb_map(*axes, fx, noise=noise, model=model, reduced=True),
        point,
        sfdi.crb(*point, fx, noise=noise, model=model, reduced=True),
        sfdi.invert(sfdi.add_noise(reflectance, noise), model=model, noise=noise),
        sfdi.sampling_depth(*point, fx),
    )


class BoundsTab(pn.viewable.Viewer):
    """``point`` is the μa and μs′ that were last clicked."""

    point = param.NumericTuple((0.01, 1.0))

    def __init__(self) -> None:
        super().__init__()
        self._marker = ColumnDataSource({"x": [], "y": []})
        self._maps = {}
        for name, title in BOUND_TITLES.items():
            heat_map = self._maps[name] = HeatMap(
                MUA,
                MUSP,
                scale="signed" if name == "correlation" else "log",
                title=title,
                height=290,
                tools="",
                x_axis_type="log",
                x_range=_MUA_RANGE,
                y_range=_MUSP_RANGE,
                css_classes=["bound-map"],
            )
            heat_map.chart.xaxis.formatter = PrintfTickFormatter(format="%.3g")
            heat_map.chart.scatter(source=self._marker, size=10, fill_color="white", line_color=INK)
            heat_map.chart.on_event(Tap, self._on_tap)
        self._scatter_chart = new_chart(MUA, MUSP, height=340)
        self._draws = self._scatter_chart.scatter(
            [], [], size=3, color=ACCENT, alpha=0.3
        ).data_source
        self._ellipse = self._scatter_chart.line([], [], color=AMBER, width=3).data_source
        self._scatter_chart.scatter(
            source=self._marker, size=10, fill_color="white", line_color=INK
        )
        self._numbers, self._source = Text(), Text()

    def __panel__(self) -> pn.Column:
        maps = row(*(heat_map.chart for heat_map in self._maps.values()))
        return column(maps, self._source, row(self._scatter_chart, self._numbers))

    def _on_tap(self, event: Tap) -> None:
        if (
            _MUA_RANGE[0] <= event.x <= _MUA_RANGE[1]
            and _MUSP_RANGE[0] <= event.y <= _MUSP_RANGE[1]
        ):
            self.point = float(f"{event.x:.2g}"), round(event.y, 2)

    def show(self, result: Bounds) -> None:
        """Draw a new result."""
        for name, values in get_bound_maps(result.maps).items():
            self._maps[name].show(values, _MUA_RANGE, _MUSP_RANGE, _COLOUR_RANGES[name])
        (mua, musp), draws = result.point, result.draws
        self._marker.data = {"x": [mua], "y": [musp]}
        self._ellipse.data = compute_error_ellipse(mua, musp, result.bound)
        plotted_draws = draws.isel(draw=slice(_PLOTTED_DRAW_COUNT))
        self._draws.data = {"x": plotted_draws.mua.values, "y": plotted_draws.musp.values}
        self._scatter_chart.title.text = (
            f"At μa {mua:g}, μs′ {musp:g}: inversions, and the bound's 95%"
        )
        relative_estimates = draws[["mua", "musp"]].to_dataframe().dropna().astype(float) / [
            mua,
            musp,
        ]
        bound = [float(bound_value) for bound_value in get_bound_maps(result.bound).values()]
        table = {
            "": ["SD of μa (%)", "SD of μs′ (%)", "Correlation"],
            "Bound": bound,
            "Inversions": [
                *(100 * relative_estimates.std()),
                relative_estimates.mua.corr(relative_estimates.musp),
            ],
        }
        depths = zip(result.depth.values, result.depth.fx.values, strict=True)
        outside_count = int(draws.outside)
        self._numbers.set(
            markup.table(pd.DataFrame(table)),
            markup.paragraph(
                f"{outside_count:,} of {_DRAW_COUNT:,} fell outside the model's look-up table, "
                "which narrows the spread of the rest."
                if outside_count
                else f"All {_DRAW_COUNT:,} simulated inversions lie within the look-up table.",
                "note" if outside_count else "muted",
            ),
            markup.paragraph(
                "Half of the signal stays above "
                + ", ".join(f"{depth:.2g} mm at fx {fx:g}" for depth, fx in depths)
                + "."
            ),
        )
        hint = f"Click a map to choose a tissue. Noise model: {result.maps.noise_model}."
        self._source.set(markup.paragraph(hint, "muted"))
