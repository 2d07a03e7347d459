"""Reconstruction of one simulation by one method, with its ground truth and accuracy metrics."""

from typing import Unpack

import xarray as xr

from dotkit import spectra
from dotkit.core.provenance import add_provenance
from dotkit.inverse.registry import MethodOptions
from dotkit.validation.inverse_methods import Method
from dotkit.validation.metrics import score
from dotkit.validation.simulation_setup import Bench


def appraise(
    bench: Bench, simulation: xr.Dataset, method: Method, **options: Unpack[MethodOptions]
) -> xr.Dataset:
    """Reconstruct a simulation, and score its HbO image against the ground truth.

    Parameters
    ----------
    bench
        The setup that the simulation was made with.
    simulation
        A result of `simulate`.
    method
        The inverse method and its depth weights.
    **options
        Passed to the method's function in `dotkit.inverse`.

    Returns
    -------
    xarray.Dataset
        The method's result, with ``concentration`` and ``truth`` in µM over
        ``chromo, vertex, time``, and the `METRICS` of HbO.
    """
    image = method.solve(bench, simulation["data"], **options)
    concentration = spectra.unmix(image["absorption"])
    truth = simulation["concentration"].sel(time=image["time"])
    metrics = score(concentration.sel(chromo="HbO"), truth.sel(chromo="HbO"), bench.cortex)
    truth = truth.reindex(vertex=image["vertex"], fill_value=0)
    image = image.assign(concentration=concentration, truth=truth)
    return add_provenance(image.assign(metrics.drop_vars("chromo")), "appraise", simulation)
