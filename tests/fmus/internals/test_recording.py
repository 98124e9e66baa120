"""What ``Settings(internals=True)`` records and declares, and that outputs do not depend on it."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmus.internals import selection
from fmus.model import load_model, load_system
from fmus.protocol.settings import make_plan
from fmus.simulator import Settings, Simulator, Status
from specs.signals.aliases import align_traces, restore_aliases
from specs.signals.declarations import Declaration, Role
from specs.trace import Alias
from tests.fmu_builder import build_fmu, declare_clock, declare_input, declare_output
from tests.fmus.systems.stimuli import create_stimulus
from tests.internals_fmus import LOCAL, STATE, build_chain, build_controller

SETTINGS = Settings(1, 0.1, internals=True)


@pytest.fixture(scope="module")
def get_controller_path(tmp_path_factory):
    return cache(lambda *key: build_controller(tmp_path_factory.mktemp("fmu") / "M.fmu", *key))


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return load_model(build_chain(tmp_path_factory.mktemp("fmu") / "M.fmu", 600))


def simulate_model(model, inputs=None, settings=SETTINGS):
    with Simulator(model, settings) as simulator:
        outcome = simulator.run(create_stimulus(inputs))
    assert outcome.status is Status.OK, outcome.message
    return outcome.trace


@pytest.mark.parametrize("kind", ["me", "cs"])
@pytest.mark.parametrize("version", [2, 3])
def test_each_role_is_recorded_without_aliases_and_constants(get_controller_path, version, kind):
    model = load_model(get_controller_path(version, kind))
    trace = simulate_model(model, {"u": 1.1})
    declarations = make_plan(model, SETTINGS).declarations
    expected_roles = {
        "y": Role.OUTPUT,
        "level": Role.STATE,
        "der(level)": Role.DERIVATIVE,
        "demand": Role.LOCAL,
        "held": Role.DISCRETE,
        "is_high": Role.DISCRETE,
    }
    indicator = "event_indicator[1]" if (version, kind) == (2, "me") else "distance"
    expected_roles[indicator] = Role.LOCAL if (version, kind) == (2, "cs") else Role.INDICATOR
    roles = {name: declarations[name].role for name in trace.signals if name != "u"}
    assert roles == {"distance": Role.LOCAL} | expected_roles
    assert trace.aliases == {
        "limited": Alias(source="demand"),
        "opposite": Alias(source="demand", factor=-1),
        "is_low": Alias(source="is_high", factor=-1, offset=1),
        "offset": Alias(source=None, offset=7),
    }
    assert_allclose(trace[indicator], 1.1 * trace.time - 0.6, atol=1e-9)
    assert (declarations["y"].dependencies, declarations["demand"].dependencies) == (
        ("level",),
        None,
    )
    assert declarations["der(level)"].dependencies == ("u",)
    if version == 3:
        assert declarations["distance"].dependencies == ("level",)
    if kind == "me":
        events = trace.events
        is_tick = events.before["held"] != events.after["held"]
        assert_allclose(events.before["held"][is_tick] / 1.1, [0, 0.25, 0.5, 0.75])
        assert_allclose(events.after["held"][is_tick] / 1.1, [0.25, 0.5, 0.75, 1])
        is_switch = events.before["is_high"] < events.after["is_high"]
        assert_allclose(events.time[is_switch], [0.6 / 1.1])
        if version == 2:  # In FMI 3 it is a variable, which is read just past the crossing.
            assert events.before[indicator][is_switch] <= 0 < events.after[indicator][is_switch]
        assert_allclose(events.after[indicator], 1.1 * events.time - 0.6, atol=1e-9)


def test_alignment_restores_a_signal_that_is_an_alias_in_only_some_traces(get_controller_path):
    with Simulator(load_model(get_controller_path()), SETTINGS) as simulator:
        traces = [simulator.run(create_stimulus({"u": u})).trace for u in (0.1, 5)]
    assert ["limited" in trace for trace in traces] == [False, True]
    small, large = align_traces(traces)
    assert small.signals.keys() == large.signals.keys() == small.events.before.keys()
    assert {"opposite", "offset"} <= small.aliases.keys() - small.signals.keys()
    assert_array_equal(small["limited"], small["demand"])
    assert_array_equal(small["is_high"], 0)
    assert_array_equal(restore_aliases(large, ["is_low"])["is_low"], 1 - large["is_high"])


@pytest.mark.parametrize("kinds", [("me", "me"), ("cs", "me"), ("cs", "cs")])
def test_system_declares_connections_and_records_each_part(get_controller_path, kinds):
    parts = {"b": get_controller_path(2, kinds[1]), "a": get_controller_path(2, kinds[0])}
    system = load_system(parts, {"b.u": "a.y"})
    trace = simulate_model(system, {"a.u": 1.1})
    reference = simulate_model(system, {"a.u": 1.1}, Settings(1, 0.1))
    assert_array_equal(trace["b.y"], reference["b.y"])
    assert make_plan(system, SETTINGS).declarations["der(b.level)"].dependencies == ("a.y",)
    assert {"a.held", "b.held", "b.demand"} <= trace.signals.keys() and "b.u" not in trace
    for part, kind in zip("ab", kinds, strict=True):
        name = f"{part}.event_indicator[1]"
        assert (name in trace) == (kind == "me")
        if kind == "me":
            assert_allclose(trace[name], trace[f"{part}.level"] - 0.6, atol=1e-9)


def test_clocked_local_is_recorded_on_both_sides_of_a_tick(tmp_path):
    variables = {
        "y": declare_output(0),
        "pulse": declare_clock(intervalVariability="fixed", intervalDecimal=0.4),
        "total": STATE | {"variability": "discrete", "clocks": "pulse"},
    }
    path = build_fmu(tmp_path / "M.fmu", variables, version=3, kind="me", tick="total += 1.5;")
    events = simulate_model(load_model(path)).events
    assert_allclose([events.before["total"], events.after["total"]], [[1.5, 3], [3, 4.5]])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            'unit="m" nominal="-20" min="0" max="5"',
            {"unit": "m", "nominal": 20, "minimum": 0, "maximum": 5},
        ),
        ('nominal="0" min="5" max="0"', {}),
        ('nominal="large" min="NaN" max="1.8e308"', {}),
    ],
)
def test_declared_attributes_are_passed_unless_invalid(tmp_path, attributes, expected):
    def add_attributes(xml):
        return xml.replace('name="demand"', f'name="demand" {attributes}')

    model = load_model(build_controller(tmp_path / "M.fmu", 3, transform_xml=add_attributes))
    declaration = make_plan(model, SETTINGS).declarations["demand"]
    assert declaration == Declaration(role=Role.LOCAL, **expected)


@pytest.mark.parametrize(
    ("dependencies", "expected"),
    [
        ({}, None),
        ({"y": "", "rate": ""}, ()),
        ({"y": "999 level", "rate": "-1 text"}, None),
        ({"y": "y rate gain", "rate": "y"}, ("y", "der(level)")),
    ],
)
def test_missing_or_wrong_dependencies_drop_no_signal(
    get_controller_path, tmp_path, dependencies, expected
):
    model = load_model(build_controller(tmp_path / "M.fmu", dependencies=dependencies))
    declarations = make_plan(model, SETTINGS).declarations
    reference = make_plan(load_model(get_controller_path()), SETTINGS).declarations
    assert declarations.keys() == reference.keys()
    assert declarations["y"].dependencies == expected


@pytest.mark.parametrize("is_part", [False, True])
@pytest.mark.parametrize(
    ("name", "fault", "expected_names"),
    [
        ("local", "return ERROR;", {"y", "x", "der(x)"}),
        ("local", "if (ME->t > 0.5) abort();", {"y", "x", "der(x)"}),
        ("x", "return FATAL;", {"y"}),
    ],
)
def test_unreadable_internal_signal_is_omitted(
    tmp_path, caplog, is_part, name, fault, expected_names
):
    variables = {"y": declare_output(), "x": STATE, "dx": LOCAL | {"derivative": "x"}}
    variables["local"] = LOCAL
    getter = "fmi2GetReal(REFS, double *x) "
    check = f"for (size_t i = 0; i < n; i++) if (r[i] == {[*variables].index(name)}) {{ {fault} }}"
    path = build_fmu(
        tmp_path / "M.fmu",
        variables,
        on_get="y = 2 * t; local = t * t;",
        transform_api=lambda api: api.replace(f"{getter}GET", f"{getter}{{ {check} GET }}"),
    )
    with Simulator(
        load_system({"p": path}) if is_part else load_model(path), SETTINGS
    ) as simulator:
        simulator.run(create_stimulus())
        assert "restarts without them" in caplog.text
        caplog.clear()
        outcome = simulator.run(create_stimulus())
    assert outcome.status is Status.OK and not caplog.text
    assert {name.replace("p.", "") for name in outcome.trace.signals} == expected_names
    assert_allclose(outcome.trace["p.y" if is_part else "y"], 2 * simulator.time)


def test_missing_getter_or_invalid_reference_does_not_prevent_simulation(tmp_path):
    variables = {
        "y": declare_output(),
        "count": LOCAL | {"type": "Integer"},
        "negative": LOCAL | {"valueReference": -1},
    }
    path = build_fmu(
        tmp_path / "M.fmu",
        variables,
        transform_api=lambda api: api.replace("fmi2GetInteger(", "renamed_getter("),
    )
    assert list(simulate_model(load_model(path)).signals) == ["y"]


def test_fault_of_the_model_is_not_attributed_to_internal_signals(tmp_path, caplog):
    path = build_controller(tmp_path / "M.fmu", on_get="if (t > 0.5) y = NAN;")
    with Simulator(load_model(path), SETTINGS) as simulator:
        outcome = simulator.run(create_stimulus({"u": 1}))
    assert "y is not finite" in outcome.message and "demand" in outcome.trace
    assert "restarts" not in caplog.text


def test_large_model_keeps_named_signals_and_their_nearest_ancestors(chain):
    settings = Settings(1, 0.1, record=("x590", "loss3"), internals=True)
    trace = simulate_model(chain, settings=settings)
    assert len(trace.signals) + len(trace.aliases) == 4 + selection.MAX_SIGNAL_COUNT
    assert {"loss3", "x3", "x590", "x589", "der(x589)", "loss589"} <= trace.signals.keys()
    assert "x591" not in trace and len(trace.states) >= 150
    assert_array_equal(trace["y"], simulate_model(chain, settings=Settings(1, 0.1))["y"])
    names = make_plan(chain, SETTINGS).declarations.keys()
    assert {"x300", "x200", "loss300", "loss200"} <= names and names.isdisjoint(["x301", "loss301"])


def test_state_that_is_a_derivative_or_an_input_has_one_column(tmp_path):
    variables = {"u": declare_input(0), "x": STATE, "v": STATE | {"derivative": "x"}}
    variables |= {"a": LOCAL | {"derivative": "v"}, "du": LOCAL | {"derivative": "u"}}
    path = build_fmu(
        tmp_path / "M.fmu", variables, transform_xml=lambda xml: xml.replace('"v"', '"der(x)"')
    )
    plan = make_plan(load_system({"p": path}), SETTINGS)
    names = sorted(variable.name for variable in plan.columns)
    assert names == ["der(der(p.x))", "der(p.u)", "der(p.x)", "p.u", "p.x"]


@pytest.mark.parametrize("sample_count", [10**4, 10**5, 4 * 10**6])
def test_sample_count_limits_internal_signals_and_is_not_limited_by_them(chain, sample_count):
    plan = make_plan(chain, Settings(1, 1 / sample_count, internals=True))
    assert len(plan.internal) == {10**4: 299, 10**5: 32, 4 * 10**6: 3}[sample_count]
    assert "x300" in plan.states


def test_frequent_events_drop_internal_signals_but_no_event(tmp_path):
    variables = {"y": declare_output(0, variability="discrete")}
    variables |= {f"v{i}": LOCAL for i in range(400)}
    path = build_fmu(
        tmp_path / "M.fmu",
        variables,
        kind="me",
        event="if (t >= next) next = ++y / 2e4;",
        on_get="for (int i = 1; i < SLOTS; i++) m->v[i] = i * t;",
    )
    trace = simulate_model(load_model(path))
    assert_array_equal(trace.events.after["y"], np.arange(2, 20_002))
    assert list(trace.signals) == ["y", *(f"v{i}" for i in range(50))]
    assert_allclose(trace.events.before["v49"], 50 * trace.events.time)
