import numpy as np

from dotkit.inverse.ridge import (
    RidgeSolver,
    compute_column_energy,
    compute_depth_weights,
    compute_original_candidates,
    find_l_curve_corner,
)


def test_ridge_solver_at_l_curve_corner_matches_reference_kernel(case):
    matrix = case.sensitivity.astype(float)
    changes = case.data - case.data[:, case.baseline_mask].mean(axis=1, keepdims=True)
    energy = compute_column_energy(matrix)
    solver = RidgeSolver(matrix, compute_depth_weights(energy, 0.3))
    candidates = compute_original_candidates(energy, energy, 0.3)
    regularisation = candidates[
        find_l_curve_corner(*solver.compute_l_curve(changes[:, case.window_mask], candidates))
    ]
    error = np.linalg.norm(solver.solve(np.eye(42), regularisation) - case.mne_kernel)
    assert error < 1e-6 * np.linalg.norm(case.mne_kernel)
