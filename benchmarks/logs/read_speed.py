"""Times the whole check command on a million rows in each file format.

Run it from the repository's root: python -m benchmarks.logs.read_speed [FILE_NAME...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.specs.io.file_writers import WRITERS

ROW_COUNT = 1_000_000


def main() -> None:
    rng = np.random.default_rng(0)
    columns = {"time": np.arange(ROW_COUNT) / 100}
    columns |= {f"y{number}": rng.random(ROW_COUNT).round(9) for number in range(1, 6)}
    print("CPU seconds for check, which reads two of five signals")
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or WRITERS:
            WRITERS[name](path := Path(directory, name), columns)
            arguments = ["-m", "harness", "check", path, "--spec", "always (y5 - y4 < 2)"]
            start = sum(os.times()[2:4])
            subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
            print(f"  {name}: {sum(os.times()[2:4]) - start:.1f}", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
