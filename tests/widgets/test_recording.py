"""The recording dashboard's channel steps, on a flat probe with hostile labels."""

import asyncio
import html
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from dotkit_widgets.dashboards.recording import computation as computation
from dotkit_widgets.parts.data_sources import LocalFile
from dotkit_widgets.reports import reconstruction_report
from tests import browser
from tests.fnirs import factories as factories
from tests.fnirs.io.test_io_conversion import write_bids

LABEL = "=<img src=x onerror=alert(1)>$a^$"


def write_flat_recording(directory):
    recording = factories.make_recording()
    events = recording.events.assign(trial_type=LABEL, duration=10)
    time = recording.data.time.values
    recording.data[0] *= 1 - 0.02 * dk.response.to_events(time, events.onset, 10)
    recording.data[2, :, 900:905] *= 1.4
    dk.fnirs.write_snirf(
        replace(recording, events=events, simulated=True), directory / "it's flat.snirf"
    )


def get_script(app):
    app.tab = "Python"
    return html.unescape(app.pages["Python"].pane.object.split("<pre>")[1].split("</pre>")[0])


def test_python_tab_repeats_the_analysis(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_flat_recording(tmp_path)
    app = dw.dashboard("recording", method="tikhonov")
    app.motion.value, app.short_channels.value = "tddr", "nearest"
    exec(get_script(app), names := {})
    xr.testing.assert_allclose(names["image"], app.dataset(), rtol=1e-9, atol=1e-14)
    assert (
        names["config"]
        == dk.workflow.read_config(app.dataset())
        == dk.workflow.read_config(names["image"])
    )
    (tmp_path / "saved.json").write_bytes(asyncio.run(app.save_config.callback()).getvalue())
    assert dk.workflow.read_config("saved.json") == names["config"]

    app.source.select.value = "it's flat.snirf"
    app.basis.value = "fir"
    exec(get_script(app), names := {})
    xr.testing.assert_allclose(names["fit"], app.dataset(), rtol=1e-9, atol=1e-14)
    assert "image" not in names
    gvtd_line = app.figure().axes[1].lines[0]
    np.testing.assert_array_equal(gvtd_line.get_ydata(), names["quality"]["gvtd"][1:])
    app.tab = "GLM"
    assert "GLM map" in app.pages["GLM"].pane.object, app.message.pane.object


def test_motion_tab_follows_the_file_and_keeps_its_channel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_flat_recording(tmp_path)
    app = dw.dashboard("recording", method="tikhonov", tab="Motion")
    assert len(app.traces.channel.options) == 32
    app.tab, app.source.select.value = "Channels", "it's flat.snirf"
    app.tab, channels = "Motion", factories.make_recording().data.channel.values.tolist()
    assert app.traces.channel.options == channels and app.traces.channel.value == channels[2]
    app.traces.channel.value, app.motion.value = channels[1], "tddr"
    assert f"Channel {channels[1]}," in app.traces.chart.title.text and app.traces.after.visible


def test_typed_options_reach_the_library_and_the_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dk.fnirs.write_snirf(dk.fnirs.example(), "run.snirf")
    (tmp_path / "events.tsv").write_text("onset\tduration\ttrial_type\n40\t5\tmine\n100\t5\tmine\n")
    app = dw.dashboard("recording", method="tikhonov")
    app.analysis.enabled.value = app.reading.enabled.value = True
    app.analysis.inputs["max_distance"].value = "10"
    assert "raise “Longest channel (mm)” (under “Analysis options”)" in app.no_image.pane.object
    app.analysis.inputs["max_distance"].value = "50"
    app.analysis.inputs["window"].value = "-6, 15"
    app.source.select.value, app.events.select.value = "run.snirf", "events.tsv"
    app.reading.inputs["durations"].value = "mine=7"
    exec(get_script(app), names := {})
    assert names["recording"].events.duration.tolist() == [7, 7]
    assert app.dataset().trial_type.values.tolist() == ["mine"]
    assert app.time.end == pytest.approx(15, abs=0.5)
    xr.testing.assert_allclose(names["image"], app.dataset(), rtol=1e-9, atol=1e-14)


def test_read_recording_rejects_sidecars_outside_root(tmp_path):
    path = write_bids(tmp_path)
    with pytest.raises(dk.InputError, match="outside the dashboard's directory"):
        computation.read_recording(LocalFile(path.parent, path.name), None, {})


def test_labels_stay_text_in_reports_and_exports(tmp_path):
    example = dk.fnirs.example()
    prepared = dk.workflow.prepare(replace(example, events=example.events.assign(trial_type=LABEL)))
    image = dk.workflow.reconstruct(prepared, "tikhonov").isel(time=slice(30, 33))
    report = reconstruction_report(prepared, image)
    assert "<img src=x" not in report and "&lt;img src=x" in report
    dk.workflow.export(image, prepared.head, tmp_path, dk.workflow.EXPORT_FORMATS)
    assert len(list(tmp_path.glob("img-src-x*_Hb[OR][._]*"))) == 6
    rows = (tmp_path / "image.csv").read_text().splitlines()[1:]
    assert all(row.startswith("'=") for row in rows)
    first = np.array(rows[0].split(",")[-3:], float)
    np.testing.assert_allclose(first, image.concentration[0, 0, 0], rtol=1e-5)


def test_recording_dashboard_with_flat_probe_in_browser(tmp_path):
    write_flat_recording(tmp_path)
    with browser.serve_dashboards(tmp_path) as address, browser.open_page(address) as page:
        page.get_by_text("From a recording to the cortex").click()
        browser.wait_for_cortex(page)
        page.get_by_label("File", exact=True).select_option("it's flat.snirf")
        expect(page.get_by_text("4 channels at 760, 850 nm")).to_be_visible(timeout=30_000)
        page.get_by_text("GLM", exact=True).last.click()
        expect(page.get_by_role("cell", name="S1D1").first).to_be_visible(timeout=30_000)
        browser.save_screenshot(page, "flat-glm")
        page.get_by_label("Motion correction").select_option("Spline")
        page.get_by_text("Python", exact=True).click()
        expect(page.locator("pre")).to_contain_text("motion='spline'", timeout=30_000)
        assert not page.locator("img[src=x]").count()
        assert f"'{LABEL}" in browser.download_file(page, "Save GLM").read_text()
