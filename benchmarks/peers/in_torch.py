"""The peers with a torch interface: PennyLane, and stock Qiskit Machine Learning. Each returns a step."""

import torch
from peers.pennylane_circuit import build_qnode
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN


def make_pennylane_step(workload, device, fuse=False):
    """A PennyLane device with backpropagation, over broadcast rows."""
    qnode = build_qnode(workload.describe_circuit(), device, "torch", fuse, diff_method="backprop")
    weight = torch.tensor(workload.w, requires_grad=True)

    def predict_rows(x):
        outputs = qnode((x[0] if len(x) == 1 else x.T).unbind(), weight.unbind())
        return torch.stack(outputs, dim=-1).reshape(len(x), -1)

    return workload.make_step(predict_rows, weight)


def make_qiskit_ml_step(workload, estimator=None, precision=0.0, pass_manager=None):
    """``TorchConnector`` around ``EstimatorQNN``, in float32; by default on Aer's exact estimator."""
    circuit = pass_manager.run(workload.circuit) if pass_manager else workload.circuit
    qnn = EstimatorQNN(
        circuit=circuit,
        observables=[observable.apply_layout(circuit.layout) for observable in workload.observables],
        input_params=workload.inputs,
        weight_params=workload.weights,
        estimator=estimator or EstimatorV2(),
        default_precision=precision,
        pass_manager=pass_manager,
    )
    connector = TorchConnector(qnn, workload.w)
    return workload.make_step(connector, connector.weight)
