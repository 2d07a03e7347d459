"""Bokeh plots for dashboards, in the shared style."""

from typing import Any

from bokeh.plotting import figure

from dotkit_widgets.style import GRID, INK, MUTED


def new_chart(x: str, y: str, *, title: str = "", height: int = 240, **options: Any) -> figure:
    """Create an empty Bokeh plot with labelled axes. Create it once, then update its data."""
    options = {"tools": "box_zoom,reset", "sizing_mode": "stretch_width"} | options
    chart = figure(x_axis_label=x, y_axis_label=y, title=title, height=height, **options)
    chart.toolbar.update(logo=None, autohide=True)
    chart.outline_line_color = None
    chart.title.update(text_color=INK, text_font_size="13px", text_font_style="normal")
    chart.grid.grid_line_color = GRID
    chart.axis.axis_label_text_font_style = "normal"
    chart.axis.minor_tick_line_color = None
    chart.axis.axis_line_color = chart.axis.major_tick_line_color = MUTED
    return chart
