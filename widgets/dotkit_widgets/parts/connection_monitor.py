"""An alert for a lost or unresponsive connection to Python."""

from typing import ClassVar

import panel as pn
import param

from dotkit_widgets.style import CSS


class ConnectionMonitor(pn.reactive.ReactiveHTML):
    """Shows an alert if the websocket closes, or if a ping after an interaction gets no reply.

    The ping detects a notebook's dead kernel and a stalled tunnel, neither of which closes a
    websocket. An idle page sends nothing, so that a hub can still cull its server.
    """

    ping = param.Integer(0)
    pong = param.Integer(0)
    timeout_ms = param.Integer(10_000)

    _template = '<div id="holder"><p id="notice" role="alert" hidden></p></div>'
    _stylesheets: ClassVar = [CSS]
    _scripts: ClassVar = {
        "render": """
            state.alert = (text) => {
                Object.assign(notice, {textContent: text, hidden: !text})
                notice.classList.toggle("error", Boolean(text))
            }
            state.alert("")
            const sendPing = () => {
                data.ping += 1
                state.timeout ??= setTimeout(() => state.isLost || state.alert(
                    "Python does not answer: it is busy or has stopped. The plots below may not "
                    + "match the controls."
                ), data.timeout_ms)
            }
            for (const type of ["pointerup", "keyup"]) {
                view.root.el.addEventListener(type, () => {
                    clearTimeout(state.debounce)
                    state.debounce = setTimeout(sendPing, 1000)
                }, {capture: true})
            }
            model.document.on_event("connection_lost", () => {
                state.isLost = true
                state.alert(
                    "The connection to the server is lost, so nothing here can be computed or "
                    + "saved. Reload the page; if the server has stopped, start it and open the "
                    + "address that it prints."
                )
                for (const sibling of view.parent.child_views) {
                    if (sibling !== view) {
                        sibling.el.inert = true
                        sibling.el.style.opacity = 0.35
                    }
                }
                notice.scrollIntoView({block: "center"})
            })
        """,
        "pong": """
            clearTimeout(state.timeout)
            state.timeout = null
            if (!state.isLost) state.alert("")
        """,
    }

    @param.depends("ping", watch=True)
    def _send_pong(self) -> None:
        self.pong = self.ping
