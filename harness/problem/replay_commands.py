"""Reads input files, and formats the commands that replay them."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from fmus.loading.variables import Variable
from fmus.model import MODEL_EXCHANGE, Fmu
from harness.formatting import format_command
from harness.problem.problem import Problem
from specs.atomic_write import write_atomically
from specs.errors import UsageError, prefix_errors
from specs.io.tables import read_stimulus, read_table, write_stimulus
from specs.stimulus import Stimulus, Waveform
from specs.trace import Floats

logger = logging.getLogger(__name__)

# FMPy splits a header at each comma and strips its ends. A spreadsheet must not see a formula.
_FMPY_COLUMN_NAME = re.compile(r'[^-+=@\s",][^\r\n",]*(?<!\s)')
_FMPY_ARGUMENT = re.compile(r"[^-\x00-\x1f][^\x00-\x1f]*")


def format_simulate_command(problem: Problem, file: Path, precise: bool) -> list[str]:
    """The command as a list of one, or of none if the problem has no file."""
    if problem.source is None:
        return []
    arguments = [problem.source, "--input", file.absolute(), "--output", "replay.csv"]
    arguments += [f"--define={name}={value!r}" for name, value in problem.overrides.items()]
    return [format_command("fmu-falsify", "simulate", *arguments, *["--precise"] * precise)]


def format_fmpy_command(problem: Problem, file: Path, stimulus: Stimulus) -> list[str]:
    """The command as a list of one, or of none if FMPy cannot repeat this simulation.

    Writes the input beside ``file`` in FMPy's layout. FMPy would by default prefer co-simulation,
    and a tolerance too loose to find events.
    """
    model = problem.model
    if not isinstance(model, Fmu) or not model.fmpy_compatible:
        return []
    inputs, parameters = (
        _group_arrays(model, stimulus.inputs),
        _group_arrays(model, stimulus.parameters),
    )
    outputs = _group_arrays(model, (*problem.outputs, *sorted(problem.requirement_signals)))
    is_model_exchange = problem.simulation_config.interface == MODEL_EXCHANGE
    if (
        not all(map(_FMPY_COLUMN_NAME.fullmatch, inputs))
        or not all(map(_FMPY_ARGUMENT.fullmatch, (*parameters, *outputs)))
        # FMPy's solver holds an input between its own steps, and drops an alias's sign.
        or (is_model_exchange and any(waveform.linear for waveform in stimulus.inputs.values()))
        or any(
            model.get_variable(n).address.negated
            for n in (*problem.space.names, *problem.requirement_signals)
        )
    ):
        return []
    arguments: list[object] = ["fmpy", "simulate", model.file, "--start-time", 0]
    stop, interval = problem.stop_time, problem.simulation_config.sample_interval
    if is_model_exchange:
        arguments += ["--interface-type", "ModelExchange", "--relative-tolerance", "1e-10"]
        # FMPy aborts where rounding puts a sample just before a time event. So all come just after.
        stop = float(f"{stop * (1 + 2e-10):.12g}")
        interval = float(f"{interval * (1 + 1e-10):.12g}")
    else:
        arguments += ["--interface-type", "CoSimulation"]
    arguments += ["--stop-time", stop, "--output-interval", interval]
    if inputs:
        fmpy_file = file.with_stem(f"{file.stem}-fmpy")
        _write_fmpy_input(fmpy_file, read_table(file, stimulus.inputs), inputs)
        arguments += ["--input-file", fmpy_file.absolute()]
    if parameters:
        arguments.append("--start-values")
    for name, elements in parameters.items():
        values = (
            _format_literal(stimulus.parameters.get(v.name, v.start or 0), v.type) for v in elements
        )
        arguments += [elements[0].start_value_name or name, " ".join(values)]
    arguments += ["--output-variables", *outputs] * bool(outputs)
    return [format_command(*arguments, "--output-file", "replay.csv")]


def read_input(source: str | None, problem: Problem, dataset: Path) -> Stimulus:
    """From a table, a record's file or a record's id. What the problem fixes may be left out.

    A parameter that the problem fixes has the problem's value. Logs each conflict between the two.
    """
    path, space = Path(source or ""), problem.space
    if source is None:
        stimulus = Stimulus()
    elif path.suffix.lower() == ".h5":
        from harness.dataset.store import read_record_file

        stimulus = read_record_file(path).stimulus
    elif path.exists() or path.suffix or not dataset.exists():
        stimulus = _read_input_file(path, problem)
    else:
        from harness.dataset.store import Dataset

        opened_dataset = Dataset.open(dataset)
        stimulus = opened_dataset.read_record(opened_dataset.find_record_id(source), ()).stimulus
    inputs = dict(stimulus.inputs)
    parameters = dict(stimulus.parameters)
    with prefix_errors(source):
        for name, waveform in inputs.items():
            problem.model.get_input(name)
            waveform.require_start_before(problem.stop_time)
    for name, value in stimulus.parameters.items():
        if name in space.fixed_waveforms and value != (fixed_value := space.bounds[name][0]):
            logger.warning(
                "%s has %s = %r, but the problem's %r is used.", source, name, value, fixed_value
            )
            parameters[name] = fixed_value
        elif name not in space.names and value != problem.get_start_value(name):
            logger.warning("%s sets %s = %r, which the problem does not.", source, name, value)
    for name in space.names:
        if name in inputs or name in parameters:
            continue
        if name not in space.fixed_waveforms:
            raise UsageError(f"{source or '--input'}: {name} is searched, so it needs a column.")
        if name in space.input_names:
            inputs[name] = space.fixed_waveforms[name]
        else:
            parameters[name] = space.bounds[name][0]
    return Stimulus(inputs=inputs, parameters=parameters)


def write_model_input(path: Path, problem: Problem, stimulus: Stimulus) -> None:
    """Write every input of the model, in its order and type, since Simulink matches by position.

    An input that ``stimulus`` lacks has its start value.
    """
    variables = [problem.model.get_variable(name) for name in problem.model.inputs]
    inputs = {
        v.name: Waveform(times=np.zeros(1), values=np.full(1, v.start or 0.0)) for v in variables
    }
    dtypes = {
        v.name: bool if v.type == "boolean" else np.int32 for v in variables if v.type != "real"
    }
    complete_stimulus = Stimulus(
        inputs={**inputs, **stimulus.inputs}, parameters=stimulus.parameters
    )
    write_stimulus(path, complete_stimulus, problem.stop_time, dtypes)


def _read_input_file(path: Path, problem: Problem) -> Stimulus:
    """Also accepts a complete trace. Its outputs are skipped, not read as start values."""
    units = {variable.name: variable.unit for variable in problem.model.variables}
    columns, space = read_stimulus(path, units=units).inputs, problem.space
    outputs = set(problem.outputs) - set(space.names)
    if not outputs or not outputs <= columns.keys():
        return read_stimulus(path, problem.model.parameters, units=units)
    return Stimulus(
        inputs={name: columns[name] for name in problem.model.inputs if name in columns},
        parameters={n: float(columns[n].values[0]) for n in space.parameter_names if n in columns},
    )


def _group_arrays(model: Fmu, names: Iterable[str]) -> dict[str, list[Variable]]:
    """The variables as FMPy knows them: an array has one name for all of its elements."""
    groups: dict[str, list[Variable]] = {model.get_variable(n).array or n: [] for n in names}
    for variable in model.variables:
        groups.get(variable.array or variable.name, []).append(variable)
    return groups


def _write_fmpy_input(
    path: Path, table: Mapping[str, Floats], inputs: Mapping[str, list[Variable]]
) -> None:
    """Each array is one column, with spaces between its elements."""
    columns = {"time": table["time"][:, None]}
    for name, elements in inputs.items():
        values = (table.get(v.name, np.full(len(table["time"]), v.start or 0.0)) for v in elements)
        columns[name] = np.column_stack([*values])
    cells = ([" ".join(map(repr, row)) for row in array.tolist()] for array in columns.values())
    lines = map(",".join, [columns, *zip(*cells, strict=True)])
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())


def _format_literal(value: float, type: str) -> str:
    if type == "boolean":
        return "true" if value else "false"
    if type != "real":
        return str(int(value))
    # Python's argument parser would take -1e-05 for an option.
    return np.format_float_positional(value, trim="0")
