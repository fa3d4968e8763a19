"""PHNRegressor and PHNClassifier with their defaults, against other methods and on noise.

    pip install ".[benchmarks]"
    OMP_NUM_THREADS=1 python benchmarks/forecasting.py [forecasts paper periods noise tabular coverage speed]

Each section prints Markdown tables for docs/estimators.md.
"""

import sys
import timeit
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import series
import torch
from markdown_table import print_table
from scipy.optimize import least_squares
from scipy.signal import lfilter
from scipy.stats import gmean
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import RepeatedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.tsa.forecasting.theta import ThetaModel
from workloads import generate_two_sinusoids

import qphn
from qphn.estimators.times import convert_dates_to_days

GROUP_LOADERS = {
    "climate": series.load_climate,
    "US economy and the Nile": series.load_economy,
    "M3": partial(series.load_competition, "M3", 200),
    "assorted": series.load_assorted,
    "M1": partial(series.load_competition, "M1", 100),
    "Tourism": partial(series.load_competition, "Tourism", 100),
}


def build_sklearn_mlp():
    network = make_pipeline(StandardScaler(), MLPRegressor(random_state=0))
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def forecast_harmonic_regression(times, y, test_times):
    """Fit a line and the three highest periodogram peaks, added one at a time and refined jointly."""
    times, test_times = ((each - times.min()) / np.ptp(times) for each in (times, test_times))

    def build_design(times, cycles):
        angles = 2 * np.pi * np.outer(times, cycles)
        return np.column_stack([np.ones(len(times)), times, np.cos(angles), np.sin(angles)])

    def predict(query_times, cycles):
        return build_design(query_times, cycles) @ np.linalg.lstsq(build_design(times, cycles), y)[0]

    def compute_residual(cycles):
        return y - predict(times, cycles)

    step = np.median(np.diff(times))
    cells, cycles = np.rint(times / step).astype(int), np.zeros(0)
    grid = np.fft.rfftfreq(8 * cells[-1], step)
    for _ in range(3):
        power = abs(np.fft.rfft(np.bincount(cells, compute_residual(cycles)), 8 * cells[-1])) * (grid >= 1)
        cycles = least_squares(compute_residual, np.append(cycles, grid[power.argmax()]), max_nfev=20).x
    return predict(test_times, cycles)


def forecast_paper_training(times, y, test_times):
    """Train as the paper does: one qubit, 256 neurons, 1,000 epochs, x in [−π, π] and y in [−1, 1]."""
    torch.manual_seed(0)
    x, test_x = (
        torch.tensor((each - times.min()) / np.ptp(times) * 2 * np.pi - np.pi).float()[:, None]
        for each in (times, test_times)
    )
    center, half_range = (y.max() + y.min()) / 2, np.ptp(y) / 2
    model = qphn.PHN(qphn.QuantumLayer(qphn.reuploading(1, 1, layers=1)), qphn.mlp(1, [256], output="tanh"))
    qphn.fit(model, x, (y - center) / half_range, epochs=1000, progress=False)
    return model(test_x).detach().numpy()[:, 0] * half_range + center


def forecast_theta(times, y, test_times):
    """Run statsmodels' Theta method. It is told the season (none for daily rows), and ignores gaps."""
    seasons = {1 / 48: 48, 1 / 24: 24, 1: 1, 7: 52, 30: 12, 91: 4, 365: 1}
    season = seasons[min(seasons, key=lambda step: abs(np.log(np.median(np.diff(times)) / step)))]
    return ThetaModel(y, period=season, deseasonalize=season > 1).fit().forecast(len(test_times)).to_numpy()


def forecast_with_estimator(estimator, times, y, test_times):
    return estimator.fit(times[:, None], y).predict(test_times[:, None])


BASELINES = {
    "harmonic regression": forecast_harmonic_regression,
    "MLPRegressor": partial(forecast_with_estimator, build_sklearn_mlp()),
    "HistGradientBoosting": partial(forecast_with_estimator, HistGradientBoostingRegressor(random_state=0)),
    "paper's training": forecast_paper_training,
    "Theta": forecast_theta,
    "last value": lambda times, y, test_times: y[-1],
}


@cache
def fit_group(group_name):
    """Return each series' training rows, its test rows, and the regressor fitted to the former."""
    splits = {name: series.split_series(frame) for name, frame in GROUP_LOADERS[group_name]().items()}
    return {
        name: (train, test, qphn.PHNRegressor().fit(train[["time"]], train.y))
        for name, (train, test) in splits.items()
    }


