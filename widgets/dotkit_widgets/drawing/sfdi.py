"""Titles, colour ranges and the error ellipse, shared by the SFDI figures and dashboard."""

import numpy as np
import xarray as xr

MUA, MUSP = "μa (1/mm)", "μs′ (1/mm)"
BOUND_TITLES = {
    "mua_relative_sd": "SD of μa (%)",
    "musp_relative_sd": "SD of μs′ (%)",
    "correlation": "Correlation of their errors",
}
_CHI_95 = np.sqrt(-2 * np.log(0.05))  # The 95% radius of a standard bivariate Gaussian.


def get_bound_maps(bound: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the maps of a Cramér-Rao bound, with the relative SDs in percent."""
    return {k: bound[k].values * (1 if k == "correlation" else 100) for k in BOUND_TITLES}


def compute_colour_range(values: np.ndarray) -> tuple[float, float]:
    """Return the 0.5th and 99.5th percentiles of the finite values."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.5, 99.5]).tolist() if finite.size else (0.0, 1.0)
    return low, max(high, low + 1e-3 * abs(low) + 1e-12)


def compute_error_ellipse(mua: float, musp: float, bound: xr.Dataset) -> dict[str, np.ndarray]:
    """Return ``x`` and ``y`` of the 95% confidence ellipse of the estimates."""
    angle = np.linspace(0, 2 * np.pi, 100)
    phase = np.arccos(np.clip(bound.correlation.item(), -1, 1))
    return {
        "x": mua + _CHI_95 * bound.mua_sd.item() * np.cos(angle),
        "y": musp + _CHI_95 * bound.musp_sd.item() * np.cos(angle - phase),
    }
