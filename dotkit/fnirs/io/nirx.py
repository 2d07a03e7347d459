"""NIRx recordings, as NIRStar and Aurora save them: a header and a file for each wavelength."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.io.bids import read_sidecar
from dotkit.core.io.matlab import read_variables
from dotkit.core.io.text import read_text
from dotkit.fnirs.bad_spans import convert_mask_to_spans
from dotkit.fnirs.io.delimited_text import MAX_TEXT_BYTES, parse_numbers, parse_positive_numbers
from dotkit.fnirs.io.nirx_template import TEMPLATE_LANDMARKS
from dotkit.fnirs.io.raw_structures import RawProbe, RawRun, RunLoader
from dotkit.geometry.head_model.landmarks import landmark_name

_HEADER_FIELD = re.compile(r'^([^=\n\[]+)=[ \t]*("#.*?#"|\n[\d\-, \n]+$|[^\n]*)', re.M | re.S)
_AURORA_LED_WAVELENGTHS = (760.0, 850.0)
_TEMPLATE_CIRCUMFERENCE_MM = 610.0
_TEMPLATE_TOLERANCE_MM = 2.0

Pair = tuple[int, int]


def list_nirx_runs(path: Path, wavelengths: tuple[float, ...]) -> list[RunLoader]:
    """Return the recordings in a directory, or the one to which the file ``path`` belongs."""
    directory = path if path.is_dir() else path.parent
    stems = sorted(file.stem for file in directory.glob("*.wl1") if file.name[0] != ".")
    if not stems:
        raise FileFormatError(
            "A NIRx recording is a whole directory, and this one has no .wl1 file. Keep its "
            "files together."
        )
    if not path.is_dir():
        stems = [stem for stem in stems if stem == path.stem.removesuffix("_config")] or stems
    return [partial(_read_run, directory, stem, len(stems) == 1, wavelengths) for stem in stems]


def _read_run(
    directory: Path, stem: str, is_only_run: bool, wavelengths: tuple[float, ...]
) -> RawRun:
    def find_files(ending: str) -> list[Path]:
        paths = sorted(path for path in directory.glob(f"*{ending}") if path.name[0] != ".")
        run_paths = [path for path in paths if path.name.startswith((f"{stem}.", f"{stem}_"))]
        return run_paths or (paths if is_only_run or "probeInfo" in ending else [])

    if not (header_paths := find_files(".hdr")):
        raise FileFormatError(f"The NIRx header {stem}.hdr is missing. Keep the files together.")
    header = {
        name.strip().casefold(): value.strip().strip('"#').strip()
        for name, value in _HEADER_FIELD.findall(read_text(header_paths[0]))
    }
    rate_text = header.get("samplingrate") or header.get("sampling rate")
    if not rate_text or not header.keys() & {"s-d-key", "channel indices"}:
        version = header.get("nirstar") or header.get("version") or "unknown"
        raise FileFormatError(
            f"This NIRx version ({version}) is unsupported: its header has no sampling rate or no "
            "list of channels. Export the recording as SNIRF."
        )
    rate = parse_positive_numbers(rate_text.replace(",", "."), "sampling rate")[0]
    nominal = wavelengths or _get_wavelengths(header, find_files("config.json"))
    montage = _read_montage([*find_files("probeInfo.json"), *find_files("probeInfo.mat")])
    column_indices, used_pairs = _parse_channels(header, montage)

    blocks, saturation_masks = [], []
    for number in range(1, len(nominal) + 1):
        block = _read_samples(directory / f"{stem}.wl{number}", column_indices, used_pairs)
        saturation_masks.append(np.isnan(block))
        # NIRStar replaces saturated samples with NaN, and keeps the measured ones beside them.
        if (unflagged_path := directory / f"{stem}.nosatflags_wl{number}").is_file():
            block = _read_samples(unflagged_path, column_indices, used_pairs)
        blocks.append(block)
    lengths = [len(block) for block in (*blocks, *saturation_masks)]
    if np.ptp(lengths) > 1:
        raise FileFormatError(
            f"The .wl files must have the same number of samples, got {format_list(set(lengths))}. "
            "One is truncated or corrupt; copy the directory again."
        )
    time = np.arange(min(lengths)) / rate
    is_saturated = np.logical_or.reduce([mask[: len(time)] for mask in saturation_masks])
    columns = pd.DataFrame(
        [(*pair, index + 1) for index in range(len(nominal)) for pair in used_pairs],
        columns=["source", "detector", "wavelength"],
    )
    channels = [f"S{source}D{detector}" for source, detector in used_pairs]
    return RawRun(
        np.hstack([block[: len(time)] for block in blocks]),
        time,
        columns.assign(kind="intensity"),
        _build_layout(np.array(nominal), montage, used_pairs, directory / "digpts.txt"),
        _read_triggers(find_files(".tri"), find_files(".evt"), header, rate),
        bad_spans=convert_mask_to_spans(is_saturated.T, channels, time, "saturated"),
    )


def _get_wavelengths(header: Mapping[str, str], config_paths: list[Path]) -> tuple[float, ...]:
    if "wavelengths" in header:
        return tuple(parse_positive_numbers(header["wavelengths"], "Wavelengths"))
    if config_paths and read_sidecar(config_paths[0]).get("use_lasers"):
        raise FileFormatError(
            "This recording used lasers, whose wavelengths its header does not state. Pass those "
            "of the .wl files as wavelengths=, or read the directory's SNIRF file."
        )
    return _AURORA_LED_WAVELENGTHS


def _read_montage(paths: list[Path]) -> dict[str, Any]:
    """Return probeInfo's fields, with ``sources``, ``detectors`` (in mm) and ``pairs``."""
    if not paths:
        emit_warning("The NIRx directory has no probeInfo file, so the optodes have no positions.")
        return {"sources": np.empty((0, 3)), "detectors": np.empty((0, 3)), "pairs": []}
    path = paths[0]
    if path.suffix == ".json":
        info, scale = read_sidecar(path).get("probeinfo"), 1.0
    else:
        info, scale = read_variables(path, ["probeInfo"]).get("probeInfo"), 10.0
    probes = info.get("probes") if isinstance(info, Mapping) else None
    if not isinstance(info, Mapping) or not isinstance(probes, Mapping):
        raise FileFormatError(f"{path.name} must have the field probeInfo.probes. Export it again.")
    scale = {"mm": 1.0, "cm": 10.0, "m": 1000.0}.get(str(info.get("length_unit")), scale)

    def get_rows(name: str, width: int) -> np.ndarray:
        try:
            return np.array(probes.get(name, ()), float).reshape(-1, width)
        except (TypeError, ValueError) as error:
            raise FileFormatError(
                f"{path.name}: {name} must be rows of {width} numbers."
            ) from error

    return {
        **info,
        **probes,
        "sources": scale * get_rows("coords_s3", 3),
        "detectors": scale * get_rows("coords_d3", 3),
        "pairs": list(map(tuple, get_rows("index_c", 2).astype(int).tolist())),
    }


