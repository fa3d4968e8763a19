"""Test RMSE of PHNRegressor and four peers on seasonal series, forecast from one origin over the last 20%.

    pip install ".[benchmarks]"
    OMP_NUM_THREADS=1 python benchmarks/seasonal.py DATA_DIRECTORY

docs/estimators.md lists the files that DATA_DIRECTORY must hold.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import series
from markdown_table import print_table
from prophet import Prophet
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from statsmodels.tsa.holtwinters import ExponentialSmoothing
from statsmodels.tsa.seasonal import MSTL

import qphn


def get_features(frame):
    return frame.drop(columns="y")


def resample_evenly(train, test):
    """Return the target interpolated to even steps, the test rows' step indices, and the seasons in steps."""
    step = train.time.diff().median()
    if step > pd.Timedelta(days=27):
        return train.y.to_numpy(), np.arange(len(test)), [12]
    indices = [((rows.time - train.time.iloc[0]) / step).round().to_numpy(int) for rows in (train, test)]
    y = np.interp(np.arange(indices[0][-1] + 1), indices[0], train.y)
    days = (1, 7) if step < pd.Timedelta(days=1) else (7, 365)
    seasons = [round(pd.Timedelta(days=count) / step) for count in days]
    return y, indices[1] - len(y), [season for season in seasons if 2 * season < len(y)]


def forecast_phn(train, test):
    return qphn.PHNRegressor().fit(get_features(train), train.y).predict(get_features(test))


def forecast_prophet(train, test):
    model = Prophet(uncertainty_samples=0)
    for name in train.columns.drop(["time", "y"]):
        model.add_regressor(name)
    model.fit(train.rename(columns={"time": "ds"}))
    return model.predict(test.rename(columns={"time": "ds"})).yhat.to_numpy()


def forecast_mstl(train, test):
    """Repeat MSTL's last seasons, and add exponential smoothing with the trend of the lowest AICc."""
    y, indices, seasons = resample_evenly(train, test)
    jumps = dict.fromkeys(("trend_jump", "low_pass_jump"), max(1, min(seasons) // 8))
    components = MSTL(y, periods=seasons, stl_kwargs=jumps).fit().seasonal.reshape(len(y), -1)
    adjusted = y - components.sum(axis=1)
    trends = [{}, {"trend": "add"}, {"trend": "add", "damped_trend": True}]
    fits = [ExponentialSmoothing(adjusted, **trend).fit() for trend in trends]
    level = min(fits, key=lambda fit: fit.aicc).forecast(indices[-1] + 1)[indices]
    return level + sum(components[indices % season - season, k] for k, season in enumerate(seasons))


def forecast_trees(train, test):
    def add_calendar(rows):
        time = rows.time.dt
        calendar = {
            "hour": time.hour + time.minute / 60,
            "weekday": time.day_of_week,
            "day": time.day_of_year,
        }
        return rows.drop(columns=["time", "y"]).assign(**calendar, year=time.year)

    trees = HistGradientBoostingRegressor(random_state=0)
    return trees.fit(add_calendar(train), train.y).predict(add_calendar(test))


def forecast_seasonal_naive(train, test):
    """Repeat the last week, or the last year of monthly rows."""
    y, indices, seasons = resample_evenly(train, test)
    season = 7 if seasons[0] == 7 else seasons[-1]
    return y[indices % season - season]


PEERS = {
    "Prophet": forecast_prophet,
    "MSTL": forecast_mstl,
    "boosted trees": forecast_trees,
    "seasonal naive": forecast_seasonal_naive,
}


def load_groups(directory):
    return {
        "reference": series.load_files(directory, series.REFERENCE_FILES),
        "further": series.load_files(directory, series.FURTHER_FILES) | series.load_tides(directory),
        "held out": series.load_files(directory, series.HELD_OUT_FILES),
    }


def compute_rmse(forecast, frame):
    train, test = series.split_series(frame)
    return float(np.sqrt(np.mean((forecast(train, test) - test.y) ** 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    logging.disable(logging.INFO)
    for group_name, group in load_groups(parser.parse_args().data_directory).items():
        rows = {}
        for name, frame in group.items():
            errors = {peer: compute_rmse(forecast, frame) for peer, forecast in PEERS.items()}
            error = compute_rmse(forecast_phn, frame)
            rows[name] = {"PHNRegressor": error, **errors, "ratio to best peer": error / min(errors.values())}
        print_table(rows)
        print(f"{group_name}: geometric mean {gmean([r['ratio to best peer'] for r in rows.values()]):.2f}\n")


if __name__ == "__main__":
    main()
