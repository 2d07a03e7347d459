"""Template matching as a scikit-learn classifier."""

from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.decoding.classification.correlation import compute_correlations, compute_mean_frame
from dotkit.decoding.metrics import find_youden_threshold
from dotkit.decoding.runs import flag_frames


class TemplateDecoder(ClassifierMixin, BaseEstimator):
    """Template matching: a frame takes the label of the class mean that it correlates with best.

    It fits scikit-learn's pipelines and searches. Neighbouring frames are not independent, so
    cross-validate by run, as with ``LeaveOneGroupOut``. A constant or NaN frame is an error here;
    `decode` flags it instead.

    Parameters
    ----------
    threshold
        A frame is rest if no correlation exceeds this. By default it maximises Youden's J on the
        training frames. It is unused if no training frame is labelled as rest.
    rest
        The label that gets no template.

    Attributes
    ----------
    classes_, templates_, threshold_
        All labels; the mean frame of each but rest; and the threshold in use.
    """

    def __init__(self, threshold: float | None = None, rest: Any = "rest") -> None:
        self.threshold = threshold
        self.rest = rest

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Compute the templates, and the threshold if none was given.

        Parameters
        ----------
        X
            Frames of shape (frame, feature).
        y
            Their labels.

        Returns
        -------
        TemplateDecoder
            The fitted estimator.
        """
        is_number = self.threshold is None or isinstance(self.threshold, Real)
        if not is_number or not -1 <= (self.threshold or 0) <= 1:
            raise InputError(f"threshold must be from -1 to 1, or None, got {self.threshold!r}.")
        self._feature_labels = _get_feature_labels(X)
        frames, labels = self._validate_input(X, y=y, ensure_min_features=2)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self._is_rest = np.array([label == self.rest for label in self.classes_.tolist()])
        if self._is_rest.all():
            raise InputError("Every frame is labelled as rest, which leaves no template to make.")
        stimulus_indices = np.flatnonzero(~self._is_rest)
        self.templates_ = np.array(
            [compute_mean_frame(frames[class_indices == label]) for label in stimulus_indices]
        )
        _require_variation(self.templates_, "Template")
        self.threshold_ = self.threshold
        if self.threshold is None and self._is_rest.any():
            best_match = compute_correlations(
                _require_variation(frames, "Frame"), self.templates_
            ).max(axis=1)
            self.threshold_ = find_youden_threshold(best_match, self._is_rest[class_indices])
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute each frame's evidence for each class.

        Parameters
        ----------
        X
            Frames of shape (frame, feature).

        Returns
        -------
        numpy.ndarray
            Each class's correlation, with the threshold for rest. For two classes, their
            difference.
        """
        evidence = self._compute_evidence(X)
        return evidence[:, 1] - evidence[:, 0] if len(self.classes_) == 2 else evidence

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Classify frames.

        Parameters
        ----------
        X
            Frames of shape (frame, feature).

        Returns
        -------
        numpy.ndarray
            Each frame's label.
        """
        best_match = self._compute_evidence(X).argmax(axis=1)
        return self.classes_[best_match]

    def _compute_evidence(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        feature_labels = _get_feature_labels(X)
        if not (
            feature_labels is None
            or self._feature_labels is None
            or np.array_equal(feature_labels, self._feature_labels)
        ):
            raise InputError(
                "These frames have another field of view than the training frames, or another "
                "order. Pass the runs through dotkit.decoding.shared_view."
            )
        frames = _require_variation(self._validate_input(X, reset=False), "Frame")
        evidence = np.full((len(frames), len(self.classes_)), self.threshold_ or 0.0, float)
        evidence[:, ~self._is_rest] = compute_correlations(frames, self.templates_)
        return evidence

    def _validate_input(self, X: ArrayLike, **options: Any) -> Any:
        try:
            return validate_data(self, X, dtype=[np.float64, np.float32], **options)
        except ValueError as error:
            raise InputError(str(error).partition("\nTemplateDecoder does not")[0]) from error

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # A correlation needs more than two features.
        return tags


def _get_feature_labels(frames: ArrayLike) -> np.ndarray | None:
    has_labels = isinstance(frames, xr.DataArray) and frames.dims[-1] in frames.indexes
    return frames[frames.dims[-1]].values if has_labels else None  # type: ignore[index,union-attr,call-overload]


def _require_variation(rows: np.ndarray, name: str) -> np.ndarray:
    if (constant_indices := np.flatnonzero(flag_frames(rows) != "")).size:
        raise InputError(
            f"{name} {format_list(constant_indices)} is constant, so it has no correlation. Drop "
            "it."
        )
    return rows
