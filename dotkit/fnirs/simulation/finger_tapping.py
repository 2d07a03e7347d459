"""The example recording: simulated finger tapping with a known ground truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.csgraph import dijkstra

from dotkit import geometry, light, response, spectra
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import set_metadata
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.simulation.physiological_noise import physiological_noise
from dotkit.geometry.probes.probe import Points

_RATE_HZ = 10.0
_BLOCK_COUNT, _BLOCK_S, _FIRST_ONSET_S, _SPACING_S = 20, 10.0, 30.0, (30.0, 38.0)
# The crown of the left precentral gyrus at the hand area.
_CENTRE_MM = (-42.0, -18.0, 62.0)
_RADIUS_MM = 20.0
_PEAK_MICROMOLAR = (20.0, -7.0)
_DIGITISED_LANDMARKS = ("NAS", "INI", "LPA", "RPA", "Cz")
_LANDMARK_ERROR_MM = 2.0  # The SD along each axis.
_LOOSE_INDEX, _DROPOUT_INDEX = 1, -2  # among the long channels
_SHORT_DISTANCE_MM, _DECAY_LENGTH_MM = 15.0, 5.0


def example(seed: int = 0) -> Recording:
    """Simulate twenty blocks of right-hand finger tapping, as raw intensities.

    A grid with short channels lies over the atlas's left motor cortex. The signal is the response
    of `example_truth` plus `physiological_noise`. One channel is loose, and one is dark for 5 s.
    Positions are in a digitiser's frame, with five landmarks that each have an error of a few mm.

    Parameters
    ----------
    seed
        Seed of the noise and the onsets. The probe and the response do not depend on it.

    Returns
    -------
    Recording
        32 channels at 760 and 850 nm, sampled at 10 Hz.

    Examples
    --------
    >>> import dotkit as dk
    >>> dk.fnirs.example().simulated
    True
    """
    head, rng = geometry.atlas(), np.random.default_rng(seed)
    probe = _simulate_digitiser(geometry.grid(head, "C3", rows=4, columns=4, spacing=28.0))
    # Registered as in the analysis, so that both use one cached sensitivity.
    sensitivity = light.sensitivity(head, geometry.register(probe, head))
    change = spectra.mix(example_truth().sel(vertex=sensitivity.vertex.values), probe.wavelengths)
    peak = xr.dot(sensitivity, change, dim="vertex").sel(channel=probe.channels)

    onsets = (_FIRST_ONSET_S + np.r_[0, rng.uniform(*_SPACING_S, _BLOCK_COUNT - 1).cumsum()]).round(
        1
    )
    density = physiological_noise(probe, onsets[-1] + _SPACING_S[1], _RATE_HZ, seed=rng)
    time_course = response.to_events(density.time.values, onsets, _BLOCK_S)
    time_course /= response.to_events(np.arange(0, 3 * _BLOCK_S, 0.1), 0, _BLOCK_S).max()
    values = (
        density.values + peak.transpose("channel", "wavelength").values[..., None] * time_course
    )

    distance = probe.distances.values
    coupling = rng.lognormal(0, 0.4, (len(distance), 1)) * rng.lognormal(0, 0.1, values.shape[:2])
    levels = coupling * np.exp(-distance / _DECAY_LENGTH_MM)[:, None]
    intensity = levels[..., None] * np.exp(-values)
    long_indices = np.flatnonzero(distance > _SHORT_DISTANCE_MM)
    intensity[long_indices[_LOOSE_INDEX]] *= 0.05 * rng.lognormal(0, 0.2, values.shape[1:])
    intensity[long_indices[_DROPOUT_INDEX], :, len(time_course) // 2 :][:, : int(5 * _RATE_HZ)] = 0

    data = set_metadata(density.copy(data=intensity), "simulated light intensity", units="a.u.")
    return Recording(
        add_provenance(data.rename("intensity"), "example", simulated=True, seed=seed),
        probe,
        pd.DataFrame({"onset": onsets, "duration": _BLOCK_S, "trial_type": "tapping"}),
        name="simulated example",
        simulated=True,
    )


def example_truth() -> xr.DataArray:
    """Return the ground truth of `example` at the response's peak.

    Returns
    -------
    xarray.DataArray
        Concentration change in µM over ``chromo, vertex``, for every vertex of the atlas.
    """
    cortex = geometry.atlas().cortex
    centre = np.linalg.norm(cortex.vertices - _CENTRE_MM, axis=1).argmin()
    is_active = np.isfinite(dijkstra(cortex.edge_lengths, indices=centre, limit=_RADIUS_MM))
    positions = {
        axis: ("vertex", cortex.vertices[:, k], {"units": "mm"}) for k, axis in enumerate("xyz")
    }
    truth = xr.DataArray(
        np.outer(_PEAK_MICROMOLAR, is_active) + 0.0,
        {"chromo": list(spectra.HAEMOGLOBINS), "vertex": np.arange(len(is_active)), **positions},
        ("chromo", "vertex"),
        "concentration",
    )
    return add_provenance(
        set_metadata(truth, "simulated concentration change", units="µM"),
        "example_truth",
        simulated=True,
    )


def _simulate_digitiser(probe: geometry.Probe) -> geometry.Probe:
    """Return the probe with its origin at the inion, x towards the nose and y to the left."""
    landmarks = probe.landmarks
    forward, left = landmarks["NAS"] - landmarks["INI"], landmarks["LPA"] - landmarks["RPA"]
    up = np.cross(forward, left)
    axes = np.array([forward, np.cross(up, forward), up])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)

    def transform_points(points: Points) -> dict[str, np.ndarray]:
        return {name: (axes @ (xyz - landmarks["INI"])).round(2) for name, xyz in points.items()}

    errors = np.random.default_rng(0).normal(0, _LANDMARK_ERROR_MM, (len(_DIGITISED_LANDMARKS), 3))
    return replace(
        probe,
        sources=transform_points(probe.sources),
        detectors=transform_points(probe.detectors),
        landmarks=transform_points(
            {name: landmarks[name] + errors[k] for k, name in enumerate(_DIGITISED_LANDMARKS)}
        ),
    )
