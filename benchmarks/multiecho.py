"""``dotkit denoise`` beside tedana: whole processes on one thread, gzip in and out, no reports.

tedana is found through ``DOTKIT_TEDANA`` or on PATH, so it can live in an environment of its own.
``python -m benchmarks.multiecho SEED...`` compares the two programs' labels on smaller runs.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.harness import Benchmark, Run
from dotkit import multiecho

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "DOTKIT_THREADS")
_LARGE = {"shape": (64, 64, 33), "volumes": 240, "bold": 25, "s0": 20, "seed": 1}
_MIN_CORRELATION = 0.7


def _find_tedana(program: str) -> str:
    executable = shutil.which(os.environ.get("DOTKIT_TEDANA", "tedana"))
    if not executable:
        raise FileNotFoundError("tedana is not on PATH, and DOTKIT_TEDANA does not name it")
    return str(Path(executable).with_name(Path(executable).name.replace("tedana", program)))


def _write_run(directory: Path, simulation: dict[str, Any]) -> None:
    truth = multiecho.simulate(**simulation)
    multiecho.write_echoes(truth.echoes, directory)
    np.savez(directory / "truth.npz", course=truth.course, kind=truth.kind, te=truth.echo_time)


def _prepare_run(use_dotkit: bool, fit_only: bool, simulation: dict[str, Any] = _LARGE) -> Run:
    peer = _find_tedana("t2smap" if fit_only else "tedana")
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    # In a process of its own, so that the simulation's memory is not counted.
    code = "import sys, pathlib, benchmarks.multiecho as b; "
    code += f"b._write_run(pathlib.Path(sys.argv[1]), {simulation!r})"
    subprocess.run(
        [sys.executable, "-c", code, directory], check=True, cwd=Path(__file__).parents[1]
    )
    echoes, truth = sorted(directory.glob("*_bold.nii.gz")), dict(np.load(directory / "truth.npz"))
    output, mask = directory / "out", ["--mask", *directory.glob("*_mask.nii.gz")]
    if use_dotkit:
        command = [sys.executable, "-m", "dotkit", "denoise", *echoes, "-o", output, "--no-report"]
        command += ["--fit-only", "--fit", "nonlinear"] * fit_only
    else:
        command = [peer, "-d", *echoes, "-e", *map(str, truth["te"]), "--out-dir", output]
        command += ["--fittype", "curvefit"] if fit_only else ["--no-reports"]
    environment = os.environ | dict.fromkeys(_THREADS, "1")

    def run_benchmark() -> Any:
        shutil.rmtree(output, ignore_errors=True)
        subprocess.run([*command, *mask], check=True, capture_output=True, env=environment)
        if fit_only:
            (path,) = (p for p in output.glob("*T2starmap.nii.gz") if "desc-" not in p.name)
            return nib.load(path).get_fdata()
        return _count_correct_labels(output, truth)

    return run_benchmark


def _count_correct_labels(output: Path, truth: dict[str, np.ndarray]) -> dict[str, int]:
    """Count the simulated sources that have a matching component with the correct label."""
    mixing = pd.read_table(next(output.glob("*desc-ICA_mixing.tsv"))).to_numpy()
    labels = pd.read_table(next(output.glob("*desc-tedana_metrics.tsv")))["classification"]
    sources = len(truth["kind"])
    match = np.abs(np.corrcoef(truth["course"], mixing.T)[:sources, sources:])
    label = np.where(
        match.max(axis=1) > _MIN_CORRELATION, labels.to_numpy()[match.argmax(axis=1)], ""
    )
    return {
        "bold_kept": int((label[truth["kind"] == "bold"] == "accepted").sum()),
        "s0_rejected": int((label[truth["kind"] == "s0"] == "rejected").sum()),
    }


def _compare_labels(actual: dict[str, int], reference: dict[str, int]) -> dict[str, Any]:
    return actual | {f"peer_{key}": value for key, value in reference.items()}


def _compare_maps(actual: np.ndarray, reference: np.ndarray) -> dict[str, Any]:
    change = np.abs(actual[reference > 0] / reference[reference > 0] - 1)
    return {"t2star_difference_99th": float(np.percentile(change, 99))}


BENCHMARKS = [
    Benchmark(
        name,
        peer,
        partial(_prepare_run, True, fit_only),
        partial(_prepare_run, False, fit_only),
        compare,
    )
    for name, peer, fit_only, compare in (
        ("denoise", "tedana", False, _compare_labels),
        ("t2star-nonlinear", "tedana (t2smap, curvefit)", True, _compare_maps),
    )
]

if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        scores = [_prepare_run(use_dotkit, False, {"seed": seed})() for use_dotkit in (True, False)]
        print(f"seed {seed}, of 12 BOLD and 10 S0 sources:", _compare_labels(*scores), flush=True)
