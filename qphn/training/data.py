"""Converting users' arrays to tensors that match a model, and validating them."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

type Data = ArrayLike | Tensor


def convert_inputs(model: nn.Module, x: Data, name: str = "x") -> Tensor:
    """Return finite inputs of shape ``(row_count, ...)``, in the model's dtype and on its device.

    A vector is one feature. Integers stay integers if the model has an ``Embedding``.
    """
    tensor = _convert_to_tensor(model, x, name)
    if tensor.is_floating_point() or not any(isinstance(module, nn.Embedding) for module in model.modules()):
        tensor = _convert_to_model_dtype(model, tensor, name)
    return tensor[:, None] if tensor.ndim == 1 else tensor


def convert_data(model: nn.Module, x: Data, y: Data, prefix: str = "") -> tuple[Tensor, Tensor]:
    """Return inputs and targets with equal row counts. Integer targets, which may be classes, stay so."""
    inputs, targets = convert_inputs(model, x, f"{prefix}x"), _convert_to_tensor(model, y, f"{prefix}y")
    if len(inputs) != len(targets):
        raise ValueError(f"{prefix}x has {len(inputs)} rows, but {prefix}y has {len(targets)}")
    if targets.is_floating_point():
        return inputs, _convert_to_model_dtype(model, targets, f"{prefix}y")
    return inputs, targets.long()


def align_targets(targets: Tensor, outputs: Tensor, *, classes: bool = False) -> Tensor:
    """Return ``targets`` in the shape and dtype of ``outputs``, so that no loss broadcasts.

    With ``classes=True``, one integer for each row of several outputs is returned as a vector of labels.
    """
    if targets.shape != outputs.shape:
        is_label_vector = (
            not targets.is_floating_point() and len(targets) == targets.numel() < outputs.numel()
        )
        if classes and is_label_vector and outputs.ndim == 2:
            return targets.flatten()
        if (*targets.shape, 1) != outputs.shape and targets.shape != (*outputs.shape, 1):
            raise ValueError(
                f"the model gives each row outputs of shape {tuple(outputs.shape[1:])}, "
                f"but each row of y has shape {tuple(targets.shape[1:])}"
            )
        targets = targets.reshape(outputs.shape)
    return targets if targets.dtype is outputs.dtype else targets.to(outputs.dtype)


def _get_reference_parameter(model: nn.Module) -> Tensor:
    return next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))


def _convert_to_tensor(model: nn.Module, data: Data, name: str) -> Tensor:
    if not isinstance(data, Tensor):
        try:
            array = np.asarray(data)
            data = torch.from_numpy(array.astype(float if array.dtype == object else array.dtype, order="C"))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if data.is_complex() or data.ndim == 0 or len(data) == 0:
        raise ValueError(
            f"{name} needs at least one row of real numbers, got {data.dtype} of shape {tuple(data.shape)}"
        )
    return data.detach().to(_get_reference_parameter(model).device)


def _convert_to_model_dtype(model: nn.Module, data: Tensor, name: str) -> Tensor:
    converted = data.to(_get_reference_parameter(model).dtype)
    if (is_finite := converted.isfinite()).all():
        return converted
    index = (~is_finite).nonzero()[0].tolist()
    value = data[tuple(index)].item()
    reason = (
        "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"too large for {converted.dtype}"
    )
    position = f"row {index[0]}" + (f", column {index[1]}" if len(index) == 2 else "")
    raise ValueError(
        f"{name}{index} is {reason} ({position}): drop or fill such values; there are {(~is_finite).sum()}"
    )