def get_numeric_times(frame):
    return convert_dates_to_days(frame.time) if frame.time.dtype.kind == "M" else frame.time.to_numpy(float)


def benchmark_forecasts():
    """Test MSE on each series' last fifth; then each baseline's MSE over PHNRegressor's, and its wins."""
    summary = {}
    for group_name in GROUP_LOADERS:
        errors = {}
        for name, (train, test, regressor) in fit_group(group_name).items():
            arguments = get_numeric_times(train), train.y.to_numpy(), get_numeric_times(test)
            predictions = {"PHNRegressor": regressor.predict(test[["time"]])}
            predictions |= {baseline: forecast(*arguments) for baseline, forecast in BASELINES.items()}
            errors[name] = {model: np.mean((values - test.y) ** 2) for model, values in predictions.items()}
        if len(errors) < 50:
            print_table(errors)
        table = pd.DataFrame(errors).T
        ratios = table[list(BASELINES)].div(table["PHNRegressor"], axis=0)
        summary[f"{group_name}, {len(table)}"] = {
            baseline: f"{gmean(ratio):.2f} ({(ratio < 1).sum()})" for baseline, ratio in ratios.items()
        }
    print_table(summary)


def benchmark_paper():
    """Test MSE on the paper's noiseless tasks."""

    def compute_1d_target(x):
        return np.sin(x) + 0.05 * np.sin(8 * x) + 0.03 * np.sin(16 * x) + 0.01 * np.sin(32 * x)

    x = np.linspace(-np.pi, np.pi, 100)
    midpoints = (x[1:] + x[:-1]) / 2
    tasks = {
        "1D": (compute_1d_target, x, midpoints),
        "high frequency": (lambda x: 0.2 * np.sin(x) + np.sin(8 * x), x, midpoints),
        "extrapolation": (compute_1d_target, x[x > 0], x[x < 0]),
    }
    models = {"PHNRegressor": partial(forecast_with_estimator, qphn.PHNRegressor())}
    models |= dict(list(BASELINES.items())[:4])
    errors = {}
    for task, (target, train, test) in tasks.items():
        y, expected = (target(each) / abs(target(x)).max() for each in (train, test))
        errors[task] = {
            name: np.mean((model(train, y, test) - expected) ** 2) for name, model in models.items()
        }
    print_table(errors, 2)


def benchmark_periods(trial_count=200):
    """The percentage of series of pure noise in which a period is detected."""
    random = np.random.default_rng(0)
    coefficients = {"white": 0, "AR(1), 0.5": 0.5, "AR(1), 0.9": 0.9, "random walk": 1}
    samplings = {f"{row_count} numbers": np.arange(row_count) for row_count in (100, 400)}
    samplings["100 months"] = pd.date_range("2000", periods=100, freq="MS")
    samplings["400 days"] = pd.date_range("2000", periods=400)

    def detects_period(times, rho):
        y = lfilter([1], [1, -rho], random.normal(size=len(times)))
        return len(qphn.PHNRegressor(mlp=False).fit(pd.DataFrame({"t": times}), y).periods_) > 0

    def measure_rate(times, rho):
        return 100 * np.mean([detects_period(times, rho) for _ in range(trial_count)])

    print_table(
        {
            noise: {name: measure_rate(times, rho) for name, times in samplings.items()}
            for noise, rho in coefficients.items()
        }
    )


def benchmark_noise(trial_count=100):
    """White noise: the percentage of fits with a period / of new rows within the 90% intervals."""

    def run_trial(row_count, feature_count, seed):
        random = np.random.default_rng([row_count, feature_count, seed])
        x, y = random.uniform(size=(row_count + 500, feature_count)), random.normal(size=row_count + 500)
        regressor = qphn.PHNRegressor().fit(x[:row_count], y[:row_count])
        return len(regressor.periods_) > 0, measure_coverage(regressor, x[row_count:], y[row_count:], 0.9)

    def measure_cell(row_count, feature_count):
        trials = [run_trial(row_count, feature_count, seed) for seed in range(trial_count)]
        return "{:.0f} / {:.0f}".format(*100 * np.mean(trials, axis=0))

    print_table(
        {
            f"{row_count} rows": {
                f"{count} features": measure_cell(row_count, count) for count in (1, 2, 3, 5, 10)
            }
            for row_count in (20, 30, 50, 70, 100, 400)
        }
    )


