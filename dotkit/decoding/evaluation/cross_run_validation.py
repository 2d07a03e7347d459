"""Cross-run validation of a decoder, with permutation tests."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.auc import compute_auc
from dotkit.core.exceptions import InputError
from dotkit.core.progress import track_progress
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable
from dotkit.decoding.classification.correlation import standardise_rows
from dotkit.decoding.classification.template_matching import TrainingSet, require_runs
from dotkit.decoding.evaluation.aggregation import compute_permutation_p
from dotkit.decoding.metrics import (
    circular_error,
    list_condition_pairs,
)
from dotkit.decoding.runs import Run, align_run, check_data_leakage
from dotkit.decoding.task_design import REST, Design, parse_positions

_PERMUTATIONS = {"default": 199, "original": 10}
_MAX_NULL_SCORES = 10**8

# From a run's tested frames to the evidence for each class, shaped (train, frame, class).
Scorer = Callable[[np.ndarray], np.ndarray]


def pairings(
    runs: Sequence[Run],
    design: Design,
    *,
    classifier: Any = None,
    threshold: float | None = None,
    permutations: int | None = None,
    variant: Literal["default", "original"] = "default",
    seed: int = 0,
    allow_same: bool = False,
) -> xr.Dataset:
    """Train on each run and test on every other run.

    Parameters
    ----------
    runs
        At least two runs with the same field of view.
    design
        The task's timing.
    classifier
        Any scikit-learn classifier, in place of template matching. It is cloned for each run.
    threshold
        As for `decode`. Of the results, it changes only the accuracy.
    permutations
        By default 199, or the paper's 10 for its variant.
    variant
        How the null is drawn. By default a test run's labels are shuffled, or for a sweep rolled
        in time, alike for every training run. ``"original"`` shuffles the templates' labels for
        each pairing, which finds significance in noise too often.
    seed
        Seed of the permutations.
    allow_same
        Whether runs are also tested on themselves. Otherwise the diagonal is NaN.

    Returns
    -------
    xarray.Dataset
        Over ``train, test``: the ``accuracy``; for blocks the ``auc`` of each ``pair`` of
        conditions, and for a sweep the mean ``error`` and ``error_by_position``; that score's
        ``null`` for each ``permutation``; and its ``p_value``.
    """
    require_runs(runs := list(runs), design)
    require_choice("variant", variant, _PERMUTATIONS)
    draws = _PERMUTATIONS[variant] if permutations is None else permutations
    if len(runs) < 2 - allow_same:
        raise InputError(f"runs must hold two runs or more, to train and to test, got {len(runs)}.")
    runs = [align_run(run, runs[0]) for run in runs]
    for k, run in enumerate([] if allow_same else runs):
        for other in runs[:k]:
            check_data_leakage(other, run)
    conditions, is_sweep = design.conditions(*runs), design.cycle is not None
    classes = conditions if is_sweep else [*conditions, REST]
    pairs = {} if is_sweep else list_condition_pairs(classes)
    shape = (1 + draws, len(pairs) or 1, len(runs), len(runs))
    if draws < 1 or np.prod(shape, dtype=float) > _MAX_NULL_SCORES:
        raise InputError(
            f"permutations must be positive and give at most {_MAX_NULL_SCORES:,} scores, got "
            f"{draws}."
        )
    trainings = [TrainingSet.from_runs(run, design, conditions) for run in runs]
    if classifier is None:
        compute_evidence = _build_template_scorer(trainings, threshold)
    else:
        compute_evidence = _build_classifier_scorer(trainings, classifier, classes)
    if is_sweep:
        positions = parse_positions(conditions)
        error_matrix = circular_error(positions[:, None], positions, design.cycle or 0)

    def compute_score(evidence: np.ndarray, truths: np.ndarray) -> np.ndarray:
        if is_sweep:
            return error_matrix[evidence.argmax(axis=1), truths].mean(axis=1, keepdims=True)
        areas = [
            compute_auc(evidence[:, a] - evidence[:, b], truths == a, truths == b)
            for a, b in pairs.values()
        ]
        return np.stack(areas, axis=1)

    scores, accuracy = np.full(shape, np.nan), np.full(shape[2:], np.nan)
    by_position = np.full((len(classes), *shape[2:]), np.nan)
    rng = np.random.default_rng(seed)
    for test, run in enumerate(track_progress(runs, "Pairings")):
        trials = design.trials(run, "test", conditions)
        truth = pd.Index(classes).get_indexer(pd.Index(trials.labels))
        truths = _permute_labels(truth, draws * (variant == "default"), rng, is_sweep)
        for train, evidence in enumerate(compute_evidence(run.values[trials.frames])):
            if train == test and not allow_same:
                continue
            scores[: len(truths), :, train, test] = compute_score(evidence, truths)
            for draw in range(len(truths), 1 + draws):
                order = np.r_[rng.permutation(len(conditions)), len(conditions) : len(classes)]
                scores[draw, :, train, test] = compute_score(evidence[:, order], truths)[0]
            decoded = evidence.argmax(axis=1)
            accuracy[train, test] = np.mean(decoded == truth)
            if is_sweep:
                total = np.bincount(truth, error_matrix[decoded, truth])
                by_position[:, train, test] = total / np.bincount(truth)

    name, meaning = ("error", "mean circular error") if is_sweep else ("auc", "AUC")
    dims = ("train", "test") if is_sweep else ("pair", "train", "test")
    scores, attrs = (
        scores[:, 0] if is_sweep else scores,
        {"long_name": meaning, "units": design.unit},
    )
    result = xr.Dataset(
        {
            name: (dims, scores[0], attrs),
            "null": (("permutation", *dims), scores[1:], attrs),
            "accuracy": build_variable(dims[-2:], accuracy, "accuracy"),
        },
        _build_run_coords(runs) | ({} if is_sweep else {"pair": list(pairs)}),
    )
    result["p_value"] = compute_permutation_p(result[name], result["null"])
    if is_sweep:
        result["error_by_position"] = ("position", *dims), by_position, attrs
        result["position"] = build_variable("position", positions, "position", design.unit)
    return add_provenance(
        result,
        "pairings",
        *runs,
        design=vars(design),
        classifier="templates" if classifier is None else repr(classifier),
        threshold=threshold,
        variant=variant,
        seed=seed,
    )


def _permute_labels(
    truth: np.ndarray, draws: int, rng: np.random.Generator, roll: bool
) -> np.ndarray:
    """Return the true labels, followed by one row for each draw of the null."""
    if not roll:
        return np.vstack([truth, rng.permuted(np.tile(truth, (draws, 1)), axis=1)])
    # A sweep's frames are autocorrelated, which a circular shift preserves and a shuffle does not.
    shifts = np.r_[0, rng.integers(len(truth), size=draws)]
    return truth[(np.arange(len(truth)) + shifts[:, None]) % len(truth)]


def _build_template_scorer(trainings: list[TrainingSet], threshold: float | None) -> Scorer:
    stack = np.concatenate(
        [standardise_rows(training.compute_templates()) for training in trainings]
    )
    thresholds = np.array([training.choose_threshold(threshold) for training in trainings])[
        :, None, None
    ]

    def compute_evidence(frames: np.ndarray) -> np.ndarray:
        values = (stack @ standardise_rows(frames).T).reshape(len(trainings), -1, len(frames))
        if trainings[0].design.cycle is None:
            values = np.concatenate([values, np.repeat(thresholds, len(frames), axis=2)], axis=1)
        return values.transpose(0, 2, 1)

    return compute_evidence


def _build_classifier_scorer(
    trainings: list[TrainingSet], classifier: Any, classes: list[str]
) -> Scorer:
    from sklearn.base import clone, is_classifier

    if (
        isinstance(classifier, type)
        or not hasattr(classifier, "fit")
        or not is_classifier(classifier)
    ):
        raise InputError(
            "classifier must be a scikit-learn classifier, such as RidgeClassifier(), got "
            f"{classifier!r}."
        )
    fitted = [
        clone(classifier).fit(*training.get_frames("template")[:2])
        for training in track_progress(trainings, "Training")
    ]

    def compute_class_evidence(model: Any, frames: np.ndarray) -> np.ndarray:
        if hasattr(model, "decision_function"):
            values = model.decision_function(frames)
        elif hasattr(model, "predict_proba"):
            values = model.predict_proba(frames)
        else:
            values = model.predict(frames)[:, None] == model.classes_
        values = np.c_[-values, values] if values.ndim == 1 else values.astype(float)
        return values[:, pd.Index(model.classes_).get_indexer(pd.Index(classes))]

    return lambda frames: np.stack([compute_class_evidence(model, frames) for model in fitted])


def _build_run_coords(runs: list[Run]) -> dict[str, Any]:
    counts = Counter(run.name for run in runs)
    names = [
        run.name if run.name and counts[run.name] == 1 else f"{run.name} #{number}".strip()
        for number, run in enumerate(runs, 1)
    ]
    coords: dict[str, Any] = {"train": names, "test": names}
    for side in ("train", "test"):
        for label in ("subject", "sitting"):
            coords[f"{side}_{label}"] = side, [str(getattr(run, label)) for run in runs]
    return coords
