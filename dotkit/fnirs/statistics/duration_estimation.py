"""The duration of events that have none, estimated from the data by profile likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dotkit import response
from dotkit.fnirs.quality.level_shifts import compute_bin_means, get_bin_width
from dotkit.fnirs.signals.missing_samples import interpolate_missing
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate
from dotkit.fnirs.statistics.ar_irls import fit_burg_filter

_CANDIDATES_S = np.r_[
    1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 20, 25, 30, 35, 40, 45, 50, 60, 75, 90, 120
]
_MAX_DUTY_CYCLE = 0.75  # A longer block would mostly model the rest period, with the opposite sign.
# The search compares means over bins of this length, under first-order noise. At a finer scale it
# would match the transients by which real responses depart from the canonical shape.
_SEARCH_BIN_S, _MIN_BINS_PER_TRIAL = 5, 4
_SEARCH_AR_ORDER, _GLM_AR_ORDER = 1, 8
_CLIP_SD, _MAD_TO_SD = 2.5, 1.4826
# Conditions share a duration unless twice the log likelihood ratio exceeds this. Otherwise chance
# would put their effects, which are per second of stimulus, on different scales.
_MIN_EVIDENCE = 10.0


@dataclass(frozen=True)
class DurationEstimate:
    """A duration in s, and the arc length in radians of the unit regressors that were compared."""

    duration: float
    search_length: float


def estimate_durations(
    series: np.ndarray,
    time: np.ndarray,
    events: pd.DataFrame,
    drift: np.ndarray,
    scalp: np.ndarray | None,
    hrf: response.DoubleGamma,
) -> Mapping[str, DurationEstimate]:
    """Estimate one duration for each trial type that has events of duration 0.

    Parameters
    ----------
    series
        Data of shape (series, time), with NaN in bad spans. All series share the estimate.
    drift
        Nuisance regressors of shape (regressor, time).
    scalp
        One further nuisance regressor for each series, shaped as ``series``.
    """
    bin_width = get_bin_width(estimate_sampling_rate(time))
    scalp = np.zeros(series.shape) if scalp is None else scalp
    series, scalp, drift, time = (
        compute_bin_means(array, bin_width) for array in (series, scalp, drift, time)
    )
    is_valid = np.isfinite(series + scalp)
    series, scalp = (
        interpolate_missing(array, estimate_sampling_rate(time)) for array in (series, scalp)
    )
    is_usable = np.ptp(series, axis=1) + 0 * scalp[:, 0] > 0
    series, scalp, is_valid = series[is_usable], scalp[is_usable], is_valid[is_usable]

    names, regressors = _build_candidates(time, events, hrf)
    counts = np.array([len(candidates) for candidates in regressors])
    offsets, stacked = np.cumsum(counts) - counts, np.concatenate(regressors)
    trial_interval = np.ptp(time) / events["trial_type"].value_counts().max()
    width = int(np.clip(trial_interval / _MIN_BINS_PER_TRIAL, 1, _SEARCH_BIN_S))
    binned = [compute_bin_means(array, width) for array in (series, scalp, drift, stacked)]
    is_bin_valid = compute_bin_means(is_valid.astype(float), width) > 0.5
    selected, weights = np.minimum(np.searchsorted(_CANDIDATES_S, 10), counts - 1), None
    # The noise model depends on the fit, so the search is repeated once with its own result.
    for _ in range(2):
        model = _WhitenedModel(binned, is_bin_valid, offsets + selected, weights, _SEARCH_AR_ORDER)
        selected = _search_candidates(model, offsets, counts)
        weights = model.fit_candidates(offsets + selected)[0]
    # The p values depend on how much the candidates differ after the GLM's own whitening.
    arrays = [series, scalp, drift, stacked]
    model = _WhitenedModel(arrays, is_valid, offsets + selected, weights, _GLM_AR_ORDER)
    return {
        name: DurationEstimate(
            float(_CANDIDATES_S[index]), model.compute_arc_length(slice(offset, offset + count))
        )
        for name, index, offset, count in zip(names, selected, offsets, counts, strict=True)
        if name is not None
    }


def _build_candidates(
    time: np.ndarray, events: pd.DataFrame, hrf: response.DoubleGamma
) -> tuple[list[str | None], list[np.ndarray]]:
    """Return each trial type's name, or None if its durations are known, and its regressors."""
    names, regressors = [], []
    for name, trials in events.groupby("trial_type"):
        onsets, durations, amplitudes = trials[["onset", "duration", "value"]].to_numpy().T
        intervals = np.diff(np.unique(onsets))
        interval = np.median(intervals) if len(intervals) else time[-1] - onsets[0]
        count = max(1, np.searchsorted(_CANDIDATES_S, _MAX_DUTY_CYCLE * interval, "right"))
        names.append(None if durations.all() else str(name))
        regressors.append(
            np.array(
                [
                    response.to_events(
                        time, onsets, np.where(durations, durations, candidate), amplitudes, hrf=hrf
                    )
                    for candidate in _CANDIDATES_S[: 1 if durations.all() else count]
                ]
            )
        )
    return names, regressors


