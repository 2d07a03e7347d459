"""Driving dashboards and notebooks in Chromium, with every outside request blocked.

with serve_dashboards(tmp_path) as address, open_page(f"{address}/recording") as page:
    wait_for_cortex(page)
"""

import io
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.offline import create_offline_environment

# A first run builds the atlas and compiles the kernels.
TIMEOUT_MS = 180_000
LAB_PREFIX = "/user/x/"
_FLAGS = (
    "--use-angle=swiftshader --enable-unsafe-swiftshader --disable-background-networking "
    "--disable-component-update --disable-sync --no-first-run --disable-quic"
)
_IS_LAYOUT_STABLE = """() => {
    const plots = [...Bokeh.index.all_views()].filter((view) => view.frame && view.canvas_view)
    const visible = plots.filter((plot) => plot.el.checkVisibility({visibilityProperty: true}))
    const boxes = visible.map((plot) => [plot.el.getBoundingClientRect(), plot.frame.bbox.box])
    const layout = JSON.stringify(boxes)
    const stableCount = window.laidOut?.layout === layout ? window.laidOut.stableCount + 1 : 0
    window.laidOut = {layout, stableCount}
    return stableCount >= 2 && visible.every((plot) => plot.frame.bbox.width > 0)
}"""

_tokens = {}

expect.set_options(timeout=60_000)


def find_chromium():
    """Return the browser's path, or skip the test."""
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if path := shutil.which(name):
            return path
    pytest.skip("needs a browser: put chromium on PATH")


@contextmanager
def open_page(address, size=(1280, 900)):
    """Yield a page. On exit it fails if the page requested another host or a script threw."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS.split())
        context = browser.new_context(viewport={"width": size[0], "height": size[1]})
        context.set_default_timeout(TIMEOUT_MS)
        outside_requests, errors = [], []
        context.route(
            re.compile(r"^https?://(?!127\.0\.0\.1[:/])"),
            lambda route: (outside_requests.append(route.request.url), route.abort()),
        )
        context.on(
            "weberror", lambda event: errors.append(event.error.stack or event.error.message)
        )
        page = context.new_page()
        token = _tokens.get(urlsplit(address).port)
        page.goto(f"{address}?token={token}" if token else address)
        yield page
        browser.close()
        assert not outside_requests, outside_requests
        assert not errors, errors


@contextmanager
def serve_dashboards(directory, prefix=""):
    """Yield the address of a server that runs in ``directory``. `open_page` adds the token."""
    with run_dashboard_server(directory, prefix) as (_, address):
        yield address


@contextmanager
def run_dashboard_server(directory, prefix=""):
    """The server's process and address."""
    code = f"import dotkit_widgets as w; w.serve(port=0, prefix={prefix!r}, show=False)"
    announcement = r"(http://127\.0\.0\.1:(\d+)\S*)/\?token=(\w+) "
    with _run_server(["-c", code], directory, announcement) as (process, match):
        _tokens[int(match[2])] = match[3]
        try:
            yield process, match[1]
        finally:
            del _tokens[int(match[2])]


@contextmanager
def open_jupyterlab(directory, *cells):
    """A page of JupyterLab, under a prefix, in which a notebook of these cells has been started."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, directory / "test.ipynb")
    token = secrets.token_hex()
    options = (
        f"-m jupyterlab --no-browser --allow-root --ip=127.0.0.1 --port=0 "
        f"--IdentityProvider.token={token} --ServerApp.base_url={LAB_PREFIX} "
        "--LabApp.expose_app_in_browser=True --LabApp.news_url=None "
        "--LabApp.extension_manager=readonly "
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    )
    with (
        _run_server(options.split(), directory, r"(http://127\.0\.0\.1:[1-9]\d*)/") as (_, match),
        open_page(f"{match[1]}{LAB_PREFIX}lab/tree/test.ipynb?token={token}", (1500, 1200)) as page,
    ):
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        yield page


@contextmanager
def _run_server(arguments, directory, announcement):
    find_chromium()
    log = directory / ".server.log"
    private = {
        name: str(directory / f".{name.lower()}")
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    }
    with create_offline_environment(directory) as guard, log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=directory,
            env=os.environ | guard | private,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            deadline = time.monotonic() + TIMEOUT_MS / 1000
            while not (match := re.search(announcement, log.read_text(errors="replace"))):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield process, match
        finally:
            process.terminate()
            process.wait(30)
            print(log.read_text(errors="replace"))  # Shown if the test fails.


def wait_for_cortex(page):
    """The canvases of the page's cortex views, once they have been coloured."""
    page.locator(".cortex[data-drawn]").first.wait_for()
    wait_until_idle(page)
    return page.locator(".cortex canvas")


@contextmanager
def expect_recolouring(page):
    """Wait, on leaving, until the first cortex view has drawn new colours."""
    view = page.locator(".cortex").first
    before = view.get_attribute("data-drawn")
    yield
    expect(view).not_to_have_attribute("data-drawn", before)


def wait_until_idle(page):
    """Wait until no work is under way and no plot has moved for half a second.

    Bokeh lays plots out after showing them, and a click before that misses.
    """
    expect(page.locator("p.busy")).to_have_count(0)
    page.evaluate("window.laidOut = null")
    page.wait_for_function(_IS_LAYOUT_STABLE, polling=250)


def open_tab(page, title):
    """Open a tab of the page's dashboard, and wait until it is ready."""
    page.locator(".bk-tab", has_text=title).click()
    wait_until_idle(page)


def get_slider(page, label):
    """The handle of a slider; ``press("ArrowRight")`` moves it one step."""
    return page.locator(".bk-input-group", has_text=label).locator(".noUi-handle")


def drag_mouse(page, target, right, down=0):
    """Drag from the middle of an element, by so many pixels."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y + down, steps=4)
    page.mouse.up()


def get_pixels(target):
    """Return a screenshot of an element as an RGB integer array."""
    return np.asarray(Image.open(io.BytesIO(target.screenshot())).convert("RGB")).astype(int)


def save_screenshot(page, name):
    """Save a screenshot, if DOTKIT_SCREENSHOTS names a directory."""
    if directory := os.environ.get("DOTKIT_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(directory, f"{name}.png"))


def compute_changed_fraction(before, after):
    """The fraction of pixels that differ visibly."""
    return (np.abs(before - after).max(axis=-1) > 12).mean()


def download_file(page, label):
    """The path of the file that a save button gives."""
    with page.expect_download() as started:
        page.get_by_text(label).click()
    return started.value.path()


def wait_until(page, condition, timeout=30):
    """Wait for a condition, while the page goes on running."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was false for {timeout} s."
        page.wait_for_timeout(50)


def retry_gesture(page, gesture, has_succeeded):
    """Make a gesture on a Bokeh plot until it has worked, three times at most.

    On a busy machine the pointer can rest for 300 ms, which Bokeh takes for a long press.
    """
    for _ in range(2):
        gesture()
        with suppress(AssertionError):
            return wait_until(page, has_succeeded, timeout=10)
    gesture()
    wait_until(page, has_succeeded, timeout=60)
