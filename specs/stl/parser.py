"""Parses formulas and terms. Error messages give the line and column."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, reduce
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark import __version__ as lark_version

from specs.cache import create_cache_directory, read_cache_entry, write_cache_entry
from specs.errors import UsageError, suggest_names
from specs.stl.formula import Formula
from specs.stl.symbols import ModelSymbols
from specs.stl.syntax_tree import (
    Comparison,
    FormulaNode,
    Implies,
    Junction,
    Not,
    PastTemporal,
    Shift,
    Since,
    Temporal,
    Until,
)
from specs.stl.temporal_terms.nodes import (
    CONDITION_AGGREGATES,
    Aggregate,
    BackwardDifference,
    Conditional,
    Latch,
    LookupTable,
    TimeShift,
    ValueAt,
)
from specs.stl.terms import FUNCTIONS, EnumerationItem, Number, Operation, Signal, Term, Window

MAX_CHARACTERS = 50_000
MAX_DEPTH = 100
MAX_NODES = 5_000

type ParseTree = Tree[Any]

_OPERATOR_ALIASES = {"≤": "<=", "≥": ">=", "=": "==", "≠": "!=", "~=": "!="}
_OPERATOR_ALIASES |= {"−": "-", "·": "*", "×": "*", "**": "^"}
_MACROS = {
    "rise": ((1,), "rise(condition)"),
    "fall": ((1,), "fall(condition)"),
    "changes": ((3,), "changes(before, after, within)"),
    "settles": ((2, 3), "settles(condition, within) or settles(condition, within, hold)"),
}
_AGGREGATES = "integral", "mean", "max", "min", *CONDITION_AGGREGATES
_CALLABLE_NAMES = (*FUNCTIONS, "pow", "der", "latch", "interp", *_AGGREGATES, *_MACROS)

_LARK_OPTIONS: dict[str, Any] = {"parser": "lalr", "propagate_positions": True}


def validate_syntax(text: str) -> None:
    """Raise ``UsageError`` unless ``text`` fits the grammar, whatever its names mean."""
    with FormulaParser()._enter_source(text, None):
        pass


def parse_term(text: str, definitions: Mapping[str, float | str] | None = None) -> Term:
    """Parse an arithmetic term such as ``-0.5 * v + u``. ``der(x)`` is the signal of that name.

    Raises ``UsageError`` with the column of the error.
    """
    if not (term := FormulaParser(definitions).parse_term(text)).is_arithmetic:
        raise UsageError(f"{term} reads other samples or a condition. Use only arithmetic here.")
    return term


@cache
def _load_grammar() -> Lark:
    """Cached on disk, as building the parse tables would take a tenth of a command's start."""
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    digest = hashlib.sha256(repr((text, _LARK_OPTIONS, lark_version)).encode()).hexdigest()[:16]
    try:
        path = create_cache_directory("grammars") / digest
    except UsageError:
        return Lark(text, **_LARK_OPTIONS)
    if payload := read_cache_entry(path):
        return Lark.load(BytesIO(payload))
    grammar, image = Lark(text, **_LARK_OPTIONS), BytesIO()
    grammar.save(image)
    with suppress(OSError):
        write_cache_entry(path, image.getvalue())
    return grammar


@lru_cache(maxsize=64)
def _parse_text(text: str) -> ParseTree:
    return _load_grammar().parse(text)


