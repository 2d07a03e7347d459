"""Many sessions on one server. The clients use Bokeh's protocol, as browsers do."""

import asyncio
import json
import re
import weakref

import panel as pn
import pytest
from bokeh.util.token import get_session_id
from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.websocket import websocket_connect

import dotkit_widgets as dw
from dotkit_widgets.serving import server as serving
from dotkit_widgets.serving import session_cleanup as session_cleanup
from tests.widgets import controls

SESSION_COUNT = 20
HEADERS = {"Authorization": "token secret"}


class Client:
    async def open_session(self, address, apps):
        http_client = AsyncHTTPClient(max_clients=SESSION_COUNT)
        page = await http_client.fetch(
            f"http://{address}", headers=HEADERS, connect_timeout=240, request_timeout=240
        )
        token = re.search('"token": ?"([^"]+)"', page.body.decode())[1]
        self.app = weakref.proxy(apps[get_session_id(token)])
        self.socket = await websocket_connect(
            HTTPRequest(f"ws://{address}/ws", headers=HEADERS),
            on_message_callback=lambda _: None,
            subprotocols=["bokeh", token],
        )
        await self.send_message("PULL-DOC-REQ", {})
        await self.send_patch("MessageSent", msg_type="bokeh_event", msg_data=_READY)
        await controls.wait_until(lambda: self.app.result is not None)

    async def drag_widget(self, widget, values):
        [(model, _)] = widget._models.values()
        for value in values:
            value = str(value) if isinstance(widget, pn.widgets.Select) else value
            await self.send_patch("ModelChanged", model={"id": model.id}, attr="value", new=value)

    async def send_patch(self, kind, **event):
        await self.send_message("PATCH-DOC", {"events": [{"kind": kind, **event}]})

    async def send_message(self, kind, content):
        for part in ({"msgid": "1", "msgtype": kind}, {}, content):
            await self.socket.write_message(json.dumps(part))


_READY = {"type": "event", "name": "document_ready", "values": {"type": "map"}}


@pytest.mark.filterwarnings("ignore::dotkit.DataWarning")
def test_twenty_sessions_have_separate_state_and_are_released(tmp_path, monkeypatch):
    apps = weakref.WeakValueDictionary()

    def create_tracked_dashboard(name):
        app = apps[pn.state.curdoc.session_context.id] = dw.dashboard(name)
        return app

    async def run_session(port, number):
        names = dw.dashboard_names()
        round_index, name_index = divmod(number, len(names))
        client = Client()
        await client.open_session(f"127.0.0.1:{port}/{names[name_index]}", apps)
        calls, errors = controls.record_computations(client.app)
        name, widget = controls.get_main_input(client.app)
        slider_values = controls.list_values(widget)
        start = (
            sum(slider_value < widget.value for slider_value in slider_values)
            if hasattr(widget, "step")
            else 0
        )
        last = slider_values[
            (start + 1 + round_index) % len(slider_values)
        ]  # Differs between the sessions of a dashboard.
        await client.drag_widget(widget, [*slider_values[-2:], last])
        await controls.wait_until(lambda: errors or (calls and calls[-1][name] == last))
        await controls.wait_until_idle(client.app)
        assert not errors
        return client, name, last

    async def run_all_sessions():
        server = serving.create_server(0, token="secret")
        server.start()
        sessions = await asyncio.gather(
            *(run_session(server.port, number) for number in range(SESSION_COUNT))
        )
        assert len(apps) == SESSION_COUNT
        for client, name, value in sessions:
            assert controls.get_inputs(client.app)[name] == value
            client.socket.close()
        await controls.wait_until(
            lambda: not any(s.connection_count for s in server.get_sessions())
        )
        server._tornado._unused_session_lifetime_milliseconds = 0  # Not the usual minute.
        await server._tornado._cleanup_sessions()
        await controls.wait_until(lambda: not apps, 30)
        server.stop()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(serving, "dashboard", create_tracked_dashboard)
    monkeypatch.setattr(session_cleanup, "CHECK_INTERVAL_MS", 200)
    asyncio.run(run_all_sessions())
