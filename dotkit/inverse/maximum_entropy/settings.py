"""Settings and named variants of maximum entropy on the mean (MEM)."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_choice, require_fraction, require_positive
from dotkit.inverse.ridge import WEIGHT_FLOOR

MemVariant = Literal["default", "calibrated", "original"]


class MemSettings(TypedDict, total=False):
    """The fields of `AveragedSettings` and `TiledSettings`, as keyword arguments."""

    omega: float
    weight_floor: float
    parcel_radii: tuple[float, ...]
    parcellations: int
    seed: int
    omega1: float
    omega2: float
    parcel_radius: float
    parcel_order: int | None
    smoothness: float
    variance_factor: float
    calibrate: bool


@dataclass(frozen=True)
class TiledSettings:
    """Settings of cMEM on a single parcellation. Pass any of them to `mem` by keyword.

    The defaults are those of ``variant="calibrated"``. ``variant="original"`` sets
    ``weight_floor=0``, ``parcel_order=4`` and ``calibrate=False``.

    Parameters
    ----------
    omega1
        Depth-weighting exponent of the prior, from 0 to 1.
    omega2
        Depth-weighting exponent, from 0 to 1, of the minimum-norm image that scales the prior.
    weight_floor
        Added to each vertex's squared sensitivity in both depth weights, as a fraction of the
        maximum. It bounds the weights of vertices with almost no sensitivity.
    parcel_radius
        Parcel radius in mm along the cortex. It applies if ``parcel_order`` is None.
    parcel_order
        Parcel radius in mesh edges.
    smoothness
        Width σ, from 0 to 1, of the graph-Laplacian smoothing kernel within a parcel.
    variance_factor
        Prior variance of an active parcel, as a fraction of the minimum-norm image's mean energy
        in that parcel.
    calibrate
        Whether to rescale each sample's image to the least-squares fit of the data. This corrects
        the shrinkage of amplitudes by the prior.
    """

    omega1: float = 0.3
    omega2: float = 0.3
    weight_floor: float = WEIGHT_FLOOR
    parcel_radius: float = 18.0
    parcel_order: int | None = None
    smoothness: float = 0.6
    variance_factor: float = 0.05
    calibrate: bool = True

    def __post_init__(self) -> None:
        require_fraction("omega1", self.omega1)
        require_fraction("omega2", self.omega2)
        require_fraction("weight_floor", self.weight_floor)
        require_fraction("smoothness", self.smoothness)
        require_positive("variance_factor", self.variance_factor)
        require_positive("parcel_radius", self.parcel_radius)
        if self.parcel_order is not None:
            require_positive("parcel_order", self.parcel_order)


@dataclass(frozen=True)
class AveragedSettings:
    """Settings of the default MEM. Pass any of them to `mem` by keyword.

    Parameters
    ----------
    omega
        Depth-weighting exponent, from 0 to 1: a parcel's prior variance is proportional to its
        squared sensitivity to the power ``-omega``.
    weight_floor
        Added to each parcel's squared sensitivity in the depth weight, as a fraction of the
        maximum. It bounds the weights of parcels with almost no sensitivity.
    parcel_radii
        Radii of the candidate parcels in mm along the cortex, each from 1 to 100.
    parcellations
        Number of parcellations that are sampled and averaged.
    seed
        Random seed of the Gibbs sampler.
    """

    omega: float = 0.8
    weight_floor: float = 1e-3
    parcel_radii: tuple[float, ...] = (6.0, 10.0, 14.0, 19.0, 25.0)
    parcellations: int = 64
    seed: int = 0

    def __post_init__(self) -> None:
        require_fraction("omega", self.omega)
        require_fraction("weight_floor", self.weight_floor)
        require_positive("parcellations", self.parcellations)
        if not 1 <= min(self.parcel_radii, default=0) <= max(self.parcel_radii, default=0) <= 100:
            raise InputError(
                f"parcel_radii must be one or more radii from 1 to 100 mm, got {self.parcel_radii}."
            )


VARIANTS: dict[str, AveragedSettings | TiledSettings] = {
    "default": AveragedSettings(),
    "calibrated": TiledSettings(),
    "original": TiledSettings(weight_floor=0, parcel_order=4, calibrate=False),
}


def resolve_settings(
    variant: MemVariant, settings: MemSettings
) -> AveragedSettings | TiledSettings:
    """Return the defaults of ``variant``, overridden by ``settings``."""
    require_choice("variant", variant, VARIANTS)
    valid_names = [field.name for field in fields(VARIANTS[variant])]
    if unknown := [name for name in settings if name not in valid_names]:
        raise InputError(
            f"MEM with variant={variant!r} has no setting {format_list(unknown)}. Its settings "
            f"are {', '.join(valid_names)}."
        )
    # A radius in mm replaces the variant's radius in edges.
    overrides: dict[str, Any] = {"parcel_order": None} if "parcel_radius" in settings else {}
    return replace(VARIANTS[variant], **{**overrides, **settings})
