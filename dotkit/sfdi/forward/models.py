"""Selection and caching of the forward model: white Monte Carlo or diffusion."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from dotkit.core.cache import Arrays, load_or_compute
from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice, require_in_range
from dotkit.sfdi.forward.constants import (
    DEFAULT_G,
    DEFAULT_N,
    DEFAULT_TABLE_PATH,
    DEFAULT_TABLE_PHOTONS,
    MAX_ALPHA,
    MAX_NU,
)
from dotkit.sfdi.forward.reflectance_kernels import compute_boundary_constant

ModelName = Literal["monte_carlo", "diffusion"]
Limits = tuple[float, float, float, float, float]
_CUSTOM_TABLE_PHOTONS, _MIN_PHOTONS, _MAX_PHOTONS = 2_000_000, 100_000, 10**10
_TABLE_FORMAT = 1


@dataclass(frozen=True)
class Model:
    """Forward model of a homogeneous half-space. Create it with `forward_model`.

    Parameters
    ----------
    name
        ``"monte_carlo"`` or ``"diffusion"``.
    n, g
        Refractive index and Henyey-Greenstein anisotropy. ``g`` is None for diffusion.
    photons, seed
        Photon count and random seed of the Monte Carlo run.
    correction
        Spline coefficients of the log ratio of reflectance to that of diffusion.
    depth
        Spline coefficients of ln(depth × μs′), for each tabulated percentile.
    """

    name: str
    n: float
    g: float | None = None
    photons: int | None = None
    seed: int | None = None
    correction: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0)), compare=False, repr=False
    )
    depth: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name}, n = {self.n:g}" + ("" if self.g is None else f", g = {self.g:g}")

    @property
    def boundary(self) -> float:
        """The boundary constant A of the diffusion formula."""
        return compute_boundary_constant(self.n)

    @property
    def limits(self) -> Limits:
        """The minimum and maximum of μa/μs′, then of fx/μs′, that an inversion can return.

        The last is the fx/μs′ of a pair's lower frequency above which a low μa has two solutions.
        """
        if self.name == "diffusion":
            return 1e-7, 100.0, 1e-4, 100.0, np.inf
        return 2e-5, MAX_ALPHA, 1e-3, MAX_NU, 0.55

    @property
    def reach(self) -> tuple[float, float]:
        """The maximum μa/μs′ and fx/μs′ for which reflectance is defined."""
        return (np.inf, np.inf) if self.name == "diffusion" else (MAX_ALPHA, MAX_NU)

    @property
    def parameters(self) -> dict[str, object]:
        """The settings that are stored as attributes of results."""
        return {
            "model": self.name,
            "n": self.n,
            "g": self.g,
            "photons": self.photons,
            "seed": self.seed,
        }


def forward_model(
    model: ModelName | Model = "monte_carlo",
    *,
    n: float | None = None,
    g: float | None = None,
    photons: int | None = None,
    seed: int = 0,
) -> Model:
    """Create a forward model to pass as ``model`` to any SFDI function.

    Parameters
    ----------
    model
        ``"monte_carlo"``, ``"diffusion"``, or a `Model`, which is returned unchanged.
    n, g
        Refractive index (default 1.4) and Henyey-Greenstein anisotropy (default 0.8). Diffusion
        ignores ``g``.
    photons, seed
        Photon count and random seed of the white Monte Carlo run. The default table, of 40 million
        photons, ships with dotkit. Other settings default to 2 million and are cached on disk.

    Returns
    -------
    Model
        The forward model.
    """
    if isinstance(model, Model):
        if (n, g, photons) != (None, None, None):
            raise InputError(
                f"n, g and photons must be omitted if model is a Model, got {n=}, {g=} and "
                f"{photons=}."
            )
        return model
    require_choice("model", model, ("monte_carlo", "diffusion"))
    n, g = DEFAULT_N if n is None else float(n), DEFAULT_G if g is None else float(g)
    require_in_range("The refractive index n", n, 1, 2)
    if model == "diffusion":
        return Model(model, n)
    require_in_range("The anisotropy g", g, -0.9, 0.99)
    if photons is None:
        is_default = (n, g, seed) == (DEFAULT_N, DEFAULT_G, 0)
        photons = DEFAULT_TABLE_PHOTONS if is_default else _CUSTOM_TABLE_PHOTONS
    require_in_range("photons", photons, _MIN_PHOTONS, _MAX_PHOTONS)
    return _load_monte_carlo_model(n, g, int(photons), int(seed))


@lru_cache(maxsize=32)
def _load_monte_carlo_model(n: float, g: float, photons: int, seed: int) -> Model:
    def run_simulation() -> Arrays:
        # Imported here, because the default table needs neither SciPy nor the transport kernels.
        from dotkit.sfdi.forward.white_monte_carlo import build_table

        return build_table(*settings)

    settings = n, g, photons, seed
    if settings == (DEFAULT_N, DEFAULT_G, DEFAULT_TABLE_PHOTONS, 0):
        with np.load(DEFAULT_TABLE_PATH) as file:
            table = dict(file)
    else:
        table = load_or_compute("sfdi-white", (_TABLE_FORMAT, settings), run_simulation)
    return Model("monte_carlo", *settings, table["correction"], table["depth"])
