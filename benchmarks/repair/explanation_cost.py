"""The simulations that `explain` takes on bundled plants, and whether it confirms every claim.

python benchmarks/repair/explanation_cost.py [PROBLEM...] [--method direct] [--budget 300]
"""

import argparse
import time

from harness import Problem, explain, falsify


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["chasing-cars", "automatic-transmission"])
    parser.add_argument("--method", default="direct", help="finds the counterexamples")
    parser.add_argument("--budget", type=int, default=300, help="of that search")
    arguments = parser.parse_args()
    for source in arguments.problems:
        problem = Problem.load(source)
        search = falsify(problem, method=arguments.method, budget=arguments.budget, dataset=None)
        for name in search.falsified:
            start = time.process_time()
            result = explain(problem, name, dataset=search.dataset)
            causes = result[name].causes
            needed = causes.needed if causes else []
            confirmed_count = sum(cause.margin_without is not None for cause in needed)
            print(
                f"{source} {name}: {result.ending}, {result.simulations} simulations, "
                f"{result.confirmations} confirmations, {confirmed_count} of {len(needed)} causes "
                f"confirmed, {time.process_time() - start:.0f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main()
