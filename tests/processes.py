"""Helpers for tests that start processes."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

TIMEOUT = 900
"""Seconds. Allows for compiling the kernels on a busy machine."""


def wait_until(predicate, timeout=TIMEOUT):
    """Return the first true result of ``predicate()``. Fails the test after ``timeout`` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"{predicate} was false for {timeout} s"
        time.sleep(0.1)
    return result


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def run_in_background(command, **options):
    """Yield the process of ``command``. On exit, kill it and its descendants."""
    with subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    descendants = psutil.Process(process.pid).children(recursive=True)
                    process.kill()
                    for descendant in descendants:
                        with suppress(psutil.NoSuchProcess):
                            descendant.kill()
