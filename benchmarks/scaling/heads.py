"""Heads, probes and light."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import xarray as xr

import dotkit as dk


def build_cap(size: int):
    """The options of a grid of 12 optodes, or of 120."""
    shape = {"rows": 3, "columns": 4} if size == 1 else {"rows": 8, "columns": 15}
    return {**shape, "spacing": 16, "short_distance": None, "max_distance": 37}


def time_geometry(timed, size):
    """12 optodes, then 120; 10 maps, then 100; a head of 2 mm voxels, then 1 mm."""
    g, directory = dk.geometry, timed.directory
    head = timed.time_unscaled(g.atlas)
    probe = timed(g.grid, head, "Pz", **build_cap(size))
    timed(g.register, probe, head)
    positions = [name for name in head.landmarks if name[0] in "FCP"][: 12 * size]
    timed(g.at_landmarks, head, positions[::2], positions[1::2], distances=(0, 60))
    timed(g.in_line, head, "C4", "Fz", np.linspace(8, 45, 4 * size))
    timed(g.high_density, head, "24x28" if size == 1 else "96x92", note="52 optodes, then 188")
    timed.time_unscaled(g.double_density, head, "P4")
    columns = 4 if size == 1 else 15
    rows = [(f"{'SD'[k % 2]}{k}", k % columns * 14, k // columns * 14) for k in range(12 * size)]
    pd.DataFrame(rows, columns=["name", "x", "y"]).to_csv(directory / "flat.csv", index=False)
    flat = timed(g.read_probe, directory / "flat.csv", wavelengths=[760, 850])
    timed(g.wrap, flat, head, "CPz")
    timed.time_unscaled(g.landmark_name, "nasion")
    timed.time_unscaled(g.scalp_point, head, (40, -50, 70))
    timed.time_unscaled(g.vertices_near, head, "P4")
    timed.time_unscaled(g.depth, head)

    field_of_view = g.vertices_near(head, "P4", 45)
    noise = np.random.default_rng(3).normal(size=(len(field_of_view), 10 * size))
    maps = xr.DataArray(noise, {"vertex": field_of_view, "time": np.arange(10.0 * size)})
    timed(g.write_gifti, maps, head.cortex, directory / "maps.func.gii", overwrite=True)
    timed(g.write_nifti, maps, directory / "maps.nii.gz", head=head, crop=True, overwrite=True)
    voxels = dk.light.sensitivity(head, g.in_line(head, "P4", "Pz"), on="voxels")[0, 0]
    series = voxels * maps[0].drop_vars("vertex")
    timed(g.to_nifti, series)
    timed(g.to_volume, series)
    timed.time_unscaled(g.voxel_positions, voxels)
    timed.time_unscaled(g.voxels_near, voxels, g.scalp_point(head, "P4"), 30)

    step = 2 if size == 1 else 1
    labels, affine = head.labels[::step, ::step, ::step], head.affine @ np.diag([step] * 3 + [1])
    nib.save(nib.Nifti1Image(labels, affine), directory / "head.nii.gz")
    g.write_gifti(None, head.cortex, directory / "cortex.surf.gii")
    timed(
        g.read_head,
        directory / "head.nii.gz",
        dict(head.tissues),
        fiducials={name: head.landmarks[name] for name in ("NAS", "LPA", "RPA")},
        cortex=directory / "cortex.surf.gii",
    )


def time_light(timed, size):
    """12 optodes, then 120. A sensitivity is cached after its first call."""
    head = dk.geometry.atlas()
    probe = dk.geometry.grid(head, "Pz", **build_cap(size))
    timed(dk.light.tissue_properties, np.linspace(650, 950, 2 * size))
    sensitivity = timed(dk.light.sensitivity, head, probe)
    timed(dk.light.field_of_view, sensitivity)
    moved = dk.geometry.grid(head, "CPz", **build_cap(size))
    timed(dk.light.sensitivity, head, moved, on="voxels", note="in voxels")
    engine, single = dk.light.MonteCarlo(photons=2000), replace(probe, wavelengths=[850])
    timed(dk.light.sensitivity, head, single, engine=engine, note="by 2,000 photons an optode")
    timed(dk.light.fluence, head, probe, 800)
    timed(dk.light.banana, head, probe, 800)
    target = dk.geometry.vertices_near(head, "P4")
    positions = np.array(list(head.landmarks.values()))
    nearest = np.linalg.norm(positions - head.landmarks["P4"], axis=1).argsort()[: 9 * size]
    options = {"sources": 2, "detectors": 3, "candidates": np.array(list(head.landmarks))[nearest]}
    timed(dk.light.optimal_montage, head, target, **options, note="9 candidates, then 90")


TOPICS = [time_geometry, time_light]
