"""Ranking of frequency and wavelength sets by their worst-case Cramér-Rao bound."""

import math
from itertools import combinations
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dotkit import spectra
from dotkit.core.chunking import split_range
from dotkit.core.exceptions import InputError, SizeLimitError
from dotkit.core.provenance import add_provenance
from dotkit.core.validation import require_choice
from dotkit.core.xarray_utils import build_variable, require_dims
from dotkit.sfdi.forward.models import Model, ModelName, forward_model
from dotkit.sfdi.forward.reflectance import derivatives, sampling_depth
from dotkit.sfdi.forward.reflectance_kernels import compute_bounds
from dotkit.sfdi.pera2018 import FREQUENCIES
from dotkit.sfdi.uncertainty.cramer_rao import compute_fisher_weights, crb
from dotkit.sfdi.uncertainty.noise_model import Noise, get_noise_source, resolve_relative_sd
from dotkit.sfdi.xarray_utils import build_coordinate

_MAX_SETS, _MAX_CASES = 200_000, 10**8


def rank_frequencies(
    mua: ArrayLike,
    musp: ArrayLike,
    *,
    noise: Noise,
    candidates: ArrayLike = FREQUENCIES,
    count: int = 2,
    target: Literal["mua", "musp"] = "mua",
    max_depth_ratio: float = np.inf,
    model: ModelName | Model = "monte_carlo",
) -> xr.Dataset:
    """Rank all sets of ``count`` frequencies by their largest bound among the tissues.

    Parameters
    ----------
    mua, musp, model
        The tissues, as for `reflectance`.
    noise
        As for `invert`, at all the candidates.
    candidates
        Spatial frequencies to choose from, in cycles per mm.
    count
        Number of frequencies in a set.
    target
        Property whose bound is minimised.
    max_depth_ratio
        Exclude sets whose lowest frequency samples more than this many times as deep as their
        highest, in any tissue. In layered tissue this mismatch is a bias that no bound shows.

    Returns
    -------
    xarray.Dataset
        Along ``rank``: the ``fx`` of each ``member`` and its mean median ``depth``; the largest
        ``mua_relative_sd``, ``musp_relative_sd`` and ``depth_ratio``; and ``efficient``, true
        where no other set is both more precise and better matched in depth.
    """
    require_choice("target", target, ("mua", "musp"))
    model, unsorted_fx = forward_model(model), build_coordinate("fx", candidates).values
    fx = np.sort(unsorted_fx)
    slopes = derivatives(mua, musp, unsorted_fx, model=model)
    relative_sd = resolve_relative_sd(noise, slopes.by_mua).set_dims(dict(slopes.by_mua.sizes))
    depth = sampling_depth(mua, musp, unsorted_fx, model=model)
    by_mua, by_musp, weight, depths = tables = [
        array.reshape(-1, len(fx))[:, np.argsort(unsorted_fx)]
        for array in (
            slopes.by_mua.values,
            slopes.by_musp.values,
            compute_fisher_weights(relative_sd.values, reduced=True),
            depth.values,
        )
    ]
    _require_valid_tissues(np.array(tables))
    sets = _enumerate_sets(len(fx), count, len(depths), min_count=2)
    maxima = np.empty((3, len(sets)))
    for chunk in split_range(len(sets), len(depths)):
        members = sets[chunk]
        slopes_of_sets = np.array([by_mua[:, members], by_musp[:, members]]).reshape(2, -1, count)
        sds = compute_bounds(slopes_of_sets, weight[:, members].reshape(-1, count))[:2]
        mismatch = depths[:, members[:, 0]] / depths[:, members[:, -1]]
        maxima[:, chunk] = np.max([*sds.reshape(2, *mismatch.shape), mismatch], axis=1)
    order = np.argsort(maxima[("mua", "musp").index(target)], kind="stable")
    order = _filter_by_depth_ratio(order, maxima[2], max_depth_ratio)
    sets, (mua_sd, musp_sd, ratio) = sets[order], maxima[:, order]
    variables = {
        "fx": build_variable(("rank", "member"), fx[sets], "spatial frequency", "1/mm"),
        "depth": build_variable(
            ("rank", "member"), depths.mean(axis=0)[sets], "median depth", "mm"
        ),
        "mua_relative_sd": build_variable("rank", mua_sd, "worst SD of μa over μa"),
        "musp_relative_sd": build_variable("rank", musp_sd, "worst SD of μs′ over μs′"),
    }
    return add_provenance(
        _build_ranking(variables, ratio),
        "rank_frequencies",
        mua,
        musp,
        noise,
        **model.parameters,
        target=target,
        noise_model=get_noise_source(noise),
    )


