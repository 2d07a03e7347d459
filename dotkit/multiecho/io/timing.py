"""The time of each volume, from the caller, the sidecars or the image headers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.validation import require_positive
from dotkit.multiecho.io import bids, nifti_reader

_TOLERANCE_S = 1e-3
_MAX_REPETITION_TIME_S = 100
_REMEDY = "Give RepetitionTime in the JSON sidecar, or repetition_time=."


def read_volume_times(
    paths: Sequence[Path],
    images: Sequence[Any],
    sidecars: Sequence[dict[str, Any]],
    repetition_time: float | None,
    max_echo_time: float,
) -> np.ndarray:
    """Read the time of each volume of a run.

    Parameters
    ----------
    paths, images, sidecars
        One for each echo.
    repetition_time
        In s. It overrides the sidecars, which override the headers.
    max_echo_time
        In s. The repetition time must be longer.

    Returns
    -------
    numpy.ndarray
        Times in s: the sidecar's ``VolumeTiming``, or equal steps from the header's ``toffset``.
    """
    volume_count = nifti_reader.get_volume_count(images[0])
    if repetition_time is None:
        if (onsets := sidecars[0].get("volumetiming")) is not None:
            with prefix_error_source(paths[0]):
                return _validate_volume_timing(onsets, volume_count)
        repetition_time = _read_repetition_time(paths, images, sidecars)
    require_positive("repetition_time", repetition_time)
    if repetition_time >= _MAX_REPETITION_TIME_S:
        emit_warning(
            f"{paths[0]}: the repetition time {repetition_time:g} was taken as milliseconds."
        )
        repetition_time /= 1000
    if repetition_time <= max_echo_time:
        raise InputError(
            f"{paths[0]}: the repetition time must exceed the last echo time, {max_echo_time:g} s, "
            f"got {repetition_time:g} s. {_REMEDY}"
        )
    return nifti_reader.get_time_offset(images[0]) + repetition_time * np.arange(volume_count)


def _read_repetition_time(
    paths: Sequence[Path], images: Sequence[Any], sidecars: Sequence[dict[str, Any]]
) -> float:
    in_headers = [nifti_reader.get_repetition_time(image) for image in images]
    repetition_times = {}
    for path, fields, in_header in zip(paths, sidecars, in_headers, strict=True):
        with prefix_error_source(path):
            if step := bids.get_time_field(fields, "RepetitionTime") or in_header:
                repetition_times[path] = step
    if not repetition_times:
        raise InputError(f"{paths[0]}: no header or sidecar gives the repetition time. {_REMEDY}")
    steps = list(repetition_times.values())
    majority = max(steps, key=steps.count)
    for path, step in repetition_times.items():
        if abs(step - majority) > _TOLERANCE_S:
            raise InputError(
                f"{path}: its repetition time is {step:g} s, but that of the other echoes is "
                f"{majority:g} s. All echoes must come from one run. {_REMEDY}"
            )
    if (
        in_headers[0]
        and not np.isclose(in_headers[0], majority * np.array([1e-3, 1, 1e3]), 0.01).any()
    ):
        emit_warning(
            f"{paths[0]}: the header's repetition time is {in_headers[0]:g} s. The sidecar's "
            f"RepetitionTime, {majority:g} s, is used."
        )
    return majority


def _validate_volume_timing(onsets: Any, volume_count: int) -> np.ndarray:
    is_numeric = isinstance(onsets, list) and all(isinstance(t, int | float) for t in onsets)
    if not is_numeric or len(onsets) != volume_count or not (np.diff(onsets) > 0).all():
        raise InputError(
            f"The sidecar's VolumeTiming must list {volume_count} increasing times, got "
            f"{onsets!r:.60}."
        )
    return np.array(onsets, float)
