"""Dipole position search: a grid scan and Newton refinement, vectorised over many fits."""

from itertools import combinations

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.meg.dipole_fit.sphere_model import Sensors

# The brain radius as a fraction of the head radius, and the dipole's minimum distance from the
# brain's surface and from its centre, where the field is zero. Both are as in MNE's sphere model.
_BRAIN_FRACTION, _MARGIN_MM = 0.9, 5.0
_GRID_MM = 14.0
_MIN_RESTART_DISTANCE_MM, _RESTART_STEPS = 25.0, 2
_DIFFERENCE_STEP_MM, _MAX_STEP_MM, _CONVERGED_MM, _MAX_STEPS = 0.05, 12.0, 0.02, 40
_AXES = np.eye(3)
_PAIRS = list(combinations(range(3), 2))
_STENCIL = _DIFFERENCE_STEP_MM * np.array(
    [0 * _AXES[0], *_AXES, *-_AXES, *(_AXES[i] + _AXES[j] for i, j in _PAIRS)]
)
_STEP_FRACTIONS = np.array([1, 0.3, 0.05])


class PositionSearch:
    """Least-squares search for dipole positions, given the whitened sensors.

    ``centre`` and ``radius`` define the head sphere, in mm in the head frame.
    """

    def __init__(
        self, sensors: Sensors, whitener: np.ndarray, centre: np.ndarray, radius: float
    ) -> None:
        if centre.shape != (3,) or not 30 <= radius <= 150:
            raise InputError(
                f"centre must be (x, y, z) and radius from 30 to 150, in mm, got {centre} and "
                f"{radius}."
            )
        clearance = np.linalg.norm(sensors.points - centre[:, None], axis=0).min()
        self.sensors, self.centre = sensors, centre
        # On-scalp sensors may lie inside the sphere, and the dipole must stay below them.
        self.max_radius = min(_BRAIN_FRACTION * radius, clearance) - _MARGIN_MM
        if self.max_radius < radius / 2:
            raise InputError(
                f"A sensor lies {clearance:.0f} mm from the sphere's centre. Check the centre (in "
                "mm) and the head's position, info['dev_head_t']."
            )
        self.to_whitened = np.ascontiguousarray((whitener @ sensors.mixing).T)

    def compute_fields(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitened result of `Sensors.compute_coil_fields`."""
        fields, directions = self.sensors.compute_coil_fields(positions, self.centre)
        whitened = fields.reshape(-1, fields.shape[2]) @ self.to_whitened
        return whitened.reshape(len(positions), 2, -1), directions

    def find_positions(self, data: np.ndarray) -> np.ndarray:
        """Find the best position for each fit; ``data`` has shape (fit, rank, time)."""
        steps = (np.arange(-8, 8) + 0.5) * _GRID_MM * self.max_radius / 80
        grid = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
        grid = grid[np.linalg.norm(grid, axis=1) <= self.max_radius] + self.centre
        basis = _orthonormalise_pairs(self.compute_fields(grid)[0])
        loadings = np.tensordot(data, basis, (1, 2)).transpose(0, 2, 3, 1)
        scores = _compute_max_eigenvalue(loadings)
        first = grid[scores.argmax(axis=1)]
        # Noisy data have several local optima, so the best distant grid point is refined too.
        distant = np.linalg.norm(grid - first[:, None], axis=2) > _MIN_RESTART_DISTANCE_MM
        starts = np.r_[first, grid[(scores * distant).argmax(axis=1)]]
        refined, values = self._refine_positions(starts, np.r_[data, data], _RESTART_STEPS)
        best_indices = values.reshape(2, -1).argmax(axis=0) * len(data) + np.arange(len(data))
        return self._refine_positions(refined[best_indices], data, _MAX_STEPS)[0]

    def _compute_explained_energy(self, positions: np.ndarray, data: np.ndarray) -> np.ndarray:
        """Compute the energy that a fixed orientation explains at positions (fit, candidate, 3)."""
        basis = _orthonormalise_pairs(self.compute_fields(positions.reshape(-1, 3))[0])
        loadings = basis.reshape(len(data), -1, basis.shape[2]) @ data
        return _compute_max_eigenvalue(loadings.reshape(*positions.shape[:2], 2, -1))

    def _refine_positions(
        self, starts: np.ndarray, data: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Maximise the explained energy by Newton's method with finite differences."""
        positions, values, active = starts.copy(), np.zeros(len(starts)), np.arange(len(starts))
        for _ in range(steps):
            current = positions[active]
            stencil_values = self._compute_explained_energy(
                current[:, None] + _STENCIL, data[active]
            )
            step = self._compute_newton_step(current - self.centre, stencil_values)
            candidates = current[:, None] + _STEP_FRACTIONS[:, None] * step[:, None] - self.centre
            lengths = np.linalg.norm(candidates, axis=2, keepdims=True)
            candidates = (
                self.centre + candidates * lengths.clip(_MARGIN_MM, self.max_radius) / lengths
            )
            energies = np.c_[
                stencil_values[:, 0], self._compute_explained_energy(candidates, data[active])
            ]
            values[active] = energies.max(axis=1)
            positions[active] = np.concatenate([current[:, None], candidates], axis=1)[
                np.arange(len(active)), energies.argmax(axis=1)
            ]
            active = active[np.linalg.norm(positions[active] - current, axis=1) > _CONVERGED_MM]
            if not len(active):
                break
        return positions, values

    def _compute_newton_step(self, radial: np.ndarray, stencil_values: np.ndarray) -> np.ndarray:
        middle, forward, backward = (
            stencil_values[:, :1],
            stencil_values[:, 1:4],
            stencil_values[:, 4:7],
        )
        gradient = (forward - backward) / (2 * _DIFFERENCE_STEP_MM)
        hessian = (forward + backward - 2 * middle)[:, None] * _AXES
        for column, (i, j) in enumerate(_PAIRS, 7):
            mixed = stencil_values[:, column] - forward[:, i] - forward[:, j] + middle[:, 0]
            hessian[:, i, j] = hessian[:, j, i] = mixed
        # At the boundary, the step is constrained to the tangent plane.
        depth = np.linalg.norm(radial, axis=1, keepdims=True)
        on_boundary = (depth[:, 0] > self.max_radius - 1e-6) & (np.vecdot(gradient, radial) > 0)
        outward = radial / depth * on_boundary[:, None]
        tangent_projector = _AXES - outward[:, :, None] * outward[:, None]
        boundary_curvature = (np.vecdot(gradient, outward) / depth[:, 0])[:, None, None] * _AXES
        eigenvalues, axes = np.linalg.eigh(
            tangent_projector
            @ (hessian / _DIFFERENCE_STEP_MM**2 - boundary_curvature)
            @ tangent_projector
        )
        gradient = np.vecmat(np.matvec(tangent_projector, gradient), axes)
        min_eigenvalue = np.linalg.norm(gradient, axis=1, keepdims=True) / _MAX_STEP_MM + 1e-300
        return np.matvec(axes, gradient / np.maximum(np.abs(eigenvalues), min_eigenvalue))


def _orthonormalise_pairs(pairs: np.ndarray) -> np.ndarray:
    """Orthonormalise pairs of vectors with shape (position, 2, rank), in place."""
    first, second = pairs[:, 0], pairs[:, 1]
    first /= np.sqrt(np.vecdot(first, first))[:, None]
    second -= np.vecdot(first, second)[:, None] * first
    second /= np.sqrt(np.vecdot(second, second))[:, None]
    return pairs


def _compute_max_eigenvalue(loadings: np.ndarray) -> np.ndarray:
    """Return the largest squared singular value of matrices with shape (..., 2, time)."""
    first, second = loadings[..., 0, :], loadings[..., 1, :]
    a, b, c = np.vecdot(first, first), np.vecdot(second, second), np.vecdot(first, second)
    return (a + b) / 2 + np.hypot((a - b) / 2, c)
