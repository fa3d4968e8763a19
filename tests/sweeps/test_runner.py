import os
import signal
import socket
import uuid
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import qphn
from tests.stored import VERSION_1_DIRECTORY


def draw_numbers(size, seed):
    """Use both global generators, and a sum that depends on how it is split over threads."""
    return {
        "torch": torch.rand(size).sum(),
        "numpy": np.random.rand(),  # noqa: NPY002
        "threads": torch.get_num_threads(),
        "dtype": str(torch.get_default_dtype()),
        "curve": np.arange(3) * seed,
    }


def log_call(directory, a, seed):
    """Create a file for each call; fail or send SIGINT if a marker file exists for ``a``."""
    (directory / f"{uuid.uuid4()}.call").touch()
    if (directory / f"fail-{a}").exists():
        raise RuntimeError("out of\nmemory")
    if (directory / f"stop-{a}").exists():
        model, x = torch.nn.Linear(1, 1), np.ones(3)
        qphn.fit(model, x, x, 5, callbacks=[lambda *_: signal.raise_signal(signal.SIGINT)])
    return {"value": 10 * a + seed}


def crash_worker(a, seed):
    return os._exit(1) if a == 1 else {"value": a}


@pytest.fixture
def run_sweep(tmp_path):
    def run_and_count(values, seeds=1):
        """Return the results, and the number of runs that were executed."""
        for call in tmp_path.glob("*.call"):
            call.unlink()
        options = {"seeds": seeds, "jobs": 1, "store": tmp_path / "store"}
        result = qphn.sweep(partial(log_call, tmp_path), {"a": values}, **options)
        return result, len(list(tmp_path.glob("*.call")))

    return run_and_count


def test_sweep_table_follows_grid_order(tmp_path):
    def compute_product(a, b, seed):
        return {"value": a * b + seed, "curve": [a, b]}

    result = qphn.sweep(compute_product, {"a": [1, 2], "b": {"ten": 10}}, seeds=[5, 3], jobs=1)
    result.to_csv(tmp_path / "runs.csv")
    assert (tmp_path / "runs.csv").read_text() == (
        "a,b,seed,value\n1,ten,5,15\n1,ten,3,13\n2,ten,5,25\n2,ten,3,23\n"
    )
    assert result.runs["curve"][2].tolist() == [2, 10]
    assert result.failures.empty


def test_sweep_results_are_independent_of_jobs():
    torch.set_default_dtype(torch.float64)
    try:
        local, parallel = (
            qphn.sweep(draw_numbers, {"size": [5, 200_000]}, seeds=2, jobs=n).table for n in (1, 2)
        )
    finally:
        torch.set_default_dtype(torch.float32)
    pd.testing.assert_frame_equal(local, parallel, check_exact=True)
    assert set(local["threads"]) == {1}
    assert set(parallel["dtype"]) == {"torch.float64"}
    assert local["numpy"][1] == np.random.RandomState(1).rand()


def test_sweep_isolates_worker_crash():
    with pytest.warns(RuntimeWarning, match="1 of 3 runs failed.*worker died"):
        result = qphn.sweep(crash_worker, {"a": [1, 2, 3]}, seeds=1, jobs=2)
    assert result.table["value"].tolist() == [2, 3]


