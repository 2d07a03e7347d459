"""The Recording: one run of fNIRS measurements, with its probe and events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import align_labels, require_dims
from dotkit.fnirs.bad_spans import build_span_mask, build_span_table
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, require_times
from dotkit.geometry.probes.probe import Probe

# The dimensions between channel and time for each kind of data, starting with the rawest kind.
KIND_DIMS = {
    "intensity": ("wavelength",),
    "optical_density": ("wavelength",),
    "haemoglobin": ("chromo",),
    "moments": ("wavelength", "moment"),
}
EVENT_TYPES = {"onset": float, "duration": float, "value": float, "trial_type": str}
_EVENT_DEFAULTS = {"duration": 0.0, "value": 1.0, "trial_type": "1"}


def build_event_table(events: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
    """Return the events sorted by onset, without duplicates, with all standard columns."""
    if isinstance(events, pd.DataFrame) and _is_standard_table(events):
        return events.copy()
    table = pd.DataFrame(events)
    if "onset" not in table:
        if len(table):
            raise InputError(f"events must have an onset column in s, got {format_list(table)}.")
        table = pd.DataFrame({"onset": []})
    for name, default in _EVENT_DEFAULTS.items():
        table[name] = table[name].where(table[name].notna(), default) if name in table else default
    try:
        table = table.astype(EVENT_TYPES)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"events must have numeric onsets, durations and values: {error}."
        ) from error
    if not np.isfinite(table["onset"]).all():
        raise InputError("events must have finite onsets in s. Remove the events that have none.")
    table = table[[*EVENT_TYPES, *(name for name in table if name not in EVENT_TYPES)]]
    table = table.drop_duplicates(list(EVENT_TYPES))
    return table.sort_values("onset", kind="stable", ignore_index=True)


def _is_standard_table(table: pd.DataFrame) -> bool:
    """Return whether the table needs no conversion, as in most copies of a recording."""
    if list(table) != list(EVENT_TYPES) or not table.index.equals(pd.RangeIndex(len(table))):
        return False
    *numbers, types = (column.to_numpy() for _, column in table.items())
    return bool(
        all(
            column_values.dtype == float and np.isfinite(column_values).all()
            for column_values in numbers
        )
        and (np.diff(numbers[0]) >= 0).all()
        and all(type(name) is str for name in types)
        and 0 < len(table) == len(set(zip(*numbers, types, strict=True)))
    )


def build_dropped_table(reasons: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return a table of rejected channels and their reasons."""
    return pd.DataFrame(list((reasons or {}).items()), columns=["channel", "reason"], dtype=str)


