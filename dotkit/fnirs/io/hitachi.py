"""Hitachi ETG measurement exports (*_MES_Probe*.csv)."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.io.text import read_text
from dotkit.fnirs.bad_spans import convert_mask_to_spans
from dotkit.fnirs.io.delimited_text import MAX_TEXT_BYTES, parse_numbers, parse_positive_numbers
from dotkit.fnirs.io.raw_structures import RawProbe, RawRun

_HOLDER_SHAPES = {"3x3": (3, 3), "3x5": (3, 5), "4x4": (4, 4), "3x11": (3, 11)}
_SPAN_REASONS = {"BodyMovement": "body movement", "RemovalMark": "removal mark"}
_LIGHT_COLUMN = re.compile(r"CH\d+\((\d+\.?\d*)\)")


def read_hitachi(path: Path) -> RawRun:
    """Return the file's one run.

    The filters under "Analyze Information" apply to the haemoglobin export only, not to this one.
    """
    text = read_text(path, MAX_TEXT_BYTES)
    separator = ";" if text.startswith("Header;") else ","
    if not (data_start := re.search(r"^Data[,;]*\n(.*)\n", text, re.M)):
        raise FileFormatError("The Hitachi file has no Data section: it is truncated or corrupt.")
    rows = [line.rstrip(",; ").split(separator) for line in text[: data_start.start()].split("\n")]
    header = {row[0]: row[1:] for row in rows}
    names = [name.strip() for name in data_start[1].rstrip(",; ").split(separator)]
    matches = {k: match for k, name in enumerate(names) if (match := _LIGHT_COLUMN.fullmatch(name))}
    if not matches or header.get("AnalyzeMode", ["Continuous"]) != ["Continuous"]:
        raise FileFormatError(
            "This Hitachi export is unsupported: it must hold continuous light intensities, in "
            f"columns such as CH1(703.0), got {format_list(names)}. Use the *_MES_Probe*.csv file."
        )
    nominal = np.array(parse_positive_numbers(" ".join(header.get("Wave[nm]", ())), "Wave[nm]"))
    period_text = " ".join(header.get("Sampling Period[s]", ())).replace(",", ".")
    period = parse_positive_numbers(period_text, "Sampling Period[s]")[0]
    pairs = _list_pairs("".join(header.get("Mode", ())), len(matches) / len(nominal))
    flag_indices = {name: names.index(name) for name in ("Mark", *_SPAN_REASONS) if name in names}
    table = parse_numbers(
        text[data_start.end() :],
        "The Data section",
        sep=separator,
        usecols=[*matches, *flag_indices.values()],
    ).dropna(how="all")
    flags = {name: table[index].fillna(0).to_numpy() for name, index in flag_indices.items()}
    time = np.arange(len(table)) / (1 / period)

    columns = pd.DataFrame(np.repeat(pairs, len(nominal), axis=0), columns=["source", "detector"])
    actual = np.array([float(match[1]) for match in matches.values()])
    columns["wavelength"] = np.abs(actual[:, None] - nominal).argmin(axis=1) + 1
    exceptions = zip(pairs, header.get("Exception Ch", ()), strict=False)
    spans = [
        convert_mask_to_spans(flags[name][None] != 0, [""], time, reason)
        for name, reason in _SPAN_REASONS.items()
        if name in flags
    ]
    # The line after "Stim Time[s]" has a letter and a duration for each mark: A is mark 1.
    letters = re.findall(r"\b([A-J])[,;](\d+\.?\d*)", ",".join(["A", *header.get("A", ())]))
    stimulus_times = {float(ord(letter) - ord("A") + 1): float(value) for letter, value in letters}
    stimulus_type = "".join(header.get("StimType", ())).strip().upper()
    marks = flags.get("Mark", np.zeros(len(time)))
    return RawRun(
        table[list(matches)].to_numpy(),
        time,
        columns.assign(kind="intensity", actual_wavelength=actual),
        RawProbe(nominal, []),
        convert_marks_to_events(marks, time, stimulus_times, stimulus_type),
        excluded=tuple(f"S{s}D{d}" for (s, d), flag in exceptions if flag.strip() == "1"),
        bad_spans=pd.concat(spans) if spans else pd.DataFrame(),
    )


def _list_pairs(mode: str, channel_count: float) -> list[tuple[int, int]]:
    """Return each channel's source and detector, numbered along the rows of the chequerboard."""
    if mode not in _HOLDER_SHAPES:
        raise FileFormatError(
            "This Hitachi holder is unsupported: Mode must be one of "
            f"{format_list(_HOLDER_SHAPES)}, got {mode!r}. Export the recording as SNIRF."
        )
    row_count, column_count = _HOLDER_SHAPES[mode]
    neighbours = []
    for row in range(row_count):
        neighbours += [((row, column), (row, column + 1)) for column in range(column_count - 1)]
        if row + 1 < row_count:
            neighbours += [((row, column), (row + 1, column)) for column in range(column_count)]
    pairs = []
    for first, second in neighbours:
        ends = (second, first) if sum(first) % 2 else (first, second)
        source, detector = ((row * column_count + column) // 2 + 1 for row, column in ends)
        pairs.append((source, detector))
    if mode == "3x3" and channel_count == 2 * len(pairs):  # Both holders are in one file.
        pairs += [(source + 5, detector + 4) for source, detector in pairs]
    if channel_count != len(pairs):
        raise FileFormatError(
            f"A {mode} holder must have {len(pairs)} channels, got {channel_count:g}."
        )
    return pairs


def convert_marks_to_events(
    marks: np.ndarray,
    time: np.ndarray,
    stimulus_times: Mapping[float, float],
    stimulus_type: str,
) -> pd.DataFrame:
    """Return the events of a Mark column.

    Parameters
    ----------
    stimulus_times
        The header's duration in s for each code. It applies to marks that have no end mark.
    stimulus_type
        The header's StimType, or "". With "STIM", one code marks both the start and the end of a
        block; with "EVENT", each mark is an onset.
    """
    indices = np.flatnonzero((marks != 0) & (np.diff(marks, prepend=0) != 0))
    codes, onsets = marks[indices].tolist(), time[indices]
    end_of = _pair_marks(codes, onsets, stimulus_times) if stimulus_type != "EVENT" else {}
    if end_of and not stimulus_type:
        emit_warning(
            "There is no StimType to say what the marks are. They come in pairs, so each pair was "
            "read as the start and the end of a block. If all are onsets, give the events yourself."
        )
    rows = []
    for index in sorted(set(range(len(codes))) - set(end_of.values())):
        duration = stimulus_times.get(codes[index], 0.0)
        if index in end_of:
            duration = round(onsets[end_of[index]] - onsets[index], 9)
        rows.append((onsets[index], duration, f"{codes[index]:g}"))
    return pd.DataFrame(rows, columns=["onset", "duration", "trial_type"])


def _pair_marks(
    codes: list[float], onsets: np.ndarray, stimulus_times: Mapping[float, float]
) -> dict[int, int]:
    """Return the index of the end mark of each start mark that has one."""

    def pair_marks(require_stimulus_time: bool) -> dict[int, int]:
        end_of: dict[int, int] = {}
        open_marks: dict[float, int] = {}
        for index, code in enumerate(codes):
            start = open_marks.pop(code, None)
            expected = stimulus_times.get(code, np.nan)
            if start is None or (
                require_stimulus_time
                and not abs(onsets[index] - onsets[start] - expected) <= max(1, 0.1 * expected)
            ):
                open_marks[code] = index
            else:
                end_of[start] = index
        return end_of

    end_of, counts = pair_marks(require_stimulus_time=False), Counter(codes)
    is_interleaved = any(
        a < c < b < d for (a, b), (c, d) in combinations(sorted(end_of.items()), 2)
    )
    if not is_interleaved and all(count % 2 == 0 or count == 1 for count in counts.values()):
        return end_of
    # A mark is missing, so only the header's times, or equal lengths, tell starts from ends.
    if timed_end_of := pair_marks(require_stimulus_time=True):
        end_of = timed_end_of
    else:
        lengths = pd.Series([onsets[end] - onsets[start] for start, end in end_of.items()])
        ranges = lengths.groupby([codes[start] for start in end_of]).agg(np.ptp)
        if is_interleaved or (ranges > 1).any() or np.ptp(np.diff(onsets)) <= 1:
            end_of = {}
    unpaired = sorted(set(range(len(codes))) - {*end_of, *end_of.values()})
    emit_warning(
        f"The marks at {format_list(f'{onsets[index]:g}' for index in unpaired)} s do not pair "
        "into blocks, and were read as onsets. If some of them end a block, give the events "
        "yourself."
    )
    return end_of
