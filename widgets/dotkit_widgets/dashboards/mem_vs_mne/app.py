"""The ``mem-vs-mne`` dashboard: controls and computation."""

from dataclasses import dataclass

import numpy as np
import panel as pn
import xarray as xr
from bokeh.models import ColumnDataSource

from dotkit import validation
from dotkit.core.xarray_utils import set_metadata
from dotkit.validation import Method
from dotkit.validation.source_patches import Shape
from dotkit_widgets import markup
from dotkit_widgets.dashboards.simulation_base import (
    METHOD_LABELS,
    SimulationDashboard,
    find_central_seed,
    get_simulation_setup,
    simulate_generator,
)
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.layout import Text, column
from dotkit_widgets.style import ACCENT, AMBER, INK, Scale

_VARIANTS = {
    "dotkit's defaults": (Method("minimum_norm"), Method("mem")),
    "As published": (Method("minimum_norm_original"), Method("mem_original")),
    "Published MEM, calibrated": (Method("minimum_norm"), Method("mem_calibrated")),
}
_PARCEL_EXPLANATION = (
    "MEM models each parcel as active or inactive. The published MEM uses one parcellation of the "
    "field of view. The default averages over many parcellations, of which one is shown."
)
_COLOURS = {"Truth": INK, "Minimum norm": ACCENT, "MEM": AMBER}


@dataclass(frozen=True, eq=False)
class Result:
    appraisals: dict[str, xr.Dataset]


class App(SimulationDashboard):
    result: Result

    def __init__(self) -> None:
        super().__init__()
        self.view.vertex = find_central_seed("superficial")
        self.shape = pn.widgets.RadioButtonGroup(options=["disc", "irregular"])
        self.seed = pn.widgets.IntSlider(label="Noise seed", value=0, start=0, end=20)
        self.mismatch = pn.widgets.Checkbox(label="Mismatched forward model")
        self.variant = pn.widgets.Select(label="Variant", options=list(_VARIANTS))

        self.parcel_view = self.create_cortex_view(["Parcels", "Probability at the peak"])
        self.view.param.watch(
            lambda event: self.parcel_view.param.update({event.name: event.new}),
            ["shape", "optodes"],
        )
        self.parcel_view.threshold = 0.01
        self.time_series = ColumnDataSource({name: [] for name in ("time", *_COLOURS)})
        chart = new_chart("time from onset (s)", "HbO (µM)", title="Mean over the generator")
        for name, colour in _COLOURS.items():
            chart.line(
                "time", name, source=self.time_series, color=colour, width=2, legend_label=name
            )
        chart.legend.update(border_line_color=None)
        self.arrange(
            inputs={"vertex": self.view.param.vertex},
            sidebar={
                "Generator": [self.extent, self.shape],
                "Data": [self.snr, self.seed, self.mismatch],
                "Methods": [self.variant],
                "View": self.view.controls(),
            },
            main={
                "Images": column(self.view, self.metrics, chart),
                "Inside MEM": column(
                    self.parcel_view, Text(markup.paragraph(_PARCEL_EXPLANATION, "muted"))
                ),
            },
        )

    def compute(
        self,
        vertex: int,
        extent: int,
        snr: float,
        shape: Shape,
        seed: int,
        mismatch: bool,
        variant: str,
    ) -> Result:
        simulated = simulate_generator(vertex, extent, snr, shape, mismatch, seed)
        pairs = zip(METHOD_LABELS, _VARIANTS[variant], strict=True)
        return Result(
            {
                name: validation.appraise(get_simulation_setup(), simulated, method)
                for name, method in pairs
            }
        )

    def redraw(self) -> None:
        super().redraw()
        mem = self.result.appraisals["MEM"]
        truth = mem["truth"].sel(chromo="HbO")
        images = {
            name: appraisal["concentration"] for name, appraisal in self.result.appraisals.items()
        }
        active = truth.values.any(axis=1)
        self.time_series.data = {"time": mem["time"].values} | {
            name: image.sel(chromo="HbO").values[active].mean(axis=0)
            for name, image in {"Truth": mem["truth"], **images}.items()
        }
        mem = mem.isel(wavelength=-1, time=truth.values.sum(axis=0).argmax())
        # Steps of the golden ratio give neighbouring parcels colours far apart.
        colours = (0.15 + 0.85 * ((mem["parcel"] + 1) * (np.sqrt(5) - 1) / 2 % 1)).where(
            mem["parcel"] >= 0
        )
        self.parcel_view.show(
            set_metadata(colours, "parcel", units="1"),
            mem["probability"],
            scale=[Scale(0, 1, "one colour a parcel"), Scale(0, 1, "probability of being active")],
        )
