"""The report, and the charts that it shares with the window."""

import base64
import re
import shlex
from contextlib import closing
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
from lxml import etree, html

from harness import Dataset, falsify, mine, simplify
from harness.dataset.journal import Finished, RequirementResult
from harness.dataset.maintenance import pack
from harness.dataset.runs import RunWriter
from harness.rendering.charts import Band, Chart, Series
from harness.rendering.markup import render_charts_svg
from harness.rendering.simulation import SimulationViewBuilder
from harness.rendering.theme import DARK, LIGHT
from harness.views import overview
from harness.views.automaton import (
    CHARACTER_WIDTH,
    LINE_HEIGHT,
    build_component_views,
    lay_out_graph,
)
from harness.views.report import write_report
from specs.io.tables import read_stimulus
from specs.strategy import Proposal
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.formatting import ComponentText, EdgeText, ModeText
from surrogates.automaton.functions import Function, Row, build_constant_row

MARKUP = '<script>alert("&amp;")</script><img src=x>'


def build_saturating_automaton(name="full"):
    """Return an automaton whose level saturates at 2."""
    modes = (
        Mode(name="filling", flow=Function(rows={"level": Row(terms=((("flow",), 1.0),))})),
        Mode(name=name, flow=Function(rows={"level": build_constant_row(0)})),
    )
    guard = Function(rows={"guard": Row(terms=((("level",), 1.0), ((), -2.0)))})
    component = Component(
        name="tank",
        initial=Function(rows={"level": build_constant_row(0)}),
        modes=modes,
        edges=(Edge(source=0, target=1, guard=guard),),
    )
    return Automaton(inputs=("flow",), components=(component,), step=0.1, errors={"level": 0.25})


def run_flows(problem, *flows, automaton=None):
    """Simulate ``flows`` in order."""

    class ScriptedStrategy:
        def __init__(self, task, rng):
            self.flows, self.automaton = list(flows), automaton

        def ask(self, unresolved, count):
            point = np.broadcast_to(self.flows.pop(0), 4).astype(float)
            return [Proposal(point=point, predicted={"low": 1.0} if automaton else {})]

        def tell(self, observation):
            pass

    return falsify(problem, method=ScriptedStrategy, budget=len(flows), dataset="data")


def render_page(dataset="data"):
    write_report(Path(dataset), Path("report.html"))
    return html.parse("report.html").getroot()


def build_result_view(result, name="low"):
    return SimulationViewBuilder(Dataset.open("data").run()).build_view(result[name].record, name)


def test_report_gives_verdicts_explanations_and_the_input(tank):
    result = run_flows(tank({"low": "always (level < 3)", "lax": "always (level < 5)"}), 0.5, 1.0)
    page = render_page()
    rows = [[cell.text_content() for cell in row] for row in page.find(".//table")]
    assert rows[1:] == [
        ["low", "✗ falsified at 2", "-1", "-1", "always (level < 3)"],
        ["lax", "not falsified", "1", "1", "always (level < 5)"],
    ]
    for number, requirement_result in enumerate(result.requirements, 1):
        assert (
            requirement_result.explanation
            in page.get_element_by_id(f"requirement-{number}").text_content()
        )
    (link,) = page.xpath("//a[@download='counterexample.csv']/@href")
    Path("input.csv").write_bytes(base64.b64decode(link.partition(",")[2]))
    assert read_stimulus("input.csv").inputs["flow"].values.tolist() == [1.0]
    assert not page.xpath("//script | //link | //*[@src]")
    assert all(link.startswith(("#", "data:")) for link in page.xpath("//@href"))


def test_reported_replay_command_reproduces_the_violation(cli):
    cli("run", "chasing-cars", "--method", "corners", "--budget", 30, "--dataset", "data")
    assert cli("report", "data", "--output", "out/cars.html")[0] == 0
    page = html.parse("out/cars.html")
    section = page.xpath("//section[pre]")[0]
    assert cli(*shlex.split(section.find("pre").text)[1:])[0] == 0
    assert cli("check", "replay.csv", "--spec", section.find("p/code").text)[0] == 1


