"""Fitting a design matrix to labelled data by AR-IRLS."""

import numpy as np
import xarray as xr

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import (
    align_labels,
    get_coords_without,
    require_dims,
    require_finite,
    set_metadata,
)
from dotkit.fnirs.signals.filtering import Band, get_filter_band
from dotkit.fnirs.signals.time_axis import estimate_sampling_rate, find_gaps, require_times
from dotkit.fnirs.statistics.contrasts import compute_t_test
from dotkit.fnirs.statistics.filter_detection import detect_filter_band
from dotkit.fnirs.statistics.glm_solver import NoiseSettings, fit_all_series

_MAX_AR_SPAN_S = 8.0  # The longest span of the autoregressive noise model.


_SAMPLES_PER_LAG = 10


_MIN_LOW_PASS_HZ = 0.45  # A low-pass filter from here up leaves the haemodynamic band intact.


def fit_glm(
    data: xr.DataArray,
    design: xr.DataArray,
    *,
    nuisance: xr.DataArray | None = None,
    order: int | None = None,
    robust: bool = True,
) -> xr.Dataset:
    """Fit a design to every series. Samples that are NaN are left out.

    A constant series gives NaN, and so does a regressor whose events all lie in missing data.

    Parameters
    ----------
    data
        Any unfiltered array with ``time``. Data that only a low-pass filter of 0.5 Hz or more has
        passed are accepted, and averaged in bins to a rate under its cutoff.
    design
        Over ``time, regressor``. If it has a ``task`` coordinate, only those regressors are
        reported.
    nuisance
        One further regressor, which may differ along any of the data's dimensions.
    order
        Of the autoregressive noise. By default each series' own, by BIC, up to 8 s of samples.
        The standard errors also allow for any colour that it leaves. 0 is the classical model of
        white noise, which fNIRS noise is not.
    robust
        Whether to down-weight outliers of the whitened series, such as motion artefacts.

    Returns
    -------
    xarray.Dataset
        ``effect``, its standard error ``se``, ``t`` and the two-sided ``p``, over ``regressor``
        and the data's other dimensions; ``covariance``, for `contrast`; ``dof`` and ``ar_order``.
    """
    require_times(data)
    require_dims(design, "time", "regressor", name="design")
    design = align_labels(design, data, "time", names=("design", "data"))
    require_finite(design, "design")
    return fit_design(data, design, nuisance, order, robust, choose_bin_width(data, design, order))


def choose_bin_width(data: xr.DataArray, design: xr.DataArray, order: int | None) -> int:
    """Return how many samples to average so that no frequency is left that a filter has emptied."""
    time = require_times(data)
    rate, band = estimate_sampling_rate(time), get_filter_band(data)
    require_unfiltered(band, "filter history")
    if band[1] is None and order != 0:
        rows = design.transpose("regressor", "time").values
        task = rows[design["task"].values] if "task" in design.coords else rows
        series = data.transpose(..., "time").values.reshape(-1, len(time))
        require_unfiltered(band := detect_filter_band(series, task, rate), "spectrum")
    return 1 if band[1] is None or band[1] >= rate / 2 else int(np.ceil(rate / band[1] / 1.5))


def require_unfiltered(band: Band, evidence: str) -> None:
    low_cutoff, high_cutoff = band
    if low_cutoff or (high_cutoff or np.inf) < _MIN_LOW_PASS_HZ:
        filters = [
            f"a {kind} filter at {cutoff:.2g} Hz"
            for kind, cutoff in zip(("high-pass", "low-pass"), band, strict=True)
            if cutoff
        ]
        raise InputError(
            f"The GLM needs unfiltered data, but their {evidence} shows {' and '.join(filters)}, "
            "which biases effects and p values. Use the data from before the filter, as "
            "band=None leaves them: the model deals with drift and pulse itself."
        )


def broadcast_nuisance(nuisance: xr.DataArray, data: xr.DataArray) -> xr.DataArray:
    for dim in nuisance.dims:
        nuisance = align_labels(nuisance, data, str(dim), names=("nuisance", "data"))
    return nuisance.broadcast_like(data).transpose(*data.dims)