def rank_wavelengths(
    concentration: xr.DataArray,
    musp: xr.DataArray,
    *,
    noise: Noise,
    fx: ArrayLike = (0, 0.1),
    count: int = 2,
    target: str = "saturation",
    max_depth_ratio: float = np.inf,
    others: spectra.Spectra | None = None,
    model: ModelName | Model = "monte_carlo",
) -> xr.Dataset:
    """Rank all sets of ``count`` wavelengths by their largest SD among the tissues.

    Parameters
    ----------
    concentration
        Concentrations in µM, with dimension ``chromo`` and any others.
    musp
        Reduced scattering in 1/mm. Its ``wavelength`` labels are the candidates.
    count
        Number of wavelengths in a set.
    target
        Rank by the SD of "saturation", "total" or a chromophore.
    noise, fx, max_depth_ratio, others, model
        As for `rank_frequencies` and `chromophores`. Depths are those of the lowest frequency.

    Returns
    -------
    xarray.Dataset
        Along ``rank``: the ``wavelength`` of each ``member``; the largest ``concentration_sd``,
        ``total_sd``, ``saturation_sd`` and ``depth_ratio``; and ``efficient``.
    """
    require_dims(musp, "wavelength", name="musp")
    model, wavelengths = forward_model(model), musp.wavelength.values
    table = spectra.extinction(wavelengths, others=others)
    names = table.chromo.values.tolist()
    require_choice("target", target, ("saturation", "total", *names))
    mua = spectra.mix(concentration, wavelengths, others=others)
    bound = crb(mua, musp, fx, noise=noise, model=model, reduced=True).mua_sd
    depth = sampling_depth(mua, musp, float(np.min(build_coordinate("fx", fx).values)), model=model)
    sd, depths = (
        array.transpose(..., "wavelength").values.reshape(-1, len(wavelengths))
        for array in (bound, depth)
    )
    _require_valid_tissues(sd)
    tissue = bound.isel(wavelength=0, drop=True)
    oxy, deoxy = (
        concentration.sel(chromo=name).broadcast_like(tissue).transpose(*tissue.dims).values.ravel()
        for name in spectra.HAEMOGLOBINS
    )
    # Gradients of each chromophore, the total and the saturation with respect to concentration.
    gradients = np.zeros((len(sd), len(names) + 2, len(names)))
    gradients[:, : len(names)], gradients[:, -2, :2] = np.eye(len(names)), 1
    gradients[:, -1, :2] = np.c_[deoxy, -oxy] / (oxy + deoxy)[:, None] ** 2
    sets = _enumerate_sets(len(wavelengths), count, len(sd), min_count=len(names))
    maxima, ratio = np.empty((len(sets), len(names) + 2)), np.empty(len(sets))
    for chunk in split_range(len(sets), len(sd)):
        whitened = table.values.T[sets[chunk]] / sd[:, sets[chunk], None]
        # With the SVD, a singular set ranks last instead of raising an error.
        _, values, vectors = np.linalg.svd(whitened, full_matrices=False)
        projections = np.einsum("tgc,tsvc->tsgv", gradients, vectors)
        maxima[chunk] = np.linalg.norm(projections / values[:, :, None].clip(1e-150), axis=-1).max(
            axis=0
        )
        member_depths = depths[:, sets[chunk]]
        ratio[chunk] = (member_depths.max(axis=-1) / member_depths.min(axis=-1)).max(axis=0)
    order = np.argsort(maxima[:, [*names, "total", "saturation"].index(target)], kind="stable")
    order = _filter_by_depth_ratio(order, ratio, max_depth_ratio)
    maxima, units = maxima[order], "unit" if others else "µM"
    variables = {
        "wavelength": build_variable(
            ("rank", "member"), wavelengths[sets[order]], "wavelength", "nm"
        ),
        "concentration_sd": build_variable(("rank", "chromo"), maxima[:, :-2], "worst SD", units),
        "total_sd": build_variable("rank", maxima[:, -2], "worst SD of total haemoglobin", "µM"),
        "saturation_sd": build_variable("rank", maxima[:, -1], "worst SD of the saturation"),
    }
    result = _build_ranking(variables, ratio[order]).assign_coords(table.chromo.coords)
    return add_provenance(
        result,
        "rank_wavelengths",
        concentration,
        musp,
        noise,
        **model.parameters,
        target=target,
        noise_model=get_noise_source(noise),
    )


def _require_valid_tissues(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            "The tissues' mua and musp must be finite and within the model's table, got NaN "
            "bounds. Exclude those tissues."
        )


def _filter_by_depth_ratio(
    order: np.ndarray, ratio: np.ndarray, max_depth_ratio: float
) -> np.ndarray:
    if ratio.min() > max_depth_ratio:
        raise InputError(
            f"max_depth_ratio must be at least {ratio.min():.3g}, the lowest of any set, "
            f"got {max_depth_ratio:g}."
        )
    return order[ratio[order] <= max_depth_ratio]


def _build_ranking(variables: dict, ratio: np.ndarray) -> xr.Dataset:
    efficient = np.r_[True, ratio[1:] < np.minimum.accumulate(ratio)[:-1]]
    depths = {
        "depth_ratio": build_variable("rank", ratio, "worst ratio of deepest to shallowest"),
        "efficient": build_variable(
            "rank", efficient, "no set is better in precision and in depth"
        ),
    }
    return xr.Dataset(variables | depths, {"rank": np.arange(1, len(ratio) + 1)})


def _enumerate_sets(
    candidate_count: int, count: int, tissue_count: int, min_count: int
) -> np.ndarray:
    if not min_count <= count <= candidate_count:
        raise InputError(
            f"count must be at least {min_count} (the unknowns) and at most {candidate_count} "
            f"(the candidates), got {count}."
        )
    set_count = math.comb(candidate_count, count)
    if set_count > _MAX_SETS or set_count * tissue_count > _MAX_CASES:
        raise SizeLimitError(
            f"A ranking must have at most {_MAX_SETS:,} sets and {_MAX_CASES:,} cases, got "
            f"{set_count:,} sets of {tissue_count:,} tissues. Use fewer candidates or tissues."
        )
    return np.array(list(combinations(range(candidate_count), count)))
