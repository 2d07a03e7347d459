"""Lookup table (LUT) inversion of two frequencies.

The table's rows are R_low, and its columns are the relative drop, 1 - R_high/R_low.
"""

from functools import lru_cache

import numpy as np

from dotkit.core.kernels import compiled, compiled_fastmath
from dotkit.sfdi.forward.models import Limits, Model
from dotkit.sfdi.forward.reflectance_kernels import compute_reflectance
from dotkit.sfdi.inverse.gauss_newton import (
    CELL_COUNT,
    GOOD,
    INITIAL_GUESS,
    fit_pixel,
    interpolate_table,
)

# Relative interpolation errors above which a pixel is fitted by Gauss-Newton instead.
_VALUE_TOLERANCE, _SLOPE_TOLERANCE = 4e-5, 5e-4


@lru_cache(maxsize=4)
def build_lookup_table(model: Model, ratio: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return tables of initial guesses, of values (NaN where too coarse) and of slopes.

    By the scaling relation, one table serves all frequency pairs with the same ``ratio``.
    """
    nodes = _invert_nodes(model.boundary, model.correction, model.limits, np.array([ratio, 1.0]))
    # The error of bilinear interpolation is an eighth of the second differences.
    error, twice_centre = np.full_like(nodes, np.nan), 2 * nodes[1:-1, 1:-1]
    row_curvature = nodes[2:, 1:-1] + nodes[:-2, 1:-1] - twice_centre
    column_curvature = nodes[1:-1, 2:] + nodes[1:-1, :-2] - twice_centre
    error[1:-1, 1:-1] = (abs(row_curvature) + abs(column_curvature)) / 8
    is_accurate = (
        2 * error[..., 2] / nodes[..., 2] + error[..., 3] / nodes[..., 3] < _VALUE_TOLERANCE
    )
    for a, b in ((4, 5), (6, 7)):
        magnitude = abs(nodes[..., a]) + abs(nodes[..., b])
        is_accurate &= error[..., a] + error[..., b] < _SLOPE_TOLERANCE * magnitude
    values = np.where(is_accurate[..., None], nodes[..., 2:4], np.nan)
    return nodes[..., :2].copy(), values, nodes[..., 4:].copy()


@compiled_fastmath
def _invert_nodes(
    boundary: float, correction: np.ndarray, limits: Limits, ratios: np.ndarray
) -> np.ndarray:
    """Return the exact inverse at each node.

    Fields 0 and 1 are alpha and nu. Fields 2 and 3 are √(alpha R_low) and √drop / nu, which are
    nearly linear. Fields 4 to 7 are the drop times the derivatives of ln μa, then of ln μs′, with
    respect to the two ln Rd; they are NaN outside ``limits``.
    """
    nodes = np.empty((CELL_COUNT + 1, CELL_COUNT + 1, 8), np.float32)
    rd, weights = np.empty(2), np.ones(2)
    for row in range(CELL_COUNT + 1):
        alpha, nu = INITIAL_GUESS
        rd[0] = max(row, 0.5) / CELL_COUNT
        for column in range(CELL_COUNT + 1):
            drop = min(max(column, 0.5), CELL_COUNT - 0.5) / CELL_COUNT
            rd[1], node = rd[0] * (1 - drop), nodes[row, column]
            alpha, nu, _, is_valid = fit_pixel(
                boundary, correction, limits, ratios, rd, weights, alpha, nu
            )
            a, b = compute_reflectance(boundary, correction, alpha, nu * ratios[0])[1:]
            c, d = compute_reflectance(boundary, correction, alpha, nu)[1:]
            scale = drop / (a * d - b * c) if is_valid else np.nan
            node[0], node[1], node[2], node[3] = (
                alpha,
                nu,
                np.sqrt(alpha * rd[0]),
                np.sqrt(drop) / nu,
            )
            node[4], node[5] = (d + c) * scale, -(a + b) * scale
            node[6], node[7] = c * scale, -a * scale
    return nodes


@compiled(error_model="numpy", fastmath={"contract"})
def look_up_pixels(
    measured: np.ndarray,
    noise: np.ndarray,
    max_fx: float,
    values: np.ndarray,
    slopes: np.ndarray,
    out: tuple[np.ndarray, ...],
    flag: np.ndarray,
) -> None:
    """Invert pairs by bilinear interpolation, and clear ``flag`` where the table is accurate."""
    mua, musp, mua_sd, musp_sd, correlation = out
    for pixel in range(len(flag)):
        low = measured[0, pixel]
        drop = 1 - measured[1, pixel] / low
        if not (0 < low < 1 and 0 < drop < 1):
            continue
        row, column = low * CELL_COUNT, drop * CELL_COUNT
        scattering = max_fx * interpolate_table(values, row, column, 1) / np.sqrt(drop)
        absorption = interpolate_table(values, row, column, 0) ** 2 / low * scattering
        if not absorption > 0:
            continue
        flag[pixel], mua[pixel], musp[pixel] = GOOD, absorption, scattering
        if len(mua_sd):
            a = noise[0, pixel] * interpolate_table(slopes, row, column, 0)
            b = noise[1, pixel] * interpolate_table(slopes, row, column, 1)
            c = noise[0, pixel] * interpolate_table(slopes, row, column, 2)
            d = noise[1, pixel] * interpolate_table(slopes, row, column, 3)
            mua_norm, musp_norm = np.sqrt(a * a + b * b), np.sqrt(c * c + d * d)
            correlation[pixel] = (a * c + b * d) / (mua_norm * musp_norm)
            mua_sd[pixel], musp_sd[pixel] = (
                absorption * mua_norm / drop,
                scattering * musp_norm / drop,
            )
