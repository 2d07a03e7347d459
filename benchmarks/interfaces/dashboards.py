"""Every control of every dashboard, on every tab.

A step is Python's part: computing and preparing the new plot, without the browser's painting.
"""

import asyncio
import base64
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import MemoryMonitor, run_in_fresh_process
from benchmarks.interfaces import inputs
from benchmarks.interfaces.timing import (
    create_cold_environment,
    format_cell,
    print_header,
    print_row,
    time_call,
)

# The input file of each case. The other cases get their input from `create_opener`.
FILES = {
    "recording": inputs.write_recording,
    "recording-dense": lambda directory, _: inputs.write_dense_recording(directory),
    "sfdi": inputs.write_reflectance,
    "meg": inputs.write_table,
    "multiecho": lambda directory, size: inputs.write_echoes(directory, size)[0],
}
CASES = ("recording", "recording-dense", "forward", "depth-weighting", "mem-vs-mne", "decoding")
CASES += ("sfdi", "meg", "meg-simulated", "multiecho")
# Inputs that are drawn with the mouse, and so have no widget to list their values.
GESTURES = {
    "point": [(0.02, 1.4), (0.005, 0.8)],
    "corners": [((20, 50, 40), (10, 15, 40)), ((30, 80, 60), (20, 25, 60))],
}
Times = dict[str, dict[str, float]]  # By step, then by the tab that is open.


def benchmark_dashboards(names: list[str], runs: list[str]) -> None:
    """Each run has a new process. A warm one has the kernels and the atlas, and no other result."""
    print_header("Dashboard", "Step", *runs)
    for case in names or CASES:
        with tempfile.TemporaryDirectory() as directory:
            results = [
                measure_dashboard(case, run, Path(tempfile.mkdtemp(dir=directory))) for run in runs
            ]
        for label in dict.fromkeys(label for times, _ in results for label in times):
            print_row(
                f"`{case}`", label, *(format_tab_times(times.get(label)) for times, _ in results)
            )
        print_row(f"`{case}`", "Peak MB", *(peak for _, peak in results))


def format_tab_times(by_tab: dict[str, float] | None) -> str:
    """The time on the first tab that has the control, and on another if it is slower there."""
    if not by_tab:
        return ""
    first_time, slowest = next(iter(by_tab.values())), max(by_tab, key=by_tab.get)
    elsewhere = by_tab[slowest] > 1.5 * first_time + 0.05
    return format_cell(first_time) + f"; {format_cell(by_tab[slowest])} on “{slowest}”" * elsewhere


def measure_dashboard(case: str, run: str, directory: Path) -> tuple[Times, int | str]:
    if case == "recording-dense" and run != "large":  # That would repeat "recording".
        return {}, ""
    size, variables = 10 if run == "large" else 1, create_cold_environment(directory)
    file = run_in_fresh_process(write_file, case, directory, size)
    if run != "cold":
        del variables["NUMBA_CACHE_DIR"]
    with mock.patch.dict(os.environ, variables):
        if run != "cold":
            run_in_fresh_process(inputs.build_atlas)
        return run_in_fresh_process(run_session, case, directory, size, file)


def write_file(case: str, directory: Path, size: int) -> Path | None:
    return FILES[case](directory, size) if case in FILES else None


def create_opener(case: str, size: int):
    """What opens the dashboard. Those that read no file are given a larger simulation."""
    import dotkit_widgets as dw

    options = {}
    if size > 1 and case == "forward":
        options["head"] = inputs.build_fine_head()
    elif size > 1 and case in ("depth-weighting", "mem-vs-mne"):
        from dotkit_widgets.dashboards import simulation_base as simulation_base

        simulation_base.get_simulation_setup = cache(
            lambda mismatch=False: inputs.build_dense_setup(mismatch=mismatch)
        )
    elif size > 1 and case == "decoding":
        from dotkit_widgets.dashboards.decoding.app import ARRAYS

        ARRAYS[next(iter(ARRAYS))] = "96x92"
    elif size > 1 and case == "meg-simulated":
        from dotkit import meg

        meg.simulate_table = partial(meg.simulate_table, rows=600)
    return partial(dw.dashboard, case.removesuffix("-dense").removesuffix("-simulated"), **options)


