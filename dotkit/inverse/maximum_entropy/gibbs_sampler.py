"""Gibbs sampler of parcellations for the default MEM, by their Bayesian model evidence.

A parcellation is a small set of active parcels; the rest of the cortex is inactive. All vertices
of a parcel have one time course, so its evidence has a closed form, and the sampler can resample
one parcel at a time from thousands of candidates.
"""

import numpy as np
from scipy.special import expit

from dotkit.inverse.ridge import compute_left_svd

# Singular vectors of the data that are retained per wavelength, each with a separate noise level.
_MAX_TEMPORAL_COMPONENTS = 4
# The likelihood is raised to this power, since the noise and forward models are inexact.
_TEMPERING_EXPONENT = 0.45
# Lower bound of the noise variance, as a fraction of the estimate that whitened the data.
_MIN_NOISE_VARIANCE = 0.5
# Forward-model error does not decrease with the noise, so the squared SNR is capped at the larger
# of a constant and a multiple of the channel count.
_MAX_SQUARED_SNR, _MAX_SQUARED_SNR_PER_CHANNEL = 100.0, 2.5
# Prior variance of the parcel with the highest sensitivity, relative to the peak signal energy.
_PRIOR_VARIANCE_SCALE = 1.0
# The prior probability increases with sensitivity. Otherwise the many parcels with almost no
# sensitivity would take most of the posterior probability.
_SENSITIVITY_PRIOR_EXPONENT = 1.5
_PARCEL_LOG_ODDS = -2.0
_MAX_PARCELS = 48
_CHAIN_COUNT, _STEPS_PER_DRAW = 4, 3


class ParcelEvidence:
    """The model evidence of each candidate parcel, conditional on the active parcels.

    Parameters
    ----------
    patterns
        Whitened sensitivity of each candidate, shaped (wavelength, channel, candidate). It is
        overwritten.
    data
        Whitened data, scaled so that an independent noise sample has unit variance, shaped
        (wavelength, channel, time).
    log_weights
        Logarithm of each candidate's unnormalised prior probability.
    omega, weight_floor
        Depth-weighting parameters, as in `AveragedSettings`.
    """

    def __init__(
        self,
        patterns: np.ndarray,
        data: np.ndarray,
        log_weights: np.ndarray,
        omega: float,
        weight_floor: float,
    ) -> None:
        self.column_norms = np.sqrt(np.einsum("wcn,wcn->wn", patterns, patterns)) + 1e-20
        self.directions = np.divide(patterns, self.column_norms[:, None], out=patterns)
        rank = min(_MAX_TEMPORAL_COMPONENTS, *data.shape[1:])
        components = [u[:, :rank] * s[:rank] for u, s in map(compute_left_svd, data)]
        scaled_components = np.array(components, np.float32).mT
        self.loadings = scaled_components @ self.directions
        self.energy = np.sum(scaled_components**2, axis=2, keepdims=True)
        self.channel_count = data.shape[1]

        peak_energy = np.max(self.loadings**2, axis=2, keepdims=True)
        max_squared_snr = max(_MAX_SQUARED_SNR, _MAX_SQUARED_SNR_PER_CHANNEL * self.channel_count)
        self.min_noise_variance = np.maximum(_MIN_NOISE_VARIANCE, peak_energy / max_squared_snr)
        max_norms = self.column_norms.max(axis=1, keepdims=True)
        relative_energy = (self.column_norms / max_norms) ** 2 + 1e-12
        weighted_energy = relative_energy * (relative_energy + weight_floor) ** -omega
        self.prior_variance = _PRIOR_VARIANCE_SCALE * peak_energy * weighted_energy[:, None]
        log_energy = np.log(relative_energy.mean(axis=0))
        log_prior = log_weights + _SENSITIVITY_PRIOR_EXPONENT / 2 * log_energy
        self.log_prior = (log_prior - np.logaddexp.reduce(log_prior)).astype(np.float32)
        self._overlaps: dict[int, np.ndarray] = {}
        self.single_log_odds = self.compute_log_odds([])

    @property
    def detection(self) -> float:
        """The probability that some parcel is active."""
        return float(expit(np.logaddexp.reduce(self.single_log_odds) + _PARCEL_LOG_ODDS))

    def compute_log_odds(self, active: list[int]) -> np.ndarray:
        """Return the log odds of adding each candidate to ``active``, against adding none."""
        loadings, energy, orthogonal_fraction = self.loadings, self.energy, np.ones(1, np.float32)
        if active:
            # Regress the active parcels out of the data and out of every candidate's pattern.
            overlaps = np.stack([self._compute_overlap(parcel) for parcel in active], axis=1)
            active_variance = self.prior_variance[:, 0, active].clip(1e-9)
            ridge = self.min_noise_variance[:, 0] / active_variance + 1e-4
            gram = overlaps[..., active] + np.eye(len(active)) * ridge[:, None]
            inverse_factor = np.linalg.inv(np.linalg.cholesky(gram)).astype(np.float32)
            overlaps = inverse_factor @ overlaps
            active_loadings = loadings[..., active] @ inverse_factor.mT
            loadings = loadings - active_loadings @ overlaps
            energy = energy - np.sum(active_loadings**2, axis=2, keepdims=True)
            parallel_fraction = np.einsum("wmn,wmn->wn", overlaps, overlaps)
            orthogonal_fraction = np.maximum(1 - parallel_fraction, 1e-4)[:, None]
        explained_energy = loadings**2 / orthogonal_fraction
        # The residual of the best candidate counts as noise, even if it exceeds the noise estimate.
        best_candidate = explained_energy.sum(axis=(0, 1)).argmax()
        residual_energy = energy - explained_energy[..., [best_candidate]]
        noise_variance = np.maximum(residual_energy / self.channel_count, self.min_noise_variance)
        variance_ratio = self.prior_variance * orthogonal_fraction / noise_variance
        fit_term = explained_energy / noise_variance * variance_ratio / (1 + variance_ratio)
        log_evidence = fit_term - np.log1p(variance_ratio)
        return _TEMPERING_EXPONENT / 2 * log_evidence.sum(axis=(0, 1)) + self.log_prior

    def _compute_overlap(self, candidate: int) -> np.ndarray:
        if candidate not in self._overlaps:
            pattern = self.directions[:, None, :, candidate].copy()
            self._overlaps[candidate] = (pattern @ self.directions)[:, 0]
        return self._overlaps[candidate]


