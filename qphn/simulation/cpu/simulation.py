"""Run a list of plans: the choice of runners and of the precision of their states."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.execution.angles import Angles
from qphn.simulation.cpu.cost_model import CpuCostModel
from qphn.simulation.cpu.network_engine import create_network_runner
from qphn.simulation.cpu.runner import EncodedAngles, RowCountDispatcher, Runner
from qphn.simulation.cpu.staged_engine import StagedRunner
from qphn.simulation.cpu.statevector_engine import create_statevector_runner
from qphn.simulation.cpu.threads import FLOAT32, FLOAT64
from qphn.simulation.planning.outcomes import OutcomeMap
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan

# From this width a state and its adjoint exceed a core's cache, and stages are faster.
_STAGED_MIN_QUBITS = 15
# Below this width the float64 sines take most of the time, and float32 does not repay its compilation.
_FLOAT32_MIN_QUBITS = 6
# Rounding errors can add up to 3e-8 for each block. Deeper circuits use float64, to keep values within 1e-5.
_FLOAT32_MAX_BLOCKS, _FLOAT32_MAX_ROTATIONS = 200, 1000


class Tape(NamedTuple):
    """Each runner's final states, if it recorded them, and the columns that the runners computed."""

    states: list[np.ndarray | None]
    columns: np.ndarray


class Simulation:
    """Computes the columns to which some plans add their terms, and their gradient.

    Args:
        plans: The plans.
        column_count: The number of columns.
        outcome_map: If given, the columns are the outcome probabilities of the only plan.
        dtype: The dtype of the statevectors. Angles, columns and gradients are always float64.
    """

    def __init__(
        self,
        plans: Sequence[StatevectorPlan | TensorNetworkPlan],
        column_count: int,
        outcome_map: OutcomeMap | None = None,
        dtype: np.dtype = FLOAT64,
    ) -> None:
        self._plans, self._column_count, self._outcome_map = plans, column_count, outcome_map
        self.dtype = dtype

    @functools.cached_property
    def in_single_precision(self) -> Simulation:
        """The simulation with float32 states if that is faster and accurate enough, or else this one."""
        is_faster = any(plan.num_qubits >= _FLOAT32_MIN_QUBITS for plan in self._plans)
        is_accurate = all(
            len(plan.blocks) <= _FLOAT32_MAX_BLOCKS
            and sum(len(block.gates) for block in plan.blocks) <= _FLOAT32_MAX_ROTATIONS
            for plan in self._plans
        )
        if self.dtype == FLOAT32 or not (is_faster and is_accurate):
            return self
        return Simulation(self._plans, self._column_count, self._outcome_map, FLOAT32)

    def run_forward(self, angles: Angles | EncodedAngles, record_tape: bool = False) -> Tape:
        """Return the columns, with shape ``(row_count, column_count)``, and the states if ``record_tape``."""
        columns = np.zeros((len(angles.per_row), self._column_count))
        return Tape([runner.run_forward(angles, columns, record_tape) for runner in self._runners], columns)

    def run_adjoint(
        self,
        angles: Angles | EncodedAngles,
        grad_columns: np.ndarray,
        requires_grad: np.ndarray,
        tape: Tape | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients of ``(grad_columns * columns).sum()``, as ``Adjoint.pullback`` does."""
        row_count, row_value_count = angles.per_row.shape
        requires_row_grad = b"\1" in requires_grad[:row_value_count].tobytes()  # faster than any()
        row_gradients, shared_gradient = np.zeros((row_count, row_value_count * requires_row_grad)), None
        for k, runner in enumerate(self._runners):
            states = tape.states[k] if tape else None
            gradient = runner.run_adjoint(angles, grad_columns, requires_grad, row_gradients, states)
            shared_gradient = gradient if shared_gradient is None else shared_gradient + gradient
        return row_gradients, np.zeros_like(angles.shared) if shared_gradient is None else shared_gradient

    @functools.cached_property
    def _runners(self) -> list[Runner]:
        runners: list[Runner] = []
        statevector_plans = [plan for plan in self._plans if isinstance(plan, StatevectorPlan)]
        if narrow_plans := [plan for plan in statevector_plans if plan.num_qubits < _STAGED_MIN_QUBITS]:
            runners.append(create_statevector_runner(narrow_plans, self.dtype, self._outcome_map))
        if wide_plans := [plan for plan in statevector_plans if plan.num_qubits >= _STAGED_MIN_QUBITS]:
            runners.append(StagedRunner(wide_plans, self.dtype, self._outcome_map))
        networks_by_row_limit = defaultdict(list)
        for plan in self._plans:
            if isinstance(plan, TensorNetworkPlan):
                is_wide = plan.num_qubits >= _STAGED_MIN_QUBITS
                networks_by_row_limit[CpuCostModel().count_statevector_rows(plan) if is_wide else 0].append(
                    plan
                )
        for row_limit, plans in networks_by_row_limit.items():
            runner: Runner = create_network_runner(plans)
            if row_limit:
                staged_runner = StagedRunner([StatevectorPlan(plan.subcircuit) for plan in plans], self.dtype)
                runner = RowCountDispatcher(row_limit, staged_runner, runner)
            runners.append(runner)
        return runners
