"""BIDS data sets: discovery of recordings, and application of their sidecar files."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, cast

import numpy as np
import pandas as pd

import dotkit.geometry
from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.bids import find_inherited_files, parse_entities, read_sidecar
from dotkit.core.io.csv_tables import normalise_name
from dotkit.fnirs.io.bids_channels import (
    apply_channel_table,
    get_concentration_unit,
    get_row_channels,
    match_channels,
    read_channel_table,
)
from dotkit.fnirs.io.events import read_events_and_spans
from dotkit.fnirs.io.nirx_template import restore_template_landmarks
from dotkit.fnirs.io.raw_structures import RawRun
from dotkit.fnirs.io.recording_builder import ReadOverrides, add_filter_history, build_recording
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.filtering import Band

_RECORDING_SUFFIX = "_nirs.snirf"
_SIDECAR_SUFFIXES = ("events.tsv", "channels.tsv", "optodes.tsv", "coordsystem.json", "nirs.json")
_PATTERNS = ("sub-*/nirs", "sub-*/ses-*/nirs", "ses-*/nirs", "nirs", ".")
_NUMBER = re.compile(r"\d*\.?\d+(?:e-?\d+)?")
_CUTOFF_KEY = re.compile(r"(?i)cut|freq|hz|pass|band|range|^(low|high)$")
_OTHER_KEY = re.compile(r"(?i)roll|order|trans|width|sampl|ripple|atten")


def find_bids(folder: PathLike) -> pd.DataFrame:
    """List the recordings of a BIDS data set.

    Parameters
    ----------
    folder
        The data set's root, or a subject or session directory in it.

    Returns
    -------
    pandas.DataFrame
        ``subject``, ``session``, ``task`` and ``run`` as text, empty where there is none, and
        the ``path`` to give to `read`.
    """
    folder = Path(folder).expanduser()
    paths = sorted(
        path for pattern in _PATTERNS for path in folder.glob(f"{pattern}/sub-*{_RECORDING_SUFFIX}")
    )
    if not paths:
        raise InputError(
            f"{folder}: there is no BIDS recording here, named as sub-01/nirs/"
            f"sub-01_task-tapping{_RECORDING_SUFFIX}. Check the path."
        )
    keys = {"subject": "sub", "session": "ses", "task": "task", "run": "run"}
    rows = [
        {name: parse_entities(path).get(key, "") for name, key in keys.items()} for path in paths
    ]
    return pd.DataFrame(rows).assign(path=paths)


def find_sidecars(path: Path) -> dict[str, Path]:
    """Return the most specific sidecar of each type for a BIDS recording, by file suffix."""
    if not (path.name.startswith("sub-") and path.name.endswith(_RECORDING_SUFFIX)):
        return {}
    return {
        suffix: paths[0]
        for suffix in _SIDECAR_SUFFIXES
        if (paths := find_inherited_files(path, suffix))
    }


def build_recording_with_sidecars(
    contents: RawRun, overrides: ReadOverrides, path: Path, tables: Mapping[str, Path]
) -> Recording:
    """Return the recording with the events, channel status, filters and positions of ``tables``."""
    channel_table = read_channel_table(tables["channels.tsv"]) if "channels.tsv" in tables else None
    if channel_table is not None and "unit" in contents.columns:
        unit = get_concentration_unit(channel_table)
        contents.columns["unit"] = contents.columns["unit"].replace("", unit)
    if "events.tsv" in tables:  # The table replaces the trials, but not the file's bad spans.
        is_annotation = contents.events["trial_type"].astype(str).str.match("(?i)bad|edge")
        contents.events = contents.events[is_annotation]
    with prefix_error_source(path):
        recording, column_pairs = build_recording(contents, overrides, path.absolute().name)
    channel_names = {normalise_name(channel): channel for channel in recording.probe.channels}
    optode_names: dict[str, str] = {}
    if channel_table is not None:
        listed_optodes: tuple[list[str], list[str]] = ([], [])
        if "optodes.tsv" in tables:
            from dotkit.geometry.io.optode_tables import read_optode_names

            with suppress(InputError):  # It is reported when the positions are read.
                listed_optodes = read_optode_names(tables["optodes.tsv"])
        pairs = match_channels(channel_table, recording.probe, column_pairs, listed_optodes)
        recording = apply_channel_table(recording, tables["channels.tsv"], channel_table, pairs)
        optode_names = {
            probe_pair[end]: row[end] for row, probe_pair in pairs.items() for end in (0, 1)
        }
        if "name" in channel_table:
            channels = get_row_channels(channel_table, pairs)
            channel_names |= dict(
                zip(channel_table["name"].map(normalise_name), channels, strict=True)
            )
    if "events.tsv" in tables:
        recording = _apply_event_table(recording, tables["events.tsv"], channel_names)
    if "nirs.json" in tables:
        sidecar_paths = find_inherited_files(path, "nirs.json")[::-1]
        fields = {key: value for p in sidecar_paths for key, value in read_sidecar(p).items()}
        band = _parse_filters(tables["nirs.json"], fields.get("softwarefilters"))
        recording = add_filter_history(recording, band)
    if "optodes.tsv" in tables:
        try:
            recording = _apply_optode_table(recording, tables, overrides.length_unit, optode_names)
        except InputError as error:
            emit_warning(f"{error} The positions in the recording's own file were kept.")
    return recording


def _apply_event_table(
    recording: Recording, path: Path, channel_names: Mapping[str, str]
) -> Recording:
    """Return the recording with a table's events, whose onsets count from its first sample."""
    events, spans = read_events_and_spans(path)
    if len(events) and (late := events["onset"] > recording.duration).mean() > 0.5:
        raise InputError(
            f"{path}: {late.sum()} of its {len(events)} onsets lie past the recording's end at "
            f"{recording.duration:.4g} s. Give them in s from the first sample."
        )

    def find_channels(text: str) -> list[str]:
        """Return the channels in a cell: the table's names, dotkit's, or MNE's ("S1_D1 760")."""
        channels = []
        for name in filter(None, (item.strip(" '\"[]") for item in re.split("[,;]", text))):
            keys = normalise_name(name), normalise_name(re.sub(r"[_-]| .*", "", name))
            if not (channel := channel_names.get(keys[0]) or channel_names.get(keys[1])):
                raise InputError(
                    f"{path}: the channel of a bad span must be one of "
                    f"{format_list(recording.probe.channels)}, got {name!r}."
                )
            channels.append(channel)
        return channels or [""]

    start = recording.data.time.values[0]
    if len(spans):
        spans["onset"] += start
        spans["channel"] = list(map(find_channels, spans["channel"]))
        spans = pd.concat([recording.bad_spans, spans.explode("channel")], ignore_index=True)
        recording = replace(recording, bad_spans=spans)
    return replace(recording, events=events.assign(onset=events["onset"] + start))


