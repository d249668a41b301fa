import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "forecast.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_the_notebook_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert {(len(cell.outputs), cell.execution_count) for cell in code_cells(notebook)} == {(0, None)}


@pytest.mark.slow
def test_the_notebook_goes_from_a_frame_to_a_gated_model_plots_and_an_explanation(tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = NotebookClient(nbformat.read(NOTEBOOK, as_version=4), timeout=600).execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)

    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    # MLflow imports tqdm, which asks for ipywidgets.
    warnings = re.findall(r"\w+Warning", "".join(output.get("text", "") for output in outputs))
    assert set(warnings) <= {"TqdmWarning"}
    shown = [output.data for output in outputs if "data" in output]
    text = "\n".join(one["text/plain"] for one in shown)
    assert "Version 1 is production now. It passed the gate." in text
    assert "Juneteenth" in text
    assert sum("image/png" in one for one in shown) == 4
