import subprocess
import sys

import pytest


def run_main(setup, *arguments):
    code = f"{setup}\nfrom qphn.cli import main\nmain()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_main_exits_cleanly_after_importing_nanobind_extension():
    pytest.importorskip("triton")
    process = run_main("import triton", "--help")
    assert (process.returncode, process.stderr) == (0, "")


def test_help_imports_no_numerical_library():
    setup = "import atexit, sys\natexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    module_names = set(run_main(setup, "--help").stderr.split())
    assert "qphn.cli.fit" in module_names
    assert not module_names & {"numpy", "pandas", "torch", "qiskit", "matplotlib"}


def test_main_reports_input_error_in_one_line():
    process = run_main("", "predict", "model.qphn")
    assert process.returncode == 1
    assert process.stderr == "qphn: give either a FILE of features or a horizon such as --ahead 2y\n"
