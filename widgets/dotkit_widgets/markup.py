"""HTML elements for reports and dashboards, named as in HTML. Plain strings are escaped."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from markupsafe import Markup

from dotkit_widgets.style import CSS, Scale

_PAGE = Markup(
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<link rel="icon" href="data:,"><title>{title}</title><style>{css}</style></head>\n'
    "<body><main>{heading}\n{body}</main></body></html>\n"
)


def page(name: str, blocks: Iterable[str], *, simulated: bool = False) -> str:
    """Return a self-contained HTML document with the title ``name``."""
    heading = title(name, simulated=simulated)
    return str(_PAGE.format(title=name, css=Markup(CSS), heading=heading, body=join(blocks)))


def join(blocks: Iterable[str]) -> Markup:
    """Concatenate blocks."""
    return Markup("\n").join(blocks)


def title(text: str, *, simulated: bool = False) -> Markup:
    """Return the page heading, with a badge if the data are simulated."""
    badge = Markup('<span class="badge">simulated data</span>') if simulated else ""
    return Markup("<h1>{}{}</h1>").format(text, badge)


def heading(text: str) -> Markup:
    """Return a section heading."""
    return Markup("<h2>{}</h2>").format(text)


def paragraph(text: str, kind: str = "") -> Markup:
    """Return a paragraph. ``kind`` is its CSS class: "muted", "note", "error" or "busy"."""
    return Markup('<p class="{}">{}</p>').format(kind, text)


def table(frame: pd.DataFrame) -> Markup:
    """Return a table without its index, with floats to three significant figures."""

    def format_row(tag: str, cells: Iterable[object]) -> Markup:
        texts = (f"{float(f'{c:.3g}'):g}" if isinstance(c, float) else c for c in cells)
        cell = Markup("<{0}>{1}</{0}>")
        return Markup("<tr>{}</tr>").format(join(cell.format(tag, text) for text in texts))

    lines = [
        format_row("th", frame.columns),
        *(format_row("td", row) for row in frame.itertuples(index=False)),
    ]
    return Markup("<table>{}</table>").format(join(lines))


def settings(values: Mapping[Any, Any]) -> Markup:
    """Return a "Settings" section with one row for each item."""
    texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values.values()]
    frame = pd.DataFrame({"Setting": values.keys(), "Value": texts})
    return heading("Settings") + table(frame)


def row(*blocks: str) -> Markup:
    """Return blocks side by side, wrapping to the available width."""
    return Markup('<div class="row">{}</div>').format(join(blocks))


def figure(*blocks: str, caption: str) -> Markup:
    """Return blocks under a caption."""
    return Markup("<figure><figcaption>{}</figcaption>{}</figure>").format(caption, join(blocks))


def encode_png_data_url(png: bytes) -> str:
    """Return a PNG file as a data URL."""
    return "data:image/png;base64," + base64.b64encode(png).decode()


def image(png: bytes, description: str) -> Markup:
    """Return an image element for a PNG file, such as ``figure.png()``."""
    tag = Markup('<img style="max-width: 100%" src="{}" alt="{}">')
    return tag.format(encode_png_data_url(png), description)


def colour_bar(scale: Scale) -> Markup:
    """Return the colour bar of a scale, with ticks and label."""
    return Markup(
        '<div class="bar"><div class="ramp" style="background: {}"></div><div class="ticks">'
        "<span>{}</span><span>{}</span><span>{}</span></div>{}</div>"
    ).format(scale.gradient, *scale.ticks, scale.label)
