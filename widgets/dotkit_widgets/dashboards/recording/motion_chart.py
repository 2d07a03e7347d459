"""One channel before and after motion correction, with its artefacts shaded."""

import numpy as np
import panel as pn
import xarray as xr
from bokeh.models import ColumnDataSource

from dotkit import fnirs
from dotkit.fnirs.motion.correction import MotionMethod
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.layout import column
from dotkit_widgets.style import ACCENT, AMBER, MUTED, format_axis_label


class MotionChart(pn.viewable.Viewer):
    """It corrects one series at a time, which is fast enough for the event loop."""

    def __init__(self) -> None:
        super().__init__()
        self.channel = pn.widgets.Select(label="Channel", width=200)
        self.lines = ColumnDataSource({"time": [], "before": [], "after": []})
        self.spans = ColumnDataSource({"start": [], "end": []})
        self.chart = new_chart("time (s)", "", height=380, tools="xbox_zoom,reset")
        shade = {"color": AMBER, "alpha": 0.25, "line_alpha": 0}
        self.chart.vstrip(x0="start", x1="end", source=self.spans, **shade)
        self.chart.line(
            "time", "before", source=self.lines, color=MUTED, alpha=0.6, legend_label="as recorded"
        )
        self.after = self.chart.line(
            "time", "after", source=self.lines, color=ACCENT, legend_label="corrected"
        )
        self.chart.legend.update(location="top_left", border_line_color=None)
        self.chart.x_range.range_padding = 0
        self._recording: fnirs.Recording | None = None
        self._drawn_state: tuple = ()

    def __panel__(self) -> pn.Column:
        return column(self.channel, self.chart)

    def set_channels(self, recording: fnirs.Recording, quality: xr.Dataset) -> None:
        """List a new recording's channels, and select the good one with the most motion."""
        if self._recording is recording:
            return
        self._recording = recording
        selected_channel = (quality["motion"] + quality["good"]).idxmax("channel").item()
        self.channel.param.update(
            options=quality["channel"].values.tolist(), value=selected_channel
        )

    def draw_channel(self, recording: fnirs.Recording, method: MotionMethod | None) -> None:
        if self._drawn_state == (state := (recording, method, self.channel.value)):
            return
        self._drawn_state = state
        before = recording.data.sel(channel=self.channel.value)
        label = f"{before.wavelength[-1].item():g} nm" if "wavelength" in before.dims else "HbO"
        before = before[-1] if "wavelength" in before.dims else before[0]
        before = fnirs.optical_density(before) if recording.kind == "intensity" else before
        after = before if method is None else fnirs.correct_motion(before, method)
        time, is_motion = before["time"].values, fnirs.detect_motion(before).values
        edges = np.flatnonzero(np.diff(is_motion, prepend=False, append=False))
        self.lines.data = {"time": time, "before": before.values, "after": after.values}
        self.spans.data = {"start": time[edges[::2]], "end": time[edges[1::2] - 1]}
        self.after.visible = self.chart.legend.visible = method is not None
        self.chart.yaxis.axis_label = format_axis_label(before)
        motion_text = (
            f"{100 * is_motion.mean():.3g}% of the time is motion (shaded)"
            if is_motion.any()
            else "no motion found"
        )
        hint = "" if method else " Choose a correction on the left."
        self.chart.title.text = f"Channel {self.channel.value}, {label}: {motion_text}.{hint}"
