"""The README, the manual and the notebooks run as they are written."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "hardware_jobs" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def find_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if find_python_blocks(page)], ids=get_relative_path)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(
        compile("\n".join(find_python_blocks(page)), get_relative_path(page), "exec"), {"__name__": "manual"}
    )
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_relative_links_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=get_relative_path)
def test_notebook_has_stored_outputs_and_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    )
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()


def test_api_reference_is_current():
    script = runpy.run_path(ROOT / "docs" / "build_api.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["build_page"](), (
        "run python docs/build_api.py"
    )
