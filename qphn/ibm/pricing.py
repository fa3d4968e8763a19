r"""What jobs cost, by the formula of IBM's guide "Workload usage".

.. math:: t = 2\,\text{s} + \text{executions} \times (\text{rep\_delay} + \text{reset} + \text{duration})
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from qiskit import QuantumCircuit
from qiskit.transpiler import Target

from qphn.circuits.gates import list_gates
from qphn.transpilation.scheduling import schedule_gates

JOB_OVERHEAD_SECONDS = 2.0
MAX_JOB_SECONDS = 3 * 3600
DEFAULT_REP_DELAY_SECONDS = 250e-6  # for a simulator, which states none
_DEFAULT_CIRCUIT_SECONDS = 100e-6  # for a simulator without gate durations
_BILLING_STEP_SECONDS = 1.0  # the service reports whole seconds


@dataclass(frozen=True)
class Price:
    """The size and the cost of some jobs.

    Attributes:
        circuits: Distinct sets of angles, times the bases in which each is measured.
        executions: All shots of the device, with those that mitigation adds. Packed copies share them.
        jobs: The number of jobs.
        qpu_seconds: The estimated QPU time.
    """

    circuits: int
    executions: int
    jobs: int
    qpu_seconds: float


def sum_prices(prices: Iterable[Price]) -> Price:
    """Return the total of ``prices``."""
    rows = [(0, 0, 0, 0.0), *((p.circuits, p.executions, p.jobs, p.qpu_seconds) for p in prices)]
    circuits, executions, jobs, seconds = map(sum, zip(*rows, strict=True))
    return Price(circuits, executions, jobs, round(seconds, 6))


def compute_circuit_seconds(circuit: QuantumCircuit, target: Target | None, *, init_qubits: bool) -> float:
    """Return the duration of ``circuit`` on ``target``, with the initial reset if ``init_qubits``."""
    if target is None:
        return _DEFAULT_CIRCUIT_SECONDS
    resets = target["reset"].values() if init_qubits and "reset" in target else ()
    reset_seconds = max(((reset and reset.duration) or 0.0 for reset in resets), default=0.0)
    return reset_seconds + schedule_gates(list_gates(circuit), target)[1]


def correct_estimate(seconds: float, observations: Sequence[tuple[float, float]]) -> float:
    """Scale a job's estimated ``seconds`` by the ratio of billed to estimated time in ``observations``.

    Args:
        seconds: The formula's estimate.
        observations: The estimated and the billed seconds of earlier jobs. A difference of up to one billing
            step for each job is not scaled, so the rounding of a small job does not inflate a large one.
    """
    if not observations:
        return seconds
    estimated, billed = map(sum, zip(*observations, strict=True))
    rounding = _BILLING_STEP_SECONDS * len(observations)
    if billed > estimated:
        ratio = max(1, (billed - rounding) / estimated)
        return min(seconds * billed / estimated, seconds * ratio + _BILLING_STEP_SECONDS)
    minimum = min(seconds, JOB_OVERHEAD_SECONDS + _BILLING_STEP_SECONDS)
    return max(minimum, seconds * min(1, (billed + rounding) / estimated))
