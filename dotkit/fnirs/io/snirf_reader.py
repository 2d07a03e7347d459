"""Reader for the Shared Near Infrared Spectroscopy Format (SNIRF) 1.0 to 1.2 and its drafts."""

from functools import partial

import h5py
import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, InputError, emit_warning
from dotkit.core.io.corruption import translate_corruption
from dotkit.core.io.hdf5 import (
    decode_strings,
    get_member,
    list_members,
    list_numbered_members,
    read_array,
    read_first_number,
    read_numbers,
    read_string,
)
from dotkit.core.validation import validate_element_count
from dotkit.fnirs.io.raw_structures import MAX_COLUMN_COUNT, RawProbe, RawRun, RunLoader
from dotkit.fnirs.io.snirf_metadata import (
    DEFAULT_DURATIONS_S,
    apply_tags,
    identify_writer,
    read_tags,
)
from dotkit.fnirs.recording import KIND_DIMS

_NUMERIC_FIELDS = {
    "source": "sourceIndex",
    "detector": "detectorIndex",
    "wavelength": "wavelengthIndex",
    "actual_wavelength": "wavelengthActual",
    "type": "dataType",
    "moment": "dataTypeIndex",
    "module": "moduleIndex",
    "source_module": "sourceModuleIndex",
}
_STRING_FIELDS = {"label": "dataTypeLabel", "unit": "dataUnit"}
_AMPLITUDE, _MOMENTS, _PROCESSED = 1, 301, 99999
_OTHER_TYPES: dict[float, str] = {
    0: "continuous-wave fluorescence",
    1: "frequency-domain data",
    2: "gated time-domain data",
    3: "fluorescence moments",
    4: "diffuse correlation data",
}
_CHROMOS = {"hbo": "HbO", "hbo2": "HbO", "o2hb": "HbO", "hbr": "HbR", "hhb": "HbR"}
_DENSITY_BASES = {"dotkit 0.1": "e", "mne": "e", "artinis": "10"}
# The label of a further stimulus column that holds GLM amplitudes.
MODULATION_LABEL = "Modulation"
_EVENT_COLUMNS = ["onset", "duration", "file_value", "value", "trial_type"]

Block = tuple[h5py.Group, pd.DataFrame]


def list_snirf_runs(file: h5py.File, kind: str | None) -> list[RunLoader]:
    """Return a loader for each run of ``kind``, or of the least processed kind if it is None."""
    entries = _list_groups(file, "nirs")
    if not entries:
        raise FileFormatError(
            "This HDF5 file has no /nirs group, so it is not SNIRF. Choose another."
        )
    runs: list[RunLoader] = [
        partial(_read_run, entry, blocks)
        for entry in entries
        for blocks in _group_blocks_into_runs(entry, kind)
    ]
    if not runs:
        raise FileFormatError(
            "The file holds no signal: there are no channels or no samples, as in a template or a "
            "probe layout. Choose a file with a recording in it."
        )
    return runs


def _list_groups(parent: h5py.Group, stem: str) -> list[h5py.Group]:
    return [
        member
        for name in list_numbered_members(parent, stem)
        if isinstance(member := get_member(parent, name), h5py.Group)
    ]


def _group_blocks_into_runs(entry: h5py.Group, kind: str | None) -> list[list[Block]]:
    """Group blocks with distinct channels and equal times into one run; others are one each."""
    groups = _list_groups(entry, "data")
    with translate_corruption():
        groups = [group for group in groups if getattr(group.get("dataTimeSeries"), "size", 0)]
    blocks = [(group, _read_measurement_list(group)) for group in groups]
    stored_kinds = {block_kind for _, columns in blocks for block_kind in columns["kind"]}
    if selected_kind := next(
        (block_kind for block_kind in (kind, *KIND_DIMS) if block_kind in stored_kinds), None
    ):
        blocks = [block for block in blocks if (block[1]["kind"] == selected_kind).any()]
    if len(blocks) > 1:
        all_columns = pd.concat([columns for _, columns in blocks])
        times = [read_array(group, "time") for group, _ in blocks]
        if not all_columns.duplicated().any() and all(np.array_equal(t, times[0]) for t in times):
            return [blocks]
    return [[block] for block in blocks]


