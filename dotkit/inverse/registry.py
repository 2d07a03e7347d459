"""The registry of inverse methods, by the name that options and results use."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import xarray as xr

import dotkit.inverse
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.intervals import Interval
from dotkit.core.validation import require_choice
from dotkit.inverse.maximum_entropy.settings import MemSettings, MemVariant

MethodName = Literal["mem", "minimum_norm", "tikhonov"]


class MethodSettings(MemSettings, total=False):
    """The settings of the inverse methods. Each method takes those that it documents."""

    baseline: Interval | None
    window: Interval | None
    variant: MemVariant
    regularisation: float | None
    lambda1: float
    lambda2: float
    smoothing: float


class MethodOptions(MethodSettings, total=False):
    """The keyword arguments of the inverse methods: their settings, and samples of the noise."""

    noise: xr.DataArray | None


@dataclass(frozen=True)
class InverseMethod:
    """An inverse method's name in `dotkit.inverse`, and its label for figures and reports."""

    name: MethodName
    label: str

    @property
    def solve(self) -> Callable[..., xr.Dataset]:
        """The function, which is imported on first use."""
        return getattr(dotkit.inverse, self.name)

    def validate_options(self, names: Iterable[str]) -> None:
        """Raise `InputError` for an unknown keyword, unless the function checks them itself."""
        parameters = inspect.signature(self.solve).parameters
        is_variadic = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        if not is_variadic and (unknown := sorted(set(names) - parameters.keys())):
            raise InputError(f"options must be options of {self.name}, got {format_list(unknown)}.")


INVERSE_METHODS: dict[str, InverseMethod] = {
    method.name: method
    for method in (
        InverseMethod("mem", "MEM"),
        InverseMethod("minimum_norm", "Minimum norm"),
        InverseMethod("tikhonov", "Tikhonov"),
    )
}


def get_inverse_method(name: str) -> InverseMethod:
    """Return the registered method of this name."""
    require_choice("method", name, INVERSE_METHODS)
    return INVERSE_METHODS[name]
