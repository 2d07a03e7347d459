"""Seven-point finite-volume stencils, and their coarsening by aggregation for multigrid."""

from typing import NamedTuple

import numpy as np

from dotkit.core.kernels import compiled_fastmath

OUTSIDE, AIR = -1, -2
# Columns of a cell's links and weights: its faces towards -x, -y, -z, +x, +y, +z, then the rest.
FACES = 6
PARENT = 6
DIAGONAL, SINK = 6, 7
# Summed conductances make a coarse grid twice too stiff; a factor just above 0.5 converges best.
COARSE_CONDUCTANCE = 0.6


class Level(NamedTuple):
    """An operator on cells numbered in C order.

    ``links`` holds each cell's neighbours (itself, where it has none) and its cell on the next
    coarser level. ``weights`` holds the conductance of each face, the diagonal, and the part of
    the diagonal that is lost: to absorption, to the air or through the crop's edge.
    """

    links: np.ndarray
    weights: np.ndarray


class Box(NamedTuple):
    """Cell numbers in a box padded by one cell, and the (i, j, k) of each cell."""

    numbers: np.ndarray
    indices: np.ndarray


def average_properties(
    labels: np.ndarray, table: np.ndarray, step: int, corner: np.ndarray, mask: np.ndarray
) -> tuple[Box, np.ndarray]:
    """Return the cells of ``mask`` that are at least half tissue, and their mean properties.

    ``table`` has shape (256, 3), with zeros for air; ``corner`` is the cell at ``mask[0, 0, 0]``.
    """
    numbers = np.full(mask.shape, OUTSIDE, np.int32)
    max_cell_count = np.count_nonzero(mask)
    indices, means = (
        np.empty((max_cell_count, 3), np.int32),
        np.empty((max_cell_count, 3), np.float32),
    )
    count = _average_blocks(labels, table, step, corner, mask, numbers, indices, means)
    return Box(numbers, indices[:count]), means[:count]


def build_finest_level(box: Box, properties: np.ndarray, cell_mm: float) -> Level:
    """Return the operator for each cell's absorption, diffusivity and surface resistance."""
    level = _allocate_level(len(box.indices))
    _link_neighbours(box.numbers, box.indices, level.links)
    _compute_conductances(box.numbers, box.indices, properties, cell_mm, level.weights)
    return level


