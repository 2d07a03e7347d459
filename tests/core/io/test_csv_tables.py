import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dotkit as dk
from dotkit.core.io.csv_tables import parse_numeric_column, read_table, write_table


def write_and_read_table(directory, text, encoding="utf-8"):
    (directory / "table.csv").write_bytes(text.encode(encoding))
    table = read_table(directory / "table.csv", ["site", "mean_value"], ["note"], {"site": ["lab"]})
    return list(table.site), list(parse_numeric_column(table, "mean_value"))


@pytest.mark.parametrize(
    "text",
    [
        "site,mean_value\nZürich,1200.5\nNA,-3\n",
        "site,mean_value\nZürich,1200.5\nNA,-3\n\nTotal,1197.5\n",
        "\ufeffSite;Mean Value\r\nZürich;1200,5\r\nNA;-3\r\n;\r\n",
        'My "study, 2024\n\nMEAN_VALUE\tLab\textra\n1200.5\tZu\u0308rich\t\n\n−3\tNA\tx',
        'site, mean_value,\n Zürich , "1,200.5",\nsite, mean_value,\nNA, -3e0,\n',
        "site,mean_value\nZürich\0,1200.5\nNA,-3\n",
        "sep=;\nsite;mean_value\nZürich;1.200,5\nNA;-3",
    ],
)
def test_read_table_variants_agree(tmp_path, text):
    assert write_and_read_table(tmp_path, text) == (["Zürich", "NA"], [1200.5, -3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("site,value\na,1\n", "No line has the columns site, mean_value.*'value'"),
        ("", "No line has"),
        ("site;mean_value\na;1,250\nb;3,000\n", "Line 2.*could be a decimal mark"),
        ("site;mean_value\na;1,5\nb;2.5\n", "at odds"),
        ("site,mean_value\na,1\nb,1,5\n", "Line 3 has more cells"),
        ("title\nsite,mean_value\n\na,12 ms\n", "Line 4: mean_value is '12 ms'"),
        ("site,Site,mean_value\na,b,1\n", "Two columns"),
        ('site,mean_value\n"a,1\n', "separators and quotes"),
    ],
)
def test_read_table_ambiguous_input_names_cause(tmp_path, text, cause):
    with pytest.raises(dk.InputError, match=cause):
        write_and_read_table(tmp_path, text)


def test_parse_numeric_column_missing_values_are_nan(tmp_path):
    assert np.isnan(write_and_read_table(tmp_path, "site,mean_value\na,n/a\nb,\nc\n")[1]).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["Zürich", "é", "µ€“x”", "Ångström"])
def test_read_table_windows_encodings_give_same_labels(tmp_path, encoding, label):
    assert write_and_read_table(tmp_path, f"site,mean_value\r\n{label},1\r\n", encoding) == (
        [label],
        [1],
    )


def write_workbook(path, sheets):
    """Write a minimal .xlsx file, with numbers as numeric cells."""
    schema = "http://schemas.openxmlformats.org"
    relationships = f"{schema}/officeDocument/2006/relationships"
    namespace = f'xmlns="{schema}/spreadsheetml/2006/main" xmlns:r="{relationships}"'
    indices = range(len(sheets))

    def format_cell(value):
        is_text = isinstance(value, str)
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"
        )

    def format_links(kind, targets):
        links = "".join(
            f'<Relationship Id="r{k}" Type="{relationships}/{kind}" Target="{target}"/>'
            for k, target in enumerate(targets)
        )
        return f'<Relationships xmlns="{schema}/package/2006/relationships">{links}</Relationships>'

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_links("officeDocument", ["xl/workbook.xml"]))
        targets = [f"sheet{k}.xml" for k in indices]
        archive.writestr("xl/_rels/workbook.xml.rels", format_links("worksheet", targets))
        entries = "".join(f'<sheet name="s{k}" sheetId="{k + 1}" r:id="r{k}"/>' for k in indices)
        archive.writestr(
            "xl/workbook.xml", f"<workbook {namespace}><sheets>{entries}</sheets></workbook>"
        )
        for target, rows in zip(targets, sheets, strict=True):
            body = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/{target}", f"<worksheet {namespace}><sheetData>{body}</sheetData></worksheet>"
            )
    return path


def test_read_table_workbook_uses_sheet_with_header(tmp_path):
    rows = [["My study"], ["site", "mean_value"], ["NA", 1.25], [7, -3]]
    path = write_workbook(tmp_path / "book.xlsx", [[["notes"]], rows])
    table = read_table(path, ["site", "mean_value"])
    assert (list(table.site), list(parse_numeric_column(table, "mean_value"))) == (
        ["NA", "7"],
        [1.25, -3],
    )
    with pytest.raises(dk.InputError, match="Only one sheet"):
        read_table(write_workbook(path, [rows, rows]), ["site"])
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(dk.InputError, match="workbook cannot be read"):
        read_table(path, ["site"])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,1\nb,3\nsum,9", ["a", "b", "sum"]),
        ("sum,1\nb,3\nsum,4", ["sum", "b", "sum"]),
        ("a,1\nmean,1", ["a", "mean"]),
        ("a,1\nb,3\nSum,4\nMean,2", ["a", "b"]),
        ("a,1\nb,3\nTotal:,", ["a", "b"]),
    ],
)
def test_read_table_drops_only_true_summary_rows(tmp_path, rows, expected):
    assert write_and_read_table(tmp_path, f"site,mean_value\n{rows}\n")[0] == expected


@given(st.lists(st.from_regex(r'[=+@a-c",;-][a-c,;" ]{0,4}[a-c]', fullmatch=True), min_size=1))
def test_write_table_escapes_formulas_and_round_trips(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    write_table(pd.DataFrame({"label": labels, "value": -1.5}), path)
    assert not pd.read_csv(path).label.str.match("[=+@-]").any()
    table = read_table(path, ["label", "value"])
    assert list(table.label) == labels
    assert (parse_numeric_column(table, "value") == -1.5).all()
