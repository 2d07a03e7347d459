"""Reading and writing an analysis configuration."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr
from pydantic import TypeAdapter, ValidationError

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.io.atomic_write import PathLike, require_file, stage_file
from dotkit.core.io.bids import read_sidecar, write_sidecar
from dotkit.core.io.netcdf import load
from dotkit.workflow.config import PRESETS, AnalysisConfig


def read_config(source: PathLike | xr.Dataset) -> AnalysisConfig:
    """Read the configuration from a JSON file, a result or a preset.

    Parameters
    ----------
    source
        A JSON file, in which omitted settings take their defaults; a result of `reconstruct`,
        `channel_glm` or `cortical_glm`, or its .nc file; or a name in `PRESETS`.

    Returns
    -------
    AnalysisConfig

    Raises
    ------
    InputError
        If a setting is unknown or has the wrong type, or if the result holds no configuration.
    """
    if isinstance(source, xr.Dataset):
        return _validate_settings(source.attrs.get("config"))
    if str(source) in PRESETS and not Path(source).is_file():
        return PRESETS[str(source)]
    path = require_file(source)
    is_result = path.suffix.lower() == ".nc"
    with prefix_error_source(path):
        return _validate_settings(
            load(path).attrs.get("config") if is_result else read_sidecar(path)
        )


def write_config(config: AnalysisConfig, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a configuration as JSON, for `read_config` and ``dotkit reconstruct --config``.

    Parameters
    ----------
    config
        The configuration.
    path
        The output file.
    overwrite
        Whether an existing file may be replaced.
    """
    with stage_file(path, overwrite=overwrite) as temporary_path:
        write_sidecar(config.to_dict(), temporary_path)


def _validate_settings(settings: object) -> AnalysisConfig:
    if not isinstance(settings, Mapping):
        raise InputError("The result has no configuration. Give a result of dotkit 0.2 or later.")
    try:
        return TypeAdapter(AnalysisConfig).validate_python(settings)
    except ValidationError as error:
        details = error.errors()[0]
        name = ".".join(map(str, details["loc"]))
        raise InputError(
            f"The setting {name} is invalid: {details['msg']}, got {details['input']!r:.80}."
        ) from error
