"""The charts of the ``meg`` dashboard."""

from dataclasses import replace

import numpy as np
import xarray as xr
from bokeh.models import FactorRange

from dotkit_widgets.dashboards.meg.computation import ROLES, STAGES, Analysis
from dotkit_widgets.figures import meg as figures
from dotkit_widgets.parts.charts import new_chart
from dotkit_widgets.parts.heat_map import HeatMap
from dotkit_widgets.parts.layout import column
from dotkit_widgets.style import ACCENT, AMBER, INK


class StageCharts:
    """One stage's variance fractions above its divergence matrix."""

    def __init__(self, name: str) -> None:
        self.name = name
        fraction_chart = new_chart(
            "", "share of the variance", title=name, x_range=FactorRange(*ROLES), y_range=(0, 1.25)
        )
        fraction_chart.yaxis.ticker = [0, 0.25, 0.5, 0.75, 1]
        self.bars = fraction_chart.vbar(
            [], top=[], width=0.7, color=ACCENT, legend_label="median"
        ).data_source
        self.spans = fraction_chart.segment(
            [], [], [], [], color=INK, width=2, legend_label="95% interval"
        ).data_source
        self.truth = fraction_chart.scatter(
            [], [], marker="diamond", size=14, color=AMBER, legend_label="ground truth"
        ).data_source
        self.truth_legend_item = fraction_chart.legend.items[-1]
        fraction_chart.legend.update(
            orientation="horizontal", border_line_color=None, padding=0, margin=0
        )

        self.heat_map = HeatMap(
            "visits, by subject", "", scale="log", label="symmetrised KL (nat)", height=320
        )
        self.matrix = self.heat_map.chart
        self.matrix.x_range.range_padding = self.matrix.y_range.range_padding = 0
        self.matrix.y_range.flipped = True
        self.column = column(fraction_chart, self.matrix)

    def show(self, analysis: Analysis) -> None:
        self.column.visible = self.name in analysis.fits
        if not self.column.visible:
            return
        fit, roles = analysis.fits[self.name], list(ROLES)
        low, high = fit["share_interval"].values.T
        self.bars.data = {"x": roles, "top": fit["share"].values}
        self.spans.data = {"x0": roles, "x1": roles, "y0": low, "y1": high}
        truth = analysis.truth
        true_fractions = (
            []
            if truth is None
            else (truth if self.name == STAGES[0] else replace(truth, site=0)).shares
        )
        self.truth_legend_item.visible = truth is not None
        self.truth.data = {"x": roles[: len(true_fractions)], "y": true_fractions}
        self.matrix.visible = self.name in analysis.divergences
        if self.matrix.visible:
            self._show_divergences(analysis.divergences[self.name])

    def _show_divergences(self, divergences: xr.Dataset) -> None:
        limits = figures.DIVERGENCE_RANGE
        self.heat_map.show(divergences["divergence"].values.clip(*limits), (0, 1), (0, 1), limits)
        self.matrix.title.text = (
            f"Divergence between visits; chance gives {divergences['baseline'].median().item():.2f}"
        )
        subjects, starts, counts = np.unique(
            divergences["subject"], return_index=True, return_counts=True
        )
        step = 1 + len(subjects) // 12
        midpoints = ((starts + counts / 2) / counts.sum())[::step].tolist()
        labels = dict(zip(midpoints, subjects[::step].tolist(), strict=True))
        self.matrix.axis.ticker, self.matrix.axis.major_label_overrides = midpoints, labels
