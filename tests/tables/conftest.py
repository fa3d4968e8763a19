import pytest

from qphn.tables.reader import read_table


@pytest.fixture
def read_text(tmp_path):
    """Return a function that saves its text as a CSV file, and calls ``read_table`` on it."""

    def read_text(text, *columns, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return read_table(tmp_path / "table.csv", columns, **options)

    return read_text
