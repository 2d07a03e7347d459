"""Gauss-Newton fit of optical properties to the reflectance of each pixel.

The unknowns are ``alpha`` = μa/μs′ and ``nu`` = (highest fx)/μs′. ``ratios`` are the frequencies
divided by the highest, in increasing order.
"""

import numpy as np

from dotkit.core.kernels import compiled, compiled_fastmath
from dotkit.sfdi.forward.models import Limits
from dotkit.sfdi.forward.reflectance_kernels import compute_reflectance, invert_information

GOOD, OUTSIDE, MISSING = range(3)
CELL_COUNT = 512  # Along each axis of the lookup table.
INITIAL_GUESS = 0.02, 0.15
_MAX_ITERATIONS = 60
# The step after one this small would be under 1e-6. Two frequencies converge quadratically.
_TOLERANCE, _PAIR_TOLERANCE = 2e-5, 4e-4
_MAX_STEP_FACTOR = 3.0
_MAX_AMBIGUOUS_ALPHA = 0.025


@compiled_fastmath
def fit_pixel(
    boundary: float,
    correction: np.ndarray,
    limits: Limits,
    ratios: np.ndarray,
    measured: np.ndarray,
    weights: np.ndarray,
    alpha: float,
    nu: float,
) -> tuple[float, float, tuple[float, float, float], bool]:
    """Fit one pixel, starting from ``alpha`` and ``nu``.

    Return the estimates, the entries of the information matrix of their logarithms, and whether
    the fit converged to a unique solution within ``limits``.
    """
    is_pair, has_converged = len(ratios) == 2, False
    tolerance = _PAIR_TOLERANCE if is_pair else _TOLERANCE
    for _ in range(_MAX_ITERATIONS):
        aa = ab = bb = alpha_score = nu_score = 0.0
        for k in range(len(ratios)):
            rd, by_alpha, by_nu = compute_reflectance(boundary, correction, alpha, nu * ratios[k])
            # Residuals are relative to the model, so that noise does not bias the weights. A pair
            # has an exact solution, to which log residuals converge from further away.
            residual = np.log(measured[k] / rd) if is_pair else measured[k] / rd - 1
            a, b = weights[k] * by_alpha, weights[k] * by_nu
            aa, ab, bb = aa + a * by_alpha, ab + a * by_nu, bb + b * by_nu
            alpha_score, nu_score = alpha_score + a * residual, nu_score + b * residual
        alpha_step = (bb * alpha_score - ab * nu_score) / (aa * bb - ab * ab)
        if not np.isfinite(alpha_step):
            break
        # Reflectance is nearly linear in the square root of alpha.
        root_factor = min(max(1 + alpha_step / 2, 1 / _MAX_STEP_FACTOR), _MAX_STEP_FACTOR)
        new_alpha = min(max(alpha * root_factor * root_factor, limits[0]), limits[1])
        clipped_step = 2 * (np.sqrt(new_alpha / alpha) - 1)
        nu_step = (nu_score - ab * clipped_step) / bb
        nu_factor = min(1 + abs(nu_step), _MAX_STEP_FACTOR)
        new_nu = min(max(nu * nu_factor if nu_step > 0 else nu / nu_factor, limits[2]), limits[3])
        step_size = abs(clipped_step) + abs(new_nu / nu - 1)
        alpha, nu = new_alpha, new_nu
        if step_size < tolerance:
            has_converged = True
            break
    is_inside = (limits[0] < alpha) & (alpha < limits[1]) & (limits[2] < nu) & (nu < limits[3])
    is_ambiguous = is_pair and ratios[0] * nu > limits[4] and alpha < _MAX_AMBIGUOUS_ALPHA
    return alpha, nu, (aa, ab, bb), has_converged and is_inside and not is_ambiguous


@compiled(inline="always")
def interpolate_table(table: np.ndarray, row: float, column: float, field: int) -> float:
    """Interpolate one field of a table bilinearly at a fractional row and column."""
    i, j = np.uint32(row), np.uint32(min(column, CELL_COUNT - 1))
    upper = table[i, j, field] + (column - j) * (table[i, j + 1, field] - table[i, j, field])
    lower = table[i + 1, j, field] + (column - j) * (
        table[i + 1, j + 1, field] - table[i + 1, j, field]
    )
    return upper + (row - i) * (lower - upper)


@compiled(error_model="numpy")
def fit_flagged_pixels(
    boundary: float,
    correction: np.ndarray,
    limits: Limits,
    fx: np.ndarray,
    measured: np.ndarray,
    noise: np.ndarray,
    initial_table: np.ndarray,
    out: tuple[np.ndarray, ...],
    flag: np.ndarray,
) -> None:
    """Fit every pixel with a nonzero ``flag``, starting from ``initial_table`` if not empty.

    ``out`` holds mua, musp, mua_sd, musp_sd and correlation; the last three may be empty.
    """
    ratios, rd, weights = fx / fx[-1], np.empty(len(fx)), np.empty(len(fx))
    mua, musp, mua_sd, musp_sd, correlation = out
    for pixel in range(len(flag)):
        if not flag[pixel]:
            continue
        weighted_sum = 0.0
        for k in range(len(fx)):
            rd[k], weights[k] = measured[k, pixel], 1 / noise[k, pixel] ** 2
            weighted_sum += rd[k] * weights[k]
        mua[pixel] = musp[pixel] = np.nan
        if len(mua_sd):
            mua_sd[pixel] = musp_sd[pixel] = correlation[pixel] = np.nan
        flag[pixel] = OUTSIDE if np.isfinite(weighted_sum) else MISSING
        is_ordered = 0 < rd[-1] < rd[0] < 1
        if flag[pixel] == MISSING or rd[0] <= 0 or (len(fx) == 2 and not is_ordered):
            continue
        alpha, nu = INITIAL_GUESS
        if initial_table.size and is_ordered:
            row, column = rd[0] * CELL_COUNT, (1 - rd[-1] / rd[0]) * CELL_COUNT
            alpha = interpolate_table(initial_table, row, column, 0)
            nu = interpolate_table(initial_table, row, column, 1)
        alpha, nu, (aa, ab, bb), is_valid = fit_pixel(
            boundary, correction, limits, ratios, rd, weights, alpha, nu
        )
        if not is_valid:
            continue
        scattering = fx[-1] / nu
        flag[pixel], mua[pixel], musp[pixel] = GOOD, alpha * scattering, scattering
        if len(mua_sd):
            # ln alpha is ln μa minus ln μs′, and ln nu is a constant minus ln μs′.
            mua_cv, musp_cv, correlation[pixel] = invert_information(
                aa, -aa - ab, aa + 2 * ab + bb, aa * bb - ab * ab
            )
            mua_sd[pixel], musp_sd[pixel] = mua_cv * alpha * scattering, musp_cv * scattering
