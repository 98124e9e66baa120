"""Builds the reference FMU, rig/rig.c, for each FMI version."""

import os
import re
import shutil
import subprocess
import zipfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import fmpy
import pytest
from fmpy import fmi1, fmi2, fmi3

from fmus.loading.openmodelica import find_compiler
from fmus.model import load_model
from fmus.simulator import Settings, Simulator

SOURCE = (Path(__file__).parent / "rig" / "rig.c").read_text()
# Name, type in FMI 3, causality, variability and further attributes, by value reference.
VARIABLES = [
    ("x", "Float64", "output", "continuous", 'start="0"'),
    ("y", "Float64", "output", "continuous", ""),
    ("h", "Float64", "output", "continuous", 'unit="m"'),
    ("v", "Float64", "local", "continuous", ""),
    *((f"rate.{name}", "Float64", "local", "continuous", "") for name in "xyhv"),
    ("u", "Float64", "input", "continuous", 'start="0" min="-5" max="5" unit="V"'),
    ("held", "Float64", "output", "discrete", ""),
    ("stiffness", "Float64", "parameter", "fixed", 'start="0"'),
    ("gravity", "Float64", "parameter", "fixed", 'start="0"'),
    ("period", "Float64", "parameter", "fixed", 'start="0"'),
    ("fault_time", "Float64", "parameter", "fixed", 'start="0"'),
    ("resource", "Float64", "output", "discrete", ""),
    ("calls", "Float64", "local", "continuous", ""),
    ("bus.count", "Int16", "input", "discrete", 'start="0"'),
    ("gear", "Enumeration", "input", "discrete", 'declaredType="Gear" start="1"'),
    ("echo", "Int32", "output", "discrete", ""),
    ("ticks", "Int32", "output", "discrete", ""),
    ("fault", "Int32", "parameter", "fixed", 'start="0"'),
    ("runs", "Int32", "local", "discrete", ""),
    ("enabled", "Boolean", "input", "discrete", 'start="false"'),
    ("near_one", "Boolean", "output", "discrete", ""),
]
ARRAYS = """
<Float64 name="w" valueReference="24" causality="input" start="0 1"><Dimension start="2"/></Float64>
<Float32 name="twice" valueReference="26" causality="output"><Dimension start="2"/></Float32>"""
ITEMS = '<Item name="low" value="1"/><Item name="high" value="2"/>'


def format_variable_xml(version, reference, name, kind, causality, variability, attributes):
    if name.startswith("rate.") and version > 1:
        attributes = f'derivative="{reference - 4 + (version == 2)}"'
    if version == 1 and causality in ("local", "parameter"):
        causality, variability = "internal", variability.replace("fixed", "parameter")
    head = (
        f'name="{name}" valueReference="{reference}" '
        f'causality="{causality}" variability="{variability}"'
    )
    if version == 3:
        return f"<{kind} {head} {attributes}/>"
    kind = {"Float64": "Real", "Int16": "Integer", "Int32": "Integer"}.get(kind, kind)
    direct = "<DirectDependency><Name>gear</Name></DirectDependency>" * (
        version == 1 and name == "echo"
    )
    return f"<ScalarVariable {head}><{kind} {attributes}/>{direct}</ScalarVariable>"


def format_description_xml(version, fixed_step):
    variables = "\n".join(format_variable_xml(version, n, *row) for n, row in enumerate(VARIABLES))
    variable_step = f'canHandleVariableCommunicationStepSize="{str(not fixed_step).lower()}"'
    experiment = f'<DefaultExperiment stopTime="2" stepSize="{fixed_step or 0.5}"/>'
    if version == 1:
        return f"""<fmiModelDescription fmiVersion="1.0" modelName="Rig" modelIdentifier="rig"
            guid="1" numberOfContinuousStates="4" numberOfEventIndicators="0">
        <TypeDefinitions><Type name="Gear"><EnumerationType>{ITEMS}</EnumerationType></Type>
        </TypeDefinitions>
        <ModelVariables>{variables}
        <ScalarVariable name="minus_x" valueReference="0" causality="output" alias="negatedAlias">
        <Real/></ScalarVariable></ModelVariables>
        <Implementation><CoSimulation_StandAlone><Capabilities {variable_step}/>
        </CoSimulation_StandAlone></Implementation></fmiModelDescription>"""
    once = f'canBeInstantiatedOnlyOncePerProcess="{str(bool(fixed_step)).lower()}"'
    exchange = "" if fixed_step else '<ModelExchange modelIdentifier="rig"/>'
    if version == 2:
        unknowns = "".join(f'<Unknown index="{index}"/>' for index in range(5, 9))
        return f"""<fmiModelDescription fmiVersion="2.0" modelName="Rig" guid="1"
            numberOfEventIndicators="4">{exchange}
        <CoSimulation modelIdentifier="rig" {variable_step} {once}>
        <SourceFiles><File name="rig.c"/></SourceFiles></CoSimulation>
        <TypeDefinitions><SimpleType name="Gear"><Enumeration>{ITEMS}</Enumeration></SimpleType>
        </TypeDefinitions>{experiment}<ModelVariables>{variables}</ModelVariables>
        <ModelStructure><Outputs><Unknown index="19" dependencies="17 18 23"/></Outputs>
        <Derivatives>{unknowns}</Derivatives></ModelStructure>
        </fmiModelDescription>"""
    structure = "".join(
        f'<ContinuousStateDerivative valueReference="{4 + n}"/>'
        f'<EventIndicator valueReference="{n}"/>'
        for n in range(4)
    )
    return f"""<fmiModelDescription fmiVersion="3.0" modelName="Rig" instantiationToken="1">
    {exchange}<CoSimulation modelIdentifier="rig" {variable_step}/>
    <TypeDefinitions><EnumerationType name="Gear">{ITEMS}</EnumerationType></TypeDefinitions>
    {experiment}<ModelVariables>{variables}{ARRAYS}</ModelVariables>
    <ModelStructure><Output valueReference="18" dependencies="16 17 22"/>{structure}
    </ModelStructure></fmiModelDescription>"""


