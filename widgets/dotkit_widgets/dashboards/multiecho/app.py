"""The ``multiecho`` dashboard: controls and computation."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import panel as pn
import param
import xarray as xr

from dotkit import multiecho
from dotkit.core.cache import compute_fingerprint
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.io.csv_tables import write_table
from dotkit.core.io.netcdf import load
from dotkit.core.option_parsing import parse_count, parse_number, parse_numbers, parse_volumes
from dotkit.core.parallel import limit_blas_threads
from dotkit.multiecho.denoising.component_regression import REMOVALS
from dotkit.multiecho.io import bids
from dotkit.multiecho.selection.component_selection import MANUAL
from dotkit_widgets import figures, markup
from dotkit_widgets.dashboards.multiecho.charts import ComponentCharts, KappaRhoChart, QualityCharts
from dotkit_widgets.drawing import multiecho as drawing
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.browser_storage import BrowserStorage
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.data_sources import NotebookData, Source
from dotkit_widgets.parts.file_chooser import FileChooser
from dotkit_widgets.parts.layout import Text, column, row
from dotkit_widgets.parts.option_fields import Field, OptionFields, Options, parse_options
from dotkit_widgets.parts.worker import cache_stage

_AS_COMPUTED = "As computed"
_LEGEND_TEXT = (
    "Blue: accepted, and the R2* model. Orange: rejected, and the S0 model. Dashes: the elbows."
)
_READING_FIELDS = {
    "echo_times": Field("Echo times (s)", parse_numbers, "from the sidecars"),
    "repetition_time": Field("Repetition time (s)", parse_number, "from the sidecars"),
    "dummy_volumes": Field("Dummy volumes", parse_count, "detected"),
    "exclude": Field("Volumes to leave out", parse_volumes, "such as 17,40-42"),
    "independent_echoes": Field("Independent echoes", parse_count, "all"),
}
_OPTIONS_UNUSED = "The reading options apply to echo files only, and are not used."
# The manual labels of each run, by its digest and then by component.
Edits = dict[str, dict[str, str]]


@dataclass(frozen=True, eq=False)
class Result:
    digest: str
    run: xr.Dataset
    before: xr.Dataset
    after: xr.Dataset


@cache
def _get_example() -> xr.Dataset:
    return multiecho.denoise(multiecho.simulate().echoes)


def _read_or_denoise(options: dict[str, Any], path: Path) -> xr.Dataset:
    """Load a saved result, or denoise the run to which the echo ``path`` belongs."""
    if path.suffix == ".nc":
        saved = load(path)
        if not isinstance(saved, xr.Dataset) or not {"combined", "kappa"} <= set(saved):
            raise InputError(f"{path}: this is not a saved result of multiecho.denoise.")
        if options:
            emit_warning(_OPTIONS_UNUSED)
        return saved
    run = next((run for run in bids.find_runs(path.parent) if path in run), None)
    if run is None:
        raise InputError(f"{path}: this is not an echo. Choose any *_echo-<n>_*bold file of a run.")
    if any(echo_path.resolve().parent != path.parent for echo_path in run):
        raise InputError(f"{path}: another echo links out of its directory. Copy it there.")
    independent_echoes = options.pop("independent_echoes", None)
    return multiecho.denoise(multiecho.read(run, **options), independent_echoes=independent_echoes)


def _load_run(source: Source, texts: Options) -> tuple[xr.Dataset, xr.Dataset, str]:
    if texts and (source is None or isinstance(source, NotebookData)):
        emit_warning(_OPTIONS_UNUSED)
    options = dict(parse_options(_READING_FIELDS, texts))
    run = source.read(partial(_read_or_denoise, options)) if source else _get_example()
    # Manual labels are keyed by the components, independently of the file's name.
    digest = compute_fingerprint(run["mixing"].values, run["classification"].values.tolist())
    return run, multiecho.quality(run["combined"]), digest


class App(Dashboard):
    """``result`` is from `dotkit.multiecho.denoise`. ``labelled`` is it with the new labels."""

    result: Result
    edits = param.Dict({})

    def __init__(self, result: xr.Dataset | None = None) -> None:
        super().__init__()
        if result is not None and "classification" not in result:
            raise InputError("result must come from multiecho.denoise without fit_only=True.")
        self._read = cache_stage(_load_run)
        self._drawn_result: Result | None = None
        patterns = ("*_echo-*_bold.nii.gz", "*_echo-*_bold.nii", "*.nc")
        self.source = FileChooser("Run (any echo, or a saved result)", patterns, result)
        select, button = pn.widgets.Select, pn.widgets.Button
        self.tree = select(label="Tree", options=[_AS_COMPUTED, *multiecho.TREES])
        self.removal = select(label="Removal", options=[_AS_COMPUTED, *REMOVALS])
        self.reading = OptionFields("Reading options", _READING_FIELDS)
        self.component = select(label="Component")
        self.toggle_button = button(label="Reject", on_click=self._toggle_label)
        undo = button(label="Undo my labels", on_click=lambda _: self._set_labels({}))
        self.kappa_rho, self.detail, self.effect = (
            KappaRhoChart(),
            ComponentCharts(),
            QualityCharts(),
        )
        self.kappa_rho.points.selected.on_change("indices", self._on_point_click)
        self.description, self.outcome, self.table = Text(), Text(), Text()
        self.download("Save labels (TSV)", "_labels.tsv", self._write_labels)
        top = row(self.kappa_rho.chart, self.detail.map.chart)
        plots = column(self.description, top, self.detail.row, self.outcome, self.effect.row)
        self.storage = BrowserStorage(namespace="dotkit-multiecho", margin=0)
        if pn.state.curdoc:  # In a notebook, the kernel keeps the labels.
            plots.append(self.storage)
            self.storage.param.watch(self._restore_state, "restored")
            for widget in self._get_stored_controls().values():
                widget.param.watch(self._store_controls, "value")
        self.arrange(
            views=[self.component],
            sidebar={
                "Data": [self.source, self.reading, self.tree, self.removal],
                "Labels": [self.component, self.toggle_button, undo],
            },
            main={"Components": plots, "Table": self.table},
        )

    @property
    def labelled(self) -> xr.Dataset:
        """The result with the present labels, and the series that they give."""
        return self.result.run

    def compute(
        self, source: Source, reading: Options, tree: Any, removal: Any, edits: Edits
    ) -> Result:
        run, before, digest = self._read(source, reading)
        labels = edits.get(digest, {})
        if labels or tree != _AS_COMPUTED:
            run = run.drop_vars("mir_denoised", errors="ignore")  # It has the earlier labels.
        run = run if tree == _AS_COMPUTED else multiecho.classify(run, tree)
        accept = [name for name, label in labels.items() if label == "accepted"]
        run = multiecho.relabel(run, accept=accept, reject=labels.keys() - accept)
        removal = run.attrs.get("removal", REMOVALS[0]) if removal == _AS_COMPUTED else removal
        with limit_blas_threads():
            denoised = multiecho.remove(run["combined"], run, method=removal)
            after = multiecho.quality(denoised)
        run = run.assign(denoised=denoised).assign_attrs(removal=removal)
        return Result(digest, run, before, after)

    def show(self) -> None:
        run = self.labelled
        self.simulated = bool(run.attrs.get("simulated"))
        names = run["component"].values.tolist()
        selected_name = self.component.value if self.component.value in names else names[0]
        self.component.param.update(options=names, value=selected_name)
        change = drawing.describe_quality_change(self.result.before, self.result.after)
        rejected_count = (run["classification"] == "rejected").sum().item()
        manual_count = (run["decided_by"] == MANUAL).sum().item()
        self.outcome.set(
            markup.paragraph(f"{rejected_count} of {len(names)} are rejected. {change}"),
            markup.paragraph(
                f"Removal: {run.attrs['removal']}. Manual labels: {manual_count}.", "muted"
            ),
        )
        self.table.set(markup.table(drawing.build_component_table(run)))

    def redraw(self) -> None:
        if self._drawn_result is not self.result:
            self._drawn_result = self.result
            self.kappa_rho.show(self.labelled)
            self.effect.show(self.labelled, self.result.before, self.result.after)
        component = self.labelled.sel(component=self.component.value)
        self.kappa_rho.mark_component(component)
        self.detail.show(component)
        label = component["classification"].item()
        self.toggle_button.label = (
            f"{'Reject' if label == 'accepted' else 'Accept'} {self.component.value}"
        )
        description = (
            f"{self.component.value} is {label} ({component['decided_by'].item()}): kappa "
            f"{component['kappa'].item():.1f}, rho {component['rho'].item():.1f}, "
            f"{component['varex'].item():.1f}% of the variance."
        )
        self.description.set(markup.paragraph(description), markup.paragraph(_LEGEND_TEXT, "muted"))

    def dataset(self) -> xr.Dataset:
        return self.labelled

    def figure(self) -> Canvas:
        return figures.multiecho.component(self.labelled, self.component.value)

    def _on_point_click(self, attr: str, old: list[int], new: list[int]) -> None:
        if new:
            self.component.value = self.component.options[new[0]]
            self.kappa_rho.points.selected.indices = []

    def _toggle_label(self, _: object) -> None:
        if self.result is not None:
            current_label = (
                self.labelled["classification"].sel(component=self.component.value).item()
            )
            label = "rejected" if current_label == "accepted" else "accepted"
            self._set_labels(self.edits.get(self.result.digest, {}) | {self.component.value: label})

    def _set_labels(self, labels: dict[str, str]) -> None:
        if self.result is not None:
            self.storage.persistent = {self.result.digest: labels or None}
            self.edits = self.edits | {self.result.digest: labels}

    def _get_stored_controls(self) -> dict[str, Any]:
        return {
            "options": self.reading.enabled,
            **self.reading.inputs,
            "tree": self.tree,
            "removal": self.removal,
            "source": self.source.select,
        }

    def _store_controls(self, _: object) -> None:
        controls = self._get_stored_controls()
        self.storage.session = {name: widget.value for name, widget in controls.items()}

    def _restore_state(self, event: param.parameterized.Event) -> None:
        with self._suspend_updates():
            self.edits = event.new["persistent"] | self.edits
            for name, widget in self._get_stored_controls().items():
                value = event.new["session"].get(name, widget.value)
                if value in getattr(widget, "options", [value]):
                    widget.value = value
        self.recompute()

    def _write_labels(self, path: Path) -> None:
        write_table(multiecho.metrics_table(self.labelled), path)
