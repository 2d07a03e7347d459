"""The jupyter-server-proxy entry point: the dashboards' tile in JupyterLab's launcher."""

import secrets
import sys
from importlib.resources import files
from typing import Any

import tornado.websocket

SECRET_VARIABLE, SECRET_HEADER = "DOTKIT_PROXY_SECRET", "X-Dotkit-Secret"
_MAX_MESSAGE_BYTES = 2**30


def proxy_entry() -> dict[str, Any]:
    """Return the configuration with which Jupyter starts and proxies the dashboard server."""
    # jupyter-server-proxy reads its limit from this private name and has no setting for it. At the
    # default of 10 MiB, saving an image would close the connection.
    tornado.websocket._default_max_message_size = _MAX_MESSAGE_BYTES
    # Binder's public host is unknown in advance. Jupyter checks the user's token and origin, and
    # forwards the request as a local one with a secret that other accounts on the machine lack.
    secret = secrets.token_hex()
    options = ["--no-browser", "--port", "{port}", "--prefix", "{base_url}dashboards"]
    return {
        "command": [sys.executable, "-P", "-m", "dotkit", "dashboard", *options],
        "environment": {SECRET_VARIABLE: secret},
        "request_headers_override": {"Origin": "http://127.0.0.1:{port}", SECRET_HEADER: secret},
        "absolute_url": True,
        "timeout": 120,
        "launcher_entry": {
            "title": "dotkit dashboards",
            "icon_path": str(files(__package__).joinpath("icon.svg")),
        },
    }
