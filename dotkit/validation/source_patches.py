"""Simulated sources: seed vertices by depth layer, and cortical patches grown from them."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import dijkstra

from dotkit.core.exceptions import InputError
from dotkit.core.validation import require_choice, require_in_range
from dotkit.validation.simulation_setup import Bench

PAPER_SEEDS = {"superficial": 100, "middle": 100, "deep": 50}
Shape = Literal["disc", "irregular"]
SHAPES = get_args(Shape)

# The thickness of a depth layer, counted from the shallowest vertex under the array.
_LAYER_MM = 6.0
# Irregular patches: the extra edge cost along one axis, and the log-normal SD of edge costs.
_ELONGATION, _ROUGHNESS = 4.0, 0.6


def seeds(bench: Bench, counts: Mapping[str, int] = PAPER_SEEDS, *, seed: int = 0) -> xr.DataArray:
    """Select seed vertices under the array by farthest-point sampling within depth layers.

    Parameters
    ----------
    bench
        The setup of the study.
    counts
        The number of "superficial", "middle" and "deep" seeds. Each layer is 6 mm thick.
    seed
        Random seed of the first vertex in each layer.

    Returns
    -------
    xarray.DataArray
        Vertex indices over ``seed``, with the coordinates ``layer`` and ``depth`` (mm).
    """
    rng, selected, layers = np.random.default_rng(seed), [], []
    depth = bench.depth[bench.depth["under_array"].values]
    bands = (depth.values - depth.values.min()) // _LAYER_MM
    for layer, count in counts.items():
        require_choice("layer", layer, PAPER_SEEDS)
        candidates = depth["vertex"].values[bands == list(PAPER_SEEDS).index(layer)]
        if count > len(candidates):
            raise InputError(
                f"counts[{layer!r}] must be at most {len(candidates)}, the number of such vertices "
                f"under the array, got {count}."
            )
        points, distance = (
            bench.cortex.vertices[candidates],
            1e6 * (1 + rng.random(len(candidates))),
        )
        for _ in range(count):
            selected.append(candidates[farthest := distance.argmax()])
            distance = np.minimum(distance, np.linalg.norm(points - points[farthest], axis=1))
        layers += [layer] * count
    coords = {"seed": selected, "layer": ("seed", layers)}
    return xr.DataArray(selected, coords, "seed").assign_coords(
        depth=("seed", bench.depth.sel(vertex=selected).values, {"units": "mm"})
    )


def generator(
    bench: Bench, vertex: int, extent: int, *, shape: Shape = "disc", seed: int = 0
) -> np.ndarray:
    """Grow a source patch (a generator) from a vertex, within the field of view.

    Parameters
    ----------
    bench
        The setup of the study.
    vertex
        Index of the seed vertex.
    extent
        The radius in mesh edges, as in the paper.
    shape
        "irregular" has as many vertices as the "disc", but is elongated and has a rough outline.
    seed
        Random seed of the irregular shape.

    Returns
    -------
    numpy.ndarray
        The patch's vertex indices.
    """
    require_choice("shape", shape, SHAPES)
    require_in_range("extent", extent, 0, units="edges")
    start = bench.places(vertex)[0]
    edge_distances = dijkstra(bench.edge_lengths, indices=start, unweighted=True, limit=extent)
    indices = np.flatnonzero(np.isfinite(edge_distances))
    if shape == "irregular":
        rng, costs = np.random.default_rng([seed, vertex]), bench.edge_lengths.copy()
        normal = bench.cortex.normals[vertex]
        axis = np.cross(normal, rng.standard_normal(3))
        endpoints = bench.cortex.vertices[bench.vertices[np.array(costs.nonzero())]]
        axial_lengths = np.abs((endpoints[0] - endpoints[1]) @ axis) / (np.linalg.norm(axis) or 1)
        costs.data = (costs.data + _ELONGATION * axial_lengths) * rng.lognormal(
            0, _ROUGHNESS, costs.nnz
        )
        indices = np.sort(np.argsort(dijkstra(costs, indices=start), kind="stable")[: len(indices)])
    return bench.vertices[indices]
