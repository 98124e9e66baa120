"""The keys of a stored automaton. A renamed field would silently load as its default."""

import json

import numpy as np

from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.functions import Function, Network, RbfNetwork, Row, Table


def test_stored_keys_of_every_dataclass_are_unchanged():
    ones = np.ones(1)
    row = Row(
        table=Table(reads="x", knots=ones, values=ones),
        radials=(RbfNetwork(reads=("x",), scales=ones, centres=np.ones((1, 1)), weights=ones),),
    )
    network = Network(
        reads=("x",), centre=ones, spread=ones, gain=ones, hidden=(), weights=np.ones(2)
    )
    function = Function(rows={"x": row}, network=network)
    component = Component(
        name="x",
        modes=(Mode(name="0", flow=function),),
        edges=(Edge(source=0, target=0, guard=function),),
    )
    arrays = Automaton(inputs=(), components=(component,), step=0.1).to_arrays()

    stored = json.loads(arrays["structure"].tobytes())
    (stored_component,) = stored["components"]
    (stored_mode,), (stored_edge,) = stored_component["modes"], stored_component["edges"]
    stored_flow = stored_mode["flow"]
    stored_row, stored_network = stored_flow["rows"]["x"], stored_flow["network"]
    assert set(stored) == {"inputs", "components", "step", "ranges", "errors"}
    assert set(stored_component) == {"name", "initial", "modes", "edges", "limits"}
    assert set(stored_mode) == {"name", "flow", "readout"}
    assert set(stored_edge) == {"source", "target", "guard", "reset", "delay", "period", "slack"}
    assert set(stored_flow) == {"rows", "network"}
    assert set(stored_row) == {"terms", "known", "table", "radials", "error"}
    assert set(stored_row["table"]) == {"reads", "knots", "values"}
    assert set(stored_row["radials"][0]) == {"reads", "scales", "centres", "weights"}
    assert set(stored_network) == {
        "reads", "centre", "spread", "gain", "hidden", "weights", "doubt",
    }  # fmt: skip
    assert set(stored_network["weights"]) == {"array"}
