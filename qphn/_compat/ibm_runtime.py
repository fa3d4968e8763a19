"""The private interfaces of qiskit-ibm-runtime and qiskit-mitigation that qphn uses.

Jobs go through the client's REST layer, bound to one instance. The public ``jobs()`` sees only the active
instance and needs each job's device, and the public ``Executor.run`` makes further requests whose failure
cannot be told from that of the submission.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0 import QuantumProgramResultModel
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, Session
from qiskit_ibm_runtime.api.client import RuntimeClient
from qiskit_ibm_runtime.executor_estimator.finalize_options import finalize_estimator_options
from qiskit_ibm_runtime.executor_estimator.prepare import prepare
from qiskit_ibm_runtime.options_models import EstimatorOptions
from qiskit_ibm_runtime.options_models.converters import estimator_options_to_executor_options
from qiskit_ibm_runtime.quantum_program import QuantumProgram
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import passthrough_data_to_2_0
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS
from qiskit_ibm_runtime.utils.default_session import get_cm_session
from qiskit_mitigation.zne.extrapolation import _process_extrapolated_expectation_values
from requests.adapters import HTTPAdapter

_SEMANTIC_ROLE = "estimator_v2"


def get_api_client(service: QiskitRuntimeService, instance: str) -> RuntimeClient:
    """Return the REST client of the instance with the CRN ``instance``."""
    return service._get_api_client(instance)


def get_instance(backend: IBMBackend) -> str:
    """Return the CRN of the instance through which ``backend`` was found."""
    return backend._instance


def get_session_backend(session: Session) -> BackendV2:
    """Return the device of a ``Session`` or a ``Batch``."""
    return session._backend


def get_context_session() -> Session | None:
    """Return the ``Session`` or ``Batch`` of the enclosing ``with`` block."""
    return get_cm_session()


@contextmanager
def replace_http_adapter(service: QiskitRuntimeService, adapter: HTTPAdapter) -> Iterator[None]:
    """Send the requests of all the instances of ``service`` through ``adapter``."""
    adapters = {client._session: client._session.adapters for client in service._get_api_clients().values()}
    for session in adapters:
        session.adapters = {"http": adapter}  # a prefix, so it also matches https
    try:
        yield
    finally:
        for session, original in adapters.items():
            session.adapters = original


def finalize_options(options: EstimatorOptions) -> EstimatorOptions:
    """Return a copy of ``options`` in which the resilience level has set each mitigation flag."""
    return finalize_estimator_options(options)


def prepare_program(
    pubs: Sequence[tuple], options: EstimatorOptions, target: Target | None
) -> QuantumProgram:
    """Return the Executor program that the Estimator would submit. Dynamical decoupling needs ``target``."""
    return prepare(pubs, options, backend=SimpleNamespace(target=target))[0]


def encode_program(program: QuantumProgram, options: EstimatorOptions) -> dict[str, object]:
    """Return the ``params`` of the job that runs ``program``."""
    program._semantic_role = _SEMANTIC_ROLE
    encode = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"].encoder
    return encode(program, estimator_options_to_executor_options(options)).model_dump(mode="json")


def encode_result(items: Sequence[dict[str, np.ndarray]], passthrough_data: dict[str, object]) -> str:
    """Return the JSON in which the service sends each program item's named arrays."""
    data = [
        {"results": {name: CompressedTensorModel.from_numpy(a) for name, a in item.items()}, "metadata": {}}
        for item in items
    ]
    return QuantumProgramResultModel(
        data=data,
        metadata={"chunk_timing": []},
        passthrough_data=passthrough_data_to_2_0(passthrough_data),
        semantic_role=_SEMANTIC_ROLE,
    ).model_dump_json()


def extrapolate_to_zero_noise(
    means: np.ndarray, noise_factors: np.ndarray, extrapolators: Sequence[str]
) -> tuple[float, float]:
    """Return the Estimator's zero-noise value and fit error, from a term's mean at each noise factor."""
    deviations = np.sqrt(np.maximum(1 - means**2, 0))
    return _process_extrapolated_expectation_values(means, deviations, "Z", noise_factors, extrapolators, [])[
        :2
    ]