def _parse_filters(path: Path, filters: object) -> Band:
    """Return the passband of SoftwareFilters, whose names and parameters are free text."""
    low_cutoffs, high_cutoffs = [], []
    for name, parameters in filters.items() if isinstance(filters, Mapping) else ():
        fields = parameters if isinstance(parameters, Mapping) else {"cutoff": parameters}
        description = re.sub(r"[\W_]", "", f"{name}{fields}").casefold()
        cutoffs = sorted(
            float(number)
            for key, value in fields.items()
            if _CUTOFF_KEY.search(key) and not _OTHER_KEY.search(key)
            for number in _NUMBER.findall(str(value))
        )
        if not cutoffs or re.search("notch|bandstop", description):
            continue
        is_high_pass = bool(re.search("highpass|hpf|lowcut", description))
        is_low_pass = bool(re.search("lowpass|lpf|highcut|alias", description))
        if len(cutoffs) == 2:
            low_cutoffs.append(cutoffs[0])
            high_cutoffs.append(cutoffs[1])
        elif len(cutoffs) == 1 and is_high_pass != is_low_pass:
            (low_cutoffs if is_high_pass else high_cutoffs).append(cutoffs[0])
        else:
            emit_warning(f"{path}: the passband of the software filter {name!r} cannot be told.")
    return max(low_cutoffs, default=None), min(filter(None, high_cutoffs), default=None)


def _apply_optode_table(
    recording: Recording, tables: Mapping[str, Path], unit: str | None, names: Mapping[str, str]
) -> Recording:
    """Replace the positions. ``names`` maps the probe's optode names to the table's."""
    file_probe, path = recording.probe, tables["optodes.tsv"]
    system_path, space = tables.get("coordsystem.json"), parse_entities(path).get("space")
    if system_path and parse_entities(system_path).get("space") not in (None, space):
        system_path = None  # That of the optodes' own space is found by name.
    listed_probe = dotkit.geometry.read_probe(
        path,
        tables.get("channels.tsv"),
        system_path,
        unit=cast("Literal['mm', 'cm', 'm'] | None", unit),  # read_probe validates it.
        wavelengths=file_probe.wavelengths or (np.nan,),
    )
    listed_positions = {
        normalise_name(name): xyz
        for name, xyz in listed_probe.optodes.items()
        if np.isfinite(xyz).all()
    }
    keys = {name: names.get(name, normalise_name(name)) for name in file_probe.optodes}
    positions = {
        name: listed_positions[key] for name, key in keys.items() if key in listed_positions
    }
    used = sorted({name for pair in file_probe.pairs for name in pair})
    if missing := [name for name in used if name not in positions]:
        raise InputError(f"{path}: it has no position for {format_list(missing)}.")
    is_same_frame = all(
        np.allclose(positions[name], file_probe.optodes[name], atol=0.5) for name in used
    )
    # The file's landmarks belong to the file's frame.
    landmarks = {**(file_probe.landmarks if is_same_frame else {}), **listed_probe.landmarks}
    if landmarks or not listed_probe.coordinate_system:
        landmarks = dict(restore_template_landmarks(np.array([*positions.values()]), landmarks))
    probe = replace(
        file_probe,
        sources={name: positions[name] for name in file_probe.sources if name in positions},
        detectors={name: positions[name] for name in file_probe.detectors if name in positions},
        landmarks=landmarks,
        coordinate_system=listed_probe.coordinate_system
        or (file_probe.coordinate_system if is_same_frame else ""),
    )
    return replace(recording, probe=probe)
