"""The report's plots of one simulation, as an object that a notebook shows."""

from dataclasses import dataclass
from pathlib import Path

from harness.dataset.store import Dataset
from harness.rendering.markup import render_charts_svg, render_template
from harness.rendering.simulation import SimulationViewBuilder
from harness.rendering.theme import LIGHT
from specs.atomic_write import write_atomically
from specs.errors import UsageError


@dataclass(frozen=True, repr=False)
class Figure:
    title: str
    caption: str
    svg: str

    def __repr__(self) -> str:
        return f"<Figure {self.title}>"

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        return str(render_template("figure.html", figure=self))

    def save_svg(self, path: Path | str) -> None:
        """Write the plots to the file ``path``."""
        write_atomically(Path(path), self.svg.encode())


def create_figure(dataset: Path, run_id: str, record_id: str, requirement: str) -> Figure:
    """Plot a record under a requirement of a run. Raises UsageError if either is unreadable."""
    run = Dataset.open(dataset).run(run_id)
    assert run is not None
    if requirement not in run.state.standings:
        raise UsageError(run.corruption or f"Run {run_id} has no requirement {requirement!r}.")
    view = SimulationViewBuilder(run).build_view(record_id, requirement)
    svg = str(render_charts_svg(view.default_charts, LIGHT))
    return Figure(
        f"{requirement}: {view.heading}", "Violated. " * view.violated + view.sentence, svg
    )
