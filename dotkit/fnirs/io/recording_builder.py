"""Construction of a `Recording` from a `RawRun`: one kind of data, labelled, in dotkit's units."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import FileFormatError, InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_choice, validate_element_count
from dotkit.fnirs.io.event_codes import (
    STIMULUS_VALUES,
    interpret_stimulus_values,
    split_bad_annotations,
)
from dotkit.fnirs.io.probe_builder import build_probe
from dotkit.fnirs.io.raw_structures import RawRun
from dotkit.fnirs.io.units import (
    determine_concentration_scale,
    determine_density_base,
    determine_time_scale,
)
from dotkit.fnirs.recording import KIND_DIMS, Recording, build_dropped_table
from dotkit.fnirs.signals.filtering import Band, set_filter_band
from dotkit.fnirs.signals.time_axis import find_gaps
from dotkit.spectra import HAEMOGLOBINS

_NAMES_AND_UNITS = {
    "intensity": ("light intensity", "a.u."),
    "optical_density": ("optical density change", "1"),
    "haemoglobin": ("concentration change", "µM"),
    "moments": ("moment of the time of flight", "as stored"),
}
_TIME_CHUNK_SIZE = 256  # Transposing in strips keeps both arrays in the processor's cache.
# The sources of one nominal wavelength differ by less than this, and nominal ones by more.
_MAX_WAVELENGTH_DEVIATION_NM = 15.0


@dataclass(frozen=True)
class ReadOverrides:
    """The user's options that override a file's metadata."""

    kind: str | None = None
    length_unit: str | None = None
    time_unit: str | None = None
    concentration_unit: str | None = None
    optical_density_base: str | float | None = None
    stimulus_values: str | None = None

    def __post_init__(self) -> None:
        if self.stimulus_values is not None:
            require_choice("stimulus_values", self.stimulus_values, STIMULUS_VALUES)


def build_recording(
    contents: RawRun, overrides: ReadOverrides, name: str
) -> tuple[Recording, list[tuple[str, str]]]:
    """Return the validated recording, and the source and detector of each column that was read."""
    kind = _choose_kind(contents.columns, overrides.kind)
    columns = contents.columns[contents.columns["kind"] == kind]
    time = _compute_sample_times(contents.time, len(contents.values))
    seconds_per_unit = determine_time_scale(contents.time_unit, overrides.time_unit, time)
    time = time * seconds_per_unit

    stored = np.column_stack([_parse_indices(columns[end], end) for end in ("source", "detector")])
    pairs, pair_indices = np.unique(stored, axis=0, return_inverse=True)
    coords, axis_indices = {}, [pair_indices.ravel()]
    actual = nominal = np.full(len(columns), np.nan)
    for dim in KIND_DIMS[kind]:
        labels = _get_labels(dim, columns, contents)
        if dim == "wavelength":
            actual = np.asarray(columns.get("actual_wavelength", actual), float)
            actual = np.where(actual > 0, actual, labels)
            labels = nominal = _merge_wavelengths(labels, axis_indices[0])
        coords[dim], label_indices = np.unique(labels, return_inverse=True)
        axis_indices.append(label_indices)
    wavelengths = coords.get("wavelength", np.unique(contents.layout.wavelengths))
    wavelengths = wavelengths[np.isfinite(wavelengths)]
    probe = build_probe(contents.layout, pairs, wavelengths, overrides.length_unit)
    column_channels = pd.Series(np.array(probe.channels)[axis_indices[0]], columns.index)
    actual_wavelengths: dict[str, dict[float, float]] = {}
    for index in np.flatnonzero(np.abs(actual - nominal) > 1e-3):
        measured = actual_wavelengths.setdefault(column_channels.iloc[index], {})
        measured[float(nominal[index])] = float(actual[index])
    if actual_wavelengths:
        probe = replace(probe, actual_wavelengths=actual_wavelengths)

    shape = (len(pairs), *map(len, coords.values()))
    validate_element_count(np.prod(shape, dtype=float) * len(time), "The table of channels")
    rows = np.ravel_multi_index(tuple(axis_indices), shape)
    if (is_duplicate := pd.Index(rows).duplicated()).any():
        channels = np.array(probe.channels)[np.unique(axis_indices[0][is_duplicate])]
        raise FileFormatError(
            f"The file holds the same measurement of {format_list(channels)} more than once, with "
            "nothing to tell them apart. Export each source, detector and wavelength once."
        )
    values = np.empty((np.prod(shape), len(time)))
    values[np.setdiff1d(np.arange(len(values)), rows)] = np.nan
    column_indices = columns.index.to_numpy()
    for start in range(0, len(time), _TIME_CHUNK_SIZE):
        chunk = slice(start, start + _TIME_CHUNK_SIZE)
        values[rows, chunk] = contents.values[chunk, column_indices].T
    if kind == "haemoglobin":
        for unit in columns["unit"].unique():
            unit_rows = rows[columns["unit"] == unit]
            scale = determine_concentration_scale(
                unit, overrides.concentration_unit, values[unit_rows]
            )
            for row in unit_rows:
                values[row] *= scale
    attrs = {
        "long_name": _NAMES_AND_UNITS[kind][0],
        "units": _NAMES_AND_UNITS[kind][1],
    } | contents.attrs
    if kind == "optical_density":
        base, source = determine_density_base(
            contents.optical_density_base, overrides.optical_density_base, values
        )
        # A file of dotkit's is in base e, and records how its original was read.
        if source == "user" or "optical_density_base" not in attrs:
            attrs |= {"optical_density_base": base, "optical_density_base_source": source}
        if base == "10":
            values *= np.log(10)

    data = xr.DataArray(
        values.reshape(*shape, -1),
        {**probe.channel_coords, **coords, "time": ("time", time, {"units": "s"})},
        ("channel", *coords, "time"),
        kind,
        attrs,
    )
    events, annotation_spans = split_bad_annotations(
        _convert_event_times(contents.events, time, seconds_per_unit)
    )
    excluded = set(contents.excluded)
    if "is_bad" in columns:
        excluded |= set(column_channels[columns["is_bad"].to_numpy(bool)])
    recording = Recording(
        data,
        probe,
        interpret_stimulus_values(events, overrides.stimulus_values),
        kind,
        _build_auxiliary_traces(contents.aux, seconds_per_unit),
        build_dropped_table() if contents.dropped is None else contents.dropped,
        name=name,
        simulated=contents.simulated,
        excluded=tuple(sorted(excluded.intersection(probe.channels))),
        separations=contents.separations,
        bad_spans=_collect_spans([contents.bad_spans, annotation_spans], column_channels),
    )
    if (missing := find_gaps(time)).any():
        emit_warning(
            f"Samples are missing after {format_list(f'{t:g}' for t in time[:-1][missing])} s, "
            f"for {np.diff(time)[missing].sum():.3g} s in all."
        )
    return add_filter_history(recording, contents.band), [probe.pairs[k] for k in axis_indices[0]]


def add_filter_history(recording: Recording, band: Band) -> Recording:
    """Add a file's cutoffs to the recording. A low-pass at the Nyquist frequency is no filter."""
    low_cutoff, high_cutoff = band
    if high_cutoff and high_cutoff >= 0.99 * recording.rate / 2:
        high_cutoff = None
    if not low_cutoff and not high_cutoff:
        return recording
    return replace(recording, data=set_filter_band(recording.data, (low_cutoff, high_cutoff)))


