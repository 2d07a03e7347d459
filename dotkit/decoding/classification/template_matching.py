"""Template matching (Tripathy et al. 2021). Every setting is chosen on the training runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable, get_coords_without
from dotkit.decoding.classification.correlation import compute_correlations, compute_mean_frame
from dotkit.decoding.metrics import circular_error, find_youden_threshold
from dotkit.decoding.runs import Run, align_run, check_data_leakage, flag_frames, has_shared_samples
from dotkit.decoding.task_design import REST, Design, get_displayed_stimulus, parse_positions

Runs = Run | Sequence[Run]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Training runs, from which the templates and the rest threshold are computed."""

    runs: list[Run]
    design: Design
    conditions: list[str]

    @classmethod
    def from_runs(
        cls, runs: Runs, design: Design, conditions: list[str] | None = None
    ) -> TrainingSet:
        """Create a training set from one run, or several with the same field of view."""
        runs = list(runs) if isinstance(runs, Iterable) else [runs]
        require_runs(runs, design)
        runs = [align_run(run, runs[0]) for run in runs]
        return cls(runs, design, conditions or design.conditions(*runs))

    def get_frames(
        self, part: Literal["template", "test"]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the frames, their labels, and their folds: runs, or one run's repetitions."""
        run_trials = [self.design.trials(run, part, self.conditions) for run in self.runs]
        rows = [
            run.values[trials.frames] for run, trials in zip(self.runs, run_trials, strict=True)
        ]
        if len(run_trials) == 1:
            return rows[0], run_trials[0].labels, run_trials[0].repetitions
        folds = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        return np.concatenate(rows), np.concatenate([trials.labels for trials in run_trials]), folds

    def compute_templates(self) -> np.ndarray:
        """Return each condition's mean frame."""
        run_trials = [
            (run, self.design.trials(run, "template", self.conditions)) for run in self.runs
        ]
        # One condition at a time, because copying all frames takes longer than averaging them.
        means = np.array(
            [
                compute_mean_frame(
                    np.vstack(
                        [
                            run.values[trials.frames[trials.labels == name]]
                            for run, trials in run_trials
                        ]
                    )
                )
                for name in self.conditions
            ]
        )
        if (is_constant := flag_frames(means) != "").any():
            raise InputError(
                f"The template of {format_list(np.array(self.conditions)[is_constant])} is flat."
            )
        return means

    def cross_validate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each test frame's correlations with templates from other folds, and its label."""
        values, labels, folds = self.get_frames("template")
        test_frames, truth, test_folds = self.get_frames("test")
        if unrepeated := [name for name in self.conditions if len(set(folds[labels == name])) < 2]:
            raise InputError(
                f"The condition {format_list(map(repr, unrepeated))} has one trial, so none can be "
                "held out to choose a threshold or a lag. Give them yourself, or train on more."
            )
        correlations = np.empty((len(test_frames), len(self.conditions)))
        members = (labels == np.array(self.conditions)[:, None]).astype(values.dtype)
        totals = members @ values
        for fold in np.unique(test_folds):
            sums = totals - members[:, folds == fold] @ values[folds == fold]
            correlations[test_folds == fold] = compute_correlations(
                test_frames[test_folds == fold], sums
            )
        return correlations, truth

    def choose_threshold(self, user_threshold: float | None) -> float:
        """Return the user's threshold, or Youden's on held-out trials; -1 for a sweep."""
        if user_threshold is not None and not -1 <= user_threshold <= 1:
            raise InputError(
                f"threshold must be a correlation from -1 to 1, got {user_threshold:g}."
            )
        if user_threshold is not None or self.design.cycle is not None:
            return -1.0 if user_threshold is None else float(user_threshold)
        correlations, truth = self.cross_validate()
        return find_youden_threshold(correlations.max(axis=1), truth == REST)


def require_runs(runs: Sequence[Run], design: Design) -> None:
    """Raise `InputError` unless there is at least one `Run`, and a `Design`."""
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise InputError("Pass runs, which dotkit.decoding.Pipeline.run makes from recordings.")
    if not isinstance(design, Design):
        raise InputError("Pass a dotkit.decoding.Design, such as DESIGNS['sides'].")


def templates(train: Runs, design: Design) -> xr.DataArray:
    """Compute each condition's template: its mean frame in the training runs.

    Parameters
    ----------
    train
        One run, or several to pool.
    design
        The task's timing.

    Returns
    -------
    xarray.DataArray
        In the frames' units, with ``condition`` in place of ``time``.
    """
    training = TrainingSet.from_runs(train, design)
    reference = training.runs[0].frames
    coords = get_coords_without(reference, "time") | {"condition": training.conditions}
    values = training.compute_templates().reshape(-1, *reference.shape[1:])
    return xr.DataArray(
        values, coords, ("condition", *reference.dims[1:]), "template", reference.attrs
    )


def decode(
    train: Runs,
    test: Run,
    design: Design,
    *,
    threshold: float | None = None,
    allow_same: bool = False,
) -> xr.Dataset:
    """Label every frame of a run by the template that it correlates with best.

    Parameters
    ----------
    train
        One run, or several to pool.
    test
        Its events are used only for scoring, and may be empty.
    design
        The task's timing.
    threshold
        A frame is "rest" if no correlation exceeds this. By default a sweep has none, and a task
        with blocks takes Youden's on held-out trials of the training runs.
    allow_same
        Whether the test run may share samples with a training run.

    Returns
    -------
    xarray.Dataset
        ``correlation`` over ``time, condition``. Over ``time``: ``decoded``; ``flag``, which says
        why a frame has "" for a label; the ``stimulus`` on the screen; and the lagged ``truth``
        of the frames that are scored. A sweep also has the circular ``error`` of the best match.

    References
    ----------
    Tripathy et al. (2021), NeuroImage.

    Examples
    --------
    >>> import dotkit as dk
    >>> simulator, pipeline = dk.decoding.Simulator("30 mm"), dk.decoding.Pipeline()
    >>> train, test = (simulator.run("sides", run=run, pipeline=pipeline) for run in (1, 2))
    >>> dk.decoding.decode(train, test, dk.decoding.DESIGNS["sides"]).correlation.dims
    ('time', 'condition')
    """
    training = TrainingSet.from_runs(train, design)
    require_runs([test], design)
    for run in [] if allow_same else training.runs:
        check_data_leakage(run, test)
    test, conditions = align_run(test, training.runs[0]), training.conditions
    trials = design.trials(test, "test")
    if unknown := sorted(set(trials.labels.tolist()) - {*conditions, REST}):
        raise InputError(
            f"The condition {format_list(map(repr, unknown))} has no trials in the training runs, "
            "so it could never be decoded. Train on it, or remove it from the test run's events."
        )
    correlations = compute_correlations(test.values, training.compute_templates())
    rest_threshold = training.choose_threshold(threshold)
    correlations[test.flags != ""] = np.nan
    truth = np.full(len(correlations), "", trials.labels.dtype)
    truth[trials.frames] = trials.labels
    texts = {
        "decoded": (assign_labels(correlations, conditions, rest_threshold), "decoded condition"),
        "flag": (test.flags, "why the frame is not decoded"),
        "stimulus": (get_displayed_stimulus(test), "condition on the screen"),
        "truth": (truth, "condition that the frame is scored against"),
    }
    result = xr.Dataset(
        {name: build_variable("time", v, text) for name, (v, text) in texts.items()},
        {"time": test.frames["time"].variable, "condition": conditions},
    )
    result["correlation"] = build_variable(
        ("time", "condition"), correlations, "correlation with the template"
    )
    if design.cycle is not None:
        error = np.full(len(correlations), np.nan)
        error[trials.frames] = _compute_circular_errors(
            correlations[trials.frames], trials.labels, training
        )
        result["error"] = build_variable("time", error, "circular error", design.unit)
    return add_provenance(
        result,
        "decode",
        test,
        test.frames,
        design=vars(design),
        threshold=rest_threshold,
        threshold_from="training" if threshold is None else "given",
        train=[run.name for run in training.runs],
        test=test.name,
    )


def assign_labels(correlations: np.ndarray, conditions: list[str], threshold: float) -> np.ndarray:
    """Return each row's best condition, "rest" under the threshold, or "" for NaN."""
    best, names = correlations.max(axis=1), np.array(conditions)[correlations.argmax(axis=1)]
    return np.select([np.isnan(best), best > threshold], ["", names], REST)


def search_lag(train: Runs, design: Design, lags: Iterable[float] = range(16)) -> xr.Dataset:
    """Score each haemodynamic lag by cross-validation within the training runs.

    Several runs are held out one by one, and a single run one repetition at a time. Apply the best
    with ``design.at_lag(result.best_lag)``, to runs that took no part in the search.

    Parameters
    ----------
    train
        One run, or several. A sweep needs runs in both directions.
    design
        The task's timing.
    lags
        The candidates, in s.

    Returns
    -------
    xarray.Dataset
        Over ``lag``: a sweep's mean ``error``, or for blocks the ``margin``, by which correlations
        with the right template exceed those of the other trials. The attribute is ``best_lag``.
    """
    runs, lags = TrainingSet.from_runs(train, design).runs, [float(lag) for lag in lags]
    if not lags:
        raise InputError("lags must hold at least one lag in s, such as range(16).")
    if any(has_shared_samples(a, b) for k, a in enumerate(runs) for b in runs[:k]):
        raise InputError("Two training runs come from the same samples. Pass each run once.")
    if design.cycle is not None and len({_get_sweep_direction(run, design) for run in runs}) < 2:
        raise InputError(
            "Sweeps in one direction decode equally well at any lag, which only renames their "
            "templates. Search on runs that go both ways."
        )
    scores = []
    for lag in lags:
        training = TrainingSet.from_runs(runs, design.at_lag(lag))
        correlations, truth = training.cross_validate()
        is_true_condition = truth[:, None] == np.array(training.conditions)
        is_sweep = design.cycle is not None
        margin = correlations[is_true_condition].mean() - correlations[~is_true_condition].mean()
        scores.append(
            _compute_circular_errors(correlations, truth, training).mean() if is_sweep else margin
        )
    name, select_best = ("margin", np.argmax) if design.cycle is None else ("error", np.argmin)
    result = xr.Dataset(
        {name: build_variable("lag", scores, f"held-out {name}", design.unit)},
        {"lag": build_variable("lag", lags, "lag", "s")},
    )
    return add_provenance(result, "search_lag", *runs, best_lag=lags[select_best(scores)])


def _compute_circular_errors(
    correlations: np.ndarray, truth: np.ndarray, training: TrainingSet
) -> np.ndarray:
    decoded = parse_positions(training.conditions)[correlations.argmax(axis=1)]
    return circular_error(decoded, truth.astype(float), training.design.cycle or np.inf)


def _get_sweep_direction(run: Run, design: Design) -> float:
    names = run.events["trial_type"]
    steps = np.diff(parse_positions(names[names.str.casefold() != REST].tolist()))
    return np.sign(np.sin(2 * np.pi * steps / (design.cycle or 1)).sum())
