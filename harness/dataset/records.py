"""One simulation, and its form in HDF5. docs/dataset.md describes the format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from typing import Any, Literal

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, TypeAdapter

from harness.dataset.simulation_config import SimulationConfig
from specs.errors import UsageError
from specs.events import merge_events
from specs.signals.aliases import extend_events, restore_aliases
from specs.stimulus import Stimulus, Waveform
from specs.trace import Alias, Events, Floats, Trace

FORMAT_VERSION = 1
HDF5_VERSION = ("v110", "v110")  # Checksums its own structure, and MATLAB reads it.
OK = "ok"
SIMULATOR_REVISION = 1
"""Incremented when a simulator fix may change traces, so that older inputs are simulated again."""
PRECISION = 1e-9
"""The error of a confirmation's steps and events, as a fraction of a signal's magnitude."""
_ALIASES = TypeAdapter(dict[str, Alias])
_TEXT_DTYPE = h5py.string_dtype()
_TEXT_TYPE, _SCALAR_SPACE = h5t.py_create(_TEXT_DTYPE, logical=True), h5s.create(h5s.SCALAR)


class Header(BaseModel):
    """The metadata of a record. Field names are stored keys."""

    model_config = ConfigDict(frozen=True)

    id: str
    source: Literal["simulation", "import"] = "simulation"
    status: str = OK
    message: str = ""
    model: SimulationConfig
    confirms: str | None = None
    """The record that this one replayed more accurately."""
    signals: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    parameters: dict[str, float] = {}
    seconds: float = 0.0
    run: str | None = None
    seed: int | None = None
    versions: dict[str, str] = {}
    simulator_revision: int = 0
    has_state_events: bool = True
    """See ``Trace.has_state_events``."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """One stored simulation or imported log: its metadata, input and trace."""

    header: Header
    stimulus: Stimulus
    trace: Trace | None
    """None if the simulation failed before its first sample."""
    input_steps: Events | None = None
    """Both sides of the input steps that are not among the trace's events."""

    @classmethod
    def of(
        cls,
        stimulus: Stimulus,
        trace: Trace | None,
        input_steps: Events | None = None,
        **header: Any,
    ) -> Record:
        """Create a record. ``header`` has the ``Header`` fields that the data does not imply."""
        if trace is not None and not len(trace.time):
            trace = None
        return cls(
            header=Header(
                signals=() if trace is None else tuple(trace.signals),
                states=() if trace is None else trace.states,
                inputs=tuple(stimulus.inputs),
                parameters=dict(stimulus.parameters),
                **header,
            ),
            stimulus=stimulus,
            trace=trace,
            input_steps=input_steps,
        )

    def restore_aliases(self, names: Collection[str]) -> Record:
        """Return the record as if its trace had not omitted the aliases among ``names``."""
        if self.trace is None or self.trace.aliases.keys().isdisjoint(names):
            return self
        aliases = {name: alias for name, alias in self.trace.aliases.items() if name in names}
        return replace(
            self,
            header=self.header.model_copy(update={"signals": (*self.header.signals, *aliases)}),
            trace=restore_aliases(self.trace, aliases),
            input_steps=self.input_steps and extend_events(self.input_steps, aliases),
        )

    def get_evaluation_trace(self, with_events: bool = True) -> Trace | None:
        """Return the trace to evaluate requirements on, or None if the record has no samples.

        Parameters become constant signals. With ``with_events``, events become samples.
        """
        if self.trace is None:
            return None
        # A confirmation has its events among its samples already.
        with_events &= self.header.confirms is None
        trace = merge_events(self.trace, self.input_steps) if with_events else self.trace
        time = trace.time
        constants = {name: np.full(len(time), v) for name, v in self.stimulus.parameters.items()}
        # A start value has the name of its variable, whose recorded signal takes precedence.
        return Trace(
            time=time,
            signals={**constants, **trace.signals},
            units=trace.units,
            precision=PRECISION,
            has_state_events=self.header.has_state_events,
        )


def escape_link_name(name: str) -> str:
    """Percent-encode the characters of ``name`` that HDF5 interprets as a path."""
    return "%2E" if name == "." else name.replace("%", "%25").replace("/", "%2F")


def build_file_image(write_content: Callable[[h5py.Group], None]) -> bytes:
    """Return the bytes of an HDF5 file built in memory, where a full disk cannot crash HDF5."""
    image = BytesIO()
    with h5py.File(image, "w", libver=HDF5_VERSION) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        write_content(file)
    return image.getvalue()


def require_known_format(group: h5py.Group) -> None:
    """Raise UsageError if the format version of ``group`` exceeds ``FORMAT_VERSION``."""
    if (version := int(group.attrs["format_version"])) > FORMAT_VERSION:
        raise UsageError(
            f"{group.file.filename}: written in dataset format {version}, but this release reads "
            f"up to {FORMAT_VERSION}. Upgrade fmu-falsify."
        )