class FormulaParser:
    """Parses one text, expanding definitions and macros within the limits on depth and size.

    Create an instance for each text. Its methods raise ``UsageError`` for invalid text.
    """

    def __init__(
        self,
        definitions: Mapping[str, float | str] | None = None,
        symbols: ModelSymbols | None = None,
    ) -> None:
        self._symbols = symbols or ModelSymbols()
        self._definitions = definitions or {}
        self._sources: list[tuple[str | None, str]] = []  # A stack of (definition name, text).
        self._depth = self._node_count = 0

    def parse_formula(self, text: str, name: str | None = None) -> FormulaNode:
        """Parse ``text`` as a formula. ``name`` is that of its definition, for error messages."""
        with self._enter_source(text, name) as tree:
            return self._build_formula(tree)

    def parse_term(self, text: str, name: str | None = None) -> Term:
        """Parse ``text`` as a term. ``name`` is that of its definition, for error messages."""
        with self._enter_source(text, name) as tree:
            return self._build_term(tree)

    def _build_formula(self, node: ParseTree) -> FormulaNode:
        with self._enter_node(node):
            children: list[Any] = node.children
            match node.data:
                case "all" | "any":
                    operands = tuple(map(self._build_formula, children))
                    return Junction("and" if node.data == "all" else "or", operands)
                case "implies":
                    return Implies(
                        self._build_formula(children[0]), self._build_formula(children[1])
                    )
                case "iff":
                    implications = (
                        Implies(*map(self._build_formula, pair))
                        for pair in (children, children[::-1])
                    )
                    return Junction("and", tuple(implications))
                case "negation":
                    return Not(self._build_formula(children[0]))
                case "always" | "eventually" as keyword:
                    return Temporal(
                        keyword, self._build_window(children[0]), self._build_formula(children[1])
                    )
                case "historically" | "once" as past_keyword:
                    window = self._build_window(children[0])
                    return PastTemporal(past_keyword, window, self._build_formula(children[1]))
                case "next" | "previous" as direction:
                    return Shift(direction, self._build_formula(children[0]))
                case "until" | "weak_until" | "since":
                    left, window = self._build_formula(children[0]), self._build_window(children[1])
                    node_type = Since if node.data == "since" else Until
                    strong = node_type(left, window, self._build_formula(children[2]))
                    if node.data != "weak_until":
                        return strong
                    # Built again, so that both copies count towards MAX_NODES.
                    left = self._build_formula(children[0])
                    return Junction(
                        "or", (strong, Temporal("always", Window(0.0, window.end), left))
                    )
                case "comparison":
                    comparisons = [
                        self._build_comparison(*children[index : index + 3])
                        for index in range(0, len(children) - 1, 2)
                    ]
                    return (
                        comparisons[0]
                        if len(comparisons) == 1
                        else Junction("and", tuple(comparisons))
                    )
                case "call" if children[0] in _MACROS:
                    return self._expand_macro(node)
                case "name" if children[0].lower() in ("true", "false"):
                    return Junction("and" if children[0].lower() == "true" else "or", ())
                case "name" if isinstance(text := self._definitions.get(children[0]), str):
                    return self.parse_formula(text, self._require_non_recursive(node))
                case "name" | "quoted":
                    return Comparison(self._build_term(node), "!=", Number(0.0))
            self._build_term(node)  # Raises a more specific error for a misspelt macro.
            raise self._create_error(
                node, "expected a condition, got a number. Compare it, as in x > 0"
            )

    def _build_comparison(self, left: ParseTree, relation: Token, right: ParseTree) -> Comparison:
        operator = _OPERATOR_ALIASES.get(relation, str(relation))
        left_term, right_term = self._build_term(left), self._build_term(right)
        right_term = self._resolve_item(left_term, operator, right_term, right)
        return Comparison(
            self._resolve_item(right_term, operator, left_term, left), operator, right_term
        )

    def _resolve_item(self, other: Term, operator: str, term: Term, node: ParseTree) -> Term:
        """Return ``term``, or the item that it names if ``other`` is an enumeration."""
        source = other
        while isinstance(source, TimeShift | ValueAt | Latch):
            source = source.operand
        if not (
            isinstance(source, Signal) and (items := self._symbols.enumerations.get(source.name))
        ):
            return term
        if isinstance(term, Signal) and term.name not in self._symbols.variables:
            if (name := term.name.rpartition(".")[2]) in items:
                return EnumerationItem(float(items[name]), str(term))
        elif not isinstance(term, Number) or operator[0] in "<>" or term.value in items.values():
            return term
        listing = ", ".join(f"{name} = {value}" for name, value in items.items())
        raise self._create_error(node, f"{source} is never {term}. Use one of {listing}")

    def _expand_macro(self, node: ParseTree) -> FormulaNode:
        name, arguments = str(node.children[0]), node.children[1:]
        argument_counts, usage = _MACROS[name]
        if len(arguments) not in argument_counts:
            raise self._create_error(node, f"expected {usage}, got {len(arguments)} arguments")
        first = self._build_formula(arguments[0])
        if name == "changes":
            window = Window(0.0, self._evaluate_time_bound(arguments[2]))
            after = Temporal("eventually", window, self._build_formula(arguments[1]))
            return Junction("and", (first, after))
        if name == "settles":
            within, *hold = (
                Window(0.0, self._evaluate_time_bound(bound)) for bound in arguments[1:]
            )
            always = Temporal("always", hold[0] if hold else Window(), first)
            return Temporal("eventually", within, always)
        # Built again, so that both copies count towards MAX_NODES.
        before = Shift("previous", self._build_formula(arguments[0]))
        return Junction("and", (first, Not(before)) if name == "rise" else (Not(first), before))

    def _build_term(self, node: ParseTree) -> Term:
        with self._enter_node(node):
            children: list[Any] = node.children
            match node.data:
                case "number":
                    return self._build_number(
                        node, math.inf if children[0] == "∞" else float(children[0])
                    )
                case "quoted":
                    quote = children[0][0]
                    return self._create_signal(children[0][1:-1].replace(quote * 2, quote))
                case "name":
                    return self._resolve_name(node)
                case "positive":
                    return self._build_term(children[1])
                case "negative":
                    term = self._build_term(children[1])
                    negative = Operation("neg", (term,))
                    return Number(-term.value) if isinstance(term, Number) else negative
                case "binary":
                    operator = _OPERATOR_ALIASES.get(children[1], str(children[1]))
                    return Operation(
                        operator, (self._build_term(children[0]), self._build_term(children[2]))
                    )
                case "call" if children[0] not in _MACROS:
                    return self._build_call(node)
                case "aggregate":
                    window = self._build_window(children[1], is_signed=True)
                    return self._build_aggregate(node, window, children[2])
                case "conditional":
                    condition = self._build_formula(children[0])
                    return Conditional(condition, *map(self._build_term, children[1:]))
                case "time_shift":
                    operand = self._build_term(children[0])
                    return TimeShift(operand, self._evaluate_constant(children[1], "a shift"))
                case "time_call":
                    return self._build_time_call(self._build_term(children[0]), children[1])
                case "list":
                    raise self._create_error(node, "a list may stand only in interp. Give a number")
            raise self._create_error(
                node,
                "expected a number, got a condition. Check the parentheses, "
                "or measure it with duration(p) or count(p)",
            )

    def _build_number(self, node: ParseTree, value: float) -> Number:
        if not math.isfinite(value):
            raise self._create_error(node, f"the value {value} is not finite. Use a finite number")
        return Number(value)

    def _create_signal(self, name: str) -> Signal:
        return Signal(name, is_discrete=name in self._symbols.discrete_signals)

    def _resolve_name(self, node: ParseTree) -> Term:
        name = "".join(str(node.children[0]).split())
        if name.lower() in ("true", "false"):
            return Number(float(name.lower() == "true"))
        if name not in self._definitions:
            return self._create_signal(name)
        definition = self._definitions[name]
        if isinstance(definition, str):
            return self.parse_term(definition, self._require_non_recursive(node))
        return self._build_number(node, float(definition))

    def _build_call(self, node: ParseTree) -> Term:
        name, arguments = str(node.children[0]), node.children[1:]
        is_current_value = [argument.children for argument in arguments] == [["t"]]
        if name not in _CALLABLE_NAMES or (is_current_value and name not in (*FUNCTIONS, "der")):
            if len(arguments) == 1 and self._is_time_argument(arguments[0]):
                return self._build_time_call(self._resolve_name(node), arguments[0])
            suggestion = suggest_names(
                name, (*_CALLABLE_NAMES, "always", "eventually"), max_count=len(_CALLABLE_NAMES)
            )
            raise self._create_error(node, f"there is no function {name}. {suggestion}")
        if name in _AGGREGATES and len(arguments) == 1:
            return self._build_aggregate(node, Window(), arguments[0])
        if name in _AGGREGATES and name not in ("min", "max"):
            raise self._create_error(node, f"{name} takes one argument. Write {name}[a,b](x)")
        if name == "latch":
            if len(arguments) != 2:
                raise self._create_error(node, "expected latch(value, condition)")
            return Latch(self._build_term(arguments[0]), self._build_formula(arguments[1]))
        if name == "interp":
            return self._build_lookup_table(node)
        operands = tuple(map(self._build_term, arguments))
        match name, operands:
            case "der", (Signal(state),) if state != "time":
                return Signal(f"der({state})")
            case "der", (operand,):
                return BackwardDifference(operand)
            case "min" | "max", (_, _, *_) if len(operands) + self._depth <= MAX_DEPTH:
                return reduce(lambda left, right: Operation(name, (left, right)), operands)
            case "min" | "max", _:
                raise self._create_error(node, f"{name} takes from 2 to about {MAX_DEPTH} numbers")
            case "pow", (_, _):
                return Operation("^", operands)
            case _, (_,) if name != "pow":
                return Operation(name, operands)
        raise self._create_error(
            node, f"{name} takes {'two numbers' if name == 'pow' else 'one number'}"
        )

    def _build_aggregate(self, node: ParseTree, window: Window, argument: ParseTree) -> Aggregate:
        operator: Any = str(node.children[0])
        if window.start == window.end and operator in ("integral", "mean", "duration"):
            raise self._create_error(node, f"the window of {operator} is empty. Widen it")
        build_operand = (
            self._build_formula if operator in CONDITION_AGGREGATES else self._build_term
        )
        return Aggregate(operator, window, build_operand(argument))

    def _build_lookup_table(self, node: ParseTree) -> LookupTable:
        if [child.data == "list" for child in node.children[1:]] != [False, True, True]:
            raise self._create_error(node, "expected interp(x, [x1, x2], [y1, y2])")
        operand, *lists = node.children[1:]
        breakpoints, values = (
            tuple(self._evaluate_constant(item, "a table entry") for item in items.children)
            for items in lists
        )
        if len(breakpoints) != len(values):
            counts = f"{len(breakpoints)} breakpoints and {len(values)} values"
            raise self._create_error(lists[1], f"the table has {counts}. Give one value for each")
        for item, (previous, value) in zip(
            lists[0].children[1:], pairwise(breakpoints), strict=True
        ):
            if value <= previous:
                message = (
                    f"the breakpoint {value:g} follows {previous:g}. Sort them in ascending order"
                )
                raise self._create_error(item, message)
        return LookupTable(self._build_term(operand), breakpoints, values)

    def _is_time_argument(self, node: ParseTree) -> bool:
        names = {tree.children[0] for tree in node.iter_subtrees() if tree.data == "name"}
        return "t" in names or names <= {*self._definitions, *self._symbols.parameters}

    def _build_time_call(self, operand: Term, argument: ParseTree) -> Term:
        """Build ``x(t)``, ``x(t + d)`` or ``x(5)``."""
        offset = self._evaluate_constant(argument, "a time", {"t": 0.0})
        slope = self._evaluate_constant(argument, "a time", {"t": 1.0}) - offset
        if not any(tree.children == ["t"] for tree in argument.iter_subtrees()):
            return ValueAt(operand, offset)
        if not math.isclose(slope, 1, abs_tol=4 * math.ulp(offset)):
            raise self._create_error(argument, "expected t + d, t - d or a constant time")
        return TimeShift(operand, offset) if offset else operand

    def _build_window(self, node: ParseTree | None, is_signed: bool = False) -> Window:
        if node is None:
            return Window()
        first, last = node.children
        is_negative_infinity = first.data == "negative" and _is_infinity(first.children[1])
        start = (
            -math.inf
            if is_signed and is_negative_infinity
            else self._evaluate_time_bound(first, is_signed)
        )
        end = math.inf if _is_infinity(last) else self._evaluate_time_bound(last, is_signed)
        if start > end:
            raise self._create_error(
                node, f"the window ends before it starts. Write [{end:g},{start:g}]"
            )
        return Window(start, end)

    def _evaluate_time_bound(self, node: ParseTree, is_signed: bool = False) -> float:
        bound = self._evaluate_constant(node, "a time bound")
        if bound < 0 and not is_signed:
            raise self._create_error(
                node,
                f"a time bound cannot be negative, got {bound:g}. "
                "Look back with once or historically",
            )
        return bound

    def _evaluate_constant(
        self, node: ParseTree, role: str, variables: Mapping[str, float] | None = None
    ) -> float:
        """Evaluate a term of fixed parameters and ``variables``. ``role`` is for errors."""
        term, values = self._build_term(node), {**self._symbols.parameters, **(variables or {})}
        if signals := term.signals - values.keys():
            raise self._create_error(
                node,
                f"{role} must be constant. Define {min(signals)} as a number, "
                "or name a fixed parameter",
            )
        if isinstance(term, Number):
            return term.value + 0.0  # Without a negative zero.
        try:
            formula = Formula(Comparison(term, ">=", Number(0.0)))
            value = formula.robustness({**values, "time": [0.0]})
        except UsageError:
            value = math.nan
        return self._build_number(node, value).value

    def _require_non_recursive(self, node: ParseTree) -> str:
        """Return the name in ``node``. Raises ``UsageError`` if it is already being expanded."""
        name = str(node.children[0])
        if any(name == source_name for source_name, _ in self._sources):
            raise self._create_error(
                node, f"{name} is defined in terms of itself. Rename or rewrite it"
            )
        return name

    @contextmanager
    def _enter_node(self, node: ParseTree) -> Iterator[None]:
        self._depth += 1
        self._node_count += 1
        if self._depth > MAX_DEPTH:
            raise self._create_error(
                node, f"nested more than {MAX_DEPTH} levels deep. Split the formula"
            )
        if self._node_count > MAX_NODES:
            raise self._create_error(
                node, f"more than {MAX_NODES} operators and operands in all. Split the formula"
            )
        yield
        self._depth -= 1

    @contextmanager
    def _enter_source(self, text: str, name: str | None) -> Iterator[ParseTree]:
        self._sources.append((name, text))
        if len(text) > MAX_CHARACTERS:
            raise self._create_error(
                MAX_CHARACTERS, f"longer than {MAX_CHARACTERS} characters. Split the formula"
            )
        try:
            tree = _parse_text(text)
        except UnexpectedInput as error:
            raise self._create_error(*_diagnose_syntax_error(error, text)) from None
        yield tree
        self._sources.pop()

    def _create_error(self, node_or_offset: ParseTree | int, message: str) -> UsageError:
        name, text = self._sources[-1]
        offset = (
            node_or_offset if isinstance(node_or_offset, int) else node_or_offset.meta.start_pos
        )
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        location = f"line {line}, column {column}" if "\n" in text.strip() else f"column {column}"
        if name is not None:
            location = f"definition {name}, {location}"
        if excerpt := " ".join(text[offset : offset + 16].split()):
            location += f", at {excerpt!r}"
        return UsageError(f"{location}: {message}{'' if message.endswith('?') else '.'}")