@pytest.mark.parametrize("threads", [1, 3])
def test_sweep_on_dask_matches_local_results(threads):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=threads, **options) as cluster:
        parallel = qphn.sweep(draw_numbers, {"size": [5, 200_000]}, seeds=3, dask=cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count == 6
    local = qphn.sweep(draw_numbers, {"size": [5, 200_000]}, seeds=3, jobs=1)
    pd.testing.assert_frame_equal(local.table, parallel.table, check_exact=True)


def test_sweep_reports_unreachable_scheduler(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("qphn.sweeps.workers.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="no Dask scheduler answers"):
            qphn.sweep(draw_numbers, {"size": [1]}, dask=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")


def test_sweep_preserves_caller_state():
    def modify_model(model, seed):
        model.bias.data += 1
        return {"bias": model.bias.item(), "draw": torch.rand(())}

    model = torch.nn.Linear(1, 1)
    before = model.bias.item(), torch.get_rng_state().tolist(), torch.get_num_threads()
    table = qphn.sweep(partial(modify_model, model), {}, seeds=2, jobs=1).table
    assert table["bias"].tolist() == pytest.approx([before[0] + 1] * 2)
    assert before == (model.bias.item(), torch.get_rng_state().tolist(), torch.get_num_threads())


def test_sweep_executes_only_new_and_damaged_runs(run_sweep, tmp_path):
    first, call_count = run_sweep([1, 2])
    assert call_count == 2
    again, call_count = run_sweep([1, 2])
    assert call_count == 0
    pd.testing.assert_frame_equal(first.table, again.table)
    assert run_sweep([1, 2, 3], seeds=2)[1] == 4
    next((tmp_path / "store").glob("*.run")).write_bytes(b"half a file")
    result, call_count = run_sweep([1, 2, 3], seeds=2)
    assert (result.table["value"].tolist(), call_count) == ([10, 11, 20, 21, 30, 31], 1)


def test_sweep_reports_and_retries_failure(run_sweep, tmp_path):
    (tmp_path / "fail-2").touch()
    with pytest.warns(RuntimeWarning, match=r"1 of 3 runs failed; the first \(a=2, seed=0\): RuntimeError"):
        result, _ = run_sweep([1, 2, 3])
    assert result.table["a"].tolist() == [1, 3]
    assert result.failures["error"].tolist() == ["RuntimeError: out of memory"]
    with pytest.raises(ValueError, match="1 of 1 runs failed"):
        run_sweep([2])
    (tmp_path / "fail-2").unlink()
    assert run_sweep([1, 2, 3])[1] == 1


def test_sweep_stores_no_interrupted_run(run_sweep, tmp_path):
    (tmp_path / "stop-2").touch()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            run_sweep([1, 2, 3])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(list((tmp_path / "store").iterdir())) == 1
    (tmp_path / "stop-2").unlink()
    assert run_sweep([1, 2, 3])[1] == 2


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"size": []}, {}, "at least one value"),
        ({"size": 3}, {}, "must be a list"),
        ({"seed": [1]}, {}, "pass seeds="),
        ({"size": [1]}, {"seeds": 0}, "seeds must be"),
        ({"size": [1]}, {"seeds": [1, 1]}, "seeds must be"),
        ({"size": [1]}, {"seeds": 10**12}, "the limit is"),
        ({"size": [1]}, {"jobs": 0}, "jobs must be"),
        ({"size": [1]}, {"jobs": 2, "dask": "somewhere"}, "left out with Dask"),
    ],
)
def test_sweep_rejects_invalid_arguments(grid, options, message):
    with pytest.raises(ValueError, match=message):
        qphn.sweep(draw_numbers, grid, **options)


@pytest.mark.parametrize("result", [1.0, {"model": torch.nn.ReLU()}])
def test_sweep_rejects_unstorable_result(result):
    with pytest.raises(ValueError, match=r"TypeError: .* must"):
        qphn.sweep(lambda seed: result, {}, seeds=1)


def test_sweep_reads_version_1_run(tmp_path):
    # A key covers qphn's source, so the released file is copied to the key of this sweep.
    def run_stored_sweep():
        return qphn.sweep(lambda a, seed: {"value": 0}, {"a": [2]}, seeds=[3], store=tmp_path).runs.iloc[0]

    assert run_stored_sweep()["value"] == 0
    next((VERSION_1_DIRECTORY / "sweep_store").iterdir()).copy(next(tmp_path.iterdir()))
    run = run_stored_sweep()
    assert (run["value"], run["mean"], run["name"], run["curve"].tolist()) == (23, 0.25, "first", [0, 2, 4])
