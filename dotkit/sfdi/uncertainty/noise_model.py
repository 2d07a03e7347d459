"""The noise model: c(fx, wavelength), the SD of reflectance divided by its mean."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.provenance import add_provenance, is_simulated
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.sfdi.forward.reflectance import reflectance
from dotkit.sfdi.pera2018 import FREQUENCIES, phantoms
from dotkit.sfdi.uncertainty.spatial_correlation import noise_correlation
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    align_for_broadcast,
    convert_to_floats,
    format_numbers,
)

Noise = ArrayLike | dict[float, float] | xr.DataArray | xr.Dataset

_INFERRED_SOURCE = (
    "inferred from the text of Pera et al. (2018), not measured; for illustration only"
)
# The only free parameter. It reproduces the ranges of the bound that the paper's text quotes.
_ABSOLUTE_SD = 0.0063
_MAX_NORMAL_MOMENT = 0.5
_QUANTILES = np.array([0.1, 1, 2.5, 10, 25, 50, 75, 90, 97.5, 99, 99.9]) / 100
_LONG_NAMES = {
    "relative_sd": "SD over mean of reflectance",
    "repeat_sd": "the part of the relative SD that differs between repeats",
    "skewness": "skewness",
    "excess_kurtosis": "excess kurtosis",
    "quantiles": "quantiles of the standardised reflectance",
}


def inferred_noise(fx: ArrayLike = FREQUENCIES) -> xr.DataArray:
    """Return an illustrative noise model, **inferred** from Pera et al. (2018) and not measured.

    The paper shows its model only as a figure, and states that the absolute noise is nearly
    constant in frequency. This is such a noise at 659 nm, averaged over the training phantoms.
    Results name it in their ``noise_model`` attribute. Use `fit_noise` for real measurements.

    Parameters
    ----------
    fx
        Spatial frequencies in cycles per mm.

    Returns
    -------
    xarray.DataArray
        Relative SD of reflectance, with dimension ``fx``.
    """
    training = phantoms().sel(wavelength=659, drop=True).query(phantom="training")
    rd = reflectance(training.mua, training.musp, fx, model="diffusion")
    relative_sd = (_ABSOLUTE_SD / rd).mean("phantom").rename("relative_sd")
    return add_provenance(
        set_metadata(relative_sd, "inferred relative noise", units="1"),
        "inferred_noise",
        noise_model=_INFERRED_SOURCE,
    )


def fit_noise(
    repeats: xr.DataArray | Sequence[xr.DataArray], *, region: xr.DataArray | None = None
) -> xr.Dataset:
    """Fit an instrument's noise model to repeated images of homogeneous phantoms.

    As in Pera et al. (2018), c is the SD of all pixels and repeats divided by their mean, averaged
    across phantoms. It therefore includes the fixed noise of the reference image.

    Parameters
    ----------
    repeats
        Calibrated reflectance with dimensions ``fx, y, x`` and any of ``repeat`` (or ``time``),
        ``wavelength`` and ``phantom``; or a list with one such array for each phantom.
    region
        The flat part of the phantoms, such as a `disc`. The whole image by default.

    Returns
    -------
    xarray.Dataset
        ``relative_sd`` and ``spatial_correlation``, which `invert` and `region_mean` use. For each
        phantom: ``phantom_sd``; ``repeat_sd``, the part that averaging would lower;
        ``skewness``, ``excess_kurtosis``, ``quantiles``, and ``normal``, which says that the
        first two are within ±0.5. It warns if most are not.
    """
    if isinstance(repeats, xr.DataArray):
        array = repeats if "phantom" in repeats.dims else repeats.expand_dims("phantom")
        repeats = [array.isel(phantom=i) for i in range(array.sizes["phantom"])]
    if not len(repeats):
        raise InputError("repeats must contain at least one phantom, got none.")
    statistics, correlations = [], []
    for phantom in repeats:
        require_dims(phantom, "fx", *IMAGE_DIMS, name="repeats")
        if "repeat" not in phantom.dims:
            has_time = "time" in phantom.dims
            phantom = phantom.rename(time="repeat") if has_time else phantom.expand_dims("repeat")
        if region is not None:
            phantom = phantom.where(align_for_broadcast(region, phantom, ("region", "reflectance")))
        statistics.append(_compute_noise_statistics(phantom.compute()))
        correlations.append(noise_correlation(phantom))
    try:
        fit = xr.concat(statistics, "phantom", join="exact", coords="different", compat="equals")
    except ValueError as error:
        raise InputError(
            f"repeats must have the same fx and wavelength labels for all phantoms: {error}"
        ) from error
    fit["phantom_sd"] = fit.relative_sd
    fit["relative_sd"] = fit.relative_sd.mean("phantom", keep_attrs=True)
    normal = (abs(fit.skewness) <= _MAX_NORMAL_MOMENT) & (
        abs(fit.excess_kurtosis) <= _MAX_NORMAL_MOMENT
    )
    fit["normal"] = set_metadata(normal, "skewness and excess kurtosis within ±0.5", units="1")
    if normal.mean() < 0.5:
        emit_warning(
            f"The noise is far from Gaussian in {int((~normal).sum())} of {normal.size} images. "
            "Choose a flat region, and look for ripples and specular spots."
        )
    correlations = list(xr.align(*correlations, join="inner"))
    fit["spatial_correlation"] = xr.concat(
        correlations, "phantom", coords="minimal", compat="override"
    ).mean("phantom", keep_attrs=True)
    noun = "phantom" if len(repeats) == 1 else "phantoms"
    origin = f"fitted to {len(repeats)} {'simulated ' if is_simulated(repeats[0]) else ''}{noun}"
    return add_provenance(fit, "fit_noise", *repeats, noise_model=origin)


def _compute_noise_statistics(phantom: xr.DataArray) -> xr.Dataset:
    def compute_image_statistics(
        images: np.ndarray,
    ) -> tuple[float, float, float, float, np.ndarray]:
        images = images[:, np.isfinite(images).all(axis=0)].astype(float)
        if images.size < 100 or not images.mean() > 0 or not images.std() > 0:
            raise InputError(
                "repeats must have at least 100 finite values with a positive mean and SD in every "
                f"image, got {images.size} finite values or a mean or SD that is not positive."
            )
        mean, sd = images.mean(), images.std(ddof=1)
        z = (images - mean) / sd
        repeat_sd = np.sqrt(images.var(axis=0, ddof=1).mean()) if len(images) > 1 else np.nan
        moments = np.mean(z * z * z), np.mean((z * z) ** 2) - 3
        return sd / mean, repeat_sd / mean, *moments, np.quantile(z, _QUANTILES)

    results = xr.apply_ufunc(
        compute_image_statistics,
        phantom,
        input_core_dims=[["repeat", *IMAGE_DIMS]],
        output_core_dims=[[], [], [], [], ["probability"]],
        vectorize=True,
    )
    variables = {
        name: set_metadata(array, long_name, units="1")
        for (name, long_name), array in zip(_LONG_NAMES.items(), results, strict=True)
    }
    return xr.Dataset(variables, {"probability": _QUANTILES}).drop_vars("exposure", errors="ignore")


def resolve_relative_sd(noise: Noise, reference: xr.DataArray) -> xr.Variable:
    """Return the relative SD, aligned to ``reference``, which has dimension ``fx``."""
    if isinstance(noise, dict | pd.Series):
        noise = xr.DataArray(pd.Series(noise).rename_axis("fx"))
    if isinstance(noise, xr.Dataset):
        if "relative_sd" not in noise:
            raise InputError(
                f"noise must have the variable relative_sd, got {list(noise)}. Use fit_noise."
            )
        noise = noise.relative_sd
    if isinstance(noise, xr.DataArray):
        relative_sd = (
            align_for_broadcast(noise, reference, ("noise model", "measurement"))
            .astype(float)
            .compute()
        )
    elif (values := convert_to_floats("noise", noise)).shape in ((), (reference.sizes["fx"],)):
        relative_sd = xr.Variable(("fx",)[: values.ndim], values)
    else:
        raise InputError(
            "noise must be a number, a DataArray, or one value for each of the frequencies "
            f"{format_numbers(reference.fx)}, got {values.size} values."
        )
    values = relative_sd.values
    # Only a noise map may contain NaN.
    is_invalid = ~((values > 0) & (values < 1)) & ~(np.isnan(values) & ("x" in relative_sd.dims))
    if is_invalid.any():
        raise InputError(
            f"noise must be a relative SD between 0 and 1, got {values[is_invalid].flat[0]:g}. "
            "Write 1.5% as 0.015."
        )
    return relative_sd


def get_noise_source(noise: Noise) -> str:
    """Return the origin of a noise model, for the ``noise_model`` attribute."""
    return str(getattr(noise, "attrs", {}).get("noise_model", "given by the user"))
