"""Events from a CSV or TSV file or a workbook."""

from pathlib import Path

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.csv_tables import (
    MISSING,
    MISSING_LABELS,
    normalise_name,
    parse_numeric_column,
    read_table,
)
from dotkit.fnirs.io.event_codes import split_bad_annotations
from dotkit.fnirs.recording import build_event_table

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
}
_UNIT_FORMATS = (" ({})", "({})", " [{}]", "[{}]", " {}", " in {}", "/{}", "{}")
_TIME_STEMS = {
    "onset": (
        *("onset", "onsets", "onset time", "onsettime", "stim onset", "stimulus onset"),
        *("start", "starts", "start time", "starttime", "begin", "time"),
    ),
    "duration": ("duration", "durations", "dur", "stim duration", "stimulus duration", "length"),
    "end": ("end", "ends", "end time", "endtime", "stop", "stop time", "offset", "offsets"),
}
# Each spelling of a time column's header, with the seconds per unit that it implies.
_TIME_HEADERS = {
    name: {
        stem + suffix: scale
        for stem in stems
        for suffix, scale in [
            ("", 1.0),
            *((form.format(u), s) for u, s in _SECONDS_PER_UNIT.items() for form in _UNIT_FORMATS),
        ]
    }
    for name, stems in _TIME_STEMS.items()
}
_ALIASES = {
    **{name: list(headers) for name, headers in _TIME_HEADERS.items()},
    "trial_type": (
        *("trialtype", "trial types", "condition", "conditions", "condition name", "cond"),
        *("event type", "eventtype", "event name", "event", "events", "stim type", "stimtype"),
        *("stimulus type", "stimulus", "stim", "label", "labels", "name", "names"),
        *("description", "type", "marker", "trigger", "task", "code"),
    ),
    # In BIDS, value is the trigger's code and not the stimulus's strength.
    "trigger_code": ("value",),
    "amplitude": ("amplitudes", "modulation", "weight"),
    "channel": ("channels", "ch names"),
}
# BIDS defines these, and none of them is a condition or a duration.
_IGNORED_HEADERS = ("sample", "response time", "stim file", "hed")


def read_events(path: PathLike) -> pd.DataFrame:
    """Read a table of events from a CSV or TSV file or a workbook.

    Parameters
    ----------
    path
        Only ``onset`` (or "start" or "time") is required. It and ``duration`` (or "end") are in
        s, unless the header has a unit, such as "(ms)". ``trial_type`` may be named "condition",
        "event", "label" or "name". ``amplitude`` becomes the events' ``value``.

    Returns
    -------
    pandas.DataFrame
        The trials, as a recording holds them. Rows such as "BAD_motion" are not trials:
        ``read(..., events=path)`` makes them bad spans.
    """
    return read_events_and_spans(path)[0]


def read_events_and_spans(path: PathLike) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table's trials and its bad spans, whose channels are as the table spells them."""
    optional = [name for name in _ALIASES if name != "onset"]
    table = read_table(path, ("onset",), optional, _ALIASES, keep_other_columns=True)
    with prefix_error_source(path):
        events = _parse_times(table)
        if "amplitude" in table:
            events["value"] = parse_numeric_column(table, "amplitude")
        if "channel" in table:
            events["channel"] = table["channel"].mask(_is_missing(table["channel"]), "")
        label_columns = [name for name in ("trial_type", "trigger_code") if name in table]
        labels = next((table[c] for c in label_columns if not _is_missing(table[c]).all()), None)
        _check_unassigned_columns(Path(path), table, labels is not None, "duration" in events)
        if (has_no_onset := np.isnan(events["onset"])).any():
            emit_warning(
                f"{path}: line {format_list(events.index[has_no_onset])} has no onset and was left "
                "out."
            )
        events = events[~has_no_onset]
        if labels is not None:
            events = _assign_labels(path, events, labels[~has_no_onset])
        events, spans = split_bad_annotations(events)
        return build_event_table(events.drop(columns="channel", errors="ignore")), spans


def _is_missing(labels: pd.Series) -> pd.Series:
    return labels.str.casefold().isin(MISSING_LABELS)


def _parse_times(table: pd.DataFrame) -> pd.DataFrame:
    def parse_seconds(name: str) -> np.ndarray:
        return parse_numeric_column(table, name) / (
            1 / _TIME_HEADERS[name][table.attrs["headers"][name]]
        )

    events = pd.DataFrame({"onset": parse_seconds("onset")}, table.index)
    if "duration" in table:
        events["duration"] = parse_seconds("duration")
    elif "end" in table:
        events["duration"] = parse_seconds("end") - events["onset"]
    if "duration" in events and (is_negative := events["duration"] < 0).any():
        line = is_negative.idxmax()
        raise InputError(
            f"Line {line}: the duration must not be negative, got {events['duration'][line]:g} s."
        )
    return events


def _check_unassigned_columns(
    path: Path, table: pd.DataFrame, has_labels: bool, has_durations: bool
) -> None:
    """Name the columns that may hold the conditions or the durations that were not found."""
    is_bids = path.name.endswith("_events.tsv")
    headers = [name for name in table if name not in (*_ALIASES, *_IGNORED_HEADERS)]
    headers = [name for name in headers if not table[name].str.casefold().isin(MISSING).all()]
    if not headers or (has_labels and has_durations):
        return
    text_headers = [
        name
        for name in headers
        if table[name].nunique() > 1 and table[name].str.match(r"[^\W\d]").all()
    ]
    if text_headers and not has_labels and not is_bids:
        raise InputError(
            f"No column is named trial_type, and {format_list(map(repr, text_headers))} may hold "
            "the conditions. Rename that column trial_type, or delete it if there is one condition."
        )
    absent = " or ".join(["trial_type"] * (not has_labels) + ["duration"] * (not has_durations))
    emit_warning(
        f"{path}: the columns {format_list(map(repr, headers))} were not used, and none is named "
        f"{absent}. If one of them holds that, rename it."
    )


def _assign_labels(path: PathLike, events: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    if (is_unlabelled := _is_missing(labels)).any():
        emit_warning(
            f"{path}: line {format_list(labels.index[is_unlabelled])} has no trial type and was "
            "left out. If it is a trial, name its condition."
        )
    spellings = pd.Series(labels[~is_unlabelled].unique(), dtype=str)
    if (is_similar := spellings.map(normalise_name).duplicated(keep=False)).any():
        emit_warning(
            f"{path}: the trial types {format_list(map(repr, spellings[is_similar]))} differ only "
            "in case or spacing, and were kept apart. If they are one, spell them alike."
        )
    return events.assign(trial_type=labels)[~is_unlabelled]
