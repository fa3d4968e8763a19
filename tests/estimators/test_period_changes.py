import pandas as pd

from qphn.estimators.period_changes import find_period_changes


def test_find_period_changes_ignores_small_shifts_and_weak_sinusoids():
    before = pd.DataFrame({"period": [365.0, 30.0, 3.5], "share": [0.5, 0.1, 0.001]})
    after = pd.DataFrame({"period": [366.0, 7.0], "share": [0.5, 0.2]})
    lost, new = find_period_changes(before, after)
    assert (list(lost["period"]), list(new["period"])) == ([30.0], [7.0])


def test_find_period_changes_accepts_empty_table():
    after = pd.DataFrame({"period": [7.0], "share": [0.2]})
    lost, new = find_period_changes(after.iloc[:0], after)
    assert (len(lost), list(new["period"])) == (0, [7.0])
