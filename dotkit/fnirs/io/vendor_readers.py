"""Recognition of instruments' own formats, and ISS Imagent recordings through MNE-Python."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from dotkit.core.exceptions import FileFormatError, SizeLimitError
from dotkit.core.formatting import format_list
from dotkit.core.io.corruption import translate_corruption
from dotkit.core.validation import validate_element_count
from dotkit.fnirs.io.delimited_text import MAX_TEXT_BYTES
from dotkit.fnirs.io.event_codes import MIN_HELD_DURATION_S
from dotkit.fnirs.io.hitachi import read_hitachi
from dotkit.fnirs.io.mne_conversion import parse_mne_raw
from dotkit.fnirs.io.nirx import list_nirx_runs
from dotkit.fnirs.io.raw_structures import MAX_COLUMN_COUNT, RawRun, RunLoader

_HEADER_BYTES = 2**16
_BOXY_VERSIONS = ("0.40", "0.84")


def detect_vendor_format(path: Path) -> str | None:
    """Return "nirx", "hitachi" or "boxy" for a file or directory of that format, or else None."""
    if path.is_dir():
        return "nirx" if any(path.glob("*wl1")) else None
    if path.suffix.lower() in (".hdr", ".wl1", ".wl2"):
        return "nirx"
    with translate_corruption(), path.open("rb") as stream:
        start = stream.read(200).removeprefix(b"\xef\xbb\xbf")
    return "hitachi" if start.startswith(b"Header") else "boxy" if b"BOXY.EXE" in start else None


def list_vendor_runs(path: Path, vendor: str, wavelengths: tuple[float, ...]) -> list[RunLoader]:
    """Return a loader for each run in a file or directory of the format ``vendor``."""
    if vendor == "nirx":
        return list_nirx_runs(path, wavelengths)
    if vendor == "hitachi":
        return [partial(read_hitachi, path)]
    return [partial(_read_boxy, path, wavelengths)]


def _read_boxy(path: Path, wavelengths: tuple[float, ...]) -> RawRun:
    import mne

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SizeLimitError(
            "The file has over 4 GiB of text. Export it as SNIRF, or in shorter runs."
        )
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES).decode("latin-1")
    version = re.search(r"BOXY\.EXE.*?(\d*\.\d+)\s*$", header, re.M)
    if version and version[1] not in _BOXY_VERSIONS:
        raise FileFormatError(
            f"This BOXY version is unsupported: it must be one of {format_list(_BOXY_VERSIONS)}, "
            f"got {version[1]}. Export the recording as SNIRF."
        )
    # MNE makes a record for every channel that the header declares.
    counts = re.findall(r"(\d+)\s+(?:Detector|External MUX) Channels", header)
    validate_element_count(float(np.prod(np.array(counts, float))), "The header", MAX_COLUMN_COUNT)
    with translate_corruption():
        raw = mne.io.read_raw_boxy(path, verbose="error")
    validate_element_count(len(raw.ch_names) * float(raw.n_times), "The file")
    with translate_corruption():
        raw.load_data(verbose="error")
    contents = parse_mne_raw(raw, wavelengths)
    durations = contents.events["duration"]
    contents.events["duration"] = durations.where(durations >= MIN_HELD_DURATION_S, 0.0)
    return contents
