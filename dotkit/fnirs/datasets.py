"""Public fNIRS data sets, downloaded and cached by MNE-Python."""

from pathlib import Path
from typing import Literal

from dotkit.core.exceptions import InputError
from dotkit.core.io.atomic_write import PathLike
from dotkit.core.validation import require_choice

_TAPPING_GROUP = {
    "dataset_name": "fnirs_motor_group",
    "archive_name": "BIDS-NIRS-Tapping-master.zip",
    "url": "https://github.com/rob-luke/BIDS-NIRS-Tapping/archive/v0.1.0.zip",
    "hash": "md5:da3cac7252005f0a64fdba5c683cf3dd",
    "folder_name": "fNIRS-motor-group",
    "config_key": "MNE_DATASETS_FNIRSMOTORGROUP_PATH",
}


def fetch(name: Literal["tapping", "tapping-group"], folder: PathLike | None = None) -> Path:
    """Download a public data set, unless it is already cached.

    Parameters
    ----------
    name
        "tapping" is one NIRx recording, for `read`. "tapping-group" is Luke and McAlpine's BIDS
        directory of the same task, for `find_bids`.
    folder
        Download directory. By default, MNE's data directory.

    Returns
    -------
    pathlib.Path
        Directory of the data set.
    """
    require_choice("name", name, ("tapping", "tapping-group"))
    import pooch
    from mne import datasets

    options = {"path": folder and Path(folder).expanduser(), "update_path": False}
    try:
        if name == "tapping":
            return Path(datasets.fnirs_motor.data_path(**options), "Participant-1")
        unzip = pooch.Unzip(extract_dir=_TAPPING_GROUP["folder_name"])
        root = Path(datasets.fetch_dataset(dict(_TAPPING_GROUP), processor=unzip, **options))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} could not be downloaded ({error}). Check the connection and the directory, or "
            "use dotkit.fnirs.example(), which needs neither."
        ) from error
    return next(root.glob("BIDS-NIRS-Tapping*"), root)
