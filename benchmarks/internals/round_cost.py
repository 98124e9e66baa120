"""CPU time and peak memory of a round of learning and search, on an FMU with 10,000 variables.

    python -m benchmarks.internals.round_cost

The plant is the chain of ``recording_cost``. One requirement names a cell near the input, whose
ancestors are all recorded. The other names the last cell, most of whose ancestors are not.
"""

import resource
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.internals.recording_cost import build_chain
from fmus.model import load_model
from harness import Problem, falsify
from surrogates.search.strategy import SurrogateSearch

BUDGET = 4


def measure_rounds(problem: Problem, dataset: Path) -> list[float]:
    """Return the CPU seconds of each round. The simulations run in another process."""
    times = []

    class TimedSearch(SurrogateSearch):
        def tell(self, observation):
            times.append(time.process_time())
            super().tell(observation)

    falsify(
        problem,
        method=lambda task, rng: TimedSearch(task, rng=rng),
        budget=BUDGET,
        seed=0,
        dataset=dataset,
    )
    return [end - start for start, end in pairwise(times)]


def main() -> None:
    print("| Requirement on | CPU s of each round | Peak MB so far |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        model = load_model(build_chain(Path(directory, "Chain.fmu"), "me"))
        for signal in ("x10", "y"):
            problem = Problem.of(
                model,
                stop_time=20,
                sample_interval=0.02,
                inputs={"u": {"range": [0, 2], "segments": 10}},
                requirements={"bounded": f"always ({signal} < 50)"},
            )
            seconds = measure_rounds(problem, Path(directory, signal))
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            print(
                f"| {signal} | {', '.join(f'{s:.1f}' for s in seconds)} | {megabytes:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
