"""Simulated HD-DOT recordings of chequerboard stimulation."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Literal, TypedDict, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from dotkit import fnirs, geometry, light, response, spectra
from dotkit.core.exceptions import InputError
from dotkit.core.progress import track_progress
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.core.xarray_utils import set_metadata
from dotkit.decoding.preprocessing.pipeline import Pipeline
from dotkit.decoding.runs import Run
from dotkit.decoding.simulation.retinotopy import compute_field_coverage
from dotkit.decoding.simulation.sessions import (
    ARRAYS,
    build_planned_probe,
    simulate_session,
    simulate_subject,
)
from dotkit.decoding.simulation.stimuli import TASKS, Task, build_schedule

RATE_HZ = 5.0  # That of the recordings that the noise was fitted to.
_LOOSE_VARIATION = 0.2
_MAX_RUNS = 1000


class PipelineOptions(TypedDict, total=False):
    """The keyword arguments of `Pipeline`, except ``rest``."""

    causal: bool
    max_variation: float
    neighbours: int | None
    short_distance: float | None
    band: tuple[float | None, float | None]
    rate: float
    lambda1: float | None
    lambda2: float
    smoothing: float
    chromo: Literal["HbO", "HbR"]


@dataclass(frozen=True)
class Simulator:
    """A simulator of retinotopy recordings on the atlas.

    Each subject has their own retinotopic map, response and scalp absorption. In each session
    ("sitting") the cap is displaced, and the sensitivity is computed again. The analysis knows
    neither.

    Parameters
    ----------
    array
        The 13 mm arrays "24x28" and "96x92", or a "20 mm" or "30 mm" grid over the same scalp
        as the first, with a short channel at each source.
    noise
        A factor on the default `dotkit.fnirs.NoiseLevels`, which were fitted to real recordings.
    seed
        Seed of the subjects, sessions and noise. Subjects are the same under every array.
    """

    array: Literal["96x92", "24x28", "20 mm", "30 mm"] = "24x28"
    noise: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("array", self.array, ARRAYS)
        require_positive("noise", self.noise)

    @property
    def probe(self) -> geometry.Probe:
        """The array at its nominal position."""
        return build_planned_probe(self.array)

    def pipeline(
        self,
        on: Literal["cortex", "voxels", "channels"] = "cortex",
        *,
        weighted: bool = True,
        **options: Unpack[PipelineOptions],
    ) -> Pipeline:
        """Build a `Pipeline` for this array.

        Parameters
        ----------
        on
            Where the frames lie: "cortex", "voxels" or "channels".
        weighted
            Whether to whiten by the first subject's rest recording, which the paper does not do.
        **options
            Keyword arguments of `Pipeline`.

        Returns
        -------
        Pipeline
        """
        require_choice("on", on, ("cortex", "voxels", "channels"))
        head = geometry.atlas()
        sensitivity = None if on == "channels" else light.sensitivity(head, self.probe, on=on)
        rest = self.recording("rest") if weighted and sensitivity is not None else None
        return Pipeline(sensitivity, head.cortex, rest=rest, **options)

    def retinotopy(self, subject: int = 1) -> xr.Dataset:
        """Return a subject's true retinotopic map.

        Parameters
        ----------
        subject
            Counted from 1.

        Returns
        -------
        xarray.Dataset
            As from `retinotopy`.
        """
        return simulate_subject(self.seed, subject).fields

    def recording(
        self, task: Task, subject: int = 1, sitting: int = 1, run: int = 1
    ) -> fnirs.Recording:
        """Simulate one run.

        Parameters
        ----------
        task
            "sides": 8 wedges each to the lower left and right, 10 s on and 24 s off. "rings":
            8 cycles through 18 rings. "wedges": 10 turns through 36 wedges. "rest": ten minutes
            of nothing.
        subject, sitting, run
            Counted from 1. Odd runs expand or turn anticlockwise, and even runs do the reverse.

        Returns
        -------
        dotkit.fnirs.Recording
            Raw intensities at 5 Hz, with events.
        """
        require_choice("task", task, TASKS)
        if not all(isinstance(n, int | np.integer) and n > 0 for n in (subject, sitting, run)):
            raise InputError(
                f"subject, sitting and run must be positive integers, got {subject, sitting, run}."
            )
        rng = np.random.default_rng([self.seed, subject, sitting, run, TASKS.index(task)])
        events, duration = build_schedule(task, rng, reverse=run % 2 == 0)
        participant, probe = simulate_subject(self.seed, subject), self.probe
        sensitivity, levels, is_loose = simulate_session(self.array, self.seed, subject, sitting)
        density = fnirs.physiological_noise(probe, duration, RATE_HZ, seed=rng)

        values = density.values
        values *= self.noise
        if len(events):
            condition_indices, conditions = pd.factorize(events["trial_type"], sort=True)
            active = _compute_cached_coverage(self.seed, subject, task, tuple(conditions))
            absorption = participant.haemoglobin @ spectra.extinction(probe.wavelengths).values
            patterns = absorption[:, None] * (
                sensitivity.values @ active.sel(vertex=sensitivity.vertex).values.T
            )
            values += patterns @ _compute_time_courses(
                density["time"].values, events, condition_indices, participant.hrf
            )
        values[is_loose] += rng.normal(0, _LOOSE_VARIATION, values[is_loose].shape)
        np.exp(np.negative(values, out=values), out=values)
        values *= levels[..., None]

        intensity = density.copy(deep=False, data=values).rename("intensity")
        data = set_metadata(intensity, "simulated light intensity", units="a.u.")
        return fnirs.Recording(
            add_provenance(data, "Simulator.recording", simulated=True, task=task, **vars(self)),
            probe,
            events,
            name=f"P{subject} S{sitting} R{run}",
            simulated=True,
        )

    def run(
        self, task: Task, subject: int = 1, sitting: int = 1, run: int = 1, *, pipeline: Pipeline
    ) -> Run:
        """Simulate one run, and convert it into frames.

        Parameters
        ----------
        task, subject, sitting, run
            As for `recording`.
        pipeline
            The pipeline to apply.

        Returns
        -------
        Run
            Labelled as in a `study`.
        """
        recording = self.recording(task, subject, sitting, run)
        return pipeline.run(recording, subject=f"P{subject}", sitting=f"S{sitting}")

    def study(
        self,
        task: Task,
        subjects: int = 3,
        sittings: int = 2,
        runs: int = 3,
        *,
        pipeline: Pipeline | None = None,
    ) -> list[Run]:
        """Simulate every run of every session of every subject.

        Parameters
        ----------
        task
            As for `recording`.
        subjects, sittings, runs
            The number of subjects, of sessions for each, and of runs in each session.
        pipeline
            By default ``self.pipeline()``, on the cortex.

        Returns
        -------
        list of Run
        """
        counts = (subjects, sittings, runs)
        if min(counts) < 1 or subjects * sittings * runs > _MAX_RUNS:
            raise InputError(f"A study must have 1 to {_MAX_RUNS} runs, got the counts {counts}.")
        pipeline = pipeline or self.pipeline()
        plan = list(product(*(range(1, count + 1) for count in counts)))
        return [
            self.run(task, *indices, pipeline=pipeline)
            for indices in track_progress(plan, "Simulating")
        ]


@lru_cache(32)
def _compute_cached_coverage(
    seed: int, subject: int, task: str, conditions: tuple[str, ...]
) -> xr.DataArray:
    return compute_field_coverage(simulate_subject(seed, subject).fields, task, conditions)


def _compute_time_courses(
    time: np.ndarray, events: pd.DataFrame, condition_indices: np.ndarray, hrf: response.DoubleGamma
) -> np.ndarray:
    """Return each condition's response, for stimuli of one duration that start on a sample."""
    single_response = response.to_events(time, 0, events["duration"].iloc[0], hrf=hrf)
    time_courses = np.zeros((condition_indices.max() + 1, len(time)))
    for number, start in zip(
        condition_indices, np.rint(events["onset"] * RATE_HZ).astype(int), strict=True
    ):
        time_courses[number, start:] += single_response[: len(time) - start]
    return time_courses
