"""The ``decoding`` dashboard: controls and computation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import panel as pn
import xarray as xr

from dotkit import decoding, geometry
from dotkit.core.validation import require_choice
from dotkit.decoding.simulation.stimuli import Task
from dotkit_widgets import markup
from dotkit_widgets.dashboards.decoding.playback import Playback
from dotkit_widgets.figures import decoding as figures
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.worker import cache_stage
from dotkit_widgets.style import format_axis_label

TASKS = {"36 wedges": "wedges", "Left, right or rest": "sides", "18 rings": "rings"}
ARRAYS: dict[str, Any] = {
    "High density, 13 mm": "24x28",
    "Grid, 20 mm": "20 mm",
    "Sparse grid, 30 mm": "30 mm",
}
# Two subjects, each with two sessions of two runs. The first run is the training run.
RUNS = list(product((1, 2), repeat=3))
TESTS = {"The same session": 1, "Another session": 3, "Another subject": 5}
PLAY, SCORES, DENSITY, QUALITY = "Play", "Scores", "Density", "Data quality"
_COLUMNS = {"auc": "AUC", "sd": "SD", "p_value": "p", "relation": "tested on the"}


@dataclass(frozen=True)
class Study:
    """The settings that determine the simulated runs."""

    task: Task
    simulator: decoding.Simulator
    weighted: bool
    causal: bool

    def get_runs(
        self, indices: Sequence[int], cached_runs: dict[int, decoding.Run]
    ) -> list[decoding.Run]:
        """Return the runs with these indices, simulating those not yet in ``cached_runs``."""
        if missing := [index for index in indices if index not in cached_runs]:
            pipeline = self.simulator.pipeline(weighted=self.weighted, causal=self.causal)
            for index in missing:
                cached_runs[index] = self.simulator.run(self.task, *RUNS[index], pipeline=pipeline)
        return [cached_runs[index] for index in indices]


@dataclass(frozen=True, eq=False)
class Result:
    """A decoded run, and the content of the open tab."""

    study: Study
    run: decoding.Run
    decoded: xr.Dataset
    tab: str
    dataset: xr.Dataset
    draw: Callable[[], Canvas]
    page: str = ""


class App(Dashboard):
    """``task`` is the initial task: "wedges", "sides" or "rings"."""

    result: Result

    def __init__(self, task: Task = "wedges") -> None:
        super().__init__()
        require_choice("task", task, TASKS.values())
        self._get_run_cache: Callable[[Study], dict] = cache_stage(lambda study: {}, len(ARRAYS))
        self.task = pn.widgets.Select(label="Task", options=TASKS, value=task)
        self.array = pn.widgets.Select(label="Array", options=ARRAYS)
        self.noise = pn.widgets.DiscreteSlider(
            label="Noise (× real level)", options=[0.1, 0.25, 0.5, 1, 1.5, 2], value=1
        )
        self.test = pn.widgets.Select(label="Test on", options=TESTS)
        self.weighted = pn.widgets.Checkbox(label="Weight by the noise at rest", value=True)
        self.causal = pn.widgets.Checkbox(label="Causal: use no later sample")
        self.lag = pn.widgets.IntSlider(label="Lag (s)", start=0, end=18)
        self.manual_threshold = pn.widgets.Checkbox(label="Choose the rest threshold myself")
        self.threshold = pn.widgets.FloatSlider(
            label="Rest threshold", start=-1, end=1, step=0.05, value=0.25, disabled=True
        )
        self.manual_threshold.param.watch(
            lambda e: self.threshold.param.update(disabled=not e.new), "value"
        )
        self.task.param.watch(self._reset_lag, "value")
        self._reset_lag()

        self.playback = Playback(geometry.atlas().cortex)
        self.arrange(
            views=[self.playback.param.frame],
            sidebar={
                "Simulation": [self.task, self.array, self.noise],
                "Decoder": [
                    self.test,
                    self.lag,
                    self.manual_threshold,
                    self.threshold,
                    self.weighted,
                    self.causal,
                ],
                "View": self.playback.view.controls(),
            },
            main={PLAY: self.playback}
            | {tab: self.pages[tab] for tab in (SCORES, DENSITY, QUALITY)},
        )

    def _reset_lag(self, *_: object) -> None:
        self.lag.value = int(decoding.DESIGNS[self.task.value].lag)

    def _get_runs(
        self, study: Study, indices: Sequence[int] = range(len(RUNS))
    ) -> list[decoding.Run]:
        return study.get_runs(indices, self._get_run_cache(study))

    def compute(
        self,
        task: Task,
        array: Any,
        noise: float,
        test: int,
        lag: int,
        manual_threshold: bool,
        threshold: float | None,
        weighted: bool,
        causal: bool,
        tab: str,
    ) -> Result:
        simulator = decoding.Simulator(array, noise)
        study = Study(task, simulator, weighted, causal)
        (train, test_run), design = (
            self._get_runs(study, (0, test)),
            decoding.DESIGNS[task].at_lag(lag),
        )
        threshold = threshold if manual_threshold else None
        decoded = decoding.decode(train, test_run, design, threshold=threshold)
        # Only the open tab is computed, so that the sliders stay quick.
        dataset, draw, footer = decoded, partial(figures.timeline, decoded), ""
        if tab == SCORES:
            runs = self._get_runs(study)
            dataset, curves = decoding.pairings(runs, design, threshold=threshold), None
            if design.cycle is None:
                curves = decoding.roc([decoding.decode(runs[0], run, design) for run in runs[1:4]])
                footer = markup.paragraph("The curves pool P1's three other runs.", "muted")
            draw = partial(figures.scores, dataset, curves)
            names = _COLUMNS | (
                {"error": format_axis_label(dataset["error"])} if "error" in dataset else {}
            )
            footer += markup.table(decoding.summary(dataset).rename(columns=names))
        elif tab == DENSITY:
            results = {}
            for label, array_name in ARRAYS.items():
                array_study = replace(study, simulator=replace(simulator, array=array_name))
                name = f"{label}: {len(array_study.simulator.probe.pairs)} channels"
                results[name] = decoding.pairings(
                    self._get_runs(array_study), design, threshold=threshold
                )
            dataset = xr.concat(list(results.values()), xr.DataArray(list(ARRAYS), dims="array"))
            draw = partial(figures.comparison, results, title="The same people under three arrays")
        elif tab == QUALITY:
            draw = partial(figures.data_quality, simulator.recording(task, *RUNS[test]))
        page = "" if tab == PLAY else markup.image(draw().png(), tab) + footer
        return Result(study, test_run, decoded, tab, dataset, draw, page)

    def show(self) -> None:
        result, self.simulated = self.result, True
        self.pages.show(result.tab, result.page)
        self.playback.load_run(result.study.task, result.run, result.decoded)
        self.playback.view.probe = result.study.simulator.probe

    def redraw(self) -> None:
        self.playback.draw_frame()

    def dataset(self) -> xr.Dataset:
        return self.result.dataset

    def figure(self) -> Canvas:
        return self.result.draw()
