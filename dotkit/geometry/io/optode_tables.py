"""Reading a probe from BIDS optode and channel tables, or from similar CSV tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dotkit.core.exceptions import (
    FileFormatError,
    InputError,
    SizeLimitError,
    emit_warning,
    prefix_error_source,
)
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file
from dotkit.core.io.bids import parse_entities, read_sidecar
from dotkit.core.io.csv_tables import MISSING, normalise_name, parse_numeric_column, read_table
from dotkit.core.validation import require_choice
from dotkit.geometry.coregistration.probe_registration import MAX_OPTODE_COUNT
from dotkit.geometry.head_model.landmarks import landmark_name
from dotkit.geometry.probes.montages import find_pairs_within
from dotkit.geometry.probes.probe import Probe

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
# Limits of the median channel length without and with a stated unit (a small animal needs one).
TYPICAL_CHANNEL_MM, POSSIBLE_CHANNEL_MM = (6.0, 150.0), (0.5, 150.0)
_COLUMNS = ("name", "x", "y", "z")
_TEMPLATE_COLUMNS = ("template_x", "template_y", "template_z")


def read_probe(
    optodes: PathLike,
    channels: PathLike | None = None,
    landmarks: PathLike | None = None,
    *,
    unit: Literal["mm", "cm", "m"] | None = None,
    wavelengths: Sequence[float] | None = None,
    max_distance: float = 45.0,
) -> Probe:
    """Read a probe from optode, channel and landmark tables.

    Parameters
    ----------
    optodes
        Table of ``name``, ``x``, ``y``, ``z`` and ``type``. Without types, names that start
        with S are sources and those with D detectors. Without z, the layout is flat.
    channels
        Table of ``source``, ``detector`` and ``wavelength_nominal`` (or ``wavelength``).
    landmarks
        A BIDS ``coordsystem.json``, or a table of ``name``, ``x``, ``y`` and ``z``. For a BIDS
        ``*_optodes.tsv``, this file and the channel table are located by name.
    unit
        Unit of the positions. By default that of ``coordsystem.json``, or else mm.
    wavelengths
        Wavelengths in nm, overriding those of the channel table.
    max_distance
        Maximum channel length in mm, used only without a channel table.

    Returns
    -------
    Probe
        In mm, in the tables' frame. Pass it to `register`, or to `wrap` if it is flat.
    """
    path = require_file(optodes)
    if landmarks is None:
        landmarks = next(iter(_find_sibling_files(path, "coordsystem.json")), None)
    is_json = landmarks is not None and Path(landmarks).suffix.lower() == ".json"
    # BIDS names the frame in the file's name too.
    system = parse_entities(path).get("space", "")
    length_unit: str | None = unit
    if landmarks is not None and is_json:
        length_unit, declared_system, landmark_positions = _read_coordinate_system(
            require_file(landmarks), unit
        )
        system = declared_system or system
    min_median_mm, max_median_mm = POSSIBLE_CHANNEL_MM if length_unit else TYPICAL_CHANNEL_MM
    require_choice("unit", length_unit := length_unit or "mm", MM_PER_UNIT)
    if not is_json:
        points = {} if landmarks is None else read_points(landmarks)
        landmark_positions = {name: MM_PER_UNIT[length_unit] * xyz for name, xyz in points.items()}
    with prefix_error_source(path):
        sources, detectors = _read_optodes(path, MM_PER_UNIT[length_unit])

    tables = _find_sibling_files(path, "*channels.tsv") if channels is None else [Path(channels)]
    channel_lists = [_read_channels(table, sources, detectors) for table in tables]
    with prefix_error_source(path):
        if len({(frozenset(pairs), nm) for pairs, nm in channel_lists}) > 1:
            names = format_list(table.name for table in tables)
            raise InputError(
                f"The channel tables beside it differ ({names}). Pass one as channels."
            )
        pairs, table_wavelengths = (
            channel_lists[0]
            if channel_lists
            else (find_pairs_within(sources, detectors, 0, max_distance), ())
        )
        missing_positions = [
            name for name, xyz in (sources | detectors).items() if np.isnan(xyz).any()
        ]
        if missing_positions and not channel_lists:
            raise InputError(
                f"{format_list(missing_positions)} has no position, so its channels are not known. "
                "Give one, or pass a table of channels."
            )
        if not pairs:
            raise InputError(
                f"No source and detector are within {max_distance:g} mm. Check the unit, or pass "
                "a table of channels."
            )
        nominal = tuple(table_wavelengths if wavelengths is None else wavelengths)
        probe = Probe(
            sources, detectors, pairs, nominal, landmark_positions, coordinate_system=system
        )
        median_distance = float(probe.distances.to_series().median())
        if median_distance < min_median_mm or median_distance > max_median_mm:
            raise InputError(
                f"Read in {length_unit}, its channels are typically {median_distance:.3g} mm long. "
                "Pass the "
                'correct unit: "m", "cm" or "mm".'
            )
        if not probe.wavelengths:
            raise InputError("No table gives the wavelengths. Pass them as wavelengths, in nm.")
    return probe


def read_points(path: PathLike) -> dict[str, np.ndarray]:
    """Read landmark positions by name from a table of ``name``, ``x``, ``y`` and ``z``."""
    table = read_table(path, _COLUMNS, aliases={"name": ("label",)}, unnamed=_COLUMNS)
    with prefix_error_source(path):
        names = table["name"].map(landmark_name)
        _require_unique(names)
        return dict(
            zip(
                names,
                np.stack([parse_numeric_column(table, axis) for axis in "xyz"], axis=1),
                strict=True,
            )
        )


def _find_sibling_files(path: Path, suffix_pattern: str) -> list[Path]:
    stem = path.name.removesuffix("optodes.tsv")
    if stem == path.name:
        return []
    # BIDS puts the task between the entities that the optodes' name has.
    parts = set(stem.split("_")[:-1])
    required_parts = (
        {part for part in parts if not part.startswith("space-")}
        if "*" in suffix_pattern
        else parts
    )
    return sorted(
        candidate
        for candidate in path.parent.glob(f"*{suffix_pattern.lstrip('*')}")
        if required_parts <= set(candidate.name.split("_"))
    )


def _require_unique(names: pd.Series) -> None:
    if (is_duplicate := names.map(normalise_name).duplicated()).any():
        line = is_duplicate.idxmax()
        raise InputError(f"Line {line}: {names[line]!r} is listed twice. Keep one position.")


def read_optode_names(path: Path) -> tuple[list[str], list[str]]:
    """Return the names of a table's sources and of its detectors, in the table's order."""
    with prefix_error_source(path):
        sources, detectors = _read_optodes(path, 1.0)
    return list(sources), list(detectors)


def _read_optodes(path: Path, scale: float) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    table = read_table(
        path,
        _COLUMNS[:3],
        ("z", "type", *_TEMPLATE_COLUMNS),
        {"name": ("label",)},
        unnamed=_COLUMNS,
    )
    if len(table) > MAX_OPTODE_COUNT:
        raise SizeLimitError(f"It lists {len(table)} optodes; the limit is {MAX_OPTODE_COUNT}.")
    if table.empty:
        raise InputError("It lists no optodes.")
    _require_unique(table["name"])

    def parse_positions(columns: Sequence[str]) -> np.ndarray:
        blank = np.full(len(table), np.nan)
        return np.stack(
            [parse_numeric_column(table, c) if c in table else blank for c in columns], axis=1
        )

    points = parse_positions("xyz")
    points = parse_positions(_TEMPLATE_COLUMNS) if np.isnan(points).all() else points
    if np.isnan(points[:, 2]).all():
        points[:, 2] = 0
    types = table.get("type", table["name"]).str.casefold()
    kinds = types.mask(types.isin(MISSING), table["name"].str.casefold()).str[:1]
    if "type" in table:  # Only names are classified by initial: type "dummy" is not a detector.
        kinds = kinds.where(types.isin(MISSING) | types.str.match(r"sou|src|det|[sd]$"), "")
    if (is_unknown := ~kinds.isin(["s", "d"])).any():
        raise InputError(
            f"Line {is_unknown.idxmax()}: {table['name'][is_unknown.idxmax()]!r} is neither a "
            "source nor "
            'a detector. Give it the type "source" or "detector".'
        )
    sources, detectors = (
        dict(zip(table["name"][kinds == kind], scale * points[kinds == kind], strict=True))
        for kind in "sd"
    )
    return sources, detectors


def _read_channels(
    path: Path, sources: dict[str, np.ndarray], detectors: dict[str, np.ndarray]
) -> tuple[tuple[tuple[str, str], ...], tuple[float, ...]]:
    column = "wavelength_nominal"
    table = read_table(path, ("source", "detector"), (column,), {column: ("wavelength",)})
    table = table[~table["source"].str.casefold().isin(MISSING)]  # Accelerometers and the like.
    with prefix_error_source(path):
        if table.empty:
            raise InputError("It lists no channel with a source and a detector.")
        name_columns = []
        for kind, optodes_of_kind in (("source", sources), ("detector", detectors)):
            name_columns.append(
                table[kind]
                .map(normalise_name)
                .map({normalise_name(name): name for name in optodes_of_kind})
            )
            if (is_unknown := name_columns[-1].isna()).any():
                line = is_unknown.idxmax()
                raise InputError(
                    f"Line {line}: the optode table has no {kind} {table[kind][line]!r}. Use the "
                    "same names in both."
                )
        nm = parse_numeric_column(table, column) if column in table else np.empty(0)
    return tuple(dict.fromkeys(zip(*name_columns, strict=True))), tuple(
        np.unique(nm[np.isfinite(nm)])
    )


def _read_coordinate_system(
    path: Path, unit: str | None
) -> tuple[str | None, str, dict[str, np.ndarray]]:
    """Return the optodes' unit and coordinate system, and the landmarks in mm."""
    fields = read_sidecar(path)

    def get_text(key: str) -> str:
        text = str(fields.get(key.lower()) or "").strip()
        return "" if text.casefold() in MISSING else text

    unit = unit or get_text("NIRSCoordinateUnits").casefold() or None
    system = get_text("NIRSCoordinateSystem")
    landmarks: dict[str, np.ndarray] = {}
    with prefix_error_source(path):
        require_choice("The unit", unit or "mm", MM_PER_UNIT)
        # Anatomical landmarks override fiducials, which are only markers near them.
        for prefix in ("Fiducials", "AnatomicalLandmark"):
            stored: Any = fields.get(f"{prefix}Coordinates".lower())
            try:
                points = {
                    landmark_name(name): np.array(xyz, float).reshape(3)
                    for name, xyz in ({} if not stored or stored == "n/a" else stored).items()
                }
            except (ValueError, TypeError, AttributeError) as error:
                raise FileFormatError(
                    f"This is not a BIDS coordsystem.json ({error}). Each landmark in "
                    f"{prefix}Coordinates needs three numbers."
                ) from error
            landmark_unit = get_text(f"{prefix}CoordinateUnits").casefold() or unit or "mm"
            require_choice(f"{prefix}CoordinateUnits", landmark_unit, MM_PER_UNIT)
            landmark_system = get_text(f"{prefix}CoordinateSystem") or system
            if points and system and normalise_name(landmark_system) != normalise_name(system):
                emit_warning(
                    f"{path}: {prefix}Coordinates are in {landmark_system}, not in the optodes' "
                    f"frame ({system}), so they were left out."
                )
            else:
                landmarks |= {
                    name: MM_PER_UNIT[landmark_unit] * xyz for name, xyz in points.items()
                }
    landmarks = {name: xyz for name, xyz in landmarks.items() if np.isfinite(xyz).all()}
    return unit, "" if system.casefold() == "other" else system, landmarks
