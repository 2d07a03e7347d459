"""What must hold for every dashboard. DOTKIT_STRESS sets the number of random settings."""

import asyncio
import base64
import io
import os
import random
import re

import pytest
from PIL import Image

import dotkit as dk
import dotkit_widgets as dw
from tests.widgets import controls

RANDOM_SETTINGS = int(os.environ.get("DOTKIT_STRESS", 1))
# A dashboard displays them, as test_dashboard_base.py checks.
pytestmark = pytest.mark.filterwarnings("ignore::dotkit.DataWarning")


@pytest.fixture(scope="module", params=dw.dashboard_names())
def app(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("empty"))
        return dw.dashboard(request.param)


async def save_both(app, directory):
    result, figure = await app.save_result.callback(), await app.save_figure.callback()
    (directory / "saved.nc").write_bytes(result.getvalue())
    assert dk.load(directory / "saved.nc").nbytes
    assert len(Image.open(io.BytesIO(figure.getvalue())).convert("L").getcolors()) > 20


def test_dashboard_starts_on_simulated_data_and_saves(app, tmp_path):
    assert app.simulated
    assert not app.message.pane.object
    asyncio.run(save_both(app, tmp_path))
    assert app.save_result.filename.endswith(("_simulated.nc", "_bounds.nc"))


def test_fast_drag_ends_on_last_value_without_backlog(app):
    _, slider = controls.get_main_input(app)
    first = slider.value
    calls, errors = controls.record_computations(app)

    async def drag_slider():
        slider_values = controls.list_values(slider)
        for value in [*slider_values, *slider_values[::-1], slider_values[len(slider_values) // 2]]:
            slider.value = value
            await asyncio.sleep(0)
        assert "busy" in app._busy.pane.object
        await controls.wait_until_idle(app)

    asyncio.run(drag_slider())
    assert calls[-1] == controls.get_inputs(app)
    assert len(calls) <= 3
    assert not errors
    assert not app._busy.pane.object
    slider.value = first


def test_no_setting_of_the_controls_raises(app, tmp_path):
    calls, errors = controls.record_computations(app)
    choice = random.Random(0).choice
    extremes = [lambda options: options[0], lambda options: options[-1]]
    mixed = [choice, lambda options: choice(extremes)(options)]

    async def vary_controls():
        for choose in [*extremes, *(mixed[i % 2] for i in range(RANDOM_SETTINGS))]:
            controls.set_all_controls(app, choose)
            await controls.wait_until_idle(app)
            if errors:
                raise AssertionError(calls[-1]) from errors[0]
            if 'class="error"' in app.message.pane.object:
                assert app.save_result.disabled and app.save_figure.disabled
            else:
                await save_both(app, tmp_path)

    asyncio.run(vary_controls())
    assert len(calls) >= 2


def test_invalid_or_oversized_upload_is_named_and_keeps_result(app):
    for chooser in controls.find_file_choosers(app):
        previous_result, first = app.result, chooser.select.value
        if chooser.select.label == "Events":  # It is read only with a file.
            continue
        name = "<b>é" + chooser.upload.accept.split(",")[0]
        for content in (None, base64.b64encode(b"\0junk").decode()):
            chooser.upload.sent = {"name": name, "content": content}
            # The error gives the escaped file name, followed by a cause.
            assert re.search(r'class="error">[^<]*&lt;b&gt;é[\w.]+: \w+', app.message.pane.object)
            assert ("upload must be at most" in app.message.pane.object) == (content is None)
            assert "dotkit failed" not in app.message.pane.object
            assert app.result is previous_result
            assert app.save_result.disabled and app.save_figure.disabled
        chooser.select.value = first
