"""The typed configuration of the preprocessing chain, and the presets of the papers."""

from dataclasses import dataclass
from typing import Literal

from dotkit.fnirs.motion.correction import MotionMethod
from dotkit.fnirs.preprocessing.short_channel_regression import ShortChannelMethod
from dotkit.fnirs.quality.channel_rejection import QualityLimits, QualityOptions
from dotkit.fnirs.signals.filtering import Band

SHORT_DISTANCE_MM = 15.0


@dataclass(frozen=True, kw_only=True)
class PreprocessingConfig(QualityLimits):
    """Every setting of the preprocessing chain. `run_preprocessing` applies it.

    Parameters
    ----------
    max_variation, min_variation, max_distance, min_coupling, max_bad_fraction, variant
        Limits for channel rejection, as for `channel_quality`.
    motion
        Motion correction: "tddr", "spline", "wavelet" or None.
    short_distance
        Good channels shorter than this, in mm, are regressed out of the others. None disables
        the regression and keeps them.
    short_channels
        The regressor: the "mean" of the short channels, or the "nearest" one.
    keep_short_channels
        Whether the short channels stay in the data after the regression, as in high-density DOT.
    band
        ``(low_cutoff, high_cutoff)`` of the Butterworth filter in Hz. None disables a cutoff, or
        the filter.
    order
        Order of one pass of the filter.
    high_pass_first
        Whether the high-pass filter precedes the regression. Otherwise both cutoffs follow it.
    rate
        Sampling rate of the result in Hz; None keeps the recording's. A resampled result is meant
        for imaging, so each of its frames is either complete or, in a bad span, NaN.
    resampling
        "interpolate" or "average", as for `resample`.
    """

    motion: MotionMethod | None = None
    short_distance: float | None = SHORT_DISTANCE_MM
    short_channels: ShortChannelMethod = "mean"
    keep_short_channels: bool = False
    band: Band | None = (0.01, 0.1)
    order: int = 3
    high_pass_first: bool = False
    rate: float | None = None
    resampling: Literal["interpolate", "average"] = "interpolate"


class PreprocessingOptions(QualityOptions, total=False):
    """The keyword arguments of `preprocess`."""

    motion: MotionMethod | None
    short_distance: float | None
    short_channels: ShortChannelMethod
    band: Band | None
    order: int


PREPROCESSING_PRESETS = {
    "default": PreprocessingConfig(),
    # The montage's proximity channels are 7 mm long, and its shortest imaging channels 15 mm.
    "cai2022": PreprocessingConfig(variant="original", short_distance=14.0),
    "tripathy2021": PreprocessingConfig(
        variant="original",
        max_variation=0.075,
        short_distance=18.0,
        keep_short_channels=True,
        band=(0.02, 0.5),
        high_pass_first=True,
        rate=1.0,
    ),
}
