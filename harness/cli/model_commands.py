"""The commands that inspect one model, one input or one log."""

import itertools
import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli.parameters import (
    DatasetOption,
    JsonFile,
    JunitFile,
    ProblemName,
    expand_wildcards,
    prepare_outputs,
    write_results,
)
from harness.formatting import format_command, format_count, format_table, print_lines
from harness.options import DEFAULT_DATASET
from specs.errors import UsageError, format_unknown_name

ClassName = Annotated[
    str | None, Option("--class", metavar="NAME", help="Which model of a .mo file with several.")
]
Libraries = Annotated[
    list[Path] | None, Option("--library", metavar="PATH", help="A Modelica library; repeatable.")
]


def init_problem(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL...",
            help="An .fmu, .mo, .ssp or .ssd file. Several form a system.",
            callback=expand_wildcards,
        ),
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Default: MODEL.toml, or system.toml.")
    ] = None,
    class_name: ClassName = None,
    libraries: Libraries = None,
) -> None:
    """Write a commented problem file from the model's description."""
    from fmus.model import load_model, load_system
    from fmus.systems.proposals import propose_connections
    from harness.problem.problem_file import PLACEHOLDER
    from harness.problem.template import format_problem_template

    output = output or Path(f"{models[0].stem if len(models) == 1 else 'system'}.toml")
    if output.exists():
        raise UsageError(f"{output} exists already. Delete it, or choose another with --output.")
    libraries, proposals = libraries or [], {}
    files: str | dict[str, str]
    if len(models) == 1:
        model = load_model(models[0], class_name, libraries=libraries)
        files = _format_relative_path(models[0], output)
    elif class_name:
        raise UsageError("--class applies to one MODEL. Give a part's class in the problem file.")
    else:
        parts = _assign_part_names(models)
        proposals = propose_connections(load_system(parts, libraries=libraries))
        connections = {key: sources[0] for key, sources in proposals.items() if len(sources) == 1}
        model = load_system(parts, connections, libraries=libraries)
        files = {name: _format_relative_path(path, output) for name, path in parts.items()}
    prepare_outputs(output)
    library_paths = [_format_relative_path(library, output) for library in libraries]
    text = format_problem_template(model, files, class_name, library_paths, proposals)
    output.write_text(text, encoding="utf-8")
    print_lines(f'Wrote {output}. Replace every "{PLACEHOLDER}" in it, then:')
    print_lines(f"  {format_command('fmu-falsify', 'run', output)}")


def _format_relative_path(path: Path, problem_path: Path) -> str:
    path, directory = path.resolve(), problem_path.resolve().parent
    if path.anchor == directory.anchor:  # No relative path leads to another drive.
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()


def _assign_part_names(paths: list[Path]) -> dict[str, Path]:
    """Name each part after its file, as an identifier that a requirement can use unquoted."""
    parts: dict[str, Path] = {}
    for path in paths:
        name = stem = re.sub(r"^(?=\d)|\W+", "_", path.stem, flags=re.ASCII)
        suffixes = itertools.count(2)
        while name in parts:
            name = f"{stem}_{next(suffixes)}"
        parts[name] = path
    return parts


def list_variables(
    model: Annotated[str, Argument(metavar="MODEL", help="A model file, or a problem.")],
    search: Annotated[
        str, Argument(help="Text in the name or description, or a pattern such as bus.*.v")
    ] = "",
    causality: Annotated[
        str | None, Option(metavar="KIND", help="input, output, parameter, local or state.")
    ] = None,
    class_name: ClassName = None,
    libraries: Libraries = None,
) -> None:
    """List or search a model's variables."""
    from fmus import plants
    from fmus.model import load_model

    if model.lower().endswith(".toml") or plants.find_problem_file(model):
        from harness import Problem

        loaded_model = Problem.load(model).model
    else:
        loaded_model = load_model(model, class_name, libraries=libraries or ())
    causalities = {"input", "output", "parameter", "local", "state"}
    causalities |= {variable.causality for variable in loaded_model.variables}
    if causality is not None and causality not in causalities:
        raise UsageError(format_unknown_name("causality", causality, sorted(causalities)))
    pattern, states = search.lower(), set(loaded_model.states)
    rows = []
    for variable in loaded_model.variables:
        roles = [variable.causality, *["state"] * (variable.name in states)]
        matches = pattern in f"{variable.name} {variable.description}".lower() or fnmatchcase(
            variable.name.lower(), pattern
        )
        if matches and causality in (None, *roles):
            numbers = [
                "" if x is None else f"{x:g}"
                for x in (variable.minimum, variable.maximum, variable.start)
            ]
            rows.append(
                (
                    variable.name,
                    ", ".join(roles),
                    variable.type,
                    variable.unit,
                    *numbers,
                    variable.description,
                )
            )
    print_lines(
        format_table(
            ["name", "causality", "type", "unit", "min", "max", "start", "description"], rows
        )
    )
    print_lines(f"{len(rows)} of {format_count(len(loaded_model.variables), 'variable')}")


