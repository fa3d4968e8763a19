import base64
import json
import tracemalloc
import zlib

import numpy as np
import pytest
import torch
from qiskit_ibm_runtime.decoders.executor.decoder import ExecutorResultDecoder
from qiskit_ibm_runtime.decoders.executor_estimator.decoder import ClientSideEstimatorDecoder

import qphn
from qphn.ibm import decoding


@pytest.mark.parametrize(("resilience", "chunk_size"), [(0, 1 << 21), (0, 77), (1, 1000), (2, 1 << 21)])
def test_decode_job_matches_estimator_decoder(tmp_path, monkeypatch, resilience, chunk_size):
    """Without its version mark a result has the Estimator's readout correction, as those of version 1 do."""
    backend = qphn.Runtime("fake_manila", 250, resilience=resilience, copies=2, seed=0, journal=tmp_path)
    qphn.QuantumLayer(qphn.reuploading(2), ["IZ", "ZZ", "XI"], backend=backend)(torch.rand(7, 2))
    (path,) = (tmp_path / "raw").iterdir()
    content = json.loads(path.read_text())
    del content["passthrough_data"]["qphn_version"]
    monkeypatch.setattr(decoding, "_CHUNK_SIZE", chunk_size)
    job = decoding.decode_job(raw_result := json.dumps(content), np.eye(3))
    expected = ClientSideEstimatorDecoder.decode(ExecutorResultDecoder.decode(raw_result))[0].data
    assert job.values.reshape(4, 6) == pytest.approx(expected.evs.T, abs=1e-6)
    if resilience == 0:
        errors = np.sqrt(job.covariance.diagonal(axis1=2, axis2=3))
        assert errors.reshape(4, 6) == pytest.approx(expected.ensemble_standard_error.T)


def test_decode_job_of_10_million_executions_on_156_qubits_stays_under_500_mb():
    """Version 1 measured the whole device. Here qubit 0 reads 1 in every other shot."""
    shape, label = [1, 100, 100_000, 156], "I" * 155 + "Z"
    compressor, block = zlib.compressobj(1), (b"\x01" + bytes(38)) * 50_000
    data = b"".join(compressor.compress(block) for _ in range(100)) + compressor.flush()
    task = {
        "mitigation": None,
        "trex_calibration": None,
        "program_item_index": 0,
        "observables": [[{label: 1}]],
    }
    task["param_basis_pairs"] = [[[row], label] for row in range(100)]
    item = {"results": {"_meas": {"data": base64.b64encode(data).decode(), "shape": shape}}}
    raw_result = json.dumps({"data": [item], "passthrough_data": {"qiskit_mitigation": [task]}})
    tracemalloc.start()
    job = decoding.decode_job(raw_result, np.ones((1, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6 and not job.values.any() and job.covariance == pytest.approx(1e-5)
