"""Conversion of labelled inputs to matrices, and of the solutions to a labelled Dataset."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import sparse

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.intervals import Interval, is_within
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import (
    align_labels,
    build_variable,
    get_coords_along,
    get_coords_without,
    require_dims,
    require_finite,
)
from dotkit.geometry.head_model.surface_to_volume import get_vertex_indices
from dotkit.geometry.mesh.surface import Surface

MIN_BASELINE_SAMPLES = 5
ZERO_SENSITIVITY_MESSAGE = (
    "The sensitivity must have a non-zero element, got all zeros: no light reaches the selected "
    "vertices or voxels."
)


@dataclass(frozen=True)
class VariableSpec:
    """The dimensions (for one case) and the metadata of a variable of the result."""

    dims: tuple[str, ...]
    long_name: str
    units: str = "1"


ABSORPTION = VariableSpec(("vertex", "time"), "absorption change", "1/mm")


@dataclass(frozen=True)
class FieldOfView:
    """A subset of the cortex's vertices. ``indices`` are int64 bytes, so that it is hashable."""

    cortex: Surface
    indices: bytes

    def extract_subgraph(self, graph: sparse.csr_array) -> sparse.csr_array:
        """Return the subgraph that these vertices induce in a graph of the full cortex."""
        vertices = np.frombuffer(self.indices, np.int64)
        return graph[vertices][:, vertices]


class DataCases:
    """Data whose dimensions other than ``channel`` and ``time`` are flattened into cases.

    ``spatial_coords`` are the coordinates of the result's vertices or voxels. A window with fewer
    than ``min_window_samples`` samples is widened for the solver and cropped in the result.
    ``other_inputs`` are the arrays besides ``data`` whose provenance the result inherits.
    """

    def __init__(
        self,
        data: xr.DataArray,
        spatial_coords: Mapping[Hashable, Any],
        baseline: Interval | None,
        window: Interval | None,
        min_window_samples: int = 1,
        other_inputs: Sequence[xr.DataArray | None] = (),
    ) -> None:
        _validate_data(data)
        self.spatial_coords, self.other_inputs = spatial_coords, other_inputs
        self.dims = [dim for dim in data.dims if dim not in ("channel", "time")]
        self.shape = [data.sizes[dim] for dim in self.dims]
        self.data = data.transpose(*self.dims, "channel", "time")
        self.times = np.asarray(data["time"].values, float)
        if not (np.diff(self.times) > 0).all():
            raise InputError(
                "The data's times must be strictly increasing. Sort them with sortby('time')."
            )
        self.baseline = (min(self.times[0], 0.0), 0.0) if baseline is None else baseline
        self.window = (self.times[0], self.times[-1]) if window is None else window
        self.in_baseline = is_within(self.times, self.baseline)
        self.is_requested = self.in_window = is_within(self.times, self.window)
        if not self.in_window.any():
            raise InputError(
                f"window must contain a sample of the data ({self.times[0]:g} to "
                f"{self.times[-1]:g} s), got {self.window[0]:g} to {self.window[1]:g} s."
            )
        while self.in_window.sum() < min(min_window_samples, len(self.times)):
            self.in_window = np.convolve(self.in_window, [1, 1, 1])[1:-1] > 0
        require_finite(self.data, "The data")
        self.samples = np.asarray(self.data.values, float).reshape(-1, *self.data.shape[-2:])

    def __len__(self) -> int:
        return len(self.samples)

    def group_cases_by_source(self) -> list[np.ndarray]:
        """Return the case indices in groups that differ only in wavelength."""
        cases = np.arange(len(self)).reshape(self.shape)
        if "wavelength" not in self.dims:
            return list(cases.reshape(-1, 1))
        cases = np.moveaxis(cases, self.dims.index("wavelength"), -1)
        return list(cases.reshape(-1, cases.shape[-1]))

    def compute_changes(self, case: int) -> np.ndarray:
        """Return the window's samples minus the baseline mean, with shape (channel, time)."""
        baseline_mean = self._get_baseline_samples(case).mean(axis=1, keepdims=True)
        return self.samples[case][:, self.in_window] - baseline_mean

    def build_dataset(
        self,
        solutions: Sequence[Mapping[str, Any]],
        specs: Mapping[str, VariableSpec],
        *,
        method: str,
        **parameters: Any,
    ) -> xr.Dataset:
        """Stack the arrays of all cases into a Dataset, with the provenance of ``method``."""
        variables = {}
        for name, spec in specs.items():
            arrays = [np.asarray(solution[name]) for solution in solutions]
            stacked = arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
            if "time" in spec.dims and self.is_requested is not self.in_window:
                stacked = stacked[..., self.is_requested[self.in_window]]
            variables[name] = build_variable(
                (*self.dims, *spec.dims),
                stacked.reshape((*self.shape, *stacked.shape[1:])),
                spec.long_name,
                spec.units,
            )
        coords = get_coords_without(self.data, "channel", "time")
        coords["time"] = build_variable("time", self.times[self.is_requested], "time", "s")
        return add_provenance(
            xr.Dataset(variables, {**coords, **self.spatial_coords}),
            method,
            self.data,
            *self.other_inputs,
            baseline=self.baseline,
            window=self.window,
            method=method,
            **parameters,
        )

    def _get_baseline_samples(self, case: int) -> np.ndarray:
        if (sample_count := self.in_baseline.sum()) < MIN_BASELINE_SAMPLES:
            raise InputError(
                f"The baseline, {self.baseline[0]:g} to {self.baseline[1]:g} s, is too short for a "
                f"noise estimate: it must have at least {MIN_BASELINE_SAMPLES} samples, got "
                f"{sample_count}. Start the epochs earlier, or specify a longer baseline."
            )
        return self.samples[case][:, self.in_baseline]


