"""Simulated tissue, reflectance and camera frames, for lessons and tests."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit import spectra
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.sfdi.pera2018 import WAVELENGTHS
from dotkit.sfdi.uncertainty.noise_model import Noise, resolve_relative_sd
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    build_coordinate,
    build_pixel_coords,
    get_pixel_size,
    get_quantity_attrs,
)

_REFERENCE_WAVELENGTH, _SCATTERING_POWER = 730.0, 1.0
_FULL_SCALE, _DARK_COUNTS, _READ_NOISE, _ELECTRONS_PER_COUNT = 4095, 64, 3.0, 4.0
_PLANAR_COUNTS = 2200  # For a reflectance of 1 at the centre of the field.
_CUFF_ON, _CUFF_OFF = 120.0, 240.0


def tissue_optics(
    concentration: xr.DataArray,
    musp: xr.DataArray | float,
    wavelengths: ArrayLike = WAVELENGTHS,
) -> xr.Dataset:
    """Compute the optical properties of simulated tissue from its haemoglobin content.

    Parameters
    ----------
    concentration
        Concentrations in µM, with dimension ``chromo``.
    musp
        Reduced scattering at 730 nm, in 1/mm. It is inversely proportional to wavelength.
    wavelengths
        Wavelengths in nm.

    Returns
    -------
    xarray.Dataset
        ``mua`` and ``musp`` in 1/mm with dimension ``wavelength``, and ``concentration``.
    """
    wavelength = build_coordinate("wavelength", wavelengths)
    mua = spectra.mix(concentration, wavelength.values).assign_coords(wavelength=wavelength)
    scattering = (wavelength / _REFERENCE_WAVELENGTH) ** -_SCATTERING_POWER * musp
    scattering = scattering.broadcast_like(mua).transpose(*mua.dims)
    variables = {"mua": mua, "musp": scattering}
    tissue = xr.Dataset(
        {
            k: v.drop_attrs(deep=False).assign_attrs(get_quantity_attrs(k))
            for k, v in variables.items()
        }
    )
    concentration = set_metadata(concentration, "concentration", units="µM")
    return add_provenance(
        tissue.assign(concentration=concentration), "tissue_optics", simulated=True
    )


def example_tissue(shape: tuple[int, int] = (260, 348), pixel_size: float = 0.28) -> xr.Dataset:
    """Simulate skin with a vein, a hypoxic patch and a scar of reduced scattering.

    Parameters
    ----------
    shape
        Numbers of rows and columns.
    pixel_size
        Pixel width in mm.

    Returns
    -------
    xarray.Dataset
        As for `tissue_optics`, with the dimensions ``y, x``.
    """
    y_fraction, x_fraction = np.meshgrid(
        *(np.linspace(0, 1, size) for size in shape), indexing="ij"
    )

    def compute_patch(y: float, x: float, radius: float) -> np.ndarray:
        distance = np.hypot(y_fraction - y, (x_fraction - x) * shape[1] / shape[0])
        return 1 / (1 + np.exp((distance - radius) / 0.012))

    vein = np.exp(-(((y_fraction - 0.8 - 0.07 * np.sin(6 * x_fraction)) / 0.035) ** 2))
    total = 45 + 50 * vein + 15 * compute_patch(0.36, 0.3, 0.19)
    saturation = 0.72 - 0.15 * vein - 0.3 * compute_patch(0.36, 0.3, 0.19)
    coords = build_pixel_coords(shape, pixel_size)
    concentration = xr.DataArray(
        total * np.array([saturation, 1 - saturation]),
        {"chromo": list(spectra.HAEMOGLOBINS), **coords},
        ("chromo", *IMAGE_DIMS),
    )
    musp = xr.DataArray(1.5 - 0.6 * compute_patch(0.34, 0.75, 0.14), coords, IMAGE_DIMS)
    return tissue_optics(concentration, musp)


def cuff_occlusion(times: ArrayLike | None = None) -> xr.Dataset:
    """Simulate a forearm with a cuff inflated from 120 to 240 s.

    The timing, sample count and mean optical properties are those of Pera et al. (2018). The
    haemoglobin time series are synthetic, and resemble the paper's description.

    Parameters
    ----------
    times
        Sample times in s. The default is 50 samples from 0 to 420 s.

    Returns
    -------
    xarray.Dataset
        As for `tissue_optics`, with dimension ``time``.
    """
    time = build_coordinate("time", np.linspace(0, 420, 50) if times is None else times)
    t = time.values
    time_since_release = np.clip(t - _CUFF_OFF, 0, None)
    deoxygenation = np.clip((t - _CUFF_ON) / (_CUFF_OFF - _CUFF_ON), 0, 1) * np.exp(
        -time_since_release / 10
    )
    hyperaemia = (1 - np.exp(-time_since_release / 12)) * np.exp(-time_since_release / 70)
    values = [36 - 6 * deoxygenation + 16 * hyperaemia, 16 + 12 * deoxygenation - 5 * hyperaemia]
    concentration = xr.DataArray(values, {"chromo": list(spectra.HAEMOGLOBINS), "time": time})
    return tissue_optics(concentration, 1.86)


def add_noise(
    reflectance: xr.DataArray, noise: Noise, *, blur: float = 0.0, seed: int = 0
) -> xr.DataArray:
    """Add Gaussian noise that is independent between frequencies and wavelengths.

    Parameters
    ----------
    reflectance
        Reflectance with dimension ``fx``, and ``y, x`` if ``blur`` is nonzero.
    noise
        Relative SD, as for `invert`.
    blur
        SD in pixels of a Gaussian filter that correlates the noise and preserves its variance.
    seed
        Random seed.

    Returns
    -------
    xarray.DataArray
        Noisy reflectance, flagged as simulated.
    """
    require_dims(reflectance, "fx", *(IMAGE_DIMS if blur else ()), name="reflectance")
    samples = np.random.default_rng(seed).standard_normal(reflectance.shape, np.float32)
    if blur:
        from scipy.ndimage import gaussian_filter

        axes = reflectance.get_axis_num(IMAGE_DIMS)
        impulse = np.zeros([reflectance.sizes[dim] for dim in IMAGE_DIMS])
        impulse[0, 0] = 1
        samples = gaussian_filter(samples, blur, mode="wrap", axes=axes)
        samples /= np.linalg.norm(gaussian_filter(impulse, blur, mode="wrap"))
    errors = xr.Variable(reflectance.dims, samples) * resolve_relative_sd(noise, reflectance)
    return add_provenance(
        reflectance.copy(data=reflectance.values * (1 + errors.values)), "add_noise", simulated=True
    )


def simulate_frames(reflectance: xr.DataArray, *, phases: int = 3, seed: int = 0) -> xr.DataArray:
    """Simulate a 12-bit camera, with vignetting, shot noise, read noise and 64 dark counts.

    Parameters
    ----------
    reflectance
        Reflectance with the dimensions ``fx, y, x``, including fx = 0, and with ``x`` in mm.
    phases
        Number of equally spaced phases.
    seed
        Random seed.

    Returns
    -------
    xarray.DataArray
        Counts as uint16, whose last dimensions are ``fx, phase, y, x``.
    """
    require_dims(reflectance, "fx", *IMAGE_DIMS, name="reflectance")
    if get_pixel_size(reflectance) is None or 0 not in reflectance.fx.values:
        raise InputError(
            "reflectance must have x in mm and include fx = 0, got x in "
            f"{reflectance.x.attrs.get('units', 'pixels')} and fx = {reflectance.fx.values}."
        )
    phase = build_coordinate("phase", np.arange(phases) * 360 / phases)
    y, x = (
        (reflectance[d] - reflectance[d].mean()) / np.ptp(reflectance[d].values) for d in IMAGE_DIMS
    )
    squared_radius = y**2 + x**2
    # The projector's lens lowers the contrast of finer fringes.
    contrast = 0.9 / (1 + reflectance.fx) * (reflectance.fx > 0)
    fringes = contrast * np.cos(2 * np.pi * reflectance.fx * reflectance.x + np.radians(phase))
    rd = reflectance.astype(np.float32)
    intensity = (rd * fringes.astype(np.float32) + rd.sel(fx=0, drop=True)) * (
        _PLANAR_COUNTS * (1 - 0.3 * squared_radius)
    ).astype(np.float32)
    intensity = intensity.transpose(..., "fx", "phase", *IMAGE_DIMS)
    samples = np.random.default_rng(seed).standard_normal(intensity.shape, np.float32)
    samples *= np.sqrt(intensity.values / _ELECTRONS_PER_COUNT + _READ_NOISE**2)
    counts = (
        (samples + intensity.values + _DARK_COUNTS).round().clip(0, _FULL_SCALE).astype(np.uint16)
    )
    frames = set_metadata(intensity.copy(data=counts).rename("frames"), "camera counts", units="1")
    return add_provenance(
        frames, "simulate_frames", reflectance, saturation=_FULL_SCALE, simulated=True
    )
