"""Normalisation of fiducial and 10-05 landmark names."""

import re

_SPELLINGS = {
    "NAS": ("nas", "nz", "nasion", "fidnz"),
    "INI": ("ini", "iz", "inion"),
    "LPA": ("lpa", "al", "le", "leftear", "leftpreauricular", "leftauricular", "fidt9"),
    "RPA": ("rpa", "ar", "re", "rightear", "rightpreauricular", "rightauricular", "fidt10"),
}
_FIDUCIALS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}

_ROWS = "Fp AFp AF AFF F FFC FFT FC FT FCC FTT C T CCP TTP CP TP CPP TPP P PPO PO POO O OI I"
_ROW_NAMES = {row.lower(): row for row in _ROWS.split()}
_TEN_FIVE = re.compile(rf"({'|'.join(_ROW_NAMES)})(z|(?:[1-9]|10)h?)")


def landmark_name(text: str) -> str:
    """Return dotkit's spelling of a landmark name.

    Parameters
    ----------
    text
        A name in any letter case. Spaces, underscores and hyphens are ignored.

    Returns
    -------
    str
        "NAS", "INI", "LPA", "RPA" or a 10-05 name. Other text is returned unchanged.

    Examples
    --------
    >>> import dotkit as dk
    >>> [dk.geometry.landmark_name(name) for name in ("Nz", "Iz", "Al", "Ar", "FCC3H")]
    ['NAS', 'INI', 'LPA', 'RPA', 'FCC3h']
    """
    normalised = re.sub(r"[\s_-]", "", text).lower()
    if match := _TEN_FIVE.fullmatch(normalised):
        text = _ROW_NAMES[match[1]] + match[2]
    return _FIDUCIALS.get(normalised, text)
