"""Deciding whether a command computes a result, skips it, or must not overwrite existing files."""

import json
import re
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from dotkit.core.exceptions import InputError
from dotkit.core.formatting import format_list
from dotkit.core.io.output_manifest import (
    find_changed_files,
    read_manifest,
    require_writable,
    stage_outputs,
)

RECONSTRUCTION_GROUP = "reconstruction"
_RECONSTRUCTION_NAMES = r"image\.(nc|csv)|report\.html|peaks\.csv|cortex\.surf\.gii"
_DENOISING_NAMES = (
    r"(desc-limited_)?(T2star|S0)map\.(nii\.gz|json)|tedana_report\.html"
    r"|desc-((optcom|denoised|optcomMIRDenoised)_bold|(clipped|adaptiveGoodSignal)_mask"
    r"|rmse_statmap|ICA_(components|stat-z_components|mixing|status_table|decision_tree)"
    r"|tedana_metrics|rejectedOrth_timeseries|PCA_criteria|ICACrossComponent_metrics)"
    r"\.(nii\.gz|tsv|json)"
)


@dataclass(frozen=True)
class Destination:
    """The destination of one result. The fields are the parameters of `stage_outputs`."""

    directory: Path
    group: str
    provenance: str
    overwrite: bool
    unlisted_outputs: Collection[str]

    def is_finished(self, names: Collection[str]) -> bool:
        """Return whether the directory holds a complete result of the same input and options.

        Raises
        ------
        InputError
            If the result, whose files include ``names``, could not be written there.
        """
        manifest = read_manifest(self.directory, self.group)
        existing = [name for name in manifest.digests if (self.directory / name).exists()]
        if not self.overwrite and manifest.provenance == self.provenance:
            if changed := find_changed_files(self.directory, existing, manifest.digests):
                raise InputError(
                    f"{self.directory}: {format_list(changed)} changed after dotkit wrote the "
                    "result. overwrite=True computes it again, and keeps a backup of each changed "
                    "file."
                )
            if manifest.is_complete and len(existing) == len(manifest.digests):
                return True
        require_writable(
            self.directory,
            [*names, *existing],
            overwrite=self._can_replace(),
            unlisted_outputs=self.unlisted_outputs,
        )
        return False

    def open_stage(self) -> AbstractContextManager[Path]:
        """Yield the temporary directory to write the result to."""
        return stage_outputs(
            self.directory,
            self.group,
            overwrite=self._can_replace(),
            provenance=self.provenance,
            unlisted_outputs=self.unlisted_outputs,
        )

    def _can_replace(self) -> bool:
        # An interrupted write of the same result is completed without overwrite=True.
        manifest = read_manifest(self.directory, self.group)
        return self.overwrite or manifest.provenance == self.provenance


def find_unlisted_reconstruction(directory: Path) -> list[str]:
    """Return the names of a reconstruction by dotkit 0.1.0, which wrote no manifest."""
    from dotkit.core.io.netcdf import load

    if read_manifest(directory, RECONSTRUCTION_GROUP).digests:
        return []
    try:
        image = load(directory / "image.nc")
    except InputError:
        return []
    if "dotkit_version" not in image.attrs or "trial_type" not in image.dims:
        return []
    trial_types = image["trial_type"].values
    stems = "|".join(re.sub(r"[^\w-]+", "-", str(name)).strip("-")[:80] for name in trial_types)
    pattern = rf"{_RECONSTRUCTION_NAMES}|(\d+-)?({stems})_Hb[OR]\.(func\.gii|nii\.gz)"
    return [path.name for path in directory.iterdir() if re.fullmatch(pattern, path.name)]


def find_unlisted_denoising(directory: Path, prefix: str, group: str) -> list[str]:
    """Return the names of a run's derivatives by dotkit 0.1.0, which wrote no manifest."""
    try:
        sidecar = json.loads((directory / f"{prefix}desc-optcom_bold.json").read_bytes())
        version = sidecar["Options"]["dotkit_version"]
    except OSError, ValueError, KeyError, TypeError:
        return []
    if not version or read_manifest(directory, group).digests:
        return []
    pattern = f"{re.escape(prefix)}({_DENOISING_NAMES})"
    names = [path.name for path in directory.iterdir() if re.fullmatch(pattern, path.name)]
    # fMRIPrep's table has the same name.
    confounds = directory / f"{prefix}desc-confounds_timeseries.tsv"
    is_dotkit_table = confounds.is_file() and confounds.read_bytes().startswith(b"rmse_mean\t")
    return [*names, confounds.name] if is_dotkit_table else names
