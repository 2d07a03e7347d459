"""Timings of SFDI."""

import numpy as np
import xarray as xr
from PIL import Image

import dotkit as dk


def time_sfdi(timed, size):
    """240 x 320 pixels at four wavelengths, then ten times as many."""
    s, fx = dk.sfdi, [0, 0.15]
    timed.time_unscaled(s.forward_model)
    timed(s.cuff_occlusion, np.linspace(0, 430, 50 * size))
    skin = timed(s.example_tissue, (240, 320) if size == 1 else (750, 1024))
    timed(s.tissue_optics, skin.concentration, 1.2)
    exact = timed(s.reflectance, skin.mua, skin.musp, fx)
    for function in (s.derivatives, s.sampling_depth):
        timed(function, skin.mua, skin.musp, fx)
    timed(s.crb, skin.mua, skin.musp, fx, noise=0.02, reduced=True)

    frames = timed(s.simulate_frames, exact)
    stack = frames.transpose("wavelength", "fx", "phase", "y", "x").values
    first, *rest = map(Image.fromarray, stack.reshape(-1, *stack.shape[-2:]))
    first.save(timed.directory / "frames.tif", save_all=True, append_images=rest)
    axes = {"wavelengths": s.WAVELENGTHS, "fx": fx, "phases": [0, 120, 240]}
    timed(s.read, timed.directory / "frames.tif", **axes)
    amplitude = timed(s.demodulate, frames, dark=64)
    timed(s.demodulate_snapshot, frames.isel(fx=1, phase=0), dark=64)
    timed(s.calibration_model, timed(s.calibrate, amplitude, amplitude, mua=0.01, musp=1))

    noisy = timed(s.add_noise, exact, 0.01, blur=1)
    timed(s.chromophores, timed(s.invert, noisy, noise=0.01))
    for other in ([0.05, 0.2], [0, 0.1, 0.2]):
        measured = s.add_noise(s.reflectance(skin.mua, skin.musp, other), 0.01)
        timed(s.invert, measured, noise=0.01, note=f"fx = {other}")
    middle, width = skin.x.mean().item(), skin.x.max().item()
    timed(s.polygon, noisy, x=[1, middle, middle, 5], y=[1, 3, middle, middle])
    region = timed(s.disc, noisy, x=middle, y=middle, diameter=width / 4)
    flat = s.add_noise(s.reflectance(xr.full_like(skin.mua, 0.01), 1.2, fx), 0.01, blur=1)
    timed(s.noise_correlation, flat)
    timed(s.region_mean, noisy, region, noise=timed(s.fit_noise, flat))


def time_sfdi_design(timed, size):
    """16 tissues, then 160; a map of 250,000 bounds, then ten times as many."""
    s, rng = dk.sfdi, np.random.default_rng(8)
    timed.time_unscaled(s.phantoms)
    noise = timed.time_unscaled(s.inferred_noise)
    mua, musp = rng.uniform((0.003, 0.6), (0.05, 2), (16 * size, 2)).T
    timed(s.rank_frequencies, mua, musp, noise=noise, count=3)
    haemoglobin = xr.DataArray(rng.uniform(10, 60, (2, 16 * size)), dims=("chromo", "sample"))
    scattering = xr.DataArray(np.linspace(1.5, 0.9, 12), {"wavelength": np.arange(660, 900, 20)})
    haemoglobin = haemoglobin.assign_coords(chromo=["HbO", "HbR"])
    timed(s.rank_wavelengths, haemoglobin, scattering, noise=0.02, count=3)
    axes = np.geomspace(0.002, 0.2, 500 * size), np.linspace(0.4, 2.5, 500)
    timed(s.crb_map, *axes, [0, 0.15], noise=noise)


TOPICS = [time_sfdi, time_sfdi_design]
