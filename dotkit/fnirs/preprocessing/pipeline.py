"""The preprocessing chain: from a raw recording to clean optical density."""

from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.fnirs.bad_spans import convert_mask_to_spans
from dotkit.fnirs.masking import interpolate_brief_faults, select_complete_frames
from dotkit.fnirs.motion.correction import MOTION_METHODS, MotionMethod, correct_motion
from dotkit.fnirs.preprocessing.beer_lambert import convert_to_nominal_wavelengths
from dotkit.fnirs.preprocessing.config import PreprocessingConfig
from dotkit.fnirs.preprocessing.short_channel_regression import (
    SHORT_CHANNEL_METHODS,
    ShortChannelMethod,
    compute_scalp_signals,
    fill_short_channels,
    regress_out,
)
from dotkit.fnirs.quality.channel_rejection import (
    Variant,
    evaluate_channels,
    get_limit_attributes,
    screen_recording,
)
from dotkit.fnirs.quality.level_shifts import MIN_SHIFT, remove_level_shifts
from dotkit.fnirs.quality.span_detection import Screening
from dotkit.fnirs.recording import Recording, build_dropped_table
from dotkit.fnirs.signals.chunked_apply import apply_to_channels, apply_to_series
from dotkit.fnirs.signals.filtering import (
    Band,
    band_pass,
    drop_cutoff_at_nyquist,
    validate_band_shape,
)
from dotkit.fnirs.signals.missing_samples import interpolate_missing
from dotkit.fnirs.signals.optical_density import optical_density
from dotkit.fnirs.signals.resampling import resample

NO_SHORT_CHANNEL_MESSAGE = "Every short channel is bad, so the scalp's signal stays in the data."
_DEFAULTS = PreprocessingConfig()
_REJECTION_REMEDIES = {
    "noisy": "Check the optodes' contact, or raise max_variation.",
    "poor contact": "Check the optodes' contact, or lower min_coupling.",
    "too long": "Check the length unit, or raise max_distance.",
    "dark": "These may not be raw intensities: export the raw data.",
}


def preprocess(
    recording: Recording,
    *,
    max_variation: float = _DEFAULTS.max_variation,
    min_variation: float = _DEFAULTS.min_variation,
    max_distance: float = _DEFAULTS.max_distance,
    min_coupling: float | None = None,
    max_bad_fraction: float = _DEFAULTS.max_bad_fraction,
    variant: Variant = "default",
    motion: MotionMethod | None = None,
    short_distance: float | None = _DEFAULTS.short_distance,
    short_channels: ShortChannelMethod = "mean",
    band: Band | None = _DEFAULTS.band,
    order: int = _DEFAULTS.order,
) -> Recording:
    """Reject channels, convert to optical density, correct motion, remove the scalp and filter.

    Missing, dark and saturated samples and level shifts are added to the recording's bad spans.
    No step uses the samples in a bad span, and the step across a level shift is removed. Optical
    density is converted from the probe's measured wavelengths, if it has any, to the nominal ones.

    Parameters
    ----------
    recording
        Intensity or optical density, which give optical density; or haemoglobin, which stays so.
    max_variation, min_variation, max_distance, min_coupling, max_bad_fraction, variant
        Limits for channel rejection, as for `channel_quality`.
    motion
        Motion correction: "tddr", "spline" or "wavelet". By default there is none.
    short_distance
        Good channels shorter than this, in mm, measure the scalp alone. They are regressed out of
        the others, and they leave the data. None keeps them and skips the regression.
    short_channels
        The regressor: the "mean" of the short channels, or the "nearest" one.
    band, order
        Cutoff frequencies in Hz and filter order, as for `band_pass`. None skips the filter.

    Returns
    -------
    Recording
        The channels to image. ``dropped`` lists the rejected ones with the reasons, and the
        data's attribute ``short_channels`` those that formed the regressor. Within ``bad_spans``
        the data are straight lines, which `epochs` and `glm` leave out.

    References
    ----------
    Cai et al. (2022), Scientific Reports 12:2316.

    Examples
    --------
    >>> import dotkit as dk
    >>> clean = dk.fnirs.preprocess(dk.fnirs.example(), motion="spline")
    >>> clean.kind
    'optical_density'
    """
    config = PreprocessingConfig(
        max_variation=max_variation,
        min_variation=min_variation,
        max_distance=max_distance,
        min_coupling=min_coupling,
        max_bad_fraction=max_bad_fraction,
        variant=variant,
        motion=motion,
        short_distance=short_distance,
        short_channels=short_channels,
        band=band,
        order=order,
    )
    return run_preprocessing(recording, config)


