"""Reads ASAM MDF files through asammdf. Each channel group has its own time axis."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.io.reader import import_extra, translate_parser_errors
from specs.io.series_reader import Series, SeriesReader, TimeAxis

FORMAT_NAME = "MDF"
_SYNC_TYPE_TIME = 1
# The codes of integers and floats, in either byte order.
_NUMERIC_TYPES_V4 = range(6)
_NUMERIC_TYPES_V3 = (*range(4), *range(9, 17))


def is_mdf(file_prefix: bytes) -> bool:
    """Whether a file starts with the identifier of MDF, finalised or not."""
    return file_prefix[:8] in (b"MDF     ", b"UnFinMF ")


def open_mdf_file(path: Path, resources: ExitStack) -> SeriesReader:
    """List the numeric channels of the groups that are sampled in time. ``resources`` closes it."""
    asammdf = import_extra("asammdf", "mdf", path)
    series, axes = [], []
    with translate_parser_errors(path, FORMAT_NAME):
        mdf = resources.enter_context(asammdf.MDF(path))
        numeric_types = _NUMERIC_TYPES_V4 if mdf.version >= "4" else _NUMERIC_TYPES_V3
        for group_index, group in enumerate(mdf.groups):
            master_index = mdf.masters_db.get(group_index)
            if master_index is None or not group.channel_group.cycles_nr:
                continue
            master = group.channels[master_index]
            if getattr(master, "sync_type", _SYNC_TYPE_TIME) != _SYNC_TYPE_TIME:
                continue
            axis = TimeAxis(group.channel_group.cycles_nr, partial(mdf.get_master, group_index))
            axes.append(axis)
            series += [
                Series(
                    names=(channel.name, f"{channel.name}@{group_index}"),
                    axis=axis,
                    load=partial(_load_channel, mdf, group_index, index),
                    unit=channel.unit or getattr(channel.conversion, "unit", ""),
                )
                for index, channel in enumerate(group.channels)
                if index != master_index and channel.data_type in numeric_types
                if not group.channel_dependencies[index]  # An array lists its elements too.
            ]
    if not axes:
        raise UsageError(f"{path}: no channel group has samples over time. Export it again.")
    hint = "Channels of text or bytes, and groups without samples over time, are not read."
    return SeriesReader(path, FORMAT_NAME, series, axes[0], hint)


def _load_channel(mdf: Any, group_index: int, index: int) -> NDArray[Any]:
    """Return physical values, but the numbers behind a text table. Invalid samples are NaN."""
    [signal] = mdf.select([(None, group_index, index)], ignore_value2text_conversions=True)
    if signal.invalidation_bits is None:
        return np.asarray(signal.samples)
    return np.where(np.asarray(signal.invalidation_bits), np.nan, signal.samples)
