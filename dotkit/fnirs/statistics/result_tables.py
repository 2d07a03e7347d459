"""Conversion of results to tables."""

import pandas as pd
import xarray as xr

from dotkit.core.io import csv_tables as tables
from dotkit.core.io.atomic_write import PathLike


def to_table(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """Convert a result to a table in long format.

    A GLM's covariance and a quality's GVTD, which have further dimensions, are left out.

    Parameters
    ----------
    result
        Any labelled result.

    Returns
    -------
    pandas.DataFrame
        A row for each combination of labels, and a column for each coordinate and variable.
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    result = result.drop_dims("other_regressor", errors="ignore")
    if "gvtd" in result and "channel" in result.dims:
        result = result.drop_dims("time")
    if not result.dims:
        return pd.DataFrame(
            [{name: variable.values.item() for name, variable in result.variables.items()}]
        )
    leading_dims = max(result.values(), key=lambda variable: variable.ndim).dims
    table = result.to_dataframe(
        [*leading_dims, *(dim for dim in result.dims if dim not in leading_dims)]
    )
    labels = [name for name in table if name in result.coords]
    return table[[*labels, *result.data_vars]].reset_index()


def write_table(
    result: xr.Dataset | xr.DataArray | pd.DataFrame, path: PathLike, *, overwrite: bool = False
) -> None:
    """Write a result or a table as CSV or TSV.

    A label that a spreadsheet would run as a formula gets a leading apostrophe.

    Parameters
    ----------
    result
        A table, or a result for `to_table`.
    path
        The output file. The suffix .tsv selects tabs.
    overwrite
        Whether an existing file may be replaced.
    """
    table = result if isinstance(result, pd.DataFrame) else to_table(result)
    tables.write_table(table, path, overwrite=overwrite)
