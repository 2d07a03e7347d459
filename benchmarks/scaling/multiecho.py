"""Timings of Multi-echo fMRI."""

import numpy as np
import pandas as pd

import dotkit as dk
from benchmarks.scaling.timer import UniquePath


def time_multiecho(timed, size):
    """32 x 32 x 16 voxels by 160 volumes, then ten times the voxels."""
    m, directory = dk.multiecho, timed.directory
    echoes = timed(m.simulate, (32, 32, 16) if size == 1 else (69, 69, 34), 160, seed=11).echoes
    paths = timed(m.write_echoes, echoes, UniquePath(directory / "raw"))
    timed(m.find_runs, directory / "raw")
    timed(m.read, paths)
    volumes = [dk.geometry.to_volume(echo) for echo in echoes]
    affine, times = dk.geometry.to_nifti(echoes[0, 0]).affine, echoes.echo.values
    timed(m.from_arrays, volumes, times, repetition_time=2.47, affine=affine)
    timed(m.brain_mask, np.asarray(volumes[0])[..., 0])

    good = timed(m.adaptive_mask, echoes)
    fit = timed(m.fit_decay, echoes, good)
    timed(m.fit_decay, echoes, good, method="nonlinear", note="nonlinear")
    timed(m.fit_error, echoes, fit)
    combined = timed(m.combine, echoes, fit)
    mixing = timed(m.ica, timed(m.pca, combined)).mixing
    components = timed(m.classify, timed(m.component_metrics, echoes, combined, mixing))
    denoised = timed(m.remove, combined, components)
    result = timed(m.denoise, echoes)
    timed(m.summary, result)
    timed(m.revise_denoising, result, mir=True)
    timed(m.write_derivatives, result, directory / "out", overwrite=True)
    for function in (m.quality, m.clean, m.godec):
        timed(function, denoised)
    timed(m.robust_pca, denoised)
    timed(m.minimum_image_regression, combined, components)
    timed(m.smooth, denoised, fwhm=6)
    region = dk.geometry.voxels_near(denoised, (3, -52, 21), 12)
    timed(m.seed_correlation, denoised, region)
    timed(m.icr, components, region)
    timed(m.caps, denoised, region, 2)
    timed(m.spfm, echoes.isel(voxel=slice(0, None, 20)), good, note="in one voxel of 20")

    if size == 1:  # These depend only on the number of components.
        kappa, rho = components.kappa.values, components.rho.values
        for function in (m.elbow, m.cautious_elbow):
            timed(function, kappa)
        timed(m.kappa_elbow, kappa, 4)
        timed(m.rho_elbow, rho, kappa > rho, 4, liberal=True)
        timed(m.external_fit, components, combined.mean("voxel"), "global")
        timed(m.relabel, components, accept=[0])
        timed(m.nuisance_regressors, components)
        timed(m.metrics_table, components).to_csv(directory / "labels.csv", index=False)
        timed(m.apply_labels, components, directory / "labels.csv")
        pd.DataFrame(mixing.to_pandas()).to_csv(directory / "mixing.csv", index=False)
        timed(m.read_mixing, directory / "mixing.csv", echoes)
        timed(m.describe_dataset, directory / "out")


TOPICS = [time_multiecho]