def generate_header(version, fixed_step):
    """Return rig.h, which selects the version and stubs the functions that rig.c omits."""
    prefix = "rig_fmi" if version == 1 else f"fmi{version}"
    lines = [
        f"#define VERSION {version}",
        f"#define FIXED_STEP {fixed_step}",
        f"#define FMI(name) {prefix}##name",
        '#define EXPORT __attribute__((visibility("default")))',
    ]
    active_source = re.sub(
        rf"#if VERSION == [^{version}]\n(typedef s|ACCESS).*?#e", "", SOURCE, flags=re.S
    )
    defined = set(re.findall(r"FMI\((\w+)\)", active_source))
    defined |= {
        verb + name
        for name in re.findall(r"ACCESS\((\w+)", active_source)
        for verb in ("Get", "Set")
    }
    classes = {
        1: [fmi1.FMU1Slave],
        2: [fmi2.FMU2Slave, fmi2.FMU2Model],
        3: [fmi3.FMU3Slave, fmi3.FMU3Model],
    }
    required = {
        n[4:] for kind in classes[version] for n in dir(kind) if n.startswith(f"fmi{version}")
    }
    lines += [
        f"EXPORT int FMI({name})(void) {{ return 0; }}" for name in sorted(required - defined)
    ]
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="session")
def c_compiler():
    """The system's C compiler, or else the one that comes with OpenModelica from conda-forge."""
    if shutil.which("cc"):
        yield "cc"
        return
    tools = find_compiler().executable.parent
    compiler = str(next(tools.glob("*-cc")))
    with pytest.MonkeyPatch.context() as patch:  # CMake reads these for an FMU with sources only.
        patch.setenv("CC", compiler)
        patch.setenv("PATH", os.pathsep.join([*os.get_exec_path(), str(tools)]))
        yield compiler


@pytest.fixture(scope="session")
def build_reference_files(tmp_path_factory, c_compiler):
    """``build_reference_files(version, fixed_step)`` returns the archive's members by name."""

    @cache
    def build_files(version=2, fixed_step=0):
        directory = tmp_path_factory.mktemp("rig")
        sources = {"rig.c": SOURCE, "rig.h": generate_header(version, fixed_step)}
        for name, text in sources.items():
            (directory / name).write_text(text)
        command = [c_compiler, "-shared", "-fPIC", "-o", "rig.bin", "rig.c", "-lm"]
        subprocess.run(command, cwd=directory, check=True)
        platform = fmpy.platform_tuple if version == 3 else fmpy.platform
        return {
            "modelDescription.xml": format_description_xml(version, fixed_step),
            f"binaries/{platform}/rig{fmpy.sharedLibraryExtension}": (
                directory / "rig.bin"
            ).read_bytes(),
            "resources/number.txt": "42",
            **{f"sources/{name}": text for name, text in sources.items()},
        }

    return lambda *arguments: dict(build_files(*arguments))


@pytest.fixture(scope="session")
def write_archive(tmp_path_factory):
    def write_files(files):
        path = tmp_path_factory.mktemp("packed") / "Rig.fmu"
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path

    return write_files


@pytest.fixture(scope="session")
def load_reference_model(build_reference_files, write_archive):
    """``load_reference_model(version, fixed_step)`` returns the loaded model."""
    return cache(lambda *arguments: load_model(write_archive(build_reference_files(*arguments))))


@pytest.fixture(scope="module")
def simulator(load_reference_model):
    """Returns cached simulators of rig.c over 2 s. A module shares them, as startup is slow."""
    with ExitStack() as stack:

        @cache
        def start_simulator(version=2, interface="model-exchange", **overrides):
            defaults = {"sample_interval": 0.01, "internals": True, "record": ("calls", "runs")}
            settings = Settings(2, interface=interface, **(defaults | overrides))
            return stack.enter_context(Simulator(load_reference_model(version), settings))

        yield start_simulator
