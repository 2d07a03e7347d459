"""State that survives a page reload, stored in the user's browser."""

from typing import ClassVar

import panel as pn
import param


class BrowserStorage(pn.reactive.ReactiveHTML):
    """JSON values in the browser, under keys that start with ``namespace``.

    ``persistent`` is written to localStorage, key by key, so that tabs do not erase each other's
    entries; None deletes an entry. ``session`` is written to this tab's sessionStorage. When the
    page loads, ``restored`` gets both, as {"persistent": ..., "session": ...}.
    """

    namespace = param.String()
    persistent = param.Dict({})
    session = param.Dict({})
    restored = param.Dict({})

    _template = '<span id="anchor" hidden></span>'
    _scripts: ClassVar = {
        "render": """
            const prefix = `${data.namespace}:`
            const entries = Object.entries(localStorage).filter(([key]) => key.startsWith(prefix))
            data.restored = {
                persistent: Object.fromEntries(
                    entries.map(([key, text]) => [key.slice(prefix.length), JSON.parse(text)])
                ),
                session: JSON.parse(sessionStorage.getItem(data.namespace) ?? "{}"),
            }
        """,
        "persistent": """
            for (const [key, value] of Object.entries(data.persistent)) {
                if (value === null) localStorage.removeItem(`${data.namespace}:${key}`)
                else localStorage.setItem(`${data.namespace}:${key}`, JSON.stringify(value))
            }
        """,
        "session": "sessionStorage.setItem(data.namespace, JSON.stringify(data.session))",
    }