def _merge_wavelengths(wavelengths: np.ndarray, pair_indices: np.ndarray) -> np.ndarray:
    """Return nominal wavelengths, for a file that lists each source's measured ones."""
    distinct, inverse = np.unique(wavelengths, return_inverse=True)
    groups = np.cumsum(np.diff(distinct, prepend=distinct[0]) > _MAX_WAVELENGTH_DEVIATION_NM)
    measurements = set(zip(pair_indices, inverse, strict=True))
    merged_measurements = {(pair_index, groups[index]) for pair_index, index in measurements}
    if groups[-1] + 1 == len(distinct) or len(merged_measurements) < len(measurements):
        return wavelengths
    return (np.bincount(groups, distinct) / np.bincount(groups)).round()[groups][inverse]


def _collect_spans(tables: list[pd.DataFrame], column_channels: pd.Series) -> pd.DataFrame:
    """Return the spans that apply to all channels, or to one of those that were read."""
    if not (tables := [table for table in tables if len(table)]):
        return pd.DataFrame()
    spans = pd.concat(tables, ignore_index=True)
    if "column" in spans:
        indices = spans.pop("column")
        spans["channel"] = indices.map(column_channels).where(indices.notna(), spans["channel"])
    return spans[spans["channel"].isin({"", *column_channels})]


def _choose_kind(columns: pd.DataFrame, requested_kind: str | None) -> str:
    stored_kinds = list(columns["kind"].unique())
    usable = [kind for kind in KIND_DIMS if kind in stored_kinds]
    if not usable:
        raise FileFormatError(
            f"The file holds only {format_list(stored_kinds)}. dotkit reads continuous-wave "
            "intensity, optical density, HbO and HbR, and time-domain moments: export one of those."
        )
    if requested_kind is not None and requested_kind not in usable:
        raise InputError(
            f"The file holds no {requested_kind}. Choose kind= from "
            f"{format_list(map(repr, usable))}."
        )
    return requested_kind or usable[0]


