"""The finite-volume diffusion engine."""

from dataclasses import dataclass, replace

import numpy as np

from dotkit.core.exceptions import InputError, emit_warning
from dotkit.core.validation import require_in_range
from dotkit.light.engine import Fluence, Optodes
from dotkit.light.medium import Medium

MIN_REDUCED_SCATTERING = 0.1


@dataclass(frozen=True)
class Diffusion:
    """The continuous-wave diffusion equation, solved by multigrid conjugate gradients.

    Parameters
    ----------
    voxel_mm
        Cell size in mm, rounded to a multiple of the head's voxel size.
    tolerance
        Iteration stops when no field changes by more than this fraction anywhere within its
        optode's radius. The remaining error is about 50 times smaller, and less near the optode.
    """

    voxel_mm: float = 2.0
    tolerance: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < self.voxel_mm <= 5:
            raise InputError(f"voxel_mm must be above 0 and at most 5, got {self.voxel_mm:g}.")
        require_in_range("tolerance", self.tolerance, 1e-7, 0.5)

    def fluence(self, medium: Medium, optodes: Optodes) -> Fluence:
        """Solve the diffusion equation for each optode.

        Parameters
        ----------
        medium, optodes
            As in `Engine.fluence`.

        Returns
        -------
        Fluence
            The fields, on cells of ``voxel_mm``.
        """
        # Imported here so that loading a cached sensitivity does not import Numba.
        from dotkit.light.diffusion.finite_volume import Discretisation, partition_optodes

        if (medium.musp[1:] < MIN_REDUCED_SCATTERING).any():
            emit_warning(
                "Diffusion does not hold in clear tissue, so reduced scattering below "
                f"{MIN_REDUCED_SCATTERING:g}/mm was raised to that."
            )
            medium = replace(medium, musp=np.maximum(medium.musp, MIN_REDUCED_SCATTERING))
        step = max(1, round(self.voxel_mm / medium.voxel_mm))
        problem = Discretisation(medium, optodes, step, self.tolerance)
        solutions = problem.solve_all(partition_optodes(optodes.positions))
        readings = np.empty((len(optodes.names),) * 2)
        for patch, rows in solutions:
            readings[patch.optodes] = rows
        return Fluence(medium, optodes, step, tuple(patch for patch, _ in solutions), readings)