def simulate_input(
    problem: ProblemName,
    output: Annotated[Path, Option(metavar="FILE", help="The trace: .csv, .csv.gz or .mat.")],
    input: Annotated[
        str | None,
        Option(metavar="FILE", help="An input file, or a stored simulation's file or id."),
    ] = None,
    precise: Annotated[
        bool, Option("--precise", help="As a confirmation: tighter, finer and with event instants.")
    ] = False,
    dataset: DatasetOption = DEFAULT_DATASET,
    definitions: Annotated[
        list[str] | None,
        Option("--define", metavar="NAME=NUMBER", help="Override a definition; repeatable."),
    ] = None,
    save_input: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the input; as .mat, for Simulink.")
    ] = None,
) -> None:
    """Simulate one input, write the trace and evaluate it. Exits 3 if the simulation fails."""
    from fmus.protocol.settings import list_model_warnings
    from fmus.simulator import Simulator
    from harness import Problem
    from harness.cli.terminal import format_margins
    from harness.problem.assessment import create_record, evaluate_requirements
    from harness.problem.replay_commands import read_input, write_model_input
    from specs.io.tables import require_writable_format, write_table

    loaded_problem = Problem.load(problem)
    prepare_outputs(output, save_input, inputs=[*loaded_problem.input_files, dataset, input])
    require_writable_format(output)
    for definition in definitions or ():
        loaded_problem = loaded_problem.replace_definition(
            *_parse_definition(definition, loaded_problem.file.definitions)
        )
    print_lines(*(f"Note: {text}" for text in list_model_warnings(loaded_problem.model, ())))
    stimulus = read_input(input, loaded_problem, dataset)
    if save_input:
        write_model_input(save_input, loaded_problem, stimulus)
    with Simulator(loaded_problem.model, loaded_problem.get_settings()) as simulator:
        outcome = simulator.run(stimulus, confirm=precise)
    write_table(output, outcome.trace)
    confirms = "" if precise else None
    record = create_record(loaded_problem, stimulus, outcome, outcome.trace, confirms=confirms)
    assessment = evaluate_requirements(loaded_problem, record)
    for name, robustness in assessment.robustness.items():
        verdict = "violated" if name in assessment.violated else "not violated"
        margins = format_margins(
            assessment.margins[name], assessment.time_margins.get(name), robustness
        )
        print_lines(", ".join([f"{name}: {verdict}", f"robustness {robustness:.6g}", *margins]))
    if outcome.message:
        print_lines(f"The simulation ended early ({outcome.status}). {outcome.message}")
    print_lines(f"Wrote {format_count(len(outcome.trace.time), 'sample')} to {output}")
    raise Exit(3 if assessment.failed else 0)


def check_requirements(
    log: Annotated[Path, Argument(metavar="LOG", help="A CSV, MAT, MDF or Excel file.")],
    specs: Annotated[
        list[str] | None, Option("--spec", metavar="TEXT", help="A requirement; repeatable.")
    ] = None,
    problem: Annotated[
        Path | None, Option(metavar="FILE", help="Also the requirements of this problem file.")
    ] = None,
    json: JsonFile = None,
    junit: JunitFile = None,
) -> None:
    """Evaluate requirements on a recorded trace, with no FMU.

    Exit status: 0 nothing violated, 1 a requirement violated, 2 bad input, 3 no clean pass.
    """
    from harness.analysis.log_check import check_log
    from harness.cli.terminal import format_result_lines

    prepare_outputs(json, junit, inputs=[log, problem])
    result = check_log(log, specs or [], problem)
    write_results(result, log.name, json, junit)
    for requirement_result in result.requirements:
        print_lines(*format_result_lines(requirement_result, robustness_label="robustness"))
    raise Exit(result.exit_status)


def _parse_definition(text: str, known_names: Collection[str]) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if name not in known_names:
        raise UsageError(f"--define {text}: {format_unknown_name('definition', name, known_names)}")
    try:
        return name, float(value)
    except ValueError:
        raise UsageError(f"--define {text}: give a number after =.") from None