def _regularise_sampling(values: np.ndarray, time: np.ndarray, bin_width: int) -> np.ndarray:
    """Insert NaN at gaps in time, so that whitening restarts there, and average in bins."""
    if len(gap_indices := np.flatnonzero(find_gaps(time))):
        values = np.insert(values.astype(float), gap_indices + 1, np.nan, axis=-1)
    if bin_width == 1:
        return values
    bin_count = values.shape[-1] // bin_width
    return values[..., : bin_count * bin_width].reshape(*values.shape[:-1], -1, bin_width).mean(-1)


def fit_design(
    data: xr.DataArray,
    design: xr.DataArray,
    nuisance: xr.DataArray | None,
    order: int | None,
    robust: bool,
    bin_width: int,
) -> xr.Dataset:
    time = require_times(data)
    rate, sample_count = estimate_sampling_rate(time) / bin_width, len(time) // bin_width
    rows = np.ascontiguousarray(design.transpose("regressor", "time").values, float)
    task = design["task"].values if "task" in design.coords else np.ones(len(rows), bool)
    names = design["regressor"].values[task]
    _require_estimable(rows, task, names)
    max_order = min(round(_MAX_AR_SPAN_S * rate), sample_count // _SAMPLES_PER_LAG)
    ar_order = max_order if order is None else order
    if ar_order != int(ar_order) or not 0 <= 2 * ar_order < sample_count - len(rows) - 1:
        raise InputError(
            f"{sample_count} samples cannot fit {len(rows)} regressors and noise of order "
            f"{ar_order}. Use fewer regressors, or a lower integer order."
        )
    data = data.transpose(..., "time")
    values, scalp = _regularise_sampling(data.values, time, bin_width), None
    if nuisance is not None:
        scalp = _regularise_sampling(broadcast_nuisance(nuisance, data).values, time, bin_width)
    rows = np.nan_to_num(_regularise_sampling(rows, time, bin_width))
    settings = NoiseSettings(int(ar_order), order is None, robust, rate)
    effect, covariance, diagnostics = fit_all_series(
        values, rows, scalp, np.flatnonzero(task), settings
    )

    def build_array(numbers: np.ndarray, *dims: str) -> xr.DataArray:
        coords = get_coords_without(data, "time") | dict.fromkeys(dims, names)
        return xr.DataArray(numbers, coords, (*data.dims[:-1], *dims)).transpose(*dims, ...)

    units = data.attrs.get("units", "1")
    errors = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    effects, search_lengths = build_array(effect, "regressor"), []
    if "search_length" in design.coords:
        attrs = {"long_name": "arc length of the search for the duration", "units": "rad"}
        lengths = design["search_length"].values[task]
        effects = effects.assign_coords(search_length=("regressor", lengths, attrs))
        search_lengths = [effects["search_length"]]
    result = compute_t_test(
        effects,
        build_array(errors, "regressor"),
        build_array(diagnostics[..., 0]),
        units,
        search_lengths,
    ).assign(
        covariance=set_metadata(
            build_array(covariance, "regressor", "other_regressor"),
            "covariance",
            units=f"({units})²",
        ),
        ar_order=set_metadata(build_array(diagnostics[..., 1]), "order of the noise", units="1"),
    )
    options = ("basis", "duration", "estimated_durations", "drift", "high_pass")
    modelled = {name: design.attrs.get(name) for name in options}
    return add_provenance(result, "fit_glm", data, **modelled, order=order, robust=robust)


def _require_estimable(rows: np.ndarray, task: np.ndarray, names: np.ndarray) -> None:
    """Raise `InputError` for collinear task regressors; collinear nuisance is harmless."""
    unit = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-150)
    eigenvalues, eigenvectors = np.linalg.eigh(unit @ unit.T)
    is_inestimable = (
        np.linalg.norm(eigenvectors[task][:, eigenvalues < 1e-11 * eigenvalues[-1]], axis=1) > 1e-3
    )
    if is_inestimable.any():
        raise InputError(
            f"The regressors {format_list(names[is_inestimable])} are empty or cannot be told from "
            "the others. Merge trial types that coincide, or use fewer or wider FIR bins."
        )