def _parse_channels(
    header: Mapping[str, str], montage: Mapping[str, Any]
) -> tuple[dict[Pair, int], list[Pair]]:
    """Return the column of each stored pair, and the pairs that are channels of the montage."""
    if "channel indices" in header:
        entries = re.findall(r"(\d+)-(\d+)", header["channel indices"])
        column_indices = {(int(s) + 1, int(d) + 1): k for k, (s, d) in enumerate(entries)}
        used_pairs = list(column_indices)
    else:
        entries = re.findall(r"(\d+)-(\d+):(\d+)", header["s-d-key"])
        column_indices = {(int(s), int(d)): int(k) - 1 for s, d, k in entries}
        masked_pairs = {
            (source, detector)
            for source, row in enumerate(header.get("s-d-mask", "").splitlines(), 1)
            for detector, flag in enumerate(row.split(), 1)
            if flag == "1"
        }
        selected_pairs = masked_pairs or set(montage["pairs"]) or column_indices
        used_pairs = [pair for pair in column_indices if pair in selected_pairs]
    if not used_pairs:
        raise FileFormatError("The NIRx header lists no channel. Export the recording as SNIRF.")
    return column_indices, used_pairs


def _read_samples(path: Path, column_indices: Mapping[Pair, int], pairs: list[Pair]) -> np.ndarray:
    if not path.is_file():
        raise FileFormatError(f"The NIRx file {path.name} is missing. Keep the files together.")
    text = read_text(path, MAX_TEXT_BYTES)
    # A recording that was interrupted can end within a row.
    if not text.endswith("\n") and "\n" in text:
        complete_text, last_row = text.rsplit("\n", 1)
        if len(last_row.split()) < len(text[: text.index("\n")].split()):
            text = complete_text
    values = parse_numbers(text, path.name, sep=r"\s+").to_numpy()
    if values.shape[1] == max(column_indices.values()) + 1:
        return values[:, [column_indices[pair] for pair in pairs]]
    if values.shape[1] != len(pairs):
        raise FileFormatError(
            f"{path.name} must have the {len(column_indices)} columns that the header lists, got "
            f"{values.shape[1]}. Check that both belong to the same recording."
        )
    return values


