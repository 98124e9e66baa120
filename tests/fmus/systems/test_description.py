"""Validation of connections, a system's identity, and SSP packages."""

import pickle
import shutil
import zipfile

import pytest

from fmus.model import PartFile, Source, load_model, load_system
from fmus.protocol.settings import Settings, list_model_warnings, make_plan
from fmus.systems.system import Transformation
from specs.errors import UsageError
from tests.fmu_builder import build_fmu, declare_input, declare_output, declare_parameter

UNITS = """<UnitDefinitions>
<Unit name="m/s"><BaseUnit m="1" s="-1"/></Unit><Unit name="kg"><BaseUnit kg="1"/></Unit>
<Unit name="km/h"><BaseUnit m="1" s="-1" factor="0.2777777777777778"/></Unit>
</UnitDefinitions>"""
NAMESPACE = 'xmlns="http://ssp-standard.org/SSP1/SystemStructureDescription"'


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    variables = {
        "speed": declare_output(unit="m/s"),
        "shown": declare_input(0, unit="km/h"),
        "kelvin": declare_output(unit="K"),
        "celsius": declare_input(0, unit="degC"),
        "mass": declare_input(0, unit="kg"),
        "knots": declare_input(0, unit="kn"),
        "limit": declare_parameter(1) | {"unit": "m/s"},
        "pair": declare_input("1 2"),
        "twice": declare_output("0 0"),
        "label": declare_parameter(0) | {"type": "String"},
    }
    return build_fmu(
        tmp_path_factory.mktemp("sensor") / "sensor.fmu",
        variables,
        version=3,
        on_get="twice[0] = 2 * pair[0], twice[1] = 2 * pair[1], speed = limit;",
        transform_xml=lambda xml: xml.replace("<LogCategories>", UNITS + "<LogCategories>"),
    )


def test_units_are_converted_and_arrays_connect_by_element(sensor, simulate):
    connections = {
        "b.shown": Source("a.speed", factor=2, offset=1),
        "b.celsius": "a.kelvin",
        "b.mass": Source("a.speed", convert_units=False),
        "b.pair": "a.twice",
        "b.limit": "a.limit",
    }
    recorded = "b.shown", "b.celsius", "b.mass", "b.twice[2]", "b.speed"
    parts = {"a": sensor, "b": sensor}
    trace = simulate(parts, connections, parameters={"a.limit": 10}, record=recorded).trace
    assert [trace[name][-1] for name in recorded] == pytest.approx([73, -273.15, 10, 8, 10])


@pytest.mark.parametrize(
    ("connections", "message"),
    [
        ({"a.shown": "a.sped"}, "no variable 'a.sped'. Did you mean 'a.speed'"),
        ({"a.speed": "a.shown"}, "'a.speed' cannot be the target .* causality is output"),
        ({"a.mass": "a.speed"}, "'m/s' cannot be converted to 'kg'.*convert_units = false"),
        ({"a.knots": "a.speed"}, "'kn' has no definition"),
        ({"b.b": "a.speed"}, "types differ: real and boolean"),
        ({"b.n": Source("b.count", factor=2)}, "factor or offset needs a real"),
        ({"a.pair": "a.speed"}, "has 1 elements, but 'a.pair' has 2"),
        ({"a.pair": "a.twice", "a.pair[1]": "a.speed"}, "two sources"),
        ({"a.pair[1]": "a.pair[2]", "a.pair[2]": "a.pair[1]"}, "cycle with no source"),
        ({"a.limit": "a.speed"}, "only be connected to another parameter"),
    ],
)
def test_invalid_connection_is_refused(sensor, build_part, connections, message):
    with pytest.raises(UsageError, match=message):
        load_system({"a": sensor, "b": build_part("switch")}, connections)


def test_interface_applies_to_every_part(build_part):
    system = load_system({"a": build_part("gain"), "b": build_part("gain", "cs")})
    assert make_plan(system, Settings(1)).interface == "mixed"
    with pytest.raises(UsageError, match="part 'b': M does not offer the interface 'model-ex"):
        make_plan(system, Settings(1, interface="model-exchange"))


