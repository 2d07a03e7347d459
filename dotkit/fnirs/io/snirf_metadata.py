"""What a SNIRF file's metadata tells about its writer and about earlier processing."""

import json
import re
from typing import Any

import h5py
import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, emit_warning
from dotkit.core.io.hdf5 import get_member, list_members, read_string
from dotkit.fnirs.bad_spans import build_span_table
from dotkit.fnirs.io.raw_structures import RawRun
from dotkit.fnirs.recording import Recording

# A JSON object with what a Recording holds and SNIRF has no field for.
DOTKIT_TAG = "DotkitRecording"
# What each writer stores as the duration of a trigger that has none.
DEFAULT_DURATIONS_S = {"homer": (5, 10), "artinis": (5, 10), "nirx": (10,), "mne": (5,)}
_FORMAT_1_TAGS = {
    "MeasurementDate": "unknown",
    "MeasurementTime": "unknown",
    "LengthUnit": "mm",
    "TimeUnit": "s",
    "FrequencyUnit": "Hz",
}
_READ_TAGS = (
    *_FORMAT_1_TAGS,
    *("AppName", "ChannelMask", "ManufacturerName", "PreProcessing CC", "Simulated", DOTKIT_TAG),
)


def read_tags(entry: h5py.Group) -> dict[str, str]:
    """Return every tag's name, with the text of those that dotkit uses."""
    group = get_member(entry, "metaDataTags")
    if not isinstance(group, h5py.Group):
        return {}
    return {
        name: read_string(group, name) if name in _READ_TAGS else "" for name in list_members(group)
    }


def identify_writer(tags: dict[str, str], probe_members: list[str]) -> str:
    """Return "dotkit", "dotkit 0.1", "homer", "mne", "artinis", "nirx", or "" if it is unknown."""
    if DOTKIT_TAG in tags:
        return "dotkit"
    if (
        _FORMAT_1_TAGS.items() <= tags.items()
        and tags.keys() - {"Simulated"} == {*_FORMAT_1_TAGS, "SubjectID"}
        and "sourceLabels" in probe_members
        and "sourcePos2D" not in probe_members
    ):
        return "dotkit 0.1"
    if "MNE_coordFrame" in tags:
        return "mne"
    if "artinis" in tags.get("ManufacturerName", "").casefold():
        return "artinis"
    # Converters that use Homer3's classes name no application, but write its placeholders.
    has_placeholders = "timeDelays" in probe_members and "correlationTimeDelays" in probe_members
    if has_placeholders or "homer" in tags.get("AppName", "").casefold():
        return "homer"
    return "nirx" if "nirx" in tags.get("ManufacturerName", "").casefold() else ""


def build_dotkit_tag(recording: Recording) -> str:
    """Return the text of `DOTKIT_TAG`. Spans of all channels are stimulus groups instead."""
    separations = recording.separations
    if separations is not None and not np.isscalar(separations):
        separations = recording.distances.to_series().to_dict()
    spans = recording.bad_spans
    fields = {
        "kind": recording.kind,
        "attrs": {
            str(name): value
            for name, value in recording.data.attrs.items()
            if isinstance(value, str | int | float | np.number | list | dict)
        },
        "excluded": list(recording.excluded),
        "separations": separations,
        "dropped": recording.dropped[["channel", "reason"]].to_dict("list"),
        "bad_spans": spans[spans["channel"] != ""].to_dict("list"),
    }
    return json.dumps(fields, default=lambda value: value.item())


def apply_tags(contents: RawRun, tags: dict[str, str]) -> None:
    """Add the bad channels, bad spans and processing history of dotkit's and Satori's tags."""
    contents.simulated = tags.get("Simulated") == "yes"
    if DOTKIT_TAG in tags:
        _apply_dotkit_tag(contents, tags[DOTKIT_TAG])
    pair_indices = contents.columns.groupby(["source", "detector"], sort=False).ngroup()
    if len(flags := tags.get("ChannelMask", "").split(",")) == pair_indices.nunique():
        masked_indices = [index for index, flag in enumerate(flags) if flag.strip() == "0"]
        contents.columns["is_bad"] = pair_indices.isin(masked_indices)
    if "haemoglobin" in set(contents.columns["kind"]):
        _apply_satori_steps(contents, tags.get("PreProcessing CC", ""))


def _apply_dotkit_tag(contents: RawRun, tag: str) -> None:
    try:
        fields: dict[str, Any] = json.loads(tag)
        excluded, attrs = tuple(map(str, fields["excluded"])), dict(fields["attrs"])
        dropped, spans = pd.DataFrame(fields["dropped"], dtype=str), fields["bad_spans"]
        kind, separations = fields["kind"], fields["separations"]
    except (KeyError, TypeError, ValueError) as error:
        raise FileFormatError(f"The tag {DOTKIT_TAG} is truncated or corrupt ({error}).") from error
    contents.excluded, contents.separations, contents.dropped = excluded, separations, dropped
    contents.bad_spans = build_span_table(spans)
    if (contents.columns["kind"] == kind).all():
        contents.attrs = attrs
        contents.optical_density_base = "e"


def _apply_satori_steps(contents: RawRun, steps: str) -> None:
    """Satori lists its steps as in "_TDDRHF_TLPBW0p1s_THPBW0p01s_ZNORM", with cutoffs in Hz."""
    cutoffs = {
        side: float(f"{integer_part}.{fraction}")
        for side, integer_part, fraction in re.findall(r"_T([HL])PBW(\d+)p?(\d*)", steps)
    }
    contents.band = cutoffs.get("H"), cutoffs.get("L")
    if "_ZNORM" in steps:
        emit_warning("Satori has z-scored the haemoglobin, so its values are in SD, not in µM.")
        contents.attrs |= {"long_name": "z-scored concentration change", "units": "SD"}
