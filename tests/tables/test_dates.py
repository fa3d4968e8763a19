import pandas as pd
import pytest

DAYS = pd.date_range("2024-01-01", periods=45)
HOURS = pd.date_range("2024-01-12", periods=60, freq="h")
MONTHS = pd.date_range("2015-01-01", periods=30, freq="MS")
QUARTERS = pd.date_range("1999-01-01", periods=9, freq="QS")
MONDAYS = pd.date_range("2020-11-30", periods=9, freq="7D")


def make_file(cells, name="date"):
    return f"{name};y\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    ("expected", "date_format"),
    [
        *[(DAYS, text) for text in ["%a %d/%m/%Y", "%A, %B %d, %Y", "%d/%m/%y", "%m-%d-%y", "%Y年%m月%d日"]],
        *[(HOURS, text) for text in ["%H:%M %d/%m/%Y", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %I%p", "%Y%m%d%H"]],
        *[(HOURS, text) for text in ["%a %b %d %H:%M:%S %Y", "%Y-%m-%dT%H:%M:%S.%f", "%Y%m%d %H:%M"]],
        *[(MONTHS, text) for text in ["%b-%y", "%y-%b", "%B %Y", "%Y-%m", "%m/%Y", "%m.%Y", "%Y%m", "%YM%m"]],
        *[(MONDAYS, text) for text in ["%G-W%V", "%GW%V", "%G-W%V-%u"]],
        (pd.date_range("1949-01-01", "1960-12-01", freq="MS"), "%d-%b-%y"),
        (pd.date_range("1958-03-29", "2001-12-29", freq="70D"), "%m/%d/%y"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_table_infers_date_format(read_text, expected, date_format):
    assert list(read_text(make_file(expected.strftime(date_format)))["date"]) == list(expected)


@pytest.mark.parametrize("template", ["Q{1} {0}", "{0}Q{1}", "{0}-Q{1}", "{1}Q{0}"])
def test_read_table_parses_quarters(read_text, template):
    cells = [template.format(date.year, date.quarter) for date in QUARTERS]
    assert list(read_text(make_file(cells, "period"))["period"]) == list(QUARTERS)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Mon Jan 01 2024 00:00:00 GMT+0200", "2023-12-31 22:00Z"),
        ("Mon Jan 01 2024 00:00:00 GMT-0330 (Newfoundland Standard Time)", "2024-01-01 03:30Z"),
        ("Mon, 01 Jan 2024 09:30:00 GMT", "2024-01-01 09:30Z"),
        ("2024-01-01 09:30 UTC+2", "2024-01-01 07:30Z"),
        ("2024-03-31T03:00:00.25+02:00", "2024-03-31 01:00:00.25Z"),
        ("Sept 2nd, 2024 at 12:05 a.m.", "2024-09-02 00:05"),
        ("20240131T0930Z", "2024-01-31 09:30Z"),
        ("10:00-13/01/2024", "2024-01-13 10:00"),
        ("31.01.2024 24:00", "2024-02-01"),
    ],
)
def test_read_table_parses_time_and_zone(read_text, cell, expected):
    assert read_text(make_file([cell]))["date"].item() == pd.Timestamp(expected)


def test_read_table_reads_omitted_time_as_midnight(read_text):
    assert list(read_text(make_file(["1/13/2024", "1/13/2024 1:00"]))["date"].dt.hour) == [0, 1]


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("01/02/2024", {"dayfirst": True}, "2024-02-01"),
        ("01/02/2024", {"dayfirst": False}, "2024-01-02"),
        ("Tue 02/01/2024", {"dayfirst": True}, "2024-01-02"),
        ("2024-01-02", {"dayfirst": True}, "2024-01-02"),
        ("24-01-02", {"date_format": "%y-%m-%d"}, "2024-01-02"),
        ("02012024", {"date_format": "%d%m%Y"}, "2024-01-02"),
        ("2024/033", {"date_format": "%Y/%j"}, "2024-02-02"),
    ],
)
def test_read_table_applies_date_options(read_text, cell, options, expected):
    assert read_text(make_file([cell]), **options)["date"].item() == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01/02/2024", "01/03/2024"], {}, "could be 2024-02-01 or 2024-01-02.*--dayfirst"),
        (DAYS.strftime("%y-%m-%d"), {}, "could be 2001-01-24 or 2024-01-01.*--date-format"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], {}, "row 4 of column 'date' holds '02/15/2024'"),
        ([*DAYS.strftime("%d/%m/%y"), "31/02/24"], {}, "row 47 of column 'date' holds '31/02/24'"),
        (DAYS.strftime("%d/%m/%y"), {"dayfirst": False}, "row 14 of column 'date' holds '13/01/24'"),
        (DAYS.strftime("%b-%d"), {}, "--date-format"),
        ([f"1/31/{year % 100:02}" for year in range(1900, 2010)], {}, "four digits"),
        (["2024-01-01", "2024-01-02", "now"], {}, "row 4"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], {}, "row 3"),
        (["1. März 2024"], {}, "--date-format"),
        (["02012024"], {}, "--date-format"),
        (["2024-01-02"], {"date_format": "%d.%m.%Y"}, "fits none of the columns"),
        (["2024-01-02"], {"date_format": "DD.MM.YYYY"}, "strptime format"),
    ],
)
def test_read_table_rejects_invalid_or_ambiguous_dates(read_text, cells, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(make_file(cells), **options)


@pytest.mark.parametrize(
    ("name", "expected"), [("Sales to date", 45322), ("OrderDate", pd.Timestamp("2024-01-31"))]
)
def test_read_table_reads_serial_dates_by_column_name(read_text, name, expected):
    assert read_text(make_file([45322], name))[name].item() == expected


@pytest.mark.parametrize(
    ("header", "row_format", "name", "expected"),
    [
        ("Date,Time", "%Y-%m-%d,%H:%M", "Date", HOURS),
        ("Time,Date", "%I:%M:%S %p,%d.%m.%Y", "Date", HOURS),
        ("date,hr", "%Y-%m-%d,%H", "date", HOURS),
        ("year,month,day,hour", "%Y,%m,%d,%H", "timestamp", HOURS),
        ("Day,Month,Year,Time", "%d,%b,%Y,%H:%M", "timestamp", HOURS),
        ("year,month", "%Y,%B", "timestamp", MONTHS),
        ("year,week", "%G,%V", "timestamp", MONDAYS),
    ],
)
def test_read_table_combines_timestamp_columns(read_text, header, row_format, name, expected):
    text, notes = "\n".join([header, *expected.strftime(row_format)]), []
    for table in read_text(text, infer_features=True, notify=notes.append), read_text(text, name):
        assert table.to_dict("list") == {name: list(expected)}
    assert len(notes) == 1
    assert f"combined into the timestamp {name!r}" in notes[0]


def test_read_table_rejects_invalid_combined_date(read_text):
    with pytest.raises(ValueError, match="row 3 of column 'timestamp' holds '2023-2-29'"):
        read_text("year,month,day\n2023,2,28\n2023,2,29\n", infer_features=True)


def test_read_table_keeps_requested_date_parts_as_numbers(read_text):
    table = read_text("year,month,day\n2024,1,31\n", "year", "month")
    assert table.to_dict("list") == {"year": [2024], "month": [1]}


def test_read_table_does_not_add_unrelated_time_to_dates(read_text):
    table = read_text("date,sunrise\n2024-01-01,08:06\n2024-01-02,08:05\n")
    assert list(table["date"]) == list(DAYS[:2])
