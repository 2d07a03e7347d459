"""The studies of docs/validation.md: ``python -m benchmarks.mem_study {paper,default} DIRECTORY``.

Each saves its checkpoints in the directory, and prints its tables.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import xarray as xr

import dotkit as dk
from dotkit.validation import PAPER_METHODS, Method, build_bench, compare, medians, seeds, study

METRICS = ["auc", "dmin", "dispersion", "shape_error", "amplitude_error"]


def run_paper_study(checkpoint_directory: Path) -> None:
    """Run the 4,000 simulations of Cai et al. (2022) with their five methods."""
    start = time.perf_counter()
    result = study(build_bench(), folder=checkpoint_directory)
    print(f"{time.perf_counter() - start:.0f} s")
    for layer, part in result.sel(snr=5).groupby("layer"):
        print(layer, medians(part, METRICS), sep="\n")
    shallow = result.sel(seed=result["layer"] == "superficial")
    for part, first, second, by in [
        (shallow.sel(snr=5), PAPER_METHODS[:3], PAPER_METHODS[3:], "extent"),
        (shallow.sel(extent=5), PAPER_METHODS[1:2], PAPER_METHODS[4:], "snr"),
    ]:
        print(dk.validation.significance(compare(part, first, second, by=by)))
    for snr in result["snr"].values:
        print(f"SNR {snr:g}", medians(shallow.sel(extent=5, snr=snr)), sep="\n")


def run_default_study(checkpoint_directory: Path) -> None:
    """Compare the default MEM with the others, on setups that did not set its constants."""
    methods = [Method("mem"), Method("mem_original"), Method("mem_calibrated")]
    methods += [Method("minimum_norm"), *PAPER_METHODS[3:]]
    conditions = {
        "one generator": {"extents": (3, 5, 7, 9), "snrs": (0, 1, 2, 3, 5), "snr_ratio": 1},
        "one wavelength": {"extents": (3, 7), "snrs": (3, 5)},
        "irregular": {"extents": (5,), "snrs": (3, 5), "shape": "irregular", "snr_ratio": 1},
        "two at once": {"extents": (5,), "snrs": (3, 5), "together": 2, "snr_ratio": 1},
        "unequal SNR": {"extents": (5,), "snrs": (3, 5), "snr_ratio": 3},
    }
    # The last bench's data come from Monte Carlo, and the others' from diffusion.
    engines = {101: True, 102: True, 103: True, 104: dk.light.MonteCarlo()}
    benches = {seed: build_bench(mismatch=engine, seed=seed) for seed, engine in engines.items()}
    for name, options in conditions.items():
        parts = []
        for seed, bench in benches.items():
            seed_vertices = seeds(bench, {"superficial": 4, "middle": 4, "deep": 2}, seed=seed)
            directory = checkpoint_directory / f"{name} {seed}"
            parts.append(
                study(bench, methods, seeds=seed_vertices, seed=seed, folder=directory, **options)
            )
        result = xr.concat(parts, "seed")
        for snr in result["snr"].values:
            table = medians(result.sel(snr=snr), [*METRICS, "ratio_error", "confidence"])
            print(f"{name}, SNR {snr:g}", table, sep="\n")
        if name == "one generator":
            deep = result.sel(snr=5).isel(seed=result["layer"] == "deep")
            print("deep, SNR 5", medians(deep, METRICS), sep="\n")
            noise = dk.validation.scores_of(result.sel(snr=0), methods[0])["confidence"]
            print(
                "noise only, fraction above 0.5 and 0.9:",
                (noise > 0.5).mean().item(),
                (noise > 0.9).mean().item(),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["paper", "default"])
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    with pd.option_context(
        "display.precision", 3, "display.width", 200, "display.max_columns", None
    ):
        {"paper": run_paper_study, "default": run_default_study}[arguments.study](
            arguments.directory
        )
