"""A sweep never returns the stored result of code that has since been edited."""

import importlib
import sys

import pytest

import qphn

# Each defines run(seed), which reaches VALUE in the module user_package.leaf by another route.
RUN_SOURCES = {
    "module": "import user_middle\ndef run(seed): return {'value': user_middle.get_value()}",
    "package": "import user_package.leaf\ndef run(seed): return {'value': user_package.leaf.VALUE}",
    "body": "def run(seed):\n import user_middle\n return {'value': user_middle.get_value()}",
    "body_from": "def run(seed):\n from user_package import leaf\n return {'value': leaf.VALUE}",
    "relative": "from user_package import get_value\ndef run(seed): return {'value': get_value()}",
    "lazy": "lazy import user_middle\ndef run(seed): return {'value': user_middle.get_value()}",
    "lazy_from": "lazy from user_middle import get_value\ndef run(seed): return {'value': get_value()}",
    "import_module": (
        "from importlib import import_module\n"
        "def run(seed): return {'value': import_module('user_middle').get_value()}"
    ),
}


@pytest.fixture
def run_sweep(tmp_path, monkeypatch):
    """Return a function that writes VALUE, imports the modules anew, and returns a stored sweep's results."""
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "user_package").mkdir()
    (package / "__init__.py").write_text("def get_value():\n from .leaf import VALUE\n return VALUE")
    (tmp_path / "user_middle.py").write_text(
        "import threading\nlazy from user_package import leaf\nLOCK = threading.Lock()\n"
        "def get_value():\n with LOCK: return leaf.VALUE"
    )

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("user_")]:
            del sys.modules[name]

    def run_with_value(source, value, *, reload=True, jobs=1):
        (package / "leaf.py").write_text(f"VALUE = {value}")
        if reload:
            unload_modules()
        importlib.invalidate_caches()
        exec(source, namespace := {"__name__": "__main__"})
        table = qphn.sweep(namespace["run"], {}, seeds=4, jobs=jobs, store=tmp_path / "store").table
        return set(table["value"]), len(list((tmp_path / "store").iterdir())) // 4

    yield run_with_value
    unload_modules()


@pytest.mark.parametrize("source", RUN_SOURCES.values(), ids=RUN_SOURCES)
def test_sweep_repeats_runs_only_after_edit(run_sweep, source):
    assert run_sweep(source, 1) == ({1}, 1)
    assert run_sweep(source, 1, reload=False) == run_sweep(source, 1) == ({1}, 1)
    assert run_sweep(source, 20) == ({20}, 2)


def test_sweep_keeps_result_of_loaded_code_apart_from_edited_file(run_sweep):
    run_sweep(RUN_SOURCES["module"], 1)
    assert run_sweep(RUN_SOURCES["module"], 20, reload=False)[0] == {1}
    assert run_sweep(RUN_SOURCES["module"], 20)[0] == {20}


def test_sweep_workers_reload_edited_module(run_sweep, tmp_path):
    # A worker that an earlier test started does not have tmp_path in sys.path.
    source = RUN_SOURCES["body"].replace(":\n", f":\n import sys; sys.path.append({str(tmp_path)!r})\n", 1)
    assert run_sweep(source, 1, jobs=2)[0] == {1}
    assert run_sweep(source, 20, jobs=2)[0] == {20}
