"""One stage's predictions as a table in the user's units, beside the exact values."""

import numpy as np
import pandas as pd
import torch

from qphn.jobs.inputs import Inputs
from qphn.jobs.predictions import compute_exact_outputs, compute_predictions
from qphn.jobs.stages import Stage
from qphn.surrogate.measurement import ModelMeasurement
from qphn.surrogate.objective import complete_logits

_RESERVED_NAMES = {"shots", "resilience", "round", "row", "output", "prediction", "standard_error", "exact"}
_RESERVED_NAMES |= {"quantum", "classical", "target", "class"}


def tabulate_stage(
    inputs: Inputs, stage: Stage, measurement: ModelMeasurement
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return a table with a row for each row and output of the stage, and their summary."""
    adapter, predictions = inputs.adapter, compute_predictions(stage.model, stage.x, measurement.calls)
    exact, output_count = compute_exact_outputs(stage.model, stage.x), predictions.values.shape[1]
    columns = {
        "prediction": adapter.convert_outputs(predictions.values),
        "standard_error": predictions.errors * adapter.output_scale,
        "exact": np.full(predictions.values.shape, np.nan)
        if exact is None
        else adapter.convert_outputs(exact),
    }
    summary = stage.labels | {
        "deviation": np.sqrt(_compute_mean_square(columns["prediction"] - columns["exact"])),
        "standard_error": np.sqrt(_compute_mean_square(columns["standard_error"])),
    }
    if predictions.branches:
        columns["quantum"], columns["classical"] = adapter.convert_branches(*predictions.branches)
    targets = inputs.targets.to_numpy(float)[stage.rows]
    if adapter.classes is not None:
        labels = adapter.classes[complete_logits(torch.from_numpy(predictions.values)).argmax(dim=1).numpy()]
        is_known = np.isfinite(predictions.values).all(axis=1)
        columns["class"] = pd.Series(labels, dtype=object).where(is_known).to_numpy().repeat(output_count)
        if targets.size:
            columns["target"] = targets[:, 0].repeat(output_count)
    elif targets.size:
        columns["target"] = targets
        summary["mse"] = _compute_mean_square(columns["prediction"] - targets)
        summary["exact_mse"] = _compute_mean_square(columns["exact"] - targets)

    features = inputs.features.iloc[stage.rows.repeat(output_count)]
    features = features.rename(columns=lambda name: f"{name} (data)" if name in _RESERVED_NAMES else name)
    output_names = adapter.target_names or list(inputs.targets) or np.arange(output_count)
    table = {**stage.labels, "row": features.index, **{name: cells.array for name, cells in features.items()}}
    table["output"] = np.tile(output_names, len(stage.rows))
    return pd.DataFrame(table | {name: values.ravel() for name, values in columns.items()}), summary


def _compute_mean_square(values: np.ndarray) -> float:
    """Average over the values that are not NaN."""
    return float(pd.Series(values.ravel() ** 2).mean())
