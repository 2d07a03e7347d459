"""Summaries of MCMC draws: medians, intervals, R-hat and effective sample size (ESS)."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import ndtri

SAMPLE_DIMS = ("chain", "draw")


def summarise_draws(
    draws: xr.DataArray, name: str, long_name: str, units: str = "1"
) -> dict[str, Any]:
    """Return the median as ``name`` and, if there are draws, the 95% ``name_interval``."""
    attrs = {"long_name": long_name, "units": units}
    if "draw" not in draws.dims:
        return {name: draws.drop_attrs(deep=False).assign_attrs(attrs)}
    quantiles = draws.quantile([0.5, 0.025, 0.975], SAMPLE_DIMS, skipna=False).drop_attrs(
        deep=False
    )
    quantiles = quantiles.transpose(..., "quantile")
    interval = (
        quantiles.isel(quantile=[1, 2])
        .rename(quantile="bound")
        .assign_coords(bound=["low", "high"])
    )
    return {
        name: quantiles.isel(quantile=0, drop=True).assign_attrs(attrs),
        f"{name}_interval": interval.assign_attrs(
            attrs, long_name=f"95% interval of the {long_name}"
        ),
    }


def compute_diagnostics(draws: np.ndarray) -> tuple[float, float]:
    """Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021), from (chain, draw)."""
    half = draws.shape[1] // 2
    split = np.r_[draws[:, :half], draws[:, -half:]]
    scores = _compute_normal_scores(split)
    within, total = _compute_chain_variances(scores)
    folded_within, folded_total = _compute_chain_variances(
        _compute_normal_scores(np.abs(split - np.median(split)))
    )

    power = np.abs(fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * half)) ** 2
    correlation = 1 - (within - fft.irfft(power.mean(axis=0))[:half] / half) / total
    # Geyer's initial monotone sequence estimator.
    pairs = np.minimum.accumulate(correlation[: half // 2 * 2].reshape(-1, 2).sum(axis=1))
    autocorrelation_time = max(2 * pairs[pairs > 0].sum() - 1, 1 / np.log10(scores.size))
    return float(
        np.sqrt(max(total / within, folded_total / folded_within))
    ), scores.size / autocorrelation_time


def _compute_normal_scores(values: np.ndarray) -> np.ndarray:
    scores = np.empty(values.size)
    scores[values.argsort(axis=None)] = ndtri(
        (np.arange(values.size) + 0.625) / (values.size + 0.25)
    )
    return scores.reshape(values.shape)


def _compute_chain_variances(chains: np.ndarray) -> tuple[float, float]:
    within = chains.var(axis=1, ddof=1).mean()
    return within, chains.var(axis=1).mean() + chains.mean(axis=1).var(ddof=1)
