"""Checkpoints of a simulation study: one file per seed vertex, so that the study can resume."""

from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np
import xarray as xr

from dotkit.core.cache import compute_fingerprint
from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.netcdf import load, save
from dotkit.validation.simulation_setup import Bench
from dotkit.validation.study_worker import Plan


class Checkpoints:
    """A directory of per-seed scores. Opening it with different study settings is an error."""

    def __init__(self, directory: Path, bench: Bench, plan: Plan) -> None:
        self.directory = directory
        arrays = {
            "cortex": [bench.cortex.vertices, bench.cortex.faces, bench.vertices],
            # Rounded, because floating-point results differ between machines in the last digits.
            "sensitivity": [
                _format_rounded_norms(bench.sensitivity),
                _format_rounded_norms(bench.true_sensitivity),
            ],
            "resting noise": _format_rounded_norms(bench.rest),
        }
        settings = {
            name: compute_fingerprint(value) for name, value in (arrays | asdict(plan)).items()
        }
        path = directory / "settings.nc"
        if not path.exists():
            if any(directory.glob("seed-*.nc")):
                raise InputError(
                    f"{directory}: settings.nc is missing, so its checkpoints cannot be verified. "
                    "Use another directory."
                )
            save(xr.Dataset(attrs=settings), path)
        stored = load(path).attrs
        if changed := [name for name in settings if stored.get(name) != settings[name]]:
            raise InputError(
                f"{directory}: the checkpoints' settings differ in {format_list(changed)}. The "
                "files are unchanged. Restore the settings, or use another directory."
            )

    def load_scores(self, vertices: list[int]) -> dict[int, xr.Dataset]:
        scores_by_vertex = {}
        for vertex in vertices:
            try:
                scores_by_vertex[vertex] = cast(xr.Dataset, load(self._get_path(vertex)))
            except InputError:
                continue  # The checkpoint is missing or corrupt, so the seed is run again.
        return scores_by_vertex

    def save_scores(self, vertex: int, scores: xr.Dataset) -> None:
        save(scores, self._get_path(vertex), overwrite=True)

    def _get_path(self, vertex: int) -> Path:
        return self.directory / f"seed-{vertex}.nc"


def _format_rounded_norms(array: xr.DataArray) -> list[str]:
    return [f"{value:.4e}" for value in np.linalg.norm(array.values, axis=-1).ravel()]
