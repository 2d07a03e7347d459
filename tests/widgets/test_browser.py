import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from tests import browser


def get_chart_title(page):
    return page.evaluate(
        """() => Bokeh.documents.flatMap((d) => [...d.all_models])
            .find((m) => m.type === "Title" && m.text.startsWith("Vertex")).text"""
    )


def check_drawing_and_interaction(page):
    views = browser.wait_for_cortex(page)
    # HbO is red. Software WebGL paints some time after it is handed the colours.
    browser.wait_until(
        page, lambda: (browser.get_pixels(views.first) @ [1, 0, -1] > 60).mean() > 0.002
    )
    before = browser.get_pixels(views.first)
    browser.save_screenshot(page, "jupyterlab")

    with browser.expect_recolouring(page):
        browser.get_slider(page, "Time from onset").press("Home")
    browser.wait_until(
        page,
        lambda: (
            0.002 < browser.compute_changed_fraction(before, browser.get_pixels(views.first)) < 0.2
        ),
    )

    # The title is written by Python, so its change shows that the click arrived.
    title = get_chart_title(page)
    box = views.first.bounding_box()
    position = {"x": box["width"] / 2 + 30, "y": box["height"] / 2 + 20}
    views.first.click(position=position, force=True)
    browser.wait_until(page, lambda: get_chart_title(page) != title)

    def is_marked_at_click():
        dark = np.argwhere(browser.get_pixels(views.first).max(axis=-1) < 25)
        return (
            len(dark) and np.hypot(*(np.median(dark, axis=0) - (position["y"], position["x"]))) < 12
        )

    browser.wait_until(page, is_marked_at_click)


def check_file_errors(page):
    page.get_by_label("File", exact=True).select_option("<b>cut.snirf")
    expect(page.locator(".error")).to_contain_text("<b>cut.snirf")
    # Both this upload and the saved result are larger than the proxy's own limit on a message.
    upload = page.get_by_label("Upload a file").first
    upload.set_input_files({"name": "sent.nirs", "mimeType": "", "buffer": bytes(9 * 10**6)})
    expect(page.locator(".error")).to_contain_text("sent.nirs:")
    expect(upload).to_have_value("")  # Else a browser ignores a second choice of that file.
    browser.save_screenshot(page, "error")
    expect(page.get_by_role("button", name="Save result")).to_be_disabled()
    page.get_by_label("File", exact=True).select_option("Simulated example")
    expect(page.locator(".error")).to_have_count(0)
    assert (
        dk.load(browser.download_file(page, "Save result"))["concentration"].attrs["units"] == "µM"
    )


def get_websocket_status(address, **headers):
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    parts = urlsplit(address)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", parts.path, headers=upgrade | headers)
        return connection.getresponse().status


def test_dashboard_works_in_notebook_and_from_launcher_under_prefix(tmp_path):
    (tmp_path / "<b>cut.snirf").write_bytes(b"not a recording")
    with (tmp_path / "huge.snirf").open("wb") as file:
        file.truncate(8 * 10**6)
    with browser.open_jupyterlab(
        tmp_path, "import dotkit_widgets as dw\ndw.dashboard('recording')"
    ) as lab:
        check_drawing_and_interaction(lab)
        with browser.expect_recolouring(lab):
            lab.get_by_label("Method").select_option("Minimum norm")
        lab.get_by_label("Upload a file").first.set_input_files(tmp_path / "huge.snirf")
        expect(lab.locator(".error")).to_contain_text("huge.snirf: an upload must be at most 7 MB")

        lab.evaluate("void jupyterapp.commands.execute('launcher:create')")
        with lab.expect_popup() as opened:
            lab.locator(".jp-LauncherCard:visible", has_text="dotkit dashboards").click()
        browser.save_screenshot(lab, "launcher")
        page = opened.value
        expect(page.locator(".card")).to_have_count(len(dw.dashboard_names()))
        expect(page.locator(".card h3").nth(2)).to_have_text("Lesson 3")
        browser.save_screenshot(page, "landing")
        page.locator(".card").first.click()
        views = browser.wait_for_cortex(page)
        browser.save_screenshot(page, "served")

        title, other = get_chart_title(page), browser.get_pixels(views.last)
        browser.drag_mouse(page, views.first, 70)
        browser.wait_until(
            page,
            lambda: browser.compute_changed_fraction(other, browser.get_pixels(views.last)) > 0.1,
        )
        assert get_chart_title(page) == title
        check_file_errors(page)

        # Only a user with Jupyter's cookie and origin can connect.
        socket, site = f"{page.url}/ws", f"http://{urlsplit(page.url).netloc}"
        cookie = "; ".join(
            "{name}={value}".format(**cookie_data) for cookie_data in page.context.cookies()
        )
        assert get_websocket_status(socket, Origin=site, Cookie=cookie) == 101
        assert get_websocket_status(socket, Origin=site) == 403
        assert get_websocket_status(socket, Origin="http://elsewhere.invalid", Cookie=cookie) == 403
        log = (tmp_path / ".server.log").read_text()
        direct = re.search(r"Serving on (http://[\d.:]+)", log)[1]
        assert get_websocket_status(socket.replace(site, direct), Origin=direct) == 403
