"""Group t tests with family-wise error control by permutation (the min-p method)."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from dotkit.core.chunking import MEDIUM_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.fnirs.statistics.contrasts import compute_t_test, fdr
from dotkit.fnirs.statistics.group_level import roi_means, stack
from dotkit.fnirs.statistics.result_tables import to_table

# The effect, its standard error and the degrees of freedom, for each permutation and test.
Statistic = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def group_test(
    first: xr.DataArray,
    second: xr.DataArray | None = None,
    *,
    paired: bool = False,
    permutations: int = 5000,
    seed: int = 0,
) -> xr.Dataset:
    """Run a one-sample, paired or two-sample (Welch) t test at every channel or vertex.

    Each test uses the subjects that have data there, and is NaN with fewer than two in a group.

    Parameters
    ----------
    first
        One effect for each subject, over ``subject`` and any other dimensions, as from `stack`.
    second
        Another group, or a second condition. The effect is ``first`` minus ``second``.
    paired
        Whether ``second`` holds the same subjects.
    permutations
        Number of sign flips or group assignments to draw. If no more exist, all are used.
    seed
        Seed of the draws.

    Returns
    -------
    xarray.Dataset
        ``effect``, ``se``, ``t``, ``dof``, the number of ``subjects``, the two-sided ``p``, its
        `fdr` ``q``, and ``p_fwe``, which controls the family-wise error over all tests.
    """
    require_positive("permutations", permutations)
    groups = [first] if second is None else [first, second]
    for group in groups:
        require_dims(group, "subject", name="Each group")
        if "subject" not in group.indexes or not group.indexes["subject"].is_unique:
            raise InputError("Each group must have unique subject labels, as stack gives them.")
    if paired and second is None:
        raise InputError("second is required when paired=True.")
    if second is not None:
        groups = _align_groups(first, second, paired)
    values = np.concatenate([group.transpose("subject", ...).values for group in groups])
    sizes, rng = [group.sizes["subject"] for group in groups], np.random.default_rng(seed)
    if min(sizes) < 2:
        raise InputError(f"Each group must have at least two subjects, got {format_list(sizes)}.")
    values = values.reshape(len(values), -1).astype(float)
    if len(groups) == 1:
        labels, statistic = (
            _draw_sign_flips(sizes[0], int(permutations), rng),
            _build_one_sample_statistic(values),
        )
    else:
        labels, statistic = (
            _draw_group_assignments(sizes, int(permutations), rng),
            _build_two_sample_statistic(values),
        )

    counts = np.isfinite(values).sum(axis=0)
    with np.errstate(all="ignore"):
        effect, se, dof = (estimates[0] for estimates in statistic(labels[:1]))
        is_tested = se > 0
        # Tests with few subjects have heavy-tailed t values, so tests are compared by p.
        nominal_dof = counts - len(groups)
        classes = {n: is_tested & (nominal_dof == n) for n in np.unique(nominal_dof[is_tested])}
        min_p = np.ones(len(labels))
        for chunk in split_range(len(labels), values.shape[1], 2 * MEDIUM_CHUNK_SIZE):
            shuffled, error, _ = statistic(labels[chunk])
            absolute_t = np.nan_to_num(np.abs(shuffled / error))
            for n, members in classes.items():
                p = special.stdtr(n, -absolute_t[:, members].max(axis=1))
                min_p[chunk] = np.minimum(min_p[chunk], p)
        observed = special.stdtr(nominal_dof, -np.abs(effect / se))
    corrected = np.searchsorted(np.sort(min_p), observed * (1 + 1e-7), "right") / len(labels)

    template = groups[0].isel(subject=0, drop=True)

    def build_map(flat: np.ndarray) -> xr.DataArray:
        return template.copy(data=np.where(is_tested, flat, np.nan).reshape(template.shape))

    result = compute_t_test(
        build_map(effect), build_map(se), build_map(dof), first.attrs.get("units", "1")
    )
    subjects = template.copy(data=counts.reshape(template.shape))
    result = result.assign(
        q=fdr(result["p"]),
        p_fwe=set_metadata(build_map(corrected), "family-wise corrected p", units="1"),
        subjects=set_metadata(subjects, "subjects", units="1"),
    )
    test = "one-sample" if second is None else "paired" if paired else "two-sample"
    return add_provenance(
        result, "group_test", first, second, test=test, permutations=len(labels), seed=seed
    )


def roi_table(
    first: xr.DataArray,
    regions: Mapping[str, Sequence[Hashable]],
    second: xr.DataArray | None = None,
    *,
    paired: bool = False,
    permutations: int = 5000,
    seed: int = 0,
) -> pd.DataFrame:
    """Run `group_test` on each subject's `roi_means`.

    Parameters
    ----------
    first, second, paired, permutations, seed
        As for `group_test`.
    regions
        Channel names or vertex indices, by region name.

    Returns
    -------
    pandas.DataFrame
        One row for each region and other label, with the variables of `group_test`.
    """
    other = None if second is None else roi_means(second, regions)
    means = roi_means(first, regions)
    return to_table(group_test(means, other, paired=paired, permutations=permutations, seed=seed))


def _align_groups(first: xr.DataArray, second: xr.DataArray, paired: bool) -> list[xr.DataArray]:
    """Return the two groups with common coordinates, or their paired differences."""
    names = [set(group.indexes["subject"]) for group in (first, second)]
    if paired and (unpaired := names[0] ^ names[1]):
        raise InputError(
            f"{format_list(sorted(unpaired))} lack one of the conditions. Select the others."
        )
    if not paired and (duplicated := names[0] & names[1]):
        raise InputError(
            f"{format_list(sorted(duplicated))} are in both groups. Pass paired=True, or rename "
            "them."
        )
    subjects = {
        f"{subject} of group {number}": group.sel(subject=subject, drop=True)
        for number, group in enumerate((first, second), 1)
        for subject in (first if paired else group).indexes["subject"]
    }
    stacked, count = stack(subjects).drop_vars("subject"), first.sizes["subject"]
    groups = [stacked.isel(subject=part) for part in (slice(count), slice(count, None))]
    return [groups[0] - groups[1]] if paired else groups


def _draw_sign_flips(count: int, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return signs of shape (permutation, subject). The first row is the identity."""
    if 2**count <= max_count:
        return np.array(list(product((1.0, -1.0), repeat=count)))
    return np.vstack([np.ones(count), rng.choice((1.0, -1.0), (max_count - 1, count))])


