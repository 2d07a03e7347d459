"""CSV manifests, which list the file and labels of every frame."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.csv_tables import parse_numeric_column, read_table
from dotkit.sfdi.io.image_stacks import Stack, open_stack

_ALIASES = {
    "file": ("filename", "file name", "path", "image"),
    "wavelength": ("wavelength (nm)", "wavelength nm"),
    "fx": ("frequency", "spatial frequency", "fx (1/mm)", "fx per mm"),
    "phase": ("phase (deg)", "phase deg", "phase (degrees)"),
    "exposure": ("exposure time", "exposure (ms)", "exposure ms", "exposure (s)", "exposure s"),
    "time": ("time (s)", "time s"),
}


def read_manifest(
    path: Path, variable: str | None, colour: str | None
) -> tuple[list[Stack], np.ndarray, dict[str, Any]]:
    """Return the stacks, the (stack, page) of each frame in label order, and the labels."""
    table = read_table(
        path, ("file", "wavelength", "fx", "phase"), ("exposure", "time", "page"), _ALIASES
    )
    with prefix_error_source(path):
        if table.empty:
            raise InputError("The manifest must list at least one frame, got none.")
        values = pd.DataFrame(
            {name: parse_numeric_column(table, name) for name in table if name != "file"},
            table.index,
        )
        if (is_missing := values.isna().assign(file=table.file == "")).any(axis=None):
            line = is_missing.any(axis=1).idxmax()
            raise InputError(
                f"{is_missing.loc[line].idxmax()} must be specified on line {line}, got an empty "
                "cell."
            )
        dims = [name for name in ("time", "wavelength", "fx", "phase") if name in values]
        if (is_duplicate := values.duplicated(dims)).any():
            raise InputError(
                f"({format_list(dims)}) must be unique, got a duplicate on line "
                f"{is_duplicate.idxmax()}."
            )
        values = values.sort_values(dims)
        settings: dict[str, Any] = {dim: np.unique(values[dim]) for dim in dims}
        _require_complete(values[dims], settings)

        stack_indices, names = pd.factorize(table.file[values.index].str.replace("\\", "/"))
        files = [(path.parent / name).resolve() for name in names]
        if outside_paths := [
            item for item in files if not item.is_relative_to(path.parent.resolve())
        ]:
            raise InputError(
                f"file must be under the manifest's directory, got {outside_paths[0].name}. "
                "Move the file or the manifest."
            )
        stacks = [open_stack(item, variable, colour) for item in files]
        pages = values["page"].to_numpy() if "page" in values else np.ones(len(values))
        lengths = np.array([len(item) for item in stacks])[stack_indices]
        is_invalid = (pages < 1) | (pages > lengths) | (pages % 1 != 0)
        if (is_invalid := is_invalid if "page" in values else lengths > 1).any():
            raise InputError(
                f"page must be an integer from 1 to {lengths[is_invalid.argmax()]} on line "
                f"{values.index[is_invalid.argmax()]}, got "
                f"{pages[is_invalid.argmax()] if 'page' in values else 'no column named page'}."
            )
    if "exposure" in values:
        exposure = values["exposure"].to_numpy().reshape([len(settings[dim]) for dim in dims])
        settings["exposure"] = xr.DataArray(exposure, dict(settings), dims)
    return stacks, np.c_[stack_indices, pages.astype(int) - 1], settings


def _require_complete(rows: pd.DataFrame, settings: dict[str, np.ndarray]) -> None:
    """Raise `InputError` for the first label combination that the sorted ``rows`` lack."""
    actual_rows = rows.itertuples(index=False, name=None)
    for expected in product(*settings.values()):
        if next(actual_rows, None) != expected:
            location = format_list(
                f"{dim} {item:g}" for dim, item in zip(settings, expected, strict=True)
            )
            raise InputError(
                f"The manifest must list every label combination, got no frame at {location}."
            )