class InverseProblem(DataCases):
    """A sensitivity on the cortex and data, aligned by coordinate.

    Each case has one sensitivity matrix. Channels that are missing from the data, such as rejected
    ones, are not used.
    """

    def __init__(
        self,
        sensitivity: xr.DataArray,
        data: xr.DataArray,
        cortex: Surface,
        baseline: Interval | None,
        window: Interval | None,
        min_window_samples: int = 1,
        noise: xr.DataArray | None = None,
    ) -> None:
        require_dims(sensitivity, "channel", "vertex", name="The sensitivity")
        sensitivity = align_sensitivity(sensitivity, data)
        coords = get_spatial_coords(sensitivity, cortex)
        super().__init__(data, coords, baseline, window, min_window_samples, (sensitivity, noise))
        self.field_of_view = FieldOfView(cortex, coords["vertex"].astype(np.int64).tobytes())
        require_finite(sensitivity, "The sensitivity")
        self.noise = None if noise is None else self._align_noise(noise)

        shared_dims = [dim for dim in self.dims if dim in sensitivity.dims]
        matrices = sensitivity.transpose(*shared_dims, "channel", "vertex").values
        self.matrices = matrices.reshape(-1, *matrices.shape[-2:])
        if not self.matrices.any(axis=(1, 2)).all():
            raise InputError(ZERO_SENSITIVITY_MESSAGE)
        sizes = [data.sizes[dim] if dim in shared_dims else 1 for dim in self.dims]
        indices = np.arange(len(self.matrices)).reshape(sizes)
        self.matrix_indices = np.broadcast_to(indices, self.shape).ravel()

    def get_matrix(self, case: int) -> np.ndarray:
        """Return the sensitivity in float64, with shape (channel, vertex)."""
        return np.asarray(self.matrices[self.matrix_indices[case]], float)

    def compute_noise_variance(self, case: int) -> np.ndarray:
        """Return each channel's noise variance."""
        return self.get_noise_samples(case).var(axis=1, ddof=1)

    def get_noise_samples(self, case: int) -> np.ndarray:
        """Return the centred ``noise``, or else baseline, with shape (channel, sample)."""
        noise = self._get_baseline_samples(case) if self.noise is None else self.noise[case]
        if (is_constant := np.ptp(noise, axis=1) == 0).any():
            raise InputError(
                f"Channel {format_list(self.data['channel'].values[is_constant])} is constant in "
                f"the {'baseline' if self.noise is None else 'noise'}, so its noise variance "
                "cannot be estimated. Drop it, or add noise to simulated data."
            )
        return noise - noise.mean(axis=1, keepdims=True)

    def _align_noise(self, noise: xr.DataArray) -> np.ndarray:
        """Return the noise with shape (case, channel, sample)."""
        require_dims(noise, "channel", name="The noise")
        for dim in (*self.dims, "channel"):
            if dim in noise.dims:
                noise = align_labels(noise, self.data, str(dim), names=("noise", "data"))
            else:
                noise = noise.expand_dims({dim: self.data.sizes[dim]})
        if "wavelength" in noise.dims and "wavelength" not in self.dims:
            raise InputError(
                "The noise must not have a 'wavelength' dimension if the data have none. Select "
                "the data's wavelength."
            )
        require_finite(noise, "The noise")
        transposed = noise.transpose(*self.dims, "channel", ...).values
        return np.asarray(transposed, float).reshape(*self.samples.shape[:2], -1)


