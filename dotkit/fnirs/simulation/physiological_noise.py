"""Simulated physiological noise: pulse, respiration, Mayer waves, drift and detector noise."""

from dataclasses import astuple, dataclass

import numpy as np
import xarray as xr
from scipy import fft

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import validate_element_count
from dotkit.core.xarray_utils import set_metadata
from dotkit.geometry.probes.probe import Probe
from dotkit.spectra import extinction

_PULSE_HZ, _BREATHING_HZ, _MAYER_HZ, _SLOW_HZ, _DRIFT_HZ = 1.1, 0.25, 0.09, 0.03, 0.002
# The path length in the scalp saturates with distance; that below it starts beyond short channels.
_SCALP_PATH_MM, _SCALP_SATURATION_MM = 100.0, 12.0
_DEEP_PATH_PER_MM, _DEEP_START_MM = 3.0, 10.0
_CORRELATION_MM = 40.0
_LOG_GAIN_SD = 0.3
# Detector noise grows by a factor of e over this distance, as the intensity falls.
_NOISE_GROWTH_MM, _NOISE_REFERENCE_MM, _NOISE_CEILING_MM = 15.0, 30.0, 80.0
# Waves in arterial blood move HbR far less than HbO.
_HBR_PER_HBO, _INDEPENDENT_HBR = 0.1, 0.2


@dataclass(frozen=True)
class NoiseLevels:
    """The amplitude of each component of `physiological_noise`. Zero disables a component.

    The defaults give the spectrum of public finger-tapping recordings at 8 and 30 mm.

    Parameters
    ----------
    pulse, breathing, mayer, slow
        SD of HbO in µM, in waves that the whole scalp shares; ``slow`` is mostly under 0.05 Hz.
    scalp
        SD of HbO in µM, in slow waves that vary with the position on the scalp.
    deep
        The same below the scalp, where short channels do not reach.
    drift
        SD of optical density from each optode's changing contact.
    detector
        White noise in optical density per √Hz, on a 30 mm channel.
    """

    pulse: float = 0.45
    breathing: float = 0.2
    mayer: float = 0.35
    slow: float = 0.7
    scalp: float = 0.7
    deep: float = 1.1
    drift: float = 0.006
    detector: float = 0.0013

    def __post_init__(self) -> None:
        if not all(0 <= level < np.inf for level in astuple(self)):
            raise InputError(f"Noise levels must be non-negative and finite, got {self}.")


