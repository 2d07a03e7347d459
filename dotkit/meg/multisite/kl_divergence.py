"""Symmetrised Kullback-Leibler (KL) divergence between histograms, with a permutation test."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_positive
from dotkit.core.xarray_utils import build_variable
from dotkit.meg.mixed_model.input_table import RowFilter, Table, read_observations

MAX_GROUP_COUNT, MAX_BIN_COUNT = 500, 200
_BIN_IN_SDS = 0.6
# Each outer bin also takes this fraction of extreme values.
_TAIL_FRACTION = 0.002
_DRAW_CHUNK_SIZE = 20_000


def divergence(
    table: Table,
    *,
    value: str = "value",
    by: Sequence[str] = ("subject", "site", "visit"),
    where: RowFilter = None,
    bins: int | None = None,
    pseudo_count: float = 0.5,
    permutations: int = 99,
    seed: int = 0,
) -> xr.Dataset:
    """Compute the symmetrised KL divergence, (KL(p, q) + KL(q, p)) / 2, of every pair of groups.

    Parameters
    ----------
    table
        A DataFrame, or a CSV or TSV file, with one row for each measurement.
    value
        Column of the measurements.
    by
        Columns whose combinations define the groups.
    where
        The rows to use, such as ``{"deflection": "N20m"}``. Required with several deflections.
    bins
        Number of histogram bins. By default their width is 0.6 of the within-group SD.
    pseudo_count
        Added to every bin, which keeps the divergence finite.
    permutations
        Number of permutations of each pair's rows. Rows must be independent, as disjoint averages
        are.
    seed
        Random seed.

    Returns
    -------
    xarray.Dataset
        With dimensions (first, second): ``divergence`` in nats, its median under permutation
        (``baseline``) and ``p``. ``histogram`` has dimensions (first, bin).
    """
    require_positive("pseudo_count", pseudo_count)
    by = [by] if isinstance(by, str) else list(by)
    rows = read_observations(table, value, by, where)
    group, values = rows.get_level_codes(by), rows.values
    sizes = np.bincount(group)
    if not 2 <= len(sizes) <= MAX_GROUP_COUNT:
        raise InputError(f"by must define 2 to {MAX_GROUP_COUNT} groups, got {len(sizes)}.")
    low, high = np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    if low == high:
        raise InputError(f"{value} must vary, but nearly every value is {low:g}.")
    if bins is None:
        within_sd = np.median(
            np.sqrt(
                np.bincount(group, (values - (np.bincount(group, values) / sizes)[group]) ** 2)
                / sizes
            )
        )
        bins = int(
            np.clip((high - low) / (_BIN_IN_SDS * within_sd or high - low), 4, MAX_BIN_COUNT)
        )
    if not 2 <= bins <= MAX_BIN_COUNT or permutations < 0:
        raise InputError(
            f"bins must be 2 to {MAX_BIN_COUNT} and permutations at least 0, got {bins} and "
            f"{permutations}."
        )
    edges = np.linspace(low, high, bins + 1)
    bin_indices = group * bins + np.searchsorted(edges[1:-1], values)
    counts = np.bincount(bin_indices, minlength=len(sizes) * bins).reshape(-1, bins)

    probabilities = (counts + pseudo_count) / (sizes[:, None] + bins * pseudo_count)
    logs = np.log(probabilities)
    observed = np.array(
        [
            np.vecdot(p - probabilities, log - logs) / 2
            for p, log in zip(probabilities, logs, strict=True)
        ]
    )
    baseline, p_values = _run_permutation_tests(counts, observed, pseudo_count, permutations, seed)

    labels = rows.labels.iloc[np.unique(group, return_index=True)[1]].astype(str)
    names, pair = [", ".join(row) for row in labels.to_numpy()], ("first", "second")
    result = xr.Dataset(
        {
            "divergence": build_variable(pair, observed, "symmetrised KL divergence", "nat"),
            "baseline": build_variable(pair, baseline, "median under permutation", "nat"),
            "p": build_variable(pair, p_values, "permutation p value"),
            "histogram": build_variable(("first", "bin"), counts / sizes[:, None], "share of rows"),
        },
        {"first": names, "second": names, "bin": (edges[1:] + edges[:-1]) / 2}
        | {name: ("first", labels[name].to_numpy(str)) for name in by},
    )
    return add_provenance(
        result,
        "divergence",
        rows,
        value=value,
        pseudo_count=pseudo_count,
        permutations=permutations,
        seed=seed,
        where=where,
    )


def _run_permutation_tests(
    counts: np.ndarray, observed: np.ndarray, pseudo_count: float, permutations: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's median divergence under permutation, and the permutation p value."""
    baseline, p_values = np.full((2, *observed.shape), np.nan)
    if not permutations:
        return baseline, p_values
    pairs, pairs_per_chunk = (
        np.array(np.triu_indices(len(counts), 1)),
        1 + _DRAW_CHUNK_SIZE // permutations,
    )
    chunks = np.array_split(pairs, -(-pairs.shape[1] // pairs_per_chunk), axis=1)
    streams = np.random.default_rng(seed).spawn(len(chunks))

    def permute_chunk(chunk_index: int) -> None:
        i, j = chunks[chunk_index]
        null = _sample_null_divergences(
            counts[i], counts[j], pseudo_count, permutations, streams[chunk_index]
        )
        baseline[i, j] = baseline[j, i] = np.sort(null)[:, permutations // 2]
        extreme_count = (null >= observed[i, j, None] - 1e-12).sum(axis=1)
        p_values[i, j] = p_values[j, i] = (1 + extreme_count) / (1 + permutations)

    list(thread_map(permute_chunk, range(len(chunks)), "Pairs"))
    return baseline, p_values


def _sample_null_divergences(
    first: np.ndarray,
    second: np.ndarray,
    pseudo_count: float,
    permutation_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the divergence of each pair of histograms under each permutation of their rows."""
    sizes = np.array([first.sum(axis=1), second.sum(axis=1)])[..., None]
    totals, remaining = (
        sizes + first.shape[1] * pseudo_count,
        sizes.repeat(permutation_count, axis=2),
    )
    summed = np.zeros(remaining.shape[1:])
    for pooled in (first + second).T:
        used = np.flatnonzero(pooled)  # A bin that is empty in both adds nothing.
        drawn = rng.hypergeometric(remaining[0, used], remaining[1, used], pooled[used, None])
        permuted_counts = np.array([drawn, pooled[used, None] - drawn])
        remaining[:, used] -= permuted_counts
        a, b = permuted_counts + pseudo_count
        # Both distributions sum to 1, so their totals cancel from the logarithm.
        summed[used] += (a / totals[0, used] - b / totals[1, used]) * np.log(a / b)
    return summed / 2
