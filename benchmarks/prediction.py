"""How well the learned automaton predicts held-out inputs, after two traces and after eight.

It learns from the default first input, and then from uniform random ones. Errors are medians over
new uniform random inputs and over the requirements' signals; of several seeds, the worst is shown.
"""

import argparse

import numpy as np
from suite import DEVELOPMENT, FIRST_SEED, PORTS, get_problem_label
from threadpoolctl import threadpool_limits

from fmus.simulator import Simulator
from harness import Problem
from harness.problem.assessment import select_observed_signals
from specs.search.input_sampler import InputSampler
from specs.strategy import Observation
from surrogates.data.preprocessing import to_training_trace
from surrogates.learning.learner import Learner


def compute_prediction_errors(
    problem: Problem, seed: int, test_count: int, max_count: int
) -> list[float]:
    """Return the relative RMS error after 2 traces, and after 8 unless ``max_count`` is less."""
    space, rng, traces = problem.space, np.random.default_rng(seed), []
    first_point = InputSampler(space, rng).sample_initial_point()
    points = [first_point, *rng.random((7 + test_count, space.dimension))]
    with Simulator(problem.model, problem.get_settings(problem.observe == "all")) as simulator:
        for point in map(space.repair_point, points):
            stimulus = space.decode_point(point)
            trace = select_observed_signals(problem, simulator.run(stimulus).trace)
            observation = Observation(stimulus=stimulus, point=point, trace=trace, robustness={})
            traces.append(to_training_trace(observation, space.names, problem.time[1]))
    learner = Learner(
        space.bounds,
        problem.requirement_signals,
        method="nha",
        structure=None,
        rng=rng,
        declarations=problem.declarations,
    )
    automata = [learner.update(traces[:n])[0].automaton for n in (1, 2, 4, 8) if n <= max_count]
    signals = sorted(problem.requirement_signals - {"time", *space.names})
    deviations = {name: np.std([trace[name] for trace in traces]) for name in signals}
    errors = []
    for automaton in automata[1::2]:
        pairs = [(automaton.predict_from_signals(trace).trace, trace) for trace in traces[8:]]
        signal_errors = [
            np.sqrt(np.mean((predicted[name] - actual[name]) ** 2)) / deviations[name]
            for predicted, actual in pairs
            for name in signals
        ]
        errors.append(np.median(signal_errors))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "problems",
        nargs="*",
        default=["chasing-cars", "automatic-transmission", *PORTS, *DEVELOPMENT],
    )
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--inputs", type=int, default=50)
    parser.add_argument("--observe", choices=["outputs", "all"], default="outputs")
    parser.add_argument("--traces", type=int, choices=[2, 8], default=8)
    arguments = parser.parse_args()
    print("| Plant | Two traces | Eight traces |\n|---|---|---|")
    for name in arguments.problems:
        problem = Problem.load(name).select_requirements(observe=arguments.observe)
        seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
        with threadpool_limits(1), np.errstate(all="ignore"):
            max_errors = np.max(
                [
                    compute_prediction_errors(problem, seed, arguments.inputs, arguments.traces)
                    for seed in seeds
                ],
                axis=0,
            )
        print(
            f"| {get_problem_label(name)} |",
            " | ".join(f"{error:.2g}" for error in max_errors),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
