"""A training step with 1,024 shots under a device's noise, beside Aer and the stock stack."""

import numpy as np
import torch
from peers.in_torch import make_qiskit_ml_step
from qiskit.primitives import BackendEstimatorV2
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from timing import print_header, print_row, time_fastest_call
from workloads import make_standard_workload

import qphn

SHAPES = [(1, 1, 100), (2, 2, 100), (4, 2, 32)]
SHOTS = 1024


def make_bound_run(workload, device, manager):
    """One Aer density-matrix run over the rows and all their shifts, with no readout or sampling."""
    circuit = manager.run(workload.circuit)
    circuit.save_probabilities(circuit.layout.final_index_layout())
    shifts = np.pi / 2 * np.eye(len(workload.w))
    weights = workload.w + np.vstack([0 * shifts[:1], shifts, -shifts])
    values = np.hstack([np.repeat(workload.x, len(weights), axis=0), np.tile(weights, (workload.rows, 1))])
    binds = dict(zip([*workload.inputs, *workload.weights], values.T.tolist(), strict=True))
    noise = NoiseModel.from_backend(device)
    simulator = AerSimulator(method="density_matrix", noise_model=noise, runtime_parameter_bind_enable=True)
    return lambda: simulator.run(circuit, parameter_binds=[binds], shots=1).result()


def main():
    device = qphn.fake_device("fake_manila")
    manager = generate_preset_pass_manager(1, device, seed_transpiler=0)
    names = ["Simulator, ms", "bound Aer run ÷ Simulator", "stock ÷ Simulator", "Aer ÷ bound Aer run"]
    print_header("qubits, layers, rows", *names, "127-qubit device ÷ 5-qubit")
    for shape in SHAPES:
        workload = make_standard_workload(*shape)
        seconds, _, (_, gradient) = time_fastest_call(
            workload.make_qphn_step(qphn.Simulator(SHOTS, device, seed=1))
        )
        aer, _, (_, aer_gradient) = time_fastest_call(
            workload.make_qphn_step(qphn.Aer(SHOTS, device, seed=1))
        )
        torch.testing.assert_close(gradient, aer_gradient, rtol=0, atol=0.01)  # several standard errors
        bound = time_fastest_call(make_bound_run(workload, device, manager))[0]
        estimator = BackendEstimatorV2(backend=AerSimulator.from_backend(device))
        reference = time_fastest_call(make_qiskit_ml_step(workload, estimator, SHOTS**-0.5, manager), 0)[0]
        large = time_fastest_call(workload.make_qphn_step(qphn.Simulator(SHOTS, "fake_sherbrooke")))[0]
        print_row(
            ", ".join(map(str, shape)),
            1e3 * seconds,
            bound / seconds,
            reference / seconds,
            aer / bound,
            large / seconds,
        )


if __name__ == "__main__":
    main()
