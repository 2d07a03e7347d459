"""The dashboard base class: layout, background computation, messages and save buttons."""

import inspect
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import panel as pn
import param
import xarray as xr
from markupsafe import Markup

from dotkit.core.exceptions import InputError
from dotkit.core.io.netcdf import save
from dotkit.core.message_translation import Spelling, format_typed_value, translate_message
from dotkit.core.validation import require_choice
from dotkit_widgets import markup
from dotkit_widgets.figures.canvas import Canvas
from dotkit_widgets.parts.connection_monitor import ConnectionMonitor
from dotkit_widgets.parts.data_sources import LocalFile, get_source_stem
from dotkit_widgets.parts.layout import WIDE, Pages, Text, column, row
from dotkit_widgets.parts.option_fields import OptionFields
from dotkit_widgets.parts.panel_setup import load_panel
from dotkit_widgets.parts.worker import Worker, collect_warnings, run_in_thread

# Bokeh reserves the height of the tallest tab. Hidden tabs keep their size, or their plots
# collapse.
_TABS_CSS = """:host { overflow-y: clip }
[style*="visibility: hidden"] { align-self: start; margin-bottom: -9999px !important }"""
_BUTTONS = (pn.widgets.Button, pn.widgets.FileDownload)
_BUTTON_CSS = (
    ".bk-btn.bk-btn { border: 1px solid #c5cbd3 !important; background: white !important }"
)


@dataclass(eq=False)
class _Computation:
    """One call of `Dashboard.compute`.

    If it raised on a newly opened tab, ``fallback`` is that tab for the last valid inputs.
    """

    inputs: dict[str, Any]
    result: Any = None
    warnings: list[str] = field(default_factory=list)
    fallback: _Computation | None = None


