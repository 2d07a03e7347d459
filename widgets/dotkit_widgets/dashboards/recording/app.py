"""The ``recording`` dashboard: controls and computation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import panel as pn
import xarray as xr
from bokeh.models import ColumnDataSource, Span
from markupsafe import Markup

from dotkit import fnirs, geometry, workflow
from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice
from dotkit.fnirs.quality.metrics import prepare_quality_evaluation
from dotkit.inverse.registry import INVERSE_METHODS, MethodName
from dotkit.workflow import AnalysisConfig
from dotkit_widgets import figures, markup
from dotkit_widgets import html_summaries as summaries
from dotkit_widgets.dashboards.recording import computation, tabs
from dotkit_widgets.dashboards.recording.motion_chart import MotionChart
from dotkit_widgets.dashboards.recording.options import ANALYSIS_FIELDS, READING_FIELDS
from dotkit_widgets.drawing.surface_views import choose_view_direction
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.cortex_view import CortexView
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.data_sources import LocalFile, Source, Upload
from dotkit_widgets.parts.file_chooser import FileChooser
from dotkit_widgets.parts.layout import WIDE, Text, column
from dotkit_widgets.parts.option_fields import OptionFields, Options, parse_options
from dotkit_widgets.parts.worker import cache_stage
from dotkit_widgets.style import CHROMO, INK, Scale

CORTEX, CHANNELS, MOTION, GLM = "Cortex", "Channels", "Motion", "GLM"
REGISTRATION, PYTHON = "Registration", "Python"
_RECORDING_PATTERNS = ("*.snirf", "*.nirs", "*.hdr", "*.csv", "*.txt")
_EVENT_PATTERNS = ("*.tsv", "*.csv", "*.xlsx", "*.xls", "*.ods")
_NO_COMPLETE_TRIAL = "No trial of this type was recorded completely."


@dataclass(frozen=True, eq=False)
class Imaging:
    """The image and the registered probe, or else the ``reason`` why there are none."""

    image: xr.Dataset | None = None
    probe: geometry.Probe | None = None
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Result:
    """The analysis of ``recording`` under ``config``. Stages that few tabs need are lazy."""

    recording: fnirs.Recording
    config: AnalysisConfig
    get_quality: Callable[[], xr.Dataset]
    get_fit: Callable[[], xr.Dataset]
    imaging: Imaging
    tab: str
    page: str


class App(Dashboard):
    """``recording`` is a `dotkit.fnirs.Recording` to start with, in place of the example."""

    result: Result

    def __init__(
        self, recording: fnirs.Recording | None = None, method: MethodName = "mem"
    ) -> None:
        super().__init__()
        # Each stage is cached on the settings that affect it, so a control repeats only later ones.
        self._read = cache_stage(computation.read_recording)
        self._get_evaluator, self._evaluate = (
            cache_stage(prepare_quality_evaluation),
            cache_stage(self._compute_quality),
        )
        self._fit = cache_stage(
            lambda recording, config: workflow.channel_glm(recording, config=config)
        )
        self._prepare = cache_stage(
            lambda recording, config: workflow.prepare(recording, config=config)
        )
        self._reconstruct = cache_stage(self._compute_imaging, len(workflow.METHODS))
        self._render_channels, self._render_glm = (
            cache_stage(self._draw_channels),
            cache_stage(self._draw_glm),
        )
        self._render_registration = cache_stage(tabs.render_registration)
        self._recording: fnirs.Recording | None = None
        self._imaged_recording: fnirs.Recording | None = None

        self.source = FileChooser("File", _RECORDING_PATTERNS, recording)
        self.events = FileChooser("Events", _EVENT_PATTERNS, default="The file's own")
        self.reading = OptionFields("Reading options", READING_FIELDS)
        self.analysis = OptionFields("Analysis options", ANALYSIS_FIELDS)
        self.max_variation = pn.widgets.FloatSlider(
            label="Reject variation above", value=0.08, start=0.01, end=0.5, step=0.01, format="0%"
        )
        self.min_coupling = pn.widgets.FloatSlider(
            label="Reject coupling below", value=0, start=0, end=0.95, step=0.05
        )
        corrections = {
            "No correction": "none",
            "TDDR": "tddr",
            "Spline": "spline",
            "Wavelet": "wavelet",
        }
        self.motion = pn.widgets.Select(label="Motion correction", options=corrections)
        regressors = {"Their mean": "mean", "The nearest": "nearest"}
        self.short_channels = pn.widgets.Select(
            label="Regress out short channels", options=regressors
        )
        bases = {"Canonical": "canonical", "With derivative": "derivative", "FIR": "fir"}
        self.basis = pn.widgets.Select(label="Shape of the response", options=bases, width=220)
        self.duration = pn.widgets.FloatInput(
            label="Duration (s); 0 is automatic", width=220, value=0, start=0, end=600, step=1
        )
        require_choice("method", method, workflow.METHODS)
        methods = {method.label: name for name, method in INVERSE_METHODS.items()}
        self.method = pn.widgets.Select(label="Method", options=methods, value=method)
        self.trial_type = pn.widgets.Select(label="Trial type")
        self.time = pn.widgets.FloatSlider(
            label="Time from onset (s)", start=-8, end=22, format="0.0", **WIDE
        )
        self.view = CortexView(geometry.atlas().cortex, list(CHROMO))
        self.no_image, self.traces = Text(), MotionChart()

        self.time_series = ColumnDataSource({name: [] for name in ("time", *CHROMO)})
        self.chart = new_chart("time from onset (s)", "concentration (µM)", y_range=(-1, 1))
        for name, colour in CHROMO.items():
            self.chart.line(
                "time", name, source=self.time_series, color=colour, width=2, legend_label=name
            )
        self.chart.legend.update(location="top_left", border_line_color=None)
        self.chart.x_range.range_padding = 0
        self.cursor = Span(location=0, dimension="height", line_color=INK, line_dash="dashed")
        self.chart.add_layout(self.cursor)

        self.cortex = column(self.view, self.time, self.chart)
        self.download(
            "Save GLM (CSV)",
            "-glm.csv",
            lambda path: fnirs.write_table(self.result.get_fit(), path),
        )
        self.save_config = self.download(
            "Save configuration (JSON)",
            "-config.json",
            lambda path: workflow.write_config(self.result.config, path),
        )
        self.arrange(
            views=[self.trial_type, self.time, self.view.param.vertex, self.traces.channel],
            sidebar={
                "Recording": [self.source, self.events, self.reading, self.trial_type],
                "Preprocessing": [
                    self.max_variation,
                    self.min_coupling,
                    self.motion,
                    self.short_channels,
                    self.analysis,
                ],
                "Image": [self.method, *self.view.controls()],
            },
            main={
                CORTEX: column(self.no_image, self.cortex),
                CHANNELS: self.pages[CHANNELS],
                MOTION: self.traces,
                GLM: column(pn.Row(self.basis, self.duration), self.pages[GLM]),
                REGISTRATION: self.pages[REGISTRATION],
                PYTHON: self.pages[PYTHON],
            },
        )

    def compute(
        self,
        source: Source,
        events: Source,
        reading: Options,
        analysis: Options,
        max_variation: float,
        min_coupling: float,
        motion: str,
        short_channels: str,
        basis: Any,
        duration: float | None,
        method: MethodName,
        trial_type: str | None,
        tab: str,
    ) -> Result:
        read_options: Any = dict(parse_options(READING_FIELDS, reading))
        read_options |= {"events": events.name} if events else {}
        recording = self._read(source, events, read_options)
        options: dict[str, Any] = {
            "max_variation": round(max_variation, 6),
            "min_coupling": round(min_coupling, 6) or None,
            "motion": None if motion == "none" else motion,
            "short_channels": short_channels,
            **dict(parse_options(ANALYSIS_FIELDS, analysis)),
        }
        config = AnalysisConfig(
            reading=read_options if isinstance(source, LocalFile | Upload) else {},
            method=method,
            glm={"basis": basis, "duration": duration or None},
        ).update(**options)
        limits = computation.get_quality_limits(config)
        get_quality = partial(self._evaluate, recording, limits)
        glm_config = AnalysisConfig(preprocessing=config.preprocessing, glm=config.glm)
        get_fit = partial(self._fit, recording, glm_config)
        imaging = self._reconstruct(recording, replace(config, glm={}))
        if tab == MOTION or imaging.image is None:
            get_quality()  # Fills the cache, so that the event loop does not compute it.
        page = ""
        try:
            if tab == CHANNELS:
                page = self._render_channels(recording, limits, config.preprocessing.max_variation)
            elif tab == GLM:
                names = _get_trial_types(recording)  # The control may hold another recording's.
                selected = trial_type if trial_type in names else next(iter(names), None)
                page = self._render_glm(recording, glm_config, selected)
            elif tab == REGISTRATION:
                page = self._render_registration(recording)
            elif tab == PYTHON:
                has_fit = False
                with suppress(InputError):
                    has_fit = get_fit() is not None
                page = tabs.render_script(
                    computation.format_script(
                        source, config, has_fit=has_fit, has_image=imaging.image is not None
                    )
                )
        except InputError as error:  # It concerns this tab only.
            page = self._format_note(error)
        return Result(recording, config, get_quality, get_fit, imaging, tab, page)

    def _compute_quality(self, recording: fnirs.Recording, limits: dict[str, Any]) -> xr.Dataset:
        return self._get_evaluator(recording)(**limits)

    def _compute_imaging(self, recording: fnirs.Recording, config: AnalysisConfig) -> Imaging:
        try:
            prepared = self._prepare(recording, replace(config, method="mem"))
            return Imaging(workflow.reconstruct(replace(prepared, config=config)), prepared.probe)
        except InputError as error:  # The channel-space tabs work without an image.
            return Imaging(reason=str(error))

    def _format_note(self, cause: object) -> Markup:
        return markup.paragraph(self.translate_for_dashboard(str(cause)), "note")

    def _draw_channels(
        self, recording: fnirs.Recording, limits: dict[str, Any], max_variation: float
    ) -> str:
        return tabs.render_channels(recording, self._evaluate(recording, limits), max_variation)

    def _draw_glm(self, recording: fnirs.Recording, config: AnalysisConfig, trial_type: str) -> str:
        return tabs.render_glm(recording, self._fit(recording, config), trial_type)

    def show(self) -> None:
        result, imaging = self.result, self.result.imaging
        recording, image = result.recording, imaging.image
        self.simulated = recording.simulated
        self.pages.show(result.tab, result.page)
        self.cortex.visible = image is not None
        self.no_image.set(self._format_note(imaging.reason) if image is None else "")
        if result.tab == MOTION:
            self.traces.set_channels(recording, result.get_quality())
        if self._recording is not recording:
            self._recording = recording
            names = _get_trial_types(recording)
            self.trial_type.param.update(options=names, value=next(iter(names), None))
            if image is None and self.tab == CORTEX:
                self.tab = CHANNELS
        if image is None:
            return
        self._get_response = cache(partial(_select_response, image))
        times = image.time.values
        self.time.param.update(
            start=times[0],
            end=times[-1],
            step=np.ptp(times) / max(1, len(times) - 1),
            value=float(np.clip(self.time.value, times[0], times[-1])),
        )
        if self._imaged_recording is recording:
            return  # Keep the selected time and vertex, so that methods can be compared there.
        self._imaged_recording = recording
        peak = workflow.peaks(image).reset_index().iloc[0]
        self.trial_type.value, self.time.value = peak.trial_type, peak.time
        self.view.param.update(probe=imaging.probe, vertex=int(peak.vertex))
        surface = self.view.surface
        self.view.look_from(choose_view_direction(surface, surface.vertices[peak.vertex]))

    def redraw(self) -> None:
        result, trial_type = self.result, self.trial_type.value
        if result.tab == MOTION:
            self.traces.draw_channel(result.recording, result.config.preprocessing.motion)
        if (image := result.imaging.image) is not None:
            self.cortex.visible = is_imaged = trial_type in image.indexes["trial_type"]
            self.no_image.set("" if is_imaged else self._format_note(_NO_COMPLETE_TRIAL))
            if is_imaged:
                self._draw_cortex(trial_type)

    def _draw_cortex(self, trial_type: str) -> None:
        response, scales = self._get_response(trial_type)
        frame = response.sel(time=self.time.value, method="nearest")
        self.view.show(*(frame.sel(chromo=name) for name in CHROMO), scale=scales)
        self.cursor.location = frame.time.item()

        vertex = self.view.vertex
        is_in_view = vertex in response.indexes["vertex"]
        time_series = (
            response.sel(vertex=vertex) if is_in_view else response.isel(vertex=0) * np.nan
        )
        columns = {name: time_series.sel(chromo=name).values for name in CHROMO}
        self.time_series.data = {"time": response.time.values, **columns}
        # One range for all vertices, so that amplitudes are comparable.
        limit = 1.05 * max(scale.high for scale in scales)
        self.chart.y_range.update(start=-limit, end=limit)
        position = summaries.format_position(self.view.surface.vertices[vertex])
        hint = (
            "Click the cortex for another." if is_in_view else "No light from the probe reaches it."
        )
        self.chart.title.text = f"Vertex {vertex} at {position}. {hint}"

    def dataset(self) -> xr.Dataset:
        """Return the image, or else the GLM, or else the channel quality."""
        dataset = self.result.imaging.image
        if dataset is None:
            try:
                dataset = self.result.get_fit()
            except InputError:
                return self.result.get_quality()
        # A cached stage holds only the settings that affect it.
        return dataset.assign_attrs(config=self.result.config.to_dict())

    def figure(self) -> Canvas:
        if (image := self.result.imaging.image) is None:
            return figures.contact_and_motion(self.result.get_quality(), simulated=self.simulated)
        if self.trial_type.value not in image.indexes["trial_type"]:
            raise InputError(_NO_COMPLETE_TRIAL)  # The view still holds another type's colours.
        method = INVERSE_METHODS[self.result.config.method].label
        title = f"{method}: “{self.trial_type.value}” at {self.cursor.location:.1f} s"
        return self.view.figure(title=title, simulated=self.simulated)


def _get_trial_types(recording: fnirs.Recording) -> list[str]:
    return sorted(set(recording.events["trial_type"]))


def _select_response(image: xr.Dataset, trial_type: str) -> tuple[xr.DataArray, list[Scale]]:
    """Return one trial type's concentration, and colour scales that span the whole epoch."""
    response = image["concentration"].sel(trial_type=trial_type)
    return response, [Scale.of(response.sel(chromo=name)) for name in CHROMO]
