"""Spatial independent component analysis (ICA) by symmetric FastICA."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.parallel import limit_blas_threads, thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable, get_coords_along
from dotkit.multiecho.time_series import get_steady_index, make_component_names

_TOLERANCE, _MAX_ITERATIONS = 1e-4, 500
_UNDAMPED_ITERATIONS, _MAX_ATTEMPTS = 200, 10
# The initialisation uses a random sample of this many voxels per component.
_INITIAL_VOXELS, _INITIAL_ITERATIONS = 150, 15


def ica(principal: xr.Dataset, *, seed: int = 42, seeds: int = 3) -> xr.Dataset:
    """Compute spatially independent components by FastICA, in order of decreasing variance.

    Parameters
    ----------
    principal
        Output of `pca`.
    seed, seeds
        First random seed, and the number of seeds. Of the runs that converge, the one that agrees
        best with the others is returned. If none converges, up to ten seeds are tried in all.

    Returns
    -------
    xarray.Dataset
        The z-scored ``mixing`` (time, component), and ``stability`` (component): the mean over the
        other seeds of the highest absolute correlation with their time courses (NaN for one seed).
    """
    if seeds < 1 or seed < 0:
        raise InputError(f"seed must be at least 0 and seeds at least 1, got {seed} and {seeds}.")
    steady = get_steady_index(principal)
    time_courses = principal["course"].transpose("time", "principal").values
    scores = principal["score"].transpose("principal", "voxel").values
    with limit_blas_threads():
        whitened, dewhitening = _whiten_scores(scores)
        runs = list(
            thread_map(lambda s: _run_fastica(whitened, s), range(seed, seed + seeds), "ICA")
        )
        # An iterate that has not converged mixes the sources, so a task can enter a rejected one.
        while not any(converged for _, converged in runs) and len(runs) < _MAX_ATTEMPTS:
            runs.append(_run_fastica(whitened, seed + len(runs)))
    mixings = []
    for rotation, _ in runs:
        mixing = time_courses @ dewhitening @ rotation.T
        mixing = mixing[:, np.argsort(-mixing[steady].std(axis=0))]
        mixings.append((mixing - mixing[steady].mean(axis=0)) / mixing[steady].std(axis=0))
    agreement = [
        _compute_stability(index, [candidate[steady] for candidate in mixings])
        for index in range(len(runs))
    ]
    best = max(range(len(runs)), key=lambda index: (runs[index][1], np.nansum(agreement[index])))
    if not runs[best][1]:
        emit_warning(
            f"ICA of {len(whitened)} components did not converge in {_MAX_ITERATIONS} iterations "
            f"from any of {len(runs)} seeds. Check each component's stability, or give a smaller "
            "count as components=."
        )
    result = xr.Dataset(
        {
            "mixing": build_variable(("time", "component"), mixings[best], "time course"),
            "stability": build_variable("component", agreement[best], "stability over seeds"),
        },
        get_coords_along(principal, "time") | {"component": make_component_names(len(whitened))},
    )
    return add_provenance(
        result,
        "ica",
        principal,
        seed=seed,
        seeds=seeds,
        kept_seed=seed + best,
        converged=runs[best][1],
    )


def _whiten_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Z-scoring each voxel again would flatten the maps' peaks, by which ICA tells them apart.
    centred = scores - scores.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((centred @ centred.T).astype(float) / centred.shape[1])
    root = np.sqrt(np.maximum(values, 1e-12))
    return (vectors / root).T.astype(np.float32) @ centred, vectors * root


def _run_fastica(whitened: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
    component_count, voxel_count = whitened.shape
    rng = np.random.default_rng(seed)
    rotation = _orthogonalise_rows(rng.standard_normal((component_count, component_count)))
    sample = whitened
    if voxel_count > 2 * _INITIAL_VOXELS * component_count:
        sample = whitened[
            :, np.sort(rng.choice(voxel_count, _INITIAL_VOXELS * component_count, replace=False))
        ]
        sample -= sample.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(sample @ sample.T / sample.shape[1])
        sample = (vectors / np.sqrt(np.maximum(values, 1e-6))) @ vectors.T @ sample
    # Maps are skewed. From a random start, the even contrast can settle on mixtures of them all.
    for _ in range(_INITIAL_ITERATIONS):
        rotation = _orthogonalise_rows(
            ((rotation.astype("f4") @ sample) ** 2 @ sample.T).astype(float)
        )
    return _iterate_fixed_point(whitened, rotation)


def _iterate_fixed_point(whitened: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, bool]:
    component_count, voxel_count = whitened.shape
    for iteration in range(_MAX_ITERATIONS):
        rotation_float32, moment, squares = (
            rotation.astype(np.float32),
            np.zeros_like(rotation),
            0.0,
        )
        for chunk in split_range(voxel_count, 4 * component_count):
            contrast = rotation_float32 @ whitened[:, chunk]
            np.tanh(contrast, out=contrast)
            moment += contrast @ whitened[:, chunk].T
            squares += np.vecdot(contrast, contrast)
        updated = _orthogonalise_rows(
            moment - np.reshape(voxel_count - squares, (-1, 1)) * rotation
        )
        cosines = (updated * rotation).sum(axis=1, keepdims=True)
        if 1 - np.abs(cosines).min() < _TOLERANCE:
            return updated, True
        # Full steps can oscillate without end. Half steps have the same fixed points.
        is_damped = iteration >= _UNDAMPED_ITERATIONS
        rotation = (
            _orthogonalise_rows(rotation + np.sign(cosines) * updated) if is_damped else updated
        )
    return rotation, False


def _orthogonalise_rows(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix @ matrix.T)
    return (vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1]))) @ vectors.T @ matrix


def _compute_stability(index: int, mixings: Sequence[np.ndarray]) -> np.ndarray:
    reference = mixings[index]
    matches = [
        np.abs(reference.T @ other).max(axis=1) for other in mixings if other is not reference
    ]
    return (
        np.mean(matches, axis=0) / len(reference)
        if matches
        else np.full(reference.shape[1], np.nan)
    )