class _WhitenedModel:
    """Sums of products after whitening, clipping of outliers and removal of the nuisance."""

    def __init__(
        self,
        arrays: list[np.ndarray],
        is_valid: np.ndarray,
        current: np.ndarray,
        weights: np.ndarray | None,
        max_order: int,
    ) -> None:
        series, scalp, drift, regressors = arrays
        residuals = series if weights is None else series - weights @ regressors[current]
        taps = _fit_whitening_filter(
            _remove_nuisance(residuals, drift, scalp)[0], is_valid, max_order
        )

        def apply_whitening(array: np.ndarray) -> np.ndarray:
            return np.lib.stride_tricks.sliding_window_view(array, len(taps), axis=1) @ taps[::-1]

        is_valid = np.lib.stride_tricks.sliding_window_view(is_valid, len(taps), axis=1).all(axis=2)
        drift, self.regressors = apply_whitening(drift), apply_whitening(regressors)
        self.regressors = _remove_nuisance(self.regressors, drift, np.zeros((1, 1)))[0]
        residuals, scalp = _remove_nuisance(
            apply_whitening(residuals), drift, apply_whitening(scalp)
        )
        std = _MAD_TO_SD * np.ma.median(np.ma.array(np.abs(residuals), mask=~is_valid), axis=1)
        limit = _CLIP_SD * np.ma.filled(std, 0)[:, None]
        residuals = np.clip(residuals, -limit, limit) * is_valid
        series = residuals if weights is None else residuals + weights @ self.regressors[current]
        series = _remove_nuisance(series, drift, scalp)[0]

        self.gram, self.scalp_products = (
            self.regressors @ self.regressors.T,
            scalp @ self.regressors.T,
        )
        self.products, self.energy = series @ self.regressors.T, np.vecdot(series, series) + 1e-300
        unit = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300)
        # Correlated series repeat their evidence: this is their effective number over their count.
        self.independent_fraction = len(unit) / max(np.sum((unit @ unit.T) ** 2), 1)

    def fit_candidates(self, indices: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the weights of these regressors, and twice the log likelihood ratio to none."""
        scalp, products = self.scalp_products[:, indices], self.products[:, indices]
        gram = self.gram[np.ix_(indices, indices)] - scalp[:, None] * scalp[..., None]
        weights = np.matvec(np.linalg.pinv(gram, rtol=1e-10, hermitian=True), products)
        unexplained = np.maximum(1 - np.vecdot(weights, products) / self.energy, 1e-15)
        sample_count = self.regressors.shape[1]
        return weights, -sample_count * self.independent_fraction * float(np.log(unexplained).sum())

    def compute_arc_length(self, candidates: slice) -> float:
        """Return the sum of the angles between successive regressors, in radians."""
        gram = self.gram[candidates, candidates]
        norms = np.sqrt(gram.diagonal()) + 1e-150
        return float(np.arccos(np.clip(gram.diagonal(1) / norms[1:] / norms[:-1], -1, 1)).sum())


def _search_candidates(
    model: _WhitenedModel, offsets: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the best shared candidate, and then for each condition a clearly better one."""

    def select_best(options: list[np.ndarray]) -> tuple[np.ndarray, float]:
        scores = [model.fit_candidates(offsets + option)[1] for option in options]
        return options[np.argmax(scores)], max(scores)

    selected, score = select_best([np.minimum(k, counts - 1) for k in range(counts.max())])
    for condition in np.tile(np.flatnonzero(counts > 1), 2):
        is_varied = np.arange(len(counts)) == condition
        options = [np.where(is_varied, k, selected) for k in range(counts[condition])]
        best, best_score = select_best(options)
        if best_score > score + _MIN_EVIDENCE:
            selected, score = best, best_score
    return selected


def _remove_nuisance(
    series: np.ndarray, drift: np.ndarray, scalp: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the series without the drift and their scalp signals, and those as unit vectors."""
    projector = np.linalg.pinv(drift / (np.linalg.norm(drift, axis=1, keepdims=True) + 1e-150))
    basis = np.linalg.pinv(projector)
    scalp = np.broadcast_to(scalp, series.shape)
    series, scalp = (array - array @ projector @ basis for array in (series, scalp))
    scalp = scalp / (np.linalg.norm(scalp, axis=1, keepdims=True) + 1e-300)
    return series - np.vecdot(series, scalp)[:, None] * scalp, scalp


def _fit_whitening_filter(
    residuals: np.ndarray, is_valid: np.ndarray, max_order: int
) -> np.ndarray:
    """Return one autoregressive filter for all series, each with the same weight."""
    residuals = residuals / (residuals.std(axis=1, keepdims=True) + 1e-300) * is_valid
    index = np.arange(residuals.shape[1])
    history = index - np.maximum.accumulate(np.where(is_valid, -1, index), axis=1) - 1
    return fit_burg_filter(
        residuals.ravel(), history.ravel(), min(max_order, len(index) // 10), True
    )
