"""The causal form of the HD-DOT preprocessing chain, for real-time decoding."""

import numpy as np

from dotkit.fnirs.signals.causal_filter import CausalFilter
from dotkit.fnirs.signals.filtering import Band

SETTLING_S = 5.0
# A channel that has been missing for this long is not used until it returns.
_MISSING_TIMEOUT_S = 5.0
# A causal high-pass filter shifts phase far above its cutoff, which would distort a sweep's
# templates. It is therefore of the first order, at this fraction of the cutoff.
_CUTOFF_FRACTION = 0.25
_DRIFT_TIME_CONSTANT_S = 16.0  # A cutoff of 0.01 Hz: slower change is drift, and not noise.


class CausalPreprocessor:
    """Converts samples of shape (channel, wavelength, time) to clean optical density, causally.

    The scalp signal's weight in each channel is fitted to the samples so far. A channel that has
    varied too much is replaced by its conditional mean given the others, from ``precision``, the
    inverse noise covariance at each wavelength; or by zeros. The result does not depend on how a
    recording is split into calls.
    """

    def __init__(
        self,
        short: np.ndarray,
        rate: float,
        band: Band,
        max_variation: float,
        logarithm: bool,
        precision: np.ndarray | None,
    ) -> None:
        self._short, self._rate = short, rate
        self._max_variation, self._logarithm = max_variation, logarithm
        self._high_pass = CausalFilter((_CUTOFF_FRACTION * (band[0] or 0), None), rate, order=1)
        self._low_pass = CausalFilter((None, band[1]), rate)
        self._precision, self._unused, self._prediction_matrix = (
            precision,
            np.empty(0, int),
            np.empty(0),
        )
        self._initial_samples: list[np.ndarray] = []
        self.count = 0

    def __call__(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the clean samples, and for each a reason not to decode it, or an empty string."""
        raw = samples.T.astype(float, order="C")
        if self._logarithm:
            with np.errstate(all="ignore"):
                raw = -np.log(raw)
        if not self.count:
            self._baseline, self._last = np.full((2, *raw.shape[1:]), np.nan)
            self._drift, self._squares, self._products = np.zeros((3, *raw.shape[1:]))
            self._energy, self._missing_counts = np.zeros(raw.shape[1]), np.zeros(raw.shape[2], int)
        density, is_used, flags = map(np.array, zip(*map(self._screen_sample, raw), strict=True))

        density = self._high_pass(density.T).T
        short = self._short & is_used
        scalp = np.vecdot(density, short[:, None]) / np.maximum(short.sum(axis=1), 1)[:, None]
        for frame, signal in zip(density, scalp[..., None], strict=True):
            self._products += frame * signal
            self._energy += signal[:, 0] ** 2
            frame -= self._products * (signal / np.maximum(self._energy, 1e-300)[:, None])
        density = self._low_pass(density.T).T * is_used[:, None]
        for frame, unused in zip(density, ~is_used, strict=True):
            if self._precision is not None and 0 < 2 * np.count_nonzero(unused) <= len(unused):
                frame[:, unused] = self._predict_unused(
                    frame, np.flatnonzero(unused), self._precision
                )
        return density.T, flags

    def _screen_sample(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        """Return one sample's change from the baseline, the channels in use, and its flag."""
        self.count += 1
        is_valid = np.isfinite(raw).all(axis=0)
        valid_values, last = (
            (raw, self._last) if is_valid.all() else (raw[:, is_valid], self._last[:, is_valid])
        )
        is_constant = valid_values.size > 0 and (
            valid_values.min() == valid_values.max() or (valid_values == last).all()
        )
        is_valid &= not is_constant
        # A missing value repeats the last one, to keep the filters' state finite.
        np.copyto(self._last, raw, where=is_valid)
        if is_settling := self.count <= SETTLING_S * self._rate:
            self._initial_samples.append(self._last.copy())
        else:
            # An instrument's first samples can be outliers, so the baseline is their median.
            if self._initial_samples:
                self._baseline = np.ma.median(
                    np.ma.masked_invalid(self._initial_samples), 0
                ).filled(np.nan)
                self._initial_samples.clear()
            np.copyto(self._baseline, self._last, where=np.isnan(self._baseline))
        self._missing_counts = np.where(is_valid, 0, self._missing_counts + 1)
        density = self._last - self._baseline
        density[np.isnan(density)] = 0
        self._drift += (density - self._drift) / min(
            self.count, 1 + _DRIFT_TIME_CONSTANT_S * self._rate
        )
        self._squares += (density - self._drift) ** 2
        variance = self._squares / self.count
        is_used = (variance <= self._max_variation**2).all(axis=0)
        is_used &= self._missing_counts <= _MISSING_TIMEOUT_S * self._rate
        flags = {
            "constant": is_constant,
            "not finite": not is_valid.any() or (is_used & ~is_valid).any(),
            "settling": is_settling,
            "too few channels": 2 * np.count_nonzero(is_used) < len(is_used),
        }
        return density, is_used, next((name for name, is_raised in flags.items() if is_raised), "")

    def _predict_unused(
        self, frame: np.ndarray, unused: np.ndarray, precision: np.ndarray
    ) -> np.ndarray:
        if not np.array_equal(unused, self._unused):
            rows = precision[:, unused]
            self._unused, self._prediction_matrix = (
                unused,
                -np.linalg.solve(rows[..., unused], rows),
            )
        return np.matvec(self._prediction_matrix, frame)
