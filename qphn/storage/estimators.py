"""The stored form of a fitted estimator. Its ``model_`` is stored as any module is.

The keys below are the format, and do not follow the names of attributes. Those that end in an underscore
date from version 1, and ``_migrate_version_1`` supplies the others.
"""

import copy
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from qphn.estimators.base import PHNEstimator
from qphn.estimators.classifier import PHNClassifier
from qphn.estimators.features import Feature, FeatureScaler, SeriesKeys
from qphn.estimators.harmonic.summary import SinusoidSummary
from qphn.estimators.intervals import IntervalCalibration
from qphn.estimators.model_inputs import InputMap
from qphn.estimators.regressor import PHNRegressor
from qphn.estimators.times import parse_duration
from qphn.estimators.trend.smoothing import Curve
from qphn.nn.phn import PHN

type _Record = dict[str, Any]

_ESTIMATOR_TYPES: dict[str, type[PHNEstimator]] = {
    "PHNRegressor": PHNRegressor,
    "PHNClassifier": PHNClassifier,
}
# From stored key to attribute. An estimator that lacks the attribute stores no key.
_ESTIMATOR_KEYS = {
    "n_features_in_": "n_features_in_",
    "feature_names_in_": "feature_names_in_",
    "time_": "time_",
    "target_names_": "target_names_",
    "output_mean_": "output_mean_",
    "output_scale_": "output_scale_",
    "classes_": "classes_",
    "flat_": "single_output_",
    "spacing_": "spacing_",
    "output_minimum": "output_minimum_",
    "interval_scales": "interval_scales_",
}
# From stored key to field of SinusoidSummary.
_SUMMARY_KEYS = {
    "wave_outputs_": "output_indices",
    "frequencies_": "frequencies",
    "amplitudes_": "amplitudes",
    "phases_": "phases",
    "shares_": "variance_fractions",
    "fundamentals": "fundamentals",
    "product_pairs": "product_pairs",
    "product_amplitudes": "product_amplitudes",
    "product_shares": "product_variance_fractions",
}


def pack_estimator(estimator: PHNEstimator) -> _Record:
    """Return an estimator's options and fitted state, except for ``model_``, as plain data and arrays."""
    type_names = {estimator_type: name for name, estimator_type in _ESTIMATOR_TYPES.items()}
    if type(estimator) not in type_names:
        raise TypeError(f"save needs a torch module or a qphn estimator, got {type(estimator).__name__}")
    check_is_fitted(estimator, "model_")
    options = estimator.get_params(deep=False)
    options |= {"periods": _encode_periods(options["periods"]), "circuit": options["circuit"] is not None}
    if isinstance(options["random_state"], np.random.RandomState):
        options["random_state"] = None

    scaler, input_map = estimator.scaler_, estimator.input_map_
    state = {
        key: getattr(estimator, name) for key, name in _ESTIMATOR_KEYS.items() if hasattr(estimator, name)
    }
    state |= {key: getattr(estimator.summary_, name) for key, name in _SUMMARY_KEYS.items()}
    state |= {
        "centre_": scaler.center,
        "span_": scaler.range,
        "turns_": input_map.scale,
        "features": [(f.type, f.origin, f.has_time_zone, f.levels) for f in scaler.features],
        "unscaled_features": list(input_map.unscaled_features),
        "phase_frequencies": input_map.phase_frequencies,
        "envelopes": [curve and (curve.knots, curve.values) for curve in input_map.envelopes],
    }
    if isinstance(estimator, PHNRegressor):
        state |= {
            "interval_widths_": np.array([each.quantiles for each in estimator.calibrations_]),
            "interval_growth_": np.array([each.variance_coefficients for each in estimator.calibrations_]),
            "series_keys": (estimator.series_keys_.feature_indices, estimator.series_keys_.codes),
        }
    texts = {
        key: value
        for key, value in state.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU"
    }
    return {
        "type": type_names[type(estimator)],
        "options": options,
        "numbers": {key: value for key, value in state.items() if key not in texts},
        "texts": {key: (value.tolist(), value.dtype.kind) for key, value in texts.items()},
    }


def unpack_estimator(record: _Record, model: PHN) -> PHNEstimator:
    """Rebuild the estimator that ``pack_estimator`` stored, around its ``model``."""
    circuit = copy.deepcopy(model.quantum) if record["options"]["circuit"] else None
    estimator = _ESTIMATOR_TYPES[record["type"]](**record["options"] | {"circuit": circuit})
    state = record["numbers"] | {
        key: np.array(values, dtype=kind) for key, (values, kind) in record["texts"].items()
    }
    if "features" not in state:
        state |= _migrate_version_1(state)

    for key, name in _ESTIMATOR_KEYS.items():  # in a fixed order, since a sweep's cache key depends on it
        if key in state:
            setattr(estimator, name, state[key])
    estimator.model_ = model
    estimator.summary_ = SinusoidSummary(**{name: state[key] for key, name in _SUMMARY_KEYS.items()})
    features = [
        Feature(type=feature_type, origin=origin, has_time_zone=has_time_zone, levels=levels)
        for feature_type, origin, has_time_zone, levels in state["features"]
    ]
    estimator.scaler_ = FeatureScaler(features, state["centre_"], state["span_"])
    envelopes = [points and Curve(*points) for points in state["envelopes"]]
    estimator.input_map_ = InputMap(
        state["turns_"], state["unscaled_features"], state["phase_frequencies"], envelopes
    )
    if isinstance(estimator, PHNRegressor):
        estimator.calibrations_ = list(
            map(IntervalCalibration, state["interval_widths_"], state["interval_growth_"], strict=True)
        )
        estimator.series_keys_ = SeriesKeys(*state["series_keys"])
    return estimator


def _migrate_version_1(state: _Record) -> _Record:
    """Return the keys that version 2 added, with the values that leave the predictions unchanged."""
    output_count = len(state["output_mean_"])
    return {
        "features": [("date" if is_date else "number", 0, None, ()) for is_date in state["dates_"]],
        "unscaled_features": [],
        "phase_frequencies": np.zeros((0, len(state["dates_"]))),
        "envelopes": [None] * output_count,
        "output_minimum": np.full(output_count, -np.inf),
        "interval_scales": np.ones((1, output_count)),
        "series_keys": ([], np.zeros((1, 0), int)),
        "fundamentals": state["frequencies_"],
        "product_pairs": np.zeros((0, 2), int),
        "product_amplitudes": np.zeros(0),
        "product_shares": np.zeros(0),
    }


def _encode_periods(periods: Any) -> object:
    """Return the option ``periods`` as lists, dicts, numbers and strings."""
    if isinstance(periods, Mapping):
        return {feature: _encode_periods(values) for feature, values in periods.items()}
    if np.ndim(periods):
        return [_encode_periods(period) for period in periods]
    return (
        f"{parse_duration(periods, is_date=True)}d"
        if isinstance(periods, timedelta | np.timedelta64)
        else periods
    )
