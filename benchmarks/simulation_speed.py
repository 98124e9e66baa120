"""Time one simulation beside FMPy's simulate_fmu and beside the FMU's own C code.

    python benchmarks/simulation_speed.py [MODEL ...] [--stop-time T]

A model is a bundled plant's directory name, an .fmu or a .mo file; the default is all bundled
plants. Times are CPU milliseconds, ours summed over parent and worker. "C" replays the FMI calls
of our run from a compiled list, with no solver between them. Errors are the largest difference in
a real output from a run at tight tolerance, relative to that output's size.
"""

import argparse
import ctypes
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fmpy
import numba
import numpy as np
import psutil

import fmus
from fmus.model import MODEL_EXCHANGE, System, load_model
from fmus.protocol.input_table import build_input_table
from fmus.protocol.messages import Job
from fmus.protocol.sample_buffer import SampleBuffer
from fmus.protocol.settings import make_plan
from fmus.simulator import Settings, Simulator, Status, create_worker_config
from fmus.worker.kernels import fmi
from fmus.worker.kernels.native import call_function
from fmus.worker.runner import FmuRunner
from specs.stimulus import Stimulus, Waveform

PLANTS = Path(fmus.__file__).parent / "plants"
ROUND_COUNT, ROUND_SECONDS = 5, 0.4


def load_workload(name, stop_time):
    """Return a model, stop time, sample interval and random stimulus, from its problem file."""
    path = next((PLANTS / name).glob("*.mo"), None) or Path(name)
    model = load_model(path)
    problems = sorted(path.parent.glob("*.toml"))
    problem = tomllib.loads(problems[0].read_text(encoding="utf-8")) if problems else {}
    model_section = problem.get("model", {})
    stop_time = stop_time or model_section.get("stop_time") or model.default_stop_time
    rng, inputs = np.random.default_rng(0), {}
    for key, shape in problem.get("inputs", {}).items():
        if isinstance(shape, dict) and "range" in shape:
            count = shape.get("segments", 1)
            times = np.arange(count) * stop_time / count
            inputs[key] = Waveform(times=times, values=rng.uniform(*shape["range"], count))
    return model, stop_time, model_section.get("sample_interval"), Stimulus(inputs=inputs)


def get_total_cpu_time():
    """Return the CPU seconds of this process and of its running and exited workers."""
    process = psutil.Process()
    worker_seconds = sum(sum(worker.cpu_times()[:4]) for worker in process.children(recursive=True))
    return time.process_time() + sum(process.cpu_times()[2:4]) + worker_seconds


def measure_cpu_time(action, clock=time.process_time):
    """Return the CPU seconds of one call of ``action``, averaged over ``ROUND_SECONDS``."""
    start_time, start_cpu_time, count = time.perf_counter(), clock(), 0
    while time.perf_counter() - start_time < ROUND_SECONDS:
        action()
        count += 1
    return (clock() - start_cpu_time) / count


@numba.njit
def replay_calls(components, calls, reals):
    for i in range(len(calls)):
        index, function, shape, a, b, c, d, e, f = calls[i]
        component = components[index]
        if shape == 0:
            call_function(function, component, a, b, c, d, e, f)
        elif shape == 1:
            call_function(function, component, reals[i, 0])
        else:
            call_function(function, component, reals[i, 0], reals[i, 1], a, b, c, d, e)


def record_fmi_calls(model, settings, stimulus, directory):
    """Record the FMI calls of one run, and return a function that replays them."""
    plan = make_plan(model, settings)
    config = create_worker_config(model, plan, directory)
    runner = FmuRunner(config, SampleBuffer(directory, len(plan.time), len(plan.columns)))
    runner.load_kernels()
    runner.prepare_model()
    driver, calls, reals, referenced_objects = runner._driver, [], [], []

    def wrap_function(index, address, double_count, data):
        integer_count = (6, 0, 5)[double_count]
        types = [
            ctypes.c_int64,
            *[ctypes.c_double] * double_count,
            *[ctypes.c_int64] * integer_count,
        ]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *types)
        original = prototype(int(address))

        def record_call(component, *arguments):
            integer_arguments = [*arguments[double_count:], *[0] * (6 - integer_count)]
            if data:  # The argument's buffer will be overwritten, so the replay needs a copy.
                buffer_index, size = data
                referenced_objects.append(
                    ctypes.create_string_buffer(
                        ctypes.string_at(integer_arguments[buffer_index], size)
                    )
                )
                integer_arguments[buffer_index] = ctypes.addressof(referenced_objects[-1])
            calls.append((index, address, double_count, *integer_arguments))
            reals.append((*arguments[:double_count], 0.0, 0.0)[:2])
            return original(component, *arguments)

        referenced_objects.append(prototype(record_call))
        return ctypes.cast(referenced_objects[-1], ctypes.c_void_p).value

    if isinstance(model, System):
        layout = driver._layout
        targets = [
            (layout.part_records[part], layout.port_tables[part]) for part in config.model.parts
        ]
    else:
        targets = [(driver._fmu, driver._port_table)]
    for index, ((record,), port_table) in enumerate(targets):
        for name in filter(record.__getitem__, fmi.FUNCTIONS):
            data = (0, 8 * int(record["state_count"])) if name == "set_states" else None
            double_count = {"set_time": 1, "do_step": 2}.get(name, 0)
            record[name] = wrap_function(index, record[name], double_count, data)
        for ports, names in port_table.groups:
            for port, name in zip(ports, names, strict=True):
                size = int(port["value_count"]) * np.dtype(fmi.STORAGE[port["storage"]]).itemsize
                data = (2, size) if name.startswith("Set") else None
                port["function"] = wrap_function(index, port["function"], 0, data)
    job = Job(
        input_table=build_input_table(model, plan, stimulus), is_confirmation=False, refinement=1
    )
    loop = driver._loop

    def record_loop():
        calls.clear()  # The replay initializes the instances as the recorded run did.
        reals.clear()
        loop()

    driver._loop = record_loop
    runner.run_job(job)
    table, times = np.array(calls, np.int64), np.array(reals)
    # These own the arrays that the calls write to.
    referenced_objects += [driver._loop, driver._cvode]
    driver._cvode = None
    driver._loop = lambda retained=referenced_objects: replay_calls(
        np.array([instance.component for instance in runner._instances]), table, times
    )

    def replay_run():
        for instance in runner._instances:
            instance.free_instance()
        runner.prepare_model()
        runner.run_job(job)

    replay_run()
    return replay_run


