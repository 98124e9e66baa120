"""Time the master beside FMPy's simulate_ssp and beside the FMUs' own C code.

    python benchmarks/systems/master_speed.py

The system is the bundled governed drive, over 30 s in 10,000 steps. Larger ones are a chain of such
pairs, in which each drive's speed is the next governor's target. Times are CPU milliseconds, ours
summed over parent and worker. "C" replays the same FMI calls from a compiled list.
"""

import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from fmpy.ssp.simulation import simulate_ssp

from fmus import plants
from fmus.model import CO_SIMULATION, MODEL_EXCHANGE, Source, load_model, load_system
from fmus.simulator import Settings, Simulator, Status
from specs.stimulus import Stimulus

sys.path.insert(0, str(Path(__file__).parents[1]))
from simulation_speed import get_total_cpu_time, measure_cpu_time, record_fmi_calls

DIRECTORY = plants.find_problem_file("governed-drive").parent
STOP_TIME, STEP, ROUND_COUNT = 30, 0.003, 3
SSD = """<ssd:SystemStructureDescription version="1.0" name="GovernedDrive"
    xmlns:ssd="http://ssp-standard.org/SSP1/SystemStructureDescription">
<ssd:System name="root">
<ssd:Connectors><ssd:Connector name="speed" kind="output"/></ssd:Connectors>
<ssd:Elements>
<ssd:Component name="drive" source="resources/Drive.fmu"><ssd:Connectors>
<ssd:Connector name="torque" kind="input"/><ssd:Connector name="speed" kind="output"/>
</ssd:Connectors></ssd:Component>
<ssd:Component name="control" source="resources/Governor.fmu"><ssd:Connectors>
<ssd:Connector name="speed" kind="input"/><ssd:Connector name="torque" kind="output"/>
</ssd:Connectors></ssd:Component>
</ssd:Elements><ssd:Connections>
<ssd:Connection startElement="drive" startConnector="speed" endConnector="speed"/>
<ssd:Connection startElement="drive" startConnector="speed"
    endElement="control" endConnector="speed"/>
<ssd:Connection startElement="control" startConnector="torque"
    endElement="drive" endConnector="torque"/>
</ssd:Connections></ssd:System></ssd:SystemStructureDescription>"""


def measure_system(system, interface):
    """Return the median CPU seconds of one simulation."""
    with Simulator(system, Settings(STOP_TIME, STEP, interface)) as simulator:
        outcome = simulator.run(Stimulus())
        assert outcome.status is Status.OK, outcome.message
        rounds = [
            measure_cpu_time(lambda: simulator.run(Stimulus()), get_total_cpu_time)
            for _ in range(ROUND_COUNT)
        ]
    return np.median(rounds)


def compare_with_fmpy(directory):
    package = directory / "GovernedDrive.ssp"
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("SystemStructure.ssd", SSD)
        for name in ("Drive", "Governor"):
            archive.write(load_model(DIRECTORY / f"{name}.mo").file, f"resources/{name}.fmu")
    fmpy_rounds = []
    for _ in range(ROUND_COUNT):
        start_time = time.process_time()
        simulate_ssp(str(package), stop_time=STOP_TIME, step_size=STEP)
        fmpy_rounds.append(time.process_time() - start_time)
    ours, fmpy = measure_system(load_model(package), CO_SIMULATION), np.median(fmpy_rounds)
    print(f"Ours {1e3 * ours:.1f}, FMPy {1e3 * fmpy:.0f}, FMPy / ours {fmpy / ours:.1f}\n")


def load_chain(pair_count):
    parts, connections = {}, {}
    for index in range(pair_count):
        drive, control = f"drive{index}", f"control{index}"
        parts |= {drive: DIRECTORY / "Drive.mo", control: DIRECTORY / "Governor.mo"}
        connections[f"{drive}.torque"] = f"{control}.torque"
        connections[f"{control}.speed"] = f"{drive}.speed"
        # Each target stays near the initial speed, so that the number of events does not grow.
        source = f"drive{index - 1 if index else 0}.speed"
        connections[f"{control}.target"] = Source(source, factor=0.1, offset=56)
    return load_system(parts, connections)


def measure_chain(pair_count, interface):
    """Return the CPU seconds of one simulation, and of its FMI calls alone."""
    system, settings = load_chain(pair_count), Settings(STOP_TIME, STEP, interface)
    with tempfile.TemporaryDirectory() as directory:
        replay_run = record_fmi_calls(system, settings, Stimulus(), Path(directory))
        c_seconds = np.median([measure_cpu_time(replay_run) for _ in range(ROUND_COUNT)])
    return measure_system(system, interface), c_seconds


def main():
    with tempfile.TemporaryDirectory() as directory:
        compare_with_fmpy(Path(directory))
    print("| Parts | Interface | Ours | C | Ours / C |\n|---|---|---|---|---|")
    for interface in (MODEL_EXCHANGE, CO_SIMULATION):
        for pair_count in (1, 10):
            # OpenModelica's FMUs crash a process that has made a thousand instances.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                ours, c_seconds = pool.submit(measure_chain, pair_count, interface).result()
            times = f"{1e3 * ours:.1f} | {1e3 * c_seconds:.1f} | {ours / c_seconds:.2f}"
            print(f"| {2 * pair_count} | {interface} | {times} |", flush=True)


if __name__ == "__main__":
    main()
