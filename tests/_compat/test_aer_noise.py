import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_aer.primitives import EstimatorV2, SamplerV2

import qphn
from qphn._compat.aer_estimator import get_aer_noise_model
from qphn._compat.aer_noise import NoiseTables
from tests.reference import build_circuit


def test_noise_tables_round_trip_a_device_model():
    device = qphn.fake_device("fake_manila")
    tables = NoiseTables.from_target(device.target)
    assert tables.to_model() == NoiseModel.from_backend(device)
    assert tables.relaxation.t1.tolist() == [qubit.t1 for qubit in device.target.qubit_properties]
    circuit = build_circuit(1, ("x", 0), ("delay", tables.relaxation.t1[0], 0, "s"))
    circuit.save_probabilities()
    result = AerSimulator(method="density_matrix", noise_model=tables.to_model()).run(circuit).result()
    assert result.data()["probabilities"][1] == pytest.approx(0.368, abs=0.001)


def test_noise_tables_round_trip_default_errors():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "h")
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.2, 0.8]]))
    assert NoiseTables.from_model(model).to_model() == model


@pytest.mark.parametrize("primitive_class", [EstimatorV2, SamplerV2])
def test_get_aer_noise_model_finds_noise_in_both_option_groups(primitive_class):
    model = qphn.studies.noise_model(readout=0.1)
    assert get_aer_noise_model(primitive_class()).is_ideal()
    for group in ("backend_options", "run_options"):
        assert get_aer_noise_model(primitive_class(options={group: {"noise_model": model}})) == model
