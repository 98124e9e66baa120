"""A dataset directory's index: a cache of the headers, and links for readers that use h5py."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import h5py

from harness.dataset import records
from harness.dataset.hdf5 import HDF5_ERRORS, NewerFormatError, open_hdf5, read_text, write_text
from harness.dataset.paths import INDEX, get_member_path, write_member


def validate_index_format(root: Path) -> None:
    """Raise NewerFormatError if a later release wrote the index of the dataset at ``root``."""
    try:
        with open_hdf5(get_member_path(root, INDEX)):
            return
    except NewerFormatError:
        raise
    except HDF5_ERRORS:
        return


def read_index(root: Path, table: str = "headers") -> dict[str, str]:
    """Return the ``headers`` or the ``stamps`` by record id; none if the index is corrupt."""
    with suppress(*HDF5_ERRORS), open_hdf5(get_member_path(root, INDEX)) as index:
        values = json.loads(read_text(index[table]))
        return {id: str(values[id]) for id in index["simulations"] if id in values}
    return {}


def write_index(root: Path, headers: Mapping[str, str], stamps: Mapping[str, str]) -> None:
    """Store the headers as JSON, and each record file's stamp: its size and timestamps."""

    def fill_index(file: h5py.Group) -> None:
        group = file.create_group("simulations")
        for id in headers:
            group.id.links.create_external(id.encode(), f"simulations/{id}.h5".encode(), b"/")
        write_text(file, "headers", json.dumps(headers).encode())
        write_text(file, "stamps", json.dumps(stamps).encode())

    write_member(root, INDEX, records.build_file_image(fill_index))
