"""Arrays for the multi-echo figures, report and dashboard."""

import numpy as np
import pandas as pd
import xarray as xr
from nibabel import orientations

from dotkit import geometry
from dotkit.geometry.volume.voxel_grid import get_grid
from dotkit.multiecho.time_series import compute_moments, get_steady_index
from dotkit_widgets.style import ACCENT, AMBER

LABEL_COLOURS = {"accepted": ACCENT, "rejected": AMBER}
CARPET_SDS = 2.5
_CARPET_ROWS = 300


def build_mosaic(
    values: xr.DataArray, rows: int = 1, columns: int = 6, *, peak: bool = True
) -> tuple[np.ndarray, float]:
    """Return a mosaic of axial slices, inferior to superior, and the pixel aspect (height / width).

    With ``peak``, one slice passes through the largest magnitude.
    """
    affine = get_grid(values)[1]
    orientation = orientations.io_orientation(affine)
    volume = orientations.apply_orientation(geometry.to_volume(values, np.nan), orientation)
    voxel_sizes = np.linalg.norm(affine[:3, :3], axis=0)[np.argsort(orientation[:, 0])]
    volume = volume[
        tuple(slice(indices.min(), indices.max() + 1) for indices in np.isfinite(volume).nonzero())
    ]
    slice_indices = (
        np.linspace(0, volume.shape[2] - 1, rows * columns + 2)[1:-1].round().astype(int)
    )
    if peak:
        peak_index = np.nan_to_num(np.abs(volume)).max(axis=(0, 1)).argmax()
        slice_indices[np.abs(slice_indices - peak_index).argmin()] = peak_index
    tiles = [
        np.pad(volume[:, :, z].T.astype(float), 1, constant_values=np.nan) for z in slice_indices
    ]
    tile_rows = [tiles[row * columns : (row + 1) * columns] for row in reversed(range(rows))]
    return np.block(tile_rows), float(voxel_sizes[1] / voxel_sizes[0])


def compute_colour_limit(values: xr.DataArray) -> float:
    """Return the 99.8th percentile of the magnitudes, or 1 if that is zero."""
    return float(np.nanpercentile(np.abs(values.values), 99.8)) or 1.0


def build_carpet(series: xr.DataArray, reference: xr.DataArray) -> np.ndarray:
    """Return evenly spaced voxels by time, demeaned and divided by the SD of ``reference``."""
    selection = {"voxel": np.linspace(0, series.sizes["voxel"] - 1, _CARPET_ROWS).astype(int)}
    series_subset, reference_subset = (
        array.isel(selection).transpose("time", "voxel") for array in (series, reference)
    )
    sd = compute_moments(reference_subset)[1]
    return np.asarray(
        (series_subset.values - compute_moments(series_subset)[0]) / np.where(sd > 0, sd, np.inf)
    ).T


def compute_spectrum(time_series: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies in Hz and the amplitude spectrum."""
    values, step = (
        time_series.values[get_steady_index(time_series)],
        np.diff(time_series["time"].values).min(),
    )
    return np.fft.rfftfreq(len(values), step)[1:], 2 * np.abs(np.fft.rfft(values))[1:] / len(values)


def fit_echo_models(change: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return two echo times in ms, and the R2* and S0 models' fits to ``change`` at them."""
    times = 1000 * change["echo_time"].values
    span = np.array([0, 1.05 * times.max()])
    return span, span * (times @ change.values) / (times @ times), np.full(2, change.values.mean())


def compute_component_curves(component: xr.Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return x and y of the time course, spectrum, R2* model, S0 model and change at each echo."""
    change = component["echo_change"]
    span, r2, s0 = fit_echo_models(change)
    return [
        (component["time"].values, component["mixing"].values),
        compute_spectrum(component["mixing"]),
        (span, r2),
        (span, s0),
        (1000 * change["echo_time"].values, change.values),
    ]


def compute_marker_sizes(result: xr.Dataset) -> np.ndarray:
    """Return marker diameters in points, increasing with the variance explained."""
    return np.asarray(7 + 15 * np.sqrt(result["varex"].values / result["varex"].values.max()))


def build_component_table(result: xr.Dataset) -> pd.DataFrame:
    """Return each component's metrics, label and deciding rule."""
    names = {"component": "Component", "kappa": "Kappa", "rho": "Rho", "varex": "Variance (%)"}
    names |= {"stability": "Stability", "classification": "Label", "decided_by": "Deciding rule"}
    return pd.DataFrame({v: result[k].values for k, v in names.items() if k in result.variables})


def describe_quality_change(before: xr.Dataset, after: xr.Dataset) -> str:
    """Return a sentence with the median tSNR and DVARS before and after denoising."""
    tsnr, dvars = (
        [np.nanmedian(metrics[name].values) for metrics in (before, after)]
        for name in ("tsnr", "dvars")
    )
    return (
        f"Denoising takes the median tSNR from {tsnr[0]:.1f} to {tsnr[1]:.1f}, and the median "
        f"DVARS from {dvars[0]:.3f}% to {dvars[1]:.3f}%."
    )
