"""The computation of the ``meg`` dashboard."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from dotkit import meg
from dotkit.core.exceptions import InputError
from dotkit.core.option_parsing import parse_labels
from dotkit.meg.mixed_model.input_table import read_observations
from dotkit_widgets import markup
from dotkit_widgets.figures import meg as figures
from dotkit_widgets.parts.data_sources import LocalFile, NotebookData, Upload

FEATURE = ("P35m", "size_nAm")
ROLES = ("site", "subject", "visit", "trial")
STAGES = ("As measured", "After site correction")
_SUBJECT, _PLOTTED_TRIAL_COUNT, _DRAW_COUNT = 3, 30, 2500


@dataclass(frozen=True, eq=False)
class Analysis:
    """``fits`` and ``divergences`` by stage. ``sites`` also says why any are missing."""

    fits: dict[str, xr.Dataset]
    divergences: dict[str, xr.Dataset]
    sites: str
    label: str
    truth: meg.Variances | None

    @property
    def simulated(self) -> bool:
        """Whether the table is the example, or is marked as simulated."""
        return self.truth is not None or bool(self.fits[STAGES[0]].attrs.get("simulated"))


def _analyse_table(table: pd.DataFrame, label: str, truth: meg.Variances | None) -> Analysis:
    tables = [table]
    try:
        effects = meg.site_effects(table)
        tables.append(meg.correct_sites(table, effects))
        frame = effects[["effect", "sd"]].to_dataframe().reset_index()
        sites = markup.table(frame.set_axis(["Site", f"Its bias in {label}", "SD"], axis=1))
    except InputError as error:
        sites = markup.paragraph(f"No correction: {error}", "note")
    stages = dict(zip(STAGES, tables, strict=False))
    fits = {
        name: meg.variance_components(stage_table, draws=_DRAW_COUNT)
        for name, stage_table in stages.items()
    }
    try:
        divergences = {
            name: meg.divergence(stage_table, permutations=9)
            for name, stage_table in stages.items()
        }
    except InputError as error:
        divergences, sites = {}, markup.paragraph(f"No divergences: {error}", "note") + sites
    return Analysis(fits, divergences, sites, label, truth)


def analyse_simulation(truth: meg.Variances, seed: int) -> Analysis:
    table = meg.simulate_table(truth, seed=seed)
    return _analyse_table(table, "P35m size (nAm)", truth)


def analyse_source(source: NotebookData | LocalFile | Upload, column: str, where: str) -> Analysis:
    labels = parse_labels(where, "“Rows to use”")
    read = partial(read_observations, value=column, factors=ROLES[:3], where=labels)
    rows = read(source.content) if isinstance(source, NotebookData) else source.read(read)
    return _analyse_table(rows.labels.assign(value=rows.values), column, None)


def render_fields(truth: meg.Variances, seed: int) -> str:
    options = {"planted": {FEATURE: truth}, "trials": _PLOTTED_TRIAL_COUNT, "seed": seed}
    visits = {key: meg.simulate_visit(*key, **options) for key in meg.VISITS if key[1] == _SUBJECT}  # type: ignore[arg-type]
    first: dict[str, Any] = {
        site: epochs.average() for (site, _, visit), epochs in visits.items() if visit == 1
    }
    maps = figures.field_maps(first, 0.036, simulated=True)
    time_series = figures.time_courses(meg.measure_study(visits)[1], [_SUBJECT], simulated=True)
    return markup.image(maps.png(), "Field maps") + markup.image(time_series.png(), "Time courses")
