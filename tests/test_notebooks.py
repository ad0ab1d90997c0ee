"""The notebooks run on today's code, and are saved with their pictures."""

import nbclient
import nbformat
import pytest
from conftest import ROOT, from_hub


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["hpt", "ump_mg"])
def test_a_notebook_runs_and_draws_what_is_saved(name):
    from_hub("tiny")
    path = ROOT / "notebooks" / f"{name}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    saved = pictures(notebook)
    assert saved >= 3 and path.stat().st_size < 500_000

    nbclient.execute(notebook, cwd=path.parent)
    assert pictures(notebook) == saved
