import numpy as np
import pandas as pd
import pytest

from qphn.tables.datasets import load_dataset

TIMES = pd.date_range("2023-12-20", periods=1000, freq="h")
NOISE = np.random.default_rng(0).normal(size=(2, len(TIMES)))


@pytest.fixture
def load_table(tmp_path):
    def load_table(table, **options):
        table.to_csv(tmp_path / "t.csv", index=False)
        notes = []
        return load_dataset(tmp_path / "t.csv", "y", notify=notes.append, **options), " ".join(notes)

    return load_table


def test_load_dataset_drops_copies_of_time(load_table):
    copies = {"date": TIMES.date, "unix": 1.7e9 + 3600 * np.arange(len(TIMES)), "year": TIMES.year}
    table = pd.DataFrame(copies | {"time": TIMES, "x": NOISE[0], "y": NOISE[1]})
    dataset, notes = load_table(table)
    assert (list(dataset.X), dataset.time) == (["time", "x"], "time")
    assert all(f"{name!r} (it repeats the time column 'time')" in notes for name in copies)
    assert list(load_table(table, features=["time", "year"])[0].X) == ["time", "year"]


@pytest.mark.parametrize("options", [{}, {"features": ["year", "month", "day", "hour"]}, {"time": "year"}])
def test_load_dataset_uses_combined_timestamp_as_time(load_table, options):
    parts = {name: getattr(TIMES, name) for name in ("year", "month", "day", "hour")}
    dataset, _ = load_table(pd.DataFrame(parts | {"y": NOISE[0]}), **options)
    assert dataset.time == "timestamp"
    assert dataset.X.to_dict("list") == {"timestamp": list(TIMES)}


def make_long_table(stores, times=TIMES[:20]):
    index = pd.MultiIndex.from_product([stores, times], names=["store", "t"])
    price, y = np.random.default_rng(0).normal(size=(2, len(index)))
    return pd.DataFrame({"price": price, "y": y}, index=index).reset_index()


@pytest.mark.parametrize(
    "table",
    [make_long_table(["a", "b", "c"]), make_long_table([1, 2, 3]), make_long_table([1, 2, 3], range(20))],
)
def test_load_dataset_makes_series_key_categorical(load_table, table):
    dataset, notes = load_table(table)
    assert (dataset.time, dataset.series_keys) == ("t", ("store",))
    assert list(dataset.X["store"].cat.categories) == list(table["store"].astype(str).unique())
    assert "3 series in long format, with the key 'store'" in notes


def test_load_dataset_finds_composite_key(load_table):
    table = pd.concat([make_long_table(["a", "b", "c"]).assign(item=item) for item in (7, 8)])
    table["price"] = NOISE[0, : len(table)]
    assert load_table(table)[0].series_keys == ("store", "item")


@pytest.mark.parametrize(
    ("stores", "options", "remedy"),
    [(["a", "b"], {"features": ["t"]}, "--features"), ([f"s{i}" for i in range(60)], {}, "split the file")],
)
def test_load_dataset_rejects_series_without_usable_key(load_table, stores, options, remedy):
    with pytest.raises(ValueError, match=f"key 'store'.*{remedy}"):
        load_table(make_long_table(stores), **options)


def test_load_dataset_reports_pooled_series(load_table):
    dataset, notes = load_table(make_long_table(["a", "b"]), exclude=["store"])
    assert (list(dataset.X), dataset.series_keys) == (["t", "price"], ())
    assert "the series are pooled" in notes


def test_load_dataset_finds_no_key_among_measurements(load_table):
    ages, sizes = np.random.default_rng(0).integers(0, 60, (2, len(TIMES)))
    dataset, notes = load_table(
        pd.DataFrame({"date": TIMES[:20].repeat(50), "age": ages, "size": sizes, "y": NOISE[0]})
    )
    assert (dataset.series_keys, dataset.X["age"].dtype) == ((), float)
    assert "repeat" in notes


@pytest.mark.parametrize(("date_count", "time"), [(1, None), (2, "date")])
def test_load_dataset_finds_no_key_in_cross_section(load_table, date_count, time):
    table = pd.DataFrame(
        {"date": TIMES[:date_count].repeat(1000 // date_count), "x": NOISE[0], "y": NOISE[1]}
    )
    dataset, _ = load_table(table)
    assert (dataset.time, dataset.series_keys) == (time, ())
