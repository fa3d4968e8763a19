import numpy as np
import pandas as pd
import pytest

from qphn import PHNClassifier
from qphn.cli.rows import read_rows


@pytest.mark.parametrize("classes", [["low", "high"], [False, True], [3, 7]])
def test_read_rows_reads_classifier_target_as_labels(tmp_path, classes):
    table = pd.DataFrame({"x": np.arange(20.0), "label": np.repeat(classes, 10)})
    table.to_csv(tmp_path / "t.csv", index=False)
    classifier = PHNClassifier(max_periods=0).fit(table[["x"]], table["label"])
    _, y = read_rows(classifier, tmp_path / "t.csv", [], ["label"])
    assert list(y["label"]) == list(table["label"])
