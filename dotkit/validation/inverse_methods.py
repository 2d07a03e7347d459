"""The inverse methods that a simulation study compares, with their depth weights."""

from dataclasses import dataclass
from typing import Unpack

import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice
from dotkit.inverse.registry import MethodOptions, get_inverse_method
from dotkit.validation.simulation import BASELINE_S, WINDOW_S
from dotkit.validation.simulation_setup import Bench

# For each name: the registered method, its variant, and the names of its depth-weighting exponents.
_METHOD_SPECS = {
    "mem": ("mem", "default", ("omega",)),
    "mem_calibrated": ("mem", "calibrated", ("omega1", "omega2")),
    "mem_original": ("mem", "original", ("omega1", "omega2")),
    "minimum_norm": ("minimum_norm", "default", ("omega",)),
    "minimum_norm_original": ("minimum_norm", "original", ("omega",)),
}


@dataclass(frozen=True)
class Method:
    """An inverse method with its depth weights.

    Parameters
    ----------
    name
        "mem" or "minimum_norm", alone or followed by "_original"; or "mem_calibrated".
    weights
        (ω1, ω2) for the original and calibrated MEM, and (ω,) for the others. Empty for the
        method's defaults.
    """

    name: str
    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_choice("name", self.name, _METHOD_SPECS)
        weight_names = _METHOD_SPECS[self.name][2]
        if self.weights and len(self.weights) != len(weight_names):
            raise InputError(
                f"weights of {self.name} must be ({', '.join(weight_names)}), got {self.weights}."
            )

    def __str__(self) -> str:
        return f"{self.name}({self.label})" if self.weights else self.name

    @property
    def label(self) -> str:
        """The method's label along the ``weights`` dimension of a study."""
        return ", ".join(f"{weight:g}" for weight in self.weights) or "default"

    def solve(
        self, bench: Bench, data: xr.DataArray, **options: Unpack[MethodOptions]
    ) -> xr.Dataset:
        """Reconstruct simulated data at the wavelengths that they contain.

        Parameters
        ----------
        bench
            Provides the sensitivity and the cortex.
        data
            Optical density over ``wavelength, channel, time``, as from `simulate`.
        **options
            Passed to the method's function in `dotkit.inverse`.

        Returns
        -------
        xarray.Dataset
            That function's result, for the 40 s after the onset.
        """
        method_name, variant, weight_names = _METHOD_SPECS[self.name]
        settings = {"baseline": BASELINE_S, "window": WINDOW_S, "variant": variant}
        weights = dict(zip(weight_names, self.weights, strict=False))
        return get_inverse_method(method_name).solve(
            bench.sensitivity, data, bench.cortex, **{**settings, **weights, **options}
        )


PAPER_METHODS = (
    Method("mem_original", (0.3, 0.3)),
    Method("mem_original", (0.3, 0.5)),
    Method("mem_original", (0.5, 0.5)),
    Method("minimum_norm_original", (0.3,)),
    Method("minimum_norm_original", (0.5,)),
)
