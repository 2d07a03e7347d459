"""Multi-echo independent component analysis (ME-ICA), from the echoes to the denoised series."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.io.atomic_write import PathLike
from dotkit.core.parallel import limit_blas_threads
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.multiecho.decomposition.fastica import ica
from dotkit.multiecho.decomposition.pca import ComponentChoice, pca
from dotkit.multiecho.denoising.component_regression import REMOVALS, Removal, remove
from dotkit.multiecho.denoising.minimum_image_regression import minimum_image_regression
from dotkit.multiecho.io.component_tables import apply_labels
from dotkit.multiecho.metrics.te_dependence import component_metrics, require_three_echoes
from dotkit.multiecho.optimal_combination import combine
from dotkit.multiecho.selection.component_selection import classify
from dotkit.multiecho.selection.decision_trees import REJECTED, TREES, Rule, TreeName
from dotkit.multiecho.t2star import FitMethod, fit_decay, fit_error
from dotkit.multiecho.time_series import sort_echoes


def denoise(
    echoes: xr.DataArray,
    *,
    fit: FitMethod = "loglinear",
    fit_only: bool = False,
    components: ComponentChoice | int | float = "auto",
    mixing: xr.DataArray | None = None,
    tree: TreeName | Sequence[Rule] = "auto",
    removal: Removal = "nonaggressive",
    independent_echoes: int | None = None,
    seed: int = 42,
    seeds: int = 3,
) -> xr.Dataset:
    """Fit T2*, combine the echoes, and remove the non-BOLD components (ME-ICA).

    Parameters
    ----------
    echoes
        Signal with dimensions (echo, time, voxel), from `read`.
    fit
        The ``method`` of `fit_decay`.
    fit_only
        Whether to stop after the optimal combination, for which two echoes are enough.
    components
        Number of principal components, or the criterion that selects it; see `pca`.
    mixing
        Mixing matrix with dimensions (time, component), to use in place of `pca` and `ica`.
    tree
        Decision tree; see `classify`.
    removal
        The ``method`` of `remove`.
    independent_echoes
        Effective number of echoes; see `component_metrics`.
    seed, seeds
        First random seed of `ica`, and the number of seeds.

    Returns
    -------
    xarray.Dataset
        The variables of every step. The series ``combined`` and ``denoised`` have dimensions
        (time, voxel).

    Examples
    --------
    >>> from dotkit import multiecho
    >>> echoes = multiecho.simulate((24, 26, 18), 100, bold=6, s0=5, seed=3).echoes
    >>> multiecho.denoise(echoes, tree="minimal_guarded").denoised.dims
    ('time', 'voxel')
    """
    echoes = sort_echoes(echoes)
    if fit_only:
        result = _fit_and_combine(echoes, fit)
        return add_provenance(result, "denoise", result["combined"])
    require_three_echoes(len(echoes))
    require_choice("removal", removal, REMOVALS)
    if isinstance(tree, str):
        require_choice("tree", tree, ("auto", *TREES))
    with limit_blas_threads():
        parts = [_fit_and_combine(echoes, fit)]
        combined = parts[0]["combined"]
        if mixing is None:
            principal = pca(combined, components, echoes=echoes)
            independent = ica(principal, seed=seed, seeds=seeds)
            mixing = independent["mixing"]
            parts += [principal.drop_dims(["principal", "voxel"]), independent.drop_vars("mixing")]
            del principal
        metrics = component_metrics(echoes, combined, mixing, independent_echoes=independent_echoes)
        classified = classify(metrics, tree)
        denoised = remove(combined, classified, method=removal)
    return add_provenance(
        _merge_results([*parts, classified]).assign(denoised=denoised).assign_attrs(history=""),
        "denoise",
        *parts,
        classified,
        denoised,
        removal=removal,
    )


def _fit_and_combine(echoes: xr.DataArray, method: FitMethod) -> xr.Dataset:
    fit = fit_decay(echoes, method=method)
    result = _merge_results([fit, fit_error(echoes, fit)]).assign(combined=combine(echoes, fit))
    inherited = ("prefix", "source_metadata")
    attrs = {key: echoes.attrs[key] for key in inherited if key in echoes.attrs}
    return result.assign_coords(echo_time=echoes["echo_time"]).assign_attrs(attrs)


def _merge_results(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    attrs = {key: value for part in parts for key, value in part.attrs.items()}
    return xr.merge(parts, compat="override", join="exact").assign_attrs(attrs)


def revise_denoising(
    result: xr.Dataset, *, labels: PathLike | None = None, mir: bool = False
) -> xr.Dataset:
    """Apply manual component labels or minimum-image regression to a denoising result.

    Parameters
    ----------
    result
        Output of `denoise`.
    labels
        Table of labels that override the decision tree; see `apply_labels`.
    mir
        Whether to add the result of `minimum_image_regression`, with the final labels.

    Returns
    -------
    xarray.Dataset
        ``result`` with ``denoised`` recomputed for ``labels``, and with ``mir_denoised`` (time,
        voxel) if ``mir`` is true or ``result`` had it.
    """
    if labels is not None:
        result = apply_labels(result, labels)
        result["denoised"] = remove(result["combined"], result, method=result.attrs["removal"])
    if mir or "mir_denoised" in result:
        cleaned = minimum_image_regression(result["combined"], result)["cleaned"]
        result = result.assign(mir_denoised=cleaned)
    return result


def summary(result: xr.Dataset) -> list[str]:
    """Summarise a denoising result in a few sentences.

    Parameters
    ----------
    result
        Output of `denoise`.

    Returns
    -------
    list of str
        Voxel counts, the median T2*, excluded volumes and component counts.
    """
    good_echoes, attrs = result["good_echoes"].values, result.attrs
    lines = [
        f"{(good_echoes > 0).sum():,} of {len(good_echoes):,} voxels have a good echo; "
        f"{attrs['lost_to_invalid']} were lost to samples that are zero or NaN, and "
        f"{attrs['lost_to_dropout']} to dropout.",
        f"The median T2* is {1000 * np.median(result['t2star'].values[good_echoes > 0]):.1f} ms; "
        f"{np.count_nonzero(result['clipped'])} voxels were clipped.",
    ]
    if "steady" in result.coords and (excluded_count := (~result["steady"].values).sum()):
        lines.append(
            f"{excluded_count} of {result.sizes['time']} volumes were left out of the estimates."
        )
    if "classification" in result:
        rejected = result["classification"].values == REJECTED
        lines.append(
            f"Of {len(rejected)} components, {(~rejected).sum()} are accepted and {rejected.sum()} "
            f"rejected (tree {attrs['tree']}), each at the cost of a degree of freedom."
        )
    return lines
