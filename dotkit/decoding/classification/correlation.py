"""Templates as mean frames, and the spatial correlation of frames with them."""

import numpy as np


def compute_mean_frame(values: np.ndarray) -> np.ndarray:
    """Return the mean row, in at least single precision."""
    return values.mean(axis=0, dtype=np.result_type(values.dtype, np.float32))


def standardise_rows(values: np.ndarray) -> np.ndarray:
    """Return rows with mean 0 and norm 1, whose inner products are Pearson correlations."""
    with np.errstate(all="ignore"):
        centred = values - values.mean(axis=1, keepdims=True)
        centred /= np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None]
    return centred


def compute_correlations(frames: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation of each frame with each template."""
    with np.errstate(invalid="ignore"):
        return np.clip(standardise_rows(frames) @ standardise_rows(templates).T, -1, 1)