def test_packed_dataset_renders_the_same_page(tank):
    run_flows(tank(), 0.5, 1.0, automaton=build_saturating_automaton())
    pack([Dataset.open("data")], Path("packed.h5"))
    assert html.tostring(render_page()) == html.tostring(render_page("packed.h5"))


def test_failures_are_listed_and_markup_is_escaped(tank):
    def inject_fault(level, flow):
        if flow[0] < 0.2:
            raise RuntimeError(MARKUP)
        return level

    problem = tank({MARKUP: "always (level < 3)", "lax": "always (level < 5)"}, fault=inject_fault)
    run_flows(problem, 0.1, 1.0, automaton=build_saturating_automaton(MARKUP))
    page = render_page()
    assert not page.xpath("//script | //img")
    for id in ("requirement-1", "failures", "automaton"):
        assert MARKUP in page.get_element_by_id(id).text_content()
    assert "no clean pass" in page.get_element_by_id("requirement-2").text_content()


def test_corrupt_files_omit_only_their_plots(tank):
    result = run_flows(tank(), 1.0, automaton=build_saturating_automaton())
    result.automaton.write_bytes(b"gone")
    page = render_page()
    assert "corrupt automaton 1" in page.get_element_by_id("automaton").text_content()
    assert page.xpath("//details/svg")
    Path(f"data/simulations/{result['low'].record}.h5").write_bytes(b"gone")
    text = render_page().text_content()
    assert "corrupt record" in text
    assert result["low"].explanation in text


def read_verdicts(page):
    return [(row[0].text_content(), row[1].text_content()) for row in page.find(".//table")[1:]]


def test_report_after_simplify_shows_the_search_and_the_simplified_input(tank):
    problem = tank({"low": "always (level < 3)", "lax": "always (level < 5)"})
    run_flows(problem, 0.5, [0.91, 0.97, 0.83, 0.99])
    simplify(problem, "low", budget=10, dataset="data")
    page = render_page()
    assert read_verdicts(page)[:2] == [("low", "✗ falsified at 2"), ("lax", "not falsified")]
    assert read_verdicts(page)[2][0] == "low, simplified"
    assert "2 of 2 simulations" in page.text_content()
    assert len(set(page.xpath("//a[@download]/@href"))) == 2


def test_violation_found_only_by_simplify_is_counted_in_the_title(tank):
    problem = tank()
    run_flows(problem, 0.5)
    simplify(problem, "low", problem.space.decode_point(np.ones(4)), budget=3, dataset="data")
    page = render_page()
    assert "1 of 1 requirement falsified" in page.findtext(".//h1")
    assert "low: not falsified" in page.get_element_by_id("other-runs").text_content()


def test_report_after_mine_lists_the_search(tank):
    requirements = {"low": "always (level < limit)", "lax": "always (level < 5)"}
    problem = tank(requirements, definitions={"limit": 3})
    search = run_flows(problem, 0.2, 0.5, 1.0)
    mine(problem, "low", "limit", budget=2, method="random", dataset="data")
    text = render_page().text_content()
    assert all(part in text for part in (search.run, "3 simulations", "lax", "falsified at 3"))


def test_premise_that_fails_in_one_simulation_is_not_called_untested(tank):
    result = run_flows(tank({"low": "always (flow > 0.7 -> level < 5)"}), 0.5, 1.0)
    builder = SimulationViewBuilder(Dataset.open("data").run())
    sentence = builder.build_view(result.simulated[0].record, "low").sentence
    assert "premise flow > 0.7 does not hold in this trace" in sentence
    assert "never" not in sentence + render_page().get_element_by_id("requirement-1").text_content()


@pytest.mark.parametrize(
    ("requirement", "budget"), [("always (level < 5)", 0), ("always (flow > 2 -> level < 5)", 2)]
)
def test_untested_or_vacuous_requirement_is_not_shown_as_a_pass(tank, requirement, budget):
    result = falsify(tank({"low": requirement}), method="random", budget=budget, dataset="data")
    page = render_page()
    assert (
        result.get_inconclusive_reason(result["low"])
        in page.get_element_by_id("requirement-1").text_content()
    )
    assert read_verdicts(page) == [("low", "? inconclusive")]
    assert page.findtext(".//h1").endswith("0 of 1 requirement falsified, 1 inconclusive")


