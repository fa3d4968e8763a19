"""The behaviour of numba's undocumented interfaces that the kernels rely on."""

import numba
import numpy as np
import pytest

from qphn._compat.numba_internals import enable_disk_cache, jit_without_runtime, wrap_compilation


def divide_values(numerator, denominator):
    return numerator / denominator


def test_jit_without_runtime_rejects_allocation():
    with pytest.raises(numba.NumbaError, match="NRT"):
        jit_without_runtime(is_internal=False)(lambda: np.empty(3)[0])()


def test_wrap_compilation_runs_once_for_each_signature():
    dispatcher, signatures = jit_without_runtime(is_internal=False)(divide_values), []
    wrap_compilation(dispatcher, lambda method: lambda types: signatures.append(types) or method(types))
    assert [dispatcher(1.0, 0.0), dispatcher(1.0, 2.0)] == [np.inf, 0.5]
    assert signatures == [(numba.float64, numba.float64)]


def test_enable_disk_cache_uses_qualified_name_as_key(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    hit_counts = []
    for name in ("first", "first", "second"):
        monkeypatch.setattr(divide_values, "__qualname__", name)
        dispatcher = jit_without_runtime(is_internal=False)(divide_values)
        enable_disk_cache(dispatcher)
        dispatcher(1.0, 2.0)
        hit_counts.append(dispatcher.stats.cache_hits.total())
    assert hit_counts == [0, 1, 0]
