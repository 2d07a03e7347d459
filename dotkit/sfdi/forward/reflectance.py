"""Diffuse reflectance (Rd), its derivatives and the sampling depth, from optical properties."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.chunking import SMALL_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import set_metadata
from dotkit.sfdi.forward.constants import DEPTH_PERCENTS
from dotkit.sfdi.forward.models import Model, ModelName, forward_model
from dotkit.sfdi.forward.reflectance_kernels import evaluate_model
from dotkit.sfdi.xarray_utils import IMAGE_DIMS, build_coordinate, convert_to_floats


def reflectance(
    mua: ArrayLike,
    musp: ArrayLike,
    fx: ArrayLike,
    *,
    model: ModelName | Model = "monte_carlo",
    n: float | None = None,
    g: float | None = None,
) -> xr.DataArray:
    """Compute the diffuse reflectance of a homogeneous half-space, per photon that enters it.

    Parameters
    ----------
    mua, musp
        Absorption and reduced scattering coefficients in 1/mm. DataArrays are aligned by
        coordinate. NumPy arrays broadcast, and get the dimension ``sample`` or ``y, x``.
    fx
        Spatial frequencies in cycles per mm. A list becomes the last dimension.
    model, n, g
        As for `forward_model`.

    Returns
    -------
    xarray.DataArray
        Reflectance as a fraction. Outside the Monte Carlo table it is NaN, with a warning.

    References
    ----------
    Cuccia et al. (2009), for the diffusion model.

    Examples
    --------
    >>> from dotkit import sfdi
    >>> sfdi.reflectance(0.01, 1.0, [0, 0.1], model="diffusion").values.round(3)
    array([0.615, 0.251])
    """
    model = forward_model(model, n=n, g=g)
    (rd,) = _evaluate_arrays(*broadcast_properties(mua, musp), fx, model, field_count=1)
    rd = set_metadata(rd.rename("reflectance"), "diffuse reflectance", units="1")
    return add_provenance(rd, "reflectance", mua, musp, **model.parameters)


def derivatives(
    mua: ArrayLike, musp: ArrayLike, fx: ArrayLike, *, model: ModelName | Model = "monte_carlo"
) -> xr.Dataset:
    """Compute reflectance and its logarithmic derivatives, in closed form.

    Parameters
    ----------
    mua, musp, fx, model
        As for `reflectance`.

    Returns
    -------
    xarray.Dataset
        ``reflectance``, ``by_mua`` (d ln Rd / d ln μa) and ``by_musp`` (d ln Rd / d ln μs′).
    """
    model = forward_model(model)
    rd, by_mua, by_musp = _evaluate_arrays(
        *broadcast_properties(mua, musp), fx, model, field_count=3
    )
    variables = {
        "reflectance": set_metadata(rd, "diffuse reflectance", units="1"),
        "by_mua": set_metadata(by_mua, "d ln Rd / d ln μa", units="1"),
        "by_musp": set_metadata(by_musp, "d ln Rd / d ln μs′", units="1"),
    }
    return add_provenance(xr.Dataset(variables), "derivatives", mua, musp, **model.parameters)


def sampling_depth(
    mua: ArrayLike,
    musp: ArrayLike,
    fx: ArrayLike,
    *,
    percent: Literal[10, 25, 50, 75, 90] = 50,
    model: ModelName | Model = "monte_carlo",
) -> xr.DataArray:
    """Compute the depth that a percentage of the detected signal does not exceed.

    Parameters
    ----------
    mua, musp, fx
        As for `reflectance`.
    percent
        Percentile of the photons' maximum depth.
    model
        As for `forward_model`. Diffusion uses the Monte Carlo table of the same refractive index.

    Returns
    -------
    xarray.DataArray
        Depth in mm, with the dimensions that `reflectance` returns.
    """
    require_choice("percent", percent, DEPTH_PERCENTS)
    model = forward_model(model)
    model = forward_model(n=model.n) if model.depth is None else model
    assert model.depth is not None
    absorption, scattering = broadcast_properties(mua, musp)
    table = model.depth[DEPTH_PERCENTS.index(percent)]
    (scaled,) = _evaluate_arrays(absorption, scattering, fx, model, field_count=1, table=table)
    depth = set_metadata(
        (scaled / scattering.variable).rename("depth"), "sampling depth", units="mm"
    )
    return add_provenance(depth, "sampling_depth", mua, musp, percent=percent, **model.parameters)


def broadcast_properties(mua: ArrayLike, musp: ArrayLike) -> tuple[xr.DataArray, xr.DataArray]:
    """Validate ``mua`` and ``musp``, and broadcast them to the same dimensions."""
    inputs = {"mua": mua, "musp": musp}
    unlabelled = {
        k: convert_to_floats(k, v) for k, v in inputs.items() if not isinstance(v, xr.DataArray)
    }
    if len(unlabelled) == 1 and next(iter(unlabelled.values())).ndim:
        raise InputError(
            "mua and musp must both be DataArrays or both be unlabelled arrays, got "
            f"{type(mua).__name__} and {type(musp).__name__}."
        )
    try:
        for name, values in zip(unlabelled, np.broadcast_arrays(*unlabelled.values()), strict=True):
            inputs[name] = xr.DataArray(
                values, dims={1: ("sample",), 2: IMAGE_DIMS}.get(values.ndim)
            )
        arrays = [xr.DataArray(values) for values in inputs.values()]
        mua, musp = xr.broadcast(*xr.align(*arrays, join="exact"))
    except ValueError as error:
        raise InputError(f"mua and musp must have matching shapes and labels: {error}") from error
    if (mua.values < 0).any() or (musp.values <= 0).any():
        raise InputError(
            "mua must be non-negative and musp positive, in 1/mm, got minima of "
            f"{mua.min().item():g} and {musp.min().item():g}."
        )
    return mua, musp


def build_result_template(mua: xr.DataArray, musp: xr.DataArray, fx: ArrayLike) -> xr.DataArray:
    """Return zeros with the dimensions and coordinates of the properties, followed by ``fx``."""
    frequencies = build_coordinate("fx", fx)
    coords = {**mua.coords.variables, **musp.coords.variables, "fx": frequencies.variable}
    return xr.DataArray(
        np.broadcast_to(0, (*mua.shape, frequencies.size)), coords, (*mua.dims, "fx")
    )


def evaluate_in_chunks(
    mua: np.ndarray,
    musp: np.ndarray,
    fx: np.ndarray,
    model: Model,
    store_chunk: Callable[[slice, np.ndarray], None],
    *,
    field_count: int = 3,
    table: np.ndarray | None = None,
) -> None:
    """Call ``store_chunk`` with each slice of the flattened tissues and its `evaluate_model`.

    A spline ``table``, if specified, is evaluated instead of the model.
    """
    mua, musp = mua.ravel(), musp.ravel()
    constants = (model.boundary, model.correction) if table is None else (np.nan, table)

    def evaluate_chunk(chunk: slice) -> int:
        tissues = np.array([mua[chunk], musp[chunk]], float)
        values = np.empty((field_count, tissues.shape[1], len(fx)))
        outside_count = evaluate_model(*constants, model.reach, tissues, fx.copy(), values)
        store_chunk(chunk, values)
        return outside_count

    chunks = split_range(mua.size, len(fx), SMALL_CHUNK_SIZE)
    warn_outside_table(sum(thread_map(evaluate_chunk, chunks)), model)


def _evaluate_arrays(
    mua: xr.DataArray,
    musp: xr.DataArray,
    fx: ArrayLike,
    model: Model,
    *,
    field_count: int,
    table: np.ndarray | None = None,
) -> list[xr.DataArray]:
    template = build_result_template(mua, musp, fx)
    out = np.empty((field_count, mua.size, template.sizes["fx"]))

    def store_chunk(chunk: slice, values: np.ndarray) -> None:
        out[:, chunk] = values

    evaluate_in_chunks(
        mua.values,
        musp.values,
        template.fx.values,
        model,
        store_chunk,
        field_count=field_count,
        table=table,
    )
    arrays = [template.copy(deep=False, data=field.reshape(template.shape)) for field in out]
    return arrays if np.ndim(fx) else [array.isel(fx=0) for array in arrays]


def warn_outside_table(point_count: int | np.integer, model: Model) -> None:
    """Warn if any points lie outside the Monte Carlo table."""
    if point_count:
        emit_warning(
            f"{point_count:,} points are NaN: the Monte Carlo table ends at mua/musp = "
            f"{model.reach[0]:g} and fx/musp = {model.reach[1]:g}. Check that all are in 1/mm."
        )