class Dashboard(pn.viewable.Viewer):
    """The base class of each dashboard's ``App``. Every session has its own instance.

    A subclass creates its widgets and calls `arrange`. When an input changes, `compute` runs on a
    worker thread, its value is stored as ``result``, and `show` and `redraw` are called.
    """

    tab = param.String(doc="The open tab's title.")

    def __init__(self) -> None:
        super().__init__()
        load_panel()
        self.result: Any = None
        self.simulated = False
        self.message, self.pages = Text(), Pages()
        self._busy = Text(width=130, height=34, sizing_mode="fixed", align="center")
        self._heading = Text()
        self._worker = Worker(self._run_computation, self._on_computed)
        self._is_suspended = self._has_changed_inputs = False
        self._tab_titles: list[str] = []
        self._downloads: list[pn.widgets.FileDownload] = []
        self._displayed: _Computation | None = None
        self._is_stale = False
        self._spellings: dict[str, Spelling] = {}

    def compute(self, *args: Any, **inputs: Any) -> Any:
        """Return the result for the inputs. It runs on a worker thread and must use no widget.

        Each argument receives the value of the widget or parameter of the same name.
        """
        raise NotImplementedError

    def show(self) -> None:
        """Update what depends on a new ``result``: ``simulated``, slider ranges and tables."""

    def redraw(self) -> None:
        """Draw ``result`` for the view controls. It blocks the event loop of all sessions."""

    def dataset(self) -> xr.Dataset | xr.DataArray:
        """Return the data that "Save result" writes."""
        return self.result

    def figure(self) -> Canvas:
        """Return the figure that "Save figure" writes."""
        raise NotImplementedError

    def describe_source(self) -> str:
        """Return the part of a saved file's name that identifies the data."""
        return get_source_stem(self._displayed.inputs.get("source") if self._displayed else None)

    def translate_for_dashboard(self, message: str) -> str:
        """Return a library message with the controls' labels in place of Python's parameters."""
        return translate_message(message, self._spellings)

    def arrange(
        self,
        *,
        sidebar: Mapping[str, Sequence[Any]],
        main: Any,
        inputs: Mapping[str, Any] | None = None,
        views: Iterable[Any] = (),
    ) -> None:
        """Lay the dashboard out and connect it.

        Parameters
        ----------
        sidebar
            Controls under their headings.
        main
            The plots, or a dict of them to make ``tabs``.
        inputs
            Widgets or parameters for those arguments of `compute` that are not attributes.
        views
            The widgets or parameters that only need a `redraw`.
        """
        if isinstance(main, Mapping):
            titles = self._tab_titles = list(main)
            self.tab, self.tabs = titles[0], pn.Tabs(*main.items(), stylesheets=[_TABS_CSS], **WIDE)
            self.tabs.param.watch(lambda event: self.param.update(tab=titles[event.new]), "active")
            self.param.watch(lambda _: self.tabs.param.update(active=titles.index(self.tab)), "tab")
            main = self.tabs
        attributes = {**vars(self), **self.param.objects(), **(inputs or {})}
        arguments = inspect.signature(self.compute).parameters
        if missing := [name for name in arguments if name not in attributes]:
            raise TypeError(f"compute's arguments {missing} must name widgets or keys of inputs.")
        self._inputs = {name: _get_parameter(attributes[name]) for name in arguments}
        for parameter in self._inputs.values():
            parameter.owner.param.watch(self.recompute, parameter.name)
        self._spellings = _collect_spellings(self._inputs)
        for parameter in map(_get_parameter, views):
            parameter.owner.param.watch(self._redraw_result, parameter.name)
        self.save_result = self.download(
            "Save result (netCDF)", ".nc", lambda path: save(self.dataset(), path)
        )
        self.save_figure = self.download(
            "Save figure (PNG)", ".png", lambda path: path.write_bytes(self.figure().png(200))
        )

        sidebar_column = pn.Column(
            width=250, styles={"background": "#f5f7fa", "border-radius": "8px"}
        )
        for heading, controls in {**sidebar, "Save": self._downloads}.items():
            sidebar_column.extend([Text(Markup("<h3>{}</h3>").format(heading)), *controls])
        for widget in sidebar_column.select(pn.widgets.Widget):
            widget.param.update(width=None, **WIDE)
        for button in sidebar_column.select(lambda item: isinstance(item, _BUTTONS)):
            button.stylesheets = [_BUTTON_CSS]
        sidebar_column.append(pn.Spacer(height=8))
        self._main = column(main)
        self.connection_monitor = ConnectionMonitor(margin=(0, 10), **WIDE)
        self._layout = column(
            self.connection_monitor,
            row(self._heading, self._busy),
            row(sidebar_column, column(self.message, self._main, margin=(0, 0, 0, 12))),
            styles={"background": "white", "padding": "12px 16px"},
            max_width=1500,
        )

    def download(
        self, label: str, ending: str, write: Callable[[Path], object]
    ) -> pn.widgets.FileDownload:
        """Add a save button. Call it before `arrange`.

        The file name is the dashboard's name, `describe_source` and ``ending``. A click waits for
        any running computation, so that the file matches the controls.
        """

        def build_file(messages: list[str]) -> bytes:
            with tempfile.TemporaryDirectory() as directory, collect_warnings(messages):
                write(path := Path(directory, "saved" + ending))
                return path.read_bytes()

        async def get_file() -> io.BytesIO:
            while True:
                await self._worker.wait_until_idle()
                if self._is_stale:
                    raise InputError("There is no result to save for the present controls.")
                displayed = self._displayed
                messages: list[str] = []
                self._set_busy(True)
                get_content = await run_in_thread(partial(build_file, messages))
                await self._worker.wait_until_idle()
                self._set_busy(False)
                if self._displayed is displayed and not self._is_stale:
                    break
            try:
                content = get_content()
            except Exception as error:
                self._show_messages(messages, self._format_error(error))
                raise
            button.filename = f"{self._name}_{self.describe_source()}{ending}"
            return io.BytesIO(content)

        button = pn.widgets.FileDownload(
            callback=get_file, label=label, filename=ending, disabled=True
        )
        self._downloads.append(button)
        return button

    def start(self, name: str, title: str, summary: str, tab: str | None = None) -> Self:
        """Name the dashboard and compute its first result."""
        self._name, self._title, self._summary = name, title, summary
        if tab is not None:
            require_choice("tab", tab, self._tab_titles)
            with self._suspend_updates():
                self.tab = tab
        self._show_heading()
        if pn.state.curdoc:
            self._set_busy(True)
            pn.state.onload(self.recompute)  # The page need not wait for the result.
        else:
            self._has_changed_inputs = True
            while self._has_changed_inputs:  # show() may change an input.
                computation = self._create_computation()
                self._apply_computation(computation, partial(self._run_computation, computation))
        return self

    def recompute(self, *_: object) -> None:
        """Compute with the current input values."""
        if self._is_suspended:
            self._has_changed_inputs = True
        else:
            self._set_busy(True)
            self._worker.submit(self._create_computation())

    def __panel__(self) -> pn.Column:
        return self._layout

    def _create_computation(self) -> _Computation:
        values = {
            name: getattr(parameter.owner, parameter.name)
            for name, parameter in self._inputs.items()
        }
        files = {n: v.refresh_version() for n, v in values.items() if isinstance(v, LocalFile)}
        return _Computation(values | files)

    def _run_computation(self, computation: _Computation) -> None:
        try:
            with collect_warnings(computation.warnings):
                computation.result = self.compute(**computation.inputs)
        except Exception:
            displayed, tab = self._displayed, computation.inputs.get("tab")
            if displayed is not None and displayed.inputs.get("tab") != tab:
                fallback = _Computation(displayed.inputs | {"tab": tab})
                with suppress(InputError), collect_warnings(fallback.warnings):
                    fallback.result = self.compute(**fallback.inputs)
                    computation.fallback = fallback
            raise

    def _on_computed(self, computation: _Computation, get_result: Callable[[], object]) -> None:
        self._set_busy(self._worker.pending is not None)
        self._apply_computation(computation, get_result)
        if self._has_changed_inputs:
            self.recompute()

    def _apply_computation(
        self, computation: _Computation, get_result: Callable[[], object]
    ) -> None:
        """Display the result or the error. Exceptions other than `InputError` propagate."""
        self._has_changed_inputs = False
        try:
            get_result()
        except Exception as error:
            self._set_stale(True)
            if computation.fallback is not None:
                self._display_result(computation.fallback)
            text = self._format_error(error)
            if self._displayed is not None:
                text += "\nThe last good result is still shown, and cannot be saved."
            self._show_messages(computation.warnings, text)
            if not isinstance(error, InputError):
                raise
        else:
            self._set_stale(False)
            self._display_result(computation)

    def _display_result(self, computation: _Computation) -> None:
        self._displayed, self.result = computation, computation.result
        self._show_messages([])
        with self._suspend_updates():
            self.show()
        self._redraw_result()
        self._show_heading()

    def _set_stale(self, is_stale: bool) -> None:
        self._is_stale = is_stale
        for button in self._downloads:
            button.disabled = is_stale
        self._main.styles = {"opacity": "0.45" if is_stale else "1"}

    @contextmanager
    def _suspend_updates(self) -> Iterator[None]:
        """Defer computing and drawing while several controls are being updated."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def _redraw_result(self, *_: object) -> None:
        if self.result is not None and not self._is_suspended:
            self.redraw()
            pn.io.push_notebook(self._layout)  # Bokeh's own models don't send their changes.

    def _format_error(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return self.translate_for_dashboard(str(error))
        return f"dotkit failed: {error!r}"

    def _show_messages(self, warnings: list[str], error: str = "") -> None:
        """Show ``error``, the displayed result's warnings, and ``warnings``."""
        notes = dict.fromkeys([*(self._displayed.warnings if self._displayed else ()), *warnings])
        blocks = [markup.paragraph(self.translate_for_dashboard(note), "note") for note in notes]
        self.message.set(*([markup.paragraph(error, "error")] if error else []), *blocks)

    def _set_busy(self, busy: bool) -> None:
        self._busy.set(markup.paragraph("Working…", "busy") if busy else "")

    def _show_heading(self) -> None:
        title = markup.title(self._title, simulated=self.simulated)
        self._heading.set(title, markup.paragraph(self._summary, "muted"))


def _collect_spellings(inputs: Mapping[str, Any]) -> dict[str, Spelling]:
    """Map each input that is named for a library parameter to its control's label."""

    def format_control(label: str, section: str, value: str | None) -> str:
        value_text = "" if value is None else f" set to {', '.join(format_typed_value(value))}"
        return f"“{label}”{section}{value_text}"

    spellings: dict[str, Spelling] = {}
    for name, parameter in inputs.items():
        control = getattr(parameter.owner, "select", None)  # A FileChooser's list.
        if isinstance(owner := parameter.owner, OptionFields):
            section = f" (under “{owner.enabled.label}”)"
            spellings |= {
                n: partial(format_control, f.label, section) for n, f in owner.fields.items()
            }
        elif label := getattr(owner, "label", None) or getattr(control, "label", None):
            spellings[name] = partial(format_control, label, "")
    return spellings


def _get_parameter(control: Any) -> Any:
    return control.param.value if hasattr(control, "param") else control
