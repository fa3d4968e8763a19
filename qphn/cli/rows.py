"""Select a saved model's inputs and targets from a table."""

from pathlib import Path
from typing import Unpack

import pandas as pd
import torch
from torch import nn

from qphn.cli.output import print_progress
from qphn.estimators.adapter import ModelAdapter
from qphn.tables.reader import ParserOptions, read_table
lazy from qphn.estimators.base import PHNEstimator

LABEL_TYPES = {"string": "category", "boolean": "boolean"}


def read_rows(
    model: nn.Module | PHNEstimator,
    file: Path,
    features: list[str],
    targets: list[str],
    **parser_options: Unpack[ParserOptions],
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the inputs, and the targets if there are any, from the rows with no empty cell.

    Args:
        model: A torch module or a fitted estimator.
        file: A CSV, TSV or xlsx file.
        features: A module's input columns; by default all but the targets. An estimator names its own.
        targets: The target columns; by default a regressor's, or a last column that a module does not take.
        parser_options: Passed to ``read_table``.
    """
    adapter, optional_targets = ModelAdapter.from_model(model), []
    column_types: dict[str, str] = dict.fromkeys([*features, *targets], "number")
    if adapter.estimator is not None:
        if features:
            raise ValueError(f"leave out --features: this model's are {', '.join(adapter.feature_names)}")
        features, column_types = adapter.feature_names, adapter.column_types
        if adapter.classes is not None:
            label_type = LABEL_TYPES.get(pd.api.types.infer_dtype(adapter.classes), "number")
            column_types = column_types | dict.fromkeys(targets, label_type)
        elif not targets:
            optional_targets = adapter.target_names
    table = read_table(
        file,
        [*features, *targets],
        optional=optional_targets,
        others=not features,
        column_types=column_types,
        notify=print_progress,
        **parser_options,
    )
    if optional_targets:
        targets = list(table.columns[len(features) :])
    rows = select_complete_rows(table, file)
    x = rows.drop(columns=targets)
    if adapter.estimator is None:
        x, targets = _select_module_inputs(
            adapter, x, targets, allow_trailing_target=not (features or targets)
        )
    print_progress(f"Errors are against {', '.join(targets) or 'the exact predictions'}.")
    return adapter.rename_columns(x), rows[targets] if targets else None


def select_complete_rows(table: pd.DataFrame, source: Path | None) -> pd.DataFrame:
    """Return the rows of ``table`` with no empty cell, and print how many others there are."""
    if (rows := table.dropna()).empty:
        raise ValueError(f"no row of {source} has a value for each of {', '.join(table.columns)}")
    if len(rows) < len(table):
        print_progress(f"Rows with an empty cell, which get no prediction: {len(table) - len(rows)}.")
    return rows


def _select_module_inputs(
    adapter: ModelAdapter, x: pd.DataFrame, targets: list[str], *, allow_trailing_target: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return the inputs and the target names: all of ``x``, or else all but a last column, the target."""
    if _accepts_columns(adapter, x):
        return x, targets
    if allow_trailing_target and _accepts_columns(adapter, x.iloc[:, :-1]):
        return x.iloc[:, :-1], [x.columns[-1]]
    raise ValueError(
        f"the model does not take the columns {', '.join(x.columns)}: "
        "name its inputs, which must be numbers, with --features, and any target with --target"
    )


def _accepts_columns(adapter: ModelAdapter, x: pd.DataFrame) -> bool:
    if any(dtype.kind != "f" for dtype in x.dtypes):
        return False
    try:
        with torch.no_grad():
            adapter.module.eval()(adapter.convert_inputs(x.iloc[:1]))
    except ValueError, RuntimeError, IndexError:
        return False
    return True
