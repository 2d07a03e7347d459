"""A BIDS channels.tsv: its correspondence with a recording, and what it says of the channels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.csv_tables import (
    MISSING_LABELS,
    normalise_name,
    parse_numeric_column,
    read_table,
)
from dotkit.fnirs.io.probe_builder import get_optode_numbers
from dotkit.fnirs.io.recording_builder import add_filter_history
from dotkit.fnirs.recording import Recording
from dotkit.geometry.probes.probe import Probe

_OPTIONAL_COLUMNS = (
    *("name", "type", "units", "status", "wavelength_nominal", "wavelength_actual"),
    *("low_cutoff", "high_cutoff"),
)
Pair = tuple[str, str]


def read_channel_table(path: Path) -> pd.DataFrame:
    """Return the rows of optical channels, with normalised optode names."""
    table = read_table(path, ("source", "detector"), _OPTIONAL_COLUMNS)
    table = table[~table["source"].str.casefold().isin(MISSING_LABELS)]
    return table.assign(
        label=table["source"] + table["detector"],
        source=table["source"].map(normalise_name),
        detector=table["detector"].map(normalise_name),
    )


def get_concentration_unit(table: pd.DataFrame) -> str:
    """Return the unit of the table's haemoglobin channels, or "" if there is not exactly one."""
    if "type" not in table or "units" not in table:
        return ""
    units = table["units"][table["type"].str.upper().isin(["NIRSCWHBO", "NIRSCWHBR"])].unique()
    return str(units[0]) if len(units) == 1 and re.search("M|mol", units[0]) else ""


def match_channels(
    table: pd.DataFrame,
    probe: Probe,
    column_pairs: Sequence[Pair],
    listed_optodes: tuple[Iterable[str], Iterable[str]] = ((), ()),
) -> dict[Pair, Pair]:
    """Return the probe's source and detector for each of the table's.

    Optodes are matched by name. Where the names differ, they are matched by the order of the
    rows (``column_pairs`` has the optodes of each column of the data), by the order in optodes.tsv
    (``listed_optodes``), or by the numbers in the names, if that gives exactly the probe's pairs.
    """
    rows: list[Pair] = list(zip(table["source"], table["detector"], strict=True))
    probe_pairs = {
        (normalise_name(source), normalise_name(detector)): (source, detector)
        for source, detector in probe.pairs
    }
    by_name = {row: probe_pairs[row] for row in rows if row in probe_pairs}
    if by_name.keys() == set(rows):
        return by_name
    ends = (probe.sources, probe.detectors)
    candidates: list[list[Mapping[str, str]]] = [[], [], []]
    for end, optodes in enumerate(ends):
        names = [row[end] for row in rows]
        by_number = {number: name for name, number in get_optode_numbers(optodes).items()}
        numbered_names = get_optode_numbers(dict.fromkeys(names))
        by_row = dict(zip(names, (pair[end] for pair in column_pairs), strict=False))
        is_consistent = [by_row.get(name) for name in names] == [p[end] for p in column_pairs]
        candidates[0].append(by_row if is_consistent else {})
        candidates[1].append(
            dict(zip(map(normalise_name, listed_optodes[end]), optodes, strict=False))
        )
        candidates[2].append({name: by_number.get(k, "") for name, k in numbered_names.items()})
    for sources, detectors in candidates:
        matched = {row: (sources.get(row[0], ""), detectors.get(row[1], "")) for row in rows}
        if sorted(matched.values()) == sorted(probe.pairs):
            return matched
    return by_name


def apply_channel_table(
    recording: Recording, path: Path, table: pd.DataFrame, pairs: Mapping[Pair, Pair]
) -> Recording:
    """Return the recording with the table's bad channels, measured wavelengths and filters."""
    channels = get_row_channels(table, pairs)
    is_unknown = channels == ""
    is_bad = table.get("status", channels.mask(~is_unknown, "")).str.casefold() == "bad"
    if is_bad.any() and is_unknown.all():
        raise InputError(
            f"{path}: it marks {format_list(table['label'][is_bad].unique())} as bad, but neither "
            "its names nor its order match the recording's "
            f"{format_list(recording.probe.channels)}. Use the recording's optode names in the "
            "table."
        )
    if is_unknown.any():
        unknown_labels = table["label"][is_unknown].unique()
        emit_warning(f"{path}: it lists {format_list(unknown_labels)}, which the recording lacks.")
    excluded = sorted({*recording.excluded, *channels[is_bad & ~is_unknown]})
    with prefix_error_source(path):
        nominal, actual, low, high = (
            parse_numeric_column(table, name) if name in table else np.full(len(table), np.nan)
            for name in _OPTIONAL_COLUMNS[4:]
        )
    probe = recording.probe
    actual_wavelengths = {name: dict(values) for name, values in probe.actual_wavelengths.items()}
    for channel, nominal_nm, actual_nm in zip(channels, nominal, actual, strict=True):
        if channel and nominal_nm in probe.wavelengths and actual_nm > 0:
            actual_wavelengths.setdefault(channel, {})[float(nominal_nm)] = float(actual_nm)
    band = max(low[low > 0], default=None), min(high[high > 0], default=None)
    probe = replace(probe, actual_wavelengths=actual_wavelengths)
    return add_filter_history(replace(recording, probe=probe, excluded=tuple(excluded)), band)


def get_row_channels(table: pd.DataFrame, pairs: Mapping[Pair, Pair]) -> pd.Series:
    """Return the recording's channel for each row of the table; "" where there is none."""
    rows = zip(table["source"], table["detector"], strict=True)
    return pd.Series(["".join(pairs.get(row, ())) for row in rows], table.index, dtype=str)
