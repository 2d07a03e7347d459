"""Kernels for diffuse reflectance (Rd), its derivatives and the inverse Fisher information.

Rd depends only on ``alpha`` = μa/μs′ and ``nu`` = fx/μs′. Both models are the diffusion formula
times exp(spline). The spline is fitted to Monte Carlo, and is empty for the diffusion model.
"""

import numpy as np

from dotkit.core.kernels import compiled_fastmath
from dotkit.sfdi.forward.constants import NU_SCALE, NU_SPAN, ROOT_SCALE, ROOT_SPAN


def compute_boundary_constant(n: float) -> float:
    """Return A of Cuccia et al. (2009) for the refractive index ``n``."""
    reflection = 0.0636 * n + 0.668 + 0.710 / n - 1.440 / n**2
    return (1 - reflection) / (2 * (1 + reflection))


@compiled_fastmath(forceinline=True)
def _evaluate_basis(
    position: float, coefficient_count: int
) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """Return the index of the first nonzero cubic B-spline, and the four values and slopes."""
    index = max(0, min(int(position), coefficient_count - 4))
    t = position - index
    r = 1 - t
    values = (
        r**3 * (1 / 6),
        2 / 3 - t * t * (1 - t / 2),
        2 / 3 - r * r * (1 - r / 2),
        t**3 * (1 / 6),
    )
    return index, values, (-r * r / 2, t * (1.5 * t - 2), r * (2 - 1.5 * r), t * t / 2)


@compiled_fastmath(forceinline=True)
def _evaluate_spline(
    coefficients: np.ndarray, alpha: float, nu: float
) -> tuple[float, float, float]:
    """Return exp(spline), and the spline's derivatives with respect to ln alpha and ln nu."""
    (row_count, column_count), root = coefficients.shape, np.sqrt(alpha)
    row_scale, column_scale = (row_count - 3) / ROOT_SPAN, (column_count - 3) / NU_SPAN
    row, row_basis, row_slopes = _evaluate_basis(
        np.log(1 + root * (1 / ROOT_SCALE)) * row_scale, row_count
    )
    column, column_basis, column_slopes = _evaluate_basis(
        np.log(1 + nu * (1 / NU_SCALE)) * column_scale, column_count
    )
    value = by_row = by_column = 0.0
    for i in range(4):
        row_value = row_slope = 0.0
        for j in range(4):
            row_value += column_basis[j] * coefficients[row + i, column + j]
            row_slope += column_slopes[j] * coefficients[row + i, column + j]
        value += row_basis[i] * row_value
        by_row += row_slopes[i] * row_value
        by_column += row_basis[i] * row_slope
    by_alpha = by_row * row_scale * root / (2 * (ROOT_SCALE + root))
    return np.exp(value), by_alpha, by_column * column_scale * nu / (NU_SCALE + nu)


@compiled_fastmath(forceinline=True)
def compute_reflectance(
    boundary: float, correction: np.ndarray, alpha: float, nu: float
) -> tuple[float, float, float]:
    """Return Rd, and the derivatives of ln Rd with respect to ln alpha and ln nu."""
    factor, by_alpha, by_nu = (
        _evaluate_spline(correction, alpha, nu) if correction.size else (1.0, 0.0, 0.0)
    )
    albedo = 1 / (1 + alpha)
    absorption_term, frequency_term = 3 * alpha * albedo, (2 * np.pi * nu * albedo) ** 2
    attenuation = np.sqrt(absorption_term + frequency_term)  # μeff′ divided by μtr.
    reciprocal = 1 / ((attenuation + 1) * (attenuation + 3 * boundary))
    decay = (2 * attenuation + 1 + 3 * boundary) * reciprocal / max(attenuation, 1e-300)
    return (
        factor * 3 * boundary * albedo * reciprocal,
        by_alpha - albedo * (alpha + decay * (absorption_term / 2 - alpha * frequency_term)),
        by_nu - decay * frequency_term,
    )


@compiled_fastmath
def evaluate_model(
    boundary: float,
    table: np.ndarray,
    max_ratios: tuple[float, float],
    tissues: np.ndarray,
    fx: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill ``out``, shaped (1 or 3, tissue, fx), and count the points beyond ``max_ratios``.

    The rows of ``tissues`` are μa and μs′. Those of ``out`` are Rd and the derivatives of ln Rd
    with respect to ln μa and ln μs′. If ``boundary`` is NaN, exp(spline) replaces Rd.
    """
    outside_count = 0
    for i in range(tissues.shape[1]):
        for k in range(len(fx)):
            alpha, nu = tissues[0, i] / tissues[1, i], fx[k] / tissues[1, i]
            is_outside = alpha > max_ratios[0] or nu > max_ratios[1]
            outside_count += is_outside
            if is_outside or not np.isfinite(alpha + nu):
                value = by_alpha = by_nu = np.nan
            elif np.isnan(boundary):
                value, by_alpha, by_nu = _evaluate_spline(table, alpha, nu)
            else:
                value, by_alpha, by_nu = compute_reflectance(boundary, table, alpha, nu)
            out[0, i, k] = value
            if len(out) > 1:
                out[1, i, k], out[2, i, k] = by_alpha, -by_alpha - by_nu
    return outside_count


@compiled_fastmath
def invert_information(
    aa: float, ab: float, bb: float, determinant: float
) -> tuple[float, float, float]:
    """Return two SDs and their correlation from the entries of a 2 × 2 information matrix."""
    return np.sqrt(bb / determinant), np.sqrt(aa / determinant), -ab / np.sqrt(aa * bb)


@compiled_fastmath
def compute_bounds(slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `invert_information` for ``slopes`` (2, case, fx) and ``weights`` (case, fx)."""
    out = np.empty((3, len(weights)))
    for i in range(len(weights)):
        aa = ab = bb = 0.0
        for k in range(weights.shape[1]):
            a, b, w = slopes[0, i, k], slopes[1, i, k], weights[i, k]
            aa, ab, bb = aa + w * a * a, ab + w * a * b, bb + w * b * b
        out[0, i], out[1, i], out[2, i] = invert_information(aa, ab, bb, aa * bb - ab * ab)
    return out
