"""Simulated median-nerve responses at the sensors."""

from collections.abc import Iterator, Mapping

import mne
import numpy as np

from dotkit.core.parallel import limit_blas_threads
from dotkit.core.validation import require_choice, require_positive
from dotkit.meg.dipole_fit.head_sphere import CENTRE_MM
from dotkit.meg.dipole_fit.sphere_model import Sensors
from dotkit.meg.simulation.ground_truth import PLANTED, VISITS, Variances
from dotkit.meg.simulation.sensor_arrays import System, helmet

GroundTruth = Mapping[tuple[str, str], Variances]

_EPOCH_S = (-0.02, 0.06)
_GROUP_SIZE = 5
# Each deflection's polarity, and its SD in ms.
_WAVEFORMS = {"N20m": (-1, 2.6), "P35m": (1, 4.0)}
_HAND_AREA_MM, _ANATOMY_SD_MM, _HEAD_SD_MM = (-42.0, 0.0, 92.0), 3.0, 3.0
# Sensor noise of 3 fT and 3 fT/cm per √Hz, over 300 Hz.
_MAGNETOMETER_T, _GRADIOMETER_T_PER_M = 52e-15, 52e-13
_BRAIN_SOURCES, _BRAIN_DEPTH_MM, _BRAIN_NAM, _BRAIN_SMOOTHNESS_S = 40, 60.0, 2.5, 0.003


def simulate_visit(
    site: System,
    subject: int,
    visit: int,
    *,
    planted: GroundTruth = PLANTED,
    trials: int = 300,
    noise: float = 1.0,
    seed: int = 0,
) -> mne.EpochsArray:
    """Simulate one visit: a dipole in the left hand area, background activity and sensor noise.

    Parameters
    ----------
    site, subject, visit
        One of the triples in ``VISITS``.
    planted
        Ground-truth `Variances`, keyed by (deflection, feature) as in ``PLANTED``.
    trials
        Number of epochs.
    noise
        Factor on the background activity and the sensor noise.
    seed
        Random seed of the whole study, whose visits share their site and subject effects.

    Returns
    -------
    mne.EpochsArray
        Simulated epochs from -20 to 60 ms.
    """
    key = (site, subject, visit)
    require_choice("(site, subject, visit)", key, VISITS)
    require_positive("trials", trials)
    rng = np.random.default_rng([seed, 100 + VISITS.index(key)])
    info = helmet(site)
    info["description"] = "simulated"
    info["dev_head_t"]["trans"][:3, 3] += rng.normal(0, _HEAD_SD_MM / 1e3, 3)
    first, last = np.round(np.multiply(_EPOCH_S, info["sfreq"]))
    times = np.arange(first, last + 1) / info["sfreq"]

    features = {}
    for feature_index, name in enumerate(PLANTED):
        variances = planted.get(name, PLANTED[name])
        mean = variances.of_visits([seed, feature_index])[key]
        features[name] = rng.normal(mean, np.sqrt(_GROUP_SIZE * variances.trial), (trials, 1))
    moment = sum(
        polarity
        * features[name, "size_nAm"]
        * np.exp(-(((1e3 * times - features[name, "latency_ms"]) / width) ** 2) / 2)
        for name, (polarity, width) in _WAVEFORMS.items()
    )

    centre = np.array(CENTRE_MM)
    hand_position = np.random.default_rng([seed, 50 + subject]).normal(
        _HAND_AREA_MM, _ANATOMY_SD_MM
    )
    background_positions = rng.standard_normal((_BRAIN_SOURCES, 3))
    background_positions *= _BRAIN_DEPTH_MM / np.linalg.norm(
        background_positions, axis=1, keepdims=True
    )
    sensors = Sensors.from_info(info, info["ch_names"], "accurate")
    fields, directions = sensors.compute_coil_fields(
        np.r_[[hand_position], centre + background_positions], centre
    )
    posterior = -directions[0, :, 1] / np.linalg.norm(directions[0, :, 1])
    smoothing_kernel = np.exp(-(((times - times[:, None]) / _BRAIN_SMOOTHNESS_S) ** 2)).round(6)
    background = rng.standard_normal((trials, _BRAIN_SOURCES, len(times))) @ (
        smoothing_kernel / np.linalg.norm(smoothing_kernel, axis=0)
    )
    sources = np.concatenate([np.asarray(moment)[:, None], noise * _BRAIN_NAM * background], axis=1)
    patterns = np.r_[[posterior @ fields[0]], fields[1:, 0]].T

    data = rng.standard_normal((trials, len(patterns), len(times)), np.float32)
    is_gradiometer = np.array(info.get_channel_types()) == "grad"
    data *= (noise * np.where(is_gradiometer, _GRADIOMETER_T_PER_M, _MAGNETOMETER_T))[
        :, None
    ].astype(np.float32)
    with limit_blas_threads():
        # Rounded, since the Gaussians' far tails are denormal numbers, which are slow.
        data += patterns.astype(np.float32) @ sources.round(6).astype(np.float32)
    return mne.EpochsArray(data, info, tmin=times[0], verbose=False)


def simulate_study(
    *, planted: GroundTruth = PLANTED, trials: int = 300, noise: float = 1.0, seed: int = 0
) -> Iterator[tuple[tuple[str, int, int], mne.EpochsArray]]:
    """Simulate all 31 visits, one at a time, in the form that `measure_study` takes.

    Parameters
    ----------
    planted, trials, noise, seed
        As in `simulate_visit`.

    Yields
    ------
    tuple
        The (site, subject, visit) and its ``mne.EpochsArray``.
    """
    for key in VISITS:
        yield key, simulate_visit(*key, planted=planted, trials=trials, noise=noise, seed=seed)
