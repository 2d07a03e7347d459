"""Writing of denoising results as BIDS derivatives, with tedana's file names."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import dotkit
from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import PathLike, stage_directory
from dotkit.core.io.bids import write_sidecar
from dotkit.core.io.csv_tables import write_table
from dotkit.core.io.output_manifest import stage_outputs
from dotkit.core.parallel import thread_map
from dotkit.core.provenance import decode_attribute
from dotkit.geometry.io.nifti import write_nifti
from dotkit.multiecho.denoising.component_regression import nuisance_regressors, remove
from dotkit.multiecho.io.component_tables import metrics_table

DESCRIPTION = "dataset_description.json"
_IMAGES = {
    "combined": "desc-optcom_bold",
    "denoised": "desc-denoised_bold",
    "mir_denoised": "desc-optcomMIRDenoised_bold",
    "t2star": "T2starmap",
    "s0": "S0map",
    "clipped": "desc-clipped_mask",
    "good_echoes": "desc-adaptiveGoodSignal_mask",
    "rmse": "desc-rmse_statmap",
    "amplitude": "desc-ICA_components",
    "weight": "desc-ICA_stat-z_components",
}
# tedana's names for which BIDS has no schema.
_BIDS_IGNORE = (
    *("*_T2starmap.*", "*_S0map.*", "*_statmap.*", "*_components.*", "*_timeseries.tsv"),
    *("*_mixing.tsv", "*_metrics.*", "*_criteria.tsv", "*_status_table.tsv"),
    *("*_decision_tree.json", "*_report.html", "dotkit-backup-*/"),
)
_PERCENTILES = {0: "min", 50: "median", 100: "max"}


def write_derivatives(
    result: xr.Dataset, folder: PathLike, *, prefix: str | None = None, overwrite: bool = False
) -> None:
    """Write a denoising result as BIDS derivatives, atomically.

    Parameters
    ----------
    result
        Output of `denoise`.
    folder
        Output directory.
    prefix
        Start of each file name; by default the source's, such as ``sub-01_task-rest_``.
    overwrite
        Whether to replace dotkit's earlier results with this prefix.
    """
    name_prefix = normalise_prefix(result.attrs.get("prefix", "") if prefix is None else prefix)
    if "classification" in result and "denoised" not in result:
        method = result.attrs["removal"]
        result = result.assign(denoised=remove(result["combined"], result, method=method))
    images = {name: result[key] for key, name in _IMAGES.items() if key in result.variables}
    images |= dict(_build_limited_maps(result))
    with stage_outputs(folder, f"{name_prefix}multiecho", overwrite=overwrite) as stage:
        list(
            thread_map(
                lambda n: write_nifti(images[n], stage / f"{name_prefix}{n}.nii.gz"), [*images]
            )
        )
        for name, table in _build_tables(result):
            write_table(table, stage / f"{name_prefix}{name}.tsv")
        for name, fields in _build_sidecars(result):
            write_sidecar(fields, stage / f"{name_prefix}{name}.json")


def describe_dataset(folder: PathLike) -> None:
    """Write the ``dataset_description.json`` and ``.bidsignore`` of a derivatives directory.

    Files that dotkit wrote are updated. Other files, and edited ones, are not changed.

    Parameters
    ----------
    folder
        Root directory of the derivatives.
    """
    description, ignore = (Path(folder, name).expanduser() for name in (DESCRIPTION, ".bidsignore"))
    if description.exists():
        text = description.read_text("utf-8", errors="replace")
        version = re.search(r'"Version": "([^"]*)"', text)
        if (
            not version
            or text.split() != json.dumps(_build_description(version[1]), indent=2).split()
        ):
            return
    patterns = ignore.read_text("utf-8", errors="replace").split() if ignore.exists() else []
    with stage_directory(folder, overwrite=True) as stage:
        write_sidecar(_build_description(dotkit.__version__), stage / DESCRIPTION)
        if set(patterns) <= set(_BIDS_IGNORE):
            (stage / ignore.name).write_text("\n".join([*_BIDS_IGNORE, ""]), encoding="utf-8")


def _build_description(version: str) -> dict[str, Any]:
    return {
        "Name": "dotkit multi-echo derivatives",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "dotkit", "Version": version}],
    }


def normalise_prefix(text: str) -> str:
    """Return the prefix with one trailing underscore, or "" if it is empty."""
    if set(text) & set("/\\"):
        raise InputError(
            f"prefix must not contain a slash, got {text!r}. Give the directory separately."
        )
    return f"{text.rstrip('_')}_" if text else ""


def _build_limited_maps(result: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    for key in ("t2star", "s0"):
        values = result[key].values * (result["good_echoes"].values > 1)
        yield f"desc-limited_{_IMAGES[key]}", result[key].copy(deep=False, data=values)


def _build_tables(result: xr.Dataset) -> Iterator[tuple[str, pd.DataFrame]]:
    confounds = {name: result[name].values for name in ("rmse_mean", "rmse_std")}
    for level, values in result["rmse_percentile"].to_pandas().items():
        confounds[f"rmse_{_PERCENTILES.get(level, f'percentile{level:02d}')}"] = values.to_numpy()
    yield "desc-confounds_timeseries", pd.DataFrame(confounds)
    if "classification" not in result:
        return
    yield "desc-ICA_mixing", result["mixing"].to_pandas()
    yield "desc-tedana_metrics", metrics_table(result)
    if (nuisance := nuisance_regressors(result)).size:
        yield "desc-rejectedOrth_timeseries", nuisance.to_pandas()
    labels = [*result["status"].values, result["classification"].values]
    steps = {f"Node {index}": row for index, row in enumerate(labels)}
    yield "desc-ICA_status_table", pd.DataFrame({"Component": result["component"].values, **steps})
    if "criterion_value" in result:
        curves = pd.DataFrame(result["criterion_value"].T.to_pandas())
        yield "desc-PCA_criteria", curves.reset_index()


def _build_sidecars(result: xr.Dataset) -> Iterator[tuple[str, dict[str, Any]]]:
    excluded = ("rules", "thresholds", "source_metadata")
    source = result.attrs.get("source_metadata", {})
    # Every image is zero outside the brain mask, whatever the source was.
    image = {"SkullStripped": True, "Simulated": bool(result.attrs.get("simulated"))}
    image |= {key: source[key] for key in ("SpatialReference", "Resolution") if key in source}
    options = {key: value for key, value in result.attrs.items() if key not in excluded}
    series = source | image | {"EchoTimes": result["echo_time"].values, "Options": options}
    time = result["time"].values
    if len(time) > 1:
        series.pop("VolumeTiming", None)
        steps = np.diff(time)
        is_regular = np.allclose(steps, steps[0], rtol=1e-4)
        series |= {"RepetitionTime": round(steps[0], 6)} if is_regular else {"VolumeTiming": time}
    if "steady" in result.coords:
        series["VolumesLeftOutOfEstimates"] = np.flatnonzero(~result["steady"].values)
    for prefix in ("", "desc-limited_"):
        yield f"{prefix}T2starmap", image | {"Units": "s"}
        yield f"{prefix}S0map", image | {"Units": "arbitrary"}
    yield "desc-optcom_bold", series
    if "mir_denoised" in result:
        yield _IMAGES["mir_denoised"], series
    if "classification" in result:
        lost_count = result["denoised"].attrs["degrees_of_freedom_lost"]
        # Results stored by dotkit 0.1.0 hold these attributes as JSON text.
        rules, thresholds = (
            decode_attribute(value) for value in (result.attrs["rules"], result.attrs["thresholds"])
        )
        yield "desc-denoised_bold", series | {"DegreesOfFreedomLost": lost_count}
        yield "desc-ICA_decision_tree", {"tree_id": result.attrs["tree"], "nodes": rules}
        yield "desc-ICACrossComponent_metrics", thresholds
