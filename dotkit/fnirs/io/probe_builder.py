"""Construction of a `Probe` from a file's optode tables, in any orientation and numbering."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import combinations

import numpy as np

import dotkit.geometry
from dotkit.core.exceptions import FileFormatError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.fnirs.io.nirx_template import TEMPLATE_LANDMARKS, restore_template_landmarks
from dotkit.fnirs.io.raw_structures import MAX_COLUMN_COUNT, RawProbe
from dotkit.fnirs.io.units import determine_length_scale
from dotkit.geometry.probes.probe import Probe

# Heads differ from the template by less than this, in the SD of log distance ratios.
_MAX_HEAD_DISTORTION = 0.1


def build_probe(
    layout: RawProbe, pairs: np.ndarray, wavelengths: np.ndarray, length_unit: str | None
) -> Probe:
    """Return the probe in mm. ``pairs`` has each channel's source and detector index."""
    if pairs.min() == 0:
        emit_warning("The file counts optodes from 0, so its optode 0 was read as number 1.")
        pairs = pairs + 1
    if pairs.min() < 1 or pairs.max() > MAX_COLUMN_COUNT:
        raise FileFormatError(
            f"The channels use optode numbers from {pairs.min()} to {pairs.max()}. "
            "The measurement list is corrupt."
        )
    labels = [layout.source_labels, layout.detector_labels]
    rows = np.column_stack([_get_table_rows(pairs[:, end], labels[end]) for end in (0, 1)])
    counts = [max(rows[:, end].max() + 1, len(labels[end])) for end in (0, 1)]
    sources, detectors, table_index = _select_positions(layout, rows)
    sources, detectors = (
        _fill_missing_positions(sources, counts[0]),
        _fill_missing_positions(detectors, counts[1]),
    )
    landmarks = {}
    if table_index is not None:
        stored = (layout.landmarks, layout.flat_landmarks)[table_index]
        landmarks = _parse_landmarks(stored, layout.landmark_labels, 3 - table_index)

    distances = np.linalg.norm(sources[rows[:, 0]] - detectors[rows[:, 1]], axis=1)
    scale = 1.0
    if (finite_distances := distances[np.isfinite(distances)]).size:
        # The landmarks of a 2-D layout do not indicate the head's size.
        extent = (
            np.ptp(list(landmarks.values()), axis=0).max() if landmarks and not table_index else 0.0
        )
        scale = determine_length_scale(
            layout.length_unit, length_unit, finite_distances, extent, layout.is_unit_unreliable
        )
    landmarks = {name: xyz * scale for name, xyz in landmarks.items() if np.isfinite(scale)}
    if not layout.coordinate_system:
        optodes = np.vstack([sources, detectors]) * scale
        landmarks = dict(restore_template_landmarks(optodes, landmarks))

    names = labels
    channels = set()
    if (len(labels[0]), len(labels[1])) == (len(sources), len(detectors)):
        channels = {labels[0][s] + labels[1][d] for s, d in rows}
    all_labels = labels[0] + labels[1]
    if len(channels) < len(rows) or len(set(all_labels)) < len(all_labels) or not all(all_labels):
        names = [
            _generate_names("S", labels[0], len(sources)),
            _generate_names("D", labels[1], len(detectors)),
        ]
    return Probe(
        dict(zip(names[0], sources * scale, strict=True)),
        dict(zip(names[1], detectors * scale, strict=True)),
        tuple((names[0][s], names[1][d]) for s, d in rows),
        tuple(wavelengths),
        landmarks,
        coordinate_system=layout.coordinate_system if table_index == 0 else "",
    )


def get_optode_numbers(names: Iterable[str]) -> dict[str, int]:
    """Return the number in each optode's name, or else its index from 1."""
    names = list(names)
    return dict(zip(names, _parse_label_numbers(names) or range(1, len(names) + 1), strict=True))


def _parse_label_numbers(labels: list[str]) -> list[int]:
    """Return the number in each label, or [] unless each has a unique one."""
    matches = [re.fullmatch(r"\D*(\d{1,6})", label) for label in labels]
    numbers = [int(match[1]) for match in matches if match]
    return numbers if len(set(numbers)) == len(labels) else []


def _generate_names(letter: str, labels: list[str], count: int) -> list[str]:
    numbers = _parse_label_numbers(labels)
    return [f"{letter}{n}" for n in (numbers if len(numbers) == count else range(1, count + 1))]


