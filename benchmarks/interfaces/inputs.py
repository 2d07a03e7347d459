"""Simulated inputs of the usual size and of ten times that."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import dotkit as dk

SEED = 200  # Change it after tuning on these inputs.


def build_atlas() -> None:
    dk.geometry.atlas()


def write_recording(directory: Path, size: int) -> Path:
    """32 channels for 12 minutes, ``size`` times over."""
    runs = [dk.fnirs.example(SEED + k) for k in range(size)]
    data = xr.concat([run.data / run.data.mean("time") for run in runs], "time")
    data = runs[0].data.mean("time", keep_attrs=True) * data
    data = data.assign_coords(time=np.arange(data.sizes["time"]) / runs[0].rate)
    starts = np.cumsum([0] + [run.data.sizes["time"] / run.rate for run in runs[:-1]])
    events = [r.events.assign(onset=r.events.onset + s) for r, s in zip(runs, starts, strict=True)]
    concatenated = replace(runs[0], data=data, events=pd.concat(events, ignore_index=True))
    dk.fnirs.write_snirf(concatenated, path := directory / f"long-{size}.snirf")
    return path


def build_dense_probe() -> dk.geometry.Probe:
    """321 channels around the left motor cortex."""
    head = dk.geometry.atlas()
    shape = {"rows": 8, "columns": 9, "spacing": 15, "max_distance": 35}
    return dk.geometry.grid(head, "C3", **shape, short_distance=None, wavelengths=(690, 830))


def write_dense_recording(directory: Path) -> Path:
    """The example's task under `build_dense_probe`."""
    task, probe = dk.fnirs.example(SEED), build_dense_probe()
    sensitivity = dk.light.sensitivity(dk.geometry.atlas(), probe)
    truth = dk.fnirs.example_truth().sel(vertex=sensitivity.vertex.values)
    peak = xr.dot(sensitivity, dk.spectra.mix(truth, probe.wavelengths), dim="vertex")
    noise = dk.fnirs.physiological_noise(probe, task.data.time[-1].item(), task.rate, seed=SEED)
    time_series = dk.response.to_events(noise.time.values, task.events.onset, task.events.duration)
    intensity = np.exp(-noise - peak * noise.time.copy(data=time_series / time_series.max()))
    dense = dk.fnirs.Recording(intensity, probe, task.events, simulated=True)
    dk.fnirs.write_snirf(dense, path := directory / "dense.snirf")
    return path


def build_dense_setup(**options) -> dk.validation.Bench:
    return dk.validation.build_bench(probe=build_dense_probe(), seed=SEED, **options)


def build_fine_head() -> dk.geometry.Head:
    """The atlas in voxels of 0.5 mm, with a cortex as fine as one of FreeSurfer's own."""
    head = dk.geometry.atlas()
    halves = np.diag([0.5, 0.5, 0.5, 1])
    halves[:3, 3] = -0.25
    labels = head.labels.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    cortex = _subdivide_surface(_subdivide_surface(head.cortex))
    return replace(head, labels=labels, affine=head.affine @ halves, cortex=cortex, name="fine")


def _subdivide_surface(surface):
    """Each triangle as four."""
    sides = np.sort(np.stack([surface.faces, np.roll(surface.faces, -1, axis=1)], axis=-1))
    edges, edge_indices = np.unique(sides.reshape(-1, 2), axis=0, return_inverse=True)
    (a, b, c), (ab, bc, ca) = surface.faces.T, edge_indices.reshape(-1, 3).T + len(surface.vertices)
    faces = np.hstack([[a, ab, ca], [b, bc, ab], [c, ca, bc], [ab, bc, ca]]).T
    finer = {
        name: np.concatenate([values, values[edges].mean(axis=1)]).astype(values.dtype)
        for name in ("vertices", "pial", "inflated", "sulcal_depth", "medial_wall")
        if (values := getattr(surface, name)) is not None
    }
    return dk.geometry.Surface(faces=faces, **finer)


def write_echoes(directory: Path, size: int) -> list[Path]:
    """32 x 36 x 24 voxels, or ``size`` times as many, by 160 volumes."""
    run = dk.multiecho.simulate(get_grid_shape(size), seed=SEED).echoes
    return dk.multiecho.write_echoes(run, directory / f"echoes-{size}")


def get_grid_shape(size: int) -> tuple[int, ...]:
    return tuple(round(edge * size ** (1 / 3)) for edge in (32, 36, 24))


def get_image_shape(size: int) -> tuple[int, ...]:
    return tuple(round(edge * size**0.5) for edge in (260, 348))


def write_reflectance(directory: Path, size: int) -> Path:
    """260 x 348 pixels, or ``size`` times as many, at four wavelengths. Beside it, its noise."""
    tissue = dk.sfdi.example_tissue(get_image_shape(size))
    clean = dk.sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1])
    noisy = dk.sfdi.add_noise(clean, dk.sfdi.inferred_noise(), blur=2, seed=SEED)
    dk.save(noisy, path := directory / "reflectance.nc")
    flat = dk.sfdi.reflectance(xr.full_like(tissue.mua[:, :260, :348], 0.012), 1.5, [0, 0.1])
    flat = dk.sfdi.add_noise(flat, dk.sfdi.inferred_noise(), blur=2, seed=SEED + 1)
    dk.save(dk.sfdi.fit_noise(flat), directory / "noise.nc")
    return path


def write_table(directory: Path, size: int) -> Path:
    """31 visits of 60 trials, with ``size`` times the subjects."""
    parts = [dk.meg.simulate_table(seed=SEED + k) for k in range(size)]
    parts = [part.assign(subject=part.subject + 100 * k) for k, part in enumerate(parts)]
    pd.concat(parts).to_csv(path := directory / "table.csv", index=False)
    return path