def run_session(case: str, directory: Path, size: int, file: Path | None) -> tuple[Times, int]:
    os.chdir(directory)
    warnings.simplefilter("ignore")
    times: Times = {}

    def record_time(label: str, call, *arguments, on: str = "", **options):
        start = time.perf_counter()
        result = call(*arguments, **options)
        times.setdefault(label, {})[on] = time.perf_counter() - start
        return result

    with MemoryMonitor() as memory:
        open_dashboard = create_opener(case, size)
        record_time("The first session", open_dashboard)
        app = record_time("The next session", open_dashboard)
        if file:
            choose_file(app, file.relative_to(directory), record_time)
        for index, tab in enumerate(app._tab_titles):
            if index:
                record_time(f"Open “{tab}”", app.param.update, tab=tab)
            for label, owner, attribute, list_values in list(list_controls(app, disabled=not file)):
                times.setdefault(label, {})[tab] = time_step(owner, attribute, list_values)
            for button in app._downloads:
                record_time(button.label, asyncio.run, button.callback(), on=tab)
    return times, round(memory.peak / 1e6)


def choose_file(app, file: Path, record_time) -> None:
    """Time a choice from the list, and an upload, and leave the file chosen."""
    from dotkit_widgets.parts.file_chooser import SERVED_UPLOAD_MB

    def select_file() -> None:
        app.source.select.value = file.as_posix()
        assert "last good result" not in (message := app.message.pane.object), message

    record_time("Choose a file", select_file)
    if Path("noise.nc").exists():
        record_time("Choose its noise", app.noise.select.param.update, value="noise.nc")
    # An echo cannot be uploaded without the others.
    if file.suffix != ".gz" and file.stat().st_size < SERVED_UPLOAD_MB * 1e6:
        sent = {"name": file.name, "content": base64.b64encode(file.read_bytes()).decode()}
        record_time("Upload it", app.source.upload.param.update, sent=sent)


def time_step(owner, attribute: str, list_values: list) -> float:
    before = getattr(owner, attribute)
    steps = [time_call(setattr, owner, attribute, list_values[0])]
    if steps[0] < 0.5:  # Slow steps vary less, and there are hundreds of them.
        steps += [time_call(setattr, owner, attribute, value) for value in list_values[1:]]
    if attribute != "clicks":
        setattr(owner, attribute, before)
    return float(np.mean(steps))


def list_controls(app, disabled: bool) -> Iterator[tuple[str, object, str, list]]:
    """What can be turned with the present tab open: its label, its parameter and new values.

    ``disabled`` includes those that wait for another to be set.
    """
    import panel as pn

    import dotkit_widgets as dw
    from tests.widgets.controls import find_components, find_file_choosers, list_values

    hidden = {id(item) for item in app.tabs.select()} - {
        id(item) for item in app.tabs[app.tabs.active].select()
    }
    inner = {id(item._slider) for item in find_components(app, pn.widgets.DiscreteSlider)}
    inner |= {id(item.select) for item in find_file_choosers(app)}
    for widget in find_components(app, pn.widgets.Widget):
        options = list_values(widget)
        if id(widget) in hidden or id(widget) in inner or not widget.visible:
            continue
        if widget.disabled and not disabled:
            continue
        if isinstance(widget, pn.widgets.Button):
            yield widget.label, widget, "clicks", [widget.clicks + 1]
        elif len(set(map(str, options))) > 1:
            current_value = widget.value
            current_index = (
                options.index(current_value)
                if current_value in options
                else sum(item < current_value for item in options)
            )
            nearest = sorted(range(len(options)), key=lambda item: abs(item - current_index))[1:3]
            unnamed = " or ".join(map(str, getattr(widget, "labels", []))) or type(widget).__name__
            yield widget.label or unnamed, widget, "value", [options[item] for item in nearest]
    for view in find_components(app, dw.CortexView):
        if id(view._meshes) not in hidden:
            ranked_vertices = view._maps[0].vertex.values[
                np.argsort(-np.nan_to_num(view._maps[0].values))
            ]
            yield (
                f"A click on “{view.titles[0]}”",
                view._meshes,
                "vertex",
                ranked_vertices[3:5].tolist(),
            )
    for name in GESTURES.keys() & app._inputs.keys():
        yield f"Drawing the {name}", app._inputs[name].owner, name, GESTURES[name]
