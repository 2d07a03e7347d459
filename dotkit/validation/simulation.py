"""Simulation of a block average: a known haemodynamic response added to resting-state noise."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from dotkit import response, spectra
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable
from dotkit.validation.simulation_setup import EPOCH_S, RATE_HZ, Bench

BASELINE_S, WINDOW_S = (EPOCH_S[0], 0.0), (0.0, 40.0)
PEAK_MICROMOLAR = {"HbO": 9.0, "HbR": -3.0}

_BLOCK_S = 20.0
_EPOCH_COUNT = 10
_TIMES = np.arange(EPOCH_S[0], EPOCH_S[1] + 1e-9, 1 / RATE_HZ)


def simulate(
    bench: Bench,
    vertices: np.ndarray,
    snr: float | Sequence[float],
    *,
    seed: int | Sequence[int] = 0,
) -> xr.Dataset:
    """Simulate the block average of a 20 s task that activates the vertices uniformly.

    Parameters
    ----------
    bench
        Provides the true sensitivity and the resting-state noise.
    vertices
        Indices of cortical vertices, as from `generator`. Concatenate several for several sources.
    snr
        The largest change in any channel divided by the channels' mean baseline SD (Eq. 13 of Cai
        et al. 2022): one value, or one per wavelength. The noise is scaled to match. With 0, the
        data are the noise for an SNR of 5, without the response.
    seed
        Random seed of the ten resting epochs whose mean is the noise.

    Returns
    -------
    xarray.Dataset
        The optical density ``data`` over ``wavelength, channel, time``, and the true
        ``absorption`` (1/mm) and ``concentration`` (µM) at each ``vertex``.

    References
    ----------
    Cai et al. (2022), Scientific Reports 12:2316.
    """
    vertices = np.unique(vertices)
    wavelengths = bench.sensitivity["wavelength"].values
    snrs = np.atleast_1d(np.asarray(snr, float))
    if len(snrs) not in (1, len(wavelengths)) or not ((snrs >= 0) & (snrs < np.inf)).all():
        raise InputError(
            f"snr must be one finite, non-negative value or one per wavelength, got {snr}."
        )
    if not len(vertices):
        raise InputError("vertices must not be empty.")
    time_course, peak_absorption = _compute_response(tuple(wavelengths))
    pattern = (
        bench.true_sensitivity.values[..., bench.places(vertices)].sum(axis=2)
        * peak_absorption[:, None]
    )

    rest, epoch_length = bench.rest.values, len(_TIMES)
    starts = np.random.default_rng(seed).integers(0, rest.shape[2] - epoch_length + 1, _EPOCH_COUNT)
    noise = np.mean([rest[..., start : start + epoch_length] for start in starts], axis=0)
    baseline_sd = noise[..., _TIMES <= 0].std(axis=2, ddof=1).mean(axis=1)
    noise *= (np.abs(pattern).max(axis=1) / np.where(snrs > 0, snrs, 5) / baseline_sd)[
        :, None, None
    ]
    data = (pattern * (snrs > 0)[:, None])[..., None] * time_course + noise

    def build_uniform_source(dim: str, levels: np.ndarray, name: str, units: str) -> xr.Variable:
        values = np.multiply.outer(levels, np.tile(time_course, (len(vertices), 1)))
        return build_variable((dim, "vertex", "time"), values, name, units)

    levels = np.array(list(PEAK_MICROMOLAR.values()))
    attrs = {"long_name": "simulated optical density change", "units": "1"}
    simulated = xr.Dataset(
        {
            "data": (("wavelength", "channel", "time"), data, attrs),
            "absorption": build_uniform_source(
                "wavelength", peak_absorption, "true absorption change", "1/mm"
            ),
            "concentration": build_uniform_source(
                "chromo", levels, "true concentration change", "µM"
            ),
        },
        {
            "wavelength": bench.sensitivity["wavelength"].variable,
            "channel": bench.sensitivity["channel"].values,
            "time": ("time", _TIMES, {"units": "s"}),
            "chromo": list(PEAK_MICROMOLAR),
            "vertex": vertices,
        },
    )
    return add_provenance(simulated, "simulate", simulated=True, snr=snrs, seed=seed)


@lru_cache(maxsize=4)
def _compute_response(wavelengths: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the time course with a peak of 1, and the peak absorption at each wavelength."""
    time_course = response.to_events(_TIMES, 0, _BLOCK_S)
    concentrations = xr.DataArray(list(PEAK_MICROMOLAR.values()), {"chromo": list(PEAK_MICROMOLAR)})
    return time_course / time_course.max(), spectra.mix(concentrations, wavelengths).values