def _build_layout(
    wavelengths: np.ndarray, montage: Mapping[str, Any], pairs: list[Pair], digitiser_path: Path
) -> RawProbe:
    sources, detectors = montage["sources"], montage["detectors"]
    labelled_optodes = {
        landmark_name(label): position
        for key, positions in (("labels_s", sources), ("labels_d", detectors))
        for label, position in zip(
            np.atleast_1d(np.asarray(montage.get(key, ()), object)), positions, strict=False
        )
        if isinstance(label, str) and label
    }
    fiducials = _read_fiducials(digitiser_path)
    is_on_template = (
        len(sources) > 0
        and str(montage.get("headmodel", "ICBM152")) == "ICBM152"
        and montage.get("head_circumference") in (None, _TEMPLATE_CIRCUMFERENCE_MM)
        and all(
            np.linalg.norm(position - TEMPLATE_LANDMARKS[name]) < _TEMPLATE_TOLERANCE_MM
            for name, position in (labelled_optodes | fiducials).items()
            if name in TEMPLATE_LANDMARKS
        )
    )
    landmarks = TEMPLATE_LANDMARKS if is_on_template else labelled_optodes | fiducials
    return RawProbe(
        wavelengths,
        [(sources, _match_detectors(detectors, montage["pairs"], pairs))],
        "mm",
        landmarks=np.reshape(list(landmarks.values()), (-1, 3)),
        landmark_labels=list(landmarks),
    )


def _read_fiducials(path: Path) -> dict[str, np.ndarray]:
    """Return the nasion, inion, ears and Cz of a digpts.txt file, in mm."""
    number = r"[ \t]+([-+]?\d+\.?\d*(?:[eE][-+]?\d+)?)"
    rows = re.findall(rf"^(\w+):{number * 3}", read_text(path), re.M) if path.is_file() else []
    points = {landmark_name(name): np.array(xyz, float) for name, *xyz in rows}
    return {name: xyz for name, xyz in points.items() if name in TEMPLATE_LANDMARKS}


def _match_detectors(
    positions: np.ndarray, montage_pairs: list[Pair], measured_pairs: list[Pair]
) -> np.ndarray:
    """Return the detectors' positions in the header's numbering.

    Aurora numbers short-distance detectors by their wiring, and probeInfo by their source.
    """
    if not len(positions):
        return positions
    use_counts = Counter(detector for _, detector in measured_pairs)
    matched = np.full((max(len(positions), *use_counts), 3), np.nan)
    matched[: len(positions)] = positions
    unmatched_pairs = set(montage_pairs) - set(measured_pairs)
    for source, detector in set(measured_pairs) - set(montage_pairs):
        candidates = [d for s, d in unmatched_pairs if s == source and 0 < d <= len(positions)]
        if use_counts[detector] == 1 and len(candidates) == 1:
            matched[detector - 1] = positions[candidates[0] - 1]
    return matched


def _read_triggers(
    aurora_paths: list[Path], nirstar_paths: list[Path], header: Mapping[str, str], rate: float
) -> pd.DataFrame:
    """Return the triggers, for which NIRx stores no durations."""
    frames_and_codes: list[tuple[str, str | int]] = []
    for path in aurora_paths:
        for line in filter(str.strip, read_text(path).splitlines()):
            # A clock time and the frame come first. From 2021.9.6 the code follows an LSL time.
            fields = re.findall(r"\d+", line)
            if len(fields) not in (9, 12):
                raise FileFormatError(
                    f"This version of {path.name} is unsupported: a line must be a time, a frame "
                    f"and a code, got {line[:60]!r}. Read the directory's SNIRF file."
                )
            frames_and_codes.append((fields[7], fields[8 if len(fields) == 9 else 10]))
    for path in nirstar_paths:
        for frame, bits in re.findall(r"^(\d+)((?:[ \t]+[01])+)", read_text(path), re.M):
            frames_and_codes.append((frame, int("".join(bits.split())[::-1], 2)))
    if not frames_and_codes:
        rows = re.findall(r"^\S+[ \t]+(\d+)[ \t]+(\d+)", header.get("events", ""), re.M)
        frames_and_codes = [(frame, code) for code, frame in rows]
    return pd.DataFrame(
        [(int(frame) / rate, 0.0, str(int(code))) for frame, code in frames_and_codes],
        columns=["onset", "duration", "trial_type"],
    )
