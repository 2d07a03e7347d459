"""The forward dashboard, by its widgets and in a browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from tests import browser


def test_distant_click_moves_both_optodes(head):
    app = dw.dashboard("forward")
    for moved, vertex in ("detector", 5), ("source", 900), ("detector", 900):
        app.moved.value, app.scalp.vertex = moved, vertex
        source, detector = np.array(app.pair)
        np.testing.assert_allclose(
            source if moved == "source" else detector, head.scalp.vertices[vertex], atol=1e-6
        )
        assert np.linalg.norm(source - detector) == pytest.approx(app.separation.value, abs=1)


def test_fluence_scene_peaks_at_the_source(head):
    probe = dk.geometry.in_line(head, "C3", "FC3")
    banana = dk.light.banana(head, probe, 850)
    slice_mesh = dw.fluence_scene(head, probe, banana).actors["slice"].mapper.dataset
    brightest = slice_mesh.points[slice_mesh["light"].argmax()]
    assert np.linalg.norm(brightest - probe.sources["S1"]) < 3


def test_forward_dashboard_in_browser(tmp_path):
    with (
        browser.serve_dashboards(tmp_path) as address,
        browser.open_page(f"{address}/forward") as page,
    ):
        views = browser.wait_for_cortex(page)
        grey_matter_cell = page.locator("tr:visible", has_text="This channel").locator("td").nth(4)
        near = float(grey_matter_cell.inner_text())
        browser.save_screenshot(page, "forward-channel")
        with browser.expect_recolouring(page):
            browser.get_slider(page, "Separation").press("End")
        browser.wait_until(page, lambda: float(grey_matter_cell.inner_text()) > 1.5 * near)

        far, box = grey_matter_cell.inner_text(), views.first.bounding_box()
        views.first.click(position={"x": box["width"] / 2, "y": box["height"] / 2 - 25}, force=True)
        expect(grey_matter_cell).not_to_have_text(far)
        browser.save_screenshot(page, "forward-clicked")
        assert dk.load(browser.download_file(page, "Save result"))["cortex"].attrs["units"] == "mm"

        page.get_by_label("Photons").select_option("30,000")
        for tab in "Depth and separation", "Engines", "Montage":
            browser.open_tab(page, tab)
            page.get_by_alt_text(tab).wait_for()
            browser.save_screenshot(page, "forward-" + tab.split()[0].lower())
        expect(page.locator("tr:visible", has_text="Double density")).to_contain_text("50")
        expect(page.locator(".error")).to_have_count(0)
