"""A plan: what a run would cost, and how precise it would be. Making one uses no QPU time."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import Literal

import numpy as np
import pandas as pd

from qphn.backends.simulator import Simulator
from qphn.circuits.cones import find_light_cones
from qphn.execution.estimate import Estimate
from qphn.ibm.budget import compute_minimum_budget, get_observations
from qphn.ibm.clients.base import JobSubmitter
from qphn.ibm.device import Device
from qphn.ibm.job_requests import JobRequest
from qphn.ibm.journal import Journal
from qphn.ibm.pricing import Price, correct_estimate, sum_prices
from qphn.ibm.task import EstimatorTask
from qphn.jobs.inputs import Inputs
from qphn.jobs.predictions import compute_predictions
from qphn.jobs.stages import Stage, list_job_requests
from qphn.jobs.workloads import Prediction, Workload
from qphn.surrogate.interpolation import CHECK_ROW_COUNT, select_evenly_spaced
from qphn.surrogate.measurement import CircuitRequest, MeasurementOptions, measure_model

_SAMPLE_ROW_COUNT = 64
_MAX_NOISY_QUBITS, _MAX_NOISELESS_QUBITS = 7, 18  # a wider simulation would be too slow for a plan


@dataclass(frozen=True)
class Plan(Price):
    """A ``Price``, with what else a user needs to decide.

    Attributes:
        device: The device's name.
        rows: The rows of data.
        least_budget: The smallest budget with which it can be submitted.
        budget: The spec's budget, if it has one.
        error: A prediction's expected standard error from shots, in the target's units: the root mean square
            over rows, at the fewest shots, before mitigation widens it. ``None`` if too large to simulate.
        nodes: The Fourier nodes that replace the rows, or ``None`` if every row is measured.
        direct: The price of measuring every row.
        spectral: The price of measuring only the nodes and a few checks, where that is fewer circuits.
        note: Why there is no such price, if there is none.
        copies: The most copies of a circuit that run side by side.
        qubits: The physical qubits of each of those copies.
        unpacked: The price of the chosen way on one copy.
        packed: Its price on several copies, by default ``"auto"``; ``None`` if that saves nothing.
        skips_extrapolation: Whether resilience 2 runs as level 1 on a circuit, since it has no gate to fold.
        is_corrected: Whether prices are scaled by a dry run, or by the bills of the run's earlier jobs.
        schedule: A training run's ``rounds``, ``batch_size``, ``shots``, ``resilience`` and ``repeats``.
    """

    device: str
    rows: int
    least_budget: int
    budget: float | None
    error: float | None
    nodes: int | None
    direct: Price
    spectral: Price | None
    note: str
    copies: int
    qubits: list[tuple[int, ...]] = field(repr=False)
    unpacked: Price
    packed: Price | None
    skips_extrapolation: bool
    is_corrected: bool
    schedule: dict[str, int]

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as plain data."""
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each price, and mark the chosen one."""
        chosen = "direct" if self.nodes is None else "spectral"
        prices = {"direct": self.direct, "spectral": self.spectral}
        prices |= (
            {f"{chosen}, packed": self.packed} if self.copies == 1 else {f"{chosen}, unpacked": self.unpacked}
        )
        return pd.DataFrame(
            {"way": way, **asdict(price), "chosen": "yes" * (way == chosen)}
            for way, price in prices.items()
            if price
        )

    def remarks(self) -> list[str]:
        """Return the sentences that accompany the prices."""
        lines = []
        if self.schedule:
            template = (
                "{rounds} rounds of {batch_size:,} rows, at {shots:,} shots and resilience {resilience}."
            )
            lines.append(template.format_map(self.schedule))
        if self.nodes is not None:
            checks = "" if self.schedule else f"; {CHECK_ROW_COUNT} rows check them"
            lines.append(f"{self.nodes:,} Fourier nodes replace the rows{checks}.")
        elif self.note:
            lines.append(f"No spectral price: {self.note}.")
        if self.copies > 1:
            lines.append(f"{self.copies} copies of the circuit run side by side.")
        elif self.packed:
            lines.append('copies = "auto" selects the packed price.')
        if self.skips_extrapolation:
            lines.append("Resilience 2 runs as level 1: the circuit has no two-qubit gate to amplify.")
        if self.is_corrected:
            lines.append("The prices are corrected by the usage that the service reported.")
        if self.error is not None:
            lines.append(
                f"Expected error bar: ±{self.error:.2g} from shots, before mitigation and device bias."
            )
        requirement = f"It needs a budget of {self.least_budget:,} QPU seconds or more"
        if self.budget is not None:
            requirement += f", and has {self.budget:g}{': too little' * (self.budget < self.least_budget)}"
        return [*lines, f"{requirement}."]

    def __str__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.1f}".format)
        return "\n".join([f"{self.rows:,} rows on {self.device}", table, *self.remarks()])

    def _repr_html_(self) -> str:
        table = (
            self.to_frame().style.hide().format(precision=1, thousands=",", escape="html").set_uuid("plan")
        )
        title, *lines = map(escape, [f"{self.rows:,} rows on {self.device}", *self.remarks()])
        return f"<b>{title}</b>{table.to_html()}<p>{'<br>'.join(lines)}</p>"


def build_plan(
    inputs: Inputs, workload: Workload, client: JobSubmitter, journal: Journal, budget: float | None = None
) -> Plan:
    """Price ``workload`` and its alternatives, and check that its circuits fit the device."""
    device, stages = client.device, workload.list_planned_stages()
    chosen = list_job_requests(stages, device)
    observations = get_observations(journal)
    if not observations and (
        dry_run := client.submit_dry_run(max(chosen, key=lambda r: r.price.qpu_seconds))
    ):
        observations = [dry_run]

    def compute_price(requests: Sequence[JobRequest]) -> Price:
        prices = (request.price for request in requests)
        return sum_prices(
            replace(p, qpu_seconds=correct_estimate(p.qpu_seconds, observations)) for p in prices
        )

    def select_nodes(nodes: Literal["never", "if_fewer"]) -> list[tuple[Stage, int]]:
        return [
            (replace(stage, options=replace(stage.options, nodes=nodes)), count) for stage, count in stages
        ]

    price, widest = compute_price(chosen), max(chosen, key=lambda request: request.copy_count)
    coarsest = min((stage for stage, _ in stages), key=lambda stage: stage.shots)
    node_count = coarsest.traced_requests.measurement.node_count
    direct, spectral, note = price, price if node_count else None, ""
    if node_count:
        direct = compute_price(list_job_requests(select_nodes("never"), device))
    elif isinstance(workload, Prediction):
        spectral_stages = select_nodes("if_fewer")
        measurement = spectral_stages[0][0].traced_requests.measurement
        if measurement.node_count:
            spectral = compute_price(list_job_requests(spectral_stages, device))
        note = measurement.node_obstacle
    is_packed = widest.copy_count > 1
    alternative = compute_price(list_job_requests(stages, device, 1 if is_packed else "auto"))
    return Plan(
        **asdict(price),
        device=device.noise.name,
        rows=len(inputs.x),
        least_budget=compute_minimum_budget(compute_price([request]).qpu_seconds for request in chosen),
        budget=budget,
        error=_estimate_error(inputs, device, coarsest, uses_nodes=bool(node_count)),
        nodes=node_count or None,
        direct=direct,
        spectral=spectral,
        note=note,
        copies=widest.copy_count,
        qubits=widest.qubits,
        unpacked=alternative if is_packed else price,
        packed=price if is_packed else alternative if alternative.qpu_seconds < price.qpu_seconds else None,
        skips_extrapolation=any(request.transpiled.skips_extrapolation for request in chosen),
        is_corrected=bool(observations) and client.instance is not None,
        schedule=workload.schedule,
    )


def _estimate_error(inputs: Inputs, device: Device, stage: Stage, *, uses_nodes: bool) -> float | None:
    """Simulate a sample of the rows: under the device's noise if the circuits are narrow, or else without."""
    qubit_count = max(map(_count_entangled_qubits, stage.tasks))
    if qubit_count > _MAX_NOISELESS_QUBITS:
        return None
    noise = device.noise if qubit_count <= _MAX_NOISY_QUBITS else None
    simulator = Simulator(1, noise, initial_layout=stage.tasks[0].initial_layout)

    def simulate_request(request: CircuitRequest) -> Estimate:
        task = stage.tasks[request.layer_index]
        moments = simulator.compile(task.circuit, task.observables).compute_moments(
            request.angles.to_tensors()
        )
        assert moments is not None and moments.covariance is not None
        return moments._replace(covariance=moments.covariance / (stage.shots * stage.repeats))

    x = stage.x[select_evenly_spaced(len(stage.x), _SAMPLE_ROW_COUNT)]
    options = MeasurementOptions(nodes="always" if uses_nodes else "never")
    try:
        measurement = measure_model(
            stage.model, x, lambda requests: list(map(simulate_request, requests)), options
        )
    except ValueError:  # routing made a circuit too wide for this machine
        return None
    errors = compute_predictions(stage.model, x, measurement.calls).errors * inputs.adapter.output_scale
    return float(np.sqrt(np.mean(errors**2)))


def _count_entangled_qubits(task: EstimatorTask) -> int:
    """Return the most qubits that one connected part of the measured qubits' light cone holds."""
    measured = sorted({qubit for term in task.terms for qubit in term.to_sparse_list()[0][1]})
    (cones,) = find_light_cones(task.circuit.gates, [tuple((qubit, "Z") for qubit in measured)])
    return max(len(cone.extract_gates(task.circuit.gates)[1]) for cone in cones)
