"""Affine transforms, and nearest-neighbour and trilinear sampling of volumes."""

import numpy as np


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4 x 4 affine transform to points with shape (..., 3)."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def sample_labels(labels: np.ndarray, affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a volume's values at positions in mm with shape (..., 3); 0 outside it."""
    index = np.floor(apply_affine(np.linalg.inv(affine), points) + 0.5).astype(int)
    clipped_index = np.clip(index, 0, np.subtract(labels.shape, 1))
    return labels[tuple(np.moveaxis(clipped_index, -1, 0))] * (index == clipped_index).all(axis=-1)


def compute_trilinear_weights(
    affine: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of the eight voxels around each position in mm."""
    coordinates = apply_affine(np.linalg.inv(affine), points)[..., None, :]
    corners = np.floor(coordinates).astype(int) + np.array(list(np.ndindex(2, 2, 2)))
    return corners, (1 - np.abs(corners - coordinates)).prod(axis=-1)


def compute_block_affine(affine: np.ndarray, step: int) -> np.ndarray:
    """Return the affine of the grid whose cells are cubes of ``step`` voxels per edge."""
    scaling = np.diag([step, step, step, 1.0])
    scaling[:3, 3] = (step - 1) / 2
    return affine @ scaling