def _read_measurement_list(block: h5py.Group) -> pd.DataFrame:
    table: dict[str, object]
    if member_names := list_numbered_members(block, "measurementList"):
        validate_element_count(len(member_names), "The measurement list", MAX_COLUMN_COUNT)
        with translate_corruption():
            groups = [h5py.Group(h5py.h5g.open(block.id, name.encode())) for name in member_names]
        columns = pd.DataFrame(list(map(_read_measurement, groups)))
    elif isinstance(lists := get_member(block, "measurementLists"), h5py.Group):
        table = {
            key: pd.Series(read_numbers(lists, name).ravel())
            for key, name in _NUMERIC_FIELDS.items()
        }
        count = len(read_numbers(lists, "sourceIndex").ravel())
        validate_element_count(count, "The measurement list", MAX_COLUMN_COUNT)
        for key, name in _STRING_FIELDS.items():
            field_values = decode_strings(read_array(lists, name))
            table[key] = pd.Series(
                field_values * count if len(field_values) == 1 else field_values, dtype=object
            )
        columns = pd.DataFrame(table).iloc[:count].fillna(dict.fromkeys(_STRING_FIELDS, ""))
    else:
        raise FileFormatError("The data have no measurement list to say what each column is.")
    columns["kind"] = list(
        map(_classify_measurement, columns["type"], columns["label"], strict=True)
    )
    columns["chromo"] = [_CHROMOS.get(label.lower(), "") for label in columns["label"]]
    return columns


def _read_measurement(group: h5py.Group) -> dict[str, float | str]:
    member_names = list_members(group)
    column: dict[str, float | str] = {
        key: read_string(group, name) if name in member_names else ""
        for key, name in _STRING_FIELDS.items()
    }
    for key, name in _NUMERIC_FIELDS.items():
        # Opening these tiny datasets is most of a short file's time, and amplitudes have no moment.
        is_required = name in member_names and not (
            key == "moment" and column["type"] == _AMPLITUDE
        )
        column[key] = read_first_number(group, name) if is_required else np.nan
    return column


