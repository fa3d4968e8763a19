import pytest

import qphn


@pytest.mark.parametrize(
    ("name", "columns", "row_count"), [("co2", ["date", "co2"], 2225), ("elnino", ["date", "sst"], 732)]
)
def test_load_returns_complete_rows(name, columns, row_count):
    table = qphn.data.load(name)
    assert (list(table.columns), len(table.dropna()), len(table)) == (columns, row_count, row_count)
    assert table["date"].dtype == "datetime64[us]"


def test_load_rejects_unknown_name():
    with pytest.raises(ValueError, match=r"co2.*elnino.*'sunspots'"):
        qphn.data.load("sunspots")
