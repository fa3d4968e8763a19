import openpyxl
import pandas as pd
import pytest

from qphn.tables.reader import read_table
from qphn.tables.writing import write_table

TABLE = pd.DataFrame({"=1+1": [-0.1, 1 / 3], "label": ["@SUM(A1)", "plain"]})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_write_table_round_trips_numbers(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    assert list(read_table(tmp_path / name, ["=1+1"])["=1+1"]) == [-0.1, 1 / 3]


def test_write_table_escapes_formulas(tmp_path):
    write_table(TABLE, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[:2] == ["'=1+1,label", "-0.1,'@SUM(A1)"]
    write_table(TABLE, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_write_table_round_trips_time_zone(tmp_path, name):
    expected = pd.date_range("2024-03-31", periods=3, freq="h", tz="UTC")
    write_table(pd.DataFrame({"time": expected}), tmp_path / name)
    assert list(read_table(tmp_path / name)["time"]) == list(expected)
