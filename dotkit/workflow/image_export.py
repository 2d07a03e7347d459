"""Export of a reconstruction as GIFTI, NIfTI and CSV."""

import re
from collections.abc import Collection
from itertools import product
from pathlib import Path

import pandas as pd
import xarray as xr

from dotkit import fnirs, geometry
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.output_manifest import compute_input_digest, stage_outputs
from dotkit.core.validation import require_choice
from dotkit.geometry import Head
from dotkit.workflow.imaging import peaks

EXPORT_FORMATS = ("gifti", "nifti", "csv")
_MAX_STEM_LENGTH = 80


def export(
    image: xr.Dataset,
    head: Head,
    folder: PathLike,
    formats: Collection[str],
    *,
    overwrite: bool = False,
) -> None:
    """Write a reconstruction's concentration for other programs, all or nothing.

    Parameters
    ----------
    image
        From `reconstruct`.
    head
        The head on which it was reconstructed.
    folder
        The output directory.
    formats
        "gifti" writes cortex_hemi-L.surf.gii, and TYPE_HbO_hemi-L.func.gii for each trial type and
        chromophore, with a map for each time, and the same for hemi-R. "nifti" writes
        TYPE_HbO.nii.gz. "csv" writes peaks.csv and image.csv, which has a column for each time.
    overwrite
        Whether dotkit's earlier exports in ``folder`` may be replaced. Other files never are.
    """
    formats = [formats] if isinstance(formats, str) else formats
    for file_format in formats:
        require_choice("formats", file_format, EXPORT_FORMATS)
    if not formats:
        return
    digest = compute_input_digest(image["concentration"])
    with stage_outputs(folder, "export", overwrite=overwrite, provenance=digest) as stage:
        if "csv" in formats:
            _write_tables(image, stage)
        _write_maps(image["concentration"], head, stage, formats)


def _write_tables(image: xr.Dataset, directory: Path) -> None:
    fnirs.write_table(peaks(image), directory / "peaks.csv")
    rows = (
        image["concentration"].stack(row=("trial_type", "chromo", "vertex")).transpose("row", ...)
    )
    table = {name: rows[name].values for name in ("trial_type", "chromo", "vertex", "x", "y", "z")}
    for time, column in zip(rows["time"].values, rows.values.T, strict=True):
        table[f"uM at {time:g} s"] = column
    fnirs.write_table(pd.DataFrame(table), directory / "image.csv")


def _write_maps(
    values: xr.DataArray, head: Head, directory: Path, formats: Collection[str]
) -> None:
    if "gifti" in formats:
        geometry.write_gifti(None, head.cortex, directory / "cortex.surf.gii")
    trial_types = values["trial_type"].values
    stems = [re.sub(r"[^\w-]+", "-", name).strip("-")[:_MAX_STEM_LENGTH] for name in trial_types]
    if len({stem.casefold() for stem in stems} - {""}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    named_types = zip(trial_types, stems, strict=True)
    for (trial_type, stem), chromo in product(named_types, values["chromo"].values):
        maps = values.sel(trial_type=trial_type, chromo=chromo)
        if "gifti" in formats:
            geometry.write_gifti(maps, head.cortex, directory / f"{stem}_{chromo}.func.gii")
        if "nifti" in formats:
            geometry.write_nifti(maps, directory / f"{stem}_{chromo}.nii.gz", head=head, crop=True)
