"""The registry of dashboards. Each is a package in ``dashboards``, imported on first use."""

from __future__ import annotations  # inspect.signature must not import Panel.

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dotkit.core.validation import require_choice
from dotkit_widgets import dashboards

if TYPE_CHECKING:
    from dotkit_widgets.parts.dashboard import Dashboard

# The dashboards in the order of the list, each with the first lesson that opens it.
LESSON_NUMBERS = {
    "recording": 1,
    "forward": 2,
    "depth-weighting": 3,
    "mem-vs-mne": 4,
    "decoding": 5,
    "sfdi": 6,
    "meg": 7,
    "multiecho": 8,
}


class DashboardOptions(TypedDict, total=False):
    """Initial data of the built-in dashboards. Each dashboard takes only its own keys."""

    recording: Any
    method: str
    head: Any
    task: str
    reflectance: Any
    noise: Any
    table: Any
    value: str
    result: Any


def dashboard_names() -> list[str]:
    """List the names that `dashboard` and ``dotkit dashboard`` accept.

    Returns
    -------
    list of str
        The names in the order of the lessons, then those of added packages that have no lesson.
    """
    modules = pkgutil.iter_modules(dashboards.__path__)
    names = [module.name.replace("_", "-") for module in modules if module.ispkg]
    return list(dict.fromkeys([*LESSON_NUMBERS, *names]))


def get_description(name: str) -> tuple[str, str]:
    """Return a dashboard's title and summary, from its package's docstring."""
    title, _, summary = (
        importlib.import_module(_get_package_name(name)).__doc__ or name
    ).partition("\n\n")
    return title.rstrip("."), summary.strip()


def dashboard(
    name: str, *, tab: str | None = None, **options: Unpack[DashboardOptions]
) -> Dashboard:
    """Create a dashboard and compute its first result.

    Parameters
    ----------
    name
        One of `dashboard_names`.
    tab
        Title of the tab to open; by default, the first.
    **options
        Initial data: ``recording`` and ``method`` for "recording", ``head`` for "forward",
        ``task`` for "decoding", ``reflectance`` and ``noise`` for "sfdi", ``table`` and ``value``
        for "meg", and ``result`` for "multiecho".

    Returns
    -------
    Dashboard
        A Panel viewer, which a notebook displays as the last line of a cell.
    """
    require_choice("name", name, dashboard_names())
    module = importlib.import_module(f"{_get_package_name(name)}.app")
    return module.App(**options).start(name, *get_description(name), tab)


def _get_package_name(name: str) -> str:
    return f"{dashboards.__name__}.{name.replace('-', '_')}"
