"""The voxel Monte Carlo engine."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import SizeLimitError
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_fraction, require_in_range
from dotkit.core.xarray_utils import set_metadata
from dotkit.light.engine import Fluence, Optodes, get_grid_shape, report_first_compilation
from dotkit.light.medium import LABEL_COUNT, Medium
from dotkit.light.monte_carlo.batching import (
    GROUP_COUNT,
    Sample,
    Sampler,
    VoxelBeam,
    estimate_fluence,
    get_cell_step,
)

LIGHT_MM_PER_NS = 299.792458
MAX_BATCH_SIZE = 250_000  # About a second's work, so that an interrupt is prompt.
CONE_RAYS = 100
MAX_EXIT_COUNT = 20_000_000
TERMINATION_REASONS = ("absorbed", "escaped", "expired", "roulette")


class Tally(NamedTuple):
    """The tallies of a batch of photons, per launched photon."""

    fluence: np.ndarray
    current: np.ndarray
    absorbed: np.ndarray
    losses: np.ndarray
    exits: np.ndarray


@dataclass(frozen=True)
class MonteCarlo(Sampler):
    """Voxel-based Monte Carlo photon transport on the CPU.

    It uses Henyey-Greenstein scattering, continuous absorption weighting, and Fresnel reflection
    and refraction at every change of refractive index.

    Parameters
    ----------
    photons, seed, max_ns
        See `Sampler`.
    roulette
        Weight below which Russian roulette keeps one photon in ten, with ten times the weight. It
        saves time without bias. 0 disables it.
    similarity
        Whether to scatter isotropically with the reduced scattering coefficient. This is faster,
        and approximate near optodes.
    detector_aperture
        Numerical aperture of the detectors. With 0 they are pencil beams, like the sources; with 1
        they accept every angle, as a bare photodiode does.
    """

    roulette: float = 0.01
    similarity: bool = False
    detector_aperture: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_in_range("roulette", self.roulette, 0, 0.1)
        require_fraction("detector_aperture", self.detector_aperture)

    def fluence(self, medium: Medium, optodes: Optodes) -> Fluence:
        """Simulate the fluence field of each optode.

        Parameters
        ----------
        medium, optodes
            As in `Engine.fluence`.

        Returns
        -------
        Fluence
            The fields in the medium's voxels, with jackknife replicates.
        """
        return estimate_fluence(
            medium,
            optodes,
            lambda beams: (
                Sample(*tally[:2]) for tally in self._simulate_groups(beams, tally_current=True)
            ),
        )

    def beam(
        self, medium: Medium, position: np.ndarray, direction: np.ndarray, *, exits: bool = False
    ) -> xr.Dataset:
        """Simulate one beam in the entire medium.

        Parameters
        ----------
        medium
            Tissue labels and optical properties.
        position
            Launch position in mm, in tissue or on its surface. Photons cycle through several
            positions, with shape (n, 3), to form a wide beam.
        direction
            Launch direction, of any length.
        exits
            Whether to record the position and weight of each escaping photon.

        Returns
        -------
        xarray.Dataset
            ``fluence`` per voxel in 1/mm², the fraction ``absorbed`` by each label, and ``energy``
            by ``fate``, which sums to 1. Each has a standard error, such as ``fluence_error``.

        Examples
        --------
        >>> import numpy as np
        >>> import dotkit as dk
        >>> cube = dk.light.Medium.from_table(np.ones((20, 20, 20)), [(0.01, 1.0, 0.0, 1.37)])
        >>> result = dk.light.MonteCarlo(photons=8000).beam(cube, (10, 10, 0), (0, 0, 1))
        >>> round(float(result["energy"].sum()), 3)
        1.0
        """
        if exits and self.photons > MAX_EXIT_COUNT:
            raise SizeLimitError(
                f"photons must be at most {MAX_EXIT_COUNT:,} with exits=True, got {self.photons:,}."
            )
        medium.require_properties()
        beam = VoxelBeam.from_positions(
            medium, np.reshape(position, (-1, 3)), np.asarray(direction, float)
        )
        tissue_labels = 1 + np.flatnonzero(np.isfinite(medium.mua[1:]))
        groups = list(self._simulate_groups([beam], exits=exits))
        samples = {
            "fluence": (("i", "j", "k"), [tally.fluence for tally in groups], "1/mm²"),
            "absorbed": ("label", [tally.absorbed[tissue_labels] for tally in groups], "1"),
            "energy": (
                "fate",
                [np.r_[tally.absorbed.sum(), tally.losses] for tally in groups],
                "1",
            ),
        }
        result = xr.Dataset(coords={"label": tissue_labels, "fate": list(TERMINATION_REASONS)})
        for name, (dims, values, units) in samples.items():
            mean, error = (
                xr.DataArray(array, dims=dims) for array in _compute_mean_and_error(values)
            )
            result[name] = set_metadata(mean, name, units=units)
            result[f"{name}_error"] = set_metadata(error, f"standard error of {name}", units=units)
        if exits:
            rows = np.concatenate([tally.exits for tally in groups])
            points = (rows[:, :3] - 1.5) @ medium.affine[:3, :3].T + medium.affine[:3, 3]
            weights = rows[:, 3].astype(float) / (GROUP_COUNT * self.group_photons)
            result["exit_position"] = ("exit", "axis"), points, {"units": "mm"}
            result["exit_weight"] = "exit", weights, {"units": "1"}
        return add_provenance(result, "beam", **asdict(self))

    def _build_launch_rays(self, beam: VoxelBeam) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and directions through which a beam's photons cycle."""
        if not (beam.detects and self.detector_aperture):
            return beam.starts, np.tile(beam.direction, (len(beam.starts), 1))
        # A uniform spiral on the disc of sines is Lambertian, before and after refraction.
        n = beam.medium.n[beam.medium.labels[tuple(beam.starts[0].astype(int))]]
        azimuth_fractions = np.arange(CONE_RAYS) * (np.sqrt(5) - 1) / 2 % 1
        sines = self.detector_aperture / n * np.sqrt((np.arange(CONE_RAYS) + 0.5) / CONE_RAYS)
        disc = (
            sines[:, None]
            * np.c_[np.cos(2 * np.pi * azimuth_fractions), np.sin(2 * np.pi * azimuth_fractions)]
        )
        transverse_axes = np.linalg.svd(beam.direction[None]).Vh[1:]
        rays = disc @ transverse_axes + np.sqrt(1 - sines**2)[:, None] * beam.direction
        return np.tile(beam.starts, (CONE_RAYS, 1)), rays

    def _simulate_groups(
        self, beams: Sequence[VoxelBeam], *, tally_current: bool = False, exits: bool = False
    ) -> Iterator[Tally]:
        """Yield each beam's groups in turn. Batches do not depend on the thread count."""
        from dotkit.light.monte_carlo import voxel_transport
        from dotkit.light.monte_carlo.photon_physics import LANE_COUNT, create_random_states
        from dotkit.light.monte_carlo.tallies import flush_path_tally

        report_first_compilation(voxel_transport.transport_photons, "the Monte Carlo engine")
        batch_count = -(-self.group_photons // MAX_BATCH_SIZE)
        columns = 4 if tally_current else 1
        max_voxel_count = max(np.prod(np.add(beam.medium.labels.shape, 2)) for beam in beams)
        # Each thread reuses its tally array, to avoid page faults.
        thread_state = threading.local()

        def run_batch(task_index: int) -> Tally:
            index, batch = divmod(task_index, GROUP_COUNT * batch_count)
            beam, photons = (
                beams[index],
                len(range(batch % batch_count, self.group_photons, batch_count)),
            )
            medium, h = beam.medium, beam.medium.voxel_mm
            mua, musp, g = map(np.nan_to_num, (medium.mua, medium.musp, medium.g))
            g = 0 * g if self.similarity else g
            starts, directions = self._build_launch_rays(beam)
            labels = np.pad(medium.labels, 1)
            if not hasattr(thread_state, "paths"):
                thread_state.paths = np.zeros((max_voxel_count, columns))
            paths, losses = thread_state.paths[: labels.size], np.zeros(3)
            rows = np.empty((photons if exits else 0, 4), np.float32)
            count = voxel_transport.transport_photons(
                np.ascontiguousarray(labels),
                voxel_transport.build_property_table(mua * h, musp / (1 - g) * h, g, medium.n),
                np.roll(starts, -batch * photons, axis=0) + 1,
                np.roll(directions, -batch * photons, axis=0),
                photons,
                create_random_states((self.seed, beam.stream, batch), LANE_COUNT + 1),
                np.float32(max(self.roulette, voxel_transport.MIN_ROULETTE_WEIGHT)),
                np.float32(self.flight_ns(medium) * LIGHT_MM_PER_NS / h),
                paths if tally_current else paths.ravel(),
                losses,
                rows,
            )
            fluence, by_label = np.zeros(medium.labels.shape, np.float32), np.zeros(LABEL_COUNT)
            photon_weight = 1 / self.group_photons
            step = get_cell_step(medium)
            current = np.zeros(
                (3 * tally_current, *get_grid_shape(fluence.shape, step)), np.float32
            )
            flush_path_tally(labels, paths, photon_weight / h**2, step, fluence, current, by_label)
            return Tally(
                fluence,
                current,
                photon_weight * by_label * mua * h,
                photon_weight * losses,
                rows[:count],
            )

        tallies = thread_map(run_batch, range(len(beams) * GROUP_COUNT * batch_count), "Photons")
        for total in tallies:
            for _ in range(batch_count - 1):
                next_tally = next(tallies)
                sums = (a + b for a, b in zip(total[:-1], next_tally[:-1], strict=True))
                total = Tally._make((*sums, np.r_[total.exits, next_tally.exits]))
            yield total


def _compute_mean_and_error(samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of independent samples and its standard error, computed in chunks."""
    mean, error = np.empty_like(samples[0]), np.empty_like(samples[0])

    def reduce_chunk(chunk: slice) -> None:
        stack = np.array([sample[chunk] for sample in samples])
        mean[chunk] = chunk_mean = stack.mean(axis=0)
        stack -= chunk_mean
        error[chunk] = np.sqrt(
            np.einsum("g...,g...->...", stack, stack) / (GROUP_COUNT * (GROUP_COUNT - 1))
        )

    list(thread_map(reduce_chunk, split_range(len(mean), chunk_size=2)))
    return mean, error
