"""The adjoint Jacobian in the Rytov approximation, from any engine's fluence fields."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dotkit.core.chunking import split_range
from dotkit.core.exceptions import SizeLimitError
from dotkit.core.parallel import thread_map
from dotkit.light.engine import Fluence, Patch
from dotkit.light.jacobian.projection import Projection

CHANNEL_BATCH_SIZE = 64
# In 1/mm²: under a photon a second from a source of 100 mW, and near float32's rounding errors.
MIN_READING = 1e-18


class Block(NamedTuple):
    """The sensitivity in mm of some channels, at the targets that their light reaches."""

    channels: np.ndarray
    targets: np.ndarray
    values: np.ndarray  # Shaped (target, channel).


def compute_rytov_blocks(
    fluence: Fluence, pairs: np.ndarray, projection: Projection, max_bytes: float = np.inf
) -> list[Block]:
    """Compute Φs Φd V / Φsd, summed over each target, for optode index pairs with shape (n, 2).

    Channels are processed by pair of patches, so no channels x voxels matrix is allocated.
    Channels whose reading is below `MIN_READING` are omitted.
    """
    # Imported here so that loading a cached sensitivity does not import Numba.
    from dotkit.light.jacobian.field_products import Fields, intersect_sorted, sum_field_products

    def restrict_to_targets(patch: Patch) -> Fields:
        in_patch, rows = intersect_sorted(patch.cells, projection.cells)
        return Fields(rows.astype(np.int32), patch.values.take(in_patch, axis=0), np.empty(0))

    sources, detectors = pairs.T
    detected = (fluence.readings[sources, detectors] + fluence.readings[detectors, sources]) / 2
    has_light = detected > MIN_READING
    patch_indices, column_indices = np.empty((2, len(fluence.optodes.names)), int)
    for patch_index, patch in enumerate(fluence.patches):
        patch_indices[patch.optodes], column_indices[patch.optodes] = (
            patch_index,
            np.arange(len(patch.optodes)),
        )
    fields = list(map(restrict_to_targets, fluence.patches))
    # The product is symmetric, so the end in the earlier patch can always come first.
    ends = np.take_along_axis(pairs, patch_indices[pairs].argsort(axis=1), axis=1)
    index_squared = projection.composition @ np.nan_to_num(fluence.medium.n**2).astype(np.float32)

    def compute_block(channels: np.ndarray) -> Block:
        first, second = (
            fields[patch_indices[optodes[0]]]._replace(
                columns=column_indices[optodes].astype(np.uintp)
            )
            for optodes in ends[channels].T
        )
        gains = (1 / detected[channels]).astype(np.float32)
        return Block(
            channels, *sum_field_products(first, second, gains, projection.volumes, index_squared)
        )

    _, patch_pairs = np.unique(patch_indices[ends], axis=0, return_inverse=True)
    batches = [
        channels[chunk]
        for channels in (
            np.flatnonzero(has_light & (patch_pairs == pair)) for pair in np.unique(patch_pairs)
        )
        for chunk in split_range(len(channels), chunk_size=CHANNEL_BATCH_SIZE)
    ]
    blocks, size = [], 0
    for block in thread_map(compute_block, batches, "Sensitivity"):
        blocks.append(block)
        validate_sensitivity_size(size := size + block.values.nbytes, max_bytes)
    return blocks


def estimate_sampling_errors(
    fluence: Fluence, pairs: np.ndarray, project: Callable[[int], Projection]
) -> np.ndarray:
    """Return the jackknife relative standard error of each channel's summed sensitivity."""
    sums = []
    for replicate in fluence.replicates() if fluence.replicates else [fluence]:
        sums.append(np.zeros(len(pairs)))
        for block in compute_rytov_blocks(replicate, pairs, project(replicate.step)):
            sums[-1][block.channels] = block.values.sum(axis=0, dtype=float)
    return np.sqrt(len(sums) - 1) * np.std(sums, axis=0) / np.maximum(np.mean(sums, axis=0), 1e-300)


def validate_sensitivity_size(size: float, max_bytes: float) -> None:
    """Raise `SizeLimitError` if ``size``, in bytes, exceeds ``max_bytes``."""
    if size > max_bytes:
        raise SizeLimitError(
            "The sensitivity would take over 4 GiB. Use fewer channels or wavelengths at a time; "
            "for voxels, a larger voxel_mm or fewer tissues."
        )
