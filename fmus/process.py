"""The parent process's handle to one worker process."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from fmus.protocol.messages import ERROR_LOG_PREFIX
from fmus.worker.supervisor import STOP_SIGNAL
from fmus.worker.windows import EXCEPTION_NAMES
from specs.atomic_write import retry_while_open

# Not multiprocessing, which would import the user's script again. The parent handles signals.
_BOOTSTRAP = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path.insert(0, sys.argv[1])
from fmus.worker.worker import main
sys.path += sys.argv[4:]
{preload}
main(int(sys.argv[2]), int(sys.argv[3]))
"""
_PRELOAD = "import numba, numba.np.arrayobj, fmus.worker.runner"
_spare_workers: list[WorkerProcess] = []
_END_OF_STREAM = object()
_TAIL_BYTES = 2**16
_STOP_TIMEOUT = 1.0


class WorkerDiedError(Exception):
    """The worker exited. The message is the signal's description or the exit status."""


class WorkerProcess:
    """Starts a worker, with its stdout and stderr redirected to ``log_path``.

    With ``preloads``, it imports what an FMU needs before it reads its first message.
    """

    def __init__(self, log_path: Path, preloads: bool = False) -> None:
        self._log = log_path.open("w+b", buffering=0)
        self._log_path = log_path
        with contextlib.ExitStack() as worker_ends, contextlib.ExitStack() as parent_ends:
            request_reader, request_writer = os.pipe()
            worker_ends.callback(os.close, request_reader)
            self._requests = parent_ends.enter_context(os.fdopen(request_writer, "wb"))
            reply_reader, reply_writer = os.pipe()
            worker_ends.callback(os.close, reply_writer)
            reply_pipe = parent_ends.enter_context(os.fdopen(reply_reader, "rb"))
            self._process = _start_process([request_reader, reply_writer], self._log, preloads)
            parent_ends.pop_all()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, args=(reply_pipe,), daemon=True).start()

    def _read_replies(self, pipe: BinaryIO) -> None:
        # Runs in a thread, because a pipe cannot be read with a timeout on Windows.
        with pipe, contextlib.suppress(EOFError, pickle.PickleError):
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(_END_OF_STREAM)

    def send_message(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive_reply` reports a dead worker.
            pickle.dump(message, self._requests)
            self._requests.flush()

    def receive_reply(self, timeout: float, get_progress: Callable[[], float] = float) -> Any:
        """Wait for the next reply and return it.

        Raises TimeoutError if ``get_progress()`` is constant for ``timeout`` seconds, and
        WorkerDiedError if the worker exits. A reply that is an OSError is raised.
        """
        last_progress, last_progress_time = get_progress(), time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=min(timeout / 4, 0.1))
                break
            if get_progress() != last_progress:
                last_progress, last_progress_time = get_progress(), time.monotonic()
            elif time.monotonic() - last_progress_time > timeout:
                raise TimeoutError
            if self._log.tell() > 16 * _TAIL_BYTES:
                self.clear_log(content=self._read_log_tail())
        if reply is _END_OF_STREAM:
            raise WorkerDiedError(_format_exit_code(self._process.wait()))
        if isinstance(reply, OSError):
            raise reply
        return reply

    def clear_log(self, content: bytes = b"") -> None:
        """Replace the content of the log by ``content``."""
        if self._log.tell():
            self._log.seek(0)  # The worker shares this file offset.
            self._log.truncate()
            self._log.write(content)

    def _read_log_tail(self) -> bytes:
        with self._log_path.open("rb") as log:
            log.seek(max(self._log.tell() - _TAIL_BYTES, 0))
            return log.read(_TAIL_BYTES)

    def read_error_log(self) -> str:
        """Return the last three logged errors, or else lines of output, joined in one line."""
        lines = self._read_log_tail().decode(errors="replace").split("\n")
        error_lines = [
            line.partition(ERROR_LOG_PREFIX)[2] for line in lines if ERROR_LOG_PREFIX in line
        ]
        cleaned = (
            "".join(c if c.isprintable() else " " for c in line) for line in error_lines or lines
        )
        messages = [text for line in cleaned if (text := " ".join(line.split())[:400])]
        return " | ".join(list(dict.fromkeys(messages[::-1]))[2::-1])

    def interrupt(self) -> None:
        """Send the stop signal. Safe while another thread waits for a reply."""
        self._process.send_signal(STOP_SIGNAL)

    def kill(self) -> None:
        """Stop the worker, wait for its exit, close its pipe and delete its log."""
        self.interrupt()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_TIMEOUT)
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._requests.close()
        self._log.close()
        # On Windows the log can stay open briefly after the exit, and would keep its directory.
        with contextlib.suppress(OSError):
            retry_while_open(self._log_path.unlink)


@contextlib.contextmanager
def prestart_worker() -> Iterator[None]:
    """Start a worker now, so that it loads its libraries while the caller loads the model.

    The first ``acquire_worker`` within the block returns it, and must end it within the block.
    """
    with tempfile.TemporaryDirectory(prefix="fmu-falsify-", ignore_cleanup_errors=True) as name:
        _spare_workers.append(WorkerProcess(Path(name, "log"), preloads=True))
        try:
            yield
        finally:
            while _spare_workers:
                _spare_workers.pop().kill()


def acquire_worker(log_path: Path) -> WorkerProcess:
    """Return the worker of ``prestart_worker``, or else a new one that logs to ``log_path``."""
    with contextlib.suppress(IndexError):
        return _spare_workers.pop()
    return WorkerProcess(log_path)


def _start_process(
    descriptors: list[int], log: BinaryIO, preloads: bool
) -> subprocess.Popen[bytes]:
    """Start a worker that inherits the pipes ``descriptors``, for requests and replies.

    They are not its standard streams: on Windows each C runtime keeps its own copy of those, so
    a model's output could not be redirected afterwards.
    """
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONIOENCODING": "utf-8"}
    options: dict[str, Any]
    if sys.platform == "win32":
        import msvcrt

        handles = [*map(msvcrt.get_osfhandle, descriptors)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        # A virtual environment's python.exe only launches the interpreter, which would then
        # outlive `wait` and keep files locked. multiprocessing bypasses it in the same way.
        executable = getattr(sys, "_base_executable", sys.executable)
        environment["__PYVENV_LAUNCHER__"] = sys.executable
        options = {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            # With a hidden console of its own, it gets no Ctrl-C or Ctrl-Break of the user's.
            "creationflags": subprocess.CREATE_NO_WINDOW,
        }
    else:
        executable, handles, options = sys.executable, descriptors, {"pass_fds": descriptors}
    root = Path(__file__).parent.parent
    bootstrap = _BOOTSTRAP.format(preload=_PRELOAD * preloads)
    return subprocess.Popen(
        # -P keeps the working directory from shadowing our packages; -u also unbuffers C.
        [executable, "-P", "-u", "-c", bootstrap, root, *map(str, handles), *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env=environment,
        **options,
    )


def _format_exit_code(exit_code: int) -> str:
    if exit_code < 0:
        return str(signal.strsignal(-exit_code))
    if exit_code >= 2**31:  # A Windows exception code.
        return EXCEPTION_NAMES.get(exit_code, f"exception 0x{exit_code:08X}")
    return f"exit status {exit_code}"
