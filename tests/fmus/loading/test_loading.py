import subprocess
import zipfile

import pytest

from fmus.loading import archive
from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus

XML = "modelDescription.xml"


def remove_directories(files, *directories):
    return {name: content for name, content in files.items() if not name.startswith(directories)}


def get_binary_name(files):
    return next(name for name in files if name.startswith("binaries"))


def assert_runs(path):
    with Simulator(load_model(path), Settings(1, 0.5, "co-simulation")) as simulator:
        outcome = simulator.run(Stimulus())
    assert outcome.status is Status.OK and list(outcome.trace["resource"]) == [42] * 3


def start_simulator(path):
    with Simulator(load_model(path), Settings(1)):
        pass


@pytest.mark.parametrize("version", [1, 2, 3])
def test_variables_are_parsed_identically_in_every_fmi_version(load_reference_model, version):
    model = load_reference_model(version)
    u, gear = model.get_variable("u"), model.get_variable("gear")
    assert (u.causality, u.type, u.unit) == ("input", "real", "V")
    assert (u.minimum, u.maximum, u.start) == (-5, 5, 0)
    assert (gear.type, gear.items, gear.minimum) == ("enumeration", (("low", 1), ("high", 2)), None)
    assert model.inputs[:4] == ("u", "bus.count", "gear", "enabled")
    assert [model.get_variable(name).type for name in ("bus.count", "enabled")] == [
        "integer",
        "boolean",
    ]
    assert {"x", "gravity"} <= set(model.parameters) and "u" not in model.parameters
    assert model.fixed_step is None


def test_an_array_is_named_by_its_elements(load_reference_model):
    assert [load_reference_model(3).get_variable(f"w[{index}]").start for index in (1, 2)] == [0, 1]
    with pytest.raises(UsageError, match=r"Did you mean 'w\[1\]' or 'w\[2\]'"):
        load_reference_model(3).get_variable("w")


def test_identity_depends_on_archive_content(build_reference_files, write_archive):
    files = build_reference_files()
    changed = files | {"resources/number.txt": "43"}
    assert load_model(write_archive(files)).identity != load_model(write_archive(changed)).identity


def test_nonconforming_description_is_tolerated(build_reference_files, write_archive):
    files = build_reference_files()
    flaws = {
        'unit="V"': 'unit="V" declaredType="Undefined" vendor="x"',
        'causality="parameter" variability="fixed"': 'causality="parameter"',
        'min="-5"': 'min="low"',
        '<Unknown index="5"': '<Unknown dependencies="1  999 " index="5"',
        "<ModelStructure>": '<ModelStructure><Outputs><Unknown index="999"/></Outputs>',
        "<Enumeration>": '<!-- a comment --><Enumeration colour="red">',
    }
    for original, flawed in flaws.items():
        assert original in files[XML]
        files[XML] = files[XML].replace(original, flawed)
    files[XML] = files[XML].encode("utf-16")
    assert_runs(
        write_archive({name.replace("/", "\\"): content for name, content in files.items()})
    )


def test_a_description_cannot_read_other_files(build_reference_files, write_archive, tmp_path):
    (tmp_path / "other.xml").write_text(
        '<ScalarVariable name="secret" valueReference="0"><Real/></ScalarVariable>'
    )
    files = build_reference_files()
    entity = f'<!DOCTYPE x [<!ENTITY other SYSTEM "{(tmp_path / "other.xml").as_uri()}">]>'
    files[XML] = entity + files[XML].replace("</ModelVariables>", "&other;</ModelVariables>")
    with pytest.raises(UsageError, match="Entity 'other' not defined"):
        load_model(write_archive(files))


def test_sources_are_compiled_where_there_is_no_binary(build_reference_files, write_archive):
    assert_runs(write_archive(remove_directories(build_reference_files(), "binaries")))


