"""BIDS file names, sidecars and directory layout of multi-echo runs."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.bids import find_inherited_files, parse_entities, read_sidecar
from dotkit.core.io.csv_tables import parse_numeric_column, read_table

_IMAGE = re.compile(r"(.*)_echo-\d+(.*)_bold\.nii(\.gz)?", re.IGNORECASE)
_NON_RUN_ENTITIES = ("echo", "part", "desc")
_SKIPPED_DIRECTORIES = ("derivatives", "sourcedata")
# The sidecar fields that still describe a series after its echoes are combined and denoised.
_RUN_FIELDS = (
    *("TaskName", "TaskDescription", "Instructions", "CogAtlasID", "CogPOID"),
    *("StartTime", "SliceTimingCorrected", "SliceTiming", "SliceEncodingDirection"),
    *("DelayTime", "DelayAfterTrigger", "AcquisitionDuration", "FrameAcquisitionDuration"),
    *("VolumeTiming", "NumberOfVolumesDiscardedByScanner", "NumberOfVolumesDiscardedByUser"),
    *("PhaseEncodingDirection", "EffectiveEchoSpacing", "TotalReadoutTime"),
    *("MultibandAccelerationFactor", "MagneticFieldStrength", "FlipAngle", "Manufacturer"),
    *("SpatialReference", "Resolution"),
)


def find_runs(folder: PathLike) -> list[list[Path]]:
    """Find the magnitude echoes of every multi-echo run in a BIDS or fMRIPrep directory.

    Parameters
    ----------
    folder
        Directory to search. Hidden directories, ``derivatives`` and ``sourcedata`` are skipped.

    Returns
    -------
    list of list of pathlib.Path
        The image files of each run.
    """
    runs = defaultdict(list)
    for parent, directories, names in os.walk(Path(folder).expanduser()):
        directories[:] = [
            name for name in directories if name[0] != "." and name not in _SKIPPED_DIRECTORIES
        ]
        for name in sorted(names):
            match, path = _IMAGE.fullmatch(name), Path(parent, name)
            if match and name[0] != "." and parse_entities(path).get("part", "mag") == "mag":
                runs[parent, match[1], match[2]].append(path)
    if not runs:
        raise InputError(
            f"{folder}: no file under it is named *_echo-<n>_*bold.nii[.gz]. Name the echoes' "
            "files, or run fMRIPrep with --me-output-echos."
        )
    return [runs[key] for key in sorted(runs)]


def get_run_prefix(path: Path) -> str:
    """Return the BIDS prefix of a run's derivatives, or "" if the file name is not BIDS."""
    entities = {
        key: value for key, value in parse_entities(path).items() if key not in _NON_RUN_ENTITIES
    }
    return (
        "".join(f"{key}-{value}_" for key, value in entities.items()) if "sub" in entities else ""
    )


def get_output_subdirectory(echo_path: Path, source_directory: Path) -> Path:
    """Return the directory of a run's derivatives, relative to the root of the output.

    Parameters
    ----------
    echo_path
        One echo of the run.
    source_directory
        The directory in which the run was found.

    Returns
    -------
    pathlib.Path
        ``sub-<label>[/ses-<label>]/func`` for a BIDS name, and otherwise the echo's directory
        relative to ``source_directory``.
    """
    if "sub" not in (entities := parse_entities(echo_path)):
        return echo_path.parent.relative_to(source_directory.expanduser())
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func")


def select_run_metadata(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Select the sidecar fields that a run's derivatives inherit, in BIDS spelling."""
    task = {"TaskName": parse_entities(path)["task"]} if "task" in parse_entities(path) else {}
    return task | {key: fields[key.lower()] for key in _RUN_FIELDS if key.lower() in fields}


def find_companion_file(path: Path, *endings: str) -> Path | None:
    """Find the run's file with one of ``endings`` in the directory of the echo."""
    prefixes = (
        (get_run_prefix(path), f"{get_run_prefix(path)}part-mag_") if get_run_prefix(path) else ()
    )
    candidates = (path.with_name(prefix + ending) for prefix in prefixes for ending in endings)
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_metadata(path: Path) -> dict[str, Any]:
    """Read an image's metadata with lower-case keys, following the BIDS inheritance principle."""
    sources = find_inherited_files(path, "bold.json") if get_run_prefix(path) else []
    adjacent_path = path.with_name(
        re.sub(r"\.\w+(\.gz)?$", ".json", path.name, flags=re.IGNORECASE)
    )
    fields: dict[str, Any] = {}
    for source in reversed([adjacent_path] * adjacent_path.is_file() + sources):
        fields |= read_sidecar(source)
    return fields


def get_time_field(fields: dict[str, Any], key: str) -> float | None:
    """Return a sidecar's time field in s, or None if it is absent."""
    if (value := fields.get(key.lower())) is None:
        return None
    try:
        if 0 < (number := float(str(value))) < np.inf:
            return number
    except ValueError:
        pass
    raise InputError(f"The sidecar's {key} must be one positive number in s, got {value!r:.40}.")


def read_non_steady_flags(path: Path, volume_count: int) -> np.ndarray | None:
    """Read fMRIPrep's non-steady-state flags from the confounds table, or None if it has none."""
    table = find_companion_file(path, "desc-confounds_timeseries.tsv")
    if table is None or not re.search(rb"(?i)non.steady.state", table.read_bytes()):
        return None
    names = [f"non_steady_state_outlier{index:02d}" for index in range(100)]
    columns = read_table(table, names[:1], names[1:])
    with prefix_error_source(table):
        if len(columns) != volume_count:
            raise InputError(
                f"The confounds table must have {volume_count} rows, one for each volume, got "
                f"{len(columns)}. Give dummy_volumes=."
            )
        return np.sum([parse_numeric_column(columns, name) for name in columns], axis=0) > 0
