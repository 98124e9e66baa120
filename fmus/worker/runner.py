"""Runs FMUs in the worker process: new instances per simulation, with no state carried over."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fmus.loading.model_types import Fmu
from fmus.protocol.messages import Job, JobResult, WorkerConfig
from fmus.protocol.sample_buffer import ACTIVE_PART, SampleBuffer
from fmus.systems.system import System
from fmus.worker.instance import Instance
from fmus.worker.library import Library
from fmus.worker.supervisor import CAN_FORK

if TYPE_CHECKING:
    from fmus.worker.drivers.driver import Driver


class FmuRunner:
    """Runs jobs for an ``Fmu`` or a ``System``. The constructor executes no FMU's code."""

    def __init__(self, config: WorkerConfig, sample_buffer: SampleBuffer) -> None:
        self._config, self._sample_buffer = config, sample_buffer
        model, interface = config.model, config.plan.interface
        if isinstance(model, System):
            self._fmus = [(part.model, part.select_interface(interface)) for part in model.parts]
        else:
            assert isinstance(model, Fmu)
            self._fmus = [(model, interface)]
        self._libraries: list[Library] = []
        self._instances: list[Instance] = []
        self._driver: Driver | None = None

    def load_kernels(self) -> None:
        """Compile the simulation loop, or load it from the cache. Must precede ``run_job``."""
        model, plan = self._config.model, self._config.plan
        if isinstance(model, System):
            from fmus.worker.drivers.system_driver import SystemDriver

            self._driver = SystemDriver(model, plan, self._sample_buffer)
        else:
            from fmus.worker.drivers.fmu_driver import FmuDriver

            self._driver = FmuDriver(self._fmus[0][0], plan, self._sample_buffer)

    def prepare_model(self) -> None:
        """Instantiate the FMUs, loading their libraries if necessary. Raises UsageError."""
        paths = self._config.libraries
        self._libraries = self._libraries or [Library(paths[i]) for i in self._iterate_indices()]
        self._instances = self._instances or [
            Instance(model, interface, path.parents[2], library)
            for (model, interface), path, library in zip(
                self._fmus, paths, self._libraries, strict=True
            )
        ]
        if self._driver:
            self._driver.bind_instances(self._instances)
        for index in self._iterate_indices():
            if not self._instances[index].component:
                self._instances[index].instantiate()

    def _iterate_indices(self) -> Iterator[int]:
        """Yield the index of each FMU, to which a failure is attributed meanwhile."""
        for index in range(len(self._fmus)):
            self._sample_buffer.header[ACTIVE_PART] = index + 1
            yield index
        self._sample_buffer.header[ACTIVE_PART] = 0

    def run_job(self, job: Job) -> JobResult:
        """Simulate with the instances from ``prepare_model``, and fill the sample buffer."""
        assert self._driver
        return self._driver.run_job(job)

    def release_instance(self) -> bool:
        """Free the instances. Returns whether the process is reset and can run another job."""
        if not self._config.frees_instance or (self._driver and self._driver.is_corrupt):
            return False
        for instance in self._instances:
            instance.free_instance()
        if CAN_FORK:
            is_reusable = not any(model.once_per_process for model, _ in self._fmus)
            return is_reusable and all(library.restore_static_data() for library in self._libraries)
        self._instances = []
        return all(library.reload() for library in self._libraries)