def sample_parcellations(
    evidence: ParcelEvidence, draw_count: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Return the active candidates of each draw, conditional on at least one being active."""
    candidate_count = len(evidence.single_log_odds)

    def resample_parcel(active: list[int], index: int) -> None:
        """Replace or remove ``active[index]``. An index past the end may append a parcel."""
        log_odds = evidence.single_log_odds
        if other_parcels := active[:index] + active[index + 1 :]:
            # The appended entry is the alternative of no parcel at this index.
            log_odds = np.r_[evidence.compute_log_odds(other_parcels), -_PARCEL_LOG_ODDS]
        cumulative_odds = np.cumsum(np.exp(log_odds - log_odds.max()), dtype=float)
        candidate = int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
        is_new_parcel = candidate < candidate_count and candidate not in other_parcels
        active[index : index + 1] = [candidate] if is_new_parcel else []

    draws = []
    for chain_draws in np.array_split(np.arange(draw_count), min(_CHAIN_COUNT, draw_count)):
        active: list[int] = []
        previous_count = -1
        while previous_count < len(active) < _MAX_PARCELS:
            previous_count = len(active)
            resample_parcel(active, previous_count)
        index = 0
        # Discard one sweep as burn-in: the first parcels were not conditioned on the last ones.
        for step in range(-len(active), _STEPS_PER_DRAW * len(chain_draws)):
            index %= min(len(active) + 1, _MAX_PARCELS)
            resample_parcel(active, index)
            index += 1
            if step >= 0 and (step + 1) % _STEPS_PER_DRAW == 0:
                draws.append(tuple(sorted(active)))
    return draws
