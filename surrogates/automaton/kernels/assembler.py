"""Translates an automaton into a program for the register machine."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from specs.stl.parser import parse_term
from specs.stl.terms import Number, Operation, Signal, Term
from surrogates.automaton.definition import AutomatonDefinition, Edge
from surrogates.automaton.functions import Function, Network, Row
from surrogates.automaton.kernels import bytecode
from surrogates.automaton.kernels.bytecode import (
    ADD_PRODUCT,
    AFFINE,
    FIRST_STATE,
    ONE,
    PRODUCT,
    TIME,
    Program,
)

type Product = tuple[float, Sequence[Term]]
"""A weight and its factors."""


def _list_products(term: Term) -> list[Product]:
    """Return ``term`` as a sum of products, each of which takes about one instruction."""
    match term:
        case Number():
            return [(term.value, [])]
        case Operation(operator="+" | "-" | "neg"):
            *first, last = map(_list_products, term.operands)
            sign = 1 if term.operator == "+" else -1
            return [*chain(*first), *((sign * weight, factors) for weight, factors in last)]
        case Operation(operator="*"):
            sums = [(operand, _list_products(operand)) for operand in term.operands]
            parts = [products[0] if len(products) == 1 else (1.0, [x]) for x, products in sums]
            return [(math.prod(w for w, _ in parts), [x for _, factors in parts for x in factors])]
    return [(1.0, [term])]


class Assembler:
    """Assembles one automaton. ``variable_registers`` maps each variable to its register."""

    def __init__(self, automaton: AutomatonDefinition) -> None:
        self._automaton = automaton
        names = (*automaton.states, *automaton.inputs, *automaton.readouts)
        self.variable_registers = {"time": TIME} | {
            name: FIRST_STATE + i for i, name in enumerate(names)
        }
        self._first_result = FIRST_STATE + len(names)
        self._result_registers = {
            name: self._first_result + i for i, name in enumerate(automaton.states)
        }
        self._next_register = self._first_result + len(self._result_registers)
        self._code: list[tuple[int, ...]] = []
        self._constants: list[float] = []
        self._weights: list[float] = []

    def assemble_program(self) -> Program:
        """Emit the code of all components and return the program. Call it only once."""
        components = self._automaton.components
        for component in components:
            self._emit_function(component.initial, self._result_registers)
        initial_section = 0, len(self._code)
        first_modes, edge_ranges, timing = [], [], []
        sections: list[list[tuple[int, int]]] = []
        edges: list[tuple[int, ...]] = []
        for component in components:
            first_modes.append(len(sections))
            for mode_index, mode in enumerate(component.modes):
                outgoing_edges = [edge for edge in component.edges if edge.source == mode_index]
                readout = self._emit_function(mode.readout, self.variable_registers)
                flow = self._emit_function(mode.flow, self._result_registers)
                guards = [self._emit_guard(edge) for edge in outgoing_edges]
                sections.append([readout, flow, (flow[1], len(self._code))])
                edge_ranges.append((len(edges), len(edges) + len(outgoing_edges)))
                for edge, guard in zip(outgoing_edges, guards, strict=True):
                    reset = self._emit_function(edge.reset, self._result_registers)
                    edges.append((first_modes[-1] + edge.target, guard, *reset))
                    timing.append((edge.delay, edge.period, edge.slack))
        limits = [c.limits.get(state, (-np.inf, np.inf)) for c in components for state in c.states]
        flow_variables = set().union(*(mode.flow.reads for c in components for mode in c.modes))
        return Program(
            code=np.array(self._code, dtype=np.uint32).reshape(-1, 6),
            constants=np.array(self._constants, dtype=float),
            weights=np.array(self._weights, dtype=float),
            sections=np.array(sections, dtype=np.int64).reshape(-1, 3, 2),
            first_modes=np.array(first_modes, dtype=np.int64),
            edges=np.array(edges, dtype=np.int64).reshape(-1, 4),
            edge_ranges=np.array(edge_ranges, dtype=np.int64).reshape(-1, 2),
            timing=np.array(timing, dtype=float).reshape(-1, 3),
            limits=np.array(limits, dtype=float).reshape(-1, 2),
            initial_section=initial_section,
            first_result=self._first_result,
            register_count=self._next_register,
            flows_read_readouts=not flow_variables.isdisjoint(self._automaton.readouts),
        )

    def _allocate_registers(self, count: int = 1) -> int:
        self._next_register += count
        return self._next_register - count

    def _emit_instruction(
        self, opcode: int, out: int, a: int, b: int, *constants: float, n: int = 0
    ) -> int:
        self._code.append((opcode, out, a, b, len(self._constants), n))
        self._constants += constants
        return out

    def _emit_function(self, function: Function, registers: Mapping[str, int]) -> tuple[int, int]:
        """Emit code that writes each output to its entry in ``registers``. Return the section."""
        start = len(self._code)
        for name, row in function.rows.items():
            self._emit_row(row, registers[name])
        if function.network is not None:
            first_register = self._emit_network(function.network)
            for i, (name, gain) in enumerate(
                zip(function.rows, function.network.gain, strict=False)
            ):
                self._emit_instruction(ADD_PRODUCT, registers[name], first_register + i, ONE, gain)
        return start, len(self._code)

    def _emit_guard(self, edge: Edge) -> int:
        """Return the register that holds the minimum of the guard's outputs."""
        registers = {name: self._allocate_registers() for name in edge.guard.rows}
        self._emit_function(edge.guard, registers)
        minimum, *others = registers.values()
        for other in others:
            minimum = self._emit_instruction(
                bytecode.MIN, self._allocate_registers(), minimum, other
            )
        return minimum

    def _emit_row(self, row: Row, out: int) -> None:
        products: list[Product] = [
            (weight, [*map(Signal, monomial)]) for monomial, weight in row.terms
        ]
        self._emit_sum([*products, *_list_products(parse_term(row.known or "0"))], out, {})
        if table := row.table:
            input_register = self.variable_registers[table.reads]
            self._emit_instruction(
                bytecode.TABLE,
                out,
                input_register,
                ONE,
                *table.knots,
                *table.values,
                n=len(table.knots),
            )
        for rbf in row.radials:
            first_register, count = self._next_register, len(rbf.weights)
            for name, scale in zip(rbf.reads, rbf.scales, strict=True):
                self._emit_instruction(
                    PRODUCT, self._allocate_registers(), self.variable_registers[name], ONE, scale
                )
            self._allocate_registers(count)
            constants = *rbf.centres.ravel().tolist(), *rbf.weights.tolist()
            self._emit_instruction(
                bytecode.RBF, out, first_register, len(rbf.reads), *constants, n=count
            )

    def _emit_sum(self, products: Sequence[Product], out: int, emitted: dict[Term, int]) -> int:
        """``emitted`` holds the registers of the row's earlier subexpressions."""
        for i, (weight, factors) in enumerate([p for p in products if p[0]] or [(0.0, [])]):
            registers = [self._emit_term(factor, emitted) for factor in factors]
            a, b, *others = registers + [ONE] * (2 - len(registers))
            for other in others:
                b = self._emit_instruction(PRODUCT, self._allocate_registers(), b, other, 1.0)
            self._emit_instruction(ADD_PRODUCT if i else PRODUCT, out, a, b, weight)
        return out

    def _emit_term(self, term: Term, emitted: dict[Term, int]) -> int:
        if isinstance(term, Signal):
            return self.variable_registers[term.name]
        if term in emitted:
            return emitted[term]
        out = emitted[term] = self._allocate_registers()
        if isinstance(term, Operation) and term.operator in bytecode.SCALAR_OPERATORS:
            a, b, *_ = *(self._emit_term(operand, emitted) for operand in term.operands), ONE
            opcode = bytecode.DIVIDE + bytecode.SCALAR_OPERATORS.index(term.operator)
            return self._emit_instruction(opcode, out, a, b)
        return self._emit_sum(_list_products(term), out, emitted)

    def _emit_network(self, network: Network) -> int:
        """Return the first of the consecutive registers that hold the network's outputs."""
        first_register = input_register = self._next_register
        for name, centre, spread in zip(network.reads, network.centre, network.spread, strict=True):
            self._emit_instruction(
                AFFINE,
                self._allocate_registers(),
                self.variable_registers[name],
                ONE,
                1 / spread,
                -centre / spread,
            )
        for depth, layer in enumerate(network.iterate_layers()):
            is_output_layer = depth == len(network.hidden)
            out = self._allocate_registers(len(layer))
            opcode, input_register = (
                (bytecode.LINEAR_LAYER, first_register)
                if is_output_layer
                else (bytecode.TANH_LAYER, input_register)
            )
            self._code.append(
                (opcode, out, input_register, out - input_register, len(self._weights), len(layer))
            )
            self._weights += layer.ravel().tolist()
            input_register = out
        return input_register
