"""Regions of interest (ROIs), and their mean optical properties under correlated noise."""

from functools import partial
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice, require_positive
from dotkit.core.xarray_utils import get_coords_without, require_dims, set_metadata
from dotkit.sfdi.forward.models import Model, ModelName
from dotkit.sfdi.inverse.inversion import invert
from dotkit.sfdi.uncertainty.noise_model import Noise, get_noise_source, resolve_relative_sd
from dotkit.sfdi.uncertainty.spatial_correlation import (
    LAGS,
    count_effective_pixels,
    find_bounding_box,
)
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    align_for_broadcast,
    align_numeric_labels,
    convert_to_floats,
    get_pixel_size,
    map_chunks,
)

_PAPER_DISC_DIAMETER_MM = 2.0


def disc(image: xr.DataArray | xr.Dataset, *, x: float, y: float, diameter: float) -> xr.DataArray:
    """Create a circular region of interest.

    Parameters
    ----------
    image
        Any array with the dimensions ``y, x``.
    x, y, diameter
        Centre and diameter, in the units of the image's coordinates, or in pixels if it has none.

    Returns
    -------
    xarray.DataArray
        Boolean mask with the dimensions ``y, x``.
    """
    require_positive("diameter", diameter)
    pixel_y, pixel_x = _get_pixel_centres(image)
    return _build_region(image, np.hypot(pixel_y - y, pixel_x - x) <= diameter / 2)


def polygon(image: xr.DataArray | xr.Dataset, *, x: ArrayLike, y: ArrayLike) -> xr.DataArray:
    """Create a polygonal region of interest.

    Parameters
    ----------
    image
        Any array with the dimensions ``y, x``.
    x, y
        Coordinates of three or more vertices, in the units of `disc`.

    Returns
    -------
    xarray.DataArray
        Boolean mask with the dimensions ``y, x``.
    """
    xs, ys = convert_to_floats("x", x), convert_to_floats("y", y)
    if xs.shape != ys.shape or xs.ndim != 1 or len(xs) < 3:
        raise InputError(
            f"x and y must be lists of equal length, at least 3, got shapes {xs.shape} and "
            f"{ys.shape}."
        )
    pixel_y, pixel_x = _get_pixel_centres(image)
    inside = np.zeros((pixel_y.size, pixel_x.size), bool)
    for x0, y0, x1, y1 in zip(xs, ys, np.roll(xs, 1), np.roll(ys, 1), strict=True):
        rows = (y0 > pixel_y[:, 0]) != (y1 > pixel_y[:, 0])
        inside[rows] ^= pixel_x < x0 + (pixel_y[rows] - y0) * (x1 - x0) / (y1 - y0)
    return _build_region(image, inside)


def region_mean(
    reflectance: xr.DataArray,
    region: xr.DataArray,
    *,
    noise: Noise,
    correlation: xr.DataArray | None = None,
    model: ModelName | Model = "monte_carlo",
    variant: Literal["default", "original"] = "default",
) -> xr.Dataset:
    """Estimate the optical properties of a homogeneous region, with their SDs.

    Parameters
    ----------
    reflectance, noise, model
        As for `invert`, with the dimensions ``y, x``.
    region
        Boolean mask with the dimensions ``y, x``. NaN pixels are excluded.
    correlation
        From `noise_correlation`. A ``noise`` from `fit_noise` holds one already.
    variant
        "default" inverts the mean reflectance, whose variance is a pixel's divided by
        ``effective_pixels``. "original" averages the pixels' properties, which keeps their bias,
        and counts one effective pixel for each disc of 2 mm in the area.

    Returns
    -------
    xarray.Dataset
        The variables of `invert`, ``pixels`` (the number averaged) and ``effective_pixels``.
    """
    require_dims(reflectance, "fx", *IMAGE_DIMS, name="reflectance")
    require_dims(region, *IMAGE_DIMS, name="region")
    require_choice("variant", variant, ("default", "original"))
    mask = xr.DataArray(
        align_for_broadcast(region, reflectance, ("region", "image")).transpose(*IMAGE_DIMS) > 0
    )
    if not mask.any():
        raise InputError(
            "region must contain at least one pixel, got none. Check its position and units."
        )
    box, pixel_size = find_bounding_box(mask), get_pixel_size(reflectance)
    relative_sd = resolve_relative_sd(noise, reflectance).isel(box, missing_dims="ignore")
    cropped, mask = reflectance.isel(box), mask.isel(box)
    pixel_noise = xr.DataArray(relative_sd, attrs={"noise_model": get_noise_source(noise)})
    if variant == "original":
        if pixel_size is None:
            raise InputError(
                'reflectance must have x in mm for variant="original", got no such coordinate. '
                "Pass pixel_size= to read."
            )
        result = _average_pixel_estimates(
            invert(cropped, model=model, noise=pixel_noise), mask, pixel_size
        )
    else:
        if correlation is None and isinstance(noise, xr.Dataset):
            correlation = noise.get("spatial_correlation")
        if correlation is None:
            raise InputError(
                "correlation must be the noise's spatial correlation, got None. Pass the result of "
                'noise_correlation, or that of fit_noise as noise, or variant="original".'
            )
        average_chunk = partial(
            _average_region, mask=mask.values, correlation=_align_correlation(correlation, cropped)
        )
        sums = map_chunks(
            average_chunk, cropped.rename("rd").to_dataset(), {"fx", *IMAGE_DIMS}
        ).compute()
        if set(IMAGE_DIMS) <= set(pixel_noise.dims):
            pixel_noise = (pixel_noise**2).where(mask).mean(IMAGE_DIMS) ** 0.5
        mean_noise = pixel_noise.variable / sums.effective_pixels.variable.fillna(1) ** 0.5
        result = invert(
            sums.rd.assign_attrs(reflectance.attrs),
            model=model,
            noise=xr.DataArray(mean_noise, attrs={"noise_model": get_noise_source(noise)}),
        ).assign(pixels=sums.pixels, effective_pixels=sums.effective_pixels)
    result["pixels"] = set_metadata(result.pixels, "pixels averaged", units="1")
    effective = set_metadata(result.effective_pixels, "effective number of pixels", units="1")
    return add_provenance(
        result.assign(effective_pixels=effective), "region_mean", reflectance, variant=variant
    )


