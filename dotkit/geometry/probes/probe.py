"""Sources, detectors and the channels between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list

Points = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """An optode array, with positions in mm.

    Parameters
    ----------
    sources, detectors
        Positions (x, y, z) by name, such as "S1" and "D1". A flat layout has z = 0, and an unknown
        position is NaN.
    pairs
        Source name and detector name of each channel.
    wavelengths
        Nominal wavelengths in nm.
    landmarks
        Positions by name, in the optodes' frame: "NAS", "INI", "LPA", "RPA" and 10-05 points.
    registration
        Residuals of the coregistration, set by `register`.
    actual_wavelengths
        Measured wavelengths in nm, as ``{channel: {nominal: measured}}``, where known.
    coordinate_system
        BIDS name of the positions' frame, such as "MNI305" or "CapTrak", where known.
    orientation
        Anatomical directions of a flat layout's axes, in words, set by `wrap`.

    Examples
    --------
    >>> import dotkit as dk
    >>> dk.geometry.Probe({"S1": (0, 0, 0)}, {"D1": (30, 0, 0)}, [("S1", "D1")], (760, 850))
    <Probe: 1 sources, 1 detectors, 1 channels at 760, 850 nm>
    """

    sources: Points
    detectors: Points
    pairs: tuple[tuple[str, str], ...]
    wavelengths: tuple[float, ...]
    landmarks: Points = field(default_factory=dict)
    registration: xr.Dataset | None = None
    actual_wavelengths: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    coordinate_system: str = ""
    orientation: str = ""

    def __post_init__(self) -> None:
        for kind in ("sources", "detectors", "landmarks"):
            points = {str(name): np.array(xyz, float) for name, xyz in getattr(self, kind).items()}
            if invalid_names := [name for name, xyz in points.items() if xyz.shape != (3,)]:
                raise InputError(
                    f"{kind} must have three numbers each, but {format_list(invalid_names)} do not."
                )
            object.__setattr__(self, kind, points)
        object.__setattr__(self, "pairs", tuple((str(s), str(d)) for s, d in self.pairs))
        object.__setattr__(self, "wavelengths", tuple(map(float, self.wavelengths)))
        if duplicate_names := self.sources.keys() & self.detectors.keys():
            raise InputError(
                f"{format_list(sorted(duplicate_names))}: a source and a detector share a name."
            )
        missing_names = {s for s, _ in self.pairs} - self.sources.keys()
        missing_names |= {d for _, d in self.pairs} - self.detectors.keys()
        if missing_names:
            raise InputError(
                f"Channels use {format_list(sorted(missing_names))}, which the probe lacks."
            )
        if len(set(self.channels)) < len(self.pairs):
            raise InputError("Two channels have the same name. List each pair once.")

    def __repr__(self) -> str:
        return (
            f"<Probe: {len(self.sources)} sources, {len(self.detectors)} detectors, "
            f"{len(self.pairs)} channels at {format_list(f'{nm:g}' for nm in self.wavelengths)} nm"
            f"{self.orientation and '. '}{self.orientation}>"
        )

    @property
    def optodes(self) -> dict[str, np.ndarray]:
        """The sources, then the detectors."""
        return {**self.sources, **self.detectors}

    @property
    def channels(self) -> list[str]:
        """Each channel's name, such as "S1D1"."""
        return [source + detector for source, detector in self.pairs]

    @property
    def channel_coords(self) -> dict[Any, Any]:
        """The coordinates ``channel``, ``source`` and ``detector`` of a per-channel array."""
        return dict(self._channel_coordinates.variables)

    @cached_property
    def _channel_coordinates(self) -> xr.Coordinates:
        sources, detectors = (np.array([pair[end] for pair in self.pairs], str) for end in (0, 1))
        ends = {"source": ("channel", sources), "detector": ("channel", detectors)}
        return xr.Coordinates({"channel": np.array(self.channels, str), **ends})

    def get_actual_wavelengths(self) -> xr.DataArray:
        """Return the measured wavelength of each channel at each nominal wavelength.

        Returns
        -------
        xarray.DataArray
            In nm, with dimensions ``channel, wavelength``; nominal where none was measured.
        """
        values = [
            [self.actual_wavelengths.get(channel, {}).get(nm, nm) for nm in self.wavelengths]
            for channel in self.channels
        ]
        coords = {"channel": self.channels, "wavelength": list(self.wavelengths)}
        attrs = {"long_name": "measured wavelength", "units": "nm"}
        return xr.DataArray(values, coords, tuple(coords), attrs=attrs)

    @property
    def distances(self) -> xr.DataArray:
        """Euclidean source-detector distance in mm, with dimension ``channel``."""
        spans = np.reshape([self.sources[s] - self.detectors[d] for s, d in self.pairs], (-1, 3))
        attrs = {"long_name": "source-detector distance", "units": "mm"}
        return xr.DataArray(
            np.linalg.norm(spans, axis=1), self._channel_coordinates, "channel", attrs=attrs
        )
