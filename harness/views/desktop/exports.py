"""File exports of the window. Each is written atomically."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QBuffer
from PySide6.QtWidgets import QFileDialog, QWidget

from harness.dataset.records import Record
from specs.atomic_write import write_atomically
from specs.errors import UsageError
from specs.io.tables import write_stimulus, write_table

IMAGE_FILTER = "PNG picture (*.png);;SVG drawing (*.svg)"
CSV_FILTER = "CSV file (*.csv)"
HTML_FILTER = "HTML page (*.html)"


def prompt_for_path(parent: QWidget, name: str, name_filters: str) -> Path | None:
    """Open a save dialog that suggests ``name``. Return None if it is cancelled."""
    dialog = QFileDialog(parent, "Export", name, name_filters)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)

    def set_default_suffix(name_filter: str) -> None:
        dialog.setDefaultSuffix(name_filter.rpartition(".")[2].rstrip(")"))

    set_default_suffix(dialog.nameFilters()[0])
    dialog.filterSelected.connect(set_default_suffix)
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path


def capture_image(
    widget: QWidget, render_svg: Callable[[], str] | None = None
) -> Callable[[Path], None]:
    """Capture ``widget``, and return a function that saves it as PNG or, if available, SVG.

    The capture is immediate, because a live run may change the widget while a dialog is open.
    """
    pixmap = widget.grab()

    def write_file(path: Path) -> None:
        if render_svg is not None and path.suffix.lower() == ".svg":
            write_atomically(path, render_svg().encode())
        elif path.suffix.lower() != ".png":
            raise UsageError(
                f"{path}: give a name that ends in .png{' or .svg' if render_svg else ''}."
            )
        else:
            buffer = QBuffer()
            pixmap.save(buffer, "PNG")
            write_atomically(path, bytes(buffer.data().data()))

    return write_file


def save_input(path: Path, record: Record) -> None:
    """Write the stimulus of ``record``, for ``simulate --input``."""
    write_stimulus(path, record.stimulus, record.header.model.stop_time)


def save_trace(path: Path, record: Record) -> None:
    """Write the trace of ``record``, with events and parameters, for ``check``."""
    trace = record.get_evaluation_trace(with_events=False)
    assert trace is not None
    write_table(path, trace)