def test_identity_covers_parts_connections_and_step(build_part, load_reference_model, tmp_path):
    gain, rig = build_part("gain"), load_reference_model(2).path

    def load_variant(a=gain, b=rig, source="b.x", target="a.u", step=None):
        return load_system({"a": a, "b": b}, {target: source}, step=step)

    variants = [
        {},
        {"a": build_part("cubic")},
        {"b": PartFile(rig, interface="co-simulation")},
        {"source": "b.y"},
        {"source": Source("b.x", factor=2)},
        {"source": Source("b.x", offset=2)},
        {"target": "a.r"},
        {"step": 0.1},
    ]
    assert len({load_variant(**variant).identity for variant in variants}) == len(variants)
    moved = load_variant(a=shutil.copy(gain, tmp_path))
    assert pickle.loads(pickle.dumps(moved)).identity == load_variant().identity


def format_ssd(system, version="2.0"):
    return f"""<SystemStructureDescription {NAMESPACE} version="{version}" name="Package">
    <System name="root">{system}</System><Units>{UNITS[17:-18]}</Units>
    <DefaultExperiment stopTime="7"/></SystemStructureDescription>"""


def format_component(name, source="resources/gain.fmu", content="", attributes=""):
    return f'<Component name="{name}" source="{source}" {attributes}>{content}</Component>'


def format_connections(*connections):
    """Each is two names, as ``element/connector`` or ``/connector``, and optional content."""
    elements = []
    for start, end, *content in connections:
        attributes = ""
        for side, name in (("start", start), ("end", end)):
            element, connector = name.split("/")
            attributes += f' {side}Connector="{connector}"' + f' {side}Element="{element}"' * bool(
                element
            )
        elements.append(f"<Connection{attributes}>{''.join(content)}</Connection>")
    return f"<Connections>{''.join(elements)}</Connections>"


def format_connectors(**kinds):
    rows = (f'<Connector name="{name}" kind="{kind}"/>' for name, kind in kinds.items())
    return f"<Connectors>{''.join(rows)}</Connectors>"


def format_values(values):
    """A value is a number, or the XML of a type element."""
    elements = {k: v if isinstance(v, str) else f'<Real value="{v}"/>' for k, v in values.items()}
    rows = "".join(f'<Parameter name="{k}">{v}</Parameter>' for k, v in elements.items())
    return f'<ParameterSet version="2.0"><Parameters>{rows}</Parameters></ParameterSet>'


def format_bindings(*bindings):
    """Each is a dictionary of inline values, or the XML of a binding."""
    inline = "<ParameterBinding><ParameterValues>{}</ParameterValues></ParameterBinding>"
    rows = (b if isinstance(b, str) else inline.format(format_values(b)) for b in bindings)
    return f"<ParameterBindings>{''.join(rows)}</ParameterBindings>"


