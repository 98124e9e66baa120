"""Speed of a compiled rollout and of its gradient, beside torchdiffeq's ``odeint_event``.

The automaton has two modes with a 32-unit tanh network each, and switches about 500 times in 100 s
under 20 input segments. Both sides give the states at the ends of the segments. A gradient's time
includes its rollout. Times are the minimum CPU time of several repeats. Exits with 1 if a rollout
is less than 100 times as fast, a gradient less than 30 times, or the results disagree.
"""

import sys
import time
import timeit
from collections.abc import Callable

import numpy as np
import torch

from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.functions import Function, Network, Row
from tests.surrogates import reference_rollout

TIME = np.linspace(0, 100, 21)
NAMES = ("x", "v")
HIDDEN_UNIT_COUNT = 32
TOLERANCE = 1e-7
MIN_SPEEDUPS = {"Rollout": 100, "Gradient": 30}


def build_shuttle_automaton(rng: np.random.Generator) -> Automaton:
    """Return an automaton whose x oscillates between 0 and 1, at a speed set by v and the input."""

    def create_mode(name: str, velocity: str) -> Mode:
        size = sum(
            rows * columns for rows, columns in Network.get_layer_shapes(3, (HIDDEN_UNIT_COUNT,), 2)
        )
        network = Network(
            reads=(*NAMES, "u"),
            centre=np.zeros(3),
            spread=np.ones(3),
            gain=np.full(2, 0.2),
            hidden=(HIDDEN_UNIT_COUNT,),
            weights=rng.normal(size=size) / 2,
        )
        rows = {"x": Row(known=velocity), "v": Row(known="u - v")}
        return Mode(name=name, flow=Function(rows=rows, network=network))

    def create_edge(source: int, guard: str) -> Edge:
        return Edge(source=source, target=1 - source, guard=Function(rows={"g": Row(known=guard)}))

    component = Component(
        name="shuttle",
        initial=Function(rows={"x": Row(known="0.5"), "v": Row()}),
        modes=(create_mode("out", "4.5 + u"), create_mode("back", "-4.5 - v")),
        edges=(create_edge(0, "x - 1"), create_edge(1, "-x")),
    )
    return Automaton(inputs=("u",), components=(component,), step=0.025)


def measure_cpu_time(function: Callable[[], Floats], repeat: int) -> tuple[float, Floats]:
    results: list[Floats] = []
    seconds = timeit.repeat(
        lambda: results.append(function()), timer=time.process_time, number=1, repeat=repeat
    )
    return min(seconds), results[-1]


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    automaton, inputs = build_shuttle_automaton(rng), rng.random((len(TIME), 1))
    simulator, ones = automaton.simulator, np.ones((len(TIME), len(NAMES)))

    def run_reference(with_gradient: bool) -> Floats:
        input_tensor = torch.tensor(inputs, requires_grad=with_gradient)
        signals = reference_rollout.roll_out(automaton, TIME, input_tensor, NAMES, TOLERANCE)
        return (
            torch.autograd.grad(signals.sum(), input_tensor)[0] if with_gradient else signals
        ).numpy()

    functions = {
        "Rollout": lambda: simulator.run(TIME, inputs, NAMES).signals,
        "Gradient": lambda: simulator.run(TIME, inputs, NAMES).compute_gradient(ones),
    }
    fine_time = np.linspace(0, TIME[-1], 10_001)
    modes = simulator.run(fine_time, inputs[np.arange(len(fine_time)) // 500], NAMES).get_modes()
    print(f"Switches: {np.count_nonzero(np.diff(modes, axis=0))}\n")
    print("| | Compiled, ms | odeint_event, ms | Ratio | Target | Relative difference |")
    print("|---|---|---|---|---|---|")
    passed = True
    for name, function in functions.items():
        compiled_seconds, result = measure_cpu_time(function, 20)
        reference_seconds, expected = measure_cpu_time(
            lambda name=name: run_reference(name == "Gradient"), 2
        )
        difference = np.abs(result - expected).max() / np.abs(expected).max()
        print(
            f"| {name} | {1e3 * compiled_seconds:.1f} | {1e3 * reference_seconds:.0f}"
            f" | {reference_seconds / compiled_seconds:.0f}"
            f" | {MIN_SPEEDUPS[name]} | {difference:.1e} |"
        )
        passed &= reference_seconds / compiled_seconds >= MIN_SPEEDUPS[name] and difference < 1e-2
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
