import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from dotkit import multiecho as me
from dotkit_widgets.reports.pictures import render_component_curves
from tests import browser
from tests.browser import save_screenshot

pytestmark = pytest.mark.filterwarnings("ignore:The tedana_orig tree finds fewer")
SMALL = {"shape": (20, 22, 16), "volumes": 70, "bold": 5, "s0": 4, "seed": 4}
# Where the last component lies on the page.
LAST_POINT = """() => {
    const plot = [...Bokeh.index.all_views()].find(v => v.model.css_classes?.includes("kappa-rho"))
    const {kappa, rho, name} = plot.model.renderers[0].data_source.data
    const box = plot.el.getBoundingClientRect(), i = name.length - 1
    const {x_scale, y_scale} = plot.frame
    return [box.x + x_scale.compute(kappa[i]), box.y + y_scale.compute(rho[i]), name[i]]
}"""


def test_saved_result_keeps_manual_labels(tmp_path):
    result = me.denoise(me.simulate(**SMALL).echoes)
    app = dw.dashboard("multiecho", result=result)
    np.testing.assert_allclose(app.labelled.denoised, result.denoised)
    dk.save(me.relabel(app.dataset(), accept=result.component.values), tmp_path / "run.nc")
    reopened = dw.dashboard("multiecho", result=dk.load(tmp_path / "run.nc"))
    np.testing.assert_array_equal(reopened.labelled.denoised, result.combined)
    time_line = app.figure().axes[0].lines[0]
    np.testing.assert_array_equal(time_line.get_ydata(), result.mixing.sel(component="ICA_00"))


def test_reopened_result_keeps_its_removal_method(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = me.denoise(me.simulate(**SMALL).echoes, removal="aggressive")
    dk.save(result, "run.nc")
    app = dw.dashboard("multiecho", result=result.assign_attrs(removal="nonaggressive"))
    app.source.select.value = "run.nc"
    assert app.dataset().attrs["removal"] == "aggressive"
    np.testing.assert_allclose(app.dataset().denoised, result.denoised, rtol=1e-6)


def test_report_curves_differ_for_each_component():
    result = me.denoise(me.simulate(**SMALL).echoes)
    images = list(render_component_curves(result))
    assert len(set(images)) == result.sizes["component"]
    # Blitting must leave no trace of the previous component.
    repeated = list(render_component_curves(result.isel(component=[0, 1, 0])))
    assert repeated[0] == repeated[2]


def test_only_echoes_and_saved_results_are_offered(tmp_path, monkeypatch):
    echoes = me.write_echoes(me.simulate(**SMALL).echoes, tmp_path)
    assert list(tmp_path.rglob("*mask.nii*"))
    monkeypatch.chdir(tmp_path)
    offered = dw.dashboard("multiecho").source.select.options[1:]
    assert offered == [echo.relative_to(tmp_path).as_posix() for echo in echoes]


def test_multiecho_dashboard_relabels_and_saves_in_browser(tmp_path):
    files = me.write_echoes(me.simulate(**SMALL).echoes, tmp_path)
    with (
        browser.serve_dashboards(tmp_path) as address,
        browser.open_page(f"{address}/multiecho") as page,
    ):
        outcome = page.get_by_text("Denoising takes")
        expect(outcome).to_be_visible()
        browser.wait_until_idle(page)
        save_screenshot(page, "multiecho-start")
        map_pixels = browser.get_pixels(page.locator(".component-map"))
        x, y, name = page.evaluate(LAST_POINT)
        description = page.get_by_text(f"{name} is ")
        browser.retry_gesture(page, lambda: page.mouse.click(x, y), description.is_visible)
        locator = page.locator(".component-map")
        browser.wait_until(
            page,
            lambda: (
                browser.compute_changed_fraction(map_pixels, browser.get_pixels(locator)) > 0.02
            ),
        )

        page.get_by_label("Component").select_option("ICA_00")
        expect(page.get_by_text("ICA_00 is ")).to_be_visible()
        text, carpet = outcome.inner_text(), browser.get_pixels(page.locator(".carpet"))
        page.get_by_role("button", name="ICA_00").click()
        expect(outcome).not_to_have_text(text)
        locator = page.locator(".carpet")
        browser.wait_until(
            page,
            lambda: browser.compute_changed_fraction(carpet, browser.get_pixels(locator)) > 0.005,
        )
        save_screenshot(page, "multiecho-relabelled")
        saved = pd.read_table(browser.download_file(page, "Save labels"))
        assert list(saved.Component[saved.decided_by == "manual reclassify"]) == ["ICA_00"]

        page.get_by_label("Run (any echo").select_option(files[2].name)
        expect(page.get_by_text("Manual labels: 0")).to_be_visible()
        page.get_by_label("Component").select_option("ICA_01")
        page.get_by_role("button", name="ICA_01").click()
        expect(page.get_by_text("Manual labels: 1")).to_be_visible()

        page.reload()
        expect(page.get_by_label("Run (any echo")).to_have_value(files[2].name)
        browser.wait_until_idle(page)
        save_screenshot(page, "multiecho-reloaded")
        with page.expect_download() as download:
            page.get_by_text("Save labels").click()
        assert download.value.suggested_filename.startswith("multiecho_sub-sim_task-rest_echo-3")
        saved = pd.read_table(download.value.path())
        assert list(saved.Component[saved.decided_by == "manual reclassify"]) == ["ICA_01"]
