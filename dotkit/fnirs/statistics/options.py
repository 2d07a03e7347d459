"""The keyword arguments that define a general linear model."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from dotkit.response import DoubleGamma

Basis = Literal["canonical", "derivative", "fir"]
Duration = float | Mapping[str, float] | None


class DesignOptions(TypedDict, total=False):
    """The keyword arguments of `dotkit.fnirs.design_matrix`, except its auxiliary traces."""

    basis: Basis
    duration: Duration
    fir: tuple[float, float, float]
    drift: int
    high_pass: float | None
    hrf: DoubleGamma


class ModelOptions(DesignOptions, total=False):
    """The keyword arguments of `dotkit.fnirs.glm` that define its design and its noise model."""

    aux: Sequence[str]
    order: int | None
    robust: bool
