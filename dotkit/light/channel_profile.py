"""The sensitivity profile ("banana") of one channel, fast enough for interactive use."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable, set_metadata
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.mesh.closest_point import normalise_vectors
from dotkit.geometry.probes.probe import Probe
from dotkit.light.engine import Engine, EngineName, Fluence, Optodes
from dotkit.light.forward import fluence
from dotkit.light.jacobian.projection import build_projector
from dotkit.light.jacobian.rytov import compute_rytov_blocks, estimate_sampling_errors
from dotkit.light.jacobian.source_spaces import SOURCE_SPACES

PIXEL_MM = 0.5
MARGIN_MM, ABOVE_MM, BELOW_MM = 15.0, 7.0, 36.0
HALF_WIDTH_MM = (48.0, 100.0)
_PAIR = np.array([[0, 1]])


def banana(
    head: Head,
    probe: Probe,
    wavelength: float,
    *,
    channel: str | None = None,
    engine: Engine | EngineName = "diffusion",
    properties: xr.Dataset | None = None,
) -> xr.Dataset:
    """Compute the spatial sensitivity profile of one channel.

    Parameters
    ----------
    head, probe, engine, properties
        As in `sensitivity`.
    wavelength
        Wavelength in nm.
    channel
        Channel name. By default the probe's first channel.

    Returns
    -------
    xarray.Dataset
        The sensitivity in mm as ``cortex``, ``scalp`` and each tissue's ``path``. On the slice
        through both optodes, with dimensions ``below, along``: the source's ``fluence``, the
        sensitivity's ``density``, and the head's ``label``. From Monte Carlo, also the
        ``sampling_error`` of the cortical sum.
    """
    channel = next(iter(probe.channels), "") if channel is None else channel
    require_choice("channel", channel, probe.channels)
    pair = probe.pairs[probe.channels.index(channel)]
    if not np.linalg.norm(probe.sources[pair[0]] - probe.detectors[pair[1]]) > 0.1:
        raise InputError("The source and the detector are at the same position. Move one.")
    fields = fluence(
        head, replace(probe, pairs=(pair,)), wavelength, engine=engine, properties=properties
    )
    result, project = _sample_slice(fields), build_projector(head)
    for name, on in (("cortex", "cortex"), ("scalp", "scalp"), ("path", "tissue")):
        target = SOURCE_SPACES[on]
        projection = project(target, fields.step)
        if not (blocks := compute_rytov_blocks(fields, _PAIR, projection)):
            raise InputError("No measurable light reaches the detector. Move the optodes closer.")
        values = np.zeros(projection.volumes.shape[1])
        values[blocks[0].targets] = blocks[0].values[:, 0]
        summed = xr.DataArray(values, target.build_coords(head, np.arange(len(values))), target.dim)
        summed = summed.rename(vertex="scalp_vertex") if on == "scalp" else summed
        result[name] = set_metadata(summed, "sensitivity to absorption", units="mm")
    if fields.replicates is not None:
        error = estimate_sampling_errors(fields, _PAIR, partial(project, SOURCE_SPACES["cortex"]))
        result["sampling_error"] = set_metadata(xr.DataArray(error[0]), "relative error", units="1")
    distance = float(probe.distances.sel(channel=channel))
    return add_provenance(
        result,
        "banana",
        head=head.name,
        engine=str(engine),
        channel=channel,
        wavelength=wavelength,
        distance=distance,
        tissues=dict(head.tissues),
    )


def _sample_slice(fields: Fluence) -> xr.Dataset:
    along, below, points = _build_slice_plane(fields.optodes)
    labels = fields.medium.labels_at(points)
    source_field, detector_field = (fields.at(name, points) for name in fields.optodes.names)
    detected = (fields.readings[0, 1] + fields.readings[1, 0]) / 2
    with np.errstate(divide="ignore", invalid="ignore"):  # `banana` raises for a zero reading.
        density = source_field * detector_field / fields.medium.n[labels] ** 2 / detected
    dims, mm = ("below", "along"), {"units": "mm"}
    variables = {
        "fluence": build_variable(dims, source_field, "fluence from the source", "1/mm²"),
        "density": build_variable(dims, density, "sensitivity per volume", "mm/mm³"),
        "label": build_variable(dims, labels, "tissue number"),
    }
    coords = {
        "along": ("along", along, {"long_name": "along the channel", **mm}),
        "below": ("below", below, {"long_name": "below the optodes", **mm}),
        **{name: (dims, points[..., axis], mm) for axis, name in enumerate("xyz")},
    }
    return xr.Dataset(variables, coords)


def _build_slice_plane(optodes: Optodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    source, detector = optodes.positions
    half_distance, forward = (
        np.linalg.norm(detector - source) / 2,
        normalise_vectors(detector - source),
    )
    inward = optodes.directions.sum(axis=0)
    inward = normalise_vectors(inward - inward @ forward * forward)
    pixel_count = int(np.clip(half_distance + MARGIN_MM, *HALF_WIDTH_MM) / PIXEL_MM)
    along = PIXEL_MM * np.arange(-pixel_count, pixel_count + 1)
    below = np.arange(-ABOVE_MM, BELOW_MM, PIXEL_MM)
    points = (source + detector) / 2 + along[:, None] * forward + below[:, None, None] * inward
    return along, below, points
