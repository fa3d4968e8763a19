"""Combine the columns of unconnected components in hyper-dual numbers.

The first axis of each array has a *component* for each subset of the directions, indexed by its bit mask.
"""

import functools
import itertools

import numpy as np

from qphn.simulation.planning.partition import CircuitPartition


def multiply_hyperduals(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of two hyper-dual arrays of one shape."""
    return np.stack(
        [(left[subsets] * right[subsets[::-1]]).sum(axis=0) for subsets in _list_subsets(len(left))]
    )


def combine_columns(
    partition: CircuitPartition, columns: np.ndarray, grad_outputs: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Do what ``partition.outputs`` and ``partition.pullback`` do, for hyper-dual columns.

    Args:
        partition: The partition whose subcircuits computed ``columns``.
        columns: Shape ``(component_count, row_count, column_count)``.
        grad_outputs: Real weights with shape ``(row_count, output_count)``, or ``None``.

    Returns:
        The last component of the outputs, and the hyper-dual gradient by the columns, if there are weights.
    """
    outputs, gradient = columns[-1, :, : partition.num_outputs].copy(), np.zeros_like(columns)
    one = np.zeros(columns.shape[:2])
    one[0] = 1
    for factors, weights in zip(partition.factor_slices, partition.product_weights, strict=True):
        prefixes = list(
            itertools.accumulate(columns[:, :, factors].transpose(2, 0, 1), multiply_hyperduals, initial=one)
        )
        outputs += np.outer(prefixes.pop()[-1], weights)
        if grad_outputs is not None:
            suffix = one * (grad_outputs @ weights)
            for column in reversed(range(factors.start, factors.stop)):
                gradient[:, :, column] = multiply_hyperduals(prefixes.pop(), suffix)
                suffix = multiply_hyperduals(suffix, columns[:, :, column])
    if grad_outputs is None:
        return outputs, None
    gradient[0, :, : partition.num_outputs] = grad_outputs
    return outputs, gradient


@functools.cache
def _list_subsets(component_count: int) -> list[np.ndarray]:
    """Return each component's subsets in increasing order, which reversed are their complements."""
    indices = np.arange(component_count)
    return [indices[indices & component == indices] for component in indices]