def _get_table_rows(indices: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return rows of the optode table. Some writers store label numbers, which may have gaps."""
    row_of = {number: row for row, number in enumerate(_parse_label_numbers(labels))}
    if indices.max() > len(labels) and set(indices) <= row_of.keys():
        return np.array([row_of[index] for index in indices])
    return indices - 1


def _select_positions(
    layout: RawProbe, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Return the first usable position tables, and their index in ``layout.positions``."""
    min_row_count = rows.max(axis=0) + 1
    malformed = []
    for table_index, stored in enumerate(layout.positions):
        # A table of two or three optodes fits both ways, so the other table decides.
        width = 3 - table_index
        is_by_column = all(table.ndim == 2 and len(table) == width for table in stored) and any(
            table.shape[1] != width and count <= table.shape[1]
            for table, count in zip(stored, min_row_count, strict=True)
        )
        sources, detectors = (
            _orient_positions(table.T if is_by_column else table, count)
            for table, count in zip(stored, min_row_count, strict=True)
        )
        if sources is None or detectors is None:
            malformed += [stored] if stored[0].size or stored[1].size else []
        # Writers without a layout fill the tables with zeros or NaN.
        elif (np.abs(sources[rows[:, 0]] - detectors[rows[:, 1]]) > 0).any():
            if not malformed:
                return sources, detectors, table_index
            break
    if malformed:
        emit_warning(
            f"The position tables, shaped {malformed[0][0].shape} and {malformed[0][1].shape}, do "
            f"not fit {min_row_count[0]} sources and {min_row_count[1]} detectors. Positions were "
            "left out."
        )
    return np.empty((0, 3)), np.empty((0, 3)), None


def _orient_positions(stored: np.ndarray, min_row_count: int) -> np.ndarray | None:
    """Return rows of x, y and z from a table in either orientation, or from a single vector."""
    table = np.atleast_2d(stored.squeeze())
    for candidate in (table, table.T):
        if (
            candidate.ndim == 2
            and candidate.shape[1] in (2, 3)
            and min_row_count <= len(candidate) <= MAX_COLUMN_COUNT
        ):
            candidate = np.where(np.isfinite(candidate), candidate, np.nan)
            return np.pad(candidate, ((0, 0), (0, 3 - candidate.shape[1])))
    return None


def _fill_missing_positions(table: np.ndarray, count: int) -> np.ndarray:
    return table if len(table) else np.full((count, 3), np.nan)


def _orient_landmarks(table: np.ndarray, labels: list[str], width: int) -> np.ndarray:
    """Return a row for each landmark. With three or four, both orientations may be valid."""

    def is_valid(rows: np.ndarray) -> bool:
        if rows.shape[1] == width + 1:
            return bool(np.isin(rows[:, width], np.arange(len(labels) + 1)).all())
        return rows.shape == (len(labels), width)

    def compute_distortion(rows: np.ndarray) -> float:
        """Return the SD of the log ratio of the landmarks' distances to those on a template."""
        names = [dotkit.geometry.landmark_name(label) for label in labels]
        if rows.shape[1] > width:
            names = [["", *names][int(number)] for number in rows[:, width]]
        points = [
            (row[:width], np.array(TEMPLATE_LANDMARKS[name]))
            for name, row in zip(names, rows, strict=True)
            if name in TEMPLATE_LANDMARKS
        ]
        ratios = [
            np.linalg.norm(first[0] - second[0]) / np.linalg.norm(first[1] - second[1])
            for first, second in combinations(points, 2)
        ]
        return float(np.nan_to_num(np.log(ratios).std(), nan=np.inf)) if ratios else np.inf

    if is_valid(table) and is_valid(table.T):
        distortion = compute_distortion(table)
        is_by_column = distortion > max(_MAX_HEAD_DISTORTION, 2 * compute_distortion(table.T))
        return table.T if is_by_column else table
    return table.T if is_valid(table.T) or table.shape[1] not in (width, width + 1) else table


def _parse_landmarks(stored: np.ndarray, labels: list[str], width: int) -> dict[str, np.ndarray]:
    """Return positions by name, from rows of ``width`` coordinates and perhaps a label number."""
    table = np.atleast_2d(stored.squeeze())
    if not table.size or not any(labels):
        return {}
    if table.ndim == 2:
        table = _orient_landmarks(table, labels, width)
        table = np.insert(table, 2, 0.0, axis=1) if width == 2 <= table.shape[1] else table
    if table.ndim != 2 or table.shape[1] not in (3, 4):
        emit_warning(f"The landmarks, shaped {stored.shape}, are no positions and were left out.")
        return {}
    if table.shape[1] == 3 and len(table) != len(labels):
        emit_warning(
            f"There are {len(table)} landmarks for {len(labels)} labels, so they were left out."
        )
        return {}
    numbers = table[:, 3] if table.shape[1] == 4 else np.arange(1, len(table) + 1)
    is_valid = np.isin(numbers, np.arange(1, len(labels) + 1))
    # The number 0 marks a point without a name.
    if (is_out_of_range := ~is_valid & (numbers != 0)).any():
        emit_warning(
            f"Landmarks in row {format_list(np.flatnonzero(is_out_of_range) + 1)} point past the "
            f"{len(labels)} labels and were left out."
        )
    is_valid &= np.isfinite(table[:, :3]).all(axis=1)
    named_points = [
        (dotkit.geometry.landmark_name(labels[int(number) - 1]), tuple(xyz))
        for number, xyz in zip(numbers[is_valid], table[is_valid, :3], strict=True)
    ]
    position_counts = Counter(name for name, _ in set(named_points) if name)
    if duplicate_names := sorted(name for name, count in position_counts.items() if count > 1):
        emit_warning(
            f"The landmarks {format_list(duplicate_names)} have more than one position and were "
            "left out."
        )
    return {name: np.array(xyz) for name, xyz in named_points if position_counts[name] == 1}
