"""The haemodynamic response function (HRF), and its convolution with events."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice

__all__ = ["CANONICAL", "DoubleGamma", "convolution_matrix", "to_events"]


@dataclass(frozen=True)
class DoubleGamma:
    """A double-gamma HRF: a gamma density minus a later, smaller one. Call it on times in s.

    Its area is 1, so the response to a long stimulus settles at 1. The defaults are SPM's
    canonical response, which peaks at 5 s.

    Parameters
    ----------
    delay, undershoot_delay
        The means of the two densities, in s.
    dispersion, undershoot_dispersion
        Their scales, in s.
    undershoot
        The second density's area as a share of the first's.
    """

    delay: float = 6.0
    undershoot_delay: float = 16.0
    dispersion: float = 1.0
    undershoot_dispersion: float = 1.0
    undershoot: float = 1 / 6

    def __post_init__(self) -> None:
        smooth = 0 < 2 * self.dispersion < self.delay
        smooth &= 0 < 2 * self.undershoot_dispersion < self.undershoot_delay
        if not (smooth and 0 <= self.undershoot < 1):
            raise InputError(
                f"{self} is not a valid response: each delay must exceed twice its dispersion, "
                "which must be positive, and undershoot must be at least 0 and under 1."
            )

    def __call__(self, time: ArrayLike, derivative: int = 0) -> np.ndarray:
        """Return the response in 1/s; its slope for ``derivative=1``; its integral for -1."""
        require_choice("derivative", derivative, (-1, 0, 1))
        after = np.maximum(np.asarray(time, float), 0)
        peak = _evaluate_gamma(after, self.delay, self.dispersion, derivative)
        undershoot = _evaluate_gamma(
            after, self.undershoot_delay, self.undershoot_dispersion, derivative
        )
        return (peak - self.undershoot * undershoot) / (1 - self.undershoot)

    @property
    def length(self) -> float:
        """The time in s by which all but 1e-12 of each density has passed."""
        scales = np.array([self.dispersion, self.undershoot_dispersion])
        shapes = np.array([self.delay, self.undershoot_delay]) / scales
        return float(np.max(special.gammainccinv(shapes, 1e-12) * scales))


CANONICAL = DoubleGamma()


def to_events(
    time: ArrayLike,
    onsets: ArrayLike,
    durations: ArrayLike = 0.0,
    amplitudes: ArrayLike = 1.0,
    *,
    hrf: DoubleGamma = CANONICAL,
    derivative: int = 0,
) -> np.ndarray:
    """Convolve stimuli with the HRF in closed form, which is exact at any times and onsets.

    Parameters
    ----------
    time
        Rising sample times in s, evenly spaced or not.
    onsets, durations, amplitudes
        One for each stimulus, or one for all. A stimulus of no duration is an impulse with
        the area of a one-second block.
    hrf
        The impulse response.
    derivative
        1 for the response's slope in time.

    Returns
    -------
    numpy.ndarray
        The summed response at each time. A long block of amplitude 1 settles at 1.
    """
    require_choice("derivative", derivative, (0, 1))
    times = np.asarray(time, float)
    if times.ndim != 1 or not (np.diff(times) >= 0).all():
        raise InputError("time must be a one-dimensional, non-decreasing array in s.")
    stimuli = np.column_stack(np.broadcast_arrays(np.atleast_1d(onsets), durations, amplitudes))
    if not np.isfinite(stimuli).all() or (stimuli[:, 1] < 0).any():
        raise InputError(
            "onsets and amplitudes must be finite, and durations finite and non-negative."
        )
    total, length = np.zeros(len(times)), hrf.length
    for onset, duration, amplitude in stimuli:
        part = slice(*np.searchsorted(times, [onset, onset + duration + length]))
        lag = times[part] - onset
        if duration == 0:
            total[part] += amplitude * hrf(lag, derivative)
        else:
            peak, fall = hrf(lag, derivative - 1), hrf(lag - duration, derivative - 1)
            total[part] += amplitude * (peak - fall)
    return total


def convolution_matrix(samples: int, step: float, *, hrf: DoubleGamma = CANONICAL) -> np.ndarray:
    """Build the causal convolution matrix of the HRF.

    Parameters
    ----------
    samples
        The length of the series.
    step
        The time between samples, in s.
    hrf
        The impulse response.

    Returns
    -------
    numpy.ndarray
        Of shape (samples, samples). Column j is the response to unit activity at sample j.
    """
    if samples < 1 or not step > 0:
        raise InputError(f"samples and step must be positive, got {samples} and {step}.")
    index = np.arange(samples)
    return (step * hrf(index * step))[np.maximum(index[:, None] - index, 0)]


def _evaluate_gamma(time: np.ndarray, mean: float, scale: float, derivative: int) -> np.ndarray:
    shape, x = mean / scale, time / scale
    if derivative == -1:
        return special.gammainc(shape, x)

    def compute_density(order: float) -> np.ndarray:
        return np.exp(special.xlogy(order - 1, x) - x - special.gammaln(order)) / scale

    return (
        (compute_density(shape - 1) - compute_density(shape)) / scale
        if derivative
        else compute_density(shape)
    )
