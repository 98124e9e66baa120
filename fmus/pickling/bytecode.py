"""What a Python function's bytecode refers to: globals, imports and files."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

_READERS = frozenset(
    [
        "load",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "memmap",
        "loadmat",
        "imread",
        "File",
        "Dataset",
        "read_text",
        "read_bytes",
        "read_csv",
        "read_table",
        "read_excel",
        "read_json",
        "read_parquet",
        "read_feather",
        "read_hdf",
        "read_pickle",
        "open_dataset",
    ]
)
_WRITERS = frozenset(
    [
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "savemat",
        "savefig",
        "tofile",
        "to_csv",
        "to_excel",
        "to_json",
        "to_parquet",
        "to_pickle",
        "FileHandler",
    ]
)
_PATH_WRITERS = frozenset({"write_text", "write_bytes", "touch"})
_NAME_GENERATORS = frozenset({"format", "glob", "rglob", "iterdir", "listdir", "scandir", "walk"})
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


@dataclass
class CodeReferences:
    """Covers a code object and those nested in it."""

    names: set[str] = field(default_factory=set)
    """Globals and attributes."""
    global_names: set[str] = field(default_factory=set)
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    """Each import statement's module, with leading dots if relative, and the names after it."""
    read_count: int = 0
    """The number of calls that read a file."""
    builds_file_names: bool = False
    """Whether code that reads a file also formats strings or lists a directory."""
    write_targets: list[dis.Instruction] = field(default_factory=list)
    """The instructions that load the path of a file that is written."""


def scan_code(root: CodeType) -> CodeReferences:
    """Return the references of ``root`` and of the code objects nested in it."""
    references = CodeReferences()
    for code in _walk_code(root):
        instructions = [
            instruction
            for instruction in dis.get_instructions(code)
            if instruction.opname not in ("EXTENDED_ARG", "PUSH_NULL")
        ]
        references.names.update(code.co_names)
        for index, instruction in enumerate(instructions):
            if instruction.opname in _GLOBAL_LOADS:
                references.global_names.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                level, names = (operand.argval for operand in instructions[index - 2 : index])
                references.imports.append(("." * level + instruction.argval, names or ()))
        _scan_file_access(instructions, references)
    return references


def get_constants(code: CodeType) -> tuple[object, ...]:
    """The constants that can affect behaviour, which the docstring cannot."""
    return code.co_consts[bool(code.co_flags & inspect.CO_HAS_DOCSTRING) :]


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _scan_file_access(instructions: list[dis.Instruction], references: CodeReferences) -> None:
    names = [
        instruction.argval if instruction.opname in (*_GLOBAL_LOADS, "LOAD_ATTR") else None
        for instruction in instructions
    ]
    open_count = reader_count = 0
    for index, name in enumerate(names):
        if name in _WRITERS:
            references.write_targets += instructions[index + 1 : index + 2]
        elif name in _PATH_WRITERS:
            references.write_targets += _list_path_operands(instructions[:index])
        elif name in _READERS:
            reader_count += 1
        elif name == "open":
            # The mode is the first argument of Path.open, and the second of open.
            if any(map(_is_write_mode, instructions[index + 1 : index + 2])):
                references.write_targets += _list_path_operands(instructions[:index])
            elif any(map(_is_write_mode, instructions[index + 2 : index + 3])):
                references.write_targets.append(instructions[index + 1])
            else:
                open_count += 1
    # json.load(open(path)) reads one file.
    if read_count := max(open_count, reader_count):
        references.read_count += read_count
        references.builds_file_names |= not _NAME_GENERATORS.isdisjoint(names) or any(
            instruction.opname == "BUILD_STRING"
            or (instruction.opname == "BINARY_OP" and instruction.argrepr == "%")
            for instruction in instructions
        )


def _list_path_operands(preceding: list[dis.Instruction]) -> list[dis.Instruction]:
    """The instruction that loads ``path`` in ``path.method`` or ``Path(path).method``."""
    return preceding[-2:-1] if preceding[-1].opname == "CALL" else preceding[-1:]


def _is_write_mode(instruction: dis.Instruction) -> bool:
    modes = ("w", "a", "x", "wb", "ab", "xb", "wt", "at", "xt")
    return instruction.opname == "LOAD_CONST" and instruction.argval in modes
