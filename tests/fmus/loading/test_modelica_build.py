"""Dependencies, the cache and the runtime's corrections. Each build takes about ten seconds, so
tests of identity replace the C compilation, which does not affect it."""

import hashlib
import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from fmus.loading import modelica, openmodelica
from fmus.loading.modelica import build_fmu
from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus


@pytest.fixture
def compiled_classes(tmp_path, monkeypatch):
    """The names of the compiled classes. Compilation yields an empty FMU in a temporary cache."""
    compiler, class_names = openmodelica.find_compiler(), []

    def compile_fmu(_, dependencies):
        class_names.append(dependencies.class_name)
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr("modelDescription.xml", "<original/>")
        return content.getvalue()

    monkeypatch.setattr(modelica, "find_compiler", lambda: compiler)
    monkeypatch.setattr(modelica._Builder, "compile_fmu", compile_fmu)
    monkeypatch.setenv("FMU_FALSIFY_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENMODELICALIBRARY", raising=False)
    monkeypatch.chdir(tmp_path)
    return class_names


def write_file(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


CONSTANT = "model M\n  output Real y = 1;\nend M;\n"


def test_self_contained_model_keeps_its_released_identity(compiled_classes):
    commands = (
        'setCommandLineOptions("--fmiSources=false");\nbuildModelFMU({name}, version="2.0", '
        'fmuType="me_cs", fileNamePrefix="model", platforms={{"static"}});\n'
        "print(getErrorString());\n"
    )
    prefix = f"{modelica.find_compiler().version}\0{commands}\0None".encode()
    expected = hashlib.sha256(prefix + hashlib.sha256(CONSTANT.encode()).digest()).hexdigest()
    for text in (CONSTANT, "\ufeff" + CONSTANT.replace("\n", "\r\n")):
        assert build_fmu(write_file(f"{len(text)}/M.mo", text)).identity == expected
    assert compiled_classes == ["M"]


def test_warm_start_runs_no_script_and_corrupt_entries_are_rebuilt(compiled_classes, monkeypatch):
    source = write_file("M.mo", CONSTANT)
    build = build_fmu(source)
    with monkeypatch.context() as patch:
        patch.delattr(openmodelica.Compiler, "run")
        assert build_fmu(source) == build and len(compiled_classes) == 1
    content = build.file.read_bytes()
    next(Path("cache").rglob("*.dependencies")).write_text("corrupt")
    for corrupt in (content[:50], content.replace(b"original", b"modified")):
        build.file.write_bytes(corrupt)
        assert build_fmu(source) == build and b"original" in build.file.read_bytes()


def test_libraries_argument_accepts_directories_and_files(compiled_classes):
    source = write_file("project/M.mo", CONSTANT.replace("1", "Gears.ratio * Units.scale"))
    gears = write_file(
        "lib/Gears 1.0/package.mo", "package Gears constant Real ratio=2; end Gears;"
    )
    units = write_file("other/Units.mo", "package Units constant Real scale = 3; end Units;")
    with pytest.raises(UsageError, match=r'add libraries = \["path/to/Gears"\]'):
        build_fmu(source)
    with pytest.raises(UsageError, match="absent does not exist"):
        build_fmu(source, libraries=[Path("absent")])
    build = build_fmu(source, libraries=[gears.parent, units])
    assert {gears, units} <= set(build.source_files)
    assert build_fmu(source, libraries=[gears, units.parent]).identity == build.identity
    gears.write_text(gears.read_text().replace("2", "5"))
    assert build_fmu(source, libraries=[gears.parent, units]).identity != build.identity


def test_identity_depends_on_selected_library(compiled_classes, monkeypatch):
    def write_library(directory, ratio):
        write_file(f"{directory}/package.mo", 'package Gears annotation(version="1.0"); end Gears;')
        text = f"within Gears; package Data constant Real ratio = {ratio}; end Data;"
        return write_file(f"{directory}/Data.mo", text)

    monkeypatch.setenv("OPENMODELICALIBRARY", "first")
    monkeypatch.setenv("MODELICAPATH", "second")
    source = write_file("project/M.mo", CONSTANT.replace("1", "Gears.Data.ratio"))
    identities = []
    for directory, ratio in (("second/Gears", 1), ("second/Gears", 2), ("first/Gears 1.0", 3)):
        file = write_library(directory, ratio)
        build = build_fmu(source)
        identities.append(build.identity)
        assert file in build.source_files
    shutil.rmtree("first")
    assert len(set(identities)) == 3 and build_fmu(source).identity == identities[1]


EXTERNAL = r"""model M
  function amplify
    input Real u; input String table; output Real y;
    external "C" annotation(
      Include = "#include \"amplify.c\"", IncludeDirectory = "modelica://M/c code",
      Library = "offset", LibraryDirectory = "modelica://M/lib");
  end amplify;
  parameter String table = "TABLE";
  parameter String resource = OpenModelica.Scripting.uriToFilename("modelica://M/resource.txt");
  output Real y = amplify(time, table) + amplify(time, resource);
end M;
"""


def test_identity_depends_on_c_files_linked_libraries_and_tables(compiled_classes):
    names = ("c code/amplify.c", "c code/inner/gain.h", "lib/liboffset.a", "resource.txt", "t.txt")
    files = [write_file(name, "") for name in names]
    files[0].write_text('#include "inner/gain.h"\n')
    source = write_file("M.mo", EXTERNAL.replace("TABLE", files[-1].as_posix()))
    build = build_fmu(source)
    assert set(build.source_files) == set(files) and list(build.data_files) == [str(files[-1])]
    write_file("c code/unused.h", "")
    assert build_fmu(source) == build
    identities = {build.identity}
    for file in files:
        file.write_text(file.read_text() + "/* Edited. */\n")
        identities.add(build_fmu(source).identity)
    assert len(identities) == len(compiled_classes) == len(files) + 1


def test_file_inside_a_package_selects_its_own_class(compiled_classes):
    root = write_file("Works/package.mo", "package Works constant Real gain = 2; end Works;")
    package = write_file("Works/Tanks/package.mo", "within Works; package Tanks end Tanks;")
    write_file("Works/Other.mo", "within Works; model Other end Other;")
    text = "// A comment.\nwithin Works.Tanks;\n" + CONSTANT.replace("1", "gain")
    source = write_file("Works/Tanks/M.mo", text)
    assert root in build_fmu(source).source_files
    build_fmu(source, "M")
    build_fmu(package)
    assert compiled_classes == ["Works.Tanks.M"] * 3


MECHANISM = """model Mechanism
  output Real height = y, root(start = 1.5), fast = hold(count), slow = hold(subSample(count, 3));
  Real x(start = 0.6, fixed = true), vx(start = 5, fixed = true), y(start = -0.8), vy, force;
  discrete Real count(start = 0), sampled(start = 0, fixed = true);
equation
  der(x) = vx; der(y) = vy; der(vx) = -force * x; der(vy) = -9.81 - force * y; x^2 + y^2 = 1;
  root^3 - 3 * root = sin(time);
  when Clock(0.3) then count = previous(count) + 1; end when;
  when sample(0.01, 0.07) then sampled = time; end when;
end Mechanism;
"""


@pytest.mark.parametrize("confirm", [False, True])
def test_clocks_state_selection_and_nonlinear_systems(tmp_path, confirm):
    model = load_model(write_file(tmp_path / "Mechanism.mo", MECHANISM))
    with Simulator(model, Settings(4, 0.0625)) as simulator:
        outcome = simulator.run(Stimulus(), confirm, refine=False)
    assert outcome.status is Status.OK, outcome.message
    trace, time = outcome.trace, outcome.trace.time
    # The pendulum rotates fully, so the states change four times in each turn.
    angle = solve_ivp(
        lambda _, state: [state[1], -9.81 * np.sin(state[0])],
        (0, 4),
        [np.arcsin(0.6), 5 / 0.8],
        t_eval=time,
        rtol=1e-10,
        atol=1e-10,
    ).y[0]
    assert_allclose(trace["height"], -np.cos(angle), atol=1e-4)
    assert_allclose(trace["root"], 2 * np.cos(np.arccos(np.sin(time) / 2) / 3), atol=1e-6)
    assert_allclose(trace["fast"], 1 + (time + 1e-9) // 0.3)
    assert_allclose(trace["slow"], 1 + 3 * ((time + 1e-9) // 0.9))


@pytest.mark.parametrize("marker", [False, True])
def test_incomplete_compiler_is_installed_again(tmp_path, monkeypatch, marker):
    def install_compiler(prefix, download_directory):
        assert not prefix.exists()
        write_file(prefix / "bin" / "omc", "#!/bin/sh\necho v1").chmod(0o755)

    monkeypatch.setattr(openmodelica, "_install_compiler", install_compiler)
    monkeypatch.setattr(openmodelica, "_require_download_possible", lambda: None)
    monkeypatch.delenv("OPENMODELICAHOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FMU_FALSIFY_CACHE", str(tmp_path))
    prefix = tmp_path / "openmodelica" / openmodelica._VERSION
    write_file(prefix / ("installed" if marker else "conda-meta/omcompiler.json"), "")
    assert openmodelica.find_compiler().version == "v1"
    monkeypatch.delattr(openmodelica, "_install_compiler")
    assert openmodelica.find_compiler().version == "v1"


def test_fmu_identity_depends_on_file_named_by_string_parameter(tmp_path):
    table = write_file(tmp_path / "table.txt", "1")
    variable = (
        '<ScalarVariable name="file" valueReference="0" causality="parameter" variability="fixed">'
        f'<String start="{table}"/></ScalarVariable>'
    )
    with zipfile.ZipFile(tmp_path / "M.fmu", "w") as archive:
        archive.writestr(
            "modelDescription.xml",
            '<fmiModelDescription fmiVersion="2.0" modelName="M" guid="0">'
            f'<CoSimulation modelIdentifier="M"/><ModelVariables>{variable}</ModelVariables>'
            "<ModelStructure/></fmiModelDescription>",
        )
    first = load_model(tmp_path / "M.fmu")
    table.write_text("2")
    assert first.source_files == (table,) and list(first.data_files) == [str(table)]
    assert load_model(tmp_path / "M.fmu").identity != first.identity
    table.unlink()
    content_hash = hashlib.sha256((tmp_path / "M.fmu").read_bytes()).hexdigest()
    assert load_model(tmp_path / "M.fmu").identity == content_hash
