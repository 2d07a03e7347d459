"""The area under the ROC curve (AUC), for many labellings of the same scores at once."""

import numpy as np


def compute_auc(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Return the probability that a positive scores above a negative, with ties counting half.

    ``positive`` and ``negative`` are masks or weights, with the scores on their last axis. Leading
    axes hold several labellings.
    """
    order = np.argsort(scores)
    ranked, positive, negative = scores[order], positive[..., order], negative[..., order]
    dtype = np.result_type(negative.dtype, np.int32)
    below = np.cumulative_sum(negative, axis=-1, dtype=dtype, include_initial=True)
    wins = sum(below[..., np.searchsorted(ranked, ranked, side)] for side in ("left", "right"))
    return (wins * positive).sum(axis=-1) / (2 * positive.sum(axis=-1) * below[..., -1])
