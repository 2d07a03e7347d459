"""Validation of echo times and signal decay, and detection of non-steady-state volumes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.multiecho.masking import MAX_MISSING_FRACTION

_MAX_ECHO_TIME_S = 0.5
_MAX_NEGATIVE_FRACTION = 0.2
_MIN_DECAY_FRACTION = 0.02
_DUMMY_SDS, _DUMMY_EXCESS, _DUMMY_SEARCH_VOLUMES = 6.0, 0.01, 50
_MIN_SIGNAL_FRACTION, _MAX_INCOMPLETE_FRACTION = 0.5, 0.1


def validate_echo_times(echo_times: ArrayLike, names: Sequence[str]) -> np.ndarray:
    """Return one distinct echo time in s for each name, converting from ms with a warning."""
    times = np.atleast_1d(np.asarray(echo_times, float))
    formatted = format_list(f"{time:g}" for time in times.ravel())
    if times.shape != (len(names),):
        raise InputError(
            f"echo_times must have one value for each of the {len(names)} echoes, got {formatted}."
        )
    if len(times) < 2:
        raise InputError(
            f"{names[0]}: a T2* fit needs at least two echoes, got one. Give every echo of the run."
        )
    is_milliseconds = (times >= 1).all()
    times = times / 1000 if is_milliseconds else times
    if not ((times > 0) & (times <= _MAX_ECHO_TIME_S)).all():
        raise InputError(f"echo_times must all be above 0 and at most 0.5 s, got {formatted}.")
    for index, time in enumerate(times):
        if (first := int(np.argmax(times == time))) != index:
            raise InputError(
                f"{names[index]}: it has the same echo time as {names[first]}, {time:g} s. "
                "Give each echo of one run once."
            )
    if is_milliseconds:
        emit_warning(
            f"The echo times {formatted} were taken as milliseconds. dotkit works in seconds."
        )
    return times


def require_magnitude(sample: np.ndarray, name: str) -> None:
    """Raise InputError if too many values are negative for a magnitude image."""
    if (fraction := (sample < 0).sum() / (np.count_nonzero(sample) or 1)) > _MAX_NEGATIVE_FRACTION:
        raise InputError(
            f"{name}: {fraction:.0%} of its values are negative, as in a phase image or in "
            "demeaned data. Magnitude data are needed, with their mean."
        )


def require_decay(signal: np.ndarray, echo_times: np.ndarray, names: Sequence[str]) -> None:
    """Raise InputError unless the echoes are magnitudes that decrease with echo time."""
    levels = []
    for echo, name in zip(signal, names, strict=True):
        sample = np.nan_to_num(echo[:: max(1, len(echo) // 8)], posinf=0, neginf=0)
        require_magnitude(sample, name)
        if not sample.any():
            raise InputError(
                f"{name}: it has no signal inside the mask. Check the image and the mask."
            )
        levels.append(sample.mean(dtype=float))
    increases = np.flatnonzero(np.diff(levels) >= 0)
    if len(increases) or levels[-1] > (1 - _MIN_DECAY_FRACTION) * levels[0]:
        early, late = (increases[0], increases[0] + 1) if len(increases) else (0, -1)
        raise InputError(
            f"{names[late]}: its mean is {levels[late]:.4g} at {echo_times[late]:g} s, against "
            f"{levels[early]:.4g} at {echo_times[early]:g} s in {names[early]}. The signal must "
            "fall with echo time. Check that files and echo times are in the same order, that "
            "none is a phase image, and that the echoes were not scaled separately."
        )


def count_dummy_volumes(first_echo: np.ndarray) -> int:
    """Count the leading volumes that are brighter than the steady state."""
    level = _compute_levels(first_echo[:_DUMMY_SEARCH_VOLUMES])
    median = np.median(level)
    robust_sd = 1.4826 * np.median(np.abs(level - median))
    count = int(np.argmin(level - median > max(_DUMMY_SDS * robust_sd, _DUMMY_EXCESS * median)))
    if count:
        emit_warning(
            f"The first {count} volumes are brighter than the steady state. They are left out of "
            "the estimates and stay in the series. To change that, give dummy_volumes=."
        )
    return count


def find_unusable_volumes(signal: np.ndarray, steady: np.ndarray) -> np.ndarray:
    """Find the volumes that hold only noise, or that are zero or NaN in a part of the brain.

    Parameters
    ----------
    signal
        Shaped (echo, time, voxel).
    steady
        True for the volumes that are not yet excluded. Only those are examined.

    Returns
    -------
    numpy.ndarray
        True for each unusable volume. If over a tenth of the volumes are incomplete, none of those
        is marked, and `adaptive_mask` drops the affected voxels instead.
    """
    levels = np.array([_compute_levels(echo) for echo in signal])
    floors = _MIN_SIGNAL_FRACTION * np.median(levels[:, steady], axis=1)
    is_empty = steady & (levels < floors[:, None]).any(axis=0)
    remaining, is_incomplete = steady & ~is_empty, np.zeros_like(steady)
    for echo, floor in zip(signal, floors, strict=True):
        samples = np.nan_to_num(echo[:, ~(echo.min(axis=0) > 0)][remaining])
        if samples.size:
            # Voxels at the noise floor, or outside the field of view, reach zero in any volume.
            missing_count = (samples[:, samples.mean(axis=0) > floor] <= 0).sum(axis=1)
            is_incomplete[remaining] |= missing_count > MAX_MISSING_FRACTION * echo.shape[1]
    is_incomplete &= is_incomplete.sum() <= _MAX_INCOMPLETE_FRACTION * remaining.sum()
    for flags, cause in (
        (is_empty, "under half the run's signal, as in a noise scan"),
        (is_incomplete, f"zero or NaN in over {MAX_MISSING_FRACTION:.0%} of the voxels"),
    ):
        if flags.any():
            emit_warning(
                f"Left out of the estimates, and kept in the series: volume "
                f"{format_list(np.flatnonzero(flags))} (counted from 0), with {cause}."
            )
    return is_empty | is_incomplete


def _compute_levels(echo: np.ndarray) -> np.ndarray:
    """Each volume's mean over a sample of the voxels, with non-finite values as 0."""
    return np.nan_to_num(echo[:, ::7], posinf=0, neginf=0).mean(axis=1, dtype=float)