def get_spatial_dimension(
    array: xr.DataArray, name: str = "The sensitivity"
) -> Literal["voxel", "vertex"]:
    """Return the spatial dimension of a non-empty array, which messages call ``name``."""
    require_dims(array, name=name)
    if array.size == 0 or not {"voxel", "vertex"} & set(array.dims):
        raise InputError(
            f"{name} must be non-empty and have a 'voxel' or 'vertex' dimension, "
            f"got sizes {dict(array.sizes)}."
        )
    return "voxel" if "voxel" in array.dims else "vertex"


def get_spatial_coords(
    array: xr.DataArray, cortex: Surface | None, name: str = "The sensitivity"
) -> dict[Hashable, Any]:
    """Return the coordinates of an array's voxels, or of its vertices on ``cortex``."""
    if get_spatial_dimension(array, name) == "voxel":
        return get_coords_along(array, "voxel")
    if not isinstance(cortex, Surface):
        raise InputError(
            "cortex must be a Surface for an array with a 'vertex' dimension, got "
            f"{type(cortex).__name__}. Pass head.cortex."
        )
    vertices = get_vertex_indices(array, cortex, name)
    coords: dict[Hashable, Any] = {"vertex": vertices}
    for axis, values in zip("xyz", cortex.vertices[vertices].T, strict=True):
        coords[axis] = build_variable("vertex", values, axis, "mm")
    return coords


def align_sensitivity(sensitivity: xr.DataArray, data: xr.DataArray) -> xr.DataArray:
    """Select the data's channels and wavelengths from the sensitivity, in the data's order."""
    _validate_data(data)
    names = ("sensitivity", "data")
    # A scalar wavelength coordinate on either side must also agree with the other side.
    if (
        "wavelength" in set(sensitivity.coords) - set(sensitivity.dims)
        and "wavelength" in data.coords
    ):
        sensitivity = sensitivity.expand_dims("wavelength")
    for dim in sensitivity.dims:
        if dim in data.dims:
            sensitivity = align_labels(sensitivity, data, str(dim), names=names)
        elif dim in data.coords and data[dim].ndim == 0:
            label = data[dim].expand_dims(dim)
            sensitivity = align_labels(sensitivity, label, str(dim), names=names).squeeze(dim)
        elif dim not in ("vertex", "voxel"):
            raise InputError(
                f"The data must have the sensitivity's dimension {dim!r}, got "
                f"({format_list(data.dims)}). Pass changes in optical density for each {dim}, or "
                f"select one {dim} of the sensitivity."
            )
    return sensitivity


def _validate_data(data: xr.DataArray) -> None:
    require_dims(data, "channel", "time", name="The data")
    if "time" not in data.indexes:
        raise InputError("The data must have a 'time' coordinate in seconds.")
    if data.size == 0:
        raise InputError(f"The data must be non-empty, got sizes {dict(data.sizes)}.")
