"""Generates docs/images/window.png: the window on a real search of the chasing cars.

python docs/images/screenshot.py [--dataset DIR] [--requirement CC3]

With --dataset it shows that dataset's newest run instead of running a search.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PySide6.QtGui import QImage

from harness import Dataset, Problem, falsify
from harness.views.desktop.application import get_application
from harness.views.desktop.main import MainWindow

OUTPUT_FILE = Path(__file__).with_name("window.png")


def save_screenshot(dataset: Path, requirement: str) -> None:
    get_application(offscreen=True)
    window = MainWindow(Dataset.open(dataset))
    window.resize(1280, 860)
    window.show()
    table = window.summary.table
    table.setCurrentItem(table.rows[list(window.state.standings).index(requirement)])
    window.wait_until_idle()
    image = window.grab().toImage()
    window.close()
    # A palette of the 256 most frequent colours reduces the file size to a third.
    colours, counts = np.unique(np.frombuffer(image.constBits(), np.uint32), return_counts=True)
    palette = colours[np.argsort(-counts)[:256]].tolist()
    image.convertToFormat(QImage.Format.Format_Indexed8, palette).save(str(OUTPUT_FILE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path)
    parser.add_argument("--requirement", default="CC3")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.dataset is None:
            falsify(Problem.load("chasing-cars"), budget=10, dataset=directory)
        save_screenshot(arguments.dataset or Path(directory), arguments.requirement)


if __name__ == "__main__":
    main()
