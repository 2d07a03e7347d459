"""Single-snapshot demodulation (SSOP): planar and fringe amplitudes from one frame."""

from functools import partial

import numpy as np
import xarray as xr
from scipy import fft

from dotkit.core.exceptions import InputError
from dotkit.core.parallel import thread_map
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import get_coords_without, require_dims
from dotkit.sfdi.demodulation.phase_shifting import (
    add_amplitude_metadata,
    align_dark_counts,
    find_saturation_level,
    require_dark,
)
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    build_coordinate,
    get_exposure,
    get_pixel_size,
    map_chunks,
)

# The SD of the window, in periods. It passes a thousandth of the fringe's harmonics.
_WINDOW_SD = 0.6
_MIN_FRINGES, _MIN_PERIOD = 4, 3
_MAX_PERIOD_RATIO = 1.25
_MIN_SUPPORT = 0.02


def demodulate_snapshot(
    frames: xr.DataArray,
    fx: float | None = None,
    *,
    dark: xr.DataArray | float | None = None,
    period: float | None = None,
    saturation: float | None = None,
) -> xr.DataArray:
    """Compute the planar and fringe amplitudes from each single frame.

    An offset and a sinusoid are fitted around every pixel, in a Gaussian window with a FWHM of 1.4
    periods. Edges and masked pixels therefore cause no ringing, and finer detail is lost.

    Parameters
    ----------
    frames
        Counts with the dimensions ``y, x``, with straight fringes in any direction.
    fx
        Fringe frequency in cycles per mm. The default is the coordinate ``fx`` of ``frames``.
    dark, saturation
        As for `demodulate`.
    period
        Approximate fringe period in pixels, near which the spectral peak is sought. The default
        follows from ``fx`` and the pixel size. Without a pixel size, the strongest peak is used.

    Returns
    -------
    xarray.DataArray
        Amplitudes for `calibrate`, at the frequencies 0 and ``fx``.
    """
    require_dims(frames, *IMAGE_DIMS, name="frames")
    frames = frames.squeeze([dim for dim in ("fx", "phase") if frames.sizes.get(dim) == 1])
    if "fx" in frames.dims or (fx is None and "fx" not in frames.coords):
        raise InputError(
            f"frames must have exactly one frequency, got {frames.sizes.get('fx', 'none')}. "
            "Select one, or pass fx=."
        )
    fx = float(frames.fx) if fx is None else fx
    require_positive("fx", fx)
    if period is None and (size := get_pixel_size(frames)):
        period = 1 / (fx * size)
    require_dark(dark)
    demodulate_chunk = partial(
        _demodulate_chunk,
        dark=align_dark_counts(dark, frames),
        fx=fx,
        period=period,
        saturation=frames.attrs.get("saturation") if saturation is None else saturation,
    )
    amplitude = map_chunks(demodulate_chunk, frames, {"wavelength", "phase", *IMAGE_DIMS})
    return add_amplitude_metadata(
        amplitude, "demodulate_snapshot", frames, binning=1, planar="uniform"
    )


def _demodulate_chunk(
    frames: xr.DataArray,
    *,
    dark: xr.Variable,
    fx: float,
    period: float | None,
    saturation: float | None,
) -> xr.DataArray:
    counts = frames.variable.transpose(..., *IMAGE_DIMS)
    intensity = ((counts.astype(float) - dark) / get_exposure(frames)).values
    out = np.empty((*counts.shape[:-2], 2, *counts.shape[-2:]), np.float32)

    def demodulate_image(index: tuple[int, ...]) -> None:
        image = counts.values[index]
        valid_mask = image < find_saturation_level(image, saturation)
        out[index] = _fit_local_sinusoid(
            intensity[index], valid_mask, _find_carrier(intensity[index], valid_mask, period)
        )

    list(thread_map(demodulate_image, list(np.ndindex(counts.shape[:-2]))))
    coords = get_coords_without(frames.drop_vars(["exposure", "fx", "phase"], errors="ignore"))
    coords["fx"] = build_coordinate("fx", [0, fx]).variable
    return xr.DataArray(out, coords, (*counts.dims[:-2], "fx", *IMAGE_DIMS))


