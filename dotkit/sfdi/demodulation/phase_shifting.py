"""Phase-shifting demodulation: fringe amplitude from three or more frames."""

from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.kernels import compiled_fastmath
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import get_coords_without, require_dims, set_metadata
from dotkit.sfdi.demodulation.fringe_check import check_fringes
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    align_for_broadcast,
    build_coordinate,
    format_numbers,
    get_exposure,
    get_labels,
    map_chunks,
)

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_STEP_TOLERANCE = 0.01  # Radians.
# At fx = 0, frames that vary with phase by more than this fraction of their mean are modulated.
_MIN_PLANAR_MODULATION = 0.15
# A highest count that is this many times as frequent as any of the next ones is a clipping level.
_PLATEAU_RATIO, _MIN_PLATEAU_PIXELS, _MIN_LEVEL_COUNT = 8, 8, 32


def demodulate(
    frames: xr.DataArray,
    *,
    dark: xr.DataArray | float | None = None,
    binning: int = 1,
    saturation: float | None = None,
    planar: Literal["auto", "uniform", "modulated"] = "auto",
    add_planar: bool = False,
) -> xr.DataArray:
    """Compute the fringe amplitude from phase-shifted frames. A Dask array gives a lazy result.

    Parameters
    ----------
    frames
        Counts with the dimensions ``fx, phase, y, x``, and three or more equally spaced phases in
        degrees or radians.
    dark
        Counts with the projector off, at the same exposure: a number, or frames, which are averaged
        along ``time`` or ``repeat``. Required for a mean across phases; pass 0 if it is subtracted.
    binning
        Side length in pixels of the squares to average. Remaining rows and columns are dropped.
    saturation
        A pixel that reaches this count in any phase is NaN. The default is the attribute
        ``saturation`` of ``frames``, or else their maximum if it is the full scale of 8, 10, 12, 14
        or 16 bits or if the histogram has a spike there.
    planar
        Illumination at fx = 0. ``"uniform"`` frames are averaged, and ``"modulated"`` frames are
        demodulated like any other pattern. ``"auto"`` decides from the first frames.
    add_planar
        If no frames have fx = 0, compute it as the mean of the lowest frequency's frames.

    Returns
    -------
    xarray.DataArray
        Amplitude in counts per unit of exposure, as float32, without the dimension ``phase``.

    Examples
    --------
    >>> from dotkit import sfdi
    >>> tissue = sfdi.example_tissue((60, 80))
    >>> frames = sfdi.simulate_frames(sfdi.reflectance(tissue.mua, tissue.musp, [0, 0.1]))
    >>> sfdi.demodulate(frames, dark=64, binning=2).shape
    (4, 2, 30, 40)
    """
    if isinstance(frames, xr.DataArray) and "fx" in frames.coords and "fx" not in frames.dims:
        frames = frames.expand_dims("fx")
    require_dims(frames, "fx", "phase", *IMAGE_DIMS, name="frames")
    require_choice("planar", planar, ("auto", "uniform", "modulated"))
    if binning != int(binning) or not 1 <= binning <= min(frames.sizes[dim] for dim in IMAGE_DIMS):
        raise InputError(f"binning must be an integer from 1 to the image size, got {binning}.")
    fx, angles = (
        build_coordinate("fx", get_labels(frames, "fx", "frames")).values,
        _get_phase_angles(frames),
    )
    # For each output: its frequency, the index of its frames, and whether it is their mean.
    outputs = [(float(frequency), fx_index, False) for fx_index, frequency in enumerate(fx)]
    if fx.min() == 0:
        fx_index = int(fx.argmin())
        if planar == "auto":
            planar = _detect_planar_mode(frames.isel(fx=fx_index), angles)
        outputs[fx_index] = 0.0, fx_index, planar == "uniform"
    else:
        outputs = [(0.0, int(fx.argmin()), True), *outputs] if add_planar else outputs
        planar = "uniform"
    check_fringes(frames, fx, angles)
    if any(mean for _, _, mean in outputs):
        require_dark(dark)
    demodulate_chunk = partial(
        _demodulate_chunk,
        dark=align_dark_counts(dark, frames),
        outputs=outputs,
        angles=angles,
        binning=int(binning),
        saturation=frames.attrs.get("saturation") if saturation is None else saturation,
    )
    amplitude = map_chunks(demodulate_chunk, frames, {"wavelength", "fx", "phase", *IMAGE_DIMS})
    return add_amplitude_metadata(
        amplitude, "demodulate", frames, binning=int(binning), planar=planar
    )


