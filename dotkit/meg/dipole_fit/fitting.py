"""Equivalent current dipole (ECD) fits in a spherical head, and single-trial projection."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.intervals import Interval, is_within
from dotkit.core.parallel import limit_blas_threads
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.meg.dipole_fit.head_sphere import choose_sphere
from dotkit.meg.dipole_fit.mne_input import Measurement, MegData
from dotkit.meg.dipole_fit.position_search import PositionSearch
from dotkit.meg.dipole_fit.sphere_model import Sensors
from dotkit.meg.dipole_fit.whitening import NoiseCovariance, compute_whitener

type Direction = Literal["posterior", "anterior", "superior", "inferior"]

DEFAULT_WINDOW_S = (0.018, 0.035)
MIN_GOODNESS = 0.7

_DIRECTIONS = {
    "posterior": (0, -1, 0),
    "anterior": (0, 1, 0),
    "superior": (0, 0, 1),
    "inferior": (0, 0, -1),
}
_FIT_BATCH_SIZE = 64
_ATTRS = {
    "position": {"long_name": "position in the head's frame", "units": "mm"},
    "orientation": {"long_name": "direction of a positive moment", "units": "1"},
    "moment": {"long_name": "dipole moment", "units": "nAm"},
    "goodness": {"long_name": "share of the whitened field explained", "units": "1"},
    "window_goodness": {"long_name": "share explained over the window", "units": "1"},
    "pattern": {"long_name": "field of the dipole", "units": "T/nAm or T/m/nAm"},
    "filter": {"long_name": "weights that give the moment", "units": "nAm/T or nAm m/T"},
}


@limit_blas_threads()
def fit_dipole(
    data: MegData,
    window: Interval = DEFAULT_WINDOW_S,
    *,
    noise: NoiseCovariance = None,
    condition: str | int | None = None,
    centre: Sequence[float] | None = None,
    radius: float | None = None,
    positive: Direction = "posterior",
) -> xr.Dataset:
    """Fit one dipole position and orientation to the average over a time window.

    Parameters
    ----------
    data
        MNE's Epochs or Evoked, or a FIF file of either. Bad channels are excluded; projectors and
        CTF compensation are applied to the dipole's field as to the data.
    window
        Start and end in s, both included. Equal values fit the nearest sample.
    noise
        An ``mne.Covariance`` or its file. By default it is estimated from the epochs' baseline;
        for an average it is MNE's ad hoc covariance.
    condition
        Name or index of the condition, if the data hold several.
    centre, radius
        The head sphere, in mm in the head frame. By default it is fitted to the digitised head
        shape. The dipole stays 5 mm inside 90% of the radius.
    positive
        Sign convention: the direction in which a positive moment has a positive component. The
        default makes N20m negative.

    Returns
    -------
    xarray.Dataset
        ``position`` in mm and ``orientation`` (axis); ``moment`` in nAm and ``goodness`` (time),
        for the whole epoch; ``window_goodness``; and the field ``pattern`` and the spatial
        ``filter`` for `project` (channel).

    Examples
    --------
    >>> from dotkit import meg
    >>> dipole = meg.fit_dipole(meg.simulate_visit("CTF", 1, 1, trials=20))
    >>> bool(dipole.window_goodness > 0.7)
    True
    """
    require_choice("positive", positive, _DIRECTIONS)
    measurement = Measurement.from_mne(data, condition)
    with prefix_error_source(measurement.name):
        centre_mm, radius, source = choose_sphere(measurement, centre, radius)
        search, whitener, whitened, in_window = _prepare_fit(
            measurement, window, noise, centre_mm, radius
        )
        position = search.find_positions(whitened[None, :, in_window])
    orientation, pattern = (
        array[0] for array in _fit_orientations(search, position, whitened[None, :, in_window])
    )
    if orientation @ _DIRECTIONS[positive] < 0:
        orientation, pattern = -orientation, -pattern
    weights = pattern / (pattern @ pattern)
    moment = weights @ whitened
    explained, energy = moment**2 * (pattern @ pattern), np.sum(whitened**2, axis=0)
    goodness = explained / np.where(energy > 0, energy, np.nan)
    if (best := np.nanmax(goodness[in_window])) < MIN_GOODNESS:
        emit_warning(
            f"{measurement.name or 'The data'}: a poor dipole fit, which explains at most "
            f"{best:.0%} of the field in the window. Check the window, the bad channels and the "
            "noise."
        )
    fields, directions = search.sensors.compute_coil_fields(position, search.centre)
    variables = {
        "position": ("axis", position[0]),
        "orientation": ("axis", orientation),
        "moment": ("time", moment),
        "goodness": ("time", goodness),
        "window_goodness": ((), explained[in_window].sum() / energy[in_window].sum()),
        "pattern": ("channel", search.sensors.mixing @ (directions[0] @ orientation @ fields[0])),
        "filter": ("channel", weights @ whitener),
    }
    result = _build_dataset(variables, measurement.times).assign_coords(
        channel=measurement.channels
    )
    settings = {"window": window, "centre": centre_mm, "radius": radius, "positive": positive}
    return add_provenance(result, "fit_dipole", measurement, **settings, sphere_source=source)


@limit_blas_threads()
def fit_dipoles(
    data: MegData,
    window: Interval = DEFAULT_WINDOW_S,
    *,
    noise: NoiseCovariance = None,
    condition: str | int | None = None,
    centre: Sequence[float] | None = None,
    radius: float | None = None,
) -> xr.Dataset:
    """Fit a separate dipole to each sample in a time window (a moving dipole).

    Parameters
    ----------
    data, window, noise, condition, centre, radius
        As in `fit_dipole`.

    Returns
    -------
    xarray.Dataset
        ``position`` in mm and ``orientation`` (time, axis); the non-negative ``moment`` in nAm and
        ``goodness`` (time).
    """
    measurement = Measurement.from_mne(data, condition)
    with prefix_error_source(measurement.name):
        centre_mm, radius, source = choose_sphere(measurement, centre, radius)
        search, _, whitened, in_window = _prepare_fit(measurement, window, noise, centre_mm, radius)
        samples = whitened.T[in_window, :, None]
        chunks = split_range(len(samples), chunk_size=_FIT_BATCH_SIZE)
        positions = np.concatenate([search.find_positions(samples[chunk]) for chunk in chunks])
    orientations, patterns = _fit_orientations(search, positions, samples)
    pattern_energy, samples = np.vecdot(patterns, patterns), samples[..., 0]
    moments = np.vecdot(patterns, samples) / pattern_energy
    variables = {
        "position": (("time", "axis"), positions),
        "orientation": (("time", "axis"), orientations * np.sign(moments)[:, None]),
        "moment": ("time", np.abs(moments)),
        "goodness": (
            "time",
            moments**2 * pattern_energy / np.vecdot(samples, samples).clip(1e-300),
        ),
    }
    result = _build_dataset(variables, measurement.times[in_window])
    settings = {"window": window, "centre": centre_mm, "radius": radius}
    return add_provenance(result, "fit_dipoles", measurement, **settings, sphere_source=source)


def project(
    data: MegData, dipole: xr.Dataset, *, condition: str | int | None = None
) -> xr.DataArray:
    """Estimate the moment of a fitted dipole in each single trial.

    Parameters
    ----------
    data
        MNE's Epochs or Evoked, or a FIF file, with the good channels of the fit.
    dipole
        Output of `fit_dipole`.
    condition
        Name or index of the condition, if the data hold several.

    Returns
    -------
    xarray.DataArray
        Moments in nAm, with dimensions (trial, time).
    """
    measurement = Measurement.from_mne(data, condition)
    weights = dipole["filter"].to_series()
    if mismatched := set(weights.index) ^ set(measurement.channels):
        raise InputError(
            f"dipole was fitted on other good channels: {format_list(sorted(mismatched))} are in "
            "only one of dipole and data. Fit it to these data."
        )
    moments = weights[measurement.channels].to_numpy() @ measurement.trials
    coords = {"trial": np.arange(len(moments)), "time": ("time", measurement.times, {"units": "s"})}
    result = xr.DataArray(moments, coords, ("trial", "time"), "moment", _ATTRS["moment"])
    return add_provenance(result, "project", measurement, dipole)


def _prepare_fit(
    measurement: Measurement,
    window: Interval,
    noise: NoiseCovariance,
    centre: np.ndarray,
    radius: float,
) -> tuple[PositionSearch, np.ndarray, np.ndarray, np.ndarray]:
    times, (start, end) = measurement.times, window
    if start > end or not is_within(np.array(window), (times[0], times[-1])).all():
        raise InputError(
            f"window must lie within the data, {times[0]:g} to {times[-1]:g} s, got {start:g} to "
            f"{end:g}. Give it in seconds."
        )
    in_window = is_within(times, window)
    in_window[np.abs(times - (start + end) / 2).argmin()] = True
    whitener = compute_whitener(measurement, noise)
    whitened = whitener @ measurement.trials.mean(axis=0)
    if not whitened[:, in_window].any():
        raise InputError("The field is zero throughout the window.")
    sensors = Sensors.from_info(measurement.info, measurement.channels)
    return PositionSearch(sensors, whitener, centre, radius), whitener, whitened, in_window


def _fit_orientations(
    search: PositionSearch, positions: np.ndarray, data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal orientation at each position, and its whitened field per nAm."""
    fields, directions = search.compute_fields(positions)
    basis, triangle = np.linalg.qr(fields.mT)
    coefficients = np.linalg.solve(triangle, np.linalg.svd(basis.mT @ data)[0][..., :1])[..., 0]
    coefficients /= np.linalg.norm(coefficients, axis=1, keepdims=True)
    return np.vecmat(coefficients, directions), np.vecmat(coefficients, fields)


def _build_dataset(variables: dict[str, Any], times: np.ndarray) -> xr.Dataset:
    return xr.Dataset(
        {name: (*variable, _ATTRS[name]) for name, variable in variables.items()},
        {"axis": list("xyz"), "time": ("time", times, {"units": "s"})},
    )
