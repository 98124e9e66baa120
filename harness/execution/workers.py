"""The interface through which a run simulates, and its implementation on this machine."""

import threading
from abc import ABC, abstractmethod
from asyncio import CancelledError
from typing import Self

from fmus.model import Model
from fmus.simulator import Outcome, Settings, Simulator, Status
from specs.stimulus import Stimulus


class WorkersClosedError(Exception):
    """The workers were closed while simulating, so the outcome says nothing of the model."""


class Workers(ABC):
    """``run`` blocks and is thread-safe. Up to ``jobs`` calls at once run in parallel."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self.closed = False
        self._close_lock = threading.Lock()

    @property
    def jobs(self) -> int:
        return self._jobs

    def run(self, stimulus: Stimulus, confirm: bool = False) -> Outcome:
        """Raises ``WorkersClosedError`` if ``close`` aborted the simulation."""
        try:
            if not self.closed:
                outcome = self._run_simulation(stimulus, confirm)
                if not self.closed or outcome.status is Status.OK:
                    return outcome
        except Exception, CancelledError:
            if not self.closed:
                raise
        raise WorkersClosedError

    def close(self) -> None:
        """Also aborts the running simulations. Any thread may call it."""
        with self._close_lock:
            if not self.closed:
                self.closed = True
                self._close_workers()

    @abstractmethod
    def _run_simulation(self, stimulus: Stimulus, confirm: bool) -> Outcome: ...

    @abstractmethod
    def _close_workers(self) -> None: ...


class LocalWorkers(Workers):
    """Starts another worker process whenever all existing ones are busy."""

    def __init__(self, model: Model, settings: Settings, jobs: int = 1) -> None:
        super().__init__(jobs)
        self._model, self._settings = model, settings
        self._idle: list[Simulator] = []
        self._busy: list[Simulator] = []
        self._condition = threading.Condition()

    def start_first_worker(self) -> Self:
        """Start the first process now, so that a model that does not load raises ``UsageError``."""
        self._idle.append(Simulator(self._model, self._settings).__enter__())
        return self

    def _run_simulation(self, stimulus: Stimulus, confirm: bool) -> Outcome:
        with self._condition:
            if self.closed:
                raise WorkersClosedError
            simulator = self._idle.pop() if self._idle else Simulator(self._model, self._settings)
            self._busy.append(simulator)
        try:
            return simulator.run(stimulus, confirm=confirm)
        finally:
            with self._condition:
                self._busy.remove(simulator)
                self._idle.append(simulator)
                self._condition.notify_all()

    def _close_workers(self) -> None:
        with self._condition:
            while self._busy:  # Repeated, as a simulator may still be starting its process.
                for simulator in self._busy:
                    simulator.close()
                self._condition.wait(0.1)
            for simulator in self._idle:
                simulator.close()