def _classify_measurement(data_type: float, label: str) -> str:
    # The label comes first: some writers leave the type at 1 for processed data.
    if label.lower() in _CHROMOS:
        return "haemoglobin"
    if label.lower() in ("dod", "od"):
        return "optical_density"
    if data_type == _MOMENTS:
        return "moments"
    has_no_type = np.isnan(data_type)
    if label.lower().startswith(("hb", "hrf")) or data_type == _PROCESSED:
        return label or "processed data without a label"
    if data_type == _AMPLITUDE or (has_no_type and label.lower()[:3] in ("", "raw")):
        return "intensity"
    return (
        label if has_no_type else _OTHER_TYPES.get(data_type // 100, f"data of type {data_type:g}")
    )


def _read_run(entry: h5py.Group, blocks: list[Block]) -> RawRun:
    parts, is_transposed = [], False
    for group, columns in blocks:
        values = read_numbers(group, "dataTimeSeries")
        values = values.reshape(-1, 1) if values.ndim < 2 else values
        # Early writers stored every table in MATLAB's order.
        if is_transposed := values.shape[1] != len(columns) == len(values):
            values = values.T
        if values.shape[1:] != (len(columns),):
            raise FileFormatError(
                f"dataTimeSeries has shape {values.shape} and the measurement list describes "
                f"{len(columns)} of the columns, so what they are is unknown. Export it again."
            )
        if (offset := read_numbers(group, "dataOffset")).size:
            if offset.size != len(columns):
                raise FileFormatError(
                    f"dataOffset must have {len(columns)} values, got {offset.size}."
                )
            values = values + offset.astype(float).reshape(len(columns))
        parts.append(values)
    columns = pd.concat([columns for _, columns in blocks], ignore_index=True)

    probe, tags = get_member(entry, "probe"), read_tags(entry)
    if not isinstance(probe, h5py.Group):
        raise FileFormatError(
            "The file has no probe, and so no wavelengths. Export the file again."
        )
    modules = columns[["module", "source_module"]].nunique().max()
    if modules > 1 and read_numbers(probe, "useLocalIndex").any():
        raise FileFormatError(
            "The file numbers optodes within modules and does not say which are on which module. "
            "Export it with global indices."
        )
    writer = identify_writer(tags, list_members(probe))
    contents = RawRun(
        parts[0] if len(parts) == 1 else np.hstack(parts),
        read_numbers(blocks[0][0], "time"),
        columns,
        _read_probe(probe, tags.get("LengthUnit", ""), is_transposed, writer),
        _read_events(entry, is_transposed, writer),
        tags.get("TimeUnit", ""),
        _read_auxiliary_traces(entry),
        optical_density_base=_DENSITY_BASES.get(writer, ""),
    )
    apply_tags(contents, tags)
    return contents


def _read_probe(probe: h5py.Group, length_unit: str, is_transposed: bool, writer: str) -> RawProbe:
    def read_positions(name: str) -> np.ndarray:
        values = read_numbers(probe, name)
        return values.T if is_transposed else values

    def read_labels(name: str) -> list[str]:
        return [
            label
            for member in list_numbered_members(probe, name)
            for label in decode_strings(read_array(probe, member))
        ]

    # The drafts had one table, without 2D or 3D in its name.
    suffix_3d = "3D" if "sourcePos3D" in list_members(probe) else ""
    return RawProbe(
        read_numbers(probe, "wavelengths"),
        [
            (read_positions(f"sourcePos{suffix}"), read_positions(f"detectorPos{suffix}"))
            for suffix in (suffix_3d, "2D")
        ],
        length_unit,
        read_labels("sourceLabels"),
        read_labels("detectorLabels"),
        read_positions(
            "landmarkPos3D" if "landmarkPos3D" in list_members(probe) else "landmarkPos"
        ),
        read_labels("landmarkLabels"),
        read_numbers(probe, "momentOrders"),
        read_positions("landmarkPos2D"),
        read_string(probe, "coordinateSystem"),
        is_unit_unreliable=writer in ("homer", "artinis"),
    )


def _read_events(entry: h5py.Group, is_transposed: bool, writer: str) -> pd.DataFrame:
    """Return the events of all stimulus groups, skipping unreadable groups with a warning."""
    rows: list[tuple] = []
    for name in list_numbered_members(entry, "stim"):
        try:
            rows += _read_stimulus(
                get_member(entry, name), name.removeprefix("stim") or "1", is_transposed
            )
        except InputError as error:
            emit_warning(f"The events in {name} cannot be read and were left out: {error}")
    events = pd.DataFrame(rows, columns=_EVENT_COLUMNS)
    # Version 0.1 stored amplitudes in the third column, without a label.
    if writer == "dotkit 0.1" and (events.groupby("trial_type")["file_value"].nunique() > 1).any():
        events["value"] = events["file_value"]
    if len(events) and any(
        (events["duration"] == s).all() for s in DEFAULT_DURATIONS_S.get(writer, ())
    ):
        events["default_duration"] = events["duration"]
    return events if events["value"].notna().any() else events.drop(columns="value")


def _read_stimulus(group: h5py.Group, number: str, is_transposed: bool) -> list[tuple]:
    if not isinstance(group, h5py.Group):
        raise FileFormatError("it is not a group.")
    table = np.atleast_2d(read_numbers(group, "data"))
    if not table.size:
        return []
    validate_element_count(table.size, "it", 10 * MAX_COLUMN_COUNT)
    labels = [label.casefold() for label in decode_strings(read_array(group, "dataLabels"))]
    is_labelled = 3 < len(labels) == table.shape[1]
    if (is_transposed and len(table) >= 3) or (not is_labelled and _is_stored_by_column(table)):
        table = table.T
    if table.ndim != 2 or table.shape[1] < 3:
        raise FileFormatError(f"its table is shaped {table.shape}, not onset, duration and value.")
    amplitudes = np.full(len(table), np.nan)
    if MODULATION_LABEL.casefold() in labels[: table.shape[1]]:
        amplitudes = table[:, labels.index(MODULATION_LABEL.casefold())]
    trial_type = read_string(group, "name") or number
    return [(*row, trial_type) for row in np.c_[table[:, :3], amplitudes].tolist()]


def _is_stored_by_column(table: np.ndarray) -> bool:
    """Whether three rows are onsets, durations and values, and not three trials."""
    if table.ndim != 2 or len(table) != 3:
        return False
    # As a trial, a constant row would have the same onset, duration and value.
    is_constant = np.ptp(table[1:], axis=1) == 0
    are_trials_ordered = (np.diff(table[:, 0]) > 0).all()
    is_implausible = is_constant.all() or (is_constant.any() and not are_trials_ordered)
    return table.shape[1] < 3 or bool(is_implausible and (np.diff(table[0]) > 0).all())


def _read_auxiliary_traces(entry: h5py.Group) -> list[tuple[str, np.ndarray, np.ndarray]]:
    traces = []
    for group in _list_groups(entry, "aux"):
        group_name = group.name.rpartition("/")[2]
        try:
            if (values := read_numbers(group, "dataTimeSeries")).size:
                traces.append(
                    (read_string(group, "name") or group_name, values, read_numbers(group, "time"))
                )
        except InputError as error:
            emit_warning(
                f"The auxiliary trace {group_name} cannot be read and was left out: {error}"
            )
    return traces
