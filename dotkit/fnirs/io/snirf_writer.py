"""Writer for the Shared Near Infrared Spectroscopy Format (SNIRF) 1.1."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import h5py
import numpy as np

from dotkit.core.io.atomic_write import PathLike, stage_file
from dotkit.core.io.hdf5_output import open_hdf5_output
from dotkit.fnirs.io.snirf_metadata import DOTKIT_TAG, build_dotkit_tag
from dotkit.fnirs.io.snirf_reader import MODULATION_LABEL
from dotkit.fnirs.recording import Recording

_DATA_TYPES = {"intensity": 1, "moments": 301, "optical_density": 99999, "haemoglobin": 99999}
_TIME_CHUNK_SIZE = 2048
# The specification suggests these spellings, and MNE-Python does not recognise "NAS".
_LANDMARK_LABELS = {"NAS": "Nasion", "INI": "Inion"}


def write_snirf(
    recording: Recording, path: PathLike, *, subject: str = "unknown", overwrite: bool = False
) -> None:
    """Write a recording of any kind, with its probe, events and auxiliary traces.

    `read` restores everything else too: bad spans, excluded and dropped channels, separations
    and the filter history. Spans of all channels are "BAD_*" stimuli, as MNE-Python expects.

    Parameters
    ----------
    recording
        The recording to write.
    path
        Output file. It is written atomically.
    subject
        The file's SubjectID. No date or other personal detail is written.
    overwrite
        Whether an existing file may be replaced.
    """
    data = recording.data
    tags = {"SubjectID": subject, "MeasurementDate": "unknown", "MeasurementTime": "unknown"}
    tags |= {"LengthUnit": "mm", "TimeUnit": "s", "FrequencyUnit": "Hz"}
    tags |= {DOTKIT_TAG: build_dotkit_tag(recording)}
    tree: dict[str, Any] = {
        "metaDataTags": tags | ({"Simulated": "yes"} if recording.simulated else {}),
        "probe": _build_probe_group(recording),
        "data1": {"time": data.time.values.astype(float), **_build_measurement_lists(recording)},
    }
    for number, stimulus in enumerate(_build_stimuli(recording), 1):
        tree[f"stim{number}"] = stimulus
    for number, (name, trace) in enumerate(recording.aux.items(), 1):
        values, time = trace.values.astype(float)[:, None], trace.time.values.astype(float)
        tree[f"aux{number}"] = {"name": name, "dataTimeSeries": values, "time": time}
    with (
        stage_file(path, overwrite=overwrite) as temporary_path,
        open_hdf5_output(temporary_path) as stream,
        h5py.File(stream, "w") as file,
    ):
        _write_tree(file, {"formatVersion": "1.1", "nirs": tree})
        series = data.values.reshape(-1, data.sizes["time"])
        stored = file.create_dataset("nirs/data1/dataTimeSeries", series.shape[::-1], float)
        for start in range(0, len(stored), _TIME_CHUNK_SIZE):
            chunk = slice(start, start + _TIME_CHUNK_SIZE)
            stored[chunk] = series[:, chunk].T


def _build_stimuli(recording: Recording) -> list[dict[str, Any]]:
    columns, labels = ["onset", "duration", "value"], {}
    if (recording.events["value"] != 1).any():
        # Writers use the third column in many ways, so a labelled copy says what it is here.
        columns.append("value")
        names = ["Onset", "Duration", "Amplitude", MODULATION_LABEL]
        labels["dataLabels"] = np.array(names, h5py.string_dtype())
    stimuli = [
        {"name": name, "data": events[columns].to_numpy(), **labels}
        for name, events in recording.events.groupby("trial_type")
    ]
    spans = recording.bad_spans[recording.bad_spans["channel"] == ""].assign(value=1.0)
    return stimuli + [
        {"name": f"BAD_{reason}", "data": group[columns[:3]].to_numpy()}
        for reason, group in spans.groupby("reason")
    ]


def _get_wavelengths(recording: Recording) -> list[float]:
    if "wavelength" in recording.data.dims:
        return recording.data.wavelength.values.tolist()
    return list(recording.probe.wavelengths)


def _build_probe_group(recording: Recording) -> dict[str, Any]:
    probe = recording.probe
    tree: dict[str, Any] = {"wavelengths": np.array(_get_wavelengths(recording), float)}
    for kind in ("source", "detector", "landmark"):
        if points := getattr(probe, f"{kind}s"):
            tree[f"{kind}Pos3D"] = np.array(list(points.values()))
            tree[f"{kind}Labels"] = np.array(list(points), h5py.string_dtype())
    if probe.coordinate_system:
        tree["coordinateSystem"] = probe.coordinate_system
    if probe.landmarks:
        labels = [_LANDMARK_LABELS.get(name, name) for name in probe.landmarks]
        tree["landmarkLabels"] = np.array(labels, h5py.string_dtype())
        numbers = np.arange(1, len(probe.landmarks) + 1)
        tree["landmarkPos3D"] = np.column_stack([tree["landmarkPos3D"], numbers])
    if recording.kind == "moments":
        tree["momentOrders"] = recording.data.moment.values.astype(float)
    return tree


def _build_measurement_lists(recording: Recording) -> dict[str, Any]:
    data, kind = recording.data, recording.kind
    sources, detectors = (
        {name: np.int32(number) for number, name in enumerate(points, 1)}
        for points in (recording.probe.sources, recording.probe.detectors)
    )
    pairs = zip(data.source.values, data.detector.values, strict=True)
    columns = product(pairs, range(data.shape[1]), range(data.sizes.get("moment", 1)))
    wavelengths, actual_wavelengths = (
        _get_wavelengths(recording),
        recording.probe.actual_wavelengths,
    )
    lists = {}
    for number, ((source, detector), label_index, moment) in enumerate(columns, 1):
        fields: dict[str, Any] = {
            "sourceIndex": sources[source],
            "detectorIndex": detectors[detector],
            "wavelengthIndex": np.int32(label_index + 1),
            "dataType": np.int32(_DATA_TYPES[kind]),
            "dataTypeIndex": np.int32(moment + 1),
        }
        if kind != "haemoglobin" and (measured := actual_wavelengths.get(source + detector)):
            fields["wavelengthActual"] = measured.get(
                wavelengths[label_index], wavelengths[label_index]
            )
        if kind == "haemoglobin":
            fields |= {"dataTypeLabel": str(data.chromo.values[label_index]), "dataUnit": "uM"}
        elif kind == "optical_density":
            fields["dataTypeLabel"] = "dOD"
        lists[f"measurementList{number}"] = fields
    return lists


def _write_tree(group: h5py.Group, tree: Mapping[str, Any]) -> None:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            _write_tree(group.create_group(name), value)
        else:
            group[name] = str(value) if isinstance(value, str) else value
