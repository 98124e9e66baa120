"""Simulations to a counterexample on every development plant, beside those of another commit.

Both sides run this checkout's problem files on the same seeds, from outputs alone, at the same time
and in this Python environment. A run that finds nothing counts as its budget. The defaults are
sized for about 15 minutes on two cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

from suite import FIRST_SEED, PLANTS_DIRECTORY, get_problem_label

ROOT = Path(__file__).resolve().parent.parent

type Counts = dict[tuple[str, str], list[int | None]]
"""By plant and requirement, the simulations of each seed; None where the run found nothing."""


def list_problem_files() -> list[Path]:
    paths = [*sorted(ROOT.glob("fmus/plants/*/*.toml")), *sorted(PLANTS_DIRECTORY.rglob("*.toml"))]
    return [path for path in paths if not path.is_relative_to(PLANTS_DIRECTORY / "held_out")]


@contextmanager
def check_out_commit(commit: str, directory: Path) -> Iterator[Path]:
    worktree = ["git", "-C", str(ROOT), "worktree"]
    subprocess.run([*worktree, "add", "--quiet", "--detach", directory, commit], check=True)
    try:
        yield directory
    finally:
        subprocess.run([*worktree, "remove", "--force", directory], check=True)


def count_simulations(
    source_directory: Path, problem_files: Sequence[Path], seeds: range, budget: int
) -> Counts:
    """Run the code in ``source_directory`` through its command line, which commits share."""
    counts: Counts = defaultdict(list)
    command = [sys.executable, "-c", "import sys, harness.cli; sys.exit(harness.cli.main())"]
    for problem_file in problem_files:
        for seed in seeds:
            with tempfile.TemporaryDirectory() as directory:
                result_file = Path(directory, "result.json")
                options = ["--observe", "outputs", "--seed", str(seed), "--budget", str(budget)]
                completed_process = subprocess.run(
                    [*command, "run", problem_file, *options, "--json", result_file],
                    cwd=directory,
                    env=os.environ | {"PYTHONPATH": str(source_directory)},
                    capture_output=True,
                    text=True,
                )
                if completed_process.returncode not in (0, 1, 3) or not result_file.exists():
                    raise RuntimeError(
                        f"{source_directory}, {problem_file}: {completed_process.stderr}"
                    )
                result = json.loads(result_file.read_text(encoding="utf-8"))
            for entry in result["requirements"]:
                count = entry["simulations"] if entry["verdict"] == "falsified" else None
                counts[get_problem_label(problem_file), entry["name"]].append(count)
            for notice in result["notices"]:
                if notice.startswith("Learning failed"):
                    print(f"{source_directory}, {problem_file}: {notice}", file=sys.stderr)
    return counts


def print_comparison(commit: str, before: Counts, after: Counts, budget: int) -> None:
    print(f"| Plant | Requirement | {commit} | Working tree | Change |\n" + "|---" * 5 + "|")
    totals = [0.0, 0.0]
    for key in after:
        sides = before[key], after[key]
        means = [mean(budget if count is None else count for count in side) for side in sides]
        totals = [total + value for total, value in zip(totals, means, strict=True)]
        cells = (" ".join("-" if count is None else str(count) for count in side) for side in sides)
        print(f"| {' | '.join([*key, *cells])} | {means[1] - means[0]:+.1f} |")
    print(f"| Sum of means | | {totals[0]:.1f} | {totals[1]:.1f} | {totals[1] - totals[0]:+.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the baseline, such as main or HEAD")
    parser.add_argument("problems", nargs="*", type=Path, help="further problem files")
    parser.add_argument("--only", default="", help="only the plants whose name contains this")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=12, help="for all requirements of a plant")
    arguments = parser.parse_args()
    problem_files = [*list_problem_files(), *(path.resolve() for path in arguments.problems)]
    problem_files = [path for path in problem_files if arguments.only in get_problem_label(path)]
    if not problem_files:
        parser.error(f"no plant's name contains {arguments.only!r}")
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    with (
        tempfile.TemporaryDirectory() as directory,
        check_out_commit(arguments.commit, Path(directory, "baseline")) as baseline_directory,
        ThreadPoolExecutor(2) as pool,
    ):
        before, after = pool.map(
            lambda source: count_simulations(source, problem_files, seeds, arguments.budget),
            [baseline_directory, ROOT],
        )
    print_comparison(arguments.commit, before, after, arguments.budget)


if __name__ == "__main__":
    main()
