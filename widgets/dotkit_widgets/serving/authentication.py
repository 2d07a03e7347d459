"""Token authentication for every route of the dashboard server."""

import secrets
from collections.abc import Callable
from typing import Any

from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.web import Application, OutputTransform, RequestHandler

from dotkit_widgets import markup
from dotkit_widgets.launcher import SECRET_HEADER

_FORBIDDEN_TEXT = (
    "These dashboards need a token. Open the address that the dotkit dashboard command printed, "
    "with its ?token= part."
)


def require_token(application: Application, token: str, port: int, prefix: str) -> None:
    """Accept ``token`` as a query argument, an Authorization header or a cookie.

    The response to a request with the query argument sets the cookie, which the page's scripts,
    websocket and links then use.
    """
    # Browsers share cookies between the ports of a host.
    cookie_name = f"dotkit-token-{port}"

    def has_query_token(request: HTTPServerRequest) -> bool:
        return any(_is_equal(value, token) for value in request.query_arguments.get("token", ()))

    def is_authenticated(request: HTTPServerRequest) -> bool:
        cookie = request.cookies.get(cookie_name)
        return (
            has_query_token(request)
            or (cookie is not None and _is_equal(cookie.value.encode(), token))
            or _is_equal(request.headers.get("Authorization", "").encode(), f"token {token}")
        )

    class SetTokenCookie(OutputTransform):
        def __init__(self, request: HTTPServerRequest) -> None:
            self._sets_cookie = has_query_token(request)

        def transform_first_chunk(
            self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
        ) -> tuple[int, HTTPHeaders, bytes]:
            if self._sets_cookie:
                attributes = f"Path={prefix or '/'}; HttpOnly; SameSite=Lax"
                headers.add("Set-Cookie", f"{cookie_name}={token}; {attributes}")
            return status_code, headers, chunk

    application.add_transform(SetTokenCookie)
    _guard_routes(application, is_authenticated)


def require_proxy_secret(application: Application, secret: str) -> None:
    """Accept only requests that came through Jupyter's proxy, which checks Jupyter's token."""
    _guard_routes(
        application,
        lambda request: _is_equal(request.headers.get(SECRET_HEADER, "").encode(), secret),
    )


def _guard_routes(
    application: Application, is_authorised: Callable[[HTTPServerRequest], bool]
) -> None:
    find_handler = application.find_handler

    def find_authorised_handler(request: HTTPServerRequest, **options: Any) -> Any:
        if is_authorised(request):
            return find_handler(request, **options)
        return application.get_handler_delegate(request, _ForbiddenHandler)

    application.find_handler = find_authorised_handler  # type: ignore[method-assign]


def _is_equal(actual: bytes, expected: str) -> bool:
    return secrets.compare_digest(actual, expected.encode())


class _ForbiddenHandler(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish(markup.page("dotkit dashboards", [markup.paragraph(_FORBIDDEN_TEXT, "error")]))