def _is_infinity(node: ParseTree) -> bool:
    return node.data in ("name", "number") and str(node.children[0]).lower() in ("inf", "∞")


def _diagnose_syntax_error(error: UnexpectedInput, text: str) -> tuple[int, str]:
    """Return the character offset of a syntax error, and a message that says what was expected."""
    is_at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    offset = len(text.rstrip()) if is_at_end else error.pos_in_stream or 0
    parser: Any = error.interactive_parser
    expected = parser.accepts()
    if text[offset : offset + 1] in ("'", '"') and text[offset] not in text[offset + 1 :]:
        return offset, "unterminated quoted name. Add the closing quotation mark"
    if re.search(r"\[\s*\]?\s*$", text[:offset]):
        return offset, "the brackets are empty. Give a window or a table, such as [0,5]"
    if "NUMBER" in expected:
        return offset, "expected a number, a signal or '('. Put unusual names in quotes"
    if "_ELSE" in expected or "_THEN" in expected or re.search(r"\bif\s*$", text[:offset]):
        return (
            offset,
            "expected (if p then x else y), where x and y are numbers. Between conditions, use ->",
        )
    if match := re.search(rf"\b({'|'.join(_AGGREGATES)})\s*\[[^]]*\]\s*$", text[:offset]):
        return offset, f"expected '('. Write {match[0].strip()}(x)"
    if "RSQB" in expected or "COLON" in expected:
        return offset, "expected a window in seconds, without units, such as [0,5]"
    if "RPAR" in expected:
        return offset, "expected ')'" if is_at_end else "expected an operator or ')'"
    if text[offset : offset + 1] == ")":
        return offset, "unmatched ')'. Remove it"
    return offset, "expected an operator such as and, or, -> or <. Check the spelling before it too"
