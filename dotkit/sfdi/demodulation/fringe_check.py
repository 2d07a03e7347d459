"""A comparison of the fringes in the frames with their frequency and phase labels."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.sfdi.xarray_utils import IMAGE_DIMS, format_numbers, get_exposure, get_pixel_size

_LINE_COUNT, _MIN_LINE_LENGTH = 8, 16
# Fringes are tested only if their amplitude is this fraction of the mean level, and this fraction
# of their power lies within two frequency bins of the spectrum's peak.
_MIN_CONTRAST, _MIN_PEAK_FRACTION = 0.05, 0.3
# Equal phase steps cancel the mirror frequency. It is resolved from this many periods on.
_MAX_MIRROR_POWER, _MIN_MIRROR_PERIODS = 0.1, 2
# Height and tilt scale all frequencies alike, so their ratios hold more closely than their values.
_VALUE_TOLERANCE, _RATIO_TOLERANCE = 0.25, 0.08
_REMEDY = "Check the order of the files, and fx=, phases=, order= and pixel_size= of read."


class _Fringes(NamedTuple):
    frequency: float  # In cycles per pixel.
    resolution: float
    mirror_power: float  # Relative to the power at the frequency.


def check_fringes(frames: xr.DataArray, fx: np.ndarray, angles: np.ndarray) -> None:
    """Check the fringes at each wavelength of the first time point against their labels.

    Parameters
    ----------
    frames
        With the dimensions ``fx``, ``phase``, ``y`` and ``x``.
    fx, angles
        The labels, in cycles per mm and in radians.

    Raises
    ------
    InputError
        If visible fringes do not step with ``angles``, or their frequencies are not proportional
        to ``fx`` (or equal to it, where the pixel size is known).
    """
    if min(frames.sizes[dim] for dim in IMAGE_DIMS) < _MIN_LINE_LENGTH:
        return
    first = frames.isel(
        {d: 0 for d in frames.dims if d not in ("wavelength", "fx", "phase", *IMAGE_DIMS)}
    )
    first = first if "wavelength" in first.dims else first.expand_dims("wavelength")
    first = first.transpose("wavelength", "fx", "phase", *IMAGE_DIMS)
    exposure = (
        get_exposure(first).set_dims({dim: first.sizes[dim] for dim in first.dims[:3]}).values
    )
    counts, pixel_size = first.values, get_pixel_size(frames)
    for images, divisors in zip(counts, exposure[..., None, None], strict=True):
        measured = {
            float(label): fringes
            for label, stack, divisor in zip(fx, images, divisors, strict=True)
            if (fringes := _measure_fringes(stack, divisor, angles))
        }
        _compare_with_labels(measured, pixel_size)


def _measure_fringes(
    images: np.ndarray, exposure: np.ndarray, angles: np.ndarray
) -> _Fringes | None:
    """Measure fringes from a few rows and columns of (phase, y, x) images; None if too weak."""
    frequency, resolution, mirror_power = [], [], 0.0
    for oriented in (images, images.mT):
        height, length = oriented.shape[1:]
        lines = (
            oriented[:, ((np.arange(_LINE_COUNT) + 0.5) * height / _LINE_COUNT).astype(int)]
            / exposure
        )
        lines = np.where(np.isfinite(lines).all(axis=0), lines, 0)
        analytic = np.tensordot(2 * np.exp(-1j * angles) / len(angles), lines, 1)
        if not np.abs(analytic).mean() > _MIN_CONTRAST * np.abs(lines).mean():
            return None
        spectrum = np.fft.fft(
            (analytic * np.hanning(length)).astype(np.complex64), 2 ** (4 * length - 1).bit_length()
        )
        power, grid = np.sum(np.abs(spectrum) ** 2, axis=0), np.fft.fftfreq(spectrum.shape[1])
        peak = int(power.argmax())
        is_near = np.abs(np.abs(grid) - abs(grid[peak])) <= 2 / length
        if power[is_near].sum() < _MIN_PEAK_FRACTION * power.sum():
            return None
        if abs(grid[peak]) * length >= _MIN_MIRROR_PERIODS:
            mirror_power = max(mirror_power, power[-peak] / power[peak])
        frequency.append(grid[peak])
        resolution.append(0.25 / length)
    return _Fringes(float(np.hypot(*frequency)), float(np.hypot(*resolution)), mirror_power)


def _compare_with_labels(measured: dict[float, _Fringes], pixel_size: float | None) -> None:
    for label, fringes in measured.items():
        if fringes.mirror_power > _MAX_MIRROR_POWER:
            raise InputError(
                f"frames at fx = {label:g} must be one pattern shifted by their phases, got a "
                f"mirror frequency with {fringes.mirror_power:.0%} of its power. {_REMEDY}"
            )
    if not measured:
        return
    labels = np.array(list(measured))
    actual, resolution, _ = np.array(list(measured.values())).T
    scale = np.median(actual[labels > 0] / labels[labels > 0]) if labels.any() else 0.0
    is_wrong = np.abs(actual - scale * labels) > _RATIO_TOLERANCE * scale * labels + resolution
    if pixel_size:
        is_wrong |= (
            np.abs(actual - pixel_size * labels)
            > _VALUE_TOLERANCE * pixel_size * labels + resolution
        )
    if is_wrong.any():
        raise InputError(
            f"frames must have fringes of fx = {format_numbers(labels)} per mm, got "
            f"{format_numbers((actual / (pixel_size or 1)).round(3))} cycles per "
            f"{'mm' if pixel_size else 'pixel'}. {_REMEDY}"
        )
