"""The meaning of the labels and numbers that files store with their events."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.fnirs.bad_spans import build_span_table

STIMULUS_VALUES = ("ignore", "amplitude", "condition")
# Homer's codes for a trial that was rejected manually, and automatically.
_REJECTION_CODES = (-1.0, -2.0)
# A trigger line held for less than this gives the width of a pulse, not of a stimulus.
MIN_HELD_DURATION_S = 1.0
_ANNOTATION = re.compile(r"(BAD|EDGE)([_ ].*)?|(bad|Bad)_.*|(bad|edge) boundary")


def split_bad_annotations(events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the trials, and the bad spans that MNE-Python's exporters store among them.

    A label such as "bad_news" is a condition if there is also "good_news".
    """
    if "trial_type" not in events:
        return events, build_span_table()
    labels = {str(label).casefold() for label in events["trial_type"].unique()}
    annotation_labels = [
        label
        for label in events["trial_type"].unique()
        if _ANNOTATION.fullmatch(label) and f"good{label[3:].casefold()}" not in labels
    ]
    if not annotation_labels:
        return events, build_span_table()
    is_annotation = events["trial_type"].isin(annotation_labels)
    return events[~is_annotation], convert_annotations_to_spans(events[is_annotation])


def convert_annotations_to_spans(annotations: pd.DataFrame) -> pd.DataFrame:
    """Return a bad span for each row. The label "BAD_motion" gives the reason "motion"."""
    reasons = annotations["trial_type"].str.replace(r"(?i)^(bad|edge)([_ ]+|$)", "", regex=True)
    spans = annotations.filter(["onset", "duration", "channel"])
    reasons = reasons.replace({"": "marked as bad", "SATURATED": "saturated"})
    return build_span_table(spans.assign(reason=reasons))


def interpret_stimulus_values(events: pd.DataFrame, meaning: str | None) -> pd.DataFrame:
    """Return the events with the GLM amplitude as ``value``, without rejected trials.

    Parameters
    ----------
    events
        With the file's own number as ``file_value``, which is dropped if it is 1 throughout.
        ``value`` is present only where the file states that the number is an amplitude.
    meaning
        One of `STIMULUS_VALUES`, or None if the user has not said.
    """
    if "file_value" not in events:
        return events
    numbers = events["file_value"].astype(float).fillna(1.0)
    if meaning == "ignore":
        events = events.drop(columns="value", errors="ignore")
    if (numbers == 1).all() and meaning != "condition":
        return events.drop(columns="file_value")
    if meaning == "amplitude":
        return events.assign(value=numbers)
    if meaning is None and "value" in events:
        return events.drop(columns="file_value")
    is_code = numbers.isin(_REJECTION_CODES)
    value_counts = numbers.mask(is_code).groupby(events["trial_type"]).transform("nunique")
    # Among several other numbers, -1 and -2 are levels of a rating or of a centred covariate.
    is_rejected = is_code & (value_counts <= 1)
    if is_rejected.any():
        emit_warning(
            f"{is_rejected.sum()} events are marked as rejected in the file and were left out. If "
            "their values of -1 or -2 are amplitudes, pass stimulus_values='amplitude'."
        )
    if meaning == "condition":
        labels = events["trial_type"] + "/" + numbers.map("{:g}".format)
        return events.assign(trial_type=labels, value=1.0)[~is_rejected]
    if meaning is None and (value_counts > 1).any():
        conditions = events["trial_type"][value_counts > 1].unique()
        emit_warning(
            f"The stimulus values vary within {format_list(map(repr, conditions))}. They are kept "
            "as file_value and do not scale the model. Pass stimulus_values='amplitude' if they "
            "are amplitudes, or stimulus_values='condition' if they are trigger codes."
        )
    trials = events[~is_rejected]
    return trials.drop(columns="file_value") if (numbers[~is_rejected] == 1).all() else trials


def set_durations(events: pd.DataFrame, durations: float | Mapping[str, float]) -> pd.DataFrame:
    """Return the events with one duration in s for all, or one for each named trial type."""
    trial_types = events["trial_type"].unique()
    if isinstance(durations, Mapping):
        by_type = {str(name): duration for name, duration in durations.items()}
        if unknown := sorted(by_type.keys() - set(trial_types)):
            raise InputError(
                f"durations must name trial types among {format_list(map(repr, trial_types))}, got "
                f"{format_list(map(repr, unknown))}."
            )
    else:
        by_type = dict.fromkeys(trial_types, durations)
    if not all(0 <= duration < np.inf for duration in by_type.values()):
        raise InputError(f"durations must be non-negative numbers of seconds, got {durations!r}.")
    if "default_duration" in events:
        is_specified = events["trial_type"].isin(by_type)
        events = events.assign(default_duration=events["default_duration"].mask(is_specified))
    return events.assign(duration=events["trial_type"].map(by_type).fillna(events["duration"]))
