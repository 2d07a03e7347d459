"""A Bokeh image with a colour bar."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from bokeh.models import (
    ColorBar,
    FixedTicker,
    LinearColorMapper,
    LogColorMapper,
    PrintfTickFormatter,
    Title,
)
from bokeh.palettes import RdBu11, Viridis256, interp_palette

from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.style import GRID


class HeatMap:
    """An image in ``chart``, whose data `show` updates.

    ``label`` is the colour bar's label, and ``blank`` is the colour of NaN.
    """

    def __init__(
        self,
        x: str,
        y: str,
        *,
        scale: Literal["linear", "signed", "log"] = "linear",
        label: str = "",
        palette: Sequence[str] = Viridis256,
        blank: str = GRID,
        **options: Any,
    ) -> None:
        self.chart = new_chart(x, y, **options)
        palette = interp_palette(RdBu11, 255) if scale == "signed" else palette
        mapper_class = LogColorMapper if scale == "log" else LinearColorMapper
        self._colours = mapper_class(palette=palette, low=1, high=2, nan_color=blank)
        self._source = self.chart.image(
            image=[], x=[], y=[], dw=[], dh=[], color_mapper=self._colours
        ).data_source
        bar = ColorBar(color_mapper=self._colours, width=10, padding=4, margin=0)
        bar.formatter = PrintfTickFormatter(format="%.3g")
        if scale == "log":
            bar.ticker = FixedTicker(ticks=[0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100])
        # Bokeh would put the colour bar's title between the bar and the image.
        self.label = Title(
            text=label, align="center", text_font_size="12px", text_font_style="normal"
        )
        self.chart.add_layout(bar, "right")
        if label:
            self.chart.add_layout(self.label, "right")
        self.chart.grid.visible = False

    def show(
        self,
        values: np.ndarray,
        x: tuple[float, float],
        y: tuple[float, float],
        colours: tuple[float, float],
    ) -> None:
        """Draw rows of values between the edges ``x`` and ``y``, the first row at ``y[0]``."""
        self._colours.update(low=colours[0], high=colours[1])
        self._source.data = {
            "image": [np.ascontiguousarray(values, np.float32)],
            "x": [x[0]],
            "y": [y[0]],
            "dw": [x[1] - x[0]],
            "dh": [y[1] - y[0]],
        }


def compute_outer_edges(centres: np.ndarray) -> tuple[float, float]:
    """Return the outer edges of evenly spaced pixels."""
    half = np.ptp(centres) / max(len(centres) - 1, 1) / 2
    return float(centres.min() - half), float(centres.max() + half)
