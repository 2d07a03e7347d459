"""Conversion to and from MNE-Python's Raw objects."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.fnirs.io.event_codes import convert_annotations_to_spans
from dotkit.fnirs.io.hitachi import convert_marks_to_events
from dotkit.fnirs.io.probe_builder import get_optode_numbers
from dotkit.fnirs.io.raw_structures import RawProbe, RawRun
from dotkit.fnirs.io.read_options import DataKind
from dotkit.fnirs.io.recording_builder import ReadOverrides, build_recording
from dotkit.fnirs.recording import Recording
from dotkit.fnirs.signals.filtering import get_filter_band
from dotkit.fnirs.signals.time_axis import find_gaps
from dotkit.geometry.coregistration.coordinate_systems import (
    FSAVERAGE_FIDUCIALS,
    compute_head_transform,
    get_transform_from_mni305,
)
from dotkit.geometry.probes.probe import Probe

if TYPE_CHECKING:
    from mne import Annotations
    from mne.io import BaseRaw

_KINDS = {
    "fnirs_cw_amplitude": "intensity",
    "fnirs_od": "optical_density",
    "hbo": "haemoglobin",
    "hbr": "haemoglobin",
}
_FIDUCIALS = {"NAS": "nasion", "LPA": "lpa", "RPA": "rpa"}
_CARDINAL_POINTS = {1: "LPA", 2: "NAS", 3: "RPA", 4: "INI"}
_BAD_PREFIXES = ("bad", "edge")
_UNKNOWN_FRAME, _HEAD_FRAME = 0, 4


def from_mne(
    raw: "BaseRaw",
    *,
    kind: DataKind | None = None,
    name: str = "MNE data",
    optical_density_base: str | float | None = None,
) -> Recording:
    """Convert an `mne.io.Raw` of intensity, optical density or haemoglobin.

    Parameters
    ----------
    raw
        Annotations that start with "BAD" or "EDGE" become ``bad_spans``, and the others events.
        Bad channels become ``excluded``, and channels of type "misc" and "stim" ``aux``.
    kind, optical_density_base
        As for `read`.
    name
        The recording's name in messages and reports.

    Returns
    -------
    Recording
        With the Raw's filter history. Time starts at 0.
    """
    overrides = ReadOverrides(kind, optical_density_base=optical_density_base)
    with np.errstate(all="ignore"):
        return build_recording(parse_mne_raw(raw), overrides, name)[0]


def parse_mne_raw(raw: "BaseRaw", wavelengths: tuple[float, ...] | None = None) -> RawRun:
    """Return a Raw's contents. ``wavelengths`` are those of successive sources in a BOXY file."""
    if not hasattr(raw, "annotations") or not hasattr(raw, "first_time"):
        raise InputError(f"raw must be an mne.io.Raw, got {type(raw).__name__}.")
    types = np.array(raw.get_channel_types())
    picks = np.flatnonzero(np.isin(types, list(_KINDS)))
    if not picks.size:
        raise InputError(
            f"The file has no fNIRS signal, only channels of type {format_list(set(types))}."
        )
    rows = [_parse_channel_name(raw.ch_names[k], types[k], wavelengths) for k in picks]
    columns = pd.DataFrame(rows).assign(unit="M")
    nm = np.unique(columns["nm"].dropna())
    columns["wavelength"] = np.searchsorted(nm, columns["nm"]) + 1

    locations = np.array([raw.info["chs"][k]["loc"] for k in picks])
    labels, positions = [], []
    for end, axes in (("source", slice(3, 6)), ("detector", slice(6, 9))):
        numbers, first, row = np.unique(columns[end], return_index=True, return_inverse=True)
        labels.append([f"{end[0].upper()}{number}" for number in numbers])
        positions.append(locations[first, axes])
        columns[end] = row + 1
    # For a file without landmarks, MNE supplies fsaverage's, which are in another frame.
    fiducial_positions = {
        _CARDINAL_POINTS[point["ident"]]: point["r"]
        for point in raw.info["dig"] or ()
        if point["kind"] == 1 and point["ident"] in _CARDINAL_POINTS
    }
    if raw.info["chs"][picks[0]]["coord_frame"] == _UNKNOWN_FRAME and all(
        np.allclose(1000 * fiducial_positions.get(name, np.nan), position, atol=0.01)
        for name, position in FSAVERAGE_FIDUCIALS.items()
    ):
        fiducial_positions = {}
    layout = RawProbe(nm, [(positions[0], positions[1])], "m", labels[0], labels[1])
    layout.landmarks, layout.landmark_labels = (
        np.reshape([*fiducial_positions.values()], (-1, 3)),
        list(fiducial_positions),
    )
    # Channel names hold the nominal wavelength, and some readers put the measured one in loc.
    columns["actual_wavelength"] = np.where(
        abs(locations[:, 9] - columns["nm"]) < 50, locations[:, 9], 0
    )
    channels = {
        raw.ch_names[k]: labels[0][s - 1] + labels[1][d - 1]
        for k, s, d in zip(picks, columns["source"], columns["detector"], strict=True)
    }
    events, spans = _convert_annotations(raw, channels)
    aux_indices = np.flatnonzero(np.isin(types, ["misc", "stim"]))
    return RawRun(
        raw.get_data(picks).T,
        raw.times,
        columns,
        layout,
        events,
        aux=[(raw.ch_names[k], raw.get_data([k])[0], raw.times) for k in aux_indices],
        excluded=tuple(channels[name] for name in raw.info["bads"] if name in channels),
        simulated=raw.info["description"] == "simulated",
        bad_spans=spans,
        band=(raw.info["highpass"], raw.info["lowpass"]),
        optical_density_base="conventional",
    )


