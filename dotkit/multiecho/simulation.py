"""Simulation of a multi-echo run with ground-truth BOLD, S0 and global sources."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from dotkit import response
from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import PathLike, stage_directory
from dotkit.core.io.bids import write_sidecar
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable
from dotkit.geometry.io import nifti
from dotkit.geometry.volume.voxel_grid import build_voxel_coordinate
from dotkit.multiecho.time_series import sort_echoes

_FIELD_OF_VIEW_MM = np.array([170.0, 200.0, 145.0])
_EVENT_INTERVAL_S = 25.0


def simulate(
    shape: tuple[int, int, int] = (32, 36, 24),
    volumes: int = 160,
    *,
    echo_times: Sequence[float] = (0.012, 0.028, 0.044, 0.060),
    repetition_time: float = 2.47,
    bold: int = 12,
    s0: int = 10,
    global_signal: float = 0.0,
    noise: float = 30.0,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate a run as ``S0 (1 + s) exp(-TE (R2* + r))`` with Rician noise.

    Parameters
    ----------
    shape
        Grid size in voxels. The brain fills the grid at any size.
    volumes
        Number of volumes.
    echo_times, repetition_time
        In s.
    bold
        Number of bilateral networks that respond to random events, with an SD of R2* of 0.2 to
        0.6 1/s at their centres.
    s0
        Number of focal and edge artefacts that change S0, by 0.8 to 3 %.
    global_signal
        SD in 1/s of a slow whole-brain change of R2*, such as respiration causes.
    noise
        SD of the thermal noise. S0 is about 6000.
    seed
        Random seed.

    Returns
    -------
    xarray.Dataset
        ``echoes`` (echo, time, voxel), as from `read`; the true ``t2star`` and ``s0``; and for each
        ``source`` its ``course``, ``pattern``, ``events`` and ``kind`` ("bold", "s0" or "global").
    """
    if min(shape) < 4 or volumes < 2 or min(bold, s0, noise, global_signal) < 0:
        raise InputError(
            "shape must be at least 4, volumes at least 2, and bold, s0, noise and global_signal "
            f"non-negative, got {shape}, {volumes}, {bold}, {s0}, {noise} and {global_signal}."
        )
    rng = np.random.default_rng(seed)
    mask, positions, radius = _build_brain_mask(shape)
    x, y, z = positions.T
    ventricles = _compute_gaussian(np.c_[np.abs(x), 0.4 * y, z], [0.14, 0, 0.08], 0.08)
    sinus = _compute_gaussian(positions, [0, 0.68, -0.42], 0.16)
    rate = 1 / (0.042 + 0.003 * np.cos(9 * radius) + 0.07 * ventricles) + 55 * sinus
    density = 6000 * (1 + 0.08 * radius**2 - 0.05 * y + 0.15 * ventricles)

    time = repetition_time * np.arange(volumes)
    kinds = np.array(["bold"] * bold + ["s0"] * s0 + ["global"] * (global_signal > 0), str)
    time_courses, events = np.zeros((2, len(kinds), volumes))
    patterns = np.zeros((len(kinds), len(positions)), np.float32)
    centres = _sample_separated_positions(
        positions[(x > 0.15) & (radius < 0.85) & (sinus < 0.05)], bold, rng
    )
    for index, kind in enumerate(kinds):
        if kind == "bold":
            count = max(1, round(time[-1] / _EVENT_INTERVAL_S))
            events[index, rng.choice(max(volumes - 3, 1), count, replace=False)] = 1
            time_courses[index] = response.to_events(time, time[events[index] > 0])
            bilateral_pattern = _compute_gaussian(
                np.c_[np.abs(x), y, z], centres[index], rng.uniform(0.11, 0.15)
            )
            patterns[index] = -rng.uniform(0.2, 0.6) * bilateral_pattern
        elif kind == "s0":
            innovations = rng.standard_t(4, volumes)
            time_courses[index] = np.convolve(innovations, rng.uniform(0, 0.8) ** np.arange(12))[
                :volumes
            ]
            centre = positions[rng.choice(np.flatnonzero(radius > 0.9 * (index % 2)))]
            rim = _compute_gaussian(positions, centre, 0.4) * np.exp(-(((1 - radius) / 0.12) ** 2))
            extent = rim if index % 2 else _compute_gaussian(positions, centre, 0.15)
            patterns[index] = rng.uniform(0.008, 0.03) * extent
        else:
            time_courses[index] = response.to_events(time, time, 0, rng.normal(size=volumes))
            patterns[index] = -global_signal * (0.8 + 0.3 * radius)
    time_courses -= time_courses.mean(axis=1, keepdims=True)
    time_courses /= np.maximum(time_courses.std(axis=1, keepdims=True), 1e-12)

    echoes = np.empty((len(echo_times), volumes, len(positions)), np.int16)
    is_s0, regressors = kinds == "s0", time_courses.astype(np.float32).T
    for chunk in split_range(volumes, len(positions)):
        level = density.astype(np.float32) * (1 + regressors[chunk, is_s0] @ patterns[is_s0])
        decay = rate.astype(np.float32) + regressors[chunk, ~is_s0] @ patterns[~is_s0]
        for echo, echo_time in zip(echoes, echo_times, strict=True):
            echo[chunk] = _add_rician_noise(level * np.exp(-float(echo_time) * decay), noise, rng)

    size = _FIELD_OF_VIEW_MM / shape
    affine = np.diag([*size, 1.0])
    affine[:3, 3] = (size - _FIELD_OF_VIEW_MM) / 2
    signal = build_variable(("echo", "time", "voxel"), echoes, "signal", "a.u.")
    truth = xr.Dataset(
        {
            "echoes": signal,
            "t2star": build_variable("voxel", 1 / rate, "T2*", "s"),
            "s0": build_variable("voxel", density, "S0", "a.u."),
            "course": build_variable(("source", "time"), time_courses, "time course"),
            "events": build_variable(("source", "time"), events, "events"),
            "pattern": build_variable(
                ("source", "voxel"), patterns, "change in R2* (1/s) or S0 (share)"
            ),
        },
        {
            "echo": np.arange(1, len(echo_times) + 1),
            "echo_time": build_variable("echo", np.array(echo_times, float), "echo time", "s"),
            "time": build_variable("time", time, "time", "s"),
            "voxel": build_voxel_coordinate(np.flatnonzero(mask), shape, affine, space=1),
            "source": np.arange(len(kinds)),
            "kind": ("source", kinds),
        },
    )
    return add_provenance(truth, "simulate", simulated=True, seed=seed, noise=noise)


