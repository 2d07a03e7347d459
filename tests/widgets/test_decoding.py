from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from tests import browser


def test_decoding_dashboard_follows_its_controls():
    app = dw.dashboard("decoding")
    error = app.result.decoded["error"].mean()
    app.lag.value = 14
    assert app.result.decoded["error"].mean() > 2 * error
    app.task.value = "sides"
    assert app.lag.value == 12
    app.manual_threshold.value, app.threshold.value = True, 1
    assert (app.result.decoded["decoded"] == "rest").all()
    decoded_line = app.figure().axes[1].lines[-1]
    assert decoded_line.get_label() == "decoded" and set(decoded_line.get_ydata()) == {0}


def test_decoding_dashboard_in_browser(tmp_path):
    with (
        browser.serve_dashboards(tmp_path) as address,
        browser.open_page(f"{address}/decoding") as page,
    ):
        view = browser.wait_for_cortex(page).first
        caption = page.locator("p.frame")
        expect(caption).to_contain_text("At 66 s. Seen one lag earlier: 310°")
        expect(page.locator("input[type=range]")).to_have_attribute("max", "403")
        browser.save_screenshot(page, "decoding-play")
        before = browser.get_pixels(view)
        page.locator("button.play").click()
        expect(caption).not_to_contain_text("At 66 s")
        browser.wait_until(
            page, lambda: browser.compute_changed_fraction(before, browser.get_pixels(view)) > 0.002
        )
        page.locator("button.pause").click()

        for tab in ("Scores", "Data quality", "Density"):
            page.locator(".bk-tab", has_text=tab).click()
            page.get_by_alt_text(tab).wait_for()
            browser.save_screenshot(page, "decoding-" + tab.lower().replace(" ", "-"))
        errors = dk.load(browser.download_file(page, "Save result"))["error"].mean(
            ["train", "test"]
        )
        assert errors.idxmin() == "High density, 13 mm"

        page.locator(".bk-tab", has_text="Scores").click()
        page.get_by_label("Task").select_option(label="Left, right or rest")
        page.get_by_text("left vs rest").first.wait_for()
        browser.save_screenshot(page, "decoding-roc")
        page.locator(".bk-tab", has_text="Play").click()
        expect(caption).to_contain_text("Seen: ")
        browser.save_screenshot(page, "decoding-play-sides")
