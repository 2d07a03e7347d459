"""The default MEM: Bayesian model averaging of MEM images over sampled parcellations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import strmm
from scipy.special import expit

from dotkit.core.parallel import thread_map
from dotkit.inverse.inverse_problem import FieldOfView, InverseProblem, VariableSpec
from dotkit.inverse.maximum_entropy.dual_solver import solve_dual
from dotkit.inverse.maximum_entropy.gibbs_sampler import ParcelEvidence, sample_parcellations
from dotkit.inverse.maximum_entropy.parcellation import UNASSIGNED, build_discs
from dotkit.inverse.maximum_entropy.settings import AveragedSettings
from dotkit.inverse.noise_covariance import (
    add_model_error,
    compute_degrees_of_freedom,
    compute_wavelength_whitener,
    compute_whitener,
    estimate_correlation_length,
    estimate_noise_covariance,
)

AVERAGED_VARIABLES = {
    "stability": VariableSpec(("vertex",), "share of parcellations in which the vertex is active"),
    "detection": VariableSpec((), "probability that any parcel is active"),
}

_TAPER_WIDTH_MM = 4.0
_SPACING_PER_RADIUS, _MIN_SPACING_MM = 0.35, 4.0
_CONCLUSIVE_DETECTION = 0.999
_SUFFICIENT_DEGREES_OF_FREEDOM = 4
# Below this detection probability, which noise alone rarely exceeds, the image is scaled down in
# proportion.
_ATTENUATION_THRESHOLD = 0.3


@dataclass(frozen=True)
class CandidateParcels:
    """Tapered discs, shaped (candidate, vertex), and the logarithms of their prior weights.

    The total weight of the discs of one radius is proportional to that radius, so that ambiguous
    data favour a large, weak source over a small, strong one.
    """

    profiles: sparse.csr_array
    log_weights: np.ndarray


@lru_cache(maxsize=4)
def _build_candidates(view: FieldOfView, radii: tuple[float, ...]) -> CandidateParcels:
    edge_lengths, blocks = view.extract_subgraph(view.cortex.edge_lengths), []
    for radius in radii:
        spacing = max(_SPACING_PER_RADIUS * radius, _MIN_SPACING_MM)
        block = build_discs(edge_lengths, radius + _TAPER_WIDTH_MM / 2, spacing)
        block.data = np.minimum((radius - block.data) / _TAPER_WIDTH_MM + 0.5, 1).astype(np.float32)
        blocks.append(block)
    disc_counts = np.array([block.shape[0] for block in blocks])
    return CandidateParcels(
        sparse.vstack(blocks, "csr"), np.repeat(np.log(np.divide(radii, disc_counts)), disc_counts)
    )


def solve_averaged_mem(problem: InverseProblem, settings: AveragedSettings) -> list[dict[str, Any]]:
    """Return the image and diagnostics of each case."""
    candidates = _build_candidates(problem.field_of_view, tuple(settings.parcel_radii))
    groups = problem.group_cases_by_source()
    solutions: dict[int, dict[str, Any]] = {}
    solve_group = partial(_solve_group, problem, candidates, settings)
    for cases, images in zip(groups, thread_map(solve_group, groups, "MEM"), strict=True):
        solutions.update(zip(cases, images, strict=True))
    return [solutions[case] for case in range(len(problem))]


def _solve_group(
    problem: InverseProblem,
    candidates: CandidateParcels,
    settings: AveragedSettings,
    cases: np.ndarray,
) -> list[dict[str, Any]]:
    """Solve the cases that differ only in wavelength, with the same parcellations for all."""
    noise_samples = np.array([problem.get_noise_samples(case) for case in cases])

    def prepare_case(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        case = cases[index]
        matrix = problem.matrices[problem.matrix_indices[case]]
        correlation_length = estimate_correlation_length(problem.samples[case])
        covariance = estimate_noise_covariance(noise_samples[index], correlation_length, matrix)
        parcel_sensitivity = candidates.profiles @ np.ascontiguousarray(matrix.T, np.float32)
        return parcel_sensitivity.T, problem.compute_changes(case), covariance, correlation_length

    parcel_sensitivity, changes, noise_covariances, correlation_lengths = zip(
        *thread_map(prepare_case, range(len(cases))), strict=True
    )

    def compute_evidence(covariances: Sequence[np.ndarray]) -> tuple[ParcelEvidence, np.ndarray]:
        whiteners = np.array(list(thread_map(compute_whitener, covariances)))
        data = whiteners @ np.array(changes)
        # A whitener is triangular, which halves the work.
        operands = zip(whiteners, parcel_sensitivity, strict=True)
        patterns = np.array([strmm(1, *pair, lower=True) for pair in operands], order="C")
        prior_parameters = (candidates.log_weights, settings.omega, settings.weight_floor)
        mixing = compute_wavelength_whitener(whiteners @ noise_samples)
        mixing = mixing / np.sqrt(np.mean(correlation_lengths))
        return ParcelEvidence(patterns, np.tensordot(mixing, data, 1), *prior_parameters), data

    total_covariances = add_model_error(np.array(noise_covariances), np.array(changes))
    evidence, data = compute_evidence(list(total_covariances))
    rng = np.random.default_rng(settings.seed)
    draws = sample_parcellations(evidence, settings.parcellations, rng)
    detection = evidence.detection
    if detection < _CONCLUSIVE_DETECTION:
        # Under the null hypothesis there is no forward-model error, so also test without it.
        detection = max(detection, compute_evidence(noise_covariances)[0].detection)
    # A short baseline does not sample slow physiological noise, so it cannot exclude that cause.
    degrees_of_freedom = compute_degrees_of_freedom(noise_samples[0], max(correlation_lengths))
    detection = min(detection, max(degrees_of_freedom / _SUFFICIENT_DEGREES_OF_FREEDOM, 0.5))

    sampled_parcels = np.unique(np.concatenate(draws))
    frequencies = np.zeros(len(sampled_parcels))
    amplitudes, probabilities = np.zeros((2, len(cases), len(sampled_parcels), data.shape[2]))
    for draw, count in Counter(draws).items():
        indices, weight = np.searchsorted(sampled_parcels, draw), count / len(draws)
        amplitude, probability = _solve_parcellation(evidence, list(draw), data)
        amplitudes[:, indices] += weight * amplitude
        probabilities[:, indices] += weight * probability
        frequencies[indices] += weight
    amplitudes *= min(detection / _ATTENUATION_THRESHOLD, 1)
    profiles = candidates.profiles[sampled_parcels].T
    stability = detection * np.minimum(profiles @ frequencies, 1)
    labels = _label_representative_draw(candidates.profiles, sampled_parcels, draws, stability)
    common = {"stability": stability, "detection": detection, "parcel": labels}
    return [
        {
            "absorption": profiles @ amplitude,
            "probability": np.minimum(profiles @ probability.astype(np.float32), 1) * detection,
            **common,
        }
        for amplitude, probability in zip(amplitudes, probabilities, strict=True)
    ]


def _solve_parcellation(
    evidence: ParcelEvidence, parcels: list[int], data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the amplitudes and posterior probabilities, shaped (wavelength, parcel, time)."""
    # The parcels explain nothing outside the span of their patterns, so solve the dual in it.
    basis, patterns = np.linalg.qr(evidence.directions[..., parcels].astype(float))
    projected_data = basis.mT @ data
    _, channel_count, sample_count = data.shape
    residual_energy = np.sum(data**2, axis=(1, 2)) - np.sum(projected_data**2, axis=(1, 2))
    residual_variance = residual_energy / sample_count / max(channel_count - len(parcels), 1)
    noise_variance = np.maximum(residual_variance, 1)
    projected_data /= np.sqrt(noise_variance)[:, None, None]
    # One prior for all wavelengths, in units of their noise, gives them equal shrinkage.
    prior_variance = evidence.prior_variance[:, 0, parcels]
    energy = np.max(prior_variance / noise_variance[:, None], axis=0) + 1e-12
    posterior_covariance = np.linalg.inv(patterns.mT @ patterns + np.diag(1 / energy))
    posterior_variance = np.diagonal(posterior_covariance, axis1=1, axis2=2)[..., None]
    posterior_mean = posterior_covariance @ patterns.mT @ projected_data
    scores = posterior_mean**2 / posterior_variance + np.log(posterior_variance / energy[:, None])
    activation = np.ascontiguousarray(expit(scores.sum(axis=0).T / 2))

    energies, bounds = np.tile(energy, (sample_count, 1)), np.arange(len(parcels) + 1)
    amplitudes, probabilities = np.empty((2, len(data), len(parcels), sample_count))
    for index, (pattern, measured) in enumerate(zip(patterns, projected_data, strict=True)):
        solution = solve_dual(pattern.T.copy(), bounds, measured.T.copy(), activation, energies)
        fit = measured - solution.multipliers.T
        gain = np.vdot(fit, measured) / max(np.vdot(fit, fit), 1e-300)
        loadings = (solution.posterior * energy * (solution.multipliers @ pattern)).T
        column_norms = evidence.column_norms[index, parcels, None]
        amplitudes[index] = gain * np.sqrt(noise_variance[index]) * loadings / column_norms
        probabilities[index] = solution.posterior.T
    return amplitudes, probabilities


def _label_representative_draw(
    profiles: sparse.csr_array,
    sampled_parcels: np.ndarray,
    draws: list[tuple[int, ...]],
    stability: np.ndarray,
) -> np.ndarray:
    """Return the parcel labels of the draw that agrees best with ``stability``."""
    rows = profiles[sampled_parcels]
    agreement = dict(zip(sampled_parcels, rows @ (stability - stability.max() / 2), strict=True))
    best_draw = max(draws, key=lambda draw: sum(agreement[parcel] for parcel in draw))
    best_profiles = profiles[list(best_draw)].toarray()
    return np.where(best_profiles.max(axis=0) >= 0.5, best_profiles.argmax(axis=0), UNASSIGNED)
