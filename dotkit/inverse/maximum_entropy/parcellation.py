"""Parcellation of the cortex by region growing, and overlapping geodesic discs."""

import numpy as np
from scipy import sparse

from dotkit.core.kernels import compiled

UNASSIGNED = -1
_MIN_PARCEL_SIZE = 3

# The row pointers, column indices and edge lengths of a CSR matrix.
type _Graph = tuple[np.ndarray, np.ndarray, np.ndarray]
# Buffers that successive searches reuse; see `_allocate_workspace`.
type _Workspace = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def grow_parcels(edge_lengths: sparse.csr_array, priority: np.ndarray, radius: float) -> np.ndarray:
    """Return each vertex's parcel label, in order of creation, or `UNASSIGNED`.

    Parameters
    ----------
    edge_lengths
        Length of each mesh edge in mm, or ones for a ``radius`` in edges.
    priority
        Vertices become seeds in decreasing order of this value.
    radius
        Maximum distance from a seed along the edges.
    """
    seed_order = np.argsort(-priority, kind="stable")
    return _label_parcels(_get_graph_arrays(edge_lengths), seed_order, float(radius))


def build_discs(edge_lengths: sparse.csr_array, radius: float, spacing: float) -> sparse.csr_array:
    """Return overlapping discs ``spacing`` apart, as centre distances shaped (disc, vertex)."""
    arrays = _collect_discs(_get_graph_arrays(edge_lengths), float(radius), float(spacing))
    return sparse.csr_array(arrays, (len(arrays[2]) - 1, edge_lengths.shape[0]))


def _get_graph_arrays(matrix: sparse.csr_array) -> _Graph:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


@compiled
def _label_parcels(graph: _Graph, seed_order: np.ndarray, radius: float) -> np.ndarray:
    labels = np.full(len(seed_order), UNASSIGNED, np.int64)
    workspace, parcel_count = _allocate_workspace(len(seed_order)), 0
    # The first pass seeds parcels. The second assigns each remaining vertex to the lowest label
    # within the radius.
    for is_seeding in (True, False):
        for seed in seed_order:
            if labels[seed] != UNASSIGNED:
                continue
            members, _ = _find_neighbourhood(graph, seed, radius, workspace)
            unassigned_count, min_label = 0, parcel_count
            for vertex in members:
                if labels[vertex] == UNASSIGNED:
                    unassigned_count += 1
                else:
                    min_label = min(min_label, labels[vertex])
            if is_seeding and unassigned_count >= _MIN_PARCEL_SIZE:
                for vertex in members:
                    if labels[vertex] == UNASSIGNED:
                        labels[vertex] = parcel_count
                parcel_count += 1
            elif not is_seeding and min_label < parcel_count:
                labels[seed] = min_label
    return labels


@compiled
def _collect_discs(
    graph: _Graph, radius: float, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the data, column indices and row pointers of the matrix of `build_discs`."""
    vertex_count = len(graph[0]) - 1
    workspace, is_covered = _allocate_workspace(vertex_count), np.zeros(vertex_count, np.bool_)
    # Slicing gives Numba the element type of an empty list.
    data, indices, indptr = [0.0][:0], [0][:0], [0]
    for centre in range(vertex_count):
        if is_covered[centre]:
            continue
        members, distances = _find_neighbourhood(graph, centre, radius, workspace)
        for index, vertex in enumerate(members):
            indices.append(vertex)
            data.append(distances[index])
            is_covered[vertex] |= distances[index] < spacing
        indptr.append(len(indices))
    return np.array(data), np.array(indices), np.array(indptr)


@compiled
def _allocate_workspace(vertex_count: int) -> _Workspace:
    members, queue = np.empty(vertex_count, np.int64), np.empty(vertex_count, np.int64)
    distances, is_queued = np.full(vertex_count, np.inf), np.zeros(vertex_count, np.bool_)
    return members, np.empty(vertex_count), distances, queue, is_queued


@compiled
def _find_neighbourhood(
    graph: _Graph, centre: int, radius: float, workspace: _Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices within ``radius`` and their distances, by queue-based Bellman-Ford.

    The results are views of ``workspace``, and are valid until the next call.
    """
    indptr, neighbours, edge_lengths = graph
    members, member_distances, distances, queue, is_queued = workspace
    members[0], queue[0], distances[centre] = centre, centre, 0.0
    member_count, head, tail = 1, 0, 1
    while head < tail:
        vertex = queue[head % len(queue)]
        head += 1
        is_queued[vertex] = False
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            neighbour, distance = neighbours[edge], distances[vertex] + edge_lengths[edge]
            if distance <= radius and distance < distances[neighbour]:
                if distances[neighbour] == np.inf:
                    members[member_count] = neighbour
                    member_count += 1
                distances[neighbour] = distance
                if not is_queued[neighbour]:
                    is_queued[neighbour] = True
                    queue[tail % len(queue)] = neighbour
                    tail += 1
    for index in range(member_count):
        member_distances[index], distances[members[index]] = distances[members[index]], np.inf
    return members[:member_count], member_distances[:member_count]
