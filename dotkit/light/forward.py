"""The DOT forward model: fluence and the sensitivity matrix (Jacobian) of a probe on a head."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.cache import Arrays, load_or_compute
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable, set_metadata
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.probes.probe import Probe
from dotkit.geometry.volume.affine import compute_block_affine
from dotkit.geometry.volume.voxel_grid import build_voxel_coordinate
from dotkit.light.diffusion.engine import Diffusion
from dotkit.light.engine import Engine, EngineName, Fluence, get_grid_shape
from dotkit.light.jacobian.projection import build_projector
from dotkit.light.jacobian.rytov import (
    Block,
    compute_rytov_blocks,
    estimate_sampling_errors,
    validate_sensitivity_size,
)
from dotkit.light.jacobian.source_spaces import SOURCE_SPACES, OnVoxels, SourceSpace
from dotkit.light.medium import Medium
from dotkit.light.monte_carlo.engine import MonteCarlo
from dotkit.light.monte_carlo.mcx import MCX
from dotkit.light.optical_properties import tissue_properties
from dotkit.light.optode_sources import build_optodes

CACHE_VERSION = 5  # Increment when results change, to invalidate cached sensitivities.
ENGINES: dict[str, Engine] = {"diffusion": Diffusion(), "monte_carlo": MonteCarlo(), "mcx": MCX()}
MAX_SAMPLING_ERROR = 0.25
MAX_SENSITIVITY_BYTES = 4 * 2**30


def fluence(
    head: Head,
    probe: Probe,
    wavelength: float,
    *,
    engine: Engine | EngineName = "diffusion",
    properties: xr.Dataset | None = None,
) -> Fluence:
    """Compute the fluence field of every optode that a channel uses.

    Parameters
    ----------
    head, probe, engine, properties
        As in `sensitivity`.
    wavelength
        Wavelength in nm.

    Returns
    -------
    Fluence
        One field per optode, in 1/mm² for a beam of unit power.
    """
    properties = tissue_properties([wavelength]) if properties is None else properties
    medium = Medium.of(head, properties, wavelength)
    return resolve_engine(engine).fluence(medium, build_optodes(head, probe, medium))


def sensitivity(
    head: Head,
    probe: Probe,
    *,
    on: Literal["cortex", "cortex_mean", "scalp", "voxels", "tissue", "depth"] = "cortex",
    engine: Engine | EngineName = "diffusion",
    properties: xr.Dataset | None = None,
    threshold: float | None = None,
    tissues: Sequence[str] | None = None,
    voxel_mm: float = 2.0,
) -> xr.DataArray:
    """Compute the sensitivity matrix (Jacobian) of optical density with respect to absorption.

    This is the Rytov approximation, ``ΔOD = sensitivity @ Δμa``. Results are cached on disk.

    Parameters
    ----------
    head
        Head model.
    probe
        Probe on the head's scalp, as from `dotkit.geometry.register` or `dotkit.geometry.grid`.
    on
        Source space. "cortex" sums over the grey matter nearest to each vertex, and "scalp" over
        the scalp nearest to each vertex of ``head.scalp``. "voxels" sums over blocks of the head's
        voxels. "tissue" sums over each tissue, which gives its partial path length, and "depth"
        over layers of 2 mm. "cortex_mean" takes the mean in place of the sum, as NIRSTORM does.
    engine
        An engine's name, or an engine with its settings, such as ``MonteCarlo(photons=1e7)``.
        Monte Carlo results have a ``sampling_error`` coordinate.
    properties
        Optical properties in the format of `tissue_properties`, which is the default.
    threshold
        A vertex or voxel is retained if some channel's sensitivity per volume there exceeds this
        fraction of that channel's peak. By default 0.001, or 0.0001 for voxels. The medial wall is
        always excluded.
    tissues
        For ``on="voxels"``: the tissues to include. By default, all.
    voxel_mm
        For ``on="voxels"``: the block size in mm, rounded to a multiple of the head's voxel size.

    Returns
    -------
    xarray.DataArray
        In mm, with dimensions ``wavelength``, ``channel``, and ``vertex``, ``voxel``, ``tissue`` or
        ``depth``. Voxel results are float32, with indices ``i, j, k`` and positions ``x, y, z``.

    Warns
    -----
    DataWarning
        If a channel receives no measurable light, or has a sampling error above 25%.

    Examples
    --------
    >>> import dotkit as dk
    >>> head = dk.geometry.atlas()
    >>> probe = dk.geometry.in_line(head, "C3", "Cz", wavelengths=[830])
    >>> dk.light.sensitivity(head, probe).dims
    ('wavelength', 'channel', 'vertex')
    """
    require_choice("on", on, SOURCE_SPACES)
    target = SOURCE_SPACES[on]
    if on == "voxels":
        if not 0 < voxel_mm <= 20:
            raise InputError(f"voxel_mm must be above 0 and at most 20, got {voxel_mm:g}.")
        names = (tissues,) if isinstance(tissues, str) else tuple(tissues or ()) or None
        target = OnVoxels(max(1, round(voxel_mm / head.voxel_mm)), names)
    elif tissues is not None:
        raise InputError(f'tissues must be None unless on="voxels", got on={on!r}.')
    threshold = target.threshold or 0.0 if threshold is None else threshold
    if not 0 <= threshold < 1:
        raise InputError(f"threshold must be at least 0 and below 1, got {threshold:g}.")
    if not 0 < len(set(probe.wavelengths)) == len(probe.wavelengths):
        raise InputError(
            f"probe must have at least one wavelength, each only once, got {probe.wavelengths}."
        )
    solver = resolve_engine(engine)
    properties = tissue_properties(probe.wavelengths) if properties is None else properties
    media = [Medium.of(head, properties, wavelength) for wavelength in probe.wavelengths]
    anatomy = (head.labels, head.affine, head.tissues, head.cortex, head.scalp)
    optics = [(medium.mua, medium.musp, medium.g, medium.n) for medium in media]
    inputs = (CACHE_VERSION, anatomy, optics, probe.optodes, probe.pairs, solver, target, threshold)
    arrays = load_or_compute(
        "sensitivity",
        inputs,
        lambda: _compute_sensitivity(head, probe, media, solver, target, threshold),
    )
    if arrays["dark"].any():
        channels = format_list(np.array(probe.channels)[arrays["dark"]])
        emit_warning(
            f"No measurable light passes along {channels}, so the sensitivity there is zero at one "
            "wavelength or more."
        )
    coords = {
        "wavelength": ("wavelength", list(probe.wavelengths), {"units": "nm"}),
        **probe.channel_coords,
        **target.build_coords(head, arrays["targets"]),
    }
    if (errors := arrays["errors"]).size:
        long_name = "relative standard error of the summed sensitivity"
        coords["sampling_error"] = build_variable(("wavelength", "channel"), errors, long_name)
        if (is_noisy := (errors > MAX_SAMPLING_ERROR).any(axis=0)).any():
            emit_warning(
                f"The sampling error is over {MAX_SAMPLING_ERROR:.0%} for "
                f"{format_list(np.array(probe.channels)[is_noisy])}. Use more photons."
            )
    values = arrays["values"] if on == "voxels" else arrays["values"].astype(float)
    result = xr.DataArray(values, coords, ("wavelength", "channel", target.dim), "sensitivity")
    result = set_metadata(result, "sensitivity to absorption", units="mm")
    if isinstance(target, OnVoxels):
        shape, affine = (
            get_grid_shape(head.labels.shape, target.step),
            compute_block_affine(head.affine, target.step),
        )
        result.coords["voxel"] = build_voxel_coordinate(
            result["voxel"].values, shape, affine, space=head.space_code
        )
    return add_provenance(
        result, "sensitivity", head=head.name, engine=repr(solver), on=on, threshold=threshold
    )


def resolve_engine(engine: Engine | str) -> Engine:
    """Return ``engine``, or the engine of that name with its default settings."""
    if isinstance(engine, str) or not hasattr(engine, "fluence"):
        require_choice("engine", engine, list(ENGINES))
        return ENGINES[str(engine)]
    return engine


def _compute_sensitivity(
    head: Head,
    probe: Probe,
    media: list[Medium],
    engine: Engine,
    target: SourceSpace,
    threshold: float,
) -> Arrays:
    from dotkit.light.jacobian.field_products import transpose_into

    project = partial(build_projector(head), target)
    blocks, errors = [], []
    for medium in media:
        optodes = build_optodes(head, probe, medium)
        fields, pairs = engine.fluence(medium, optodes), np.asarray(optodes.pairs)
        projection = project(fields.step)
        blocks.append(
            compute_rytov_blocks(fields, pairs, projection, MAX_SENSITIVITY_BYTES // len(media))
        )
        if fields.replicates is not None:
            errors.append(estimate_sampling_errors(fields, pairs, project))
        del fields  # Frees this wavelength's fields before the next are computed.
    volumes = projection.volumes.sum(axis=0)
    retained_mask = np.full(len(volumes), target.threshold is None)
    for block in (block for wavelength_blocks in blocks for block in wavelength_blocks):
        retained_mask[_select_field_of_view(block, volumes, threshold)] = True
    if not retained_mask.any():
        raise InputError(
            "The probe's light reaches no cortex, or none of the requested tissues. Check its "
            "position on the head."
        )
    validate_sensitivity_size(
        4 * len(media) * len(probe.pairs) * int(retained_mask.sum()), MAX_SENSITIVITY_BYTES
    )
    values = np.zeros((len(media), len(probe.pairs), retained_mask.sum()), np.float32)
    zero_sensitivity_mask, column = (
        np.ones(values.shape[:2], bool),
        np.where(retained_mask, retained_mask.cumsum() - 1, -1),
    )
    for wavelength_values, is_zero, wavelength_blocks in zip(
        values, zero_sensitivity_mask, blocks, strict=True
    ):
        while wavelength_blocks:  # A block is freed once it is copied.
            channels, targets, block_values = wavelength_blocks.pop()
            is_zero[channels] = False
            transpose_into(block_values, channels, column[targets], wavelength_values)
    return {
        "values": values,
        "targets": np.flatnonzero(retained_mask),
        "dark": np.array(zero_sensitivity_mask.any(axis=0)),
        "errors": np.array(errors),
    }


def _select_field_of_view(block: Block, volumes: np.ndarray, threshold: float) -> np.ndarray:
    density = block.values / volumes[block.targets, None]
    return block.targets[(density > threshold * density.max(axis=0, initial=0)).any(axis=1)]
