"""SFDI: inversion against griddata, bound maps against NumPy, and the whole chain's rate.

``python -m benchmarks.sfdi`` prints the frames per second, for which there is no peer.
"""

import time

import numpy as np
import xarray as xr

from benchmarks.harness import Benchmark, Run
from dotkit import sfdi
from dotkit.core.parallel import limit_blas_threads

FX, NOISE = np.array([0, 0.1]), np.array([0.015, 0.027])
MUA_RANGE, MUSP_RANGE = (0.002, 0.2), (0.4, 3.0)
# Steps of 1e-4 and 1e-3, as in the paper.
MUA_AXIS, MUSP_AXIS = np.arange(1, 2001) * 1e-4, 0.1 + np.arange(1, 3001) * 1e-3


def _simulate_ground_truth() -> tuple[xr.DataArray, xr.DataArray]:
    """Return smooth maps with 3% noise. On unordered pixels, griddata is ten times slower."""
    tissue, random = sfdi.example_tissue((520, 696)), np.random.default_rng(0)
    mua, musp = (
        array * np.exp(0.03 * random.standard_normal(array.shape))
        for array in (tissue.mua, tissue.musp)
    )
    return mua, musp


def _prepare_dotkit_inversion() -> Run:
    measured = sfdi.reflectance(*_simulate_ground_truth(), FX)
    sfdi.invert(measured)
    return lambda: sfdi.invert(measured).mua.values


def _prepare_griddata() -> Run:
    from scipy.interpolate import griddata

    measured = sfdi.reflectance(*_simulate_ground_truth(), FX).values
    axes = [np.geomspace(0.9 * low, 1.1 * high, 300) for low, high in (MUA_RANGE, MUSP_RANGE)]
    properties = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    table = sfdi.reflectance(*properties.T, FX).values

    def run_once() -> np.ndarray:
        with limit_blas_threads():  # Its idle threads would count against griddata.
            return griddata(table, properties, measured)[..., 0]

    return run_once


def _compute_inversion_errors(actual: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    truth = _simulate_ground_truth()[0].values
    return {
        "largest_mua_error": float(abs(actual / truth - 1).max()),
        "peer_largest_mua_error": float(abs(reference / truth - 1).max()),
    }


def _prepare_dotkit_map() -> Run:
    def run_once() -> list[np.ndarray]:
        bound = sfdi.crb_map(MUA_AXIS, MUSP_AXIS, FX, noise=NOISE, model="diffusion")
        return [array.values for array in bound.values()]

    run_once()
    return run_once


def _prepare_numpy_map() -> Run:
    boundary = sfdi.forward_model("diffusion").boundary
    mua, musp = MUA_AXIS, MUSP_AXIS[:, None]

    def run_once() -> list[np.ndarray]:
        total = mua + musp
        aa = ab = bb = 0
        for fx, weight in zip(FX, 1 / NOISE**2 + 2, strict=True):
            q = np.sqrt(3 * mua * total + (2 * np.pi * fx) ** 2)
            x = q / total
            w = (2 * x + 1 + 3 * boundary) / ((x + 1) * (x + 3 * boundary))
            a = -(1 + w * (1.5 * (total + mua) / q - x)) * mua / total
            b = 1 - (1 + w * (1.5 * mua / q - x)) * musp / total
            aa, ab, bb = aa + weight * a * a, ab + weight * a * b, bb + weight * b * b
        determinant = aa * bb - ab * ab
        return [np.sqrt(bb / determinant), np.sqrt(aa / determinant), -ab / np.sqrt(aa * bb)]

    return run_once


def _compute_map_difference(
    actual: list[np.ndarray], reference: list[np.ndarray]
) -> dict[str, float]:
    return {
        "largest_sd_difference": float(
            max(abs(actual[i] / reference[i] - 1).max() for i in (0, 1))
        ),
        "largest_correlation_difference": float(abs(actual[2] - reference[2]).max()),
    }


def measure_frame_rate() -> dict[str, float]:
    """24 frames of 1392 × 1040, binned 2 × 2, to chromophore maps with their uncertainties."""
    tissue = sfdi.example_tissue((1040, 1392), 0.14)
    frames = sfdi.simulate_frames(sfdi.reflectance(tissue.mua, tissue.musp, FX))
    flat = sfdi.simulate_frames(sfdi.reflectance(xr.full_like(tissue.mua, 0.01), 1, FX), seed=1)
    reference = sfdi.demodulate(flat, dark=64, binning=2)
    times = []
    for _ in range(21):
        start = np.array([time.perf_counter(), time.process_time()])
        amplitude = sfdi.demodulate(frames, dark=64, binning=2)
        measured = sfdi.calibrate(amplitude, reference, mua=0.01, musp=1)
        sfdi.chromophores(sfdi.invert(measured, noise=NOISE))
        times.append([time.perf_counter(), time.process_time()] - start)
    wall, cpu = np.median(times[1:], axis=0).tolist()
    return {"frames_per_second": 1 / wall, "cpu_s": cpu}


BENCHMARKS = [
    Benchmark(
        "sfdi-invert",
        "scipy griddata",
        _prepare_dotkit_inversion,
        _prepare_griddata,
        _compute_inversion_errors,
    ),
    Benchmark(
        "sfdi-crb", "NumPy", _prepare_dotkit_map, _prepare_numpy_map, _compute_map_difference
    ),
]

if __name__ == "__main__":
    print(measure_frame_rate())