def _align_correlation(correlation: xr.DataArray, reference: xr.DataArray) -> np.ndarray:
    require_dims(correlation, *LAGS, name="correlation")
    if "fx" in correlation.dims:
        correlation = align_numeric_labels(
            correlation, reference, "fx", ("correlation", "measurement")
        )
    lags = {dim: correlation.sizes[dim] for dim in LAGS}
    if len(set(lags.values())) > 1 or not lags["lag_x"] % 2:
        raise InputError(
            f"correlation must have the same odd number of lags in y and x, got {lags}."
        )
    return correlation.variable.set_dims({"fx": reference.sizes["fx"], **lags}).values


def _average_region(cropped: xr.Dataset, mask: np.ndarray, correlation: np.ndarray) -> xr.Dataset:
    ordered = cropped.rd.variable.transpose(..., "fx", *IMAGE_DIMS)
    values, full_region_count = ordered.values, count_effective_pixels(mask, correlation)
    means, effective = np.full((2, *values.shape[:-2]), np.nan)
    counts = np.zeros(values.shape[:-3], int)
    for index in np.ndindex(counts.shape):
        valid_mask = mask & np.isfinite(values[index]).all(axis=0)
        counts[index] = valid_mask.sum()
        if counts[index]:
            means[index] = values[index][:, valid_mask].mean(axis=1, dtype=float)
            complete = counts[index] == mask.sum()
            effective[index] = (
                full_region_count if complete else count_effective_pixels(valid_mask, correlation)
            )
    dims = ordered.dims[:-2]
    variables = {
        "rd": (dims, means),
        "effective_pixels": (dims, effective),
        "pixels": (dims[:-1], counts),
    }
    return xr.Dataset(variables, get_coords_without(cropped, *IMAGE_DIMS))


def _average_pixel_estimates(
    pixels: xr.Dataset, mask: xr.DataArray, pixel_size: float
) -> xr.Dataset:
    valid_mask = mask & (pixels.flag == 0)
    count = valid_mask.sum(IMAGE_DIMS)
    effective = (count * pixel_size**2 / (np.pi * _PAPER_DISC_DIAMETER_MM**2 / 4)).clip(min=1)
    result = (
        pixels.drop_vars(["flag", "outside"]).where(valid_mask).mean(IMAGE_DIMS, keep_attrs=True)
    )
    for name in ("mua_sd", "musp_sd"):
        result[name] = (result[name] / np.sqrt(effective)).assign_attrs(pixels[name].attrs)
    outside = (mask & (pixels.flag == 1)).sum().assign_attrs(pixels.outside.attrs)
    return result.assign(pixels=count, effective_pixels=effective, outside=outside).compute()


def _get_pixel_centres(image: xr.DataArray | xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    if not set(IMAGE_DIMS) <= set(dims := getattr(image, "dims", ())):
        raise InputError(f"image must have the dimensions y and x, got {tuple(dims)}.")
    return image["y"].values[:, None], image["x"].values


def _build_region(image: xr.DataArray | xr.Dataset, inside: np.ndarray) -> xr.DataArray:
    coords = {dim: image[dim].variable for dim in IMAGE_DIMS if dim in image.indexes}
    return set_metadata(xr.DataArray(inside, coords, IMAGE_DIMS, "region"), "region", units="1")
