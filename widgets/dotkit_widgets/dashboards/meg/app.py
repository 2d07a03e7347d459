"""The ``meg`` dashboard: controls and computation."""

from dataclasses import dataclass, replace

import pandas as pd
import panel as pn
import xarray as xr

from dotkit import meg
from dotkit_widgets import markup
from dotkit_widgets.dashboards.meg import computation as computation
from dotkit_widgets.dashboards.meg.charts import StageCharts
from dotkit_widgets.dashboards.meg.computation import FEATURE, ROLES, STAGES, Analysis
from dotkit_widgets.figures import meg as figures
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.data_sources import Source
from dotkit_widgets.parts.file_chooser import FileChooser
from dotkit_widgets.parts.layout import Text, column, row
from dotkit_widgets.parts.worker import cache_stage

COMPONENTS, HISTOGRAMS, FIELDS = "Shares and divergences", "Histograms", "Fields and time courses"


@dataclass(frozen=True, eq=False)
class Result:
    analysis: Analysis
    tab: str
    page: str


class App(Dashboard):
    """``table`` is a DataFrame to start with, and ``value`` its column of measurements."""

    result: Result

    def __init__(self, table: pd.DataFrame | None = None, value: str = "value") -> None:
        super().__init__()
        self._analyse_simulation, self._analyse_source = (
            cache_stage(computation.analyse_simulation),
            cache_stage(computation.analyse_source),
        )
        self._render_fields = cache_stage(computation.render_fields)
        self.source = FileChooser("Table", ("*.csv", "*.tsv", "*.txt", "*.xlsx"), table)
        self.value = pn.widgets.TextInput(label="Column of values", value=value)
        self.where = pn.widgets.TextInput(
            label="Rows to use", placeholder="such as deflection=N20m"
        )
        self.variances = {
            name: pn.widgets.FloatSlider(
                label=f"Between {name}s (nAm²)",
                value=getattr(meg.PLANTED[FEATURE], name),
                start=float(name == "trial"),
                end=50,
                step=1,
            )
            for name in ROLES
        }
        self.seed = pn.widgets.IntSlider(label="Random draw of the study", value=0, start=0, end=20)
        self.stages = [StageCharts(name) for name in STAGES]
        self.sites = Text()
        hint = Text(
            markup.paragraph("A file also needs the columns site, subject and visit.", "muted")
        )
        self.arrange(
            inputs=self.variances,
            sidebar={
                "Data": [self.source, self.value, self.where, hint],
                "Simulated variance in P35m": [*self.variances.values(), self.seed],
            },
            main={COMPONENTS: column(row(*(stage.column for stage in self.stages)), self.sites)}
            | {tab: self.pages[tab] for tab in (HISTOGRAMS, FIELDS)},
        )

    def compute(
        self,
        source: Source,
        value: str,
        where: str,
        site: float,
        subject: float,
        visit: float,
        trial: float,
        seed: int,
        tab: str,
    ) -> Result:
        truth = replace(meg.PLANTED[FEATURE], site=site, subject=subject, visit=visit, trial=trial)
        analysis = (
            self._analyse_source(source, value.strip(), where)
            if source
            else self._analyse_simulation(truth, seed)
        )
        page = ""
        if tab == HISTOGRAMS:
            histograms = (
                figures.histograms(item, analysis.label, title=name, simulated=analysis.simulated)
                for name, item in analysis.divergences.items()
            )
            page = markup.join(markup.image(item.png(), "Histograms") for item in histograms)
            page = page or analysis.sites
        elif tab == FIELDS:
            page = "A table holds no fields." if source else self._render_fields(truth, seed)
        return Result(analysis, tab, page)

    def show(self) -> None:
        self.simulated, is_example = (
            self.result.analysis.simulated,
            self.result.analysis.truth is not None,
        )
        for widget in (*self.variances.values(), self.seed):
            widget.disabled = not is_example

    def redraw(self) -> None:
        for stage in self.stages:
            stage.show(self.result.analysis)
        self.sites.set(self.result.analysis.sites)
        self.pages.show(self.result.tab, self.result.page)

    def dataset(self) -> xr.Dataset:
        analysis = self.result.analysis
        stages = [
            fit.assign(analysis.divergences[name][["divergence", "baseline"]])
            if analysis.divergences
            else fit
            for name, fit in analysis.fits.items()
        ]
        combined = xr.concat(stages, xr.Variable("stage", list(analysis.fits)))
        return combined.assign_attrs(simulated=self.simulated, value=analysis.label)

    def figure(self) -> Canvas:
        return figures.shares(self.result.analysis.fits, simulated=self.simulated)
