"""The code generation that does not show in this processor's results."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np

from qphn.simulation.cpu.simd import VECTOR_BYTES, extract_lane, view_reals

# Without "avx2" among the features, 64-byte vectors use only instructions that every processor has.
WIDE_VECTOR_SCRIPT = """
from unittest import mock
import numba
with mock.patch("llvmlite.binding.get_host_cpu_features", return_value={"avx512f": True}):
    from qphn.simulation.cpu.simd import VECTOR_BYTES
import qphn
from tests.reference import assert_matches_statevector, build_layer

assert VECTOR_BYTES == 64
layer = build_layer(qphn.reuploading(5, 2, layers=3), ["XYZIZ", "ZIIIZ", "IIYII"])
for row_count in (1, 11):  # amplitudes as lanes, and rows
    assert_matches_statevector(layer, rows=row_count, checked=1)
"""


def test_64_byte_vectors_with_portable_permutation_match_statevector(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-c", WIDE_VECTOR_SCRIPT], Path(__file__).parents[3]
    process = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_view_reals_aligns_the_stack_of_its_caller():
    read_first_lane = numba.njit(lambda buffer: extract_lane(view_reals(buffer, 0)[0], 0))
    assert read_first_lane(np.ones(32)) == 1
    assert f"alignstack={VECTOR_BYTES}" in read_first_lane.inspect_llvm(read_first_lane.signatures[0])
