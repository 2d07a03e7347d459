"""Homer's .nirs format: MATLAB variables d, t, s, aux and SD."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.io.corruption import translate_corruption
from dotkit.core.validation import validate_element_count
from dotkit.fnirs.bad_spans import convert_mask_to_spans
from dotkit.fnirs.io.event_codes import MIN_HELD_DURATION_S
from dotkit.fnirs.io.raw_structures import MAX_COLUMN_COUNT, RawProbe, RawRun

VARIABLES = ("d", "t", "s", "aux", "aux10", "ml", "SD", "SD3D", "CondNames", "tIncMan", "tIncChMan")
# The order in which Homer, AtlasViewer and the DOT-HUB toolbox digitise a head.
_FIVE_LANDMARKS = ["NAS", "INI", "RPA", "LPA", "Cz"]


def parse_homer_variables(variables: Mapping[str, Any], kind: str | None) -> RawRun:
    """Return the file's run. The format does not specify the quantity in ``d``; ``kind`` does."""
    if missing := [name for name in ("d", "t", "SD") if name not in variables]:
        raise FileFormatError(
            f"This MATLAB file has no variable {format_list(missing)}, so it is not a Homer .nirs "
            "recording. Choose another file."
        )
    probe_2d = variables["SD"]
    if not isinstance(probe_2d, Mapping):
        raise FileFormatError(
            "SD must be one structure that describes the probe. Export the file again."
        )
    values, time = _get_numbers(variables, "d"), _get_numbers(variables, "t").ravel()
    if not values.size:
        raise FileFormatError(
            "The file holds no signal: d is empty. Choose a file with a recording in it."
        )
    measurement_list = (
        _get_numbers(probe_2d, "MeasList")
        if "MeasList" in probe_2d
        else _get_numbers(variables, "ml")
    )
    measurement_list = np.atleast_2d(measurement_list)
    validate_element_count(len(measurement_list), "The measurement list", MAX_COLUMN_COUNT)
    values = _orient_by_time(values, len(time))
    if measurement_list.shape != (values.shape[1], 4):
        raise FileFormatError(
            f"d has shape {values.shape} for {len(time)} times and a measurement list of shape "
            f"{measurement_list.shape}, so what its columns are is unknown. Export the file again."
        )
    columns = pd.DataFrame(
        measurement_list[:, [0, 1, 3]], columns=["source", "detector", "wavelength"]
    )
    columns["kind"] = "optical_density" if kind == "optical_density" else "intensity"
    # Homer2 saves the user's exclusions as tIncMan and MeasListAct. Without the first, the second
    # is left from another program's analysis, not always in the order of the columns.
    if "tIncMan" in variables and (is_active := _get_numbers(probe_2d, "MeasListAct")).size == len(
        measurement_list
    ):
        columns["is_bad"] = is_active.ravel() == 0
    spans = [_build_spans(variables, name, time) for name in ("tIncMan", "tIncChMan")]
    aux = _get_numbers(variables, "aux" if "aux" in variables else "aux10")
    return RawRun(
        values,
        time,
        columns,
        _parse_probe(probe_2d, variables.get("SD3D")),
        _parse_events(_get_numbers(variables, "s"), time, _get_strings(variables, "CondNames")),
        aux=[("aux", aux, time)] if aux.size else [],
        bad_spans=pd.concat(spans),
        optical_density_base="conventional",
    )


def _build_spans(variables: Mapping[str, Any], name: str, time: np.ndarray) -> pd.DataFrame:
    """Return the spans in which a variable, a vector or a column for each measurement, is 0."""
    if not (is_included := _get_numbers(variables, name)).size:
        return pd.DataFrame()
    is_included = _orient_by_time(is_included, len(time))
    if len(is_included) != len(time):
        raise FileFormatError(f"{name} must have {len(time)} samples, got {len(is_included)}.")
    if is_included.shape[1] == 1:
        return convert_mask_to_spans(is_included.T == 0, [""], time, "excluded in Homer")
    indices = np.arange(is_included.shape[1]).astype(str)
    spans = convert_mask_to_spans(is_included.T == 0, indices, time, "excluded in Homer")
    return spans.assign(column=spans["channel"].astype(int))


def _get_numbers(fields: Mapping[str, Any], name: str) -> np.ndarray:
    value = fields.get(name, ())
    if hasattr(value, "toarray"):
        validate_element_count(np.prod(value.shape, dtype=float), f"The variable {name}")
        with translate_corruption():
            value.check_format()
            value = value.toarray()
    values = np.atleast_1d(value)
    if values.size and values.dtype.kind not in "fiub":
        raise FileFormatError(
            f"The variable {name} is not an array of real numbers. Export the file again."
        )
    return np.asarray(values, float)


def _get_strings(fields: Mapping[str, Any], name: str) -> list[str]:
    items = np.atleast_1d(np.asarray(fields.get(name, ()), object)).ravel()
    return [item.strip() if isinstance(item, str) else "" for item in items]


def _orient_by_time(table: np.ndarray, sample_count: int) -> np.ndarray:
    table = table.reshape(len(table), -1)
    return table.T if len(table) != sample_count == table.shape[1] else table


def _parse_probe(probe_2d: Mapping[str, Any], probe_3d: object) -> RawProbe:
    """Return the probe, preferring SD3D and fields ending in 3D, since SD may be a 2-D layout."""
    fields = (
        probe_3d
        if isinstance(probe_3d, Mapping) and _get_numbers(probe_3d, "SrcPos").any()
        else probe_2d
    )
    suffix = "3D" if _get_numbers(fields, "SrcPos3D").any() else ""
    landmarks = fields.get(f"Landmarks{suffix}", fields.get("Landmarks"))
    if isinstance(landmarks, Mapping):
        points, labels = _get_numbers(landmarks, "pos"), _get_strings(landmarks, "labels")
    else:
        points = _get_numbers(fields, "Landmarks") if landmarks is not None else np.empty(0)
        labels = _FIVE_LANDMARKS if points.shape == (5, 3) else []
    return RawProbe(
        _get_numbers(probe_2d, "Lambda"),
        [(_get_numbers(fields, f"SrcPos{suffix}"), _get_numbers(fields, f"DetPos{suffix}"))],
        "".join(_get_strings(fields, "SpatialUnit")),
        landmarks=points,
        landmark_labels=labels,
        is_unit_unreliable=True,  # Homer writes "mm" by default, also for its examples in cm.
    )


def _parse_events(marks: np.ndarray, time: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Return an event for each mark, or each run of consecutive marks, in each column."""
    rows: list[tuple] = []
    if marks.size:
        marks = _orient_by_time(marks, len(time))
        if len(marks) != len(time):
            emit_warning(
                f"The {len(marks)} rows of s do not match the {len(time)} times: no events read."
            )
            marks = marks[:, :0]
        step = np.median(np.diff(time)) if len(time) > 1 else 0.0
        marks = np.nan_to_num(marks)
        for column in np.flatnonzero(marks.any(axis=0)):
            name = names[column] if column < len(names) and names[column] else str(column + 1)
            edges = np.flatnonzero(np.diff(np.sign(marks[:, column]), prepend=0, append=0))
            for first, stop in pairwise(edges):
                held_duration = time[stop - 1] - time[first] + step if stop > first + 1 else 0.0
                duration = held_duration if held_duration >= MIN_HELD_DURATION_S - 1e-6 else 0.0
                if marks[first, column]:
                    rows.append((time[first], duration, marks[first, column], name))
    return pd.DataFrame(rows, columns=["onset", "duration", "file_value", "trial_type"])