def physiological_noise(
    probe: Probe,
    duration: float,
    rate: float,
    *,
    levels: NoiseLevels | None = None,
    seed: int | np.random.SeedSequence | np.random.Generator = 0,
) -> xr.DataArray:
    """Simulate the optical density of a head at rest.

    It needs no head model: haemoglobin varies under each optode, and enters each channel through
    path lengths that depend only on the source-detector distance.

    Parameters
    ----------
    probe
        With flat or 3-D positions in mm.
    duration, rate
        In s and Hz. Harmonics above the Nyquist frequency are omitted.
    levels
        The amplitude of each component; by default ``NoiseLevels()``.
    seed
        The same seed gives the same waveforms at any levels.

    Returns
    -------
    xarray.DataArray
        Optical density over ``channel, wavelength, time``.
    """
    if not (rate > 0 and 2 <= duration * rate < np.inf):
        raise InputError(
            f"duration and rate must be positive and give two samples, got {duration} s at {rate} "
            "Hz."
        )
    distance = probe.distances.values
    if not np.isfinite(distance).all():
        raise InputError("probe must have positions for all optodes, but some are NaN.")
    time = np.arange(round(duration * rate)) / rate
    validate_element_count(len(time) * len(distance) * len(probe.wavelengths), "The simulation")
    levels, rng = levels or NoiseLevels(), np.random.default_rng(seed)
    names, optode_indices = np.unique(probe.pairs, return_inverse=True)
    sources, detectors = optode_indices.reshape(-1, 2).T
    positions = probe.optodes
    coordinates = np.array([positions[name] for name in names])
    optode_distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=2)
    correlation_factor = np.linalg.cholesky(
        np.exp(-optode_distances / _CORRELATION_MM) + 1e-9 * np.eye(len(names))
    )

    def simulate_local_waves(level: float) -> np.ndarray:
        hbo, independent_hbr = correlation_factor @ _simulate_band_noise(
            rng, (2, len(names)), time, 0, _SLOW_HZ
        )
        return level * np.stack(
            [hbo, _HBR_PER_HBO * hbo + _INDEPENDENT_HBR * independent_hbr], axis=1
        )

    pulse = _simulate_rhythm(rng, time, _PULSE_HZ, frequency_jitter=0.05, harmonics=(1, 0.15, 0.05))
    systemic = (
        levels.pulse * pulse
        + levels.breathing
        * _simulate_rhythm(rng, time, _BREATHING_HZ, frequency_jitter=0.12, harmonics=(1,))
        + levels.mayer * _simulate_band_noise(rng, (), time, _MAYER_HZ, 0.02)
        + levels.slow * _simulate_band_noise(rng, (), time, 0, _SLOW_HZ)
    )
    gains = np.exp(_LOG_GAIN_SD * correlation_factor @ rng.standard_normal(len(names)))
    scalp = np.multiply.outer(np.outer(gains, [1, _HBR_PER_HBO]), systemic) + simulate_local_waves(
        levels.scalp
    )
    deep = simulate_local_waves(levels.deep)
    contact = levels.drift * _simulate_band_noise(rng, (len(names), 1), time, 0, _DRIFT_HZ)

    table = extinction(probe.wavelengths).values.T
    scalp, deep = table @ scalp, table @ deep
    scalp_paths = _SCALP_PATH_MM * -np.expm1(-distance / _SCALP_SATURATION_MM)
    deep_paths = _DEEP_PATH_PER_MM * np.maximum(distance - _DEEP_START_MM, 0)
    noise_gain = np.exp(
        (np.minimum(distance, _NOISE_CEILING_MM) - _NOISE_REFERENCE_MM) / _NOISE_GROWTH_MM
    )
    density = rng.standard_normal((len(distance), len(table), len(time)))
    density *= (levels.detector * np.sqrt(rate / 2) * noise_gain)[:, None, None]
    for k, (s, d) in enumerate(zip(sources, detectors, strict=True)):
        density[k] += scalp_paths[k] / 2 * (scalp[s] + scalp[d])
        density[k] += deep_paths[k] / 2 * (deep[s] + deep[d]) + contact[s] + contact[d]
    coords = {"wavelength": list(probe.wavelengths), "time": ("time", time, {"units": "s"})}
    noise = xr.DataArray(
        density, probe.channel_coords | coords, ("channel", "wavelength", "time"), "optical_density"
    )
    return add_provenance(
        set_metadata(noise, "simulated optical density change", units="1"),
        "physiological_noise",
        simulated=True,
        levels=vars(levels),
        seed=seed if isinstance(seed, int) else None,
    )


def _simulate_band_noise(
    rng: np.random.Generator, shape: tuple[int, ...], time: np.ndarray, centre: float, width: float
) -> np.ndarray:
    """Return Gaussian noise of unit variance, concentrated within ``width`` Hz of ``centre``."""
    # The extra length avoids the periodicity of the FFT.
    length = fft.next_fast_len(len(time) + int(1 / (width * time[1])), real=True)
    gain = 1 / (1 + ((fft.rfftfreq(length, time[1]) - centre) / (1.5 * width)) ** 2)
    gain /= np.linalg.norm(fft.irfft(gain, length))
    spectrum = fft.rfft(rng.standard_normal((*shape, length))) * gain
    return fft.irfft(spectrum, length)[..., : len(time)]


def _simulate_rhythm(
    rng: np.random.Generator,
    time: np.ndarray,
    frequency: float,
    *,
    frequency_jitter: float,
    harmonics: tuple[float, ...],
) -> np.ndarray:
    """Return an oscillation of unit variance, whose frequency varies by a relative SD."""
    rates = frequency * (1 + frequency_jitter * _simulate_band_noise(rng, (), time, 0, _SLOW_HZ))
    phase = 2 * np.pi * (np.cumsum(rates) * time[1] + rng.random())
    beat = np.zeros(len(time))
    for harmonic, amplitude in enumerate(harmonics, 1):
        if harmonic * frequency * time[1] < 0.5:
            beat += amplitude * np.sin(harmonic * phase)
    return beat * np.sqrt(2) / np.linalg.norm(harmonics)
