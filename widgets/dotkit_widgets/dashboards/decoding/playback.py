"""A decoded run, frame by frame: the screen, the cortex, the correlations and the timeline."""

import numpy as np
import panel as pn
import param
import xarray as xr
from bokeh.models import ColumnDataSource, FixedTicker, LinearColorMapper, Range1d, Span

from dotkit import decoding
from dotkit.decoding.simulation.stimuli import FIELD_DEGREES
from dotkit.geometry.mesh.surface import Surface
from dotkit_widgets import markup
from dotkit_widgets.figures.decoding import label_rows
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.cortex_view import CortexView
from dotkit_widgets.parts.layout import Text, column, row
from dotkit_widgets.style import ACCENT, INK, MUTED, RED, Scale

_STEPS = np.linspace(-FIELD_DEGREES, FIELD_DEGREES, 150)
_X, _Y = np.meshgrid(_STEPS, _STEPS)
_CHEQUERS = (np.hypot(_X, _Y) // 1.25 + np.degrees(np.arctan2(_Y, _X)) // 10) % 2
# The background, the two chequers, and the same three under the decoded position's tint.
_SCREEN_COLOURS = ["#b4b9bf", "#15191d", "#ffffff", "#d4848c", "#7d1c24", "#ffb0b5"]
_UNITS = {"wedges": "°", "rings": " rings"}


class Playback(pn.viewable.Viewer):
    """A player of a decoded run. Call `load_run`, then `draw_frame` for each frame."""

    frame = param.Integer(66, doc="Index of the displayed frame.")

    def __init__(self, cortex: Surface) -> None:
        super().__init__()
        self.view = CortexView(cortex, ["HbO, from behind"], height=300, optodes=False)
        self.view.look_from("back")
        self._holder, self._length = row(height=80), 0
        self.caption = Text(height=30)

        span = (-FIELD_DEGREES, FIELD_DEGREES)
        field = new_chart(
            "right of fixation (°)",
            "up (°)",
            title="Seen, and decoded (red)",
            tools="",
            x_range=span,
            y_range=span,
            width=290,
            height=290,
            sizing_mode="fixed",
        )
        colours = LinearColorMapper(_SCREEN_COLOURS, low=-0.5, high=len(_SCREEN_COLOURS) - 0.5)
        self.screen = ColumnDataSource({"image": [np.zeros(_X.shape, np.uint8)]})
        extent = {"x": span[0], "y": span[0], "dw": 2 * span[1], "dh": 2 * span[1]}
        field.image(source=self.screen, color_mapper=colours, **extent)
        field.scatter([0], [0], marker="cross", size=10, color=INK)

        self.bars = ColumnDataSource({"x": [], "r": [], "width": [], "colour": []})
        self.correlation_chart = new_chart(
            "template", "correlation", title="Correlations", height=290, y_range=(-1, 1), tools=""
        )
        self.correlation_chart.vbar("x", "width", "r", source=self.bars, color="colour")
        self.threshold_line = Span(
            location=0, dimension="width", line_color=INK, line_dash="dashed"
        )
        self.correlation_chart.add_layout(self.threshold_line)

        self.time_series = ColumnDataSource({"time": [], "truth": [], "decoded": []})
        self.timeline = new_chart("time (s)", "", height=230, x_range=Range1d(0, 1))
        self.timeline.step("time", "truth", source=self.time_series, color=MUTED, mode="after")
        self.timeline.scatter("time", "decoded", source=self.time_series, color=RED, size=3)
        self.cursor = Span(location=0, dimension="height", line_color=INK, line_dash="dashed")
        self.timeline.add_layout(self.cursor)
        frame = row(field, self.view, pn.Column(self.correlation_chart, width=290))
        self._layout = column(self.caption, frame, self._holder, self.timeline)

    def __panel__(self) -> pn.Column:
        return self._layout

    def load_run(self, task: str, run: decoding.Run, decoded: xr.Dataset) -> None:
        """Load a run of one of the simulator's tasks."""
        self._task, self._frames, self._decoded = task, run.frames, decoded
        self._scale = Scale.of(run.frames)
        self._rows, is_sweep = label_rows(decoded), "error" in decoded
        self._true_labels = decoded["truth" if is_sweep else "stimulus"].values
        if len(run.frames) != self._length:
            self._replace_player(len(run.frames))
        heights = {
            name: [self._rows.get(label, np.nan) for label in labels]
            for name, labels in (
                ("truth", self._true_labels),
                ("decoded", decoded["decoded"].values),
            )
        }
        self.time_series.data = {"time": decoded["time"].values, **heights}
        self.timeline.x_range.end = decoded["time"].values[-1]
        ticks = dict(list(self._rows.items())[:: max(1, len(self._rows) // 4)])
        for axis in (self.timeline.yaxis, self.correlation_chart.xaxis):
            axis.ticker = FixedTicker(ticks=list(ticks.values()))
            axis.major_label_overrides = {int(height): name for name, height in ticks.items()}
        position_label = {"wedges": "angle (°)", "rings": "ring"}.get(task, "side")
        self.timeline.yaxis.axis_label, self.correlation_chart.xaxis.axis_label = (
            position_label,
            f"template's {position_label}",
        )
        self.threshold_line.update(location=decoded.threshold, visible=decoded.threshold > -1)
        scored = decoded.isel(time=decoded["truth"] != "")
        if is_sweep:
            score = f"Mean error {scored['error'].mean().item():.3g}{_UNITS[task]}"
            self.timeline.title.text = f"Seen one lag earlier (grey) and decoded (red). {score}."
        else:
            score = f"{(scored['decoded'] == scored['truth']).mean().item():.0%} of trials right"
            self.timeline.title.text = f"Seen (grey) and decoded (red). {score}."

    def draw_frame(self) -> None:
        """Show the player's frame."""
        current = self._decoded.isel(time=self._get_frame_index())
        label, screen, truth = (
            str(current[name].item()) for name in ("decoded", "stimulus", "truth")
        )
        stimulus = truth if "error" in current else screen
        stimulus_mask, decoded_mask = (
            decoding.aperture(self._task, name, _X, _Y) for name in (stimulus, label)
        )
        self.screen.data = {
            "image": [(stimulus_mask * (1 + _CHEQUERS) + 3 * decoded_mask).astype(np.uint8)]
        }
        self.view.show(self._frames[self._get_frame_index()], scale=self._scale)
        names = current["condition"].values
        x = np.array([self._rows[name] for name in names])
        self.bars.data = {
            "x": x,
            "r": current["correlation"].values,
            "width": np.full(len(x), 0.8 * np.diff(x).min()),
            "colour": [RED if name == label else ACCENT for name in names],
        }
        self.cursor.location = current["time"].item()
        unit = "°" * (self._task == "wedges")
        stimulus, label = (
            name + unit if name not in ("", "rest") else name for name in (stimulus, label)
        )
        text = f"At {self.cursor.location:g} s. "
        text += f"Seen{' one lag earlier' * ('error' in current)}: {stimulus or 'nothing'}. "
        text += f"Decoded: {label}." if label else f"Not decoded: {current['flag'].item()}."
        self.caption.set(markup.paragraph(text, "frame"))

    def _replace_player(self, length: int) -> None:
        """Replace the player, since Panel's does not redraw its slider when ``end`` changes."""
        self._length = length
        player = pn.widgets.Player(
            start=0,
            end=length - 1,
            value=self._get_frame_index(),
            interval=250,
            loop_policy="loop",
            show_loop_controls=False,
            visible_buttons=["first", "previous", "pause", "play", "next"],
            sizing_mode="stretch_width",
            width=None,
            height=70,
        )
        player.link(self, value="frame")
        self._holder[:] = [player]

    def _get_frame_index(self) -> int:
        return min(self.frame, self._length - 1)