def add_amplitude_metadata(
    amplitude: xr.DataArray, step: str, frames: xr.DataArray, **parameters: object
) -> xr.DataArray:
    """Return ``amplitude`` with the attributes that `calibrate` compares."""
    units = "counts/exposure" if "exposure" in frames.coords else "counts"
    result = set_metadata(amplitude.rename("amplitude"), "fringe amplitude", units=units)
    return add_provenance(result, step, frames, **parameters)


def require_dark(dark: xr.DataArray | float | None) -> None:
    """Raise `InputError` if ``dark`` is None."""
    if dark is None:
        raise InputError(
            "dark must be specified for the planar amplitude, got None. Camera offset and ambient "
            "light would count as reflectance. Pass dark=, or dark=0 if it has been subtracted."
        )


def align_dark_counts(dark: xr.DataArray | float | None, frames: xr.DataArray) -> xr.Variable:
    """Return dark counts that broadcast against ``frames``."""
    if not isinstance(dark, xr.DataArray):
        values = np.asarray(0 if dark is None else dark, float)
        if values.shape not in ((), tuple(frames.sizes[dim] for dim in IMAGE_DIMS)):
            raise InputError(
                "dark must be a number, an image of the frames' size or a DataArray, got shape "
                f"{values.shape}."
            )
        return xr.Variable(IMAGE_DIMS[: values.ndim], values)
    if "exposure" in dark.coords and "exposure" in frames.coords:
        dark_exposure = align_for_broadcast(
            dark.exposure.drop_vars("exposure"), frames, ("dark frame", "stack")
        )
        if (abs(dark_exposure / get_exposure(frames) - 1) > 0.01).any():
            raise InputError(
                f"dark must have the frames' exposure, {format_numbers(frames.exposure)}, got "
                f"{format_numbers(dark_exposure.values)}."
            )
    if repeats := [dim for dim in ("time", "repeat") if dim in dark.dims]:
        dark = dark.mean(repeats)
    return align_for_broadcast(dark, frames, ("dark frame", "stack")).compute()


def find_saturation_level(images: np.ndarray, saturation: float | None) -> float:
    """Return the count at and above which a pixel is saturated."""
    if saturation is not None:
        return float(saturation)
    max_count = float(np.fmax.reduce(images, axis=None))
    # Twelve bits are often stored in the upper end of sixteen, and then stop at 65,520.
    is_left_aligned = max_count in (2**16 - 2 ** (16 - bits) for bits in _BIT_DEPTHS)
    is_full_scale = is_left_aligned or max_count + 1 in (2**bits for bits in _BIT_DEPTHS)
    return max_count if is_full_scale or _has_plateau(images, max_count) else np.inf


def _has_plateau(images: np.ndarray, max_count: float) -> bool:
    """Return whether the histogram of integer counts has a spike at ``max_count``."""
    sample = images[..., ::4, :]
    if (
        sample.dtype.kind not in "iu"
        or np.count_nonzero(sample == int(max_count)) < _MIN_PLATEAU_PIXELS
    ):
        return False
    counts = np.unique(sample, return_counts=True)[1]
    return len(counts) >= _MIN_LEVEL_COUNT and counts[-1] > _PLATEAU_RATIO * counts[-9:-1].max()


def _get_phase_angles(frames: xr.DataArray) -> np.ndarray:
    count = frames.sizes["phase"]
    phases = (
        get_labels(frames, "phase", "frames")
        if "phase" in frames.coords
        else np.arange(count) * 360 / count
    )
    for angles in (np.radians(phases), phases) if count >= 3 else ():
        ordered = np.sort(angles % (2 * np.pi))
        steps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
        if np.allclose(steps, 2 * np.pi / count, rtol=0, atol=_STEP_TOLERANCE):
            return np.round((angles - angles[0]) * count / (2 * np.pi)) * 2 * np.pi / count
    raise InputError(
        "phase must have three or more values that divide the circle evenly, such as 0, 120 and "
        f"240 degrees, got {format_numbers(phases)}. Check for a missing or mislabelled frame. For "
        "a single frame, use demodulate_snapshot."
    )


def _detect_planar_mode(
    frames: xr.DataArray, angles: np.ndarray
) -> Literal["uniform", "modulated"]:
    first = {dim: 0 for dim in frames.dims if dim not in ("wavelength", "phase", *IMAGE_DIMS)}
    sample = frames.isel(first | dict.fromkeys(IMAGE_DIMS, slice(None, None, 16)))
    counts = (sample.variable.compute() / get_exposure(sample)).transpose("phase", ...).values
    levels = np.nansum(counts.reshape(len(angles), -1), axis=1)
    modulation = 2 * abs(levels @ np.exp(1j * angles))
    return "modulated" if modulation > _MIN_PLANAR_MODULATION * levels.sum() else "uniform"


