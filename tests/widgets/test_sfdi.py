import numpy as np
import pytest
from matplotlib.path import Path
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from dotkit_widgets.drawing.sfdi import compute_error_ellipse
from tests import browser


def test_error_ellipse_contains_95_percent_of_inversions():
    result = dw.dashboard("sfdi").result.bounds
    outline = Path(np.c_[*compute_error_ellipse(*result.point, result.bound).values()])
    inside = outline.contains_points(np.c_[result.draws.mua, result.draws.musp])
    assert inside.mean() == pytest.approx(0.95, abs=0.01)


def test_sfdi_dashboard_accepts_time_series_at_one_wavelength():
    tissue = dk.sfdi.example_tissue((40, 50)).isel(wavelength=0)
    reflectance = dk.sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.2], model="diffusion")
    app = dw.dashboard("sfdi", reflectance=reflectance.expand_dims(time=[0, 1, 2]))
    assert app.quantity.options == ["μa at 659 nm", "μs′ at 659 nm"] and app.frame.end == 2
    np.testing.assert_allclose(app.result.image.maps.mua, tissue.mua, rtol=1e-4)
    assert "not measured" in app.result.image.maps.noise_model
    assert "spatial correlation" in app.result.summary
    app.variant.value = "original"
    assert "independent ones" in app.result.summary
    expected = {
        "Bounds": 100 * app.result.bounds.maps.mua_relative_sd,
        "Image": app.result.image.maps.mua,
    }
    for app.tab, values in expected.items():
        np.testing.assert_allclose(app.figure().axes[0].collections[0].get_array(), values)


def check_sliders_clicks_and_drawing(page, name):
    depths = page.get_by_text("Half of the signal")
    expect(depths).to_contain_text("1.8 mm at fx 0, 0.82 mm at fx 0.1")
    maps = page.locator(".bound-map")
    browser.wait_until_idle(page)
    browser.save_screenshot(page, f"{name}-bounds")
    before = browser.get_pixels(maps.last)
    browser.get_slider(page, "Higher fx").press("End")
    expect(depths).to_contain_text("at fx 0.5")
    browser.wait_until(
        page, lambda: browser.compute_changed_fraction(before, browser.get_pixels(maps.last)) > 0.2
    )
    browser.retry_gesture(
        page,
        lambda: maps.first.click(position={"x": 170, "y": 90}, force=True),
        lambda: "1.8 mm" not in depths.inner_text(),
    )
    browser.save_screenshot(page, f"{name}-clicked")

    browser.open_tab(page, "Image")
    region = page.get_by_text("The region holds")
    text = region.inner_text()

    def draw_lasso():
        box = page.locator(".image-map").first.bounding_box()
        corners = [(box["x"] + x, box["y"] + y) for x, y in ((250, 90), (320, 110), (300, 170))]
        page.mouse.move(*corners[0])
        page.mouse.down()
        for corner in (*corners[1:], corners[0]):
            page.mouse.move(*corner, steps=5)
        page.mouse.up()

    browser.retry_gesture(page, draw_lasso, lambda: region.inner_text() != text)
    browser.save_screenshot(page, f"{name}-image")


def test_sfdi_dashboard_in_browser(tmp_path):
    tissue = dk.sfdi.example_tissue((20, 30))
    dk.save(100 * dk.sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1]), tmp_path / "<b>arm.nc")
    with (
        browser.serve_dashboards(tmp_path) as address,
        browser.open_page(f"{address}/sfdi") as page,
    ):
        check_sliders_clicks_and_drawing(page, "sfdi")
        page.get_by_label("Calibrated reflectance").select_option("<b>arm.nc")
        expect(page.locator(".error")).to_contain_text("<b>arm.nc: ")
        expect(page.get_by_role("button", name="Save result")).to_be_disabled()
        page.get_by_label("Calibrated reflectance").select_option("Simulated example")
        assert dk.load(browser.download_file(page, "Save result")).total_sd.units == "µM"