def write_echoes(
    echoes: xr.DataArray,
    folder: PathLike,
    prefix: str = "sub-sim_task-rest",
    *,
    background: float = 30.0,
    seed: int = 0,
) -> list[Path]:
    """Write a run as BIDS images with sidecars and a brain mask.

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel).
    folder
        Output directory.
    prefix
        BIDS entities with which the file names start.
    background
        SD of the Rician noise that fills the grid outside the brain.
    seed
        Random seed of that noise.

    Returns
    -------
    list of pathlib.Path
        The image of each echo.
    """
    echoes, rng = sort_echoes(echoes), np.random.default_rng(seed)
    mask = xr.ones_like(echoes.isel(echo=0, time=0, drop=True), bool)
    outside = next(nifti.iterate_volumes(mask)) == 0

    def iterate_noisy_volumes(echo: xr.DataArray) -> Iterator[np.ndarray]:
        for volume in nifti.iterate_volumes(echo):
            volume[outside] = _add_rician_noise(
                np.zeros(outside.sum(), np.float32), background, rng
            )
            yield volume

    stems = [f"{prefix}_echo-{index + 1}_bold" for index in range(len(echoes))]
    with stage_directory(folder) as stage:
        nifti.write_nifti(mask, stage / f"{prefix}_desc-brain_mask.nii.gz")
        for stem, echo in zip(stems, echoes, strict=True):
            nifti.write_volumes(echo, iterate_noisy_volumes(echo), stage / f"{stem}.nii.gz")
            sidecar = {
                "EchoTime": echo["echo_time"].item(),
                "RepetitionTime": float(np.diff(echo["time"].values).min()),
                "Simulated": bool(echoes.attrs.get("simulated")),
            }
            write_sidecar(sidecar, stage / f"{stem}.json")
    return [Path(folder, f"{stem}.nii.gz") for stem in stems]


def _build_brain_mask(shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask, its voxels' positions in [-1, 1]³, and their normalised radii."""
    x, y, z = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in shape), indexing="ij")
    width = 0.88 * (1 - 0.12 * y)
    height = np.where(z > -0.1, 0.98, 0.76 * (1 - 0.25 * y))
    radius = np.sqrt((x / width) ** 2 + (y / 0.94) ** 2 + ((z + 0.1) / height) ** 2)
    radius *= 1 + 0.1 * np.exp(-((x / 0.07) ** 2))  # The fissure between the hemispheres.
    mask = radius < 1
    return mask, np.stack([x, y, z], axis=-1)[mask], radius[mask]


def _sample_separated_positions(
    candidates: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample separated positions by best-candidate sampling."""
    selected = candidates[rng.choice(len(candidates), 1)]
    while len(selected) < count:
        draws = candidates[rng.choice(len(candidates), 8)]
        min_distance = np.linalg.norm(draws[:, None] - selected, axis=-1).min(axis=1)
        selected = np.vstack([selected, draws[min_distance.argmax()]])
    return selected


def _compute_gaussian(positions: np.ndarray, centre: Sequence[float], width: float) -> np.ndarray:
    return np.exp(-((positions - centre) ** 2).sum(axis=1) / (2 * width**2))


def _add_rician_noise(signal: np.ndarray, sd: float, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = float(sd) * rng.standard_normal((2, *signal.shape), np.float32)
    return np.rint(np.sqrt((signal + real) ** 2 + imaginary**2))
