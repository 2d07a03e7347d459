"""The ``depth-weighting`` dashboard: controls and computation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import panel as pn
import xarray as xr

from dotkit import validation
from dotkit.validation import Method
from dotkit_widgets import markup
from dotkit_widgets.dashboards.simulation_base import (
    SimulationDashboard,
    find_central_seed,
    get_simulation_setup,
    simulate_generator,
)
from dotkit_widgets.figures import validation as figures
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.layout import column
from dotkit_widgets.style import ACCENT, AMBER

_SEED_COUNTS = {"superficial": 8, "middle": 8, "deep": 6}
_EXPONENTS = (0, 0.1, 0.3, 0.5, 0.7, 0.9)
ONE_GENERATOR, TRENDS, SWEEP = "One generator", "Depth and size", "Exponent"


@dataclass(frozen=True, eq=False)
class Result:
    appraisals: dict[str, xr.Dataset]
    tab: str
    draw: Callable[[], Canvas] | None = None
    page: str = ""


@lru_cache(maxsize=16)
def _appraise_method(case: tuple[int, int, float], method: Method, **options: Any) -> xr.Dataset:
    return validation.appraise(get_simulation_setup(), simulate_generator(*case), method, **options)


@lru_cache(maxsize=64)
def _run_study(methods: tuple[Method, ...], snr: float, by_size: bool = False) -> xr.Dataset:
    seeds = validation.seeds(get_simulation_setup(), _SEED_COUNTS)
    if by_size:
        shallow = seeds[seeds["layer"] == "superficial"]
        return validation.study(get_simulation_setup(), methods, seeds=shallow, snrs=[snr], jobs=1)
    return validation.study(
        get_simulation_setup(), methods, seeds=seeds, extents=[5], snrs=[snr], jobs=1
    )


def _plot_trends(methods: tuple[Method, ...], snr: float) -> Canvas:
    def merge_studies(by_size: bool) -> xr.Dataset:
        # One study for each method, so that a slider recomputes only its own method.
        studies = [_run_study((method,), snr, by_size) for method in methods]
        return xr.merge(studies, join="outer", compat="no_conflicts")

    return figures.trends(merge_studies(by_size=False), merge_studies(by_size=True))


def _plot_sweep(methods: tuple[Method, ...], snr: float) -> Canvas:
    return figures.exponent_sweep(_run_study(methods, snr))


@lru_cache(maxsize=16)
def _render_figure(
    draw: Callable[..., Canvas], methods: tuple[Method, ...], snr: float, tab: str
) -> str:
    return markup.image(draw(methods, snr).png(), tab)


class App(SimulationDashboard):
    result: Result

    def __init__(self) -> None:
        super().__init__()

        def create_exponent_slider(label: str, value: float) -> pn.widgets.FloatSlider:
            return pn.widgets.FloatSlider(label=label, value=value, start=0, end=1, step=0.05)

        self.layer = pn.widgets.Select(label="Depth", options=list(_SEED_COUNTS), value="middle")
        self.published = pn.widgets.Checkbox(label="As published: no floors", value=True)
        self.omega = create_exponent_slider("Depth exponent ω", 0.3)
        self.automatic = pn.widgets.Checkbox(label="Take λ from the L-curve", value=True)
        self.log_lambda = pn.widgets.FloatSlider(
            label="log₁₀ λ", value=-1.5, start=-4, end=1, step=0.1
        )
        self.log_lambda.param.watch(lambda _: self.automatic.param.update(value=False), "value")
        self.omega1 = create_exponent_slider("Prior's exponent ω1", 0.3)
        self.omega2 = create_exponent_slider("Energy's exponent ω2", 0.3)

        self.chart = new_chart("normalised misfit", "normalised solution norm")
        self.curve = self.chart.line([], [], color=ACCENT, width=2).data_source
        self.point = self.chart.scatter([], [], color=AMBER, size=11).data_source
        self.arrange(
            sidebar={
                "Generator": [self.layer, self.extent, self.snr],
                "Minimum norm": [self.omega, self.automatic, self.log_lambda],
                "MEM": [self.omega1, self.omega2],
                "Both methods": [self.published],
                "View": self.view.controls(),
            },
            main={ONE_GENERATOR: column(self.view, self.metrics, self.chart)}
            | {tab: self.pages[tab] for tab in (TRENDS, SWEEP)},
        )

    def compute(
        self,
        layer: str,
        extent: int,
        snr: float,
        published: bool,
        omega: float,
        automatic: bool,
        log_lambda: float,
        omega1: float,
        omega2: float,
        tab: str,
    ) -> Result:
        minimum_norm = Method("minimum_norm_original" if published else "minimum_norm", (omega,))
        mem = Method("mem_original" if published else "mem_calibrated", (omega1, omega2))
        case = (find_central_seed(layer), extent, snr)
        options = {} if automatic else {"regularisation": 10**log_lambda}
        appraisals = {
            "Minimum norm": _appraise_method(case, minimum_norm, **options),
            "MEM": _appraise_method(case, mem),
        }
        if tab == ONE_GENERATOR:
            return Result(appraisals, tab)
        if tab == TRENDS:
            draw, methods = _plot_trends, [minimum_norm, mem]
            note = "Each point is a generator; λ comes from its L-curve."
        else:
            draw, methods = (
                _plot_sweep,
                [Method(minimum_norm.name, (omega_value,)) for omega_value in _EXPONENTS],
            )
            note = f"Medians of {sum(_SEED_COUNTS.values())} generators, by their depth."
        page = _render_figure(draw, tuple(methods), snr, tab) + markup.paragraph(note, "muted")
        return Result(appraisals, tab, partial(draw, tuple(methods), snr), page)

    def figure(self) -> Canvas:
        return (self.result.draw or super().figure)()

    def redraw(self) -> None:
        super().redraw()
        self.pages.show(self.result.tab, self.result.page)
        image = self.result.appraisals["Minimum norm"].isel(wavelength=-1)
        regularisation, candidates = (
            image["regularisation"].item(),
            image["candidate_regularisation"].values,
        )
        self.curve.data = {"x": image["misfit"].values, "y": image["size"].values}
        self.point.data = {
            axis: [np.interp(np.log(regularisation), np.log(candidates), values, np.nan, np.nan)]
            for axis, values in self.curve.data.items()
        }
        self.chart.title.text = (
            f"Minimum norm's L-curve at {image['wavelength'].item():g} nm: λ = {regularisation:.2g}"
        )
