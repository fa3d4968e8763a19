"""The kernels under threads, ``fork``, distributed training and Ctrl-C."""

import multiprocessing
import signal
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import distributed

import qphn
from tests.reference import build_layer

requires_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


@pytest.fixture(autouse=True)
def use_two_threads():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture(params=[(8, 400), (17, 1)], ids=["rows", "tiles of one row"])
def run_step(request):
    num_qubits, row_count = request.param
    layer, x = build_layer(qphn.reuploading(num_qubits, layers=4)), torch.rand(row_count, num_qubits).double()

    def compute_step(_=None):
        values = layer(x)
        return values.tolist(), torch.autograd.grad(values.square().sum(), layer.weight)[0].tolist()

    return compute_step


def run_in_forked_processes(count, run_worker):
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    children = [
        context.Process(target=lambda k=k: queue.put(run_worker(k)), daemon=True) for k in range(count)
    ]
    for child in children:
        child.start()
    return [queue.get(timeout=120) for _ in children]


def test_step_is_independent_of_thread_count(run_step):
    parallel = run_step()
    torch.set_num_threads(1)
    assert run_step() == parallel


def test_step_is_safe_from_several_python_threads(run_step):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_step, range(12))) == [run_step()] * 12


@requires_fork
def test_step_runs_after_fork(run_step):
    expected = run_step()
    assert run_in_forked_processes(1, run_step) == [expected]


@requires_fork
def test_distributed_data_parallel_averages_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    )
    model = qphn.PHN(qphn.QuantumLayer(qphn.reuploading(3)), qphn.mlp(3, [4], 1)).double()
    x = torch.rand(2, 8, 3).double()
    expected = torch.autograd.grad(model(x).square().mean(), model.quantum.weight)[0].tolist()

    def run_worker(rank):
        torch.set_num_threads(1)
        distributed.init_process_group(
            "gloo", init_method=(tmp_path / "store").as_uri(), rank=rank, world_size=2
        )
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        wrapped(x[rank]).square().mean().backward()
        distributed.barrier()
        return model.quantum.weight.grad.tolist()

    assert run_in_forked_processes(2, run_worker) == [pytest.approx(expected, abs=1e-12)] * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
@pytest.mark.parametrize("num_qubits", [14, 20], ids=["one kernel call", "stages"])
def test_keyboard_interrupt_cancels_forward_pass(run_step, num_qubits):
    layer, expected = build_layer(qphn.reuploading(num_qubits, layers=20)), run_step()
    x = torch.rand(100_000, num_qubits).double()
    layer(x[:1])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            layer(x)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert run_step() == expected


def test_backward_memory_excludes_states_of_all_rows():
    layer, x = build_layer(qphn.reuploading(10)), torch.rand(20_000, 10).double()  # their states are 330 MB
    layer(x[:1])
    tracemalloc.start()
    layer(x).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    expected, layer.weight.grad = layer.weight.grad, None
    for rows in x.split(1000):  # few enough to be kept on a tape
        layer(rows).sum().backward()
    torch.testing.assert_close(layer.weight.grad, expected)
