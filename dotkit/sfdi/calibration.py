"""Calibration of demodulated amplitude against a phantom of known optical properties."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.exceptions import InputError
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import require_dims, set_metadata
from dotkit.sfdi.forward.models import Model, ModelName, forward_model
from dotkit.sfdi.forward.reflectance import reflectance
from dotkit.sfdi.xarray_utils import IMAGE_DIMS, align_for_broadcast, convert_to_floats, get_labels

_NAMES = "reference", "sample"
_REMEDY_BY_ATTRIBUTE = {
    "units": "Give exposures for both or for neither.",
    "binning": "Use the same binning for both.",
    "planar": "Demodulate both in the same way.",
}


def calibrate(
    amplitude: xr.DataArray,
    reference: xr.DataArray,
    *,
    mua: ArrayLike,
    musp: ArrayLike,
    model: ModelName | Model = "monte_carlo",
) -> xr.DataArray:
    """Convert amplitude to reflectance: amplitude / reference × the phantom's model reflectance.

    Parameters
    ----------
    amplitude, reference
        From `demodulate` or `demodulate_snapshot`, of the sample and of a homogeneous phantom in
        the same geometry. The reference's ``time`` or ``repeat`` is averaged. Where it is masked
        or not positive, the result is NaN.
    mua, musp
        The phantom's optical properties in 1/mm: a number, one for each wavelength of
        ``reference``, or a DataArray with dimension ``wavelength``.
    model
        As for `forward_model`. `invert` must be given the same.

    Returns
    -------
    xarray.DataArray
        Diffuse reflectance as a fraction, with the dimensions of ``amplitude``.
    """
    require_dims(amplitude, "fx", name="amplitude")
    require_dims(reference, "fx", name="reference")
    model = forward_model(model)
    if "phase" in amplitude.dims and "phase" in reference.dims and "planar" not in amplitude.attrs:
        raise InputError(
            "amplitude must be demodulated, got frames with a phase dimension. Call demodulate "
            "first."
        )
    if reference.sizes.keys() & set(IMAGE_DIMS) != amplitude.sizes.keys() & set(IMAGE_DIMS):
        raise InputError(
            "amplitude and reference must both have the dimensions y and x, or neither, got "
            f"{amplitude.dims} and {reference.dims}."
        )
    get_labels(reference, "fx", "reference")
    if amplitude.sizes.get("wavelength", 1) > 1 and "wavelength" not in reference.dims:
        raise InputError(
            "reference must have a wavelength dimension if amplitude has several wavelengths, got "
            f"{reference.dims}. Image the phantom at every wavelength."
        )
    properties = (
        _convert_phantom_property("mua", mua, reference),
        _convert_phantom_property("musp", musp, reference),
    )
    rd = reflectance(*properties, get_labels(amplitude, "fx", "amplitude"), model=model)
    if not np.isfinite(rd.values).all():
        raise InputError(
            "mua and musp must be finite, in 1/mm and within the model's range, got "
            f"{properties[0].values} and {properties[1].values}."
        )
    repeats = [dim for dim in ("time", "repeat") if dim in reference.dims]
    reference_amplitude = align_for_broadcast(
        reference.mean(repeats) if repeats else reference, amplitude, _NAMES
    ).compute()
    for name, remedy in _REMEDY_BY_ATTRIBUTE.items():
        sample_value, reference_value = amplitude.attrs.get(name), reference.attrs.get(name)
        if None not in (sample_value, reference_value) and sample_value != reference_value:
            raise InputError(
                f"reference must have the sample's {name}, {sample_value}, "
                f"got {reference_value}. {remedy}"
            )
    expected = align_for_broadcast(rd, amplitude, ("phantom's table of properties", "sample"))
    if extra := set(expected.dims) - set(reference_amplitude.dims):
        raise InputError(
            f"mua and musp must have only dimensions of reference, got {extra.pop()!r}."
        )
    dtype = np.result_type(amplitude.dtype, np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = np.divide(
            expected.set_dims(dict(reference_amplitude.sizes)).values,
            reference_amplitude.values,
            dtype=dtype,
        )
    gain[reference_amplitude.values <= 0] = np.nan
    values = amplitude.variable * xr.Variable(reference_amplitude.dims, gain)
    result = xr.DataArray(values, amplitude.coords, name="reflectance")
    return add_provenance(
        set_metadata(result, "diffuse reflectance", units="1"),
        "calibrate",
        amplitude,
        reference,
        calibrated_with=str(model),
        **model.parameters,
        reference_mua=properties[0].values,
        reference_musp=properties[1].values,
    )


def calibration_model(calibrated: xr.DataArray) -> Model:
    """Return the forward model that computed or calibrated a reflectance.

    Parameters
    ----------
    calibrated
        Result of `calibrate` or `reflectance`.

    Returns
    -------
    Model
        The model that its attributes name, or the default model if they name none.
    """
    attrs = calibrated.attrs
    settings = {name: attrs[name] for name in ("n", "g", "photons", "seed") if name in attrs}
    return forward_model(attrs.get("model", "monte_carlo"), **settings)


def _convert_phantom_property(name: str, value: ArrayLike, reference: xr.DataArray) -> xr.DataArray:
    if isinstance(value, xr.DataArray):
        return value
    values, count = convert_to_floats(name, value), reference.sizes.get("wavelength", 1)
    if values.size == 1:
        return xr.DataArray(values.item())
    if values.shape != (count,):
        raise InputError(
            f"{name} must have one value, or one per wavelength ({count}), got {values.size}."
        )
    return xr.DataArray(values, {"wavelength": reference.wavelength.values}, "wavelength")
