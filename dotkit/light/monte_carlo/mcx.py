"""Monte Carlo eXtreme (MCX) as an engine, through pmcx (CUDA) or pmcxcl (OpenCL)."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dotkit.core.exceptions import SolverError
from dotkit.core.progress import track_progress
from dotkit.core.validation import require_choice
from dotkit.light.engine import Fluence, Optodes
from dotkit.light.medium import Medium
from dotkit.light.monte_carlo.batching import (
    GROUP_COUNT,
    Sample,
    Sampler,
    VoxelBeam,
    estimate_fluence,
    get_cell_step,
    sum_blocks,
)
from dotkit.light.monte_carlo.detector_fluence import compute_fick_current

PACKAGES = {"cuda": "pmcx", "opencl": "pmcxcl"}
WORKER_PATH = Path(__file__).with_name("mcx_worker.py")
FALLBACK_HINT = 'Or use engine="monte_carlo", which needs no device.'


@dataclass(frozen=True)
class MCX(Sampler):
    """Monte Carlo eXtreme: the physics of `MonteCarlo` on a GPU or any OpenCL device.

    MCX runs in a subprocess, so a driver failure cannot crash the notebook's kernel.

    Parameters
    ----------
    photons, seed, max_ns
        See `Sampler`.
    backend
        "auto" selects the first of CUDA and OpenCL that completes a small test simulation.
    device
        One-based index in MCX's device list.
    """

    backend: Literal["auto", "cuda", "opencl"] = "auto"
    device: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("backend", self.backend, ("auto", *PACKAGES))
        require_choice("device", self.device, range(1, 65))

    def fluence(self, medium: Medium, optodes: Optodes) -> Fluence:
        """Simulate the fluence field of each optode.

        Parameters
        ----------
        medium, optodes
            As in `Engine.fluence`.

        Returns
        -------
        Fluence
            The fields in the medium's voxels, with jackknife replicates.
        """
        with self._start_worker() as worker:

            def simulate_beams(beams: Sequence[VoxelBeam]) -> Iterator[Sample]:
                for beam in track_progress(beams, "Photons"):
                    for group in range(GROUP_COUNT):
                        fluence = worker.run(beam.medium.labels, self.settings(beam, group))
                        current, step = (
                            compute_fick_current(beam.medium, fluence),
                            get_cell_step(medium),
                        )
                        yield Sample(fluence, np.array([sum_blocks(j, step) for j in current]))

            return estimate_fluence(medium, optodes, simulate_beams)

    def device_name(self) -> str:
        """Return the device that would be used.

        Returns
        -------
        str
            The device's name and the package that drives it.

        Raises
        ------
        SolverError
            If MCX is not installed or has no working device.
        """
        with self._start_worker() as worker:
            return f"{worker.devices[self.device - 1]} ({worker.package})"

    def settings(self, shot: VoxelBeam, group: int) -> dict[str, Any]:
        """Build MCX's configuration for one group of photons.

        Parameters
        ----------
        shot
            The beam, in voxel units.
        group
            Index of the photon group, which enters the seed.

        Returns
        -------
        dict
            Arguments of ``pmcx.run``, without the volume.
        """
        medium, seconds = shot.medium, 1e-9 * self.flight_ns(shot.medium)
        rows = np.c_[medium.mua, medium.musp / (1 - medium.g), medium.g, medium.n]
        rows = np.where(np.isnan(rows), rows[0], rows)[: int(medium.labels.max()) + 1]
        # MCX's default seed is fixed, which would give every optode the same photons.
        seed = np.random.default_rng((self.seed, shot.stream, group)).integers(1, 2**31)
        return {
            "nphoton": self.group_photons,
            "seed": int(seed),
            "prop": rows.tolist(),
            "unitinmm": medium.voxel_mm,
            "srcpos": shot.starts[0].tolist(),
            "srcdir": shot.direction.tolist(),
            "issrcfrom0": 1,  # By default, positions are one-based.
            "tstart": 0,
            "tend": seconds,
            "tstep": seconds,
            "outputtype": "fluence",  # The default is the fluence rate.
            "isreflect": 1,
            "isspecular": 0,
            "gpuid": self.device,
        }

    def _start_worker(self) -> _WorkerProcess:
        requested_packages = (
            PACKAGES.values() if self.backend == "auto" else [PACKAGES[self.backend]]
        )
        if not (installed := [package for package in requested_packages if find_spec(package)]):
            raise SolverError(
                f"The MCX engine needs {' or '.join(requested_packages)}. Install dotkit's extra "
                f"'mcx'. {FALLBACK_HINT}"
            )
        # A listed device may still fail to build its kernel, so run a test simulation.
        cube = Medium.from_table(np.ones((8, 8, 8), np.uint8), [(0.1, 1, 0, 1.4)])
        shot = VoxelBeam(cube, np.array([[4, 4, 0.5]]), np.array([0, 0, 1.0]))
        test_settings = MCX(800, max_ns=1, device=self.device).settings(shot, 0)
        causes = []
        for package in installed:
            worker = _WorkerProcess(package)
            try:
                worker.run(cube.labels, test_settings)
            except SolverError as error:
                worker.close()
                causes.append(str(error))
            else:
                return worker
        raise SolverError(
            f"MCX has no working device. {' '.join(causes)} Install a CUDA or OpenCL driver. "
            f"{FALLBACK_HINT}"
        )


class _WorkerProcess:
    """A process that runs MCX on request. What MCX prints goes to a log."""

    def __init__(self, package: str) -> None:
        self.package, self.devices = package, list[str]()
        self.temporary_directory = tempfile.TemporaryDirectory(prefix="dotkit-mcx-")
        self.directory = Path(self.temporary_directory.name)
        with (self.directory / "log").open("w") as log:
            command = [sys.executable, "-P", str(WORKER_PATH), package, str(self.directory)]
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)

    def __enter__(self) -> _WorkerProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.temporary_directory.cleanup()

    def run(self, labels: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
        """Simulate one group of photons, and return the fluence in 1/mm²."""
        assert self.process.stdin and self.process.stdout
        np.save(self.directory / "labels.npy", labels.astype(np.uint8))
        with suppress(OSError):  # The log of a terminated worker holds the cause.
            print(json.dumps(settings), file=self.process.stdin, flush=True)
        if not (response := self.process.stdout.readline()):
            code = self.process.wait()
            lines = (self.directory / "log").read_text(errors="replace").strip().splitlines()
            cause = lines[-1].strip()[:300] if lines and code > 0 else f"it crashed (code {code})"
            raise SolverError(f"{self.package} stopped: {cause.rstrip('.')}.")
        self.devices = json.loads(response)
        fluence = np.load(self.directory / "fluence.npy")
        # A beam that misses the tissue gives NaN, and no error.
        if not np.isfinite(fluence).all() or not fluence.any():
            raise SolverError(f"{self.package} found no light in the tissue. Check the optodes.")
        return fluence