def write_record(group: h5py.Group, record: Record) -> None:
    """Write the header, inputs, trace and events of ``record`` into the empty ``group``."""
    # HDF5's checksums cover fixed-length strings, but not variable-length ones.
    group.attrs["header"] = np.bytes_(record.header.model_dump_json().encode())
    inputs = group.create_group("inputs")
    for name, waveform in record.stimulus.inputs.items():
        rows = _write_array(inputs, name, np.column_stack([waveform.times, waveform.values]))
        if waveform.linear:
            h5py.Dataset(rows).attrs["linear"] = 1
    if (trace := record.trace) is None:
        return
    _write_array(group, "time", trace.time)
    if trace.aliases:
        group.attrs["aliases"] = np.bytes_(_ALIASES.dump_json(dict(trace.aliases)))
    signals = group.create_group("signals")
    for name, values in trace.signals.items():
        dataset = _write_array(signals, name, values)
        if unit := trace.units.get(name):
            attribute = h5a.create(dataset, b"unit", _TEXT_TYPE, _SCALAR_SPACE)
            attribute.write(np.array(unit, _TEXT_DTYPE))
    for key, events in (("events", trace.events), ("input_steps", record.input_steps)):
        if events is None:
            continue
        table = group.create_group(key)
        table.attrs["names"] = list(events.before)
        _write_array(table, "time", events.time)
        _write_array(table, "before", np.array(list(events.before.values())))
        _write_array(table, "after", np.array([events.after[name] for name in events.before]))


def read_header(group: h5py.Group, id: str | None = None) -> Header:
    """Read a record's header. Raises ValueError if ``id`` is given and differs from its id."""
    require_known_format(group)
    header = Header.model_validate_json(bytes(group.attrs["header"]))
    if id not in (None, header.id):
        raise ValueError(f"it is a renamed copy of {header.id}")
    return header


def read_record(
    group: h5py.Group, id: str | None = None, signals: Collection[str] | None = None
) -> Record:
    """Read the complete record, or only ``signals`` of its trace, without states.

    An alias among ``signals`` is restored, and its source is read too.
    """
    header = read_header(group, id)
    inputs = {}
    for name in header.inputs:
        rows = group[f"inputs/{escape_link_name(name)}"]
        times, values = np.ascontiguousarray(rows[()].T)
        inputs[name] = Waveform(times=times, values=values, linear="linear" in rows.attrs)
    stimulus = Stimulus(inputs=inputs, parameters=header.parameters)
    if "time" not in group:
        return Record(header=header, stimulus=stimulus, trace=None)
    aliases = _ALIASES.validate_json(bytes(group.attrs.get("aliases", b"{}")))
    if signals is not None:
        aliases = {name: alias for name, alias in aliases.items() if name in signals}
        signals = {*signals, *(alias.source for alias in aliases.values() if alias.source)}
    datasets = {
        name: group[f"signals/{escape_link_name(name)}"]
        for name in header.signals
        if signals is None or name in signals
    }
    has_all_signals = signals is None
    if not {alias.source for alias in aliases.values()} <= {None, *datasets}:
        raise ValueError("the source of an alias is not among its signals")
    trace = Trace(
        time=group["time"][()],
        signals={name: dataset[()] for name, dataset in datasets.items()},
        states=header.states if has_all_signals else (),
        aliases=aliases,
        events=_read_events(group["events"], datasets) if "events" in group else None,
        units={name: d.attrs["unit"] for name, d in datasets.items() if "unit" in d.attrs},
    )
    input_steps = _read_events(group["input_steps"], datasets) if "input_steps" in group else None
    record = Record(header=header, stimulus=stimulus, trace=trace, input_steps=input_steps)
    return record.restore_aliases(signals or ())


def write_arrays(group: h5py.Group, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write each of ``arrays`` as an HDF5 dataset, with its unescaped name as an attribute."""
    for name, array in arrays.items():
        group.create_dataset(escape_link_name(name), data=array).attrs["name"] = name


def read_arrays(group: h5py.Group) -> dict[str, NDArray[Any]]:
    """Return the arrays that ``write_arrays`` stored, by name."""
    return {dataset.attrs["name"]: np.asarray(dataset[...]) for dataset in group.values()}


def _read_events(table: h5py.Group, signals: Collection[str]) -> Events:
    names = list(table.attrs["names"])
    before, after = (
        {name: row for name, row in zip(names, table[side][()], strict=True) if name in signals}
        for side in ("before", "after")
    )
    return Events(time=table["time"][()], before=before, after=after)


def _write_array(group: h5py.Group, name: str, values: Floats) -> h5d.DatasetID:
    """Uses h5py's low-level API, which halves the time to store hundreds of signals."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    # Piecewise-constant signals compress quickly and 100-fold; smooth ones slowly and little.
    is_piecewise_constant = (
        values.ndim == 1 and 50 * (1 + np.count_nonzero(values[1:] != values[:-1])) < values.size
    )
    link_name = escape_link_name(name).encode()
    layout = _create_layout(values.shape, is_piecewise_constant)
    dataset = h5d.create(group.id, link_name, h5t.IEEE_F64LE, **layout)
    dataset.write(h5s.ALL, h5s.ALL, values, h5t.NATIVE_DOUBLE)
    return dataset


@lru_cache(64)
def _create_layout(shape: tuple[int, ...], is_compressed: bool) -> dict[str, Any]:
    """Return the arguments of ``h5d.create`` for one checksummed chunk with a UTF-8 name."""
    properties, link_properties = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.LINK_CREATE)
    link_properties.set_char_encoding(h5t.CSET_UTF8)
    properties.set_obj_track_times(False)
    if all(shape):
        properties.set_chunk(shape)
        if is_compressed:
            properties.set_deflate(1)
        properties.set_fletcher32()
    return {"space": h5s.create_simple(shape), "dcpl": properties, "lcpl": link_properties}
