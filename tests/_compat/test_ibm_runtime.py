"""The private interfaces of IBM's client give what its public ones do."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_ibm_runtime import Batch, Estimator
from qiskit_ibm_runtime.options_models import EstimatorOptions

import qphn
from qphn._compat import ibm_runtime
from tests.loopback import CRN
from tests.loopback import server as server


def test_posted_job_has_same_fields_as_estimators(server):
    server.at_once, backend, circuit = True, server.get_backend(), QuantumCircuit(1)
    circuit.rz(Parameter("x"), 0)
    options = {"execution": {"rep_delay": 1e-4}, "resilience_level": 1}
    qphn.QuantumLayer(circuit, backend=qphn.Runtime(backend, 64, 20, options=options))(
        torch.tensor([[0.0], [1.0]])
    )
    options |= {
        "default_shots": 64,
        "max_execution_time": 16,
        "environment": {"job_tags": server.jobs[0].posted["tags"]},
    }
    Estimator(backend, options).run([(circuit, [["Z"]], np.array([[0.0], [1.0]]))])
    actual, expected = (job.posted for job in server.jobs)
    for posted in (actual, expected):
        program = posted["params"]["quantum_program"]
        program["items"] = [item["shape"] for item in program["items"]]
        del program["circuits"], program["passthrough_data"]
    assert actual == expected
    assert ibm_runtime.get_api_client(backend.service, CRN).job_get("job0")["id"] == "job0"


def test_session_and_instance_accessors(server):
    backend = server.get_backend()
    with Batch(backend) as batch:
        assert (
            ibm_runtime.get_context_session() is batch and ibm_runtime.get_session_backend(batch) is backend
        )
    assert ibm_runtime.get_context_session() is None and ibm_runtime.get_instance(backend) == CRN


def test_finalize_options_resolves_resilience_level():
    mitigation = ibm_runtime.finalize_options(EstimatorOptions(resilience_level=1)).resilience
    assert (mitigation.measure_mitigation, mitigation.zne_mitigation) == (True, False)


def test_extrapolate_to_zero_noise_recovers_exponential_decay():
    factors = np.array([1.0, 3, 5])
    value, _ = ibm_runtime.extrapolate_to_zero_noise(0.8 * np.exp(-0.1 * factors), factors, ["exponential"])
    assert value == pytest.approx(0.8)
