"""The served dashboards' token, and what a page does when its server is gone."""

import asyncio
import signal

import pytest
from playwright.sync_api import expect
from tornado.httpclient import AsyncHTTPClient

from dotkit_widgets.launcher import SECRET_HEADER, SECRET_VARIABLE
from dotkit_widgets.serving.server import create_server
from tests import browser

PATHS = ["/", "/meg", "/meg/ws", "/meg/autoload.js", "/meg/metadata", "/static/js/bokeh.min.js"]


def fetch_responses(requests):
    """Return a new server's response to each path and headers. ``{port}`` is substituted."""

    async def fetch_all():
        server = create_server(0, token="secret")
        server.start()
        try:
            return [
                await AsyncHTTPClient().fetch(
                    f"http://127.0.0.1:{server.port}{path}",
                    headers={name: text.format(port=server.port) for name, text in headers.items()},
                    raise_error=False,
                )
                for path, headers in requests
            ]
        finally:
            server.stop()

    return asyncio.run(fetch_all())


@pytest.mark.parametrize(
    ("query", "headers"),
    [("", {}), ("?token=", {}), ("?token=%C3%A9", {"Cookie": "dotkit-token-{port}=wrong"})],
)
def test_create_server_rejects_every_route_without_token(query, headers):
    for response in fetch_responses([(path + query, headers) for path in PATHS]):
        assert response.code == 403 and "Set-Cookie" not in response.headers


def test_create_server_accepts_query_token_then_cookie():
    cookie = {"Cookie": "dotkit-token-{port}=secret"}
    first, second = fetch_responses([("/?token=secret", {}), (PATHS[-1], cookie)])
    assert (first.code, second.code) == (200, 200)
    assert "=secret; Path=/; HttpOnly" in first.headers["Set-Cookie"]


def test_create_server_behind_jupyter_accepts_only_proxy_secret(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, "proxy")
    responses = fetch_responses([("/?token=secret", {}), ("/", {SECRET_HEADER: "proxy"})])
    assert [response.code for response in responses] == [403, 200]


def test_page_shows_a_stalled_and_a_lost_connection(tmp_path):
    with (
        browser.run_dashboard_server(tmp_path) as (process, address),
        browser.open_page(f"{address}/sfdi") as page,
    ):
        expect(page.get_by_role("button", name="Save result")).to_be_enabled()
        browser.wait_until_idle(page)
        alert = page.get_by_role("alert")
        expect(alert).to_have_count(0)
        process.send_signal(signal.SIGSTOP)
        try:
            browser.get_slider(page, "Frequencies").press("ArrowRight")
            expect(alert).to_contain_text("does not answer")
            browser.save_screenshot(page, "stalled")
        finally:
            process.send_signal(signal.SIGCONT)
        expect(alert).to_have_count(0)
        process.kill()
        expect(alert).to_contain_text("connection to the server is lost")
        browser.save_screenshot(page, "lost")
