import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from dotkit_widgets.style import SERIES
from tests import browser


def test_depth_weighting_slider_recomputes_only_its_method():
    app = dw.dashboard("depth-weighting")
    for slider, name in [("omega", 0), ("log_lambda", 0), ("omega1", 1), ("omega2", 1)]:
        before = app.dataset().concentration
        getattr(app, slider).value += 0.3
        differs = (app.dataset().concentration != before).any(["chromo", "vertex", "time"])
        assert differs.values.tolist() == [name == 0, name == 1]
    assert app.result.appraisals["Minimum norm"].regularisation[0] == pytest.approx(10**-1.2)


@pytest.mark.parametrize("snr", [0, 20])
def test_mem_vs_mne_handles_extreme_settings(snr):
    app = dw.dashboard("mem-vs-mne")
    app.snr.value, app.extent.value, app.shape.value = snr, 1, "irregular"
    for variant in app.variant.options:
        app.variant.value = variant
        assert app.dataset().auc.notnull().all()
        assert "error" not in app.message.pane.object
    app.view.vertex = 0
    assert "outside the field of view" in app.message.pane.object


def test_simulation_dashboards_in_browser(tmp_path):
    with (
        browser.serve_dashboards(tmp_path) as address,
        browser.open_page(f"{address}/mem-vs-mne") as page,
    ):
        views = browser.wait_for_cortex(page)
        browser.save_screenshot(page, "mem-vs-mne")
        before, box = browser.get_pixels(views.first), views.first.bounding_box()
        with browser.expect_recolouring(page):
            position = {"x": box["width"] / 2 + 25, "y": box["height"] / 2 - 15}
            views.first.click(position=position, force=True)
        browser.wait_until(
            page,
            lambda: (
                browser.compute_changed_fraction(before, browser.get_pixels(views.first)) > 0.002
            ),
        )
        assert dk.load(browser.download_file(page, "Save result")).sizes["method"] == 2
        page.get_by_text("Inside MEM").click()
        browser.save_screenshot(page, "mem-vs-mne-inside")

        page.goto(f"{address}/depth-weighting")
        browser.wait_for_cortex(page)
        with browser.expect_recolouring(page):
            browser.get_slider(page, "Depth exponent").press("ArrowRight")
        browser.save_screenshot(page, "depth-weighting")
        browser.open_tab(page, "Depth and size")
        expect(page.get_by_alt_text("Depth and size")).to_be_visible()
        browser.save_screenshot(page, "depth-weighting-trends")
        with Image.open(browser.download_file(page, "Save figure")) as figure:
            assert figure.size == (2100, 1200)  # The open tab's figure of trends, at 200 dpi.
            colours = {colour[:3] for _, colour in figure.getcolors(2**24)}
        assert {
            ImageColor.getrgb(colour) for colour in SERIES[:2]
        } <= colours  # One for each method.
