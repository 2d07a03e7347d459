"""Rows, columns and text that fill their width."""

from typing import Any

import panel as pn

from dotkit_widgets import markup
from dotkit_widgets.style import CSS

WIDE: dict[str, Any] = {"sizing_mode": "stretch_width"}


def row(*parts: Any, **layout: Any) -> pn.Row:
    """Return a row that fills its width."""
    return pn.Row(*parts, **WIDE | layout)


def column(*parts: Any, **layout: Any) -> pn.Column:
    """Return a column that fills its width."""
    return pn.Column(*parts, **WIDE | layout)


class Text(pn.viewable.Viewer):
    """A pane for blocks from `markup`. Plain strings are escaped."""

    def __init__(self, *blocks: str, **layout: Any) -> None:
        super().__init__()
        layout = WIDE | {"margin": (0, 10)} | layout
        self.pane = pn.pane.HTML(stylesheets=[CSS], disable_math=True, **layout)
        self.set(*blocks)

    def __panel__(self) -> pn.pane.HTML:
        return self.pane

    def set(self, *blocks: str) -> None:
        """Replace the content."""
        self.pane.object = str(markup.join(blocks))


class Pages(dict[str, Text]):
    """A `Text` for each tab that is drawn only while it is open, by title."""

    def __missing__(self, tab: str) -> Text:
        return self.setdefault(tab, Text())

    def show(self, tab: str, html: str) -> None:
        """Set the content of ``tab``, and clear the other tabs, which are out of date."""
        for title, text in self.items():
            text.set(html if title == tab else "")
