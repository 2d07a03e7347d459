"""The unvalidated contents of a file, which every reader returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

MAX_COLUMN_COUNT = 100_000


@dataclass
class RawProbe:
    """The probe as stored.

    Parameters
    ----------
    positions
        Tables of source and detector positions, in order of preference: 3-D, then flat.
    landmarks
        Rows of x, y, z and perhaps the number of the row's label, in the frame of the first
        of ``positions``.
    flat_landmarks
        Likewise without z, in the frame of the second of ``positions``.
    is_unit_unreliable
        Whether the writer is known to declare mm for lengths in another unit.
    """

    wavelengths: np.ndarray
    positions: list[tuple[np.ndarray, np.ndarray]]
    length_unit: str = ""
    source_labels: list[str] = field(default_factory=list)
    detector_labels: list[str] = field(default_factory=list)
    landmarks: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    landmark_labels: list[str] = field(default_factory=list)
    moment_orders: np.ndarray = field(default_factory=lambda: np.empty(0))
    flat_landmarks: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    coordinate_system: str = ""
    is_unit_unreliable: bool = False


@dataclass
class RawRun:
    """One run as stored.

    Parameters
    ----------
    values
        Array with dimensions (time, column).
    time
        Every sample's time, or the start and the step.
    columns
        A row for each column of ``values``: ``source``, ``detector``, ``wavelength`` and
        ``moment`` (indices from 1), ``kind`` (a recording's, or else a description), ``chromo``
        and ``unit``; optionally ``actual_wavelength`` (nm) and ``is_bad``.
    events
        ``onset``, ``duration`` and ``trial_type``; optionally ``file_value``, the number that
        the file stores with each, and ``value`` where the file states an amplitude.
    aux
        The name, the values and the times of each auxiliary trace.
    excluded
        The channels that the file marks as bad.
    bad_spans
        As a recording holds them. A span of one measurement has its index in ``columns`` as
        ``column``, in place of ``channel``.
    band
        The cutoffs in Hz of the filters that the file says were applied.
    optical_density_base
        "e" or "10" if the writer tells it, "conventional" if the format suggests e, or else "".
    """

    values: np.ndarray
    time: np.ndarray
    columns: pd.DataFrame
    layout: RawProbe
    events: pd.DataFrame
    time_unit: str = "s"
    aux: list[tuple[str, np.ndarray, np.ndarray]] = field(default_factory=list)
    excluded: tuple[str, ...] = ()
    simulated: bool = False
    bad_spans: pd.DataFrame = field(default_factory=pd.DataFrame)
    band: tuple[float | None, float | None] = (None, None)
    optical_density_base: str = ""
    separations: float | Mapping[str, float] | None = None
    dropped: pd.DataFrame | None = None
    attrs: dict[str, Any] = field(default_factory=dict)


# Runs are loaded lazily.
RunLoader = Callable[[], RawRun]
