"""Maximum entropy on the mean (MEM): the entry point of cMEM and of the model-averaged default."""

from dataclasses import asdict
from typing import Unpack

import xarray as xr

from dotkit.core.intervals import Interval
from dotkit.core.parallel import limit_blas_threads
from dotkit.geometry.mesh.surface import Surface
from dotkit.inverse.inverse_problem import ABSORPTION, InverseProblem, VariableSpec
from dotkit.inverse.maximum_entropy.cmem import CMEM_VARIABLES, solve_cmem
from dotkit.inverse.maximum_entropy.model_averaging import AVERAGED_VARIABLES, solve_averaged_mem
from dotkit.inverse.maximum_entropy.settings import (
    MemSettings,
    MemVariant,
    TiledSettings,
    resolve_settings,
)

# Parcels are estimated from all samples in the window, so BEst widens a shorter window to this.
_MIN_WINDOW_SAMPLES = 11

_COMMON_VARIABLES = {
    "absorption": ABSORPTION,
    "probability": VariableSpec(("vertex", "time"), "posterior probability of being active"),
    "parcel": VariableSpec(("vertex",), "parcel number, or -1 for none"),
}


def mem(
    sensitivity: xr.DataArray,
    data: xr.DataArray,
    cortex: Surface,
    *,
    baseline: Interval | None = None,
    window: Interval | None = None,
    variant: MemVariant = "default",
    noise: xr.DataArray | None = None,
    **settings: Unpack[MemSettings],
) -> xr.Dataset:
    """Reconstruct absorption changes on the cortex by maximum entropy on the mean (MEM).

    MEM models the cortex as parcels that are either inactive or Gaussian, which suits a few
    spatially extended sources.

    Parameters
    ----------
    sensitivity
        Sensitivity in mm, with dimensions ``channel`` and ``vertex``, and optionally
        ``wavelength``. Channels that are absent from ``data`` are ignored.
    data
        Changes in optical density, with dimensions ``channel`` and ``time`` (in s). Further
        dimensions, such as ``wavelength`` and ``trial_type``, are kept in the result.
    cortex
        The surface that ``vertex`` indexes, in mm.
    baseline
        ``(start, stop)`` in s, inclusive, with at least five samples. Its mean is subtracted from
        each channel, and it gives the noise estimate unless ``noise`` is passed. By default, all
        samples up to 0 s.
    window
        ``(start, stop)`` in s, inclusive, of the samples to reconstruct. By default, all samples.
    variant
        ``"default"`` averages over parcellations that are sampled by their model evidence, and
        gives all wavelengths the same spatial support. ``"original"`` is coherent MEM (cMEM) as in
        Cai et al. (2022), whose amplitudes are not quantitative. ``"calibrated"`` is cMEM with a
        parcel radius in mm, bounded depth weights and amplitudes fitted to the data.
    noise
        Noise samples in the units of ``data``, with a ``channel`` dimension, such as the result
        of `dotkit.fnirs.trial_noise`. Its ``time``, and dimensions that ``data`` lacks, are pooled.
        Without it, a baseline of a few seconds limits the default variant's ``detection`` to 0.5.
    **settings
        Fields of `AveragedSettings` for the default variant, or of `TiledSettings` for the others.

    Returns
    -------
    xarray.Dataset
        ``absorption`` in 1/mm and the posterior ``probability`` of activity, with dimensions
        ``vertex`` and ``time``, and each vertex's ``parcel`` label (-1 for none). The default
        variant adds ``detection``, the probability that any parcel is active, and each vertex's
        ``stability`` across parcellations. The other variants add each vertex's mean multivariate
        source prelocalisation (MSP) ``score``, and each sample's dual ``objective`` and ``gain``.

    Raises
    ------
    InputError
        If the inputs' coordinates do not match, a setting is invalid for ``variant``, or the
        solver does not converge because the data have almost no noise.

    See Also
    --------
    minimum_norm, tikhonov : Linear methods.

    References
    ----------
    Cai, Z. et al. (2022). Diffuse optical reconstructions of functional near infrared spectroscopy
    data using maximum entropy on the mean. Scientific Reports 12, 2316.

    Examples
    --------
    Image a simulated response under channel 4 of 9, on a flat strip of cortex:

    >>> import numpy as np
    >>> import xarray as xr
    >>> import dotkit as dk
    >>> index = np.arange(81)
    >>> vertices = np.c_[1.5 * index, 3.0 * (index % 2), 0 * index]
    >>> cortex = dk.geometry.Surface(vertices, index[:-2, None] + [0, 1, 2])
    >>> profiles = 0.05 * np.exp(-(((index - index[::10, None]) / 8) ** 2))
    >>> sensitivity = xr.DataArray(profiles, {"channel": np.arange(9), "vertex": index})
    >>> time = np.arange(-40.0, 20.0)
    >>> signal = np.outer(profiles[:, 36:45].sum(axis=1), 1e-3 * (time > 0))
    >>> signal += np.random.default_rng(0).normal(0, 1e-5, signal.shape)
    >>> data = xr.DataArray(signal, {"channel": np.arange(9), "time": time})
    >>> image = dk.inverse.mem(sensitivity, data, cortex, window=(5, 15))
    >>> image.absorption.dims
    ('vertex', 'time')
    >>> 36 <= int(image.absorption.sel(time=10).idxmax()) < 45
    True
    """
    resolved = resolve_settings(variant, settings)
    problem = InverseProblem(
        sensitivity, data, cortex, baseline, window, _MIN_WINDOW_SAMPLES, noise
    )
    with limit_blas_threads():
        if isinstance(resolved, TiledSettings):
            variables, solutions = CMEM_VARIABLES, solve_cmem(problem, resolved)
        else:
            variables, solutions = AVERAGED_VARIABLES, solve_averaged_mem(problem, resolved)
    return problem.build_dataset(
        solutions, _COMMON_VARIABLES | variables, method="mem", variant=variant, **asdict(resolved)
    )
