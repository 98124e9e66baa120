"""Runs the strategy ``nha`` in a child process, so that simulations continue while it learns."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.options import LearningMethod
from specs.strategy import Observation, Proposal, Strategy, Task
from surrogates.progress import Reporter
from surrogates.structure import Structure

# Not multiprocessing, which would import the user's script again. The parent handles signals.
_BOOTSTRAP = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path.insert(0, sys.argv[1])
sys.path += sys.argv[2:]
from harness.search.learner_process import serve_rounds
serve_rounds()
"""


@dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    task: Task
    method: LearningMethod
    structure: Structure | None
    rng: np.random.Generator

    def create_strategy(self, report: Reporter) -> Strategy:
        """Import the learner's libraries, and return its strategy."""
        from surrogates.search.strategy import SurrogateSearch

        # An automaton predicts signals but not their derivatives, so these become differences.
        return SurrogateSearch(
            self.task.unbind_derivatives(),
            method=self.method,
            structure=self.structure,
            rng=self.rng,
            report=report,
        )


@dataclass(frozen=True, eq=False)
class AutomatonSnapshot:
    """What a run stores of an automaton. Unpickling it loads none of the learner's libraries."""

    arrays: Mapping[str, Any]
    errors: Mapping[str, float]
    text: str

    def to_arrays(self) -> Mapping[str, Any]:
        return self.arrays

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class RoundResult:
    proposals: list[Proposal]
    automaton: AutomatonSnapshot | None
    """None unless the round learned a new one."""


class LearnerDiedError(Exception):
    """The child process exited, as when the system ends it for lack of memory."""


class LearnerProcess:
    """The parent's handle. ``reports`` collects the child's journal entries as (kind, fields)."""

    def __init__(self, config: LearnerConfig) -> None:
        self.reports: deque[tuple[str, dict[str, object]]] = deque()
        # Pickled now, as this thread goes on filling the caches of the space and the formulas.
        self._unsent_config = pickle.dumps(config)
        self._executor = ThreadPoolExecutor(1)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, Path(__file__).parents[2], *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
        )

    def submit_round(
        self, observations: Sequence[Observation], unresolved: Sequence[str]
    ) -> Future[RoundResult]:
        """Tell ``observations`` and ask for one point. May result in ``LearnerDiedError``."""
        return self._executor.submit(self._run_round, (observations, unresolved))

    def close(self) -> None:
        """End the child at once, also within a round."""
        self._process.kill()
        self._executor.shutdown(cancel_futures=True)
        with suppress(OSError), self._process:  # Closes the pipes, and waits for the exit.
            pass

    def _run_round(self, request: object) -> RoundResult:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        try:
            requests.write(self._unsent_config + pickle.dumps(request))
            requests.flush()
            self._unsent_config = b""
            while not isinstance(reply := pickle.load(replies), RoundResult):
                self.reports.append(reply)
        except OSError, EOFError, pickle.UnpicklingError:
            self._process.kill()
            raise LearnerDiedError(f"exit status {self._process.wait()}") from None
        return reply


def serve_rounds() -> None:
    """The child's main function. It exits when its standard input closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Output of a library must not enter the replies.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    request_pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def read_requests() -> None:
        try:
            while True:
                requests.put(pickle.load(request_pipe))
        finally:  # The parent was killed, so no round is worth finishing.
            os._exit(1)

    def send_reply(reply: object) -> None:
        with suppress(BrokenPipeError):
            replies.write(pickle.dumps(reply))
            replies.flush()

    # Before the thread starts: unpickling imports modules too, and two importers can deadlock.
    from surrogates.search.strategy import SurrogateSearch

    threading.Thread(target=read_requests, daemon=True).start()
    strategy = requests.get().create_strategy(lambda kind, **fields: send_reply((kind, fields)))
    assert isinstance(strategy, SurrogateSearch)
    while True:
        observations, unresolved = requests.get()
        for observation in observations:
            strategy.tell(observation)
        previous, snapshot = strategy.automaton, None
        proposals = strategy.ask(unresolved, 1)
        if (automaton := strategy.automaton) is not None and automaton is not previous:
            arrays, errors = automaton.to_arrays(), dict(automaton.errors)
            snapshot = AutomatonSnapshot(arrays, errors, str(automaton))
        send_reply(RoundResult(proposals, snapshot))
