"""Provides new processes at low cost, as forks of one that never executes the model's code."""

import contextlib
import ctypes
import gc
import mmap
import os
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable

from fmus.worker import windows

CAN_FORK = hasattr(os, "fork")
STOP_SIGNAL = getattr(signal, "SIGUSR1", signal.SIGTERM)
"""Ends a worker and its fork. On Windows, sending SIGTERM terminates the process."""
_PR_SET_PDEATHSIG = 1


class Supervisor:
    """Calls ``on_parent_exit``, after killing the fork, once the pipe ``request_fd`` is closed."""

    def __init__(self, request_fd: int, on_parent_exit: Callable[[], None]) -> None:
        self._child_pid = 0
        self._is_replaceable = mmap.mmap(-1, 1)  # Shared with the fork.
        self._fork_lock = threading.Lock()
        if CAN_FORK:
            signal.signal(STOP_SIGNAL, lambda *_: self._stop_worker())
            arguments = request_fd, on_parent_exit
            threading.Thread(target=self._watch_parent, args=arguments, daemon=True).start()
        elif sys.platform == "win32":

            def exit_with_parent() -> None:
                windows.wait_for_parent_exit()
                on_parent_exit()

            threading.Thread(target=exit_with_parent, daemon=True).start()

    def set_replaceable(self, is_replaceable: bool) -> None:
        """Whether the end of this fork, even by a crash, is hidden from the worker's parent."""
        self._is_replaceable[0] = is_replaceable

    def run_in_fork(self, function: Callable[[], None]) -> None:
        """Call ``function`` in a fork, or in this process where there is no ``fork``.

        Returns if the fork was replaceable when it ended. Otherwise ends this process likewise.
        """
        if not CAN_FORK:
            function()
            return
        self.set_replaceable(False)
        gc.freeze()  # A collection in the fork would copy every page.
        signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])
        with self._fork_lock:
            self._child_pid = os.fork()
        if not self._child_pid:
            _run_child(function)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP_SIGNAL])
        exit_code = os.waitstatus_to_exitcode(os.waitpid(self._child_pid, 0)[1])
        self._child_pid = 0
        if self._is_replaceable[0]:
            return
        if exit_code < 0:
            with contextlib.suppress(OSError):  # SIGKILL has no handler.
                signal.signal(-exit_code, signal.SIG_DFL)
            signal.raise_signal(-exit_code)
        os._exit(exit_code)

    def _stop_worker(self) -> None:
        if self._child_pid:
            with contextlib.suppress(OSError):
                os.kill(self._child_pid, signal.SIGKILL)
                os.waitpid(self._child_pid, 0)
        os._exit(0)

    def _watch_parent(self, request_fd: int, on_parent_exit: Callable[[], None]) -> None:
        # Not in the fork, whose model may hang while it holds the global interpreter lock.
        signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])
        poller = select.poll()
        poller.register(request_fd, select.POLLHUP)
        poller.poll()
        with self._fork_lock:
            self.set_replaceable(True)  # The main thread then blocks on the lock.
            if self._child_pid:
                with contextlib.suppress(OSError):
                    os.kill(self._child_pid, signal.SIGKILL)
            on_parent_exit()


def _run_child(function: Callable[[], None]) -> None:
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        function()
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else 1)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
