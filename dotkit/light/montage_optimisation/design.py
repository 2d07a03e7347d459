"""Optimal montage design: maximising the sensitivity to a cortical region of interest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.roi import Location, scalp_point
from dotkit.geometry.mesh.closest_point import find_closest_points
from dotkit.geometry.probes.montages import at_landmarks
from dotkit.geometry.probes.probe import Probe
from dotkit.geometry.probes.scalp_projection import project_azimuthal
from dotkit.geometry.volume.affine import sample_labels
from dotkit.light.engine import Engine, EngineName
from dotkit.light.forward import resolve_engine
from dotkit.light.jacobian.projection import build_projector
from dotkit.light.jacobian.rytov import compute_rytov_blocks
from dotkit.light.jacobian.source_spaces import OnCortex
from dotkit.light.medium import Medium
from dotkit.light.montage_optimisation.milp import solve_placement
from dotkit.light.optical_properties import tissue_properties
from dotkit.light.optode_sources import build_beams

MAX_CANDIDATE_COUNT = 400
MAX_OPTODE_COUNT = 64
# Two lattice steps must exceed the spacing even where the head's curvature shortens them.
PITCH_PER_SPACING = 0.55
MIN_PITCH_MM = 6.0
TYPICAL_CANDIDATE_COUNT = 130
OPTIMALITY_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class MontageDesign:
    """The result of `optimal_montage`.

    Parameters
    ----------
    probe
        The montage, on the scalp.
    sensitivity
        Sensitivity to the target in mm, summed over channels and averaged over wavelengths.
    bound
        Upper bound of ``sensitivity`` for any montage on the same candidates, in mm.
    candidates
        Candidate positions in mm, with shape (n, 3).
    """

    probe: Probe
    sensitivity: float
    bound: float
    candidates: np.ndarray

    def __repr__(self) -> str:
        proof = "proven best" if self.optimal else f"none exceeds {self.bound:.3g} mm"
        return f"<MontageDesign: {self.sensitivity:.3g} mm in the target ({proof}); {self.probe!r}>"

    @property
    def optimal(self) -> bool:
        """Whether it was proven that no montage on these candidates does better."""
        return self.bound <= self.sensitivity * (1 + OPTIMALITY_TOLERANCE)


def optimal_montage(
    head: Head,
    target: Sequence[int] | np.ndarray | xr.DataArray,
    *,
    sources: int = 4,
    detectors: int = 8,
    distances: tuple[float, float] = (15.0, 40.0),
    spacing: float = 15.0,
    partners: int = 1,
    wavelengths: Sequence[float] = (760.0, 850.0),
    candidates: Sequence[Location] | np.ndarray | None = None,
    seconds: float = 5.0,
    engine: Engine | EngineName = "diffusion",
    properties: xr.Dataset | None = None,
) -> MontageDesign:
    """Find the optode positions that maximise the summed sensitivity to a cortical target.

    Simulated annealing supplies an initial montage, and a mixed-integer linear programme (MILP)
    improves it or proves it optimal.

    Parameters
    ----------
    head
        Head model.
    target
        Cortical vertex indices, as from `dotkit.geometry.vertices_near`; or a mask or weights with
        dimension ``vertex``.
    sources, detectors
        Number of sources and of detectors. Each is part of at least one channel.
    distances
        Minimum and maximum channel length, in mm. Longer channels are more sensitive to the brain
        but receive less light, so set the maximum to what the instrument can measure.
    spacing
        Minimum distance between any two optodes, in mm.
    partners
        Minimum number of channels per source. Higher values give the overlap that imaging needs.
    wavelengths
        Wavelengths in nm.
    candidates
        Allowed positions, such as a cap's 10-05 points. By default a lattice over the target.
    seconds
        Timeout of the MILP solver in s, after which the best montage so far is returned.
    engine, properties
        As in `sensitivity`.

    Returns
    -------
    MontageDesign
        The probe, its sensitivity and an upper bound.
    """
    weights = _parse_target_weights(head, target)
    counts = (sources, detectors, partners)
    if any(n != int(n) or n < 1 for n in counts) or sources + detectors > MAX_OPTODE_COUNT:
        raise InputError(
            "sources, detectors and partners must be positive integers, with at most "
            f"{MAX_OPTODE_COUNT} optodes in all, got {sources}, {detectors} and {partners}."
        )
    if not (
        0 <= distances[0] < distances[1]
        and 5 <= distances[1] <= 80
        and 1 <= spacing <= distances[1]
    ):
        raise InputError(
            "distances must increase to a maximum of 5 to 80 mm, and spacing must be from 1 mm to "
            f"that maximum, got {distances[0]:g} to {distances[1]:g} and {spacing:g}."
        )
    require_positive("seconds", seconds)
    if candidates is None:
        points = _build_candidate_lattice(head, weights, sources + detectors, distances[1], spacing)
    elif sources + detectors <= len(candidates) <= MAX_CANDIDATE_COUNT:
        points = np.array([scalp_point(head, candidate) for candidate in candidates])
    else:
        raise InputError(
            f"candidates must have {sources + detectors} to {MAX_CANDIDATE_COUNT} positions, got "
            f"{len(candidates)}."
        )
    distance_matrix = np.linalg.norm(points[:, None] - points, axis=2)
    conflict_mask = distance_matrix < spacing
    channel_mask = (
        (distance_matrix >= distances[0]) & (distance_matrix <= distances[1]) & ~conflict_mask
    )
    properties = tissue_properties(wavelengths) if properties is None else properties
    media = [Medium.of(head, properties, nm) for nm in wavelengths]
    gains = _compute_gains(head, media, resolve_engine(engine), points, channel_mask, weights)
    placement = solve_placement(
        gains, channel_mask, conflict_mask, (int(sources), int(detectors)), int(partners), seconds
    )
    ends = (list(points[indices]) for indices in (placement.sources, placement.detectors))
    probe = at_landmarks(head, *ends, wavelengths=wavelengths, distances=distances)
    return MontageDesign(probe, placement.total, placement.bound, points)


def _parse_target_weights(
    head: Head, target: Sequence[int] | np.ndarray | xr.DataArray
) -> np.ndarray:
    weights = np.zeros(len(head.cortex.vertices))
    if isinstance(target, xr.DataArray) and target.name != "vertex":
        require_dims(target, "vertex", name="The target")
        vertices, values = target["vertex"].values, target.values.astype(float)
    elif (array := np.asarray(target)).dtype == bool and array.shape == weights.shape:
        vertices, values = np.arange(len(weights)), array.astype(float)
    else:
        vertices, values = array, np.ones(array.shape)
    has_valid_indices = (
        vertices.dtype.kind in "iu" and ((vertices >= 0) & (vertices < len(weights))).all()
    )
    if not (
        has_valid_indices
        and values.ndim == 1
        and np.isfinite(values).all()
        and (values >= 0).all()
        and values.any()
    ):
        raise InputError(
            f"target must be a non-empty set of vertex indices below {len(weights)}, or a mask or "
            "non-negative weights with the single dimension vertex."
        )
    weights[vertices] = values
    return weights


def _build_candidate_lattice(
    head: Head, weights: np.ndarray, optode_count: int, max_distance: float, spacing: float
) -> np.ndarray:
    """Return a hexagonal lattice on the scalp over the target, large enough for the optodes."""
    projections = find_closest_points(head.scalp, head.cortex.vertices[weights > 0]).points
    centre = scalp_point(head, np.average(projections, axis=0, weights=weights[weights > 0]))
    width = np.quantile(np.linalg.norm(projections - centre, axis=1), 0.9)
    radius = max(width + 0.75 * max_distance, 0.7 * spacing * np.sqrt(optode_count))
    pitch = max(
        PITCH_PER_SPACING * spacing,
        MIN_PITCH_MM,
        1.9 * radius / np.sqrt(TYPICAL_CANDIDATE_COUNT + 2 * optode_count),
    )
    steps = np.arange(-int(2 * radius / pitch), int(2 * radius / pitch) + 1)
    a, b = (axis.ravel() for axis in np.meshgrid(steps, steps))
    layout = pitch * np.c_[a + b / 2, b * np.sqrt(0.75)]
    points = project_azimuthal(head.scalp, centre, layout[np.linalg.norm(layout, axis=1) <= radius])
    # Excludes points without tissue beneath them, as at the neck.
    projection = find_closest_points(head.scalp, points)
    return points[sample_labels(head.labels, head.affine, points - 5 * projection.normals) > 0]


def _compute_gains(
    head: Head,
    media: list[Medium],
    engine: Engine,
    points: np.ndarray,
    channel_mask: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the sensitivity to the target of a channel between each pair of candidates."""
    pairs, gains = np.argwhere(np.triu(channel_mask)), np.zeros(channel_mask.shape)
    names = tuple(f"candidate {number}" for number in range(1, len(points) + 1))
    project = build_projector(head)
    for medium in media if len(pairs) else ():
        fields = engine.fluence(medium, build_beams(head, medium, names, points, pairs))
        projection = project(OnCortex(), fields.step)
        target_cells = np.flatnonzero(projection.volumes @ weights)
        projection = replace(
            projection,
            cells=projection.cells[target_cells],
            volumes=projection.volumes[target_cells],
        )
        for channels, vertices, values in compute_rytov_blocks(fields, pairs, projection):
            gains[*pairs[channels].T] += weights[vertices] @ values / len(media)
    if not gains.any():
        raise InputError(
            "No channel between the candidates reaches the target. Choose candidates over it, a "
            "wider range of distances, or a target nearer to the scalp."
        )
    return gains + gains.T