def _assign_optode_coords(data: xr.DataArray, probe: Probe) -> xr.DataArray:
    """Return the data with each channel's source and detector as coordinates."""
    coord_names, coords = ("source", "detector"), data.coords.variables
    if all(
        coord_name in coords and coords[coord_name].dims == ("channel",)
        for coord_name in coord_names
    ):
        pairs = dict(zip(probe.channels, probe.pairs, strict=True))
        labels = zip(
            *(coords[name].values.tolist() for name in ("channel", *coord_names)), strict=True
        )
        if len({name for name, s, d in labels if pairs.get(name) == (s, d)}) == len(data):
            return data
    distances = align_labels(probe.distances, data, "channel", names=("probe", "data"))
    return data.assign_coords(
        {coord_name: distances[coord_name].variable for coord_name in coord_names}
    )


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """One run of measurements. It is immutable: ``dataclasses.replace`` makes a changed copy.

    Parameters
    ----------
    data
        Over ``channel, wavelength, time``, with time in s. Haemoglobin, in µM, has ``chromo``
        in place of ``wavelength``; time-domain moments also have ``moment``.
    probe
        The optodes. It may list channels that the data no longer hold.
    events
        ``onset`` and ``duration`` in s on the data's clock, ``value`` and ``trial_type``.
        Only ``onset`` is required.
    kind
        "intensity", "optical_density", "haemoglobin" or "moments".
    aux
        Auxiliary traces by name, each with its own ``time``.
    dropped
        Each ``channel`` that preprocessing rejected, with the ``reason``.
    name
        The file's name.
    simulated
        Whether the data are simulated.
    excluded
        Channels to reject whatever their quality.
    separations
        Source-detector distances in mm, one for all or by channel, in place of the probe's.
    bad_spans
        Time that no analysis may use: ``onset`` and ``duration`` in s on the data's clock,
        ``channel`` ("" for all channels) and ``reason``. Only ``onset`` is required. A span
        includes both of its ends, and at least the nearest sample.
    """

    data: xr.DataArray
    probe: Probe
    events: pd.DataFrame = field(default_factory=pd.DataFrame)
    kind: str = "intensity"
    aux: Mapping[str, xr.DataArray] = field(default_factory=dict)
    dropped: pd.DataFrame = field(default_factory=build_dropped_table)
    name: str = ""
    simulated: bool = False
    excluded: tuple[str, ...] = ()
    separations: float | Mapping[str, float] | None = None
    bad_spans: pd.DataFrame = field(default_factory=build_span_table)

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KIND_DIMS)
        dims = ("channel", *KIND_DIMS[self.kind], "time")
        require_dims(self.data, *dims, name=f"data of kind {self.kind!r}")
        if self.data.ndim != len(dims) or any(dim not in self.data.indexes for dim in dims):
            raise InputError(
                f"data must have exactly the dimensions {format_list(dims)}, each with a "
                f"coordinate, got ({format_list(self.data.dims)})."
            )
        require_times(self.data)
        data = self.data if self.data.dims == dims else self.data.transpose(*dims)
        object.__setattr__(self, "data", _assign_optode_coords(data, self.probe))
        object.__setattr__(self, "events", build_event_table(self.events))
        object.__setattr__(self, "bad_spans", build_span_table(self.bad_spans))
        if unknown := set(self.bad_spans["channel"]) - {"", *self.probe.channels}:
            raise InputError(
                f"bad_spans must name channels of the probe, got {format_list(sorted(unknown))}."
            )
        if unknown := set(self.excluded) - set(self.probe.channels):
            raise InputError(
                f"excluded must name channels of the probe, got {format_list(sorted(unknown))}."
            )
        if self.separations is not None and not (is_positive := self.distances > 0).all():
            raise InputError(
                "separations must give a positive distance in mm for every channel, but lacks "
                f"{format_list(is_positive.channel.values[~is_positive.values])}."
            )

    def __repr__(self) -> str:
        origin = " (simulated)" if self.simulated else ""
        spans = f", {len(self.bad_spans)} bad spans" if len(self.bad_spans) else ""
        return (
            f"<Recording {self.name!r}{origin}: {self.kind.replace('_', ' ')}, "
            f"{self.data.sizes['channel']} channels, {self.duration:,.0f} s at {self.rate:.4g} Hz, "
            f"{len(self.events)} events{spans}>"
        )

    @property
    def rate(self) -> float:
        """The sampling rate in Hz, without gaps."""
        return estimate_sampling_rate(self.data.time.values)

    @property
    def duration(self) -> float:
        """The time from the first sample to the last, in s."""
        return float(np.ptp(self.data.time.values))

    @property
    def bad_mask(self) -> xr.DataArray:
        """True over ``channel, time`` at the samples in ``bad_spans``."""
        coords = {dim: self.data[dim].variable for dim in ("channel", "time")}
        mask = build_span_mask(self.bad_spans, *(coord.values for coord in coords.values()))
        return xr.DataArray(mask, coords, tuple(coords), "bad_mask")

    @property
    def distances(self) -> xr.DataArray:
        """The source-detector distance of each channel of the data in mm; NaN if not known."""
        lengths = align_labels(self.probe.distances, self.data, "channel", names=("probe", "data"))
        if self.separations is None:
            return lengths
        specified = pd.Series(self.separations, index=lengths.indexes["channel"], dtype=float)
        return lengths.copy(data=specified.to_numpy())


def summary(recording: Recording) -> dict[str, Any]:
    """Summarise a recording in JSON types.

    Parameters
    ----------
    recording
        Of any kind.

    Returns
    -------
    dict
        The numbers of ``pairs``, ``samples`` and ``events``, and ``wavelengths_nm``, ``rate_hz``
        and ``median_distance_mm``, which is None if no distance is known.
    """
    distances = recording.distances.values
    distances = distances[np.isfinite(distances)]
    return {
        "pairs": recording.data.sizes["channel"],
        "wavelengths_nm": list(recording.probe.wavelengths),
        "samples": recording.data.sizes["time"],
        "rate_hz": recording.rate,
        "events": len(recording.events),
        "median_distance_mm": float(np.median(distances)) if len(distances) else None,
    }