def _parse_indices(indices: pd.Series, field_name: str) -> np.ndarray:
    values = indices.to_numpy(float)
    if not (valid := (np.abs(values) < 2**31) & (values == values.round())).all():
        raise FileFormatError(
            f"Column {format_list(indices.index[~valid] + 1)} of its data has no valid "
            f"{field_name} index. The measurement list is corrupt; export the file again."
        )
    return values.astype(int)


def _get_labels(dim: str, columns: pd.DataFrame, contents: RawRun) -> np.ndarray:
    if dim == "chromo":
        return np.array(HAEMOGLOBINS)[(columns["chromo"] == "HbR").to_numpy(int)]
    layout = contents.layout
    table = (layout.wavelengths if dim == "wavelength" else layout.moment_orders).ravel()
    index = _parse_indices(columns[dim], dim)
    if index.min() == 0 and index.max() == len(table) - 1:
        index = index + 1
    if index.min() < 1 or index.max() > len(table) or not np.isfinite(table[index - 1]).all():
        raise FileFormatError(
            f"The channels use {dim} numbers {format_list(np.unique(index))}, and the probe lists "
            f"{format_list(f'{label:g}' for label in table) or 'none'}. Export the file again."
        )
    return table[index - 1]


def _compute_sample_times(stored: np.ndarray, sample_count: int) -> np.ndarray:
    time = stored.ravel().astype(float)
    if len(time) == 2 and sample_count > 2:
        return time[0] + time[1] * np.arange(sample_count)
    if len(time) != sample_count:
        raise FileFormatError(
            f"The file has {sample_count:,} samples and {len(time):,} time stamps. "
            "Export the file again."
        )
    # A clock slower than the sampling rate repeats timestamps, so interpolate between its ticks.
    steps = np.diff(time)
    if (steps == 0).any() and (steps >= 0).all() and steps.any():
        ticks = np.flatnonzero(np.r_[True, steps > 0])
        extrapolation = (
            np.maximum(np.arange(sample_count) - ticks[-1], 0) * np.ptp(time) / ticks[-1]
        )
        return np.interp(np.arange(sample_count), ticks, time[ticks]) + extrapolation
    return time


def _convert_event_times(
    events: pd.DataFrame, time: np.ndarray, seconds_per_unit: float
) -> pd.DataFrame:
    if (has_no_onset := ~np.isfinite(events["onset"].to_numpy(float))).any():
        emit_warning(f"{has_no_onset.sum()} events have no onset and were left out.")
        events = events[~has_no_onset]
    onsets = events["onset"].to_numpy(float)
    inside, inside_if_scaled = (
        (t >= time[0]) & (t <= time[-1]) for t in (onsets, onsets * seconds_per_unit)
    )
    # The specification keeps onsets in seconds whatever the time unit; some writers do not.
    if inside.sum() < len(onsets) / 2 and inside_if_scaled.all():
        emit_warning(
            "The onsets fit the recording only in its time unit, not in s, and were read so."
        )
        return events.assign(
            onset=onsets * seconds_per_unit, duration=events["duration"] * seconds_per_unit
        )
    return events


def _build_auxiliary_traces(
    stored: list[tuple[str, np.ndarray, np.ndarray]], seconds_per_unit: float
) -> dict[str, xr.DataArray]:
    traces: dict[str, xr.DataArray] = {}
    time_coordinates: dict[
        bytes, xr.Coordinates
    ] = {}  # Cached, since most traces have the same times.
    for name, values, timestamps in stored:
        values = np.atleast_1d(values.squeeze())
        if values.ndim == 2 and len(values) != timestamps.size == values.shape[1]:
            values = values.T
        try:
            time = _compute_sample_times(timestamps, len(values)) * seconds_per_unit
        except InputError:
            emit_warning(f"The auxiliary trace {name!r} does not match its times and was left out.")
            continue
        columns = values.reshape(len(time), -1).T
        validate_element_count(len(traces) + len(columns), "The list of auxiliary traces", 10_000)
        if (key := time.tobytes()) not in time_coordinates:
            time_coordinates[key] = xr.Coordinates({"time": ("time", time, {"units": "s"})})
        for number, column in enumerate(columns, 1):
            label = f"{name}{number}" if len(columns) > 1 else name
            label = f"{label} ({len(traces) + 1})" if label in traces else label
            attrs = {"long_name": label, "units": "a.u."}
            traces[label] = xr.DataArray(column, time_coordinates[key], "time", label, attrs)
    return traces
