"""Simulated subjects, and the placement of the cap in each session."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, cast

import numpy as np
import xarray as xr

from dotkit import geometry, light, response
from dotkit.decoding.simulation.retinotopy import retinotopy
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.probes.probe import Points

# Rows, columns, spacing and the longest channel of grids that cover what the visual pad does.
_GRIDS = {"20 mm": (4, 6, 20.0, 45.0), "30 mm": (3, 5, 30.0, 30.0)}
ARRAYS = ("96x92", "24x28", *_GRIDS)

# HbO and HbR where a long stimulus fills the receptive field. This is the fit of a patch of 20 mm
# radius to the block average of DOT-HUB's finger-tapping recording.
_RESPONSE_MICROMOLAR = (20.0, -7.0)
# Assumed SDs between subjects ...
_MAP_SHIFT_MM, _MAP_TURN_DEGREES, _LOG_MAP_SIZE = 5.0, 10.0, 0.15
_LOG_RESPONSE, _DELAY_S, _LOG_SCALP_ABSORPTION = 0.25, 0.5, 0.15
# ... and between sessions.
_CAP_SHIFT_MM, _CAP_TWIST_DEGREES, _LOG_COUPLING = 3.0, 2.0, 0.3
_LOOSE_FRACTION, _DECAY_LENGTH_MM = 0.02, 5.0


@dataclass(frozen=True)
class Subject:
    """A retinotopic map, a response in µM and in time, and a factor on the scalp's absorption."""

    fields: xr.Dataset
    haemoglobin: np.ndarray
    hrf: response.DoubleGamma
    scalp_absorption: float


@lru_cache(32)
def simulate_subject(seed: int, number: int) -> Subject:
    """Return a subject's parameters, which do not depend on the array."""
    rng = np.random.default_rng([seed, number])
    fields = retinotopy(
        geometry.atlas().cortex,
        shift=rng.normal(0, _MAP_SHIFT_MM, (2, 3)),
        turn=rng.normal(0, _MAP_TURN_DEGREES, 2),
        scale=rng.lognormal(0, _LOG_MAP_SIZE),
    )
    return Subject(
        fields,
        rng.lognormal(0, _LOG_RESPONSE) * np.array(_RESPONSE_MICROMOLAR),
        response.DoubleGamma(delay=rng.normal(response.CANONICAL.delay, _DELAY_S)),
        rng.lognormal(0, _LOG_SCALP_ABSORPTION),
    )


@lru_cache(len(ARRAYS))
def build_planned_probe(array: str) -> geometry.Probe:
    """Return one of `ARRAYS` at its nominal position on the atlas."""
    head = geometry.atlas()
    if array not in _GRIDS:
        return geometry.high_density(head, cast(Literal["24x28", "96x92"], array))
    rows, columns, spacing, max_distance = _GRIDS[array]
    pad = build_planned_probe("24x28")
    return geometry.grid(
        head,
        np.mean(list(pad.optodes.values()), axis=0),
        rows=rows,
        columns=columns,
        spacing=spacing,
        max_distance=max_distance,
        wavelengths=pad.wavelengths,
    )


@lru_cache(8)
def simulate_session(
    array: str, seed: int, subject: int, number: int
) -> tuple[xr.DataArray, np.ndarray, np.ndarray]:
    """Return the true sensitivity to the visual cortex, the intensities, and the loose channels."""
    rng = np.random.default_rng([seed, subject, number])
    head, probe, participant = (
        geometry.atlas(),
        build_planned_probe(array),
        simulate_subject(seed, subject),
    )
    centre = head.cortex.vertices.mean(axis=0)
    slip = _CAP_SHIFT_MM / np.linalg.norm(head.landmarks["Oz"] - centre)
    angles = rng.normal(0, [slip, np.radians(_CAP_TWIST_DEGREES), slip])

    def displace_optodes(optodes: Points) -> dict[str, np.ndarray]:
        points = np.array(list(optodes.values()))
        points = find_closest_points(head.scalp, points + np.cross(angles, points - centre)).points
        return dict(zip(optodes, points, strict=True))

    cap = replace(
        probe, sources=displace_optodes(probe.sources), detectors=displace_optodes(probe.detectors)
    )
    properties = light.tissue_properties(probe.wavelengths)
    properties["mua"].loc["scalp"] *= participant.scalp_absorption
    sensitivity = light.sensitivity(head, cap, properties=properties).transpose("channel", ...)
    sensitivity = sensitivity.isel(vertex=np.isin(sensitivity.vertex, participant.fields.vertex))
    coupling = {
        name: rng.lognormal(0, _LOG_COUPLING, sensitivity.shape[1]) for name in probe.optodes
    }
    levels = np.array([coupling[source] * coupling[detector] for source, detector in probe.pairs])
    levels *= np.exp(-cap.distances.values / _DECAY_LENGTH_MM)[:, None]
    return sensitivity, levels, rng.random(len(levels)) < _LOOSE_FRACTION
