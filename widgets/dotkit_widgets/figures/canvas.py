"""The shared Matplotlib figure style."""

import io
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dotkit_widgets.style import GRID, INK, MUTED, SERIES

_TITLE: dict[str, Any] = {"loc": "left", "fontsize": 10}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 9, "title_fontsize": 9}


class SubplotOptions(TypedDict, total=False):
    """Keyword arguments of `matplotlib.figure.Figure.subplots`."""

    sharex: bool | Literal["none", "all", "row", "col"]
    sharey: bool | Literal["none", "all", "row", "col"]
    width_ratios: Sequence[float] | None
    height_ratios: Sequence[float] | None
    gridspec_kw: dict[str, Any] | None


class Canvas(Figure):
    """A figure that a notebook displays without pyplot.

    It changes no global state, so threads can draw concurrently and users' plots keep their style.
    """

    def png(self, dpi: float = 110) -> bytes:
        """Return the figure as the bytes of a PNG file, at ``dpi`` dots per inch."""
        file = io.BytesIO()
        self.set_dpi(dpi)
        # savefig would draw everything twice.
        FigureCanvasAgg(self).print_png(file, pil_kwargs={"compress_level": 3})
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


class StyledAxes(Axes):
    """Axes whose titles and legends default to the shared style."""

    def set_title(self, label: str, *args: Any, **options: Any) -> Any:
        return super().set_title(label, *args, **_TITLE | options)

    def legend(self, *args: Any, **options: Any) -> Any:
        return super().legend(*args, **LEGEND | options)


def escape_mathtext(text: object) -> str:
    """Escape user text so that Matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    title: str = "",
    simulated: bool = False,
    size: tuple[float, float] | None = None,
    **subplots: Unpack[SubplotOptions],
) -> tuple[Canvas, np.ndarray]:
    """Create a figure in dotkit's style.

    Parameters
    ----------
    rows, columns
        Shape of the grid of axes.
    title
        Title of the figure.
    simulated
        Whether to label the data as simulated.
    size
        Width and height in inches.
    **subplots
        Passed to `matplotlib.figure.Figure.subplots`, such as ``sharex``.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A notebook displays it, and ``figure.png()`` returns it as PNG bytes.
    axes : numpy.ndarray
        The axes in row-major order, as a 1-D array.

    Examples
    --------
    >>> from dotkit_widgets import figures
    >>> figure, (left, right) = figures.new_figure(1, 2, title="Decay")
    >>> lines = left.plot([0, 1, 2], [1.0, 0.4, 0.1])
    >>> png = figure.png()
    """
    figure = Canvas(figsize=size or (9, 0.8 + 2.4 * rows), layout="constrained", facecolor="white")
    if simulated:
        title = f"{title} (simulated data)" if title else "Simulated data"
    if title:
        figure.suptitle(
            escape_mathtext(title), x=0.01, ha="left", color=INK, fontweight="bold", fontsize=11
        )
    axes = figure.subplots(
        rows, columns, squeeze=False, subplot_kw={"axes_class": StyledAxes}, **subplots
    ).ravel()
    for panel in axes:
        panel.set_prop_cycle(color=SERIES)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[:].set_color(MUTED)
        panel.tick_params(colors=MUTED, labelsize=9)
        panel.grid(color=GRID)
        panel.set_axisbelow(True)
    return figure, axes
