"""The key of the kernels' disk cache."""

import shutil
from pathlib import Path

import pytest

import qphn
from qphn.simulation.cpu import statevector
from qphn.simulation.cpu.jit import compute_source_digest


@pytest.mark.parametrize(
    ("edited_module", "changes_key"),
    [
        ("simulation/cpu/statevector.py", True),
        ("simulation/cpu/simd.py", True),
        ("simulation/planning/program.py", True),
        ("_compat/numba_internals.py", True),
        ("simulation/cpu/pauli_transfer.py", False),
    ],
)
def test_compute_source_digest_covers_imported_modules(tmp_path, edited_module, changes_key):
    package = shutil.copytree(
        Path(qphn.__file__).parent, tmp_path / "qphn", ignore=shutil.ignore_patterns("__pycache__")
    )
    with (package / edited_module).open("a") as file:
        file.write("# edited\n")
    digest = compute_source_digest(package / "simulation/cpu/statevector.py", tmp_path)
    assert (not statevector.run_forward.py_func.__qualname__.endswith(digest)) == changes_key
