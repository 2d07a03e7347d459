"""The timing of a task: which frames form the templates, and which are tested."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, emit_warning, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_choice, require_positive
from dotkit.decoding.runs import Run

REST = "rest"


class Trials(NamedTuple):
    """Frame indices, with each frame's condition and the repetition of that condition."""

    frames: np.ndarray
    labels: np.ndarray
    repetitions: np.ndarray


@dataclass(frozen=True)
class Design:
    """The timing of a task. The defaults suit blocks of 10 s; `DESIGNS` holds the paper's three.

    Parameters
    ----------
    template, test
        Closed intervals in s after each onset: the frames that are averaged into a template, and
        those that are scored. The frame nearest to each end belongs to the interval.
    cycle
        For a stimulus that sweeps: the length of its cycle, such as 360, in the unit of the trial
        types, which are then numbers. Without it the task has blocks and rest. Rest is the events
        named "rest", or else starts where each block ends.
    unit
        Of positions and errors.
    """

    template: tuple[float, float] = (10.0, 15.0)
    test: tuple[float, float] = (12.0, 12.0)
    cycle: float | None = None
    unit: str = "1"

    def __post_init__(self) -> None:
        for name in ("template", "test"):
            ends = np.asarray(getattr(self, name), float)
            if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] > ends[1]:
                raise InputError(f"{name} must be (start, end) in s, such as (6, 8), got {ends}.")
        if self.cycle is not None:
            require_positive("cycle", self.cycle)

    @property
    def lag(self) -> float:
        """From an onset to its first tested frame, in s."""
        return self.test[0]

    def at_lag(self, lag: float) -> Design:
        """Shift both intervals.

        Parameters
        ----------
        lag
            The new time from an onset to its first tested frame, in s.

        Returns
        -------
        Design
        """
        template, test = ((a + lag - self.lag, b + lag - self.lag) for a, b in self._intervals)
        return replace(self, template=template, test=test)

    @property
    def _intervals(self) -> tuple[tuple[float, float], ...]:
        return self.template, self.test

    def conditions(self, *runs: Run) -> list[str]:
        """List the conditions of some runs.

        Parameters
        ----------
        *runs
            Runs with events.

        Returns
        -------
        list of str
            The trial types except rest, sorted by name, or for a sweep by position.
        """
        names = sorted({name for run in runs for name in run.events["trial_type"].unique()})
        names = [name for name in names if name.casefold() != REST]
        if not names:
            raise InputError("There are no events to learn from. Give the run its events.")
        return names if self.cycle is None else [names[k] for k in parse_positions(names).argsort()]

    def trials(
        self, run: Run, part: Literal["template", "test"], required: list[str] | None = None
    ) -> Trials:
        """Select the decodable frames of one interval.

        Parameters
        ----------
        run
            A run with events.
        part
            The interval: "template" or "test".
        required
            Conditions that must have a frame. If given, so must rest in a task with blocks.

        Returns
        -------
        tuple
            The ``frames`` as indices, their ``labels``, and their ``repetitions``.
        """
        require_choice("part", part, ("template", "test"))
        with prefix_error_source(run.name):
            events, time = self._add_rest_events(run), run.frames["time"].values
            half_step = np.median(np.diff(time)) / 2 + np.array([1e-6, -1e-6])
            start, end = (events["onset"].to_numpy() + lag for lag in getattr(self, part))
            first = np.searchsorted(time, start - half_step[0])
            stop = np.searchsorted(time, np.minimum(end + half_step[1], events["until"]))
            counts = np.maximum(stop - first, 0)
            event_indices = np.repeat(np.arange(len(events)), counts)
            frames = np.arange(counts.sum()) + (first + counts - counts.cumsum())[event_indices]
            if (is_flagged := run.flags[frames] != "").any():
                flagged_times = format_list(
                    f"{frame_time:g}" for frame_time in time[frames[is_flagged]]
                )
                emit_warning(
                    f"{run.name or 'A run'}: the frames at {flagged_times} s are constant, not "
                    "finite or in a bad span, and are left out."
                )
            repetitions = events.groupby("trial_type").cumcount().to_numpy()
            labels, event_indices = events["trial_type"].to_numpy(str), event_indices[~is_flagged]
            trials = Trials(frames[~is_flagged], labels[event_indices], repetitions[event_indices])
            if required is not None:
                self._require_trials(trials, [*required, *[REST] * (self.cycle is None)], part)
            return trials

    def _add_rest_events(self, run: Run) -> pd.DataFrame:
        """Return the events with a rest event after each block, ``until`` the next onset."""
        events = run.events[["onset", "duration", "trial_type"]].assign(until=np.inf)
        is_rest = events["trial_type"].str.casefold() == REST
        if self.cycle is not None:
            return events[~is_rest]
        if is_rest.any():
            return events.assign(trial_type=events["trial_type"].mask(is_rest, REST))
        if (events["duration"] <= 0).any():
            raise InputError(
                "The events have no durations, so it is not known when rest begins. Give them "
                "durations, or add events named 'rest'."
            )
        pauses = events.assign(
            onset=(events["onset"] + events["duration"]).cummax(),
            trial_type=REST,
            until=events["onset"].shift(-1, fill_value=np.inf),
        )
        return pd.concat([events, pauses], ignore_index=True)

    def _require_trials(self, trials: Trials, conditions: list[str], part: str) -> None:
        present = set(trials.labels.tolist())
        if missing := [name for name in conditions if name not in present]:
            start, end = getattr(self, part)
            raise InputError(
                f"The condition {format_list(map(repr, missing))} has no trials: no usable frame "
                f"lies {start:g} to {end:g} s after an onset of it. Check the events and the lag."
            )


DESIGNS = {
    "sides": Design(),
    "rings": Design((7, 8), (8, 9), cycle=18, unit="rings"),
    "wedges": Design((6, 6), (6, 6), cycle=360, unit="°"),
}


def parse_positions(conditions: list[str]) -> np.ndarray:
    """Return the conditions of a sweep as numbers."""
    numbers = pd.to_numeric(np.array(conditions, object), errors="coerce").astype(float)
    if (is_invalid := ~np.isfinite(numbers)).any():
        raise InputError(
            f"The trial type {format_list(np.array(conditions)[is_invalid])} is not a position. "
            "Name a sweep's events by number, or use a design without a cycle."
        )
    return numbers


def get_displayed_stimulus(run: Run) -> np.ndarray:
    """Return the trial type that is displayed at each frame, or "rest"."""
    time, events = run.frames["time"].values, run.events
    latest = np.searchsorted(events["onset"], time + 1e-6) - 1
    ends = np.append(events["onset"] + events["duration"], -np.inf)
    names = np.append(events["trial_type"].to_numpy(str), REST)
    return np.where(time + 1e-6 < ends[latest], names[latest], REST)


def samples(
    run: Run, design: Design, part: Literal["template", "test"] = "template"
) -> tuple[xr.DataArray, np.ndarray]:
    """Extract ``X`` and ``y`` for a scikit-learn classifier.

    Parameters
    ----------
    run
        A run with events.
    design
        The task's timing.
    part
        The interval: "template" or "test".

    Returns
    -------
    tuple
        The frames, of shape (frame, feature), and their labels.
    """
    trials = design.trials(run, part, design.conditions(run))
    frames = run.frames.isel(time=trials.frames)
    return (frames if frames.ndim == 2 else frames.stack(feature=frames.dims[1:])), trials.labels