def simulate_with_fmpy(model, simulator, stimulus):
    """Return the result and CPU seconds of simulate_fmu, on the same samples and input steps."""
    stop_time = simulator.time[-1]
    knots = np.unique(np.concatenate([[0], *(w.times for w in stimulus.inputs.values())]))
    times = np.append(np.repeat(knots, 2)[1:], stop_time)
    table = np.zeros(len(times), [(name, float) for name in ("time", *stimulus.inputs)])
    table["time"] = times
    for name, waveform in stimulus.inputs.items():
        table[name] = np.repeat(waveform.evaluate_at(knots), 2)
    start_time = time.process_time()
    result = fmpy.simulate_fmu(
        str(model.file),
        validate=False,
        stop_time=stop_time,
        output_interval=simulator.time[1],
        fmi_type="ModelExchange" if simulator.interface == MODEL_EXCHANGE else "CoSimulation",
        input=table if stimulus.inputs else None,
    )
    return result, time.process_time() - start_time


def compute_error(model, result, reference):
    max_error = 0.0
    for name in model.outputs:
        if model.get_variable(name).type == "real" and name in (result.dtype.names or ()):
            rows = np.searchsorted(result["time"], reference.time + 1e-9 * reference.time[-1]) - 1
            difference = np.abs(result[name][rows] - reference[name]).max()
            max_error = max(max_error, difference / (np.abs(reference[name]).max() or 1))
    return max_error


def measure_model(model, settings, stimulus):
    with Simulator(model, settings) as simulator, tempfile.TemporaryDirectory() as directory:
        outcome = simulator.run(stimulus)
        if outcome.status is not Status.OK:
            return outcome.message
        reference = simulator.run(stimulus, confirm=True, refine=False).trace
        simulator.run(stimulus)
        result, fmpy_seconds = min(
            (simulate_with_fmpy(model, simulator, stimulus) for _ in range(2)), key=lambda r: r[1]
        )
        replay_run = record_fmi_calls(model, settings, stimulus, Path(directory))
        rounds = [
            (
                measure_cpu_time(lambda: simulator.run(stimulus), get_total_cpu_time),
                measure_cpu_time(replay_run),
            )
            for _ in range(ROUND_COUNT)
        ]
        our_seconds, c_seconds = np.median(rounds, axis=0)
    trace = np.rec.fromarrays(list(outcome.trace.values()), names=list(outcome.trace))
    errors = " | ".join(
        f"{compute_error(model, table, reference):.0e}" for table in (trace, result)
    )
    times = " | ".join(f"{1e3 * seconds:.2f}" for seconds in (our_seconds, c_seconds, fmpy_seconds))
    return f"{times} | {our_seconds / c_seconds:.2f} | {fmpy_seconds / our_seconds:.0f} | {errors}"


def list_single_plants():
    """Return the directory names of the bundled plants that are not systems."""
    return sorted(path.name for path in PLANTS.iterdir() if len([*path.glob("*.mo")]) == 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list_single_plants())
    parser.add_argument("--stop-time", type=float)
    arguments = parser.parse_args()
    print("| Model | Interface | Ours | C | FMPy | Ours / C | FMPy / ours | Error | FMPy's |")
    print("|---" * 9 + "|")
    for name in arguments.models:
        model, stop_time, interval, stimulus = load_workload(name, arguments.stop_time)
        for interface in model.interfaces:
            settings = Settings(stop_time, interval, interface)
            # OpenModelica's FMUs crash a process that has made a thousand instances of another.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                measurements = pool.submit(measure_model, model, settings, stimulus).result()
            print(f"| {model.path.stem} | {interface} | {measurements} |", flush=True)


if __name__ == "__main__":
    main()
