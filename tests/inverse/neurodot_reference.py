"""A simulated high-density problem, and its Tikhonov reconstruction by neurodot-py."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr

VOXEL_MM, LAMBDA1, LAMBDA2 = 2.0, 0.01, 0.1


def simulate_voxel_problem(channel_count, grid_shape, frame_count):
    """Return a dense float32 sensitivity of smooth profiles that decay with depth, and data."""
    rng = np.random.default_rng(0)
    indices = np.indices(grid_shape).reshape(3, -1)
    centres = rng.uniform(0, 1, (3, channel_count, 1)) * np.reshape([*grid_shape[:2], 4], (3, 1, 1))
    x, y, z = (
        (1 / (1 + ((np.arange(size) - centre) / 4) ** 2)).astype(np.float32)
        for size, centre in zip(grid_shape, centres, strict=True)
    )
    matrix = np.einsum("mx,my,mz->mxyz", x, y, z).reshape(channel_count, -1)
    channel = {"channel": [f"S{index}D1" for index in range(channel_count)]}
    voxel_coords = zip("ijkxyz", [*indices, *VOXEL_MM * indices], strict=True)
    coords = {name: ("voxel", values) for name, values in voxel_coords}
    data = 0.01 * rng.standard_normal((channel_count, frame_count), np.float32)
    return (
        xr.DataArray(matrix, channel | coords, ("channel", "voxel")),
        xr.DataArray(data, channel | {"time": np.arange(frame_count)}),
    )


def prepare_neurodot(sensitivity, data, smoothing):
    """Return a function that computes neurodot-py's image in 1/mm, at dotkit's regularisation."""
    # The package imports undeclared dependencies, which this one module does not need.
    peer = runpy.run_path(Path(find_spec("neuro_dot").origin).with_name("Reconstruction.py"))
    # It scales λ₁² by the Gram matrix's Frobenius norm, and dotkit by its largest eigenvalue.
    energy = (sensitivity.values**2).sum(axis=0)
    weighted = sensitivity.values / np.sqrt(energy + LAMBDA2 * energy.max())
    eigenvalues = np.linalg.eigvalsh((weighted @ weighted.T).astype(float))
    lambda1 = float(LAMBDA1 * np.sqrt(eigenvalues[-1] / np.linalg.norm(eigenvalues)))
    # With one voxel of zero padding, as around a head, both programs treat the border equally.
    indices = tuple(sensitivity[axis].values + 1 for axis in "ijk")
    shape = [index.max() + 2 for index in indices]
    grid = dict(zip(("nVx", "nVy", "nVz"), shape, strict=True))
    grid |= {"sV": VOXEL_MM, "Good_Vox": np.ravel_multi_index(indices, shape, order="F") + 1}

    def reconstruct_image():
        inverse = peer["Tikhonov_invert_Amat"](sensitivity.values, lambda1, LAMBDA2)
        image = peer["reconstruct_img"](100 * data.values, inverse)  # It divides by 100.
        # Smoothing the frames is quicker than its usual smoothing of the inverse's columns.
        return peer["smooth_Amat"](image, grid, smoothing) if smoothing else image

    return reconstruct_image
