"""The ipywidgets slider that the lessons use."""

from collections.abc import Iterable

import ipywidgets


def slider(label: str, values: Iterable[float], value: float) -> ipywidgets.SelectionSlider:
    """Create a slider for ``ipywidgets.interact`` that updates when it is released.

    Parameters
    ----------
    label
        Text beside the slider.
    values
        Selectable values.
    value
        Initial value, one of ``values``.

    Returns
    -------
    ipywidgets.SelectionSlider
        The slider.
    """
    return ipywidgets.SelectionSlider(
        description=label,
        options=[(f"{option:g}", option) for option in map(_round_value, values)],
        value=value,
        continuous_update=False,
        style={"description_width": "190px"},
        layout={"width": "480px"},
    )


def _round_value(value: float) -> float:
    """Return a built-in number without the rounding errors of ``numpy.arange``."""
    value = round(float(value), 9)
    return int(value) if value.is_integer() else value
