"""Single simulations, data frames, figures and reprs."""

import gc
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from lxml import etree, html

from harness import Dataset, falsify, mine, simulate_inputs
from specs.errors import UsageError
from specs.trace import Trace

MARKUP = "<script>$a$</script>"


def test_inputs_are_held_or_follow_a_linear_shape(tank):
    steps = {"flow": ([0, 2], [0, 1])}
    frame = simulate_inputs(tank(parameters={"gain": 2}), steps).to_dataframe()
    assert (frame.index.name, list(frame)) == ("time", ["flow", "level"])
    assert frame["level"].iloc[[20, -1]].tolist() == pytest.approx([0, 4])
    trace = simulate_inputs(tank(parameters={"gain": 2}), {"flow": 0.5}, {"gain": 3})
    assert trace["level"][-1] == pytest.approx(6)
    assert repr(trace) == "<Trace of 41 samples from 0 to 4 s: flow, level>"
    ramp = tank(inputs={"flow": {"range": [0, 1], "segments": 4, "shape": "linear"}})
    assert simulate_inputs(ramp, steps)["flow"][10] == pytest.approx(0.5)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        ({}, None, "searches 'flow'"),
        ({"flwo": 1}, None, "no input 'flwo'"),
        ({"flow": ([0, 1], [1])}, None, "equal length"),
        ({"flow": "high"}, None, "must be a number"),
        ({"flow": ([5], [1])}, None, "time starts at 5"),
        ({"flow": ([1, 0], [1, 1])}, None, "ascending"),
        ({"flow": 1}, {"gain": [1, 2]}, "must be a number"),
    ],
)
def test_invalid_inputs_are_refused(tank, inputs, parameters, message):
    with pytest.raises(UsageError, match=message):
        simulate_inputs(tank(), inputs, parameters)


def test_failed_simulation_warns_and_returns_its_samples(tank):
    problem = tank(fault=lambda level, flow: np.where(level > 2, np.nan, level))
    with pytest.warns(RuntimeWarning, match="ended early"):
        assert simulate_inputs(problem, {"flow": 1}).time[-1] < 2.2


def test_result_has_a_frame_a_figure_and_short_reprs(tank):
    requirements = {"low": "always (level < 1)", MARKUP: "always (flow > 2 -> level < 9)"}
    problem = tank(requirements)
    result = falsify(problem, method="random", budget=3, dataset="data")
    frame, dataset = result.to_dataframe(), Dataset.open("data")
    assert frame["verdict"].to_dict() == {"low": "falsified", MARKUP: "not falsified"}
    assert frame.loc["low", "margin"] == result["low"].margin < 0
    assert "premise" in frame.loc[MARKUP, "inconclusive_reason"]
    assert repr(result) == (
        "<Result: 1 of 2 requirements falsified, 1 inconclusive, 3 simulations, budget spent>"
    )
    assert repr(dataset) == "<Dataset 'data': 4 records, 1 run>"
    assert repr(problem).endswith("4 s, 1 input, 2 requirements>")
    assert "<td" in dataset._repr_html_()
    for item in (problem, result, result.plot_requirement(MARKUP)):
        page = html.fromstring(item._repr_html_())
        assert MARKUP in page.text_content()
        assert not page.xpath("//script")
    result.plot_requirement("low").save_svg("low.svg")
    assert {"level < 1", "flow"} <= set(etree.parse("low.svg").getroot().itertext())
    with pytest.raises(UsageError, match="requirement 'lwo'"):
        result.plot_requirement("lwo")
    with pytest.raises(UsageError, match="No stored simulation"):
        falsify(problem, method="random", budget=0, dataset=None).plot_requirement("low")


def test_dataset_frame_evaluates_new_requirements_and_marks_gaps(tank):
    parameters = {"gain": {"range": [1, 2]}}
    problem = tank({"lax": "always (level < 9)"}, parameters=parameters)
    result = falsify(problem, method="random", budget=4, dataset="data")
    ids, dataset = [entry.record for entry in result.simulated], Dataset.open("data")
    peaks = [dataset.read_record(id).trace["level"].max() for id in ids]
    Path(f"data/simulations/{ids[0]}.h5").write_bytes(b"gone")
    frame = dataset.to_dataframe(tank({"status": "always (level < 5 * gain)"}))
    assert frame.index.tolist() == ids
    assert frame["record.status"].tolist() == ["corrupt", "ok", "ok", "ok"]
    assert np.isnan(frame["status"].iloc[0])
    assert frame["status"].tolist()[1:] == pytest.approx((5 * frame["gain"] - peaks).tolist()[1:])


def test_dataset_none_lasts_as_long_as_the_result(tank):
    result = falsify(tank({"low": "always (level < 1)"}), method="random", dataset=None)
    directory = result.dataset
    assert Path(result["low"].counterexample).is_file()
    del result
    gc.collect()
    assert not directory.exists()
    problem = tank({"low": "always (level < c)"}, definitions={"c": 1})
    assert mine(problem, "low", "c", budget=2, method="random", dataset=None).violated_at > 1
    assert not list(Path().iterdir())
    assert pickle.loads(pickle.dumps(falsify)) is falsify


def test_missing_pandas_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UsageError, match=r"fmu-falsify\[notebook\]"):
        Trace(time=np.zeros(1), signals={}).to_dataframe()
