"""Accuracy metrics of a reconstruction: AUC, Dmin, spatial dispersion (SD) and shape error."""

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from dotkit.core.auc import compute_auc
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import align_labels, require_dims, require_finite
from dotkit.geometry.mesh.surface import Surface

METRICS = {
    "auc": ("area under the ROC curve", "1"),
    "auc_close": ("AUC against the generator's surroundings", "1"),
    "auc_far": ("AUC against the strongest distant vertices", "1"),
    "dmin": ("distance from the peak to the generator, along the cortex", "mm"),
    "dispersion": ("spatial dispersion", "mm"),
    "shape_error": ("RMS error of the normalised time course", "1"),
    "amplitude_error": ("peak within the generator over the truth, less 1", "1"),
}

_CLOSE_EDGE_COUNT = 5
_FAR_PATCH_COUNT = 30
_THRESHOLD_COUNT = 100


class Scorer:
    """Computes the metrics for one generator, with its geometry precomputed for many images.

    Parameters
    ----------
    cortex
        The surface that the vertex indices refer to.
    field_of_view
        The vertex indices of the images.
    generator
        The vertex indices of the true source, a subset of ``field_of_view``.
    seed
        Random seed of the patches from which the far vertices are drawn.
    """

    def __init__(
        self, cortex: Surface, field_of_view: np.ndarray, generator: np.ndarray, seed: int = 0
    ) -> None:
        if len(outside := np.setdiff1d(generator, field_of_view)):
            raise InputError(
                f"generator has vertices outside the field of view: {format_list(outside)}."
            )
        if not 0 < len(generator) < len(field_of_view):
            raise InputError(
                f"generator must have between 1 and {len(field_of_view) - 1} vertices, got "
                f"{len(generator)}."
            )
        self.is_generator = np.isin(field_of_view, generator)
        adjacency = cortex.adjacency[field_of_view][:, field_of_view]
        edge_distances = dijkstra(
            adjacency, indices=np.flatnonzero(self.is_generator), min_only=True
        )
        self.is_close = (edge_distances > 0) & (edge_distances <= _CLOSE_EDGE_COUNT)
        self.far_indices = np.flatnonzero(edge_distances > _CLOSE_EDGE_COUNT)
        centres = np.random.default_rng(seed).permutation(len(field_of_view))[:_FAR_PATCH_COUNT]
        nearest = dijkstra(adjacency, indices=centres, min_only=True, return_predecessors=True)[2]
        self.far_patches = nearest[self.far_indices]
        self.geodesic_distances = dijkstra(cortex.edge_lengths, indices=generator, min_only=True)[
            field_of_view
        ]
        self.euclidean_distances = KDTree(cortex.vertices[generator]).query(
            cortex.vertices[field_of_view]
        )[0]

    def __call__(self, image: np.ndarray, course: np.ndarray) -> dict[str, float]:
        """Return the `METRICS` of an image over (vertex, time), given the true time course."""
        peak_index = np.abs(course).argmax()
        magnitudes = _normalise_peak(np.abs(image[:, peak_index]))
        quantised = (magnitudes * (_THRESHOLD_COUNT - 1)).astype(int)
        auc_close = self._compute_auc(quantised, self.is_close)
        far_weights = np.zeros(len(quantised))
        far_weights[self.far_indices] = self._compute_far_weights(magnitudes[self.far_indices])
        auc_far = self._compute_auc(quantised, far_weights)
        generator_image = image[self.is_generator]
        weights = magnitudes**2 if magnitudes.any() else np.ones_like(magnitudes)
        return {
            "auc": (auc_close + auc_far) / 2,
            "auc_close": auc_close,
            "auc_far": auc_far,
            "dmin": self.geodesic_distances[magnitudes.argmax()] if magnitudes.any() else np.nan,
            "dispersion": np.sqrt(np.average(self.euclidean_distances**2, weights=weights)),
            "shape_error": np.sqrt(
                np.mean(
                    (_normalise_peak(generator_image.mean(axis=0)) - _normalise_peak(course)) ** 2
                )
            ),
            "amplitude_error": (generator_image[:, peak_index] / course[peak_index]).max() - 1,
        }

    def _compute_auc(self, scores: np.ndarray, negative: np.ndarray) -> float:
        return float(compute_auc(scores, self.is_generator, negative)) if negative.any() else np.nan

    def _compute_far_weights(self, magnitudes: np.ndarray) -> np.ndarray:
        """Return each far vertex's probability of being drawn as one of the negatives.

        There are as many negatives as positives. They are drawn round-robin from the patches in
        descending magnitude, so only the last round is random.
        """
        order = np.lexsort((-magnitudes, self.far_patches))
        ranks = np.empty(len(order), int)
        ranks[order] = np.arange(len(order)) - np.searchsorted(*[self.far_patches[order]] * 2)
        rank_counts = np.bincount(ranks)
        return np.clip(
            (self.is_generator.sum() - np.cumsum(rank_counts) + rank_counts) / rank_counts, 0, 1
        )[ranks]


def score(image: xr.DataArray, truth: xr.DataArray, cortex: Surface) -> xr.Dataset:
    """Compute AUC, Dmin, spatial dispersion, shape error and amplitude error of an image.

    The spatial metrics are taken at the time of the truth's peak.

    Parameters
    ----------
    image
        The reconstruction, over ``vertex`` and ``time``. Other dimensions are looped over.
    truth
        The ground truth, with the image's units and dimensions and at least its times. The
        generator is its non-zero vertices; the other vertices may be omitted.
    cortex
        The surface that the vertex indices refer to.

    Returns
    -------
    xarray.Dataset
        One variable for each of `METRICS`, over the image's other dimensions. Distances are in mm.

    References
    ----------
    Cai et al. (2022), Scientific Reports 12:2316.
    """
    for name, array in (("image", image), ("truth", truth)):
        require_dims(array, "vertex", "time", name=name)
        require_finite(array, name)
    loop_dims = [dim for dim in image.dims if dim not in ("vertex", "time")]
    for dim in set(truth.dims) - {"vertex"}:
        require_dims(image, dim, name="image")
        truth = align_labels(truth, image, str(dim), names=("truth", "image"))
    is_active = (truth != 0).any([dim for dim in truth.dims if dim != "vertex"])
    scorer = Scorer(cortex, image["vertex"].values, truth["vertex"].values[is_active.values])
    values = xr.apply_ufunc(
        lambda image_values, course: np.array(list(scorer(image_values, course).values())),
        image,
        truth[{"vertex": is_active.values}].mean("vertex"),
        input_core_dims=[["vertex", "time"], ["time"]],
        output_core_dims=[["metric"]],
        vectorize=bool(loop_dims),
    )
    scores = values.assign_coords(metric=list(METRICS)).to_dataset("metric").drop_attrs(deep=False)
    for name, (long_name, units) in METRICS.items():
        scores[name].attrs = {"long_name": long_name, "units": units}
    return add_provenance(scores, "score", image, truth)


def _normalise_peak(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)