def test_record_that_lacks_a_variable_shows_its_signals(tank):
    result = run_flows(tank(), 1.0)
    started = Dataset.open("data").run().state.started
    with closing(RunWriter(Path("data"))) as writer:
        requirements = {"low": "always (level < 3 * depth)"}
        writer.write(started.model_copy(update={"requirements": requirements}))
        record = result["low"].record
        writer.write(
            RequirementResult(name="low", verdict="falsified", record=record, explanation="Why.")
        )
        writer.write(Finished(ending="all falsified"))
    section = render_page().get_element_by_id("requirement-1")
    assert all(part in section.text_content() for part in ("Why.", "lacks depth"))
    assert section.xpath("details/svg")


def test_report_keeps_the_verdict_for_any_corrupt_journal_line(tank):
    journal = Path("data/runs", run_flows(tank(), 0.5, 1.0).run, "journal.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    for index in range(len(lines)):
        journal.write_bytes(b"".join([*lines[:index], b"\0\n", *lines[index + 1 :]]))
        page = render_page()
        assert read_verdicts(page) == [("low", "✗ falsified at 2")]
        assert f"is corrupt in line {index + 1}." in page.text_content()


def test_dataset_without_a_run_is_rejected(cli):
    Path("data/simulations").mkdir(parents=True)
    status, output = cli("report", "data", "--output", "report.html")
    assert status == 2
    assert "no run to report on" in output


def test_signal_chart_includes_prediction_and_mode_bands(tank):
    view = build_result_view(run_flows(tank(), 1.0, automaton=build_saturating_automaton()))
    chart = view.signals["level"]
    assert [(s.label, s.get_value(4)) for s in chart.series] == [
        ("FMU", pytest.approx(4)),
        ("predicted", pytest.approx(2, abs=1e-3)),
    ]
    assert [band.label for band in chart.bands] == ["filling", "full"]
    intervals = np.concatenate([band.intervals for band in chart.bands])
    np.testing.assert_allclose(intervals, [[0, 2], [2, 4]], atol=0.11)
    comparison_charts = view.comparison_charts["level"]
    assert [s.get_value(4) for s in comparison_charts.series] == pytest.approx([4, 3, 2], abs=1e-3)
    np.testing.assert_allclose(comparison_charts.bands[-1].intervals, [[3, 4]], atol=0.11)
    history = overview.build_history_chart(Dataset.open("data").run().state, "low")
    points = {s.label: s.y.tolist() for s in history.series if s.label}
    assert points == {"FMU": [], "violated": [pytest.approx(-1)], "predicted": [1.0]}


def test_steps_of_an_input_are_drawn_as_steps(tank):
    (series,) = build_result_view(run_flows(tank(), [0, 1, 0.5, 0])).signals["flow"].series
    assert [series.get_value(time) for time in (0, 0.999, 1, 2.5, 4)] == [0, 0, 1, 0.5, 0]
    assert np.all((np.diff(series.x) == 0) | (np.diff(series.y) == 0))


def test_automaton_section_includes_guards_and_vector_fields(tank):
    run_flows(tank(), 1.0, automaton=build_saturating_automaton())
    section = render_page().get_element_by_id("automaton")
    graph = section.find(".//svg").text_content()
    assert all(text in graph for text in ("filling (start)", "der(level) = flow", "level >= 2"))
    assert "level 25.00%" in section.text_content()
    (view,) = build_component_views(build_saturating_automaton())
    arrows = view.fields[1].series[0]
    assert np.all(arrows.x[1::6] > arrows.x[::6])
    assert np.all(arrows.y[1::6] == arrows.y[::6])


@pytest.mark.parametrize("seed", range(20))
def test_decimation_keeps_the_extremes_of_every_column(seed):
    rng = np.random.default_rng(seed)
    x, y = np.sort(rng.random(5000) ** 3), rng.standard_cauchy(5000)
    view = tuple(np.sort(rng.random(2)))
    decimated_x, decimated_y = Series(colour="ink", x=x, y=y).decimate_view(view, 10)
    assert len(decimated_x) <= 24
    edges = np.linspace(*view, 11)
    for left, right in pairwise(edges):
        decimated, original = (
            decimated_y[(left <= decimated_x) & (decimated_x < right)],
            y[(left <= x) & (x < right)],
        )
        assert (
            sorted(decimated)[:1] + sorted(decimated)[-1:]
            == sorted(original)[:1] + sorted(original)[-1:]
        )


def test_band_decimation_merges_intervals_and_widens_instants():
    dense = np.linspace(0, 5, 200_000).reshape(-1, 2)
    band = Band(label="", colour="ink", intervals=np.vstack([dense, [[8, 8], [20, 30]]]))
    np.testing.assert_allclose(
        band.decimate_view((0, 10), 100), [[-0.05, 5.05], [7.95, 8.05]], atol=1e-3
    )


@pytest.mark.parametrize(
    "y",
    [
        [],
        [np.nan] * 3,
        [0, 0, 0],
        [7e75] * 3,
        [1, np.inf, -np.inf],
        [1e308, -1e308, 1],
        [1e-320, 0, 0],
        [1e9, 1e9 + 1e-7, 1e9],
    ],
)
def test_extreme_values_render_valid_svg(y):
    series = Series(colour="ink", x=np.arange(len(y), dtype=float), y=np.array(y, float))
    chart = Chart(title="a\x00<b>", x_label="t", x_range=(0, 2), series=(series,))
    svg = render_charts_svg([chart], LIGHT)
    etree.fromstring(svg)
    assert not re.search("nan|inf", svg)
    labels = [label for _, label in chart.compute_y_ticks(100)]
    assert len(set(labels)) == len(labels) >= 2


@pytest.mark.parametrize("seed", range(20))
def test_labels_in_a_graph_never_overlap(seed):
    rng = np.random.default_rng(seed)
    edges = [
        EdgeText(*rng.integers(5, size=2).tolist(), "x" * rng.integers(1, 200), [])
        for _ in range(12)
    ]
    graph = lay_out_graph(ComponentText("c", [ModeText("m", ["der(x) = 1"])] * 5, edges))
    labels = []
    for arrow in graph.arrows:
        width, height = CHARACTER_WIDTH * max(map(len, arrow.lines)), LINE_HEIGHT * len(arrow.lines)
        y = arrow.level + np.sign(arrow.level - arrow.base) * height / 2
        labels.append(np.array([[(arrow.start + arrow.end) / 2, y], [width, height]]))
        assert graph.top <= y - height / 2 < y + height / 2 <= graph.bottom
    for a, b in combinations(labels, 2):
        assert np.any(np.abs(a[0] - b[0]) >= (a[1] + b[1]) / 2)


@pytest.mark.parametrize("theme", [LIGHT, DARK])
def test_colours_meet_wcag_contrast_ratios(theme):
    def compute_luminance(colour):
        parts = np.array(list(bytes.fromhex(colour[1:]))) / 255
        linear = np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for role in theme.keys() - {"page", "paper", "grid"}:
        darker, lighter = sorted(
            [compute_luminance(theme[role]), compute_luminance(theme["paper"])]
        )
        is_text = role in ("ink", "muted", "violation", "measured")
        assert lighter / darker >= (4.5 if is_text else 3), role


@pytest.mark.parametrize("seed", range(20))
def test_short_chart_has_at_least_two_y_ticks(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=2) * 10.0 ** rng.integers(-9, 9)
    chart = Chart(
        title="", x_label="", x_range=(0, 1), series=(Series(colour="ink", x=np.arange(2.0), y=y),)
    )
    values = [float(label) for _, label in chart.compute_y_ticks(30)]
    assert 2 <= len(values) <= 4
    assert all(chart.y_range[0] <= value <= chart.y_range[1] for value in values)
