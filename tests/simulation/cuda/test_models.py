"""Models on a GPU, as a user runs them. Without one, these tests are skipped."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_aer.noise import NoiseModel, depolarizing_error
from torch import nn

import qphn
from qphn.execution.estimate import ExecutionConfig
from qphn.simulation.cuda import memory, selection
from tests.simulation.cuda.kernel_backend import (
    KernelBackend,
    assert_matches_reference,
    compute_values_and_gradients,
    make_layer_pair,
)

CIRCUITS = {
    "plain angles": lambda: (qphn.reuploading(5, layers=2), "ZZZZZ"),
    "several stages": lambda: (qphn.reuploading(14, layers=6), "Z" * 14),
    "compound angles": lambda: (zz_feature_map(5).compose(real_amplitudes(5)), ["ZZZZZ", "XIIIY"]),
    "products": lambda: (qphn.reuploading(3, entangler=None), ["ZZX", "IIZ"]),
}


def get_engine_name(layer):
    config = ExecutionConfig(layer.backend.shots, dtype=layer.weight.dtype, device=layer.weight.device)
    return type(layer.neural_network.executable.select_method(config)).__name__


def make_model(dropout=0.0):
    torch.manual_seed(0)
    classical = nn.Sequential(nn.Linear(3, 8), nn.Dropout(dropout), nn.Tanh(), nn.Linear(8, 1))
    return qphn.PHN(qphn.QuantumLayer(qphn.reuploading(3, layers=2)), classical).double()


def make_data():
    x = np.random.default_rng(0).uniform(-2, 2, (64, 3))
    return x, np.sin(x).prod(axis=1)


def make_chain(num_qubits):
    """Return a circuit whose last qubit has ⟨Z⟩ equal to the product of the cosines of the inputs."""
    circuit = QuantumCircuit(num_qubits)
    for qubit, x in enumerate(ParameterVector("x", num_qubits)):
        circuit.ry(x, qubit)
    for qubit in range(1, num_qubits):
        circuit.cx(qubit - 1, qubit)
    return circuit, "Z" + "I" * (num_qubits - 1)


@contextlib.contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", CIRCUITS)
def test_step_runs_on_the_gpu_without_synchronization_and_repeats_exactly(cuda_device, name):
    layer, reference = make_layer_pair(*CIRCUITS[name](), None, cuda_device, torch.float32)
    x = assert_matches_reference(layer, reference, 300)[0].to(cuda_device).requires_grad_()
    assert get_engine_name(layer) == "CudaExpectations"
    with forbid_synchronization():
        first, *others = (torch.autograd.grad(layer(x).square().mean(), [x, layer.weight]) for _ in range(5))
    for gradients in others:
        torch.testing.assert_close(gradients, first, rtol=0, atol=0)


@pytest.mark.parametrize("name", CIRCUITS)
def test_step_captured_in_a_cuda_graph_follows_new_inputs_and_weights(cuda_device, monkeypatch, name):
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)  # as for a large batch
    layer, _ = make_layer_pair(*CIRCUITS[name](), None, cuda_device, torch.float32)
    x = torch.rand(20, layer.neural_network.num_inputs, device=cuda_device, requires_grad=True)

    def run_step():
        loss = layer(x).square().mean()
        return loss.detach(), *torch.autograd.grad(loss, [x, layer.weight])

    run_step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run_step()
    for _ in range(2):
        nn.init.uniform_(x), nn.init.uniform_(layer.weight)
        graph.replay()
        torch.testing.assert_close(results, run_step(), rtol=0, atol=0)


def test_unaligned_inputs_after_aligned_ones_match_cpu_engine(cuda_device):
    layer, reference = make_layer_pair(*CIRCUITS["plain angles"](), None, cuda_device, torch.float32)
    x = torch.rand(257, 5, device=cuda_device)
    for rows in (x[:256], x[1:], x[:1], x[1:].double()):
        torch.testing.assert_close(layer(rows).float().cpu(), reference(rows.cpu()).float())


def test_step_waits_for_its_inputs_on_the_current_stream(cuda_device):
    layer, reference = make_layer_pair(*CIRCUITS["plain angles"](), None, cuda_device)
    x = torch.zeros(4, 5, dtype=torch.float64, device=cuda_device)
    matrix = torch.rand(4096, 4096, dtype=torch.float64, device=cuda_device)
    layer(x).sum().backward()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        matrix.matrix_power(16)  # delays the next line
        values = layer(x.fill_(0.5)).cpu()
    torch.testing.assert_close(values, reference(x.cpu()))


def test_third_derivatives_match_cpu_engine_and_copy_nothing_to_the_host(cuda_device):
    def compute_derivatives(layer):
        x = torch.linspace(-1, 1, 12, dtype=torch.float64, device=layer.weight.device).view(6, 2)
        derivative = layer(x.requires_grad_())
        for _ in range(2):
            (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        return derivative.detach(), *torch.autograd.grad(derivative.square().sum(), [x, layer.weight])

    layer, reference = make_layer_pair(qphn.reuploading(3, 2, layers=2), "ZIX", None, cuda_device)
    first = compute_derivatives(layer)
    torch.testing.assert_close(first, compute_derivatives(reference), check_device=False)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        second = compute_derivatives(layer)
    names = {event.name for event in profile.events()}
    assert "run_stage" in names and not any("DtoH" in name for name in names)
    torch.testing.assert_close(second, first, rtol=0, atol=0)


def test_fit_on_the_gpu_matches_fit_on_the_cpu(cuda_device):
    on_gpu, on_cpu = make_model().to(cuda_device), make_model()
    for model in (on_gpu, on_cpu):
        qphn.fit(model, *make_data(), epochs=5, batch_size=32, validation=make_data(), patience=9, seed=0)
    torch.testing.assert_close(list(on_gpu.parameters()), list(on_cpu.parameters()), check_device=False)
    assert not torch.equal(on_cpu.quantum.weight, make_model().quantum.weight)


def test_fit_with_dropout_resumes_exactly_and_restores_the_cuda_generator(cuda_device, tmp_path):
    uninterrupted, interrupted, resumed = (make_model(dropout=0.3).to(cuda_device) for _ in range(3))
    options, generator_state = {"batch_size": 16, "seed": 1}, torch.cuda.get_rng_state()
    qphn.fit(uninterrupted, *make_data(), epochs=6, **options)
    assert torch.equal(torch.cuda.get_rng_state(), generator_state)
    torch.cuda.manual_seed(123)
    qphn.fit(interrupted, *make_data(), epochs=3, checkpoint=tmp_path / "run.checkpoint", **options)
    qphn.fit(resumed, *make_data(), epochs=6, checkpoint=tmp_path / "run.checkpoint", **options)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_save_and_deepcopy_keep_the_predictions(cuda_device, tmp_path):
    model = qphn.PHN(qphn.QuantumLayer(qphn.reuploading(3)), qphn.mlp(3, 8, 1)).to(cuda_device)
    x = torch.rand(5, 3, device=cuda_device)
    expected = model(x)
    qphn.save(model, tmp_path / "model.qphn")
    torch.testing.assert_close(qphn.load(tmp_path / "model.qphn")(x.cpu()), expected.cpu())
    torch.testing.assert_close(copy.deepcopy(model)(x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shots", [None, 200])
def test_with_backend_under_noise_gives_the_values_of_the_cpu(cuda_device, shots):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), "cx")
    results, x = [], torch.rand(4, 3)
    for layer in make_layer_pair(qphn.reuploading(3), "ZZX", None, cuda_device):
        noisy_layer = qphn.with_backend(layer, qphn.Simulator(shots, noise, seed=0))
        results.append(compute_values_and_gradients(noisy_layer, x))
    assert all(result.is_cuda for result in results[0])
    torch.testing.assert_close(*results, check_device=False)


def test_error_bars_and_spectrum_match_those_of_the_cpu(cuda_device):
    model, reference, x = make_model().to(cuda_device), make_model(), make_data()[0][:4]
    errors = qphn.standard_error(model, torch.from_numpy(x).to(cuda_device), shots=100)
    torch.testing.assert_close(errors, qphn.standard_error(reference, x, shots=100).to(cuda_device))
    assert qphn.shots_for(model, x, 0.01) == qphn.shots_for(reference, x, 0.01)
    np.testing.assert_allclose(
        *(qphn.spectrum(m.quantum).coefficients for m in (model, reference)), atol=1e-12
    )


def test_distributed_data_parallel_gives_the_same_gradients(cuda_device, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    model, reference, x = make_model().to(cuda_device), make_model(), torch.from_numpy(make_data()[0])
    torch.distributed.init_process_group("nccl", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        parallel = nn.parallel.DistributedDataParallel(model, [cuda_device])
        for _ in range(2):
            parallel(x.to(cuda_device)).square().mean().backward()
            reference(x).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    gradients = ([parameter.grad for parameter in m.parameters()] for m in (model, reference))
    torch.testing.assert_close(*gradients, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_layer_rounds_only_its_results(cuda_device, dtype):
    layer = qphn.QuantumLayer(qphn.reuploading(4, layers=3)).to(cuda_device, dtype)
    x = torch.rand(9, 4).to(dtype)
    expected = compute_values_and_gradients(copy.deepcopy(layer).cpu().double(), x)
    actual = compute_values_and_gradients(layer, x)
    assert all(result.dtype is dtype for result in actual)
    torch.testing.assert_close(actual, expected, rtol=0, atol=5e-3, check_device=False, check_dtype=False)


def test_cheaper_tensor_network_runs_on_the_cpu(cuda_device):
    layer = qphn.QuantumLayer(*make_chain(40), dtype=torch.float64).to(cuda_device)
    x = torch.rand(3, 40, dtype=torch.float64, device=cuda_device)
    torch.testing.assert_close(layer(x)[:, 0], x.cos().prod(1))
    assert get_engine_name(layer) == "ExactExpectations"


def test_probabilities_run_on_the_cpu(cuda_device):
    layer, reference = make_layer_pair(qphn.reuploading(3), qphn.Probabilities(), None, cuda_device)
    assert_matches_reference(layer, reference, 3)


def test_layer_without_triton_runs_on_the_cpu(cuda_device, monkeypatch):
    monkeypatch.setattr(selection, "supports_triton", lambda _: False)
    layer, reference = make_layer_pair(*CIRCUITS["plain angles"](), None, cuda_device)
    assert_matches_reference(layer, reference, 3)
    assert get_engine_name(layer) == "ExactExpectations"


def test_peak_memory_stays_within_the_available_memory(cuda_device, monkeypatch):
    layer, _ = make_layer_pair(*CIRCUITS["several stages"](), None, cuda_device, torch.float32)
    x, limit = torch.rand(4000, 14), 200 << 20  # the states alone take 500 MiB
    expected = compute_values_and_gradients(layer, x)
    monkeypatch.setattr(memory, "get_available_bytes", lambda _: limit)
    torch.cuda.reset_peak_memory_stats()
    baseline = torch.cuda.memory_allocated()
    torch.testing.assert_close(compute_values_and_gradients(layer, x), expected)
    assert torch.cuda.max_memory_allocated() - baseline < limit


def test_state_beyond_the_memory_is_refused_with_its_qubit_count(cuda_device):
    layer = qphn.QuantumLayer(*make_chain(35), backend=KernelBackend(cuda_device), dtype=torch.float64)
    with pytest.raises(ValueError, match=r"entangles 35 qubits.*GiB are free on cuda"):
        layer(torch.zeros(1, 35, device=cuda_device))


def test_31_qubits_match_closed_form(cuda_device):
    if memory.get_available_bytes(cuda_device) < 40 << 30:
        pytest.skip("needs 40 GiB of GPU memory")
    layer = qphn.QuantumLayer(*make_chain(31), backend=KernelBackend(cuda_device))
    x = (0.5 * torch.rand(1, 31, device=cuda_device)).requires_grad_()
    actual, expected = layer(x).sum(), x.cos().prod()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))
    torch.cuda.empty_cache()