def _convert_annotations(
    raw: "BaseRaw", channels: dict[str, str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events and the bad spans. ``channels`` maps MNE's channel names to dotkit's."""
    raw_annotations = raw.annotations
    table = pd.DataFrame(
        {"onset": raw_annotations.onset - raw.first_time, "duration": raw_annotations.duration}
    )
    table["trial_type"] = pd.Series(list(map(str, raw_annotations.description)), dtype=str)
    table["value"] = [float(extras.get("modulation", 1.0)) for extras in raw_annotations.extras]
    is_bad = table["trial_type"].str.lower().str.startswith(_BAD_PREFIXES).to_numpy(bool)
    span_channels = [
        sorted({channels[name] for name in names if name in channels}) if len(names) else [""]
        for names in raw_annotations.ch_names
    ]
    annotations = table.assign(channel=pd.Series(span_channels, dtype=object))[is_bad]
    spans = convert_annotations_to_spans(annotations.explode("channel").dropna(subset="channel"))
    events = table[~is_bad]
    if type(raw).__name__ == "RawNIRX":  # MNE's reader gives each trigger a duration of 1 s.
        events = events.assign(duration=events["duration"].replace(1.0, 0.0))
    if events.empty and "Mark" in raw.ch_names:  # Hitachi's reader leaves marks in a channel.
        events = convert_marks_to_events(raw.get_data(["Mark"])[0], raw.times, {}, "")
    return events, spans


def _parse_channel_name(
    name: str, mne_type: str, wavelengths: tuple[float, ...] | None
) -> dict[str, object]:
    if not (parts := re.fullmatch(r"S(\d+)_D(\d+) (\d+\.?\d*|hbo|hbr|DC)", name)):
        raise InputError(f'The channel {name!r} is not named as "S1_D1 760" or "S1_D1 hbo".')
    source, nm = int(parts[1]), float(parts[3]) if parts[3][0].isdigit() else np.nan
    if parts[3] == "DC":
        if not wavelengths:
            raise InputError(
                "A BOXY file does not say which sources have which wavelength. Pass those of one "
                "optode's successive sources as wavelengths= (--wavelength), such as (690, 830)."
            )
        optode, wavelength_index = divmod(source - 1, len(wavelengths))
        source, nm = optode + 1, wavelengths[wavelength_index]
    chromo = {"hbo": "HbO", "hbr": "HbR"}.get(mne_type, "")
    kind = _KINDS[mne_type]
    return {"source": source, "detector": int(parts[2]), "nm": nm, "kind": kind, "chromo": chromo}


def to_mne(recording: Recording) -> "BaseRaw":
    """Convert a recording to an `mne.io.RawArray`.

    Parameters
    ----------
    recording
        Of any kind but moments, without gaps in time.

    Returns
    -------
    mne.io.RawArray
        In m and mol/l, with time from 0 and the filter history in ``info``. Events and bad spans
        are annotations. Positions are in MNE's head frame, or in an unknown frame if the probe
        has no fiducials. Auxiliary traces are not carried over.
    """
    import mne

    data, probe = recording.data, recording.probe
    if recording.kind == "moments" or find_gaps(data.time.values).any():
        raise InputError(
            f"{recording.name}: a Raw cannot hold moments, or gaps in time. Use write_snirf, or "
            "resample the data."
        )
    is_haemoglobin = recording.kind == "haemoglobin"
    sources, detectors = get_optode_numbers(probe.sources), get_optode_numbers(probe.detectors)
    labels = data[data.dims[1]].values
    transform, fiducials = _compute_head_frame(probe)
    positions = {key: (transform @ np.r_[xyz, 1])[:3] / 1000 for key, xyz in probe.optodes.items()}
    if recording.separations is not None:
        emit_warning(
            "MNE takes distances from positions, so it will not use this recording's separations."
        )
    names, types, locations = [], [], []
    channel_names: dict[str, list[str]] = {"": []}
    for channel, source, detector in zip(
        data.channel.values, data.source.values, data.detector.values, strict=True
    ):
        ends = positions[source], positions[detector]
        for label in labels:
            suffix = label.lower() if is_haemoglobin else f"{label:.0f}"
            names.append(f"S{sources[source]}_D{detectors[detector]} {suffix}")
            channel_type = (
                "fnirs_od" if recording.kind == "optical_density" else "fnirs_cw_amplitude"
            )
            types.append(suffix if is_haemoglobin else channel_type)
            actual = probe.actual_wavelengths.get(channel, {}).get(label, label)
            locations.append(np.r_[sum(ends) / 2, *ends, np.nan if is_haemoglobin else actual])
            channel_names.setdefault(channel, []).append(names[-1])
    info = mne.create_info(names, recording.rate, types)
    info["bads"] = [name for key in recording.excluded for name in channel_names.get(key, ())]
    info["description"] = "simulated" if recording.simulated else None
    low_cutoff, high_cutoff = get_filter_band(data)
    with info._unlock():  # MNE has no setter for cutoffs, and set_montage needs every position.
        info["highpass"] = low_cutoff or 0.0
        info["lowpass"] = min(high_cutoff or np.inf, info["lowpass"])
        if fiducials:
            fiducial_positions = {_FIDUCIALS[name]: xyz / 1000 for name, xyz in fiducials.items()}
            info["dig"] = mne.channels.make_dig_montage(
                **fiducial_positions, coord_frame="head"
            ).dig
    for channel_info, location in zip(info["chs"], locations, strict=True):
        channel_info["loc"][:10] = location
        channel_info["coord_frame"] = _HEAD_FRAME if fiducials else _UNKNOWN_FRAME
    values = data.values.reshape(len(names), -1) * (1e-6 if is_haemoglobin else 1.0)
    raw = mne.io.RawArray(values, info, verbose="error")
    return raw.set_annotations(_build_annotations(recording, channel_names))


def _compute_head_frame(probe: Probe) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the transform to MNE's head frame and the fiducials there; none if it is unknown."""
    finite_names = [
        key for key in _FIDUCIALS if np.isfinite(probe.landmarks.get(key, np.nan)).all()
    ]
    fiducials = {name: probe.landmarks[name] for name in finite_names}
    report = probe.registration
    is_on_atlas = report is not None and report.attrs.get("coordinate_system") == "MNI305"
    from_mni305 = get_transform_from_mni305("MNI305" if is_on_atlas else probe.coordinate_system)
    # With fsaverage's own fiducials, MNE's trans="fsaverage" is the exact inverse.
    if from_mni305 is not None and (is_on_atlas or len(fiducials) < 3):
        fiducials = {
            name: (from_mni305 @ np.r_[xyz, 1])[:3] for name, xyz in FSAVERAGE_FIDUCIALS.items()
        }
    if len(fiducials) < 3:
        return np.eye(4), {}
    transform = compute_head_transform(fiducials)
    return transform, {name: (transform @ np.r_[xyz, 1])[:3] for name, xyz in fiducials.items()}


def _build_annotations(recording: Recording, channel_names: dict[str, list[str]]) -> "Annotations":
    import mne

    events, spans = recording.events, recording.bad_spans
    spans = spans[spans["channel"].isin(channel_names)]
    extras = [{} if value == 1 else {"modulation": value} for value in events["value"]]
    return mne.Annotations(
        np.r_[events["onset"], spans["onset"]] - recording.data.time.values[0],
        np.r_[events["duration"], spans["duration"]],
        [*events["trial_type"], *(f"BAD_{reason}" for reason in spans["reason"])],
        ch_names=[()] * len(events) + [tuple(channel_names[key]) for key in spans["channel"]],
        extras=extras + [{}] * len(spans),
    )
