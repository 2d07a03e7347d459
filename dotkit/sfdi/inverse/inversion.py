"""Inversion of reflectance into optical properties, with their uncertainty."""

from functools import partial

import numpy as np
import xarray as xr

from dotkit.core.chunking import MEDIUM_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import get_coords_without, require_dims
from dotkit.sfdi.forward.models import Model, ModelName, forward_model
from dotkit.sfdi.inverse.gauss_newton import OUTSIDE, fit_flagged_pixels
from dotkit.sfdi.inverse.lookup_table import build_lookup_table, look_up_pixels
from dotkit.sfdi.uncertainty.noise_model import Noise, get_noise_source, resolve_relative_sd
from dotkit.sfdi.xarray_utils import (
    IMAGE_DIMS,
    get_labels,
    get_quantity_attrs,
    map_chunks,
    validate_frequencies,
)

_MIN_TABLE_PIXELS = 100_000
_MAX_MEDIAN_REFLECTANCE = 1.5
_FLAG_ATTRIBUTES = {
    "long_name": "0 good, 1 outside the table, 2 missing or masked",
    "units": "1",
    "flag_meanings": "good outside missing",
}


def invert(
    reflectance: xr.DataArray,
    *,
    model: ModelName | Model = "monte_carlo",
    noise: Noise | None = None,
    n: float | None = None,
    g: float | None = None,
) -> xr.Dataset:
    """Estimate the absorption and reduced scattering coefficients of every pixel, in 1/mm.

    Two frequencies are inverted by lookup table, and more by weighted least squares. A Dask array
    gives a lazy result.

    Parameters
    ----------
    reflectance
        Fractions, with an ``fx`` dimension in cycles per mm.
    model, n, g
        As for `forward_model`. It must be the model that calibrated the reflectance.
    noise
        The relative SD of reflectance: a number, one for each frequency, a DataArray, or the
        result of `fit_noise`. Without it, all frequencies count as equally precise.

    Returns
    -------
    xarray.Dataset
        ``mua``, ``musp`` and ``flag``; with ``noise``, the reduced Cramér-Rao bound at the
        estimate as ``mua_sd``, ``musp_sd`` and ``correlation``. A pixel that no tissue in the
        table explains is NaN with flag 1, and ``outside`` counts those. A NaN input has flag 2.

    References
    ----------
    Pera et al., Biomedical Optics Express 9, 661 (2018).

    Examples
    --------
    >>> from dotkit import sfdi
    >>> properties = sfdi.invert(sfdi.reflectance(0.01, 1.2, [0, 0.1]), noise=0.02)
    >>> round(properties.mua.item(), 4), round(properties.musp.item(), 2)
    (0.01, 1.2)
    """
    model = forward_model(model, n=n, g=g)
    require_dims(reflectance, name="reflectance")
    fx = validate_frequencies(get_labels(reflectance, "fx", "reflectance"))
    require_dims(reflectance, "fx", name="reflectance")
    if (calibrated_with := reflectance.attrs.get("calibrated_with", str(model))) != str(model):
        raise InputError(
            f"model must be the one that calibrated the reflectance ({calibrated_with}), got "
            f"({model}). Pass the same model to calibrate and invert."
        )
    relative_sd = xr.Variable((), 1.0) if noise is None else resolve_relative_sd(noise, reflectance)
    invert_chunk = partial(
        _invert_chunk, fx=fx, model=model, relative_sd=relative_sd, has_noise=noise is not None
    )
    result = map_chunks(
        invert_chunk, reflectance, {"fx", "wavelength", *IMAGE_DIMS, *map(str, relative_sd.dims)}
    )
    outside = np.count_nonzero(result.variables["flag"].data == OUTSIDE)
    result["outside"] = (), outside, {"long_name": "pixels outside the table", "units": "1"}
    source = None if noise is None else get_noise_source(noise)
    for name in ("mua_sd", "musp_sd") if source else ():
        result.variables[name].attrs["noise_model"] = source
    return add_provenance(
        result, "invert", reflectance, **model.parameters, frequencies=fx, noise_model=source
    )


def _invert_chunk(
    reflectance: xr.DataArray,
    *,
    fx: np.ndarray,
    model: Model,
    relative_sd: xr.Variable,
    has_noise: bool,
) -> xr.Dataset:
    ordered = reflectance.variable.transpose("fx", ...)
    measured, noise = ordered.values, relative_sd.set_dims(dict(ordered.sizes)).values
    shape = measured.shape[1:]
    order: slice | np.ndarray = slice(None) if (np.diff(fx) > 0).all() else np.argsort(fx)
    _require_fractions(measured[fx.argmin()])
    fx = fx[order].copy()

    # Slices of the leading axes are views, where flattening everything would copy.
    leading_ndim = max((i for i in range(len(shape)) if np.prod(shape[i:]) >= 2**14), default=0)
    size = int(np.prod(shape[leading_ndim:]))
    out = np.empty((5 if has_noise else 2, *shape[:leading_ndim], size), np.float32)
    flag = np.ones(out.shape[1:], np.uint8)
    use_table = flag.size >= _MIN_TABLE_PIXELS
    empty_tables = (np.empty((0, 0, 0), np.float32),) * 3
    initial_table, values, slopes = (
        build_lookup_table(model, fx[0] / fx[-1]) if use_table else empty_tables
    )
    constants = model.boundary, model.correction, model.limits, fx

    def invert_pixels(task: tuple) -> None:
        # Contiguous copies, so that each kernel is compiled for one memory layout.
        rd, sd = (np.array(array[order], float, order="C") for array in task[:2])
        if use_table and len(fx) == 2:
            look_up_pixels(rd, sd, fx[-1], values, slopes, *task[2:])
        fit_flagged_pixels(*constants, rd, sd, initial_table, *task[2:])

    tasks = []
    for index in np.ndindex(shape[:leading_ndim]):
        rows = [array[:, *index].reshape(len(array), size) for array in (measured, noise, out)]
        for chunk in split_range(size, len(fx), MEDIUM_CHUNK_SIZE):
            results = (*rows[2][:, chunk], *[np.empty(0, np.float32)] * (5 - len(out)))
            tasks.append((rows[0][:, chunk], rows[1][:, chunk], results, flag[index][chunk]))
    list(thread_map(invert_pixels, tasks))

    attrs = {
        "mua": get_quantity_attrs("mua"),
        "musp": get_quantity_attrs("musp"),
        "mua_sd": {"long_name": "SD of the absorption coefficient", "units": "1/mm"},
        "musp_sd": {"long_name": "SD of the reduced scattering coefficient", "units": "1/mm"},
        "correlation": {"long_name": "correlation of the errors of μa and μs′", "units": "1"},
    }
    dims = ordered.dims[1:]
    variables = {
        name: (dims, array.reshape(shape), attrs[name])
        for name, array in zip(attrs, out, strict=False)
    }
    variables["flag"] = dims, flag.reshape(shape), _FLAG_ATTRIBUTES
    return xr.Dataset(variables, get_coords_without(reflectance, "fx"))


def _require_fractions(lowest: np.ndarray) -> None:
    # A prime stride does not alias with the row length.
    sample = lowest.flat[:: 1009 if lowest.size > 10**5 else 1]
    positive = sample[sample > 0]
    if positive.size and (median := np.median(positive)) > _MAX_MEDIAN_REFLECTANCE:
        raise InputError(
            f"reflectance must be a fraction below 1, got a median of {median:.3g}. Divide "
            "it by 100 if it is in percent, or calibrate it if it is in counts."
        )
