"""The command line. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

from harness.cli import (
    dataset_commands,
    decision_commands,
    model_commands,
    result_files,
    search_commands,
)
from harness.formatting import discard_output, replace_control_characters
from specs.errors import UsageError, format_windows_hint


class _CommandGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:  # Typer would exit with 1, a violation.
            raise OSError(str(error)) from error


app = typer.Typer(
    cls=_CommandGroup,
    help="Find inputs that make an FMU violate its requirements, in few simulations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": search_commands.run_demo,
    "init": model_commands.init_problem,
    "variables": model_commands.list_variables,
    "run": search_commands.run_falsification,
    "simulate": model_commands.simulate_input,
    "check": model_commands.check_requirements,
    "explain": decision_commands.explain_violation,
    "repair": decision_commands.repair_parameters,
    "simplify": search_commands.simplify_counterexample,
    "mine": search_commands.mine_constant,
    "monitor": dataset_commands.open_monitor,
    "report": dataset_commands.create_report,
    "compare": dataset_commands.compare_two_runs,
    "learn": dataset_commands.print_automaton,
    "campaign": search_commands.run_campaign,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(dataset_commands.app, name="dataset")


def main(arguments: list[str] | None = None) -> int:
    """Run one command. No error may end in status 1, which means a violation."""
    _configure_output_encoding()
    atexit.register(gc.freeze)  # Collecting numba's objects at exit takes 0.3 s.
    logging.basicConfig(format="%(message)s")
    arguments = sys.argv[1:] if arguments is None else arguments
    with _interrupt_on_termination():
        status, message = _run_command(arguments)
    if message:
        try:
            print(f"Error: {replace_control_characters(message)}", file=sys.stderr, flush=True)
        except OSError:  # A closed pipe, for example.
            discard_output(sys.stderr)
    if status not in (0, 1):
        result_files.write_error_junit(
            arguments, message or f"The command ended with status {status}."
        )
    return status


def _configure_output_encoding() -> None:
    """Windows redirects output in the ANSI code page, which would corrupt names and paths."""
    needs_utf8 = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if needs_utf8 else None, errors="backslashreplace")


def _run_command(arguments: list[str]) -> tuple[int, str]:
    """Return the exit status, and the error message if one is still to be printed."""
    try:
        result_files.remove_stale_results(arguments)
        app(arguments, prog_name="fmu-falsify")
    except SystemExit as exit:
        return int(exit.code or 0), ""
    except UsageError as error:
        return 2, str(error)
    except OSError as error:
        path_errors = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
        location = f"{error.filename2 or error.filename}: " if error.filename else ""
        message = f"{location}{error.strerror or error}.{format_windows_hint(error)}"
        return 2 if isinstance(error, path_errors) else 3, message
    except Exception as error:
        if os.environ.get("FMU_FALSIFY_TRACEBACK"):
            logging.exception("")
        hint = "Set FMU_FALSIFY_TRACEBACK=1 to see where."
        return 3, f"internal {type(error).__name__}: {error}. {hint}"
    return 0, ""


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """SIGTERM, SIGHUP and Ctrl-Break raise ``KeyboardInterrupt``, unless they are ignored."""
    with ExitStack() as stack:
        for signal_number in signal.valid_signals():
            is_termination = getattr(signal_number, "name", "") in ("SIGTERM", "SIGHUP", "SIGBREAK")
            if is_termination and signal.getsignal(signal_number) is signal.SIG_DFL:
                stack.callback(
                    signal.signal,
                    signal_number,
                    signal.signal(signal_number, signal.default_int_handler),
                )
        yield
