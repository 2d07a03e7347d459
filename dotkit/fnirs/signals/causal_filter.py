"""A causal Butterworth filter for real-time processing."""

import numpy as np
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_positive
from dotkit.fnirs.signals.filtering import Band, validate_filter_band


class CausalFilter:
    """A causal Butterworth filter, which keeps its state between calls.

    It starts in the steady state of the first sample. The output does not depend on how a series
    is split into calls. Unlike `band_pass`, it delays the signal.

    Parameters
    ----------
    band
        ``(low_cutoff, high_cutoff)`` in Hz, at which the power is halved. None disables a cutoff.
    rate
        Sampling rate in Hz.
    order
        Filter order.
    """

    def __init__(self, band: Band, rate: float, *, order: int = 3) -> None:
        from scipy import signal

        require_positive("rate", rate)
        low_cutoff, high_cutoff = validate_filter_band(band, rate, np.inf, order)
        self._sections = np.array([[1.0, 0, 0, 1, 0, 0]])
        if low_cutoff or high_cutoff:
            kind = (
                "bandpass"
                if low_cutoff and high_cutoff
                else "highpass"
                if low_cutoff
                else "lowpass"
            )
            cutoffs = (
                (low_cutoff, high_cutoff)
                if low_cutoff and high_cutoff
                else low_cutoff or high_cutoff
            )
            self._sections = signal.butter(order, cutoffs, kind, output="sos", fs=rate)
        self._steady_state, self._apply_sections = signal.sosfilt_zi(self._sections), signal.sosfilt
        self._state: np.ndarray | None = None

    def __call__(self, samples: ArrayLike) -> np.ndarray:
        """Filter the next samples, which have time on their last axis."""
        values = np.atleast_1d(np.asarray(samples, float))
        if not (values.size and np.isfinite(values).all()):
            raise InputError("samples must be finite and non-empty. Repeat the last valid sample.")
        if self._state is None:
            self._state = np.moveaxis(np.multiply.outer(values[..., 0], self._steady_state), -2, 0)
        if self._state.shape[1:-1] != values.shape[:-1]:
            raise InputError(
                f"samples must keep the leading shape {self._state.shape[1:-1]}, got "
                f"{values.shape[:-1]}. Use one filter for each set of series."
            )
        filtered, self._state = self._apply_sections(self._sections, values, zi=self._state)
        return filtered
