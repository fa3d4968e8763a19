import numpy as np
import pandas as pd
import pytest

from qphn.tables import columns
from qphn.tables.reader import read_table

DAYS = pd.date_range("2024-01-10", periods=6, freq="3D")
LEVELS = [1.5, -2.25, 1234.5, 0.0, 7.0, 8.125]
CLEAN = "date,sea_level\n" + "".join(f"{day:%Y-%m-%d},{y}\n" for day, y in zip(DAYS, LEVELS, strict=True))


def format_dates(date_format):
    rows = (f"{day:{date_format}};{level}\n" for day, level in zip(DAYS, LEVELS, strict=True))
    return "date;sea_level\n" + "".join(rows)


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-2.25", "−2.25"),
    "letter case": CLEAN.replace("date,sea_level", "Date, Sea Level"),
    "empty rows": CLEAN.replace("\n", "\n\n") + ",\n,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "title": "Tide gauge, north pier\nExported,2024-02-01\n\n" + CLEAN,
    "spreadsheet days": "date,sea_level\n" + "".join(f"{45301 + 3 * i},{y}\n" for i, y in enumerate(LEVELS)),
    "preamble as wide as the header": "Variable,sea level\nStation,North pier\n" + CLEAN,
    "footnotes": CLEAN + "Source: harbour office\n* provisional,\n",
    "total and mean": CLEAN + "Total,1248.875\nMean,208.1\n",
    "accounting negative": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "carriage returns": CLEAN.replace("\n", "\r"),
} | {
    date_format: format_dates(date_format)
    for date_format in [
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y%m%d",
        "%d-%b-%y",
        "%B %d, %Y",
        "%m/%d/%Y %I:%M %p",
    ]
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_read_table_matches_clean_file(read_text, text):
    table = read_text(text, "date", "sea_level")
    assert list(table["date"]) == list(DAYS)
    assert list(table["sea_level"]) == LEVELS


def test_read_table_reads_workbook_below_empty_rows(tmp_path):
    pd.DataFrame({"date": DAYS, "y": LEVELS}).to_excel(tmp_path / "t.XLSX", startrow=2, engine="openpyxl")
    table = read_table(tmp_path / "t.XLSX")
    assert table.to_dict("list") == {"date": list(DAYS), "y": LEVELS}
    assert table.index[0] == 4


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_read_table_keeps_workbook_numbers_under_any_decimal(tmp_path, decimal):
    pd.DataFrame({"y": [901, 1.019, 1.568]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert list(read_table(tmp_path / "t.xlsx", decimal=decimal)["y"]) == [901, 1.019, 1.568]


def test_read_table_returns_missing_cells_as_nan(read_text):
    table = read_text("x,note,y\n1,fine,\n2,,n/a\n\n3,odd,4\n", "y", others=True)
    assert list(table.columns) == ["y", "x"]
    assert list(table.index) == [2, 3, 5]
    np.testing.assert_array_equal(table["y"], [np.nan, np.nan, 4])


def test_read_table_reports_each_unused_column(read_text):
    rows = "".join(f"{i},id{i},,kg,{i % 3},{i % 4},{i * i}\n" for i in range(20))
    text, notes = ",id,blank,unit,cost,x,y\n" + rows, []
    table = read_text(text, "y", others=True, exclude=["Cost"], infer_features=True, notify=notes.append)
    assert list(table.columns) == ["y", "x"]
    assert notes == [
        "Not used: 'column 1' (unnamed integers, such as row numbers).",
        "Not used: 'id' (text with 20 distinct values, too many for categories).",
        "Not used: 'blank' (empty).",
        "Not used: 'unit' (the same in every row).",
        "Not used: 'cost' (excluded).",
    ]
    read_text("a,b,y\n1,2,3\n", "y", notify=notes.append)
    assert notes[-1] == "Not used: 'a', 'b' (not requested)."


def test_read_table_infers_booleans_and_categories(read_text):
    table = read_text("open,region\n" + "TRUE,NA\nfalse,EU\n,\nYes,\n" * 5, infer_features=True)
    assert list(table["open"][:3]) == [True, False, True]
    assert list(table["region"][:3]) == ["NA", "EU", "(empty)"]


def test_read_table_applies_column_types(read_text):
    column_types = {"store": "category", "open": "boolean", "date": "number"}
    table = read_text("store,open,date\n7,1,45322\n", *column_types, column_types=column_types)
    assert table.iloc[0].to_dict() == {"store": "7", "open": True, "date": 45322}


@pytest.mark.parametrize("cells", [("$1,200.5", "-$3"), ("1.200,5 €", "-3 €"), ("£ 1200.5", "£-3")])
def test_read_table_drops_single_currency_sign(read_text, cells):
    table = read_text("y;price\n1;{}\n2;{}\n".format(*cells), "y", others=True)
    assert list(table["price"]) == [1200.5, -3]


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("x;y\n1;1,234\n", ",", 1.234),
        ("x;y\n1;901\n2;1.568\n", ",", 1568),
        ("x;y\n1;901\n2;1.568\n", ".", 1.568),
        ("x;y\n0,5;1.234\n", None, 1234),
        ("x;y\n0.5;1.234\n", None, 1.234),
        ("x,y\n1,1.234\n", None, 1.234),
        ("y\n1.234\n", None, 1.234),
    ],
)
def test_read_table_resolves_decimal_mark(read_text, text, decimal, expected):
    assert read_text(text, decimal=decimal)["y"].iloc[-1] == expected


def test_read_table_keeps_multiline_cells_and_summary_words_that_are_data(read_text):
    text = 'rating,y,note\nAverage,1,"two\nlines, of text"\nGood,2,5" nails\nAverage,3,\n'
    assert list(read_text(text)["y"]) == [1, 2, 3]


def test_read_table_keeps_last_row_of_text(read_text):
    table = read_text("city,y\nParis,1\nNew York,\n", "city", column_types={"city": "category"})
    assert list(table["city"]) == ["Paris", "New York"]


def test_read_table_reports_skipped_total_row(read_text):
    notes = []
    assert list(read_text("store,y\na,1\nb,2\nTotal,3\n", notify=notes.append)["y"]) == [1, 2]
    assert notes[0].startswith("Row 4 is skipped")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1;1,234\n", "could be 1234.0 or 1.234.*--decimal"),
        ("x;y\n1;901\n2;1.568\n", "row 3 .* could be 1.568 or 1568.0.*--decimal"),
        ("x\ty\n1\t1.019\n2\t1.568\n", "--decimal"),
        ("x,y\n1,901\n2,1.568\n", "--decimal"),
        ("x,z\n1,2\n", "no column 'y'; the columns are 'x', 'z'"),
        ("Sales, north, by day\nOwner,Accounts\n\nx,z\n1,2\n2,3\n3,4\n4,5\n", "the columns are 'x', 'z'"),
        ("1,2\n3,4\n", "no header"),
        ("x,y\n1,2\n\n2,about 3\n3,4\n", "row 4 of column 'y' holds 'about 3', not a number"),
        ("x,y\n$1,2\n€2,3\n", "row 2 of column 'x' holds '.1'"),
        ("x,y\n1%,2\n2%,3\n", "row 2 of column 'x' holds '1%'"),
        ("x,y\n1.5 kg,2\n2 kg,3\n", "row 2 of column 'x' holds '1.5 kg'"),
        ("x,y\n1500 m,2\n1200 m,3\n", "row 2 of column 'x' holds '1500 m'"),
        ("x,y\n21°C,2\n19°C,3\n", "row 2 of column 'x' holds '21°C'"),
        ("x,y\n1,2\n2,1e999\n3,4\n", "row 3 of column 'y'"),
        ("x,y\n1,2\n2,10²\n3,4\n", "row 3 of column 'y'"),
        ("x,y\n1,2\n2,3,5\n", "row 3 has 3 cells"),
        ('x,y,note\n1,2,ok\n2,3,"Big sale\n3,4,ok\n', "row 3 has an unclosed quote"),
        ('x,y,note\n1,2,"Big\n2,3,ok\n3,4,12"\n4,5,ok\n', "row 2 has an unclosed quote"),
        pytest.param(
            'x,y,note\n1,2,"Big\n' + "2,3,ok\n" * 30_000, "row 2 has an unclosed quote", id="long quote"
        ),
        ("store,y\na,1\nb,2\nNorth total,3\nc,4\nd,6\n", "row 4 is a total"),
        ("store,y\n" + "".join(f"s{i},{i}\n" for i in range(1, 12)) + ",66\n", "row 13 is a total"),
        ("x,y,\n1,901,\n2,1,019,\n", "row 3 has 4 cells"),
        ("when,y\n2024-01-13 10.30,1\n", "column 'when'.*--date-format"),
        ("x,x,y\n1,2,3\n", "2 columns are called 'x'"),
        ("x,y\n", "no rows of data"),
        ("", "empty"),
    ],
)
def test_read_table_rejects_invalid_or_ambiguous_file(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text, "y", others=True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_read_table_needs_encoding_other_than_utf8(tmp_path, encoding):
    (path := tmp_path / "t.csv").write_bytes("x,été\n1,2 €\n".encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert read_table(path, encoding=encoding).to_dict("list") == {"x": [1], "été": [2]}


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
def test_read_table_rejects_other_workbook_formats(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(ValueError, match="save it"):
        read_table(tmp_path / name)


def test_read_table_parses_each_cell_a_bounded_number_of_times(read_text, monkeypatch):
    parse_numbers, cell_counts = columns.parse_numbers, []

    def count_cells(cells, decimal):
        cell_counts.append(len(cells))
        return parse_numbers(cells, decimal)

    monkeypatch.setattr(columns, "parse_numbers", count_cells)
    expected = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (20, 40)).round(3)).add_prefix("x")
    np.testing.assert_array_equal(read_text(expected.to_csv(index=False, float_format="%.3f")), expected)
    assert expected.size <= sum(cell_counts) <= 6 * expected.size
