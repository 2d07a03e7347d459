"""Reading and writing CSV, TSV and spreadsheet tables."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from dotkit.core.exceptions import FileFormatError, InputError, SizeLimitError, prefix_error_source
from dotkit.core.formatting import format_list
from dotkit.core.io.atomic_write import PathLike, require_file, stage_file
from dotkit.core.io.text import read_text

MAX_TABLE_BYTES = 2**30
# "NA" and "null" are missing numbers, but valid names of a site or a condition.
MISSING_LABELS = frozenset({"", "n/a", "#n/a"})
MISSING = MISSING_LABELS | {"na", "nan", "null"}

_SEPARATORS = "\t,;|"
_MAX_HEADER_LINE = 50
_FOOTERS = ("total", "totals", "grand total", "sum", "mean", "average")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_FORMULA = re.compile(r"\s*[=+\-@]")
_GROUPED_DIGITS = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"


def normalise_name(name: object) -> str:
    """Return a name with letter case, spacing and Unicode composition normalised."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", str(name))).strip().casefold()


def read_table(
    path: PathLike,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    unnamed: Sequence[str] = (),
    *,
    keep_other_columns: bool = False,
) -> pd.DataFrame:
    """Read the named columns of a CSV or TSV file or a workbook as text, indexed by line number.

    The header is the first line that has every required name, with any separator and in any letter
    case. Lines above it, repeated headers, empty rows and a final row of totals are skipped.
    ``attrs["headers"]`` maps each column to its normalised name in the file.

    Parameters
    ----------
    required, optional
        The columns to return, under these names.
    aliases
        Other names that a column may have in the file.
    unnamed
        The columns of a file without a header, whose first row is a name and then numbers.
    keep_other_columns
        Whether to return the file's other columns too, under their `normalise_name` names.
    """
    path = require_file(path)
    with prefix_error_source(path):
        spellings = {
            name: [normalise_name(alias) for alias in (name, *(aliases or {}).get(name, ()))]
            for name in (*required, *optional)
        }
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            text = _select_sheet(_read_sheets(path), required, spellings)
        else:
            text = read_text(path, MAX_TABLE_BYTES)
        headerless_match = (
            re.match(r'\s*[^\t,;|\n]+([\t,;|])[ "]*[-+−]?\.?\d', text) if unnamed else None
        )
        text = f"{headerless_match[1].join(unnamed)}\n{text}" if headerless_match else text
        line, separator, header = _find_header(text, required, spellings)
        column_indices = _find_column_indices(header, spellings)
        if keep_other_columns:
            column_indices |= {
                name: index
                for index, name in enumerate(header)
                if name and name not in column_indices and index not in column_indices.values()
            }
        try:
            # One spare column shows a row with too many cells, as an unquoted comma makes.
            cells = pd.read_csv(
                io.StringIO(text.split("\n", line - 1)[-1]),
                sep=separator,
                names=range(len(header) + 1),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=separator != "\t",
            )
        except pd.errors.ParserError as error:
            raise InputError(
                f"The rows do not fit the header on line {line} ({str(error).strip()}, counting "
                "from the header). Check the separators and quotes."
            ) from error
        line -= bool(headerless_match)
        cells.index = pd.RangeIndex(line, line + len(cells), name="line")
        cells = pd.DataFrame({index: cells[index].map(_normalise_cell) for index in cells})
        if (overflowing := cells[len(header)] != "").any():
            raise InputError(
                f"Line {overflowing.idxmax()} has more cells than the header. Quote any text or "
                f"number that holds {separator!r}."
            )
        table = pd.DataFrame({name: cells[index] for name, index in column_indices.items()})
        is_data = (cells != "").any(axis=1) & (table != table.iloc[0]).any(axis=1)
        required_indices = [column_indices[name] for name in required]
        for last in is_data.index[is_data][:-4:-1]:
            if not _is_footer(cells, is_data, last, required_indices):
                break
            is_data[last] = False
    table = table[is_data]
    table.attrs["headers"] = {name: header[index] for name, index in column_indices.items()}
    return table


def parse_numeric_column(table: pd.DataFrame, column: str) -> np.ndarray:
    """Convert a column of `read_table` to floats, with NaN for missing values.

    The decimal mark is a point or a comma, the same throughout the column. A column that could
    be read either way, such as 1,250 and 3,000, raises `InputError`.
    """
    with suppress(ValueError):
        if np.isfinite(values := table[column].to_numpy(object).astype(float)).all():
            return values
    text = table[column].str.replace("−", "-").str.replace(r"(?<=\d)[\s'](?=\d{3})", "", regex=True)
    missing = text.str.casefold().isin(MISSING)
    if text.str.contains(",", regex=False).any():
        text = _normalise_decimal_marks(text, column)
    values = pd.to_numeric(text.mask(missing), errors="coerce").to_numpy(float)
    if (is_invalid := ~np.isfinite(values) & ~missing).any():
        line = is_invalid.idxmax()
        raise InputError(
            f"Line {line}: {column} is {table[column][line]!r}, which is not a number. Correct "
            "it, or delete the row."
        )
    return values


