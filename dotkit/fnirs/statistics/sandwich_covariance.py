"""A frequency-domain sandwich covariance, for the autocorrelation that prewhitening leaves.

An autoregressive model fits the whole spectrum, of which a haemodynamic response occupies a
fiftieth. The noise spectrum is therefore estimated again, at the design's own frequencies.
"""

import numpy as np
from scipy import fft, ndimage

_SMOOTHING_HZ = 0.03
_MIN_SMOOTHING_BINS = 7


def compute_sandwich_covariance(
    whitened: np.ndarray,
    scores: np.ndarray,
    inverse: np.ndarray,
    sample_counts: np.ndarray,
    task: np.ndarray,
    rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' covariance of the task's coefficients, and its degrees of freedom.

    Parameters
    ----------
    whitened, scores
        The whitened regressors (series, regressor, time) and residuals, padded with zeros.
    inverse
        The pseudo-inverses of the regressors' Gram matrices.
    sample_counts
        How many samples each series has before its padding.
    """
    size = fft.next_fast_len(whitened.shape[-1], real=True)
    width = max(_MIN_SMOOTHING_BINS, round(_SMOOTHING_HZ * size / rate)) | 1

    def smooth_spectrum(spectrum: np.ndarray) -> np.ndarray:
        for _ in range(2):
            spectrum = ndimage.uniform_filter1d(spectrum, width, mode="mirror")
        return spectrum

    # Real and imaginary parts alternate along the last axis.
    design = fft.rfft(whitened, size).view(float)
    influence = inverse @ design
    # The fit has removed part of the noise from the residuals, most at its own frequencies.
    residual_dof = sample_counts[:, None] - _sum_real_and_imaginary(
        np.einsum("srf,srf->sf", design, influence)
    )
    smoothed_dof = smooth_spectrum(residual_dof)
    noise = (
        smooth_spectrum(_sum_real_and_imaginary(fft.rfft(scores, size).view(float) ** 2))
        / smoothed_dof
    )
    bin_weights = np.r_[1, np.full(residual_dof.shape[1] - 2, 2), 1 + size % 2] / size
    influence = influence[:, task]
    covariance = influence * np.repeat(noise * bin_weights, 2, axis=1)[:, None] @ influence.mT

    # Satterthwaite: each variance is a weighted sum of the residuals' periodogram.
    weights = smooth_spectrum(_sum_real_and_imaginary(influence**2) / smoothed_dof[:, None])
    dof_fractions = residual_dof * bin_weights * size / sample_counts[:, None]
    total, squares = (
        (term * dof_fractions[:, None]).sum(axis=-1) for term in (weights, weights**2)
    )
    with np.errstate(invalid="ignore"):  # A regressor that lies entirely in bad spans gives 0 / 0.
        return covariance, np.fmin.reduce(total**2 / squares, axis=1) * sample_counts / size


def _sum_real_and_imaginary(parts: np.ndarray) -> np.ndarray:
    return parts[..., ::2] + parts[..., 1::2]