def test_compile_error_is_reported(build_reference_files, write_archive):
    files = remove_directories(build_reference_files(), "binaries") | {
        "sources/rig.h": "#error needs a toolbox"
    }
    with pytest.raises(UsageError, match=r"did not compile.*needs a toolbox"):
        start_simulator(write_archive(files))


def test_a_missing_binary_names_the_platforms_present(build_reference_files, write_archive):
    files = remove_directories(build_reference_files(), "binaries", "sources") | {
        "binaries/win32/rig.dll": ""
    }
    with pytest.raises(UsageError, match="has binaries for win32 and no sources"):
        start_simulator(write_archive(files))


def test_a_missing_shared_library_is_named(
    build_reference_files, write_archive, tmp_path, c_compiler
):
    (tmp_path / "vendor.c").write_text("int vendor(void) { return 0; }")
    (tmp_path / "model.c").write_text("int vendor(void); int model(void) { return vendor(); }")
    for arguments in (["libvendor.so", "vendor.c"], ["binary", "model.c", "-L.", "-lvendor"]):
        subprocess.run([c_compiler, "-shared", "-fPIC", "-o", *arguments], cwd=tmp_path, check=True)
    files = build_reference_files()
    files[get_binary_name(files)] = (tmp_path / "binary").read_bytes()
    with pytest.raises(UsageError, match=r"does not load \(.*libvendor\.so"):
        start_simulator(write_archive(files))


def test_instantiation_error_includes_fmu_log(build_reference_files, write_archive):
    with pytest.raises(UsageError, match=r"cannot be started.*no licence"):
        start_simulator(write_archive(remove_directories(build_reference_files(), "resources")))


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/out", "..\\out", "C:\\out", "C:out"])
def test_archive_path_traversal_is_rejected(build_reference_files, write_archive, name):
    with pytest.raises(UsageError, match="outside the archive's directory"):
        load_model(write_archive(build_reference_files() | {name: ""}))


def test_oversized_archive_is_rejected_before_unpacking(build_reference_files, write_archive):
    path = write_archive(build_reference_files())
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr("resources/table", "")
        packed.getinfo("resources/table").file_size = archive.MAX_UNPACKED_BYTES + 1
    with pytest.raises(UsageError, match="limits are 4 GiB"):
        load_model(path)


def test_oversized_array_is_rejected(build_reference_files, write_archive):
    files = build_reference_files(3)
    files[XML] = files[XML].replace('Dimension start="2"', 'Dimension start="9999999999"')
    with pytest.raises(UsageError, match="more than 2,000,000 values"):
        load_model(write_archive(files))


def test_too_many_variables_are_rejected_before_tree_is_built(
    build_reference_files, write_archive, monkeypatch
):
    monkeypatch.setattr("fmus.loading.description._MAX_UNCOUNTED_BYTES", 0)
    assert load_model(write_archive(build_reference_files())).outputs
    monkeypatch.setattr("fmus.loading.description.MAX_VARIABLES", 10)
    files = build_reference_files()
    files[XML] = files[XML].partition("</ModelVariables>")[0]  # No tree can be built from this.
    with pytest.raises(UsageError, match="more than 10 values"):
        load_model(write_archive(files))


def test_invalid_fmu_files_are_rejected(build_reference_files, write_archive, tmp_path):
    truncated = write_archive(build_reference_files())
    truncated.write_bytes(truncated.read_bytes()[:500])
    cases = {
        tmp_path / "absent.fmu": "There is no model file",
        truncated: "not a ZIP archive",
        write_archive({f"Rig/{XML}": ""}): "no modelDescription.xml in its root directory",
        write_archive({XML: "<fmiModelDescription"}): "cannot read modelDescription.xml",
        write_archive(
            {XML: '<fmiModelDescription fmiVersion="4.0"><ModelVariables/></fmiModelDescription>'}
        ): "4.0",
    }
    for path, message in cases.items():
        with pytest.raises(UsageError, match=message):
            load_model(path)
