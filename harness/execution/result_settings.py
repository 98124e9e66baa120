"""The journal entry that lets a reader interpret and compare results without the problem."""

import hashlib
import json
from itertools import islice
from typing import Any

from fmus.model import Model
from harness.dataset.journal import MAX_SETTINGS_VALUES, Settings
from harness.problem.problem import Problem
from harness.problem.requirements import collect_symbols


def create_settings_entry(problem: Problem) -> Settings:
    """Describe ``problem`` and the values that its model declares."""
    model, file = problem.model, problem.file
    settable = (v for v in model.variables if v.is_settable and v.start is not None)
    variables = list(islice(settable, MAX_SETTINGS_VALUES))
    derivatives = [f"der({state})" for state in model.states]
    recordable = {
        *problem.recorded_signals,
        *model.states,
        *derivatives,
        *problem.symbols.variables,
    }
    # collect_symbols searches the texts for each variable, which is quadratic in a large model.
    subset = tuple(v for v in model.variables if v.name in recordable)[:MAX_SETTINGS_VALUES]
    reduced = Model(path=model.path, name=model.name, identity="", variables=subset, interfaces=())
    symbols = collect_symbols(reduced, file, (variable.name for variable in subset))
    sections = file.model_dump(mode="json", by_alias=True, exclude={"requirements", "definitions"})
    keys = _flatten_tables(sections)
    keys["model.sample_interval"] = repr(problem.simulation_config.sample_interval)
    keys["model.interface"] = json.dumps(problem.simulation_config.interface)
    for name, entry in file.inputs.items():
        if entry.file is not None:
            waveform = problem.space.base_waveforms[name]
            content = waveform.times.tobytes() + waveform.values.tobytes()
            keys[f"inputs.{name}.checksum"] = hashlib.sha256(content).hexdigest()[:12]
    return Settings(
        keys=keys,
        parameters={v.name: v.start or 0.0 for v in variables if v.causality == "parameter"},
        start_values={v.name: v.start or 0.0 for v in variables if v.causality != "parameter"},
        fixed_parameters={n: p.value for n, p in file.parameters.items() if p.value is not None},
        searched_parameters=[name for name, p in file.parameters.items() if p.is_searched],
        symbols=symbols,
    )


def _flatten_tables(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Return each value that is set as JSON text, by its dotted key."""
    keys: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            keys |= _flatten_tables(value, f"{prefix}{key}.")
        elif value is not None and value is not False:
            keys[prefix + key] = json.dumps(value, ensure_ascii=False)
    return keys