def benchmark_tabular():
    """Scores on data with no period, by five-fold cross-validation, repeated three times."""

    def compute_scores(load_dataset, scoring, estimator, baseline):
        folds = RepeatedKFold(n_splits=5, n_repeats=3, random_state=0)
        x, y = load_dataset(return_X_y=True)
        return {
            name: abs(cross_val_score(model, x, y, scoring=scoring, cv=folds).mean())
            for name, model in {"qphn": estimator, "scikit-learn's MLP": baseline}.items()
        }

    regressors = qphn.PHNRegressor(), build_sklearn_mlp()
    classifiers = qphn.PHNClassifier(), make_pipeline(StandardScaler(), MLPClassifier(random_state=0))
    rows = {
        "diabetes, MSE": compute_scores(datasets.load_diabetes, "neg_mean_squared_error", *regressors),
        "breast cancer, accuracy": compute_scores(datasets.load_breast_cancer, "accuracy", *classifiers),
        "digits, accuracy": compute_scores(datasets.load_digits, "accuracy", *classifiers),
    }
    print_table(rows, 4)


def measure_coverage(regressor, x, y, level):
    lower, upper = regressor.predict_interval(x, level)
    return np.mean((lower <= y) & (y <= upper))


def benchmark_coverage():
    """The mean percentage of test targets within the intervals."""

    def summarize_fits(fits):
        return {
            f"{level:.0%}": 100 * np.mean([measure_coverage(*fit, level) for fit in fits])
            for level in (0.5, 0.8, 0.9, 0.95)
        }

    def fit_first_400(x, y):
        return qphn.PHNRegressor().fit(x[:400], y[:400]), x[400:], y[400:]

    random = np.random.default_rng(0)
    times, x = np.arange(500.0)[:, None], random.uniform(0, 100, (500, 1))
    generators = {
        "a noisy sinusoid, within the data": lambda seed: (x, np.sin(x[:, 0]) + random.normal(size=500)),
        "Friedman's function": lambda seed: datasets.make_friedman1(500, noise=1, random_state=seed),
        "a noisy sinusoid, forecast": lambda seed: (times, np.sin(times[:, 0]) + random.normal(size=500)),
        "a random walk, forecast": lambda seed: (times, random.normal(size=500).cumsum()),
    }
    rows = {
        name: summarize_fits([fit_first_400(*generate_data(seed)) for seed in range(50)])
        for name, generate_data in generators.items()
    }
    for name in GROUP_LOADERS:
        fits = [(regressor, test[["time"]], test.y) for _, test, regressor in fit_group(name).values()]
        rows[name] = summarize_fits(fits)
    print_table(rows, 2)


def benchmark_speed():
    """Seconds for one fit, the minimum of three."""

    def generate_demand(row_count):
        random, days = np.random.default_rng(0), np.arange(row_count) / 48
        temperature = np.cos(2 * np.pi * days / 365.25) + lfilter(
            [0.1], [1, -0.99], random.normal(size=row_count)
        )
        profile = np.exp(np.sin(2 * np.pi * days)) * np.where(days % 7 < 5, 1, 0.6)
        X = pd.DataFrame(
            {"time": pd.Timestamp("2020") + pd.to_timedelta(days, "D"), "temperature": temperature}
        )
        return X, 5 + profile * (1 + 0.2 * temperature**2) + 0.2 * random.normal(size=row_count)

    def time_fit(estimator, x, y):
        return min(timeit.repeat(lambda: estimator.fit(x, y), number=1, repeat=3))

    tasks = {
        "two sinusoids on a trend": generate_two_sinusoids,
        "Friedman's function, 10 features": partial(datasets.make_friedman1, noise=1, random_state=0),
        "half-hourly demand with temperature": generate_demand,
    }
    rows = {}
    for name, generate_data in tasks.items():
        rows[name] = {
            f"{row_count:,} rows": time_fit(qphn.PHNRegressor(), *generate_data(row_count))
            for row_count in (10_000, 50_000, 100_000)
        }
        x, y = generate_data(10_000)
        rows[name]["MLPRegressor, 10,000 rows"] = time_fit(
            build_sklearn_mlp(), pd.DataFrame(x).apply(pd.to_numeric).to_numpy(float), y
        )
    print_table(rows, 2)


SECTIONS = {
    "forecasts": benchmark_forecasts,
    "paper": benchmark_paper,
    "periods": benchmark_periods,
    "noise": benchmark_noise,
    "tabular": benchmark_tabular,
    "coverage": benchmark_coverage,
    "speed": benchmark_speed,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for section_name in sys.argv[1:] or SECTIONS:
        print(SECTIONS[section_name].__doc__, end="\n\n")
        SECTIONS[section_name]()
