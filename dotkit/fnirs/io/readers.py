"""Format detection, and the public functions that read a recording."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from dotkit.core.exceptions import FileFormatError, InputError, prefix_error_source
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.io.corruption import translate_corruption
from dotkit.core.io.hdf5 import list_members, open_hdf5, require_self_contained
from dotkit.core.io.matlab import read_variables
from dotkit.core.validation import require_choice
from dotkit.fnirs.io import bids
from dotkit.fnirs.io.event_codes import set_durations
from dotkit.fnirs.io.homer import VARIABLES, parse_homer_variables
from dotkit.fnirs.io.raw_structures import RunLoader
from dotkit.fnirs.io.read_options import DataKind, StimulusValues
from dotkit.fnirs.io.recording_builder import ReadOverrides
from dotkit.fnirs.io.snirf_reader import list_snirf_runs
from dotkit.fnirs.io.vendor_readers import detect_vendor_format, list_vendor_runs
from dotkit.fnirs.recording import KIND_DIMS, Recording


def read(
    path: PathLike,
    *,
    run: int | None = None,
    kind: DataKind | None = None,
    length_unit: str | None = None,
    time_unit: str | None = None,
    concentration_unit: str | None = None,
    separations: float | Mapping[str, float] | None = None,
    wavelengths: Sequence[float] | None = None,
    events: PathLike | None = None,
    durations: float | Mapping[str, float] | None = None,
    stimulus_values: StimulusValues | None = None,
    optical_density_base: str | float | None = None,
) -> Recording:
    """Read a recording into mm, s and µM. Each correction gives a DataWarning.

    Parameters
    ----------
    path
        A SNIRF, Homer .nirs, Hitachi or BOXY file, detected by content, or a NIRx directory. A file
        with a BIDS name takes its events, bad channels and positions from its BIDS tables.
    run
        Which run of a file with several, from 1. Such a file needs it, or else `read_runs`.
    kind
        Which data to take: "intensity", "optical_density", "haemoglobin" or "moments". By
        default the first of these that the file holds. A .nirs file does not say, and is taken
        for intensity unless this is "optical_density".
    length_unit, time_unit, concentration_unit
        The units that the file is really in, such as "cm", "ms" and "uM".
    separations
        Source-detector distances in mm, one for all or by channel, for a file without positions.
    wavelengths
        For a BOXY file, which states none: those of one optode's successive sources, in nm.
        For a NIRx recording with lasers: those of its .wl files.
    events
        A table for `read_events`, in place of the file's own. Onsets count from the first sample.
    durations
        The events' duration in s, one for all or by trial type, in place of the file's.
    stimulus_values
        What the number stored with each SNIRF or .nirs event is: an "amplitude" for the GLM, a
        trigger code that splits the "condition", or nothing ("ignore"). By default it does not
        scale the GLM, and -1 or -2 marks a rejected trial.
    optical_density_base
        "e" or 10: the base of the file's optical density, which is converted to base e.

    Returns
    -------
    Recording
        With the bad channels, bad spans and filter history that the file states.

    Examples
    --------
    >>> import tempfile
    >>> import dotkit as dk
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     dk.fnirs.write_snirf(dk.fnirs.example(), f"{directory}/run.snirf")
    ...     recording = dk.fnirs.read(f"{directory}/run.snirf")
    >>> recording.data.dims
    ('channel', 'wavelength', 'time')
    """
    overrides = ReadOverrides(
        kind, length_unit, time_unit, concentration_unit, optical_density_base, stimulus_values
    )
    return _read_recordings(
        path, overrides, run, separations, wavelengths, events, durations, allow_multiple_runs=False
    )[0]


def read_runs(
    path: PathLike,
    *,
    run: int | None = None,
    kind: DataKind | None = None,
    length_unit: str | None = None,
    time_unit: str | None = None,
    concentration_unit: str | None = None,
    separations: float | Mapping[str, float] | None = None,
    wavelengths: Sequence[float] | None = None,
    events: PathLike | None = None,
    durations: float | Mapping[str, float] | None = None,
    stimulus_values: StimulusValues | None = None,
    optical_density_base: str | float | None = None,
) -> list[Recording]:
    """Read every run in a file.

    Parameters
    ----------
    path
        A file or NIRx directory, as for `read`.
    run
        Number of the only run to read, from 1. By default, all runs.
    kind, length_unit, time_unit, concentration_unit, separations, wavelengths
        As for `read`, applied to each run.
    events, durations, stimulus_values, optical_density_base
        As for `read`. ``events`` requires a single run.

    Returns
    -------
    list of Recording
        The runs, in the file's order.
    """
    overrides = ReadOverrides(
        kind, length_unit, time_unit, concentration_unit, optical_density_base, stimulus_values
    )
    return _read_recordings(
        path, overrides, run, separations, wavelengths, events, durations, allow_multiple_runs=True
    )


def recordings_at(path: PathLike) -> list[Path]:
    """List the recordings at a path.

    Parameters
    ----------
    path
        A BIDS directory, a NIRx directory or a file.

    Returns
    -------
    list of pathlib.Path
        Paths for `read`: the recordings of a BIDS directory, or else ``path`` itself.
    """
    path = Path(path)
    if path.is_dir() and detect_vendor_format(path) is None:
        return list(bids.find_bids(path)["path"])
    return [path]


def list_companion_files(path: Path) -> list[Path]:
    """Return the other files that `read` may open with ``path``."""
    if path.is_file() and detect_vendor_format(path) == "nirx":
        return list(path.parent.iterdir())
    tables = list(bids.find_sidecars(path).values())
    directories = {table.parent for table in tables if table.name.endswith("optodes.tsv")}
    return tables + [file for directory in directories for file in directory.glob("*.[tj]s*")]


def _read_recordings(
    path: PathLike,
    overrides: ReadOverrides,
    run: int | None,
    separations: float | Mapping[str, float] | None,
    wavelengths: Sequence[float] | None,
    events: PathLike | None,
    durations: float | Mapping[str, float] | None,
    *,
    allow_multiple_runs: bool,
) -> list[Recording]:
    path = Path(path).expanduser()
    path = path if path.is_dir() else require_file(path)
    tables = bids.find_sidecars(path) | ({} if events is None else {"events.tsv": Path(events)})
    with _open_runs(path, overrides.kind, wavelengths) as runs:
        if run is not None:
            require_choice("run", run, range(1, len(runs) + 1))
            runs = [runs[int(run) - 1]]
        if len(runs) > 1 and not allow_multiple_runs:
            raise InputError(
                f"The file holds {len(runs)} runs. Choose one with run= (--run), "
                f"from 1 to {len(runs)}."
            )
        if len(runs) > 1 and "events.tsv" in tables:
            raise InputError("One table of events cannot suit several runs. Choose run= (--run).")
        contents = [load_run() for load_run in runs]
    recordings = []
    while contents:  # Each run's stored samples are released once it is assembled.
        with np.errstate(all="ignore"):
            recording = bids.build_recording_with_sidecars(contents.pop(0), overrides, path, tables)
        with prefix_error_source(path):
            if separations is not None:
                recording = replace(recording, separations=separations)
            if durations is not None:
                recording = replace(recording, events=set_durations(recording.events, durations))
        recordings.append(recording)
    return recordings


@contextmanager
def _open_runs(
    path: Path, kind: str | None, wavelengths: Sequence[float] | None
) -> Iterator[list[RunLoader]]:
    if kind is not None:
        require_choice("kind", kind, KIND_DIMS)
    with prefix_error_source(path), np.errstate(all="ignore"):
        if vendor := detect_vendor_format(path):
            yield list_vendor_runs(path, vendor, tuple(wavelengths or ()))
            return
        if path.is_dir():
            raise InputError(
                "This is a directory, and not one of a NIRx recording. Choose a file in it; "
                "find_bids lists those of a BIDS directory."
            )
        with translate_corruption(), path.open("rb") as stream:
            is_matlab, is_hdf5 = stream.read(6) == b"MATLAB", h5py.is_hdf5(path)
        if is_hdf5:
            with open_hdf5(path) as file:
                if not is_matlab or "nirs" in list_members(file):
                    require_self_contained(file)
                    yield list_snirf_runs(file, kind)
                    return
        if is_matlab:
            yield [lambda: parse_homer_variables(read_variables(path, VARIABLES), kind)]
        else:
            cause = (
                "is neither SNIRF nor Homer .nirs, NIRx, Hitachi or BOXY"
                if path.stat().st_size
                else "is empty"
            )
            raise FileFormatError(f"This file {cause}. Export the recording as SNIRF.")
