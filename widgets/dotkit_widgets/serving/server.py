"""Serving the dashboards on loopback."""

import os
import re
import secrets
import tempfile
import webbrowser
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import panel as pn
from markupsafe import Markup
from tornado.web import RequestHandler

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice
from dotkit_widgets import markup
from dotkit_widgets.launcher import SECRET_VARIABLE
from dotkit_widgets.parts.file_chooser import SERVED_UPLOAD_MB
from dotkit_widgets.registry import LESSON_NUMBERS, dashboard, dashboard_names, get_description
from dotkit_widgets.serving.authentication import require_proxy_secret, require_token
from dotkit_widgets.serving.session_cleanup import start_session_cleanup

ADDRESS = "127.0.0.1"
TOKEN_VARIABLE = "DOTKIT_TOKEN"
_REDIRECT_PAGE = Markup(
    '<!doctype html><meta http-equiv="refresh" content="0;url={0}"><a href="{0}">dotkit</a>'
)


def serve(
    name: str | None = None,
    *,
    port: int = 5006,
    prefix: str = "",
    show: bool = True,
    allow_origin: Sequence[str] = (),
) -> None:
    """Serve every dashboard and a page that lists them, until interrupted.

    Every request needs the token in the printed address. It is random, unless the environment
    variable ``DOTKIT_TOKEN`` sets it.

    Parameters
    ----------
    name
        The dashboard to open; by default, the list.
    port
        Port on 127.0.0.1; 0 selects a free port.
    prefix
        URL path that a proxy puts before every route.
    show
        Whether to open a browser.
    allow_origin
        Other ``host[:port]`` origins that may open a websocket, such as that of a proxy.
    """
    if name is not None:
        require_choice("name", name, dashboard_names())
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(24)
    if not re.fullmatch(r"[\w.~-]+", token, re.ASCII):
        raise InputError(f"{TOKEN_VARIABLE} must hold only ASCII letters, digits and . _ ~ -.")
    server = create_server(port, prefix, allow_origin, token=token)
    query = "" if os.environ.get(SECRET_VARIABLE) else f"?token={token}"
    address = f"http://{ADDRESS}:{server.port}{server.prefix}/{name or ''}{query}"
    print(f"Serving on {address} (Ctrl+C stops it)", flush=True)
    if not show:
        server.run_until_shutdown()
        return
    # Other accounts can read a browser's command line, so it gets a private file, not the token.
    with tempfile.TemporaryDirectory(prefix="dotkit-") as directory:
        redirect = Path(directory, "open.html")
        redirect.write_text(_REDIRECT_PAGE.format(address), encoding="utf-8")
        server.io_loop.add_callback(partial(webbrowser.open, redirect.as_uri()))
        server.run_until_shutdown()


def create_server(
    port: int, prefix: str = "", allow_origin: Sequence[str] = (), *, token: str
) -> Any:
    """Create a Bokeh server of all dashboards, bound to loopback and not yet started."""
    names = dashboard_names()
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    try:
        server = pn.serve(
            {name: _create_session_factory(name) for name in names},
            title={name: f"{get_description(name)[0]} · dotkit" for name in names},
            address=ADDRESS,
            port=port,
            prefix=prefix,
            extra_patterns=[("/?", _LandingHandler, {"page": _build_landing_page(prefix)})],
            use_index=False,
            redirect_root=False,
            websocket_max_message_size=2 * SERVED_UPLOAD_MB * 10**6,  # Uploads come as base64.
            # With many simultaneous sessions, connecting can exceed Bokeh's default of 15 s.
            unused_session_lifetime_milliseconds=60_000,
            start=False,
            show=False,
            verbose=False,
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot serve on port {port} ({error}). Choose another port.") from error
    # Bokeh has no public accessor for its Tornado application. Its auth_provider does not cover
    # static and extra routes, and allow_websocket_origin is read before port 0 is resolved.
    application = server._tornado
    local_origins = (f"{host}:{server.port}" for host in (ADDRESS, "localhost"))
    application.websocket_origins.update(local_origins, allow_origin)
    start_session_cleanup(server)
    if secret := os.environ.get(SECRET_VARIABLE):
        require_proxy_secret(application, secret)
    else:
        require_token(application, token, server.port, prefix)
    return server


def _create_session_factory(name: str) -> object:
    # Panel calls a function once for each session, but would display a partial as an object.
    return lambda: dashboard(name)


def _build_landing_page(prefix: str) -> str:
    card = Markup('<a class="card" href="{}/{}"><h3>{}</h3><b>{}</b><p class="muted">{}</p></a>')
    labels = {name: f"Lesson {number}" for name, number in LESSON_NUMBERS.items()}
    cards = (
        card.format(prefix, name, labels.get(name, ""), *get_description(name))
        for name in dashboard_names()
    )
    introduction = (
        "Each dashboard starts on simulated data, recomputes as you change its controls, and saves "
        "its result and its figure. The lesson of the same number explains it."
    )
    icon = Markup(files("dotkit_widgets").joinpath("icon.svg").read_text(encoding="utf-8"))
    return markup.page(
        "dotkit dashboards",
        [
            Markup('<div class="logo">{}</div>').format(icon),
            markup.paragraph(introduction, "muted"),
            Markup('<nav class="cards">{}</nav>').format(markup.join(cards)),
        ],
    )


class _LandingHandler(RequestHandler):
    def initialize(self, page: str) -> None:
        self.page = page

    def get(self) -> None:
        self.write(self.page)
