"""White Monte Carlo: one run without absorption gives every reflectance and sampling depth.

``python -m dotkit.sfdi.forward.white_monte_carlo`` rebuilds the table that ships with dotkit.
"""

from functools import partial

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import j1

from dotkit.core.cache import Arrays
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.light.monte_carlo.photon_physics import LANE_COUNT, F, create_random_states
from dotkit.sfdi.forward.constants import (
    DEFAULT_G,
    DEFAULT_N,
    DEFAULT_TABLE_PATH,
    DEFAULT_TABLE_PHOTONS,
    DEPTH_PERCENTS,
    NU_SCALE,
    NU_SPAN,
    ROOT_SCALE,
    ROOT_SPAN,
)
from dotkit.sfdi.forward.photon_transport import simulate_escapes
from dotkit.sfdi.forward.reflectance_kernels import compute_boundary_constant, evaluate_model

_BATCH_SIZE = 500_000
# Few enough pieces that the spline smooths the sampling noise, which derivatives would amplify.
_PIECE_COUNTS = 10, 16
_SAMPLES_PER_PIECE = 8
# Logarithmic bin edges, in units of 1/μs′.
_RADII = np.geomspace(1e-4, 1e4, 1000 + 1)
_PATHS = np.geomspace(1e-4, 1e7, 800 + 1)
_DEPTHS = np.geomspace(2e-3, 2e3, 80 + 1)
_DEPTH_TALLY_BINNING = 5


def build_table(n: float, g: float, photons: int, seed: int) -> Arrays:
    """Return spline coefficients: ``correction`` of ln(Rd / diffusion), ``depth`` of ln(d μs′)."""
    batches = [
        (start, min(_BATCH_SIZE, photons - start)) for start in range(0, photons, _BATCH_SIZE)
    ]
    tallies = thread_map(partial(_tally_batch, n, g, seed), batches, "White Monte Carlo")
    tally, depth_tally = next(tallies)
    for batch_tally, batch_depth_tally in tallies:
        tally += batch_tally
        depth_tally += batch_depth_tally

    alpha_fractions, nu_fractions = (
        np.linspace(0, 1, _SAMPLES_PER_PIECE * pieces + 1) for pieces in _PIECE_COUNTS
    )
    alpha = (ROOT_SCALE * np.expm1(alpha_fractions * ROOT_SPAN)) ** 2
    nu = NU_SCALE * np.expm1(nu_fractions * NU_SPAN)
    tissues, diffusion = np.array([alpha, np.ones_like(alpha)]), np.empty((1, len(alpha), len(nu)))
    evaluate_model(
        compute_boundary_constant(n), np.empty((0, 0)), (np.inf, np.inf), tissues, nu, diffusion
    )
    with limit_blas_threads():
        rd = _compute_hankel_transform(tally, alpha, nu, 1) / photons
        # With few photons, the lowest reflectances of the table can be negative.
        log_ratio = np.log(np.maximum(rd, 1 / photons) / diffusion[0])
        depths = _compute_log_depth_quantiles(
            _compute_hankel_transform(depth_tally, alpha, nu, _DEPTH_TALLY_BINNING)
        )
        left, right = (
            _build_spline_fit_matrix(*values)
            for values in zip((alpha_fractions, nu_fractions), _PIECE_COUNTS, strict=True)
        )
        return {"correction": left @ log_ratio @ right.T, "depth": left @ depths @ right.T}


def _tally_batch(
    n: float, g: float, seed: int, batch: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return histograms of escaped weight by (path, radius) and by (depth, path, radius)."""
    start, photons = batch
    *lengths, weight = simulate_escapes(
        photons, F(n), F(g), create_random_states((seed, start), LANE_COUNT + 1)
    ).T
    radius, path, depth = (
        np.searchsorted(edges[1:-1], values)
        for edges, values in zip((_RADII, _PATHS, _DEPTHS), lengths, strict=True)
    )

    def compute_histogram(bins: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
        flat = np.ravel_multi_index(bins, shape)
        return np.bincount(flat, weight, int(np.prod(shape))).reshape(shape)

    paths, radii = len(_PATHS) - 1, len(_RADII) - 1
    coarse = len(_DEPTHS) - 1, paths // _DEPTH_TALLY_BINNING, radii // _DEPTH_TALLY_BINNING
    return (
        compute_histogram((path, radius), (paths, radii)),
        compute_histogram(
            (depth, path // _DEPTH_TALLY_BINNING, radius // _DEPTH_TALLY_BINNING), coarse
        ),
    )


def _compute_hankel_transform(
    tally: np.ndarray, alpha: np.ndarray, nu: np.ndarray, step: int
) -> np.ndarray:
    """Return the sum of exp(-alpha L) J0(2π nu r) over photons."""
    paths, radii = _PATHS[::step], _RADII[::step, None]
    survival = np.exp(-alpha[:, None] * np.sqrt(paths[1:] * paths[:-1]))
    # J0 is averaged over each ring. Its value at the middle would alias in the wide rings.
    k = np.maximum(2 * np.pi * nu, 1e-12)
    fringe = np.diff(2 * radii * j1(k * radii) / k, axis=0) / np.diff(radii**2, axis=0)
    return survival @ tally @ fringe


def _compute_log_depth_quantiles(by_depth: np.ndarray) -> np.ndarray:
    """Return ln(depth) at the `DEPTH_PERCENTS` percentiles of the detected signal."""
    cumulative = np.cumsum(by_depth, axis=0)
    fraction = np.maximum.accumulate(cumulative / cumulative[-1], axis=0)
    levels, edges = np.array(DEPTH_PERCENTS) / 100, np.log(_DEPTHS[1:])
    return np.apply_along_axis(lambda column: np.interp(levels, column, edges), 0, fraction)


def _build_spline_fit_matrix(fractions: np.ndarray, pieces: int) -> np.ndarray:
    """Return the matrix from values to the least-squares coefficients of a uniform cubic spline."""
    knots = np.arange(-3, pieces + 4) / pieces
    return np.linalg.pinv(BSpline.design_matrix(fractions, knots, 3).toarray())


if __name__ == "__main__":
    np.savez(
        DEFAULT_TABLE_PATH,
        allow_pickle=False,
        **build_table(DEFAULT_N, DEFAULT_G, DEFAULT_TABLE_PHOTONS, 0),
    )