def _find_carrier(
    image: np.ndarray, valid_mask: np.ndarray, period: float | None
) -> tuple[float, float]:
    """Return the fringe frequency along y and x, in cycles per pixel."""
    taper = np.outer(*map(np.hanning, image.shape)) * valid_mask
    if not taper.any():
        raise InputError("frames must have valid pixels, got a frame that is all saturated or NaN.")
    image = np.where(valid_mask, image, 0)
    shape = [fft.next_fast_len(2 * size, real=True) for size in image.shape]
    tapered = (image - np.average(image, weights=taper)) * taper
    spectrum = abs(fft.rfft2(tapered.astype(np.float32), shape))
    y_frequency, x_frequency = np.meshgrid(
        fft.fftfreq(shape[0]), fft.rfftfreq(shape[1]), indexing="ij"
    )
    frequency = np.hypot(y_frequency, x_frequency)
    allowed = (
        np.hypot(y_frequency * image.shape[0], x_frequency * image.shape[1]) >= _MIN_FRINGES - 0.5
    )
    allowed &= frequency <= 1 / _MIN_PERIOD
    if period is not None:
        allowed &= (frequency * period < _MAX_PERIOD_RATIO) & (
            frequency * period > 1 / _MAX_PERIOD_RATIO
        )
    # Weighting by frequency flattens the scene's spectrum, so that the fringe peak dominates.
    weighted_spectrum = spectrum * frequency
    peak = np.argmax(weighted_spectrum * allowed)
    if not allowed.any() or not weighted_spectrum.flat[peak] > 6 * np.median(
        weighted_spectrum[allowed]
    ):
        period_text = "" if period is None else f" with a period near {period:.3g} pixels"
        raise InputError(
            f"frames must show at least {_MIN_FRINGES} fringes of {_MIN_PERIOD} or more pixels, "
            f"got no fringes{period_text}. Check fx and the pixel size."
        )
    row, column = np.unravel_index(peak, spectrum.shape)
    # The magnitude spectrum of a real image is symmetric.
    before = spectrum[row, column - 1] if column else spectrum[-row, 1]
    centre, after = spectrum[row, column], spectrum[row, column + 1]
    above, below = spectrum[row - 1, column], spectrum[(row + 1) % shape[0], column]
    return (
        y_frequency.flat[peak] + _interpolate_peak(above, centre, below) / shape[0],
        x_frequency.flat[peak] + _interpolate_peak(before, centre, after) / shape[1],
    )


def _interpolate_peak(before: float, centre: float, after: float) -> float:
    """Return the offset of the vertex of a parabola through three samples from the middle one."""
    return float(np.clip((after - before) / (2 * (2 * centre - before - after)), -1, 1))


def _fit_local_sinusoid(
    image: np.ndarray, valid_mask: np.ndarray, carrier: tuple[float, float]
) -> np.ndarray:
    """Return the offset and the amplitude, by least squares in a moving window."""
    sd = _WINDOW_SD / np.hypot(*carrier)
    shape = [fft.next_fast_len(size + int(5 * sd), real=True) for size in image.shape]
    squared = fft.fftfreq(shape[0])[:, None] ** 2 + fft.rfftfreq(shape[1]) ** 2
    window = np.exp(-2 * (np.pi * sd) ** 2 * squared)

    def smooth_masked(values: np.ndarray) -> np.ndarray:
        smooth = fft.irfft2(fft.rfft2(np.where(valid_mask, values, 0), shape) * window, shape)
        return smooth[: image.shape[0], : image.shape[1]]

    rows, columns = np.arange(image.shape[0])[:, None], np.arange(image.shape[1])
    angle = 2 * np.pi * (carrier[0] * rows + carrier[1] * columns)
    c, s = np.cos(angle), np.sin(angle)
    support = smooth_masked(np.ones(1))
    support[~valid_mask | (support < _MIN_SUPPORT)] = np.nan
    m, mc, ms, mcc, mcs, mic, mis = (
        smooth_masked(term) / support for term in (image, c, s, c * c, c * s, image * c, image * s)
    )
    cc, cs, ss = mcc - mc * mc, mcs - mc * ms, 1 - mcc - ms * ms
    ic, is_ = mic - m * mc, mis - m * ms
    determinant = cc * ss - cs * cs
    determinant[determinant < _MIN_SUPPORT] = np.nan
    a, b = (ss * ic - cs * is_) / determinant, (cc * is_ - cs * ic) / determinant
    return np.array([m - a * mc - b * ms, np.hypot(a, b)])
