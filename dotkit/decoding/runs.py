"""The Run: frames that are ready to decode, and the checks between runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.chunking import SMALL_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.xarray_utils import require_dims
from dotkit.fnirs.recording import build_event_table
from dotkit.fnirs.signals.time_axis import require_times

# Runs that share more than this fraction of their samples come from one recording.
_MAX_SHARED_FRACTION = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The frames and events of one run. `Pipeline.run` makes one from a recording.

    Parameters
    ----------
    frames
        Over ``time`` in s, and ``vertex``, ``voxel``, ``channel`` or any other dimensions.
    events
        ``onset``, ``duration`` and ``trial_type``, on the frames' clock.
    name, subject, sitting
        Labels of the run, the subject and the session, for `pairings`.
    simulated
        Whether the data are simulated.
    origin
        A digest of each raw sample, by which data leakage is detected after any processing.
    """

    frames: xr.DataArray
    events: pd.DataFrame = field(default_factory=pd.DataFrame)
    name: str = ""
    subject: str = ""
    sitting: str = ""
    simulated: bool = False
    origin: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    def __post_init__(self) -> None:
        require_dims(self.frames, "time", name="frames")
        require_times(self.frames)
        if self.frames.size < 3 * self.frames.sizes["time"]:
            raise InputError(
                "frames must have at least three values each, for a spatial correlation."
            )
        object.__setattr__(self, "frames", self.frames.transpose("time", ...))
        object.__setattr__(self, "events", build_event_table(self.events))
        if not len(self.origin):
            object.__setattr__(self, "origin", compute_sample_digests(self.frames))

    def __repr__(self) -> str:
        sizes = " x ".join(f"{size:,} {dim}" for dim, size in self.frames.sizes.items())
        origin = " (simulated)" if self.simulated else ""
        return f"<Run {self.name!r}{origin}: {sizes}, {len(self.events)} events>"

    @cached_property
    def values(self) -> np.ndarray:
        """The frames as rows."""
        return self.frames.values.reshape(len(self.frames), -1)

    @cached_property
    def flags(self) -> np.ndarray:
        """Why each frame cannot be decoded, or "" if it can."""
        return flag_frames(self.values)


def flag_frames(values: np.ndarray) -> np.ndarray:
    """Return "not finite", "constant" or an empty string for each row."""
    low, high = values.min(axis=1), values.max(axis=1)
    is_not_finite = ~(np.isfinite(low) & np.isfinite(high))
    return np.select([is_not_finite, low == high], ["not finite", "constant"], "")


def compute_sample_digests(data: xr.DataArray) -> np.ndarray:
    """Return a digest of each distinct, decodable sample, independent of the channel order."""
    values = data.transpose("time", ...).values.reshape(data.sizes["time"], -1)
    digest_chunks = []
    for chunk in split_range(*values.shape, SMALL_CHUNK_SIZE):
        rows = values[chunk].astype(float)
        bits = rows.view(np.uint64)
        sums = (bits ^ (bits >> np.uint64(31))).sum(axis=1)
        digest_chunks.append(
            sums[flag_frames(rows if np.isfinite(rows).all() else np.nan_to_num(rows)) == ""]
        )
    return np.unique(np.concatenate(digest_chunks))


def has_shared_samples(first: Run, second: Run) -> bool:
    """Return whether two runs hold, or were processed with, some of the same samples."""
    shared_count = len(np.intersect1d(first.origin, second.origin, assume_unique=True))
    return shared_count > _MAX_SHARED_FRACTION * min(len(first.origin), len(second.origin))


def check_data_leakage(train: Run, test: Run) -> None:
    """Raise `InputError` if the training and test runs share raw samples."""
    if has_shared_samples(train, test):
        raise InputError(
            f"train={train.name!r} and test={test.name!r} come from the same samples, which "
            "inflates decoding accuracy (data leakage). Use another run, split the recording "
            "before preprocessing, or pass allow_same=True."
        )


def align_run(run: Run, reference: Run) -> Run:
    """Return the run with its coordinates in the reference's order; the sets must be equal."""
    frames, template = run.frames, reference.frames
    if set(frames.dims) != set(template.dims):
        raise InputError(
            f"The run {run.name!r} lies on {format_list(frames.dims[1:])} and {reference.name!r} "
            f"on {format_list(template.dims[1:])}. Put both through the same pipeline."
        )
    for dim in template.dims[1:]:
        index, other_index = frames.get_index(dim), template.get_index(dim)
        if not index.equals(other_index):
            if len(mismatched := index.symmetric_difference(other_index)) or len(index) != len(
                other_index
            ):
                raise InputError(
                    f"The runs {reference.name!r} and {run.name!r} have different fields of view: "
                    f"only one has {dim} {format_list(mismatched)}. Keep what they share, with "
                    "dotkit.decoding.shared_view(runs)."
                )
            frames = frames.isel({dim: index.get_indexer(other_index)})
    for axis in set("xyz") & set(frames.coords) & set(template.coords):
        if not np.allclose(frames[axis].values, template[axis].values, atol=0.01):
            raise InputError(
                f"The runs {reference.name!r} and {run.name!r} have different fields of view: the "
                "same labels lie in different places. Image both on one head and one grid."
            )
    if frames is run.frames and frames.dims == template.dims:
        return run
    return replace(run, frames=frames.transpose(*template.dims))


def shared_view(runs: Sequence[Run]) -> list[Run]:
    """Restrict runs to their common field of view.

    Parameters
    ----------
    runs
        Runs on the same spatial dimension.

    Returns
    -------
    list of Run
        With only the vertices, voxels or channels that all of them have.
    """
    shared = {}
    for dim in runs[0].frames.dims[1:] if runs else ():
        if not all(dim in run.frames.indexes for run in runs):
            raise InputError(f"Not every run has {dim} labels. Put all through the same pipeline.")
        shared[dim] = reduce(pd.Index.intersection, (run.frames.indexes[dim] for run in runs))
        if shared[dim].empty:
            raise InputError(f"The runs share no {dim}. Check that they come from one cap.")
    return [replace(run, frames=run.frames.sel(shared)) for run in runs]