def write_table(table: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a CSV file, or a TSV file if so named, that a spreadsheet can open safely.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table`
    takes off again.
    """
    escaped = table.rename(columns=_escape_formula)
    for index, kind in enumerate(escaped.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            escaped.isetitem(index, escaped.iloc[:, index].map(_escape_formula))
    with stage_file(path, overwrite=overwrite) as temporary_path:
        separator = "\t" if temporary_path.suffix.lower() == ".tsv" else ","
        escaped.to_csv(
            temporary_path, sep=separator, index=False, na_rep="n/a", lineterminator="\n"
        )


def _read_sheets(path: Path) -> dict[str, str]:
    """Return each worksheet of a workbook as tab-separated text."""
    from python_calamine import CalamineError

    try:
        if path.suffix.lower() != ".xls":
            with zipfile.ZipFile(path) as archive:
                byte_count = sum(member.file_size for member in archive.infolist())
            if byte_count > MAX_TABLE_BYTES:
                raise SizeLimitError(
                    f"The workbook must unpack to at most {MAX_TABLE_BYTES:,} bytes, got "
                    f"{byte_count:,}. Save the required sheet as CSV."
                )
        # pandas does not pass load_merged_cells, for which python-calamine warns.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
            sheets = pd.read_excel(
                path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise FileFormatError(
            f"The workbook cannot be read ({error}). Save it again without a password, or as CSV."
        ) from error
    return {
        name: sheet.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
        for name, sheet in sheets.items()
        if sheet.size
    }


def _select_sheet(
    sheets: Mapping[str, str], required: Sequence[str], spellings: Mapping[str, list[str]]
) -> str:
    """Return the only sheet that has the required columns, or else the first sheet."""
    matching_names = []
    for name, text in sheets.items():
        with suppress(InputError):
            _find_header(text, required, spellings)
            matching_names.append(name)
    if len(matching_names) > 1:
        raise InputError(
            f"Only one sheet may have the columns {format_list(required)}, got the sheets "
            f"{format_list(map(repr, matching_names))}. Save the required sheet in a file of its "
            "own."
        )
    return sheets[matching_names[0]] if matching_names else next(iter(sheets.values()), "")


def _is_footer(
    cells: pd.DataFrame, is_data: pd.Series, line: int, required_indices: list[int]
) -> bool:
    """Whether a row is a summary. A label such as "sum" is not enough: it may name a condition."""
    row = cells.loc[line]
    label_index, *value_indices = row.index[row != ""]
    if row[label_index] == "```":
        return True
    label = normalise_name(row[label_index]).rstrip(":")
    if label not in _FOOTERS:
        return False
    if (row[required_indices] == "").any():
        return True
    above = cells[is_data & (cells.index < line)]
    above_labels = above[label_index].map(normalise_name).str.rstrip(":")
    if above.empty or (above_labels == label).any():
        return False
    above = above[~above_labels.isin(_FOOTERS)]
    with suppress(InputError):
        if np.isfinite(parse_numeric_column(above, label_index)).any():
            return True  # The label stands in a column of numbers.
    if len(above) < 2:
        return False
    summarise = np.nanmean if label in ("mean", "average") else np.nansum
    try:
        columns = [
            parse_numeric_column(cells.loc[[*above.index, line]], index) for index in value_indices
        ]
    except InputError:
        return False
    return all(
        np.isfinite(column[:-1]).any()
        and np.isclose(column[-1], summarise(column[:-1]), rtol=1e-3, atol=0.005)
        for column in columns
    )


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _normalise_cell(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).strip()
    return cell[1:].strip() if cell[:1] == "'" and _escape_formula(cell[1:]) == cell else cell


def _find_header(
    text: str, required: Sequence[str], spellings: Mapping[str, list[str]]
) -> tuple[int, str, list[str]]:
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for line, content in enumerate(islice(io.StringIO(text), _MAX_HEADER_LINE), 1):
        content = content[: csv.field_size_limit()]
        for separator in sorted(_SEPARATORS, key=lambda candidate: -content.count(candidate)):
            cells = next(
                csv.reader([content], delimiter=separator, skipinitialspace=separator != "\t"), []
            )
            names = [normalise_name(cell) for cell in cells]
            match_count = sum(
                any(candidate in names for candidate in spellings[name]) for name in required
            )
            if match_count == len(required):
                return line, separator, names
            if (match_count, len(cells)) > nearest[:2]:
                nearest = (match_count, len(cells), [cell.strip()[:40] for cell in cells])
    raise InputError(
        f"No line has the columns {format_list(required, 20)}. The nearest to a header has "
        f"{format_list(map(repr, nearest[2]), 12) or 'nothing'}."
    )


def _find_column_indices(header: list[str], spellings: Mapping[str, list[str]]) -> dict[str, int]:
    column_indices = {}
    for name, aliases in spellings.items():
        if present := [spelling for spelling in aliases if spelling in header]:
            if header.count(present[0]) > 1:
                raise InputError(f"Two columns are named {name!r}. Rename one.")
            column_indices[name] = header.index(present[0])
    return column_indices


def _normalise_decimal_marks(text: pd.Series, column: str) -> pd.Series:
    def match_number_format(decimal: str, grouping: str) -> pd.Series:
        integer_part = rf"(?:{_GROUPED_DIGITS.format(grouping)}|[+-]?\d*)"
        number = text.str.fullmatch(rf"{integer_part}(?:{decimal}\d*)?(?:[eE][+-]?\d+)?")
        return number | ~text.str.fullmatch(r"[\d.,eE+-]+")

    points, commas = match_number_format(r"\.", ","), match_number_format(",", r"\.")
    if points.all() == commas.all():
        line = text.str.contains(",", regex=False).idxmax()
        cause = (
            "could be a decimal mark or mark thousands"
            if points.all()
            else "is at odds with other rows"
        )
        raise InputError(
            f"Line {line}: the comma in {column} {text[line]!r} {cause}. Save the numbers with a "
            "decimal point and no grouping."
        )
    return (
        text.str.replace(",", "")
        if points.all()
        else text.str.replace(".", "").str.replace(",", ".")
    )
