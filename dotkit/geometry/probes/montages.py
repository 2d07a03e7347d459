"""Standard montages: grids, double-density and high-density arrays, and 10-05 placements."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.validation import require_choice, require_in_range
from dotkit.geometry.head_model.head import Head
from dotkit.geometry.head_model.roi import Location, scalp_point
from dotkit.geometry.mesh.closest_point import find_closest_points, normalise_vectors
from dotkit.geometry.mesh.spring_relaxation import compute_pair_distances, relax_springs
from dotkit.geometry.probes.probe import Probe
from dotkit.geometry.probes.scalp_projection import (
    MAX_LAYOUT_OPTODE_COUNT,
    MAX_STRETCH,
    compute_max_stretch,
    project_azimuthal,
    project_cylindrical,
    wrap,
)

RIGHT_HAND_KNOB = (38.0, -22.0, 58.0)
PROXIMITY_MM = 7.0
LINE_STEPS = 8
DENSE_SPACING_MM = 13.0
# Sources and detectors per row; there are four rows of each.
DENSE_COLUMNS = {"24x28": (6, 7), "96x92": (24, 23)}
NEIGHBOUR_ORDERS = (1, 5, 9, 13)  # Squared distances, in spacings.


def grid(
    head: Head,
    centre: Location = "C3",
    *,
    rows: int = 4,
    columns: int = 4,
    spacing: float = 30.0,
    short_distance: float | None = 8.0,
    wavelengths: Sequence[float] = (760.0, 850.0),
    max_distance: float | None = None,
) -> Probe:
    """Place a chequerboard of sources and detectors on the scalp.

    Parameters
    ----------
    head
        Head model.
    centre
        Location of the grid's centre: a 10-05 name, or (x, y, z) in mm.
    rows, columns
        Size of the grid. Rows are horizontal, and the first is the highest. On top of the head they
        run from left to right, and the first is the most anterior.
    spacing
        Distance between neighbouring optodes, in mm.
    short_distance
        Distance from each source to its short-separation detector, in mm. None for no short
        channels.
    wavelengths
        Wavelengths in nm.
    max_distance
        Maximum channel length on the flat grid, in mm. By default, only neighbours form channels.

    Returns
    -------
    Probe
        On the scalp, with the head's landmarks.

    Examples
    --------
    >>> import dotkit as dk
    >>> dk.geometry.grid(dk.geometry.atlas(), "C3", rows=3, columns=3, short_distance=None)
    <Probe: 5 sources, 4 detectors, 12 channels at 760, 850 nm>
    """
    centre_point = scalp_point(head, centre)
    if min(rows, columns) < 1 or not 2 <= rows * columns <= MAX_LAYOUT_OPTODE_COUNT:
        raise InputError(
            f"rows x columns must be 2 to {MAX_LAYOUT_OPTODE_COUNT} optodes, got {rows} x "
            f"{columns}."
        )
    require_in_range("spacing", spacing, 1, 100, units="mm")
    if short_distance is not None and not 1 <= short_distance < spacing:
        raise InputError(
            "short_distance must be None, or at least 1 mm and below spacing, got "
            f"{short_distance:g}."
        )
    row, column = np.divmod(np.arange(rows * columns), columns)
    layout = spacing * np.c_[column - (columns - 1) / 2, (rows - 1) / 2 - row]
    sources, detectors = (np.flatnonzero((row + column) % 2 == parity) for parity in (0, 1))
    distance_matrix = np.linalg.norm(layout[:, None] - layout, axis=2) - 1e-9
    distance_limit = spacing if max_distance is None else max_distance
    pairs = [
        (s, d) for s in sources for d in detectors[distance_matrix[s, detectors] <= distance_limit]
    ]
    if not pairs:
        raise InputError(
            f"max_distance must be at least spacing ({spacing:g} mm), got {distance_limit:g}."
        )
    springs = np.argwhere(np.triu(distance_matrix <= spacing, 1))
    if short_distance is not None:
        short_detectors = len(layout) + np.arange(len(sources))
        layout = np.r_[layout, layout[sources] + short_distance * np.sqrt(0.5)]
        detectors, springs = (
            np.r_[detectors, short_detectors],
            np.r_[springs, np.c_[sources, short_detectors]],
        )
        pairs += zip(sources, short_detectors, strict=True)

    points = project_azimuthal(head.scalp, centre_point, layout)
    points = relax_springs(
        head.scalp, points, springs, compute_pair_distances(layout, springs), max_slide=spacing
    )
    if compute_max_stretch(points, layout, springs) > MAX_STRETCH:
        raise InputError(
            f"{rows} x {columns} optodes {spacing:g} mm apart do not fit on the head around "
            f"{centre}. Use fewer, or set them closer."
        )
    names = {index: f"S{optode_number}" for optode_number, index in enumerate(sources, 1)}
    names |= {index: f"D{optode_number}" for optode_number, index in enumerate(detectors, 1)}
    return Probe(
        {names[index]: points[index] for index in sources},
        {names[index]: points[index] for index in detectors},
        tuple((names[source], names[detector]) for source, detector in pairs),
        tuple(wavelengths),
        head.landmarks,
    )


def double_density(
    head: Head,
    centre: Location = RIGHT_HAND_KNOB,
    *,
    wavelengths: Sequence[float] = (685.0, 830.0),
    rotation: float = 0.0,
) -> Probe:
    """Place the double-density montage of Cai et al. (2022): two 3 x 3 grids, offset by 15 mm.

    Eight sources and ten detectors form 6 channels of 15 mm, 24 of 30 mm and 12 of 33.5 mm. Each
    source also has a proximity detector (D11 to D18) 7 mm away; those channels come last.

    Parameters
    ----------
    head
        Head model.
    centre
        A 10-05 name, or (x, y, z) in mm. By default the atlas's right hand knob.
    wavelengths
        Wavelengths in nm.
    rotation
        Anticlockwise rotation, in degrees.

    Returns
    -------
    Probe
        On the scalp, with the head's landmarks.
    """
    row, column = np.divmod(np.arange(9), 3)
    square = 30.0 * np.c_[column, -row, np.zeros(9)]
    points, is_source = (
        np.r_[square, square + np.array([15, 0, 0])],
        np.tile((row + column) % 2 == 1, 2),
    )
    sources, detectors = (
        _name_optodes("S", points[is_source]),
        _name_optodes("D", points[~is_source]),
    )
    pairs = find_pairs_within(sources, detectors, 0, 34)
    inward = np.where(points[is_source, 1:2] < -30, 1, -1) * [0, PROXIMITY_MM, 0]
    proximity_detectors = _name_optodes("D", points[is_source] + inward, first=len(detectors) + 1)
    pairs += tuple(zip(sources, proximity_detectors, strict=True))
    layout = Probe(sources, detectors | proximity_detectors, pairs, tuple(wavelengths))
    return wrap(layout, head, centre, rotation=rotation)


def high_density(
    head: Head,
    size: Literal["24x28", "96x92"] = "24x28",
    *,
    wavelengths: Sequence[float] = (750.0, 850.0),
    neighbours: int = 4,
) -> Probe:
    """Place a high-density (HD-DOT) array on the occiput, with its lowest row at the inion.

    Sources and detectors are interleaved on a 13 mm grid, in four rows of each.

    Parameters
    ----------
    head
        Head model.
    size
        Sources x detectors: the visual pad "24x28", or "96x92", which extends to the temples.
    wavelengths
        Wavelengths in nm.
    neighbours
        Highest neighbour order that forms a channel. Orders 1 to 4 lie at 13, 29, 39 and 47 mm.

    Returns
    -------
    Probe
        On the scalp, with the head's landmarks.
    """
    require_choice("size", size, DENSE_COLUMNS)
    require_choice("neighbours", neighbours, (1, 2, 3, 4))
    pitch = DENSE_SPACING_MM * np.sqrt(2)

    def build_lattice(columns: int, row_offset: float) -> np.ndarray:
        row, column = np.divmod(np.arange(4 * columns), columns)
        return pitch * np.c_[column - (columns - 1) / 2, 1.5 - row + row_offset]

    source_columns, detector_columns = DENSE_COLUMNS[size]
    layout = np.r_[build_lattice(source_columns, 0.25), build_lattice(detector_columns, -0.25)]
    source_count = 4 * source_columns
    squared_distances = np.rint(
        ((layout[:source_count, None] - layout[source_count:]) ** 2).sum(axis=2)
        / DENSE_SPACING_MM**2
    )
    springs = np.argwhere(squared_distances <= NEIGHBOUR_ORDERS[1]) + np.array([0, source_count])
    inion = scalp_point(head, "INI")
    centre_point = project_azimuthal(head.scalp, inion, np.array([[0, layout[:, 1].max()]]))[0]
    # The band rises towards the forehead, which takes it above the ears.
    pole = normalise_vectors(np.cross([1, 0, 0], scalp_point(head, "AFz") - centre_point))
    points = project_cylindrical(head.scalp, centre_point, layout, pole)
    points = relax_springs(
        head.scalp, points, springs, compute_pair_distances(layout, springs), DENSE_SPACING_MM
    )
    if compute_max_stretch(points, layout, springs) > MAX_STRETCH:
        raise InputError(f"The {size} array does not fit on this head. Use a smaller one.")
    pairs = np.argwhere(squared_distances <= NEIGHBOUR_ORDERS[neighbours - 1]) + 1
    return Probe(
        _name_optodes("S", points[:source_count]),
        _name_optodes("D", points[source_count:]),
        tuple((f"S{source}", f"D{detector}") for source, detector in pairs),
        tuple(wavelengths),
        head.landmarks,
    )


def at_landmarks(
    head: Head,
    sources: Sequence[Location] | Mapping[str, Location],
    detectors: Sequence[Location] | Mapping[str, Location],
    *,
    wavelengths: Sequence[float] = (760.0, 850.0),
    distances: tuple[float, float] = (0.0, 50.0),
) -> Probe:
    """Place optodes at 10-05 points, or on the scalp closest to positions.

    Parameters
    ----------
    head
        Head model.
    sources, detectors
        10-05 names or (x, y, z) in mm. A sequence is named S1, S2, ... and D1, D2, ...; a mapping
        gives the optode names.
    wavelengths
        Wavelengths in nm.
    distances
        Minimum and maximum source-detector distance of a channel, in mm.

    Returns
    -------
    Probe
        On the scalp, with the head's landmarks.
    """

    def locate_optodes(
        prefix: str, locations: Sequence[Location] | Mapping[str, Location]
    ) -> dict[str, np.ndarray]:
        if isinstance(locations, Mapping):
            return {name: scalp_point(head, location) for name, location in locations.items()}
        sequence = [locations] if isinstance(locations, str) else locations
        return _name_optodes(
            prefix, np.array([scalp_point(head, location) for location in sequence])
        )

    probe = Probe(
        locate_optodes("S", sources),
        locate_optodes("D", detectors),
        (),
        tuple(wavelengths),
        head.landmarks,
    )
    if coincident_pairs := find_pairs_within(probe.sources, probe.detectors, 0, 1e-6):
        raise InputError(
            f"{format_list(' and '.join(pair) for pair in coincident_pairs)} are at the same "
            "position."
        )
    if not (pairs := find_pairs_within(probe.sources, probe.detectors, *distances)):
        raise InputError(
            f"No source and detector are {distances[0]:g} to {distances[1]:g} mm apart. Move "
            "them, or change distances."
        )
    return replace(probe, pairs=pairs)


def in_line(
    head: Head,
    source: Location,
    towards: Location,
    distances: Sequence[float] = (30.0,),
    *,
    wavelengths: Sequence[float] = (760.0, 850.0),
) -> Probe:
    """Place one source and a line of detectors on the scalp.

    Parameters
    ----------
    head
        Head model.
    source
        Location of the source: a 10-05 name, or (x, y, z) in mm.
    towards
        Location that gives the line's direction.
    distances
        Euclidean source-detector distances, from 1 to 100 mm.
    wavelengths
        Wavelengths in nm.

    Returns
    -------
    Probe
        One channel per distance, with the head's landmarks.
    """
    target_distances = np.reshape(distances, (-1, 1)).astype(float)
    if not (len(target_distances) and ((target_distances >= 1) & (target_distances <= 100)).all()):
        raise InputError(
            f"distances must be from 1 to 100 mm, got [{format_list(target_distances.ravel())}]."
        )
    start = scalp_point(head, source)
    points = np.tile(scalp_point(head, towards), (len(target_distances), 1))
    if np.linalg.norm(points[0] - start) < 1e-6:
        raise InputError("source and towards must differ, or the line has no direction.")
    for _ in range(LINE_STEPS):
        points = find_closest_points(
            head.scalp, start + target_distances * normalise_vectors(points - start)
        ).points
    detectors = _name_optodes("D", points)
    pairs = tuple(("S1", name) for name in detectors)
    return Probe({"S1": start}, detectors, pairs, tuple(wavelengths), head.landmarks)


def _name_optodes(prefix: str, points: np.ndarray, first: int = 1) -> dict[str, np.ndarray]:
    return {f"{prefix}{optode_number}": point for optode_number, point in enumerate(points, first)}


def find_pairs_within(
    sources: Mapping[str, np.ndarray],
    detectors: Mapping[str, np.ndarray],
    min_distance: float,
    max_distance: float,
) -> tuple[tuple[str, str], ...]:
    """Return the source-detector pairs whose distance is within the limits, inclusive."""
    starts, ends = (np.reshape(list(optodes.values()), (-1, 3)) for optodes in (sources, detectors))
    distance_matrix = np.linalg.norm(starts[:, None] - ends, axis=2)
    source_names, detector_names = list(sources), list(detectors)
    return tuple(
        (source_names[s], detector_names[d])
        for s, d in np.argwhere(
            (distance_matrix >= min_distance) & (distance_matrix <= max_distance)
        )
    )