def build_coarser_level(box: Box, fine: Level) -> tuple[Box, Level]:
    """Return the operator on blocks of 2 x 2 x 2 cells, and set the fine level's parents."""
    numbers = np.full([size // 2 + 2 for size in box.numbers.shape], OUTSIDE, np.int32)
    indices = np.empty_like(box.indices)
    count = _aggregate_cells(box.indices, numbers, indices, fine.links)
    level = _allocate_level(count)
    _link_neighbours(numbers, indices[:count], level.links)
    _coarsen_weights(fine.links, fine.weights, level.weights)
    return Box(numbers, indices[:count]), level


def _allocate_level(cells: int) -> Level:
    return Level(np.empty((cells, 7), np.uint32), np.zeros((cells, 8), np.float32))


@compiled_fastmath
def _average_blocks(
    labels: np.ndarray,
    table: np.ndarray,
    step: int,
    corner: np.ndarray,
    mask: np.ndarray,
    numbers: np.ndarray,
    indices: np.ndarray,
    means: np.ndarray,
) -> int:
    count = 0
    for i in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            for k in range(mask.shape[2]):
                if not mask[i, j, k]:
                    continue
                x0, y0, z0 = (corner[0] + i) * step, (corner[1] + j) * step, (corner[2] + k) * step
                voxel_count, mua_sum, diffusion_sum, resistance_sum = 0, 0.0, 0.0, 0.0
                for x in range(max(x0, 0), min(x0 + step, labels.shape[0])):
                    for y in range(max(y0, 0), min(y0 + step, labels.shape[1])):
                        for z in range(max(z0, 0), min(z0 + step, labels.shape[2])):
                            label = labels[x, y, z]
                            voxel_count += label != 0
                            mua_sum += table[label, 0]
                            diffusion_sum += table[label, 1]
                            resistance_sum += table[label, 2]
                if 2 * voxel_count < step * step * step:
                    numbers[i, j, k] = AIR
                    continue
                numbers[i, j, k] = count
                indices[count, 0], indices[count, 1], indices[count, 2] = i, j, k
                means[count, 0], means[count, 1] = (
                    mua_sum / voxel_count,
                    diffusion_sum / voxel_count,
                )
                means[count, 2] = resistance_sum / voxel_count
                count += 1
    return count


@compiled_fastmath
def _get_neighbours(numbers: np.ndarray, i: int, j: int, k: int) -> tuple[int, ...]:
    return (
        numbers[i - 1, j, k],
        numbers[i, j - 1, k],
        numbers[i, j, k - 1],
        numbers[i + 1, j, k],
        numbers[i, j + 1, k],
        numbers[i, j, k + 1],
    )


@compiled_fastmath
def _link_neighbours(numbers: np.ndarray, indices: np.ndarray, links: np.ndarray) -> None:
    for cell in range(len(indices)):
        neighbours = _get_neighbours(numbers, indices[cell, 0], indices[cell, 1], indices[cell, 2])
        for face in range(FACES):
            links[cell, face] = neighbours[face] if neighbours[face] >= 0 else cell


@compiled_fastmath
def _compute_conductances(
    numbers: np.ndarray, indices: np.ndarray, properties: np.ndarray, h: float, weights: np.ndarray
) -> None:
    for cell in range(len(indices)):
        mua, diffusion, resistance = properties[cell, 0], properties[cell, 1], properties[cell, 2]
        neighbours = _get_neighbours(numbers, indices[cell, 0], indices[cell, 1], indices[cell, 2])
        sink, face_conductance = mua * h * h * h, 0.0
        for face in range(FACES):
            if neighbours[face] == AIR:
                sink += h * h / (h / (2 * diffusion) + resistance)
            elif neighbours[face] == OUTSIDE:
                # Absorbing boundary: the flux of a plane wave into more of the same tissue.
                sink += h * h * np.sqrt(mua * diffusion)
            else:
                neighbour_diffusion = properties[neighbours[face], 1]
                weights[cell, face] = (
                    2 * h * (diffusion * neighbour_diffusion / (diffusion + neighbour_diffusion))
                )
                face_conductance += weights[cell, face]
        weights[cell, SINK], weights[cell, DIAGONAL] = sink, sink + face_conductance


@compiled_fastmath
def _aggregate_cells(
    fine: np.ndarray, numbers: np.ndarray, indices: np.ndarray, links: np.ndarray
) -> int:
    for cell in range(len(fine)):
        numbers[(fine[cell, 0] + 1) >> 1, (fine[cell, 1] + 1) >> 1, (fine[cell, 2] + 1) >> 1] = 0
    count = 0
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            for k in range(numbers.shape[2]):
                if numbers[i, j, k] == 0:
                    numbers[i, j, k] = count
                    indices[count, 0], indices[count, 1], indices[count, 2] = i, j, k
                    count += 1
    for cell in range(len(fine)):
        i, j, k = (fine[cell, 0] + 1) >> 1, (fine[cell, 1] + 1) >> 1, (fine[cell, 2] + 1) >> 1
        links[cell, PARENT] = numbers[i, j, k]
    return count


@compiled_fastmath
def _coarsen_weights(links: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> None:
    for cell in range(len(links)):
        parent = links[cell, PARENT]
        coarse[parent, SINK] += fine[cell, SINK]
        for face in range(FACES):
            crosses = links[links[cell, face], PARENT] != parent
            coarse[parent, face] += crosses * fine[cell, face]
    for cell in range(len(coarse)):
        coarse[cell, DIAGONAL] = coarse[cell, SINK]
        for face in range(FACES):
            coarse[cell, face] *= COARSE_CONDUCTANCE
            coarse[cell, DIAGONAL] += coarse[cell, face]
