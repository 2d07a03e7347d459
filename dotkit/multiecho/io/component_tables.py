"""Reading and writing of tedana's metrics table, mixing matrix and component labels."""

import numpy as np
import pandas as pd
import xarray as xr

from dotkit.core.exceptions import InputError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.io.csv_tables import parse_numeric_column, read_table
from dotkit.core.provenance import add_provenance
from dotkit.core.xarray_utils import get_coords_along, set_metadata
from dotkit.multiecho.regression import regress_out
from dotkit.multiecho.selection.component_selection import get_accepted_mask, relabel
from dotkit.multiecho.selection.decision_trees import ACCEPTED, REJECTED
from dotkit.multiecho.time_series import get_steady_index, make_component_names

_COLUMNS = {
    "kappa": "kappa",
    "rho": "rho",
    "varex": "variance explained",
    "normalised_varex": "normalized variance explained",
    **{name: name for name in ("countsigFT2", "countsigFS0", "dice_FT2", "dice_FS0", "countnoise")},
    "signal_noise_t": "signal-noise_t",
    "signal_noise_p": "signal-noise_p",
    "d_table_score": "d_table_score",
    "sign": "optimal sign",
    "varex_kappa_ratio": "varex kappa ratio",
    "new_rank": "d_table_score_node20",
    "shared": "Var Exp of rejected to accepted",
    "stability": "stability",
    "decided_by": "decided_by",
    "classification": "classification",
    "tag": "classification_tags",
}
_MAX_COMPONENT_COUNT = 2000


def metrics_table(components: xr.Dataset) -> pd.DataFrame:
    """Return the component metrics as a table with tedana's column names.

    Parameters
    ----------
    components
        Output of `classify` or `denoise`.

    Returns
    -------
    pandas.DataFrame
        One row for each component.
    """
    is_accepted, mixing = (
        get_accepted_mask(components),
        components["mixing"].transpose("time", "component"),
    )
    time_courses = mixing.values[get_steady_index(mixing)]
    shared = 100 * (
        1
        - regress_out(time_courses, time_courses[:, ~is_accepted]).var(axis=0)
        / time_courses.var(axis=0)
    )
    metrics = components.assign(shared=("component", np.where(is_accepted, shared, np.nan)))
    columns = {column: metrics[name].values for name, column in _COLUMNS.items() if name in metrics}
    return pd.DataFrame({"Component": components["component"].values, **columns})


def read_mixing(path: PathLike, run: xr.DataArray) -> xr.DataArray:
    """Read a mixing matrix, such as tedana's ``desc-ICA_mixing.tsv``.

    Parameters
    ----------
    path
        Table with the columns ICA_00, ICA_01, ... and one row for each volume.
    run
        The echoes or a series of that run, which supplies the ``time`` coordinate.

    Returns
    -------
    xarray.DataArray
        Time courses with dimensions (time, component).
    """
    names = [f"ICA_{index:02d}" for index in range(_MAX_COMPONENT_COUNT)]
    aliases = {name: [f"ICA_{i:0{width}d}" for width in (1, 3, 4)] for i, name in enumerate(names)}
    table = read_table(path, names[:1], names[1:], aliases)
    with prefix_error_source(path):
        if list(table) != names[: table.shape[1]]:
            raise InputError(
                f"The components must be numbered from 0 without a gap, got {format_list(table)}."
            )
        time_courses = np.column_stack([parse_numeric_column(table, name) for name in table])
        if len(table) != run.sizes["time"] or np.isnan(time_courses).any():
            raise InputError(
                f"The table must have {run.sizes['time']} complete rows, one for each volume, got "
                f"{np.isfinite(time_courses).all(axis=1).sum()}. Give this run's mixing matrix."
            )
    coords = get_coords_along(run, "time") | {"component": make_component_names(table.shape[1])}
    mixing = xr.DataArray(time_courses, coords, ("time", "component"), "mixing")
    return add_provenance(set_metadata(mixing, "time course", units="1"), "read_mixing", run)


def apply_labels(components: xr.Dataset, path: PathLike) -> xr.Dataset:
    """Reclassify components from a table of labels.

    Parameters
    ----------
    components
        Output of `classify` or `denoise`.
    path
        Table with the columns ``Component`` and ``classification``. If it also has ``kappa``, as a
        saved table does, labels that belong to another decomposition raise an error.

    Returns
    -------
    xarray.Dataset
        The result of `relabel`.
    """
    table = read_table(path, ["Component", "classification"], ["kappa"])
    with prefix_error_source(path):
        labels = table["classification"].str.lower()
        labels = labels.replace({"accept": ACCEPTED, "ignored": ACCEPTED, "reject": REJECTED})
        digits = table["Component"].str.extract(r"(?i)^(?:ICA[_ -]?)?(\d{1,9})$")[0]
        if (is_invalid := digits.isna() | ~labels.isin([ACCEPTED, REJECTED])).any():
            raise InputError(
                f"Line {is_invalid.idxmax()} needs a component, such as ICA_03, and either "
                "accepted or rejected."
            )
        index = digits.astype(int).to_numpy()
        result = relabel(
            components, accept=index[labels == ACCEPTED], reject=index[labels == REJECTED]
        )
        if "kappa" in table:
            kappa = components["kappa"].values[index]
            if (np.abs(parse_numeric_column(table, "kappa") - kappa) > 0.02 * kappa + 0.5).any():
                raise InputError(
                    "Its kappa values are not this run's, so its labels belong to another "
                    "decomposition. Give the mixing matrix of that decomposition."
                )
    return result
