"""Spectral unmixing of absorption into chromophore concentrations, with their uncertainty."""

from functools import partial

import numpy as np
import xarray as xr

from dotkit import spectra
from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.sfdi.xarray_utils import IMAGE_DIMS, map_chunks

_INHERITED_ATTRIBUTES = ("model", "n", "g", "frequencies", "noise_model", "variant")


def chromophores(properties: xr.Dataset, *, others: spectra.Spectra | None = None) -> xr.Dataset:
    """Estimate concentrations by weighted least squares. Dask arrays give a lazy result.

    Parameters
    ----------
    properties
        Result of `invert` or `region_mean`, with at least as many wavelengths as chromophores.
    others
        Spectra besides HbO and HbR, as for `dotkit.spectra.extinction`.

    Returns
    -------
    xarray.Dataset
        ``concentration`` with dimension ``chromo``; ``total`` haemoglobin in µM; and
        ``saturation``, an unclipped fraction. If ``properties`` has ``mua_sd``, it weights the
        wavelengths, and each result has an ``_sd`` from the full ``covariance``. A pixel that is
        NaN at any wavelength is NaN.
    """
    if not isinstance(properties, xr.Dataset) or "mua" not in properties:
        raise InputError(
            f"properties must be a Dataset with mua, got a {type(properties).__name__} without it. "
            "Pass the result of invert or region_mean."
        )
    absorption = properties[[name for name in ("mua", "mua_sd") if name in properties]]
    if "wavelength" in absorption.coords and "wavelength" not in absorption.dims:
        absorption = absorption.expand_dims("wavelength")
    result = map_chunks(
        partial(_unmix_chunk, others=others), absorption, {"wavelength", *IMAGE_DIMS}
    )
    return add_provenance(
        result,
        "chromophores",
        properties,
        **{name: properties.attrs.get(name) for name in _INHERITED_ATTRIBUTES},
    )


def _unmix_chunk(absorption: xr.Dataset, others: spectra.Spectra | None) -> xr.Dataset:
    if "mua_sd" in absorption:
        result = spectra.unmix_with_covariance(absorption.mua, absorption.mua_sd**2, others=others)
    else:
        result = spectra.unmix(absorption.mua, others=others).to_dataset()
    concentration = result.concentration.variable.transpose("chromo", ...)
    dims = concentration.dims[1:]
    oxy, deoxy = concentration.values[:2]
    total = oxy + deoxy
    with np.errstate(divide="ignore", invalid="ignore"):
        saturation = oxy / total
        derived = {
            "total": (dims, total, "total haemoglobin", "µM"),
            "saturation": (dims, saturation, "oxygen saturation", "1"),
        }
        if "covariance" in result:
            matrix = result.covariance.values
            oxy_variance, cross_covariance, deoxy_variance, deoxy_fraction = (
                matrix[0, 0],
                matrix[0, 1],
                matrix[1, 1],
                1 - saturation,
            )
            scaled_variance = (
                deoxy_fraction * (deoxy_fraction * oxy_variance - 2 * saturation * cross_covariance)
                + saturation * saturation * deoxy_variance
            )
            sd = np.sqrt(np.einsum("ii...->i...", matrix), order="C")
            units = result.concentration.units
            derived |= {
                "concentration_sd": (concentration.dims, sd, "SD of the concentration", units),
                "total_sd": (
                    dims,
                    np.sqrt(oxy_variance + 2 * cross_covariance + deoxy_variance),
                    "SD of total haemoglobin",
                    "µM",
                ),
                "saturation_sd": (
                    dims,
                    np.sqrt(scaled_variance) / abs(total),
                    "SD of the saturation",
                    "1",
                ),
            }
    source = absorption.attrs.get("noise_model")
    variables = {}
    for name, (variable_dims, values, long_name, units) in derived.items():
        noise_attrs = {"noise_model": source} if source and name.endswith("_sd") else {}
        variable = xr.Variable(
            variable_dims, values, {"long_name": long_name, "units": units, **noise_attrs}
        )
        variables[name] = variable.transpose(
            *(d for d in result.concentration.dims if d in variable_dims)
        )
    return result.assign(variables)
