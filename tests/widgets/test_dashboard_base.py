import asyncio
import re
import threading
from pathlib import Path

import panel as pn
import pytest
import xarray as xr

import dotkit as dk
import dotkit_widgets as dw
from dotkit.core.exceptions import emit_warning
from dotkit_widgets.parts import worker
from dotkit_widgets.parts.dashboard import Dashboard
from dotkit_widgets.parts.data_sources import Upload
from dotkit_widgets.parts.file_chooser import FileChooser
from dotkit_widgets.registry import LESSON_NUMBERS
from tests.widgets.figure_checks import get_images, get_text


class Square(Dashboard):
    def __init__(self):
        super().__init__()
        self.number = pn.widgets.IntSlider(value=1, start=-9, end=99)
        self.calls, self.gate = [], threading.Event()
        self.gate.set()
        self.arrange(sidebar={}, main=pn.Spacer())
        self.start("square", "Square", "")

    def compute(self, number):
        self.calls.append(number)
        assert self.gate.wait(20)
        if number < 0:
            raise dk.InputError("<b>negative</b>")
        if number == 50:
            emit_warning("<i>fifty</i> is a guess")
        return number**2


async def wait_for_result(app, result):
    async with asyncio.timeout(20):
        while app.result != result:
            await asyncio.sleep(0.005)


def test_worker_computes_last_value_without_blocking_other_sessions():
    async def run_sessions():
        slow, other = Square(), Square()
        slow.gate.clear()
        for value in range(2, 30):
            slow.number.value = value
            await asyncio.sleep(0.001)
        other.number.value = 5
        await wait_for_result(other, 25)
        assert slow.result == 1
        slow.gate.set()
        await wait_for_result(slow, 29**2)
        assert len(slow.calls) == 3

    asyncio.run(run_sessions())


def test_input_error_is_escaped_and_keeps_the_result():
    app = Square()
    app.number.value = -2
    assert "&lt;b&gt;negative" in app.message.pane.object
    assert app.result == 1
    app.number.value = 3
    assert (app.result, app.message.pane.object) == (9, "")


def test_unexpected_exception_is_shown_and_raised():
    app = Square()
    app.compute = lambda number: number / 0
    with pytest.raises(ZeroDivisionError):
        app.number.value = 2
    assert "dotkit failed" in app.message.pane.object and app.save_result.disabled


def test_lesson_numbers_match_the_notebooks():
    first_lessons = {}
    for path in sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))[1:]:
        for name in re.findall(r'dashboard\(\\"([\w-]+)', path.read_text("utf-8")):
            first_lessons.setdefault(name, int(path.name[:2]))
    assert list(first_lessons.items()) == list(LESSON_NUMBERS.items())


class FileLength(Dashboard):
    """A dashboard of a file's length, with two tabs that are drawn only while open."""

    def __init__(self):
        super().__init__()
        self.source, self.gate = FileChooser("File", ["*.txt"]), threading.Event()
        self.gate.set()
        self._read = worker.cache_stage(
            lambda source: source.read(Path.read_text) if source else ""
        )
        self.arrange(sidebar={}, main={tab: self.pages[tab] for tab in "AB"})
        self.start("length", "Length", "")

    def compute(self, source, tab):
        assert self.gate.wait(20)
        if (text := self._read(source)) == "invalid":
            raise dk.InputError("invalid")
        return xr.DataArray(len(text), attrs={"tab": tab})

    def show(self):
        self.pages.show(self.result.tab, f"{self.result.item()} characters")


@pytest.fixture
def file_app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("day 1.txt").write_text("abc")
    Path("bad.txt").write_text("invalid")
    return FileLength()


def test_save_while_loading_gives_the_new_file_under_its_name(file_app):
    async def save_while_loading():
        file_app.gate.clear()
        file_app.source.select.value = "day 1.txt"
        asyncio.get_running_loop().call_later(0.1, file_app.gate.set)
        return await file_app.save_result.callback()

    Path("saved.nc").write_bytes(asyncio.run(save_while_loading()).getvalue())
    assert dk.load("saved.nc") == 3
    assert file_app.save_result.filename == "length_day-1.nc"


def test_save_after_invalid_file_raises(file_app):
    file_app.source.select.value = "bad.txt"
    assert file_app.save_result.disabled
    with pytest.raises(dk.InputError, match="no result"):
        asyncio.run(file_app.save_result.callback())
    file_app.source.select.value = "day 1.txt"
    assert not file_app.save_result.disabled


def test_tab_opened_during_an_error_shows_the_last_good_result(file_app):
    file_app.source.select.value = "day 1.txt"
    file_app.source.select.value = "bad.txt"
    file_app.tab = "B"
    assert file_app.pages["B"].pane.object == "3 characters"
    assert "invalid" in file_app.message.pane.object and file_app.save_result.disabled


def test_file_changed_on_disk_is_read_again(file_app):
    file_app.source.select.value = "day 1.txt"
    Path("day 1.txt").write_text("abcde")
    file_app.tab = "B"
    assert file_app.result == 5


@pytest.mark.filterwarnings("always::dotkit.DataWarning")
def test_warning_is_shown_in_its_session_only():
    worker._install_warning_handler.cache_clear()  # pytest restores the handler after each test.

    async def run_sessions():
        warned, other = Square(), Square()
        warned.number.value, other.number.value = 50, 51
        await wait_for_result(warned, 50**2)
        await wait_for_result(other, 51**2)
        assert '"note">&lt;i&gt;fifty' in warned.message.pane.object
        assert not other.message.pane.object

    asyncio.run(run_sessions())


@pytest.mark.filterwarnings("always::dotkit.DataWarning")
def test_kept_runs_stage_once_and_replays_warnings():
    worker._install_warning_handler.cache_clear()
    runs = []
    stage = worker.cache_stage(lambda name: runs.append(emit_warning(f"{name} is a guess")))
    with worker.collect_warnings(messages := []):
        stage("mm"), stage("mm")
    assert messages == ["mm is a guess"] * 2 and len(runs) == 1


def test_file_chooser_rejects_links_out_of_root(tmp_path, monkeypatch):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "secret.nirs").write_text("secret")
    (root / "link.nirs").symlink_to(tmp_path / "secret.nirs")
    (root / "own.NIRS").write_text("own")
    monkeypatch.chdir(root)
    chooser = FileChooser("File", ["*.nirs"])
    chooser.select.value = "link.nirs"
    with pytest.raises(dk.InputError, match="links out"):
        chooser.value.read(lambda path: path.read_text())
    chooser.select.value = "own.NIRS"
    assert chooser.value.read(lambda path: path.read_text()) == "own"
    assert Upload("../../up.nirs", "", 1).read(lambda path: ".." not in path.parts)


def test_recording_dashboard_follows_its_controls():
    app = dw.dashboard("recording", tab="Python")
    assert app.tabs.active == 5 and "dk.fnirs.example()" in app.pages["Python"].pane.object
    for method in dk.workflow.METHODS:
        app.method.value = method
        assert app.dataset().attrs["method"] == method
    app.view.vertex = 20_000  # In the right hemisphere.
    assert "No light" in app.chart.title.text
    app.view.shape = "inflated"
    figure = app.figure()
    assert "Tikhonov: “tapping”" in get_text(figure) and "HbR" in get_text(figure)
    hbo = get_images(figure)[0].astype(int)
    assert (hbo[..., 0] - hbo[..., 2] > 60).mean() > 0.002  # HbO increases, which is red.
    with pytest.raises(dk.InputError, match="'recording'"):
        dw.dashboard("nothing")
