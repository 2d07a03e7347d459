"""All signal quality metrics of one recording."""

from collections.abc import Callable
from functools import cache, partial
from typing import Unpack

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.xarray_utils import set_metadata
from dotkit.fnirs.motion.detection import detect_motion
from dotkit.fnirs.quality.channel_rejection import (
    QualityLimits,
    QualityOptions,
    evaluate_channels,
    screen_recording,
)
from dotkit.fnirs.quality.gvtd import gvtd
from dotkit.fnirs.quality.scalp_coupling import can_resolve_pulse, peak_power, scalp_coupling_index
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.chunked_apply import apply_to_channels, map_series
from dotkit.fnirs.signals.optical_density import optical_density


def signal_quality(recording: Recording, **limits: Unpack[QualityOptions]) -> xr.Dataset:
    """Compute `channel_quality` and every other quality metric. One that does not apply is NaN.

    Parameters
    ----------
    recording
        A raw recording.
    **limits
        Keyword arguments of `channel_quality`.

    Returns
    -------
    xarray.Dataset
        The variables of `channel_quality`, and over ``channel``, for its worst wavelength: ``sci``;
        the median ``peak_power``; ``snr``, the inverse of ``variation`` in dB; ``saturation``, the
        fraction of samples at the series' maximum; and ``motion``, the fraction in motion
        artefacts. Over ``time``, the good channels' ``gvtd``.
    """
    return prepare_quality_evaluation(recording)(**limits)


def prepare_quality_evaluation(recording: Recording) -> Callable[..., xr.Dataset]:
    """Return `signal_quality` as a function of the limits, with all other work done once."""
    if recording.kind == "moments":
        raise InputError(
            f"{recording.name}: quality metrics require intensity, optical density or haemoglobin, "
            "got time-domain moments."
        )
    data, is_intensity = recording.data, recording.kind == "intensity"
    screen = cache(partial(screen_recording, recording))
    # Level shifts stay in these data, because the measures of motion must show them.
    data = screen("original").mask_samples(recording, data)
    if is_intensity:
        data = apply_to_channels(optical_density, data)
    not_applicable = xr.full_like(recording.distances, np.nan)
    sci = power = saturation = not_applicable
    if data.sizes.get("wavelength", 0) > 1 and can_resolve_pulse(data.time.values):
        sci, power = scalp_coupling_index(data), peak_power(data).median("time")
    if is_intensity:
        saturation = not_applicable.copy(
            data=map_series(_compute_saturated_fraction, recording.data, 1).max(axis=(1, 2))
        )
    motion_fraction = apply_to_channels(
        lambda block: detect_motion(block).any([data.dims[1]]).mean("time"), data
    )

    def evaluate_quality(**options: Unpack[QualityOptions]) -> xr.Dataset:
        limits = QualityLimits(**options)
        quality = evaluate_channels(recording, screen(limits.variant), limits)
        with np.errstate(divide="ignore", invalid="ignore"):
            snr = not_applicable.copy(data=-20 * np.log10(quality["variation"].values.max(axis=1)))
        is_good = quality["good"].values
        return quality.assign(
            sci=set_metadata(sci, "scalp coupling index", units="1"),
            peak_power=set_metadata(power, "peak spectral power", units="1"),
            snr=set_metadata(snr, "signal-to-noise ratio", units="dB"),
            saturation=set_metadata(saturation, "share of samples that are saturated", units="1"),
            motion=set_metadata(motion_fraction, "share of samples in motion artefacts", units="1"),
            gvtd=gvtd(data.isel(channel=is_good) if 0 < is_good.sum() < len(is_good) else data),
        )

    return evaluate_quality


def _compute_saturated_fraction(series: np.ndarray) -> np.ndarray:
    at_ceiling = series == np.fmax.reduce(series, axis=1, keepdims=True)
    count = at_ceiling.sum(axis=1, keepdims=True)
    return np.where(count > 1, count, 0) / series.shape[1]
