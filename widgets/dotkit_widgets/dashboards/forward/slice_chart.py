"""A Bokeh chart of a slice through a channel's sensitivity profile."""

import numpy as np
import xarray as xr
from bokeh.models import Range1d

from dotkit_widgets.drawing.channel_slice import ChannelSlice
from dotkit_widgets.parts.heat_map import HeatMap, compute_outer_edges
from dotkit_widgets.style import INK, OPTODES, Scale

_PIXELS_PER_MM = 6
_HALF_WIDTH_MM, _TOP_MM, _BOTTOM_MM = 48, -7, 36


class SliceChart(HeatMap):
    """``chart`` is the Bokeh plot, and `draw_slice` updates it."""

    def __init__(self) -> None:
        super().__init__(
            "along the channel (mm)",
            "below the optodes (mm)",
            palette=[f"#{row.tobytes().hex()}" for row in Scale(0, 1).palette],
            blank="white",
            label=" ",
            title=" ",
            height=None,
            sizing_mode=None,
            frame_width=_PIXELS_PER_MM * 2 * _HALF_WIDTH_MM,
            frame_height=_PIXELS_PER_MM * (_BOTTOM_MM - _TOP_MM),
            x_range=Range1d(-_HALF_WIDTH_MM, _HALF_WIDTH_MM),
            y_range=Range1d(_BOTTOM_MM, _TOP_MM),
            toolbar_location=None,
            tools="",
        )
        chart = self.chart
        self._borders = chart.multi_line([], [], color="white", alpha=0.6)
        self._names = chart.text(
            [], [], [], color="white", text_font_size="11px", text_baseline="middle"
        )
        self._optodes = chart.scatter(
            [0, 0], [0, 0], size=13, fill_color=list(OPTODES.values()), line_color=INK
        )

    def draw_slice(self, banana: xr.Dataset, variable: str, title: str) -> None:
        """Draw the "density" or the "fluence" of a result of `dotkit.light.banana`."""
        channel_slice, along, below = (
            ChannelSlice(banana, variable),
            banana.along.values,
            banana.below.values,
        )
        self.show(
            channel_slice.log_values,
            compute_outer_edges(along),
            compute_outer_edges(below),
            (channel_slice.scale.low, channel_slice.scale.high),
        )
        self.label.text, self.chart.title.text = channel_slice.scale.label, title
        lines = [line.astype(np.float32) for line in channel_slice.borders]
        self._borders.data_source.data = {
            "xs": [a[:, 0] for a in lines],
            "ys": [a[:, 1] for a in lines],
        }
        x, y = np.reshape(list(channel_slice.names.values()), (-1, 2)).T
        self._names.data_source.data = {"x": x, "y": y, "text": list(channel_slice.names)}
        self._optodes.data_source.data["x"] = channel_slice.optodes
