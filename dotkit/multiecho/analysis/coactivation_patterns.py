"""Seed-based co-activation patterns (CAPs)."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_fraction
from dotkit.core.xarray_utils import build_variable, get_coords_along
from dotkit.multiecho.analysis.connectivity import get_seed_mask
from dotkit.multiecho.time_series import (
    align_voxels,
    compute_z_scores,
    get_steady_index,
    order_dims,
)

_MAX_ITERATIONS = 100
_MAX_FRAME_COUNT = 20_000


def caps(
    runs: xr.DataArray | Sequence[xr.DataArray],
    region: xr.DataArray,
    states: int = 4,
    *,
    share: float = 0.15,
    restarts: int = 50,
    seed: int = 0,
) -> xr.Dataset:
    """Find co-activation patterns by k-means on the volumes in which a seed region is most active.

    Parameters
    ----------
    runs
        One or more series with dimensions (time, voxel), on the same voxels. Volumes that are not
        ``steady`` are censored.
    region
        Boolean seed mask with dimension ``voxel``, as from `dotkit.geometry.voxels_near`.
    states
        Number of patterns.
    share
        Fraction of each run's volumes to select.
    restarts, seed
        Number of k-means initialisations, and their random seed.

    Returns
    -------
    xarray.Dataset
        For each ``state``, the most frequent first: ``pattern``, ``z``, ``occupancy``,
        ``similarity`` and ``dwell`` (s). Also the ``transitions`` between adjacent volumes, and the
        ``label``, ``run`` and ``time`` of each selected ``frame``.

    References
    ----------
    Liu and Duyn (2013).
    """
    require_fraction("share", share)
    series = [runs] if isinstance(runs, xr.DataArray) else list(runs)
    frames, run_indices, times, steps = [], [], [], []
    for run_index, run in enumerate(series):
        run = align_voxels(order_dims(run, "time", "voxel"), series[0], f"run {run_index}")
        scores, time = compute_z_scores(run), run["time"].values
        usable = np.arange(len(scores))[get_steady_index(run)]
        seed_signal = scores[:, get_seed_mask(region, run)].mean(axis=1)[usable]
        selected = np.sort(usable[np.argsort(-seed_signal)[: round(share * len(usable))]])
        frames.append(scores[selected])
        run_indices += [run_index] * len(selected)
        times += list(time[selected])
        steps += [np.diff(time).min()] * len(selected)
    if (
        not 1 <= states <= len(run_indices) // 2
        or len(run_indices) > _MAX_FRAME_COUNT
        or restarts < 1
    ):
        raise InputError(
            f"share must select from 2 * states to {_MAX_FRAME_COUNT:,} volumes, and states and "
            f"restarts must be positive, got {len(run_indices)} volumes, states={states} and "
            f"restarts={restarts}."
        )
    stack, step = np.concatenate(frames), np.array(steps)
    normalised = stack - stack.mean(axis=1, keepdims=True)
    normalised /= np.maximum(np.linalg.norm(normalised, axis=1, keepdims=True), 1e-20)
    correlations, rng = normalised @ normalised.T, np.random.default_rng(seed)
    attempts = (_run_k_means(correlations, states, rng) for _ in range(restarts))
    label, similarity = max(attempts, key=lambda attempt: attempt[1].sum())
    label = np.argsort(np.argsort(-np.bincount(label, minlength=states), kind="stable"))[label]

    members = [label == state for state in range(states)]
    sizes = np.bincount(label, minlength=states)
    pattern = np.array([stack[is_member].mean(axis=0) for is_member in members])
    sd = np.array([stack[is_member].std(axis=0) for is_member in members])
    z = pattern * np.sqrt(sizes - 1)[:, None] / np.where(sd > 0, sd, np.inf)
    adjacent = (np.diff(run_indices) == 0) & (np.diff(times) < 1.5 * step[1:])
    transitions = np.zeros((states, states), int)
    np.add.at(transitions, (label[:-1][adjacent], label[1:][adjacent]), 1)
    dwell = np.bincount(label, step) / (sizes - np.diag(transitions))
    result = xr.Dataset(
        {
            "pattern": build_variable(("state", "voxel"), pattern, "mean z-score"),
            "z": build_variable(("state", "voxel"), z, "mean over its standard error"),
            "occupancy": build_variable("state", sizes / len(label), "share of the kept volumes"),
            "similarity": build_variable(
                "state", np.bincount(label, similarity) / sizes, "mean correlation"
            ),
            "dwell": build_variable("state", dwell, "mean dwell time", "s"),
            "transitions": build_variable(("state", "next_state"), transitions, "transitions"),
            "label": build_variable("frame", label, "state"),
        },
        get_coords_along(series[0], "voxel")
        | {"state": np.arange(states), "next_state": np.arange(states)}
        | {"run": ("frame", run_indices), "time": build_variable("frame", times, "time", "s")},
    )
    return add_provenance(result, "caps", *series, share=share, restarts=restarts, seed=seed)


def _run_k_means(
    correlations: np.ndarray, states: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Run kernel k-means; return the labels and each frame's correlation with its centroid."""
    count = len(correlations)
    centres = [int(rng.integers(count))]
    while len(centres) < states:
        distance = np.maximum(1 - correlations[centres].max(axis=0).astype(float), 1e-9)
        distance[centres] = 0
        centres.append(rng.choice(count, p=distance / distance.sum()))
    label = correlations[centres].argmax(axis=0)
    label[centres] = range(states)
    for _ in range(_MAX_ITERATIONS):
        members = (label[:, None] == np.arange(states)).astype(np.float32)
        sums = correlations @ members
        similarity = sums / np.sqrt(np.maximum((sums * members).sum(axis=0), 1e-12))
        nearest = similarity.argmax(axis=1)
        if (nearest == label).all() or len(set(nearest)) < states:
            break
        label = nearest
    return label, similarity[np.arange(count), label]