def _demodulate_chunk(
    frames: xr.DataArray,
    *,
    dark: xr.Variable,
    outputs: list[tuple[float, int, bool]],
    angles: np.ndarray,
    binning: int,
    saturation: float | None,
) -> xr.DataArray:
    ordered = frames.variable.transpose(..., "fx", "phase", *IMAGE_DIMS)
    counts, sizes = ordered.values, dict(ordered.sizes)
    exposure = get_exposure(frames).set_dims({dim: sizes[dim] for dim in ordered.dims[:-2]}).values
    darks = dark.set_dims(sizes).values
    height, width = (size // binning for size in counts.shape[-2:])
    out = np.empty((*counts.shape[:-4], len(outputs), height, width), np.float32)
    fringe_weights = 2 * np.array([np.cos(angles), np.sin(angles)])
    mean_weights = np.array([np.ones(len(angles)), np.zeros(len(angles))])

    def demodulate_image(index: tuple[int, ...]) -> None:
        fx, fx_index, is_mean = outputs[index[-1]]
        source_index = (*index[:-1], fx_index)
        weights = (mean_weights if is_mean else fringe_weights) / (
            exposure[source_index] * len(angles) * binning**2
        )
        # Three dtypes limit the number of compiled kernels.
        images = np.ascontiguousarray(
            counts[source_index], counts.dtype if counts.dtype in ("u1", "u2") else "f4"
        )
        for number, image in enumerate(images, 1):
            # Testing the first pixel avoids a full scan for nearly every image.
            if not image.flat[0] > 0 and not (abs(image) > 0).any():
                raise InputError(
                    f"frames must not be all zero or NaN, got an empty frame at fx = {fx:g}, "
                    f"phase {number}. Check for a missing file."
                )
        # A steady offset cancels in the fringes, unless the phases' exposures differ.
        offset_cancels = (
            not is_mean and "phase" not in dark.dims and np.ptp(exposure[source_index]) == 0
        )
        subtract = not offset_cancels and bool(dark.ndim or dark.values)
        phases = len(angles) if "phase" in dark.dims else 1
        offset = darks[source_index][: phases if subtract else 0].astype(np.float32, order="C")
        max_count = np.float32(find_saturation_level(images, saturation))
        _project_phases(
            images, offset, weights.astype(np.float32), max_count, binning, is_mean, out[index]
        )

    list(thread_map(demodulate_image, list(np.ndindex(out.shape[:-2]))))
    coords = get_coords_without(
        frames.drop_vars("exposure", errors="ignore"), "fx", "phase", *IMAGE_DIMS
    )
    coords["fx"] = build_coordinate("fx", [fx for fx, _, _ in outputs]).variable
    for dim, size in zip(IMAGE_DIMS, (height, width), strict=True):
        if dim in frames.indexes:
            centres = frames[dim].values[: size * binning].reshape(size, binning).mean(axis=1)
            coords[dim] = dim, centres, frames[dim].attrs
    return xr.DataArray(out, coords, [dim for dim in ordered.dims if dim != "phase"])


@compiled_fastmath
def _project_phases(
    images: np.ndarray,
    offset: np.ndarray,
    weights: np.ndarray,
    max_count: np.float32,
    binning: int,
    is_mean: bool,
    out: np.ndarray,
) -> None:
    """Sum the weighted phases one row of bins at a time, so that each frame is read once."""
    width = images.shape[2]
    real, imaginary = np.empty(width, np.float32), np.empty(width, np.float32)
    zeros = np.zeros(width, np.float32)
    for row in range(out.shape[0]):
        real[:], imaginary[:] = 0, 0
        for phase in range(len(images)):
            cosine, sine = weights[0, phase], weights[1, phase]
            for y in range(row * binning, (row + 1) * binning):
                line = images[phase, y]
                dark = offset[phase % len(offset), y] if len(offset) else zeros
                for x in range(width):
                    count = np.float32(line[x])
                    intensity = count - dark[x] if count < max_count else np.float32(np.nan)
                    real[x] += cosine * intensity
                    imaginary[x] += sine * intensity
        binned = out[row]
        for x in range(len(binned)):
            a = b = np.float32(0)
            for column in range(x * binning, (x + 1) * binning):
                a += real[np.uintp(column)]
                b += imaginary[np.uintp(column)]
            binned[x] = a if is_mean else np.sqrt(a * a + b * b)
