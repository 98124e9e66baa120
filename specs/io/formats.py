"""Chooses the reader of a file by its suffix."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from specs.io.csv_reader import CsvReader
from specs.io.encoding import read_text, translate_read_errors
from specs.io.excel_reader import open_workbook
from specs.io.matlab_reader import open_matlab_file
from specs.io.mdf_reader import is_mdf, open_mdf_file
from specs.io.modelica_result import is_modelica_result, open_modelica_result
from specs.io.reader import TableReader

MDF_SUFFIXES = (".mf4", ".mdf")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextmanager
def open_table(path: Path) -> Iterator[TableReader]:
    """Yield the reader of ``path``. A file with an unknown suffix is CSV. Raises ``UsageError``."""
    suffix, prefix = path.suffix.lower(), b""
    if suffix in (".mat", ".dat", *MDF_SUFFIXES, *EXCEL_SUFFIXES):
        with translate_read_errors(path), path.open("rb") as file:
            prefix = file.read(32)
    with ExitStack() as resources:
        if suffix == ".mat" and is_modelica_result(prefix):
            yield open_modelica_result(path)
        elif suffix == ".mat":
            yield open_matlab_file(path, resources)
        elif suffix in MDF_SUFFIXES or is_mdf(prefix):  # A .dat file is MDF or text.
            yield open_mdf_file(path, resources)
        elif suffix in EXCEL_SUFFIXES:
            yield open_workbook(path)
        else:
            yield CsvReader(path, read_text(path))