@pytest.fixture
def write_package(tmp_path, build_part, sensor):
    def write_members(system, members=None, name="System.ssp", version="2.0"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("SystemStructure.ssd", format_ssd(system, version))
            for path in (build_part("gain"), build_part("switch"), sensor):
                archive.write(path, f"resources/{path.name}")
            for member, content in (members or {}).items():
                archive.writestr(member, content)
        return tmp_path / name

    return write_members


def test_nested_package_with_bindings_and_transformations(write_package, simulate):
    inner = write_package(
        format_connectors(u="input", y="output", k="parameter")
        + format_bindings({"g.r": 100, "k": 100})
        + f"<Elements>{format_component('g', content=format_bindings({'r': 200}))}</Elements>"
        + format_connections(("/u", "g/u"), ("/y", "g/y"), ("/k", "g/k")),
        name="inner.ssp",
    )
    mapping = """<ParameterMapping version="1.0"><MappingEntry source="data.half" target="s.last.k">
        <LinearTransformation factor="2"/></MappingEntry></ParameterMapping>"""
    mapped = """<ParameterBinding source="resources/a%20b.ssv" prefix="data.">
        <ParameterMapping source="resources/m.ssm"/></ParameterBinding>"""
    package_type = 'type="application/x-ssp-package"'
    nested = format_component("p", "resources/inner.ssp", format_bindings({"k": 3}), package_type)
    subsystem = f"""<System name="s">{format_connectors(a="input", b="output")}
        <Elements>{format_component("last")}</Elements>
        {format_connections(("/a", "last/u"), ("last/y", "/b"))}</System>"""
    scaling = '<LinearTransformation factor="10" offset="1"/>'
    system = (
        format_connectors(command="input", result="output")
        + format_bindings({"p.g.r": 50}, {"p.g.r": 5, "command": 2}, mapped)
        + f"<Elements>{nested}{subsystem}</Elements>"
        + format_connections(("/command", "p/u"), ("s/a", "p/y", scaling), ("s/b", "/result"))
    )
    members = {
        "resources/inner.ssp": inner.read_bytes(),
        "resources/a b.ssv": format_values({"half": 2, "unmapped": 1}),
        "resources/m.ssm": mapping,
    }
    model = load_model(write_package(system, members))
    assert (model.name, model.default_stop_time, model.warnings) == ("Package", 7, ())
    assert model.inputs == ("command", "p.g.r", "s.last.r")
    assert model.outputs == ("result", "p.g.y", "s.last.y")
    assert simulate(model).trace["result"][-1] == 4 * (10 * (3 * 2 + 5) + 1)
    outcome = simulate(model, inputs={"command": [(0, 1), (0.5, 7)]}, parameters={"p.k": -1})
    assert outcome.trace["result"][[0, -1]].tolist() == [4 * (10 * (5 - u) + 1) for u in (1, 7)]
    members["resources/a b.ssv"] = format_values({"half": 3})
    assert load_model(write_package(system, members)).identity != model.identity


def test_discrete_mappings(write_package, simulate):
    def format_mapping(kind, source, target):
        tag = f"{kind}MappingTransformation"
        return f'<{tag}><MapEntry source="{source}" target="{target}"/></{tag}>'

    components = "".join(format_component(name, "resources/switch.fmu") for name in "ab")
    connections = format_connections(
        ("a/count", "b/n", format_mapping("Integer", 1, 40)),
        ("a/flag", "b/b", format_mapping("Boolean", "true", "false")),
    )
    model = load_model(write_package(f"<Elements>{components}</Elements>{connections}"))
    trace = simulate(model, inputs={"a.n": [(0, 0), (0.5, 5)]}).trace
    assert trace["b.count"][[0, -1]].tolist() == [41, 7] and trace["b.flag"].all()
    first, second = Transformation(mapping=((1, 2),)), Transformation(mapping=((2, 3), (1, 9)))
    assert [*map(first.compose_with(second).transform_value, (1, 2, 4))] == [3, 3, 4]


def test_enumerations_are_bound_and_mapped_by_item_name(tmp_path, load_reference_model, simulate):
    shutil.copy(load_reference_model(2).path, tmp_path)
    connector = '<Connector name="mode" kind="input"><Enumeration name="Mode"/></Connector>'
    mapping = """<EnumerationMappingTransformation>
        <MapEntry source="fast" target="high"/></EnumerationMappingTransformation>"""
    enumerations = """<Enumerations><Enumeration name="Mode">
        <Item name="fast" value="1"/><Item name="low" value="7"/></Enumeration></Enumerations>"""

    def load_variant(transformation):
        system = (
            f"<Connectors>{connector}</Connectors>"
            + format_bindings({"mode": '<Enumeration value="low"/>'})
            + f"<Elements>{format_component('a', 'Rig.fmu')}</Elements>"
            + format_connections(("/mode", "a/gear", transformation))
        )
        text = format_ssd(system).replace("<Units>", f"{enumerations}<Units>")
        (tmp_path / "S.ssd").write_text(text)
        return load_model(tmp_path / "S.ssd")

    model = load_variant(mapping)
    assert model.get_variable("mode").start == 7
    inputs = {"mode": [(0, 7), (0.5, 1)], "a.enabled": 1, "a.bus.count": 1}
    assert simulate(model, inputs=inputs).trace["a.echo"][[0, -1]].tolist() == [1, 2]
    with pytest.raises(UsageError, match="enumerations differ at low = 7"):
        load_variant("")


def test_calculated_parameter_feeds_a_parameter(tmp_path, build_part, simulate):
    area = {"causality": "calculatedParameter", "variability": "fixed"}
    variables = {"side": declare_parameter(1), "area": area}
    square = build_fmu(tmp_path / "square.fmu", variables, on_get="area = side * side;")
    parts = {"a": build_part("gain", "cs"), "b": square}
    trace = simulate(parts, {"a.k": "b.area"}, {"a.u": 2}, {"b.side": 3}).trace
    assert trace["a.y"][[0, -1]].tolist() == [18, 18]


def test_binding_converts_units_and_reports_unmatched_names(write_package):
    values = {"limit": '<Float64 value="36" unit="km/h"/>', "pair": '<Real value="5 6"/>', "x": 1}
    component = format_component("a", "resources/sensor.fmu", format_bindings(values))
    model = load_model(write_package(f"<Elements>{component}</Elements>"))
    assert model.start_values == pytest.approx({"a.limit": 10, "a.pair[1]": 5, "a.pair[2]": 6})
    assert "have no effect: 'a.x'" in list_model_warnings(model, ())[0]


def test_ssd_on_disk_reads_a_binding_inside_its_component(tmp_path, build_part):
    with zipfile.ZipFile(shutil.copy(build_part("gain"), tmp_path), "a") as archive:
        archive.writestr("extra/k.ssv", format_values({"k": 8}))
    binding = '<ParameterBinding source="extra/k.ssv" sourceBase="component"/>'
    component = format_component("a", "../gain.fmu", format_bindings(binding))
    (path := tmp_path / "system" / "S.ssd").parent.mkdir()
    path.write_text(format_ssd(f"<Elements>{component}</Elements>", "1.0"))
    system = load_system({"old": path, "new": path}, {"new.a.u": "old.a.u"})
    assert system.start_values == {"old.a.k": 8, "new.a.k": 8}
    assert {path, tmp_path / "gain.fmu"} == set(system.source_files)


GAINS = format_component("a") + format_component("b")
RECURSIVE = format_component("a", "SystemStructure.ssd", "", 'type="application/x-ssp-definition"')
STRING_CONNECTOR = '<Connectors><Connector name="s" kind="input"><String/></Connector></Connectors>'


@pytest.mark.parametrize(
    ("elements", "rest", "message"),
    [
        (format_component("a", "../gain.fmu"), "", "outside the archive"),
        (format_component("a", "resources/%2E%2E/%2E%2E/gain.fmu"), "", "outside the archive"),
        (format_component("a", "file:gain.fmu"), "", "only relative paths"),
        (format_component("a", "missing.fmu"), "", "missing.fmu does not exist"),
        ('<Component name="a"/>', "", "without a source"),
        (format_component("a", attributes='type="text/x-modelica"'), "", "text/x-modelica"),
        (format_component("a", attributes='implementation="CoSimulation"'), "", "does not offer"),
        ('<SignalDictionaryReference name="bus"/>', "", "SignalDictionaryReference"),
        (RECURSIVE, "", "contain itself"),
        (GAINS, format_connections(("a/y", "b/y")), "both outputs"),
        (GAINS, format_connections(("a/y", "b/v")), "no numeric connector 'b.v'"),
        (GAINS, format_connections(("a/y", "b/u"), ("b/u", "b/y")), "two sources"),
        (GAINS, STRING_CONNECTOR + format_connections(("/s", "a/u")), "type String"),
        (GAINS, format_bindings({"a.kk": 1}), "matches no numeric variable: 'a.kk'"),
        (GAINS, format_bindings({"a.y": 1}), "'a.y' cannot be set"),
        (GAINS, format_bindings({"a.k": '<Boolean value="true"/>'}), "value is boolean"),
        (GAINS, format_bindings({"a.k": '<Real value="NaN"/>'}), "finite"),
        (
            format_component("a", "resources/sensor.fmu"),
            format_bindings({"a.limit": 1, "a.label": '<String value="x"/>'}),
            "'a.label' has the type String",
        ),
        (GAINS, "<unclosed>", "not valid XML"),
        ("", "", "no parts"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_package_is_refused(write_package, elements, rest, message):
    with pytest.raises(UsageError, match=message):
        load_model(write_package(f"<Elements>{elements}</Elements>{rest}"))


def test_unsafe_member_and_unknown_version_are_refused(write_package):
    with pytest.raises(UsageError, match=r"'\.\./x' is outside"):
        load_model(write_package("", {"../x": ""}))
    with pytest.raises(UsageError, match=r"version '3\.0'"):
        load_model(write_package("", version="3.0"))