def run_preprocessing(recording: Recording, config: PreprocessingConfig) -> Recording:
    """Run the chain of `preprocess` from a configuration.

    Parameters
    ----------
    recording
        Intensity, optical density or haemoglobin.
    config
        The settings, such as one of `PREPROCESSING_PRESETS`.

    Returns
    -------
    Recording
        As from `preprocess`. The data's attribute ``preprocessing`` holds the configuration.
    """
    with prefix_error_source(recording.name):
        if recording.kind == "moments":
            raise InputError(
                "recording must hold continuous-wave intensity, optical density or haemoglobin, "
                "got time-domain moments. Export one of those."
            )
        require_choice("motion", config.motion, (*MOTION_METHODS, None))
        require_choice("short_channels", config.short_channels, SHORT_CHANNEL_METHODS)
        screening = screen_recording(recording, config.variant)
        quality = evaluate_channels(recording, screening, config)
        channels, is_good, reasons = (
            quality[name].values for name in ("channel", "good", "reason")
        )
        is_short = quality["distance"].values < (config.short_distance or 0)
        is_retained = is_good & (~is_short | config.keep_short_channels)
        if not is_retained.any():
            raise InputError(_describe_rejections(is_good, is_short, reasons))
        if is_short.any() and not (is_good & is_short).any():
            emit_warning(NO_SHORT_CHANNEL_MESSAGE)
        data, spans = _clean_channels(recording, screening, config, is_retained, is_good & is_short)

        rejected = build_dropped_table(
            dict(zip(channels[~is_good], reasons[~is_good], strict=True))
        )
        probe = recording.probe
        result = replace(
            recording,
            data=data,
            probe=replace(probe, actual_wavelengths={}) if probe.actual_wavelengths else probe,
            kind="optical_density" if recording.kind == "intensity" else recording.kind,
            bad_spans=spans,
            dropped=pd.concat([recording.dropped, rejected], ignore_index=True),
        )
        if config.rate is not None:
            frames = select_complete_frames(interpolate_brief_faults(result))
            result = replace(result, data=resample(frames, config.rate, method=config.resampling))
    result.data.attrs = add_provenance(
        result.data,
        "preprocess",
        recording,
        **get_limit_attributes(config),
        motion=config.motion,
        scalp=config.short_channels,
        short_distance=config.short_distance,
        short_channels=channels[is_good & is_short],
        order=config.order,
        preprocessing=asdict(config),
    ).attrs
    return result


def _clean_channels(
    recording: Recording,
    screening: Screening,
    config: PreprocessingConfig,
    is_retained: np.ndarray,
    is_regressor: np.ndarray,
) -> tuple[xr.DataArray, pd.DataFrame]:
    """Return the retained channels after all steps up to the filter, and the bad spans."""
    spans, sampling_rate = screening.to_spans(recording, is_retained), recording.rate
    removes_shifts = config.variant == "default" and screening.codes.any()
    min_shift = np.inf if recording.kind == "haemoglobin" else MIN_SHIFT
    first_band, last_band = None, config.band
    if config.high_pass_first and config.band is not None:
        low_cutoff, high_cutoff = validate_band_shape(config.band)
        high_cutoff = drop_cutoff_at_nyquist(high_cutoff, sampling_rate)
        first_band, last_band = (low_cutoff, None), (None, high_cutoff)

    def apply_filter(block: xr.DataArray, band: Band | None) -> xr.DataArray:
        return block if band is None else band_pass(block, band, order=config.order)

    def correct_block(block: xr.DataArray) -> xr.DataArray:
        block = screening.mask_samples(recording, block)
        block = optical_density(block) if recording.kind == "intensity" else block
        block = convert_to_nominal_wavelengths(block, recording.probe)
        if removes_shifts:
            remove_level_shifts(block.values, sampling_rate, min_shift)
        block = block if config.motion is None else correct_motion(block, config.motion)
        return apply_filter(block, first_band)

    scalp = None
    if is_regressor.any():
        scalp = fill_short_channels(apply_to_channels(correct_block, recording.data, is_regressor))
        is_unknown = scalp.isnull().any(scalp.dims[:-1]).values & ~screening.codes.all(axis=0)
        if is_unknown.any():
            time, reason = scalp["time"].values, "no usable short channel"
            spans = pd.concat([spans, convert_mask_to_spans(is_unknown[None], [""], time, reason)])

    def clean_block(block: xr.DataArray) -> xr.DataArray:
        block = correct_block(block)
        if scalp is not None:
            signals = compute_scalp_signals(scalp, block, config.short_channels, recording.probe)
            block = regress_out(block, signals)
        block = apply_filter(block, last_band)
        if spans.empty:
            return block
        return apply_to_series(lambda series: interpolate_missing(series, sampling_rate), block)

    # The copy keeps the caller's attributes unchanged when no step has made a new array.
    return apply_to_channels(clean_block, recording.data, is_retained).copy(deep=False), spans


def _describe_rejections(is_good: np.ndarray, is_short: np.ndarray, reasons: np.ndarray) -> str:
    if is_short.all() and is_good.any():
        return (
            "Every channel is short, which leaves none that is sensitive to the brain. Check the "
            "length unit, or pass short_distance=None."
        )
    causes = Counter(reason.split(":")[0] for reason in reasons[~is_good]).most_common()
    remedy = _REJECTION_REMEDIES.get(
        causes[0][0], "See dotkit.fnirs.channel_quality for each channel."
    )
    counts = "; ".join(f"{cause}: {count}" for cause, count in causes)
    return f"Every {'long ' if is_good.any() else ''}channel is bad ({counts}). {remedy}"
