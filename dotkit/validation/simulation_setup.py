"""The setup that simulations share: the cortex, two forward models and resting-state noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from dotkit import fnirs, geometry, light
from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.xarray_utils import align_labels
from dotkit.geometry import Head, Probe, Surface
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.probes.probe import Points
from dotkit.light import Engine
from dotkit.light.engine import EngineName

RATE_HZ = 2.0
EPOCH_S = (-60.0, 60.0)
# Ten epochs drawn from a shorter recording would overlap almost completely.
_MIN_REST_S = 240.0

_REST_S, _REST_RATE_HZ = 600.0, 10.0
# The paper's chain, with the default screening, since the recording may be the user's.
_PREPROCESSING = replace(fnirs.PREPROCESSING_PRESETS["cai2022"], variant="default", rate=RATE_HZ)
_FIELD_OF_VIEW_MM, _UNDER_ARRAY_MM = 40.0, 15.0
_DISPLACEMENT_MM, _PROPERTY_ERROR = 2.0, 0.15


@dataclass(frozen=True, eq=False, repr=False)
class Bench:
    """The setup of a simulation study. Create one with `build_bench`.

    Parameters
    ----------
    cortex
        The cortical surface.
    probe
        The optode positions that the inverse methods assume.
    sensitivity
        The forward model that the methods invert, in mm over ``wavelength, channel, vertex``.
    true_sensitivity
        The forward model that generates the data, with the same labels.
    rest
        Preprocessed resting-state optical density over ``wavelength, channel, time``, at 2 Hz.
    depth
        Depth below the scalp in mm of each vertex of the field of view, with the boolean
        coordinate ``under_array``.
    """

    cortex: Surface
    probe: Probe
    sensitivity: xr.DataArray
    true_sensitivity: xr.DataArray
    rest: xr.DataArray
    depth: xr.DataArray

    def __repr__(self) -> str:
        sizes = self.sensitivity.sizes
        return f"<Bench: {sizes['channel']} channels, {sizes['vertex']:,} vertices>"

    @property
    def vertices(self) -> np.ndarray:
        """The indices of the cortical vertices in the field of view."""
        return self.sensitivity["vertex"].values

    @cached_property
    def edge_lengths(self) -> sparse.csr_array:
        """The lengths in mm of the mesh edges within the field of view."""
        return self.cortex.edge_lengths[self.vertices][:, self.vertices]

    def places(self, vertices: np.ndarray | int) -> np.ndarray:
        """Convert indices of cortical vertices to indices into the field of view.

        Parameters
        ----------
        vertices
            Indices into the cortex.

        Returns
        -------
        numpy.ndarray
            Indices into `vertices`.
        """
        vertices = np.atleast_1d(vertices)
        indices = self.sensitivity.indexes["vertex"].get_indexer(vertices)
        if (indices < 0).any():
            raise InputError(
                f"Vertex {format_list(vertices[indices < 0])} is outside the field of view, which "
                f"ends {_FIELD_OF_VIEW_MM:g} mm from the optodes. Choose a vertex under the array."
            )
        return indices


def build_bench(
    head: Head | None = None,
    probe: Probe | None = None,
    *,
    rest: fnirs.Recording | None = None,
    mismatch: bool | Engine = False,
    seed: int = 0,
) -> Bench:
    """Build the setup of a simulation study, after Cai et al. (2022).

    Parameters
    ----------
    head
        The head model. By default, the atlas.
    probe
        A probe that is registered to the head. By default, the paper's double-density montage.
    rest
        A raw resting-state recording of at least four minutes on the probe's channels. Channels
        that preprocessing rejects are dropped. By default, ten minutes are simulated.
    mismatch
        Whether the data come from a different forward model than the inverted one: each optode is
        displaced by 2 mm (SD) along each axis, and each tissue's absorption and scattering are
        perturbed by 15%. An engine, such as ``MonteCarlo()``, replaces diffusion in that model.
    seed
        Random seed of the simulated rest and of the mismatch.

    Returns
    -------
    Bench
        The input of `simulate` and `study`.

    References
    ----------
    Cai et al. (2022), Scientific Reports 12:2316.
    """
    head = head or geometry.atlas()
    probe = probe or geometry.double_density(head)
    noise_seed, mismatch_seed = np.random.SeedSequence(seed).spawn(2)
    noise = _preprocess_rest(rest or _simulate_rest(probe, noise_seed), probe)
    names = ("sensitivity", "resting recording")
    sensitivity = light.sensitivity(head, probe, threshold=0)
    sensitivity = align_labels(sensitivity, noise, "channel", names=names)
    # Selected by distance, as in the paper: a sensitivity threshold would leave holes in the sulci.
    optode_distances = KDTree(list(probe.optodes.values())).query(head.cortex.vertices)[0]
    sensitivity = sensitivity.isel(
        vertex=optode_distances[sensitivity["vertex"].values] < _FIELD_OF_VIEW_MM
    )
    true_sensitivity = sensitivity
    if mismatch:
        engine: Engine | EngineName = "diffusion" if mismatch is True else mismatch
        true_sensitivity = _compute_perturbed_sensitivity(
            head, probe, engine, np.random.default_rng(mismatch_seed)
        )
        true_sensitivity = true_sensitivity.sel(
            channel=sensitivity["channel"], vertex=sensitivity["vertex"]
        )

    depth = geometry.depth(head, sensitivity)
    scalp_points = find_closest_points(
        head.scalp, head.cortex.vertices[sensitivity["vertex"]]
    ).points
    pairs = zip(noise["source"].values, noise["detector"].values, strict=True)
    midpoints = [(probe.sources[s] + probe.detectors[d]) / 2 for s, d in pairs]
    is_under_array = KDTree(midpoints).query(scalp_points)[0] < _UNDER_ARRAY_MM
    depth = depth.assign_coords(under_array=("vertex", is_under_array))
    return Bench(head.cortex, probe, sensitivity, true_sensitivity, noise, depth)


def _simulate_rest(probe: Probe, seed: np.random.SeedSequence) -> fnirs.Recording:
    density = fnirs.physiological_noise(probe, _REST_S, _REST_RATE_HZ, seed=seed)
    return fnirs.Recording(density, probe, kind="optical_density", simulated=True)


def _preprocess_rest(rest: fnirs.Recording, probe: Probe) -> xr.DataArray:
    with prefix_error_source(rest.name):
        if (duration := float(np.ptp(rest.data["time"].values))) < _MIN_REST_S:
            raise InputError(
                f"rest must last at least {_MIN_REST_S:.0f} s, got {duration:.0f} s, which is "
                "too short to draw epochs of two minutes from."
            )
        if unmatched := set(rest.data["channel"].values) ^ set(probe.channels):
            raise InputError(
                f"rest must have the probe's channels, got other channels: "
                f"{format_list(sorted(unmatched))} are in only one of the two. Pass "
                "probe=register(rest.probe, head)."
            )
        wavelengths = rest.data["wavelength"].values if "wavelength" in rest.data.dims else ()
        if set(wavelengths) != set(probe.wavelengths):
            raise InputError(
                f"rest must have the probe's wavelengths, {format_list(probe.wavelengths)} nm, "
                f"got {format_list(wavelengths) or 'none'}."
            )
        density = fnirs.run_preprocessing(rest, _PREPROCESSING).data
        time, density = density["time"], density.dropna("time")
        if (duration := density.sizes["time"] / RATE_HZ) < _MIN_REST_S:
            raise InputError(
                f"rest must have {_MIN_REST_S:.0f} s outside bad spans, got {duration:.0f} s."
            )
        density = density.assign_coords(time=time.variable[: density.sizes["time"]])
    return density.sel(wavelength=list(probe.wavelengths)).transpose(
        "wavelength", "channel", "time"
    )


def _compute_perturbed_sensitivity(
    head: Head, probe: Probe, engine: Engine | EngineName, rng: np.random.Generator
) -> xr.DataArray:
    def displace_optodes(points: Points) -> dict[str, np.ndarray]:
        moved = rng.normal(list(points.values()), _DISPLACEMENT_MM)
        return dict(zip(points, find_closest_points(head.scalp, moved).points, strict=True))

    probe = replace(
        probe, sources=displace_optodes(probe.sources), detectors=displace_optodes(probe.detectors)
    )
    properties = light.tissue_properties(probe.wavelengths)
    for name in ("mua", "musp"):
        factors = np.exp(rng.normal(0, _PROPERTY_ERROR, properties.sizes["tissue"]))
        properties[name] = properties[name] * xr.DataArray(factors, dims="tissue")
    model = light.sensitivity(head, probe, engine=engine, properties=properties, threshold=0)
    return model.reindex(vertex=np.arange(len(head.cortex.vertices)), fill_value=0)
