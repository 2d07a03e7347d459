"""Conversion of MNE's Epochs and Evoked objects, or their FIF files, to NumPy arrays."""

import os
from dataclasses import dataclass
from typing import Any

import mne
import numpy as np

from dotkit.core.exceptions import (
    InputError,
    emit_warning,
    prefix_error_source,
    translate_read_errors,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file

type MegData = mne.Evoked | mne.BaseEpochs | PathLike

_MIN_BASELINE_SAMPLES = 10
# A baseline whose mean exceeds this many of its SDs, in the median channel, is a DC offset.
_MAX_OFFSET_SDS = 3.0


@dataclass(frozen=True, eq=False)
class Measurement:
    """The good MEG channels, with ``trials`` shaped (trial, channel, time); one for an average."""

    info: Any
    channels: list[str]
    times: np.ndarray
    trials: np.ndarray
    name: str

    @property
    def simulated(self) -> bool:
        """Whether the data come from `simulate_visit`."""
        return bool(self.info["description"] == "simulated")

    @classmethod
    def from_mne(cls, data: Any, condition: str | int | None = None) -> Measurement:
        """Extract and validate the good MEG channels of one condition."""
        name = ""
        if isinstance(data, str | os.PathLike):
            name = require_file(data).name
            data = _read_condition(data, condition)
        elif not isinstance(data, mne.Evoked | mne.BaseEpochs):
            raise InputError(
                f"data must be MNE's Epochs or Evoked, or a FIF file, got {type(data).__name__}."
            )
        with prefix_error_source(name):
            if data.info.get("maxshield"):
                raise InputError(
                    "The data were recorded with internal active shielding, which distorts the "
                    "field. Apply mne.preprocessing.maxwell_filter first."
                )
            picks = mne.pick_types(data.info, meg=True, ref_meg=False, exclude="bads")
            if len(picks) < 6:
                raise InputError(
                    f"A dipole fit needs at least 6 good MEG channels, got {len(picks)}."
                )
            values = _get_trials(data, condition)
            trials = values if len(picks) == values.shape[1] else values[:, picks]
            channels = [data.ch_names[pick] for pick in picks]
            if not len(trials):
                raise InputError(
                    "Every epoch was rejected or overlaps a BAD annotation. Check the annotations "
                    "and the rejection limits."
                )
            if not (is_finite := np.isfinite(trials.sum(axis=(0, 2)))).all():
                raise InputError(
                    f"{format_list(np.array(channels)[~is_finite])} hold NaN. Mark them as bad."
                )
        if data.baseline is None:
            trials = _remove_offset(trials, data.times)
        return cls(data.info, channels, data.times, trials, name)


def read_fif(reader: Any, path: PathLike, content: str) -> Any:
    """Call one of MNE's readers, and name the file and the expected ``content`` if it fails."""
    path = require_file(path)
    with translate_read_errors(f"{path}: MNE cannot read this as {content}."):
        return reader(path, verbose="error")


def _read_condition(path: PathLike, condition: str | int | None) -> mne.Evoked | mne.BaseEpochs:
    if read_fif(lambda file, verbose: mne.what(file), path, "a FIF file") == "epochs":
        return read_fif(mne.read_epochs, path, "epochs")
    stored = read_fif(mne.read_evokeds, path, "epochs or averages")
    with prefix_error_source(require_file(path).name):
        if not (averages := [evoked for evoked in stored if evoked.kind == "average"]):
            raise InputError(
                "The file must hold an average, got only "
                f"{format_list(evoked.kind for evoked in stored)}."
            )
        return averages[_find_condition(condition, [evoked.comment for evoked in averages])]


def _find_condition(condition: str | int | None, names: list[str]) -> int:
    if condition is None and len(names) == 1:
        return 0
    if isinstance(condition, int) and 0 <= condition < len(names):
        return condition
    if names.count(str(condition)) != 1:
        raise InputError(
            f"condition must identify one of {format_list(map(repr, names))}, by name or by index "
            f"from 0, got {condition!r}."
        )
    return names.index(str(condition))


def _get_trials(data: mne.Evoked | mne.BaseEpochs, condition: str | int | None) -> np.ndarray:
    if isinstance(data, mne.Evoked):
        if data.kind != "average":
            raise InputError(f"The Evoked's kind must be 'average', got {data.kind!r}.")
        return np.asarray(data.data[None])
    names = list(data.event_id)
    name = names[_find_condition(condition, names)]
    epochs = data if len(names) == 1 else data[name]
    values: np.ndarray = epochs.get_data(copy=False, verbose="error")
    if not (is_bad := _find_annotated_epochs(epochs)).any():
        return values
    emit_warning(f"Left out {is_bad.sum()} of {len(is_bad)} epochs that overlap a BAD annotation.")
    return values[~is_bad]


def _find_annotated_epochs(epochs: mne.BaseEpochs) -> np.ndarray:
    """True for each epoch whose rejection window overlaps a BAD annotation."""
    if not epochs.annotations or not len(epochs):
        return np.zeros(len(epochs), bool)
    start = epochs.tmin if epochs.reject_tmin is None else epochs.reject_tmin
    end = epochs.tmax if epochs.reject_tmax is None else epochs.reject_tmax
    return np.array(
        [
            any(
                label.lower().startswith("bad") and onset < end and onset + duration > start
                for onset, duration, label in annotations
            )
            for annotations in epochs.get_annotations_per_epoch()
        ]
    )


def _remove_offset(trials: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The trials minus their pre-stimulus means, if their average has a DC offset."""
    if (times < 0).sum() < _MIN_BASELINE_SAMPLES:
        return trials
    baseline = trials[..., : (times < 0).sum()]
    average = baseline.mean(axis=0)
    sd = average.std(axis=1)
    if np.median(np.abs(average.mean(axis=1)) / np.where(sd > 0, sd, np.inf)) <= _MAX_OFFSET_SDS:
        return trials
    emit_warning(
        "The data have a DC offset and no baseline correction. Subtracted the mean before 0 s."
    )
    return trials - baseline.mean(axis=2, keepdims=True)