def _draw_group_assignments(
    sizes: list[int], max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return 1 for the subjects of the first group. The first row is the actual assignment."""
    subject_indices = np.arange(sum(sizes))
    if comb(len(subject_indices), sizes[0]) <= max_count:
        return np.array(
            [np.isin(subject_indices, c) for c in combinations(subject_indices, sizes[0])], float
        )
    actual = (subject_indices < sizes[0]).astype(float)
    return np.vstack([actual, rng.permuted(np.tile(actual, (max_count - 1, 1)), axis=1)])


def _build_one_sample_statistic(values: np.ndarray) -> Statistic:
    is_finite = np.isfinite(values)
    values, count = np.where(is_finite, values, 0), is_finite.sum(axis=0)
    squares = (values**2).sum(axis=0)

    def compute_statistic(signs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = signs @ values / count
        return mean, np.sqrt(_variance_of_mean(mean, squares, count)), count[None] - 1

    return compute_statistic


def _build_two_sample_statistic(values: np.ndarray) -> Statistic:
    is_finite = np.isfinite(values)
    centre = np.where(is_finite, values, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1)
    values = np.where(is_finite, values - centre, 0)
    powers = is_finite.astype(float), values, values**2

    def compute_statistic(members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moments = []
        for group in (members, 1 - members):
            count, total, squares = (group @ power for power in powers)
            moments.append((total / count, _variance_of_mean(total / count, squares, count), count))
        (a, va, na), (b, vb, nb) = moments
        return a - b, np.sqrt(va + vb), (va + vb) ** 2 / (va**2 / (na - 1) + vb**2 / (nb - 1))

    return compute_statistic


def _variance_of_mean(mean: np.ndarray, squares: np.ndarray, count: np.ndarray) -> np.ndarray:
    variance = squares / count - mean**2
    variance *= variance > 1e-13 * mean**2  # Equal values leave only a rounding error.
    return np.abs(variance) / np.where(count > 1, count - 1, np.nan)
