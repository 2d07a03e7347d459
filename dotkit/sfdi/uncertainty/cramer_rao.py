"""Cramér-Rao bounds (CRB) on the precision of absorption and reduced scattering."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit.core.chunking import LARGE_CHUNK_SIZE, split_range
from dotkit.core.exceptions import InputError, SizeLimitError
from dotkit.core.kernels import compiled_fastmath
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import build_variable, get_coords_without
from dotkit.sfdi.forward.models import Model, ModelName, forward_model
from dotkit.sfdi.forward.reflectance import (
    broadcast_properties,
    build_result_template,
    evaluate_in_chunks,
    warn_outside_table,
)
from dotkit.sfdi.forward.reflectance_kernels import compute_bounds, evaluate_model
from dotkit.sfdi.uncertainty.noise_model import Noise, get_noise_source, resolve_relative_sd
from dotkit.sfdi.xarray_utils import build_coordinate, get_quantity_attrs, validate_frequencies

_LONG_NAMES = {
    "mua_relative_sd": "SD of μa over μa",
    "musp_relative_sd": "SD of μs′ over μs′",
    "correlation": "correlation of the errors of μa and μs′",
}
_NODE_SPACING = 0.04  # In the logarithm of μa or μs′.
_MAX_POINTS = 5 * 10**8


def crb(
    mua: ArrayLike,
    musp: ArrayLike,
    fx: ArrayLike,
    *,
    noise: Noise,
    model: ModelName | Model = "monte_carlo",
    reduced: bool = False,
) -> xr.Dataset:
    """Compute the Cramér-Rao bound for each tissue, or each pixel of a pair of maps.

    Parameters
    ----------
    mua, musp, fx, model
        As for `reflectance`, with two or more frequencies.
    noise
        As for `invert`. If it runs over wavelengths and the tissues don't, the result does too.
    reduced
        Omit the information that the noise variance carries about reflectance. The reduced bound
        is the SD of the estimates of `invert`.

    Returns
    -------
    xarray.Dataset
        ``mua_sd`` and ``musp_sd`` in 1/mm; ``mua_relative_sd`` and ``musp_relative_sd`` as
        fractions; and their ``correlation``.

    References
    ----------
    Pera et al., Biomedical Optics Express 9, 661 (2018).

    Examples
    --------
    >>> from dotkit import sfdi
    >>> bound = sfdi.crb(0.01, 1, [0, 0.1], noise=[0.015, 0.027], model="diffusion", reduced=True)
    >>> round(bound.mua_relative_sd.item(), 3)
    0.078
    """
    model, inputs = forward_model(model), (mua, musp, noise)
    validate_frequencies(fx)
    mua, musp = broadcast_properties(mua, musp)
    if "wavelength" in getattr(noise, "dims", ()) and "wavelength" not in mua.coords:
        mua = mua.expand_dims(wavelength=noise["wavelength"].values)  # type: ignore
        mua, musp = xr.broadcast(mua, musp)
    if (mua.values == 0).any():
        raise InputError("mua must be positive for a relative bound, got 0.")
    template = build_result_template(mua, musp, fx)
    relative_sd = resolve_relative_sd(noise, template)
    weight = (
        relative_sd.copy(data=compute_fisher_weights(relative_sd.values, reduced))
        .set_dims(dict(template.sizes))
        .values
    )
    weight, out = weight.reshape(mua.size, template.sizes["fx"]), np.empty((3, mua.size))

    def store_chunk(chunk: slice, values: np.ndarray) -> None:
        out[:, chunk] = compute_bounds(values[1:], weight[chunk].copy())

    evaluate_in_chunks(mua.values, musp.values, template.fx.values, model, store_chunk)
    variables = {
        name: build_variable(mua.dims, field_values.reshape(mua.shape), long_name)
        for (name, long_name), field_values in zip(_LONG_NAMES.items(), out, strict=True)
    }
    bound = xr.Dataset(variables, get_coords_without(template, "fx"))
    for name, value in (("mua", mua), ("musp", musp)):
        long_name = f"SD of the {get_quantity_attrs(name)['long_name']}"
        sd = bound.variables[f"{name}_relative_sd"].values * value.values
        bound[f"{name}_sd"] = build_variable(mua.dims, sd, long_name, "1/mm")
    return _add_bound_provenance(bound, "crb", inputs, model, fx, noise, reduced)


def crb_map(
    mua: ArrayLike,
    musp: ArrayLike,
    fx: ArrayLike,
    *,
    noise: Noise,
    model: ModelName | Model = "monte_carlo",
    reduced: bool = False,
) -> xr.Dataset:
    """Compute the Cramér-Rao bound on a grid of optical properties.

    The Fisher information is computed at steps of 4% along each axis, and interpolated by cubics.

    Parameters
    ----------
    mua, musp
        Axes of the grid, in 1/mm.
    fx, noise, model, reduced
        As for `crb`, with the noise of one wavelength.

    Returns
    -------
    xarray.Dataset
        ``mua_relative_sd``, ``musp_relative_sd`` and ``correlation``, as float32 with the
        dimensions ``musp, mua``.
    """
    model = forward_model(model)
    columns, rows, frequencies = (
        build_coordinate("mua", mua),
        build_coordinate("musp", musp),
        build_coordinate("fx", validate_frequencies(fx)),
    )
    if min(columns.values.min(), rows.values.min()) <= 0:
        raise InputError("mua and musp must be positive, got 0.")
    if rows.size * columns.size > _MAX_POINTS:
        raise SizeLimitError(
            f"mua and musp must span at most {_MAX_POINTS:,} points, got "
            f"{rows.size * columns.size:,}. Use coarser axes."
        )
    relative_sd = resolve_relative_sd(noise, frequencies).values
    mua_nodes, mua_first, mua_taps = _compute_cubic_weights(columns.values)
    musp_nodes, musp_first, musp_taps = _compute_cubic_weights(rows.values)
    nodes = np.array(np.meshgrid(mua_nodes, musp_nodes, indexing="ij"))
    values = np.empty((3, nodes[0].size, frequencies.size))
    # The outer nodes may lie just outside the table, where its spline extrapolates well.
    source = model.boundary, model.correction, (np.inf, np.inf)
    evaluate_model(*source, nodes.reshape(2, -1), frequencies.values.copy(), values)
    coarse = compute_bounds(
        values[1:], np.full(values.shape[1:], compute_fisher_weights(relative_sd, reduced))
    )
    coarse[:2] **= -2  # Precisions stay smooth where SDs diverge.
    coarse = coarse.astype(np.float32).reshape(3, *nodes.shape[1:])
    along_mua = np.empty((3, columns.size, len(musp_nodes)), np.float32)
    _interpolate_rows(coarse, mua_first, mua_taps, 0, 0, columns.size, along_mua)
    transposed = along_mua.transpose(0, 2, 1).copy()
    out = np.empty((3, rows.size, columns.size), np.float32)

    def interpolate_chunk(chunk: slice) -> None:
        _interpolate_rows(transposed, musp_first, musp_taps, 2, chunk.start, chunk.stop, out)

    list(thread_map(interpolate_chunk, split_range(rows.size, columns.size, LARGE_CHUNK_SIZE)))
    max_mua = model.reach[0] * rows.values
    max_mua[frequencies.values.max() / rows.values > model.reach[1]] = 0
    outside_count = 0
    for row in np.flatnonzero(max_mua < columns.values.max()):
        out[:, row, (is_outside := columns.values > max_mua[row])] = np.nan
        outside_count += is_outside.sum()
    warn_outside_table(outside_count, model)
    variables = {
        name: build_variable(("musp", "mua"), field_values, long_name)
        for (name, long_name), field_values in zip(_LONG_NAMES.items(), out, strict=True)
    }
    bound = xr.Dataset(variables, {"musp": rows.variable, "mua": columns.variable})
    return _add_bound_provenance(bound, "crb_map", (mua, musp, noise), model, fx, noise, reduced)


def compute_fisher_weights(relative_sd: np.ndarray, reduced: bool) -> np.ndarray:
    """Return the Fisher information about ln Rd at each frequency."""
    return 1 / relative_sd**2 + (0 if reduced else 2)


def _add_bound_provenance(
    bound: xr.Dataset,
    step: str,
    inputs: tuple,
    model: Model,
    fx: ArrayLike,
    noise: Noise,
    reduced: bool,
) -> xr.Dataset:
    for name in bound.data_vars:
        bound.variables[name].attrs["noise_model"] = get_noise_source(noise)
    settings = {"frequencies": fx, "reduced": reduced, "noise_model": get_noise_source(noise)}
    return add_provenance(bound, step, *inputs, **model.parameters, **settings)


def _compute_cubic_weights(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return nodes, and for each value the index of its first node and four Lagrange weights."""
    position = np.log(values / values.min()) / _NODE_SPACING + 1
    first = position.astype(np.intp) - 1
    t = position - first - 1
    taps = [
        -t * (t - 1) * (t - 2) / 6,
        (t + 1) * (t - 1) * (t - 2) / 2,
        -(t + 1) * t * (t - 2) / 2,
        (t + 1) * t * (t - 1) / 6,
    ]
    nodes = values.min() * np.exp(_NODE_SPACING * np.arange(-1, first.max() + 3))
    return nodes, first, np.stack(taps, axis=1).astype(np.float32)


@compiled_fastmath
def _interpolate_rows(
    nodes: np.ndarray,
    first: np.ndarray,
    taps: np.ndarray,
    precision_count: int,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Interpolate the rows of ``nodes``. The first ``precision_count`` fields become SDs."""
    for field in range(len(out)):
        for row in range(start, stop):
            a, b, c, d = taps[row]
            line, neighbours = out[field, row], nodes[field, first[row] :]
            for i in range(len(line)):
                value = (
                    a * neighbours[0, i]
                    + b * neighbours[1, i]
                    + c * neighbours[2, i]
                    + d * neighbours[3, i]
                )
                line[i] = np.float32(1) / np.sqrt(abs(value)) if field < precision_count else value
