"""Channel rejection: which channels are usable, and why the others are not."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_fraction
from dotkit.core.xarray_utils import build_variable, get_coords_without
from dotkit.fnirs.quality.scalp_coupling import scalp_coupling_index
from dotkit.fnirs.quality.span_detection import REASONS, Screening, screen_samples
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.chunked_apply import apply_to_channels
from dotkit.fnirs.signals.optical_density import optical_density

MAX_VARIATION = 0.08
# The pulse alone changes the intensity by thirty times this; a saturated detector does not.
MIN_VARIATION = 1e-4
MAX_DISTANCE_MM = 50.0
MAX_BAD_FRACTION = 0.5
# In a rejected channel, this many bad samples are a better explanation than its noise.
_MIN_CAUSAL_BAD_FRACTION = 0.4

Variant = Literal["default", "original"]


@dataclass(frozen=True, kw_only=True)
class QualityLimits:
    """The limits of `channel_quality`."""

    max_variation: float = MAX_VARIATION
    min_variation: float = MIN_VARIATION
    max_distance: float = MAX_DISTANCE_MM
    min_coupling: float | None = None
    max_bad_fraction: float = MAX_BAD_FRACTION
    variant: Variant = "default"


class QualityOptions(TypedDict, total=False):
    """The keyword arguments of `channel_quality`."""

    max_variation: float
    min_variation: float
    max_distance: float
    min_coupling: float | None
    max_bad_fraction: float
    variant: Variant


def get_limit_attributes(limits: QualityLimits) -> dict[str, Any]:
    """Return the limits under the names that results give them as attributes."""
    attrs = {name: asdict(limits)[name] for name in QualityOptions.__annotations__}
    attrs["quality_variant"] = attrs.pop("variant")
    return attrs


def channel_quality(
    recording: Recording,
    *,
    max_variation: float = MAX_VARIATION,
    min_variation: float = MIN_VARIATION,
    max_distance: float = MAX_DISTANCE_MM,
    min_coupling: float | None = None,
    max_bad_fraction: float = MAX_BAD_FRACTION,
    variant: Variant = "default",
) -> xr.Dataset:
    """Evaluate every channel outside its bad spans. A fault at one wavelength rejects the channel.

    Parameters
    ----------
    recording
        Of any kind. For optical density, the variation is its SD. Haemoglobin and moments have
        none, so only missing or constant values and distance count.
    max_variation, min_variation
        Limits on the coefficient of variation of the intensity. Above the first a channel is
        noisy, and below the second it is saturated or dead.
    max_distance
        In mm. Longer channels hold mostly the detector's dark level, which can be steady
        enough to pass the other checks.
    min_coupling
        The minimum `scalp_coupling_index`, such as 0.75. By default it is not checked.
    max_bad_fraction
        The fraction of the run that may be marked as bad, missing, dark or saturated, relative to
        the most complete channel.
    variant
        "default" measures the variation without level shifts and drift under 0.01 Hz. "original"
        includes them, as Cai et al. (2022) do.

    Returns
    -------
    xarray.Dataset
        ``distance``, ``bad_fraction``, ``good`` and ``reason`` (empty if good) over ``channel``;
        ``mean_intensity`` and ``variation`` also over ``wavelength``, NaN where they don't apply.
    """
    limits = QualityLimits(
        max_variation=max_variation,
        min_variation=min_variation,
        max_distance=max_distance,
        min_coupling=min_coupling,
        max_bad_fraction=max_bad_fraction,
        variant=variant,
    )
    return evaluate_channels(recording, screen_recording(recording, variant), limits)


def screen_recording(recording: Recording, variant: Variant) -> Screening:
    """Return the part of `channel_quality` that does not depend on its limits."""
    require_choice("variant", variant, ("default", "original"))
    return screen_samples(recording, detect_shifts=variant == "default")


def evaluate_channels(
    recording: Recording, screening: Screening, limits: QualityLimits
) -> xr.Dataset:
    """Apply the limits of `channel_quality` to a screened recording."""
    min_variation, max_variation = limits.min_variation, limits.max_variation
    max_distance, min_coupling = limits.max_distance, limits.min_coupling
    if not 0 <= min_variation < max_variation:
        raise InputError(
            f"max_variation must be a fraction above min_variation={min_variation:g}, which must "
            f"not be negative, got {max_variation:g}."
        )
    if not max_distance > 0:
        raise InputError(f"max_distance must be positive, got {max_distance:g}.")
    require_fraction("max_bad_fraction", limits.max_bad_fraction)
    data, distance = recording.data, recording.distances
    is_intensity = recording.kind == "intensity"
    not_applicable = np.full(screening.mean.shape, np.nan)
    with np.errstate(all="ignore"):
        total_variation = {
            "intensity": screening.std / screening.mean,
            "optical_density": screening.std,
        }.get(recording.kind, not_applicable)
    variation = screening.residual_std if limits.variant == "default" else total_variation
    is_flat = (screening.std <= 1e-14 * np.abs(screening.mean)) | (total_variation < min_variation)
    bad_fraction = np.count_nonzero(screening.codes, axis=1) / data.sizes["time"]
    is_incomplete = 1 - bad_fraction < (1 - limits.max_bad_fraction) * (1 - bad_fraction.min())
    coupling = np.ones(len(data))
    if min_coupling is not None:
        require_fraction("min_coupling", min_coupling)
        coupling = _compute_coupling(recording, screening)

    def describe_fault(index: int) -> str:
        if data["channel"].values[index] in recording.excluded:
            return "marked as bad"
        if is_flat[index].any():
            return "flat: saturated or dead"
        if distance.values[index] > max_distance:
            return f"too long: {distance.values[index]:.1f} mm, over {max_distance:g} mm"
        if is_incomplete[index] or bad_fraction[index] > _MIN_CAUSAL_BAD_FRACTION:
            cause = REASONS[1 + np.bincount(screening.codes[index])[1:].argmax()]
            return f"{cause}: {bad_fraction[index]:.0%} of the samples are bad"
        if (channel_variation := variation[index].max()) > max_variation:
            return f"noisy: varies by {channel_variation:.1%}, over {max_variation:.1%}"
        if coupling[index] < (min_coupling or 0):
            return f"poor contact: coupling index {coupling[index]:.2f}"
        return ""

    is_rejected = (is_flat | (variation > max_variation)).any(axis=1) | (bad_fraction == 1)
    is_rejected |= np.isin(data["channel"].values, recording.excluded) | is_incomplete
    is_rejected |= (distance.values > max_distance) | (coupling < (min_coupling or 0))
    reasons = [describe_fault(k) if rejected else "" for k, rejected in enumerate(is_rejected)]
    dims, shape = data.dims[:-1], data.shape[:-1]
    units = data.attrs.get("units", "a.u.") if is_intensity else "a.u."
    mean_intensity = screening.mean if is_intensity else not_applicable
    quality = {
        "distance": distance.variable,
        "mean_intensity": build_variable(
            dims, mean_intensity.reshape(shape), "mean intensity", units
        ),
        "variation": build_variable(dims, variation.reshape(shape), "coefficient of variation"),
        "bad_fraction": build_variable("channel", bad_fraction, "fraction of samples in bad spans"),
        "good": build_variable("channel", ~is_rejected, "channel is usable"),
        "reason": build_variable("channel", np.array(reasons), "why the channel is not usable"),
    }
    result = xr.Dataset(quality, get_coords_without(data, "time"))
    return add_provenance(result, "channel_quality", recording, **get_limit_attributes(limits))


def _compute_coupling(recording: Recording, screening: Screening) -> np.ndarray:
    if recording.kind not in ("intensity", "optical_density"):
        raise InputError(
            f"min_coupling requires intensity or optical density, got {recording.kind}."
        )

    def compute_index(block: xr.DataArray) -> xr.DataArray:
        block = screening.mask_samples(recording, block)
        is_intensity = recording.kind == "intensity"
        return scalp_coupling_index(optical_density(block) if is_intensity else block)

    return apply_to_channels(compute_index, recording.data).values.clip(0)
