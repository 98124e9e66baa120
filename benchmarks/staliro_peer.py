"""ψ-TaLiRo searching an FMU through FMPy. loop_speed.py runs this in an environment of its own.

Reads a job as JSON from standard input, and prints the time and robustness of each simulation. The
peer uses every available speed-up: the FMU is unpacked and loaded once, only the outputs are
recorded, and requirements go to Banquo, its compiled monitor.
"""

import json
import sys
import time

import fmpy
import numpy as np
import staliro
from staliro import optimizers, signals
from staliro.specifications.banquo import Banquo

OPTIMISERS = {"annealing": optimizers.DualAnnealing, "uniform": optimizers.UniformRandom}


def main(job: dict) -> None:
    directory = fmpy.extract(job["fmu"], job["directory"])
    description = fmpy.read_model_description(directory, validate=False)
    instance = fmpy.instantiate_fmu(directory, description, job["interface"])
    stop_time, names = job["stop_time"], list(job["inputs"])
    starts = {
        name: np.linspace(0, stop_time, len(bounds), endpoint=False)
        for name, bounds in job["inputs"].items()
    }
    knots = np.append(np.unique(np.round(np.concatenate([*starts.values()]), 12)), stop_time)
    midpoints = (knots[:-1] + knots[1:]) / 2
    predicates = [compile(text, "predicate", "eval") for text in job["predicates"]]
    predicate_names = [f"p{index}" for index in range(len(predicates))]

    @staliro.model
    def simulate_plant(sample):
        table = np.zeros(2 * len(midpoints), [(name, float) for name in ("time", *names)])
        table["time"] = np.repeat(knots, 2)[1:-1]
        for name in names:
            table[name] = np.repeat(sample.signals[name].at_times(midpoints), 2)
        result = fmpy.simulate_fmu(
            directory,
            validate=False,
            model_description=description,
            fmu_instance=instance,
            fmi_type=job["interface"],
            stop_time=stop_time,
            output_interval=job["interval"],
            record_events=False,
            input=table,
            start_values=dict(sample.static),
            output=job["outputs"],
        )
        instance.reset()
        columns = [eval(code, {"np": np, "signals": result}).tolist() for code in predicates]
        states = [
            dict(zip(predicate_names, row, strict=True)) for row in zip(*columns, strict=True)
        ]
        return staliro.Trace(times=np.rint(1e6 * result["time"]).tolist(), states=states)

    formula = Banquo.parse_stl(job["formula"])

    @staliro.specification
    def evaluate_requirement(trace):
        robustness = float(formula.evaluate(trace).value)
        print("simulated", time.time(), robustness, flush=True)
        if robustness < 0 and job["stop_at_violation"]:
            sys.exit()  # Dual annealing would stop only at its next improvement.
        return robustness

    options = staliro.TestOptions(
        tspan=(0, stop_time),
        iterations=job["budget"],
        seed=job["seed"] + 1,
        static_inputs={name: tuple(bounds) for name, bounds in job["parameters"].items()},
        signals={
            name: staliro.SignalInput(
                control_points=list(map(tuple, bounds)), factory=signals.piecewise_constant
            )
            for name, bounds in job["inputs"].items()
        },
    )
    staliro.test(simulate_plant, evaluate_requirement, OPTIMISERS[job["optimiser"]](), options)


if __name__ == "__main__":
    main(json.load(sys.stdin))
