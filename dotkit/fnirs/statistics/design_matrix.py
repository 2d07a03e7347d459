"""Design matrices: task regressors from events, and drift and nuisance regressors."""

from collections.abc import Mapping
from typing import get_args

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dotkit import response
from dotkit.core.exceptions import InputError, SizeLimitError, emit_warning
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.core.xarray_utils import set_metadata
from dotkit.fnirs.recording import build_event_table
from dotkit.fnirs.signals.time_axis import require_times
from dotkit.fnirs.statistics.options import Basis, Duration

MAX_REGRESSORS = 1000


def design_matrix(
    time: ArrayLike,
    events: pd.DataFrame,
    *,
    basis: Basis = "canonical",
    duration: Duration = None,
    fir: tuple[float, float, float] = (0.0, 24.0, 2.0),
    drift: int = 3,
    high_pass: float | None = None,
    aux: Mapping[str, xr.DataArray] | None = None,
    hrf: response.DoubleGamma = response.CANONICAL,
) -> xr.DataArray:
    """Build the regressors of a general linear model.

    Parameters
    ----------
    time
        The samples' times in s.
    events
        As a recording's. ``value`` scales each event.
    basis
        "canonical" gives one regressor for each trial type, under its name; its weight is the
        level at which a long block would settle. "derivative" adds "NAME derivative", which
        absorbs a shift in time. "fir" gives "NAME 0 s", "NAME 2 s" and so on.
    duration
        In s, for all events or by trial type, in place of the events' own. 0 is an impulse with
        the area of a one-second block. It is required for events that have no duration.
    fir
        The start, end and width of the FIR bins, in s from the onset.
    drift
        The order of the polynomial for slow drift; 0 is a constant.
    high_pass
        Adds cosines up to this frequency, in Hz. Keep it below the rate of the blocks.
    aux
        Nuisance traces by name, each with its own ``time``, such as ``recording.aux``.
    hrf
        The haemodynamic response.

    Returns
    -------
    xarray.DataArray
        Over ``time, regressor``. The coordinate ``task`` is True for the events' regressors.
    """
    require_choice("basis", basis, get_args(Basis))
    require_choice("drift", drift, range(20))
    times = require_times(xr.DataArray(np.asarray(time), {"time": np.asarray(time)}, "time"))
    events = build_event_table(events)
    if events.empty:
        raise InputError("There are no events to model. Give the recording a table of events.")
    events, is_unknown = assign_durations(events, duration)
    if is_unknown.any() and basis != "fir":
        trial_types = format_list(events["trial_type"][is_unknown].unique())
        raise InputError(
            f"duration is required, because events of {trial_types} have none. Pass duration in "
            "s, or duration=0 for impulses; glm estimates it."
        )
    bin_starts = np.empty(1)
    if basis == "fir":
        require_positive("The bin width of fir", fir[2])
        require_positive("The span of fir", fir[1] - fir[0])
        _validate_regressor_count((fir[1] - fir[0]) / fir[2])
        bin_starts = np.arange(fir[0], fir[1] - 1e-9, fir[2])
    cosine_count = int(2 * np.ptp(times) * (high_pass or 0))
    _validate_regressor_count(events["trial_type"].nunique() * len(bin_starts) + cosine_count)

    columns: list[tuple[str, np.ndarray]] = []
    absent_types = []
    for name, trials in events.groupby("trial_type"):
        stimuli = [trials[field].to_numpy() for field in ("onset", "duration", "value")]
        time_course = response.to_events(times, *stimuli, hrf=hrf)
        if not time_course.any():
            absent_types.append(name)
        elif basis == "fir":
            columns += [
                (f"{name} {lag:g} s", _build_fir_regressor(times, trials, lag, fir[2]))
                for lag in bin_starts
            ]
        else:
            columns.append((str(name), time_course))
            if basis == "derivative":
                slope = response.to_events(times, *stimuli, hrf=hrf, derivative=1)
                columns.append((f"{name} derivative", slope))
    time_range = f"the recording ({times[0]:g} to {times[-1]:g} s)"
    if not (task_count := len(columns)):
        raise InputError(f"No event falls within {time_range}. Check that the onsets are in s.")
    if absent_types:
        emit_warning(
            f"No event of {format_list(absent_types)} falls within {time_range}, so it was left "
            "out."
        )

    phase = (times - times[0]) / np.ptp(times)
    polynomials = np.polynomial.legendre.legvander(2 * phase - 1, drift).T
    columns += [(f"(drift {k})", polynomial) for k, polynomial in enumerate(polynomials)]
    columns += [(f"(cosine {k})", np.cos(np.pi * k * phase)) for k in range(1, cosine_count + 1)]
    columns += [
        (f"(aux {name})", _resample_auxiliary_trace(times, name, trace))
        for name, trace in (aux or {}).items()
    ]
    names = pd.Index([name for name, _ in columns])
    if names.has_duplicates:
        raise InputError(f"Two regressors are named {names[names.duplicated()][0]!r}. Rename one.")
    coords = {
        "time": ("time", times, {"units": "s"}),
        "regressor": names.to_numpy(str),
        "task": ("regressor", np.arange(len(names)) < task_count),
    }
    values = np.column_stack([values for _, values in columns])
    design = xr.DataArray(values, coords, ("time", "regressor"), "design")
    design = set_metadata(design, "regressor", units="1")
    return add_provenance(
        design, "design_matrix", basis=basis, duration=duration, drift=drift, high_pass=high_pass
    )


def assign_durations(events: pd.DataFrame, duration: Duration) -> tuple[pd.DataFrame, pd.Series]:
    """Return the events with the user's durations, and True for those that still have none."""
    if isinstance(duration, Mapping):
        for trial_type in duration:
            require_choice("A trial type in duration", trial_type, events["trial_type"].unique())
        specified = events["trial_type"].map(duration).astype(float)
    else:
        specified = pd.Series(duration, events.index, float)
    events = events.assign(duration=specified.fillna(events["duration"]))
    if "default_duration" in events:
        events["default_duration"] = events["default_duration"].where(specified.isna())
    return events, specified.isna() & (events["duration"] == 0)


def _validate_regressor_count(count: float) -> None:
    if count > MAX_REGRESSORS:
        raise SizeLimitError(
            f"The design would have {count:,.0f} regressors, and the limit is {MAX_REGRESSORS:,}. "
            "Use fewer trial types, wider FIR bins or a lower high_pass."
        )


def _build_fir_regressor(
    time: np.ndarray, events: pd.DataFrame, lag: float, width: float
) -> np.ndarray:
    column = np.zeros(len(time))
    for start, value in zip(events["onset"] + lag - 1e-9, events["value"], strict=True):
        column[slice(*np.searchsorted(time, [start, start + width]))] += value
    return column


def _resample_auxiliary_trace(time: np.ndarray, name: str, trace: xr.DataArray) -> np.ndarray:
    trace_time = require_times(trace)
    is_finite = np.isfinite(trace.values)
    tolerance = 0.02 * np.ptp(time)
    if (
        trace.ndim > 1
        or not is_finite.any()
        or trace_time[0] > time[0] + tolerance
        or trace_time[-1] < time[-1] - tolerance
    ):
        raise InputError(
            f"The auxiliary trace {name!r} must be one series that spans the recording. Leave it "
            "out."
        )
    # A faster trace is averaged over each sample's interval, so that its noise is not aliased.
    width = max(1, int(np.median(np.diff(time)) / np.median(np.diff(trace_time))))
    values = pd.Series(trace.values[is_finite]).rolling(width, center=True, min_periods=1).mean()
    return np.interp(time, trace_time[is_finite], values - values.mean())
