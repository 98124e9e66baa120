"""Small automata that together use every feature of the definition. The inputs are u and w."""

from dataclasses import replace

import numpy as np

from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.functions import Function, Network, RbfNetwork, Row, Table

TIME = np.linspace(0, 4, 9)
INPUTS = np.random.default_rng(0).uniform(0.2, 1, (len(TIME), 2))
INPUTS[-1] = INPUTS[-2]  # No input steps at the very end.


def build_row(**weights):
    """``build_row(one=2, x_u=3)`` is 2 + 3 x u."""
    pairs = ((() if name == "one" else tuple(name.split("_")), w) for name, w in weights.items())
    return Row(terms=tuple((monomial, float(weight)) for monomial, weight in pairs))


def build_function(network=None, **rows):
    rows = {name: Row(known=row) if isinstance(row, str) else row for name, row in rows.items()}
    return Function(rows=rows, network=network)


def build_network(reads, hidden, gain, seed=0):
    rng = np.random.default_rng(seed)
    weight_count = sum(
        rows * columns for rows, columns in Network.get_layer_shapes(len(reads), hidden, len(gain))
    )
    return Network(
        reads=tuple(reads),
        centre=rng.normal(size=len(reads)) / 3,
        spread=rng.uniform(1, 2, len(reads)),
        gain=np.array(gain, dtype=float),
        hidden=hidden,
        weights=rng.normal(size=weight_count) / 2,
    )


def build_component(initial, *flows, edges=(), readouts=(), limits=None):
    readouts = readouts or [Function()] * len(flows)
    modes = zip(flows, readouts, strict=True)
    return Component(
        name=", ".join(initial),
        initial=build_function(**initial),
        modes=tuple(Mode(name=str(k), flow=f, readout=r) for k, (f, r) in enumerate(modes)),
        edges=tuple(edges),
        limits=limits or {},
    )


def build_edge(source, target, guard, **edge_fields):
    guard = build_function(guard=guard) if isinstance(guard, str | Row) else guard
    return Edge(source=source, target=target, guard=guard, **edge_fields)


def build_automaton(*components):
    return Automaton(inputs=("u", "w"), components=components, step=0.005)


def build_thermostat(**timing):
    edges = [build_edge(0, 1, "x - 1", **timing), build_edge(1, 0, "0.5 - x", **timing)]
    return build_component(
        {"x": "0.7"}, build_function(x="2 + u - x"), build_function(x="-w - x"), edges=edges
    )


OPERATORS = [
    "x + u", "x - u", "-x", "x * u", "u / (1 + x)", "(1 + u) ^ (-x)", "min(u, 1 - x)",
    "max(-u, -x)", "abs(u - x)", "sqrt(x + u)", "exp(-x * u)", "log(1 + x + u)", "sin(x + u)",
    "cos(x * time)", "tan(u - x / 4)", "tanh(u - x)", "sign(u - 0.5) * x",
]  # fmt: skip
STATE_TABLE = Table(reads="x", knots=np.array([0.2, 0.5, 1.5]), values=np.array([1.0, 0.3, 0.8]))
TIME_TABLE = Table(reads="time", knots=np.array([1.0, 2, 3]), values=np.array([0.0, 1, -1]))

RBF_NETWORK = RbfNetwork(
    reads=("x", "u"),
    scales=np.array([2.0, 0.5]),
    centres=np.random.default_rng(0).normal(size=(2, 7)),
    weights=np.linspace(-1, 1.5, 7),
)

AUTOMATA = {
    "radial": build_automaton(
        build_component(
            {"x": "0.2"},
            build_function(
                x=Row(known="w - x", radials=(RBF_NETWORK, replace(RBF_NETWORK, reads=("w", "x"))))
            ),
            readouts=[build_function(y=Row(radials=(RBF_NETWORK,)))],
        )
    ),
    "terms": build_automaton(
        build_component(
            {"x": build_row(one=1, w=0.5), "v": build_row()},
            build_function(
                x=build_row(v=1), v=build_row(one=0.3, x=-2, u_v=-1, x_x_x=-0.5, u_w_x_time=0.1)
            ),
        )
    ),
    "operators": build_automaton(
        build_component(
            {"x": "0.3", **{f"z{k}": "0" for k in range(len(OPERATORS))}},
            build_function(x="w - x", **{f"z{k}": text for k, text in enumerate(OPERATORS)}),
        )
    ),
    "tables": build_automaton(
        build_component(
            {"x": "0"},
            build_function(x=Row(table=STATE_TABLE, known="u - 0.5")),
            readouts=[build_function(y=Row(table=TIME_TABLE, known="x * w"))],
        )
    ),
    "networks": build_automaton(
        build_component(
            {"x": "0.1", "v": "-0.2", "z": "0"},
            build_function(
                build_network(["x", "v", "u", "time"], (5, 4), [1, 0.5]), x="-x", v="-v", z="y"
            ),
            readouts=[
                build_function(build_network(["v", "w"], (), [2], seed=1), y=build_row(x_u=1))
            ],
        )
    ),
    "resets": build_automaton(
        build_component(
            {"x": "1", "v": "0"},
            build_function(x="v", v="-4 - u"),
            edges=[
                build_edge(
                    0,
                    0,
                    build_function(down="-v", low="-x"),
                    reset=build_function(v="w / 4 - 0.9 * v", x="0.01"),
                )
            ],
        )
    ),
    "limits": build_automaton(
        build_component(
            {"x": "0.5", "z": "0"},
            build_function(x="3 * u * sin(2 * time)", z="x * w"),
            limits={"x": (0.0, 1.0)},
        )
    ),
    "guards": build_automaton(
        build_component(
            {"x": "0"},
            build_function(x="1 + u"),
            build_function(x="-1 - w"),
            edges=[
                build_edge(
                    0, 1, build_function(build_network(["u", "time"], (3,), [0.1]), guard="x - 1")
                ),
                build_edge(1, 0, "0.2 * w - x"),
            ],
            readouts=[build_function(y="x"), build_function(y="2 * x + u")],
        )
    ),
    # The second component depends on the inputs only through its switch times.
    "follower": build_automaton(
        build_component({"x": "0"}, build_function(x="u + w")),
        build_component(
            {"z": "0"},
            build_function(z="0"),
            build_function(z="4"),
            edges=[
                build_edge(0, 1, build_row(x=1, z=-1, one=-0.7)),
                build_edge(1, 0, build_row(z=1, x=-1)),
            ],
        ),
    ),
    # The second mode is exited as soon as it is entered.
    "chain": build_automaton(
        build_component(
            {"x": "0"},
            build_function(x="1 + u"),
            build_function(x="9"),
            build_function(x="-1 - w"),
            edges=[
                build_edge(0, 1, "x - 1"),
                build_edge(1, 2, "x - 0.5"),
                build_edge(2, 0, "0.2 - x"),
            ],
        )
    ),
    "delay": build_automaton(build_thermostat(delay=0.13)),
    "period": build_automaton(build_thermostat(period=0.07)),
}


def get_output_names(automaton):
    return [*automaton.states, *automaton.readouts]
