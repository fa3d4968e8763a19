import numpy as np
import pandas as pd
import pytest

import qphn
from tests.stored import stored_directory as stored_directory

X = pd.DataFrame({"day": pd.date_range("2020", periods=80)})
Y = pd.Series(
    np.sin(2 * np.pi * np.arange(80) / 7) + np.random.default_rng(0).normal(size=80) / 5, name="load"
)


@pytest.mark.parametrize(
    "options", [{"periods": {"day": [pd.Timedelta(days=7)]}}, {"circuit": qphn.reuploading(1, 1)}]
)
def test_load_restores_regressor(tmp_path, options):
    saved = qphn.PHNRegressor(**options).fit(X, Y)
    qphn.save(saved, tmp_path / "model.qphn")
    loaded = qphn.load(tmp_path / "model.qphn")
    future = loaded.ahead("2w")
    np.testing.assert_array_equal(loaded.predict_interval(future), saved.predict_interval(saved.ahead("2w")))
    pd.testing.assert_frame_equal(loaded.period_table(), saved.period_table())
    assert loaded.fit(X, Y).periods_ == pytest.approx([7])


@pytest.mark.parametrize(
    "labels", [Y > 0, (Y > 0).map({True: "high", False: "low"}), np.digitize(Y, [-0.5, 0.5])]
)
def test_load_restores_class_labels(tmp_path, labels):
    saved = qphn.PHNClassifier(random_state=np.random.RandomState(0)).fit(X, labels)
    qphn.save(saved, tmp_path / "model.qphn")
    np.testing.assert_array_equal(
        qphn.load(tmp_path / "model.qphn").predict(X), saved.predict(X), strict=True
    )


def test_save_rejects_unfitted_estimator(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        qphn.save(qphn.PHNRegressor(), tmp_path / "model.qphn")


def test_load_restores_categories_time_zone_products_envelope_and_bound(tmp_path):
    days = np.arange(24 * 28) / 24
    X = pd.DataFrame(
        {
            "time": pd.date_range("2020", periods=len(days), freq="h", tz="CET"),
            "sky": np.random.default_rng(0).choice(["clear", "cloudy", "rain"], len(days)),
        }
    )
    daily, weekly = np.cos(2 * np.pi * days), np.cos(2 * np.pi * days / 7)
    y = (20 + days) * (3 + daily + weekly / 2 + daily * weekly / 2) + 20 * (X.sky == "clear") * daily.clip(0)
    saved = qphn.PHNRegressor().fit(X, y)
    assert (
        saved.has_envelope_.all() and len(saved.product_table()) and len(saved.input_map_.phase_frequencies)
    )
    qphn.save(saved, tmp_path / "model.qphn")
    loaded = qphn.load(tmp_path / "model.qphn")
    assert set(vars(loaded)) == set(vars(saved))
    past = X.assign(time=X.time - pd.Timedelta(days=20))
    np.testing.assert_array_equal(loaded.predict_interval(past), saved.predict_interval(past))
    pd.testing.assert_frame_equal(loaded.product_table(), saved.product_table())
    with pytest.raises(ValueError, match="had a time zone"):
        loaded.predict(X.assign(time=X.time.dt.tz_localize(None)))


def test_version_1_regressor_can_be_saved_again(stored_directory, tmp_path):
    qphn.save(qphn.load(stored_directory / "regressor.qphn"), tmp_path / "again.qphn")
    regressor = qphn.load(tmp_path / "again.qphn")
    x = regressor.ahead(5).to_numpy()
    expected = 3 * np.sin(2 * np.pi * x[:, 0] / 7) + 0.1 * x[:, 0]
    np.testing.assert_allclose(regressor.predict_interval(x), [expected, expected], atol=1e-4)
    assert regressor.fundamental_periods_ == pytest.approx([7]) and regressor.product_table().empty
