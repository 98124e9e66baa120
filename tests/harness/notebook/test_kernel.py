"""The example notebook and an interrupted search, on a real kernel."""

from pathlib import Path

import nbformat
from jupyter_client.manager import start_new_kernel
from lxml import html
from nbclient import NotebookClient

from harness import Dataset

NOTEBOOK = Path(__file__).parents[3] / "docs/notebooks/cooler.ipynb"
ENDLESS_SEARCH = """
from fmus.function import function_model
from harness import Problem, falsify
model = function_model(lambda time, u, p: {"y": u["u"]}, inputs=["u"], outputs=["y"])
problem = Problem.of(
    model, stop_time=1, sample_interval=0.1, inputs={"u": {"range": [0, 1], "segments": 2}},
    requirements={"low": "always (y < 0.1)", "lax": "always (y < 2)"},
)
result = falsify(problem, method="random", budget=10**6, dataset="data")
print(result.ending, result.falsified, result.run, result.plot_requirement("low"))
"""


def test_example_notebook_runs(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=600).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    problem, result, verdicts, figure, undershoots, records = (o[-1].data for o in outputs)
    assert "integral(P_comp)" in problem["text/html"]
    assert outputs[1][0].data["text/plain"].startswith("12 simulations in ")
    assert len(result["text/plain"]) < 120
    for table in (result, verdicts):
        assert len(html.fromstring(table["text/html"]).xpath("//tr[td]")) == 12
    assert "T_cool" in figure["image/svg+xml"]
    assert undershoots["text/plain"].startswith("{0.05: ")
    assert "energy" in records["text/html"]
    assert [path.name for path in tmp_path.iterdir()] == ["temporary"]
    assert not list(temporary_directory.rglob("*.h5"))


def test_interrupted_search_shows_progress_and_returns_its_result():
    manager, client = start_new_kernel()
    captions, printed_texts = [], []

    def handle_output(message):
        content = message["content"]
        if message["msg_type"] == "stream" and content["name"] == "stdout":
            printed_texts.append(content["text"])
        elif message["msg_type"] == "update_display_data":
            has_violation = ">falsified<" in content["data"].get("text/html", "")
            if has_violation and not captions:
                manager.interrupt_kernel()
            if has_violation or captions:
                captions.append(content["data"]["text/plain"])

    try:
        reply = client.execute_interactive(ENDLESS_SEARCH, output_hook=handle_output, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "of 1000000 simulations" in captions[0]
    assert captions[-1].endswith(": interrupted.")
    run = Dataset.open("data").run()
    assert "".join(printed_texts).startswith(f"interrupted ['low'] {run.id} <Figure low: ")
    assert run.state.finished.ending == "interrupted"
