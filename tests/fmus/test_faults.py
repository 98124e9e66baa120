import pickle
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import fmus
from fmus.cache import KERNEL_CACHE
from fmus.simulator import Settings, Simulator, Status
from specs.stimulus import Stimulus
from tests.processes import wait_until

# In the order of the enumeration in rig.c.
CRASH, HANG, ASSERTION, NOT_A_NUMBER, TERMINATE, SLOW, NOISE, CRASH_ON_FREE = range(1, 9)
CHATTER, BLOW_UP, EXIT, SPIN, NO_START, LEAK = range(9, 15)
ME, CS = "model-exchange", "co-simulation"


def create_fault_stimulus(fault, time=1.005, **parameters):
    return Stimulus(parameters={"fault": fault, "fault_time": time, **parameters})


@pytest.mark.parametrize(
    ("variant", "fault", "status", "expected_message"),
    [
        ((2, ME), CRASH, Status.CRASHED, "about to crash"),
        ((2, ME), EXIT, Status.CRASHED, "exit status 3"),
        ((2, ME), ASSERTION, Status.FAILED, "s, the model reported an error: pressure"),
        ((3, ME), ASSERTION, Status.FAILED, "pressure is 100% too"),
        ((1, CS), ASSERTION, Status.FAILED, "pressure is 100% too"),
        ((2, CS), ASSERTION, Status.FAILED, "pressure is 100% too"),
        ((2, ME), NOT_A_NUMBER, Status.NON_FINITE, "held is not finite"),
        ((2, CS), NOT_A_NUMBER, Status.NON_FINITE, "held is not finite"),
        ((2, ME), TERMINATE, Status.TERMINATED, "At 1.005 s, the model ended"),
        ((3, ME), TERMINATE, Status.TERMINATED, "At 1.005 s, the model ended"),
        ((3, CS), TERMINATE, Status.TERMINATED, "the model ended"),
        ((2, ME), SPIN, Status.ZENO, "without time passing"),
    ],
)
def test_fault_returns_partial_trace_and_next_simulation_succeeds(
    simulator, variant, fault, status, expected_message
):
    outcome = simulator(*variant).run(create_fault_stimulus(fault))
    assert outcome.status is status
    assert expected_message in outcome.message and outcome.message.isprintable()
    assert_allclose(outcome.trace.time, np.arange(101) / 100)
    assert_allclose(outcome.trace["y"], np.sin(outcome.trace.time), atol=0.01)
    assert simulator(*variant).run(Stimulus()).status is Status.OK


def test_assertion_failure_in_stiff_interval_is_reported(simulator):
    outcome = simulator(2, ME).run(create_fault_stimulus(ASSERTION, stiffness=1e7))
    assert (outcome.status, len(outcome.trace.time)) == (Status.FAILED, 101)
    assert "pressure" in outcome.message


@pytest.mark.parametrize("variant", [(2, ME), (2, CS)])
def test_termination_at_sample_time_records_that_sample(simulator, variant):
    outcome = simulator(*variant).run(create_fault_stimulus(TERMINATE, time=1))
    assert (outcome.status, outcome.trace.time[-1]) == (Status.TERMINATED, 1)
    assert simulator(*variant).run(create_fault_stimulus(TERMINATE, time=2)).status is Status.OK


def test_failed_initialization_returns_empty_trace(simulator):
    outcome = simulator(2, ME).run(create_fault_stimulus(NO_START))
    assert outcome.status is Status.FAILED and "no steady state" in outcome.message
    assert len(outcome.trace["x"]) == 0
    assert len(simulator(2, ME).run(create_fault_stimulus(NO_START), confirm=True).trace.time) == 0


def test_finite_time_blowup_stops_simulation(simulator):
    outcome = simulator(2, ME).run(create_fault_stimulus(BLOW_UP, time=0))
    assert outcome.status in (Status.NON_FINITE, Status.FAILED)
    assert outcome.trace.time[-1] == pytest.approx(1.57)
    assert_allclose(outcome.trace["x"], np.tan(outcome.trace.time), rtol=1e-4)


@pytest.mark.parametrize("confirm", [False, True])
@pytest.mark.parametrize("stiffness", [0, 1e7])
def test_bouncing_ball_stops_at_zeno_time_with_nonnegative_height(simulator, stiffness, confirm):
    for gravity in np.random.default_rng(1).uniform(20, 2000, 10):
        stimulus = Stimulus(parameters={"gravity": gravity, "stiffness": stiffness})
        outcome = simulator(2, ME).run(stimulus, confirm)
        assert outcome.status is Status.ZENO
        assert outcome.trace["h"].min() > -1e-9
        zeno_time = np.sqrt(2 / gravity) * 1.7 / 0.3
        assert zeno_time - 0.011 < outcome.trace.time[-1] < zeno_time + 1e-6


def test_chattering_truncates_trace_at_its_onset(simulator):
    outcome = simulator(2, ME).run(create_fault_stimulus(CHATTER, time=0, x=0.505))
    assert outcome.status is Status.ZENO and "chattering" in outcome.message
    assert outcome.trace.time[-1] == pytest.approx(0.5)


def test_hung_model_times_out_and_slow_model_does_not(load_reference_model):
    with Simulator(
        load_reference_model(2), Settings(1.5, 0.002, interface=CS, timeout=0.7)
    ) as simulator:
        hung = simulator.run(create_fault_stimulus(HANG))
        assert hung.status is Status.TIMED_OUT and "still here" in hung.message
        assert hung.trace.time[-1] == pytest.approx(1.004)
        slow = simulator.run(create_fault_stimulus(SLOW, time=0))
        assert slow.status is Status.OK and slow.seconds > 2 * 0.7


def test_non_finite_output_can_be_ignored(load_reference_model):
    with Simulator(
        load_reference_model(2), Settings(1, interface=CS, ignore=("held",))
    ) as simulator:
        assert simulator.run(create_fault_stimulus(NOT_A_NUMBER, time=0)).status is Status.OK


def test_crash_in_teardown_preserves_result(simulator):
    crashing_simulator = simulator(3, CS, internals=False)
    outcomes = [crashing_simulator.run(create_fault_stimulus(CRASH_ON_FREE)) for _ in range(4)]
    assert {outcome.status for outcome in outcomes} == {Status.OK}
    assert [outcome.trace["runs"][0] for outcome in outcomes] == [1, 1, 1, 1]


def test_worker_output_is_captured_and_close_removes_files_and_processes(
    load_reference_model, capfd, tmp_path, monkeypatch
):
    model, initial_children = load_reference_model(2), set(psutil.Process().children())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Simulator(model, Settings(1, interface=CS)) as simulator:
        assert simulator.run(create_fault_stimulus(NOISE, time=0)).status is Status.OK
        assert any(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    assert not any(tmp_path.iterdir())
    assert set(psutil.Process().children()) == initial_children


def test_memory_is_bounded_over_2500_runs_of_leaking_fmu(load_reference_model):
    initial_children = set(psutil.Process().children(recursive=True))
    peaks = []
    with Simulator(load_reference_model(2), Settings(1, 0.1, interface=CS)) as simulator:
        for _ in range(5):
            assert all(
                simulator.run(create_fault_stimulus(LEAK)).status is Status.OK for _ in range(499)
            )
            processes = [
                psutil.Process(),
                *(set(psutil.Process().children(recursive=True)) - initial_children),
            ]
            peaks.append(sum(process.memory_info().rss for process in processes))
    assert max(peaks[2:]) < max(peaks[:2]) + 3 * 2**20


def test_close_from_another_thread_aborts_run(load_reference_model):
    with (
        ThreadPoolExecutor(1) as pool,
        Simulator(load_reference_model(2), Settings(2, interface=CS)) as simulator,
    ):
        simulator.run(Stimulus())
        future = pool.submit(simulator.run, create_fault_stimulus(HANG))
        with pytest.raises(TimeoutError):
            future.result(timeout=0.3)
    assert future.result().status is Status.CRASHED


def test_kernel_cache_is_outside_package_directory(simulator):
    simulator(2, ME).run(Stimulus())
    assert any(KERNEL_CACHE.directory.glob("*model_exchange.run_simulation*.nbc"))
    assert not any(Path(fmus.__file__).parent.rglob("*.nbc"))


# Has no main guard, and runs in a directory whose files shadow our packages.
SCRIPT = f"""
import pickle, sys
from fmus.simulator import Settings, Simulator
from specs.stimulus import Stimulus
with Simulator(pickle.load(sys.stdin.buffer), Settings(2, interface="{CS}")) as simulator:
    print(simulator.run(Stimulus()).status, flush=True)
    simulator.run(Stimulus(parameters={{"fault": {HANG}}}))
"""


@pytest.mark.parametrize("interrupt", [False, True])
def test_hung_worker_exits_with_parent(load_reference_model, tmp_path, monkeypatch, interrupt):
    if interrupt and sys.platform == "win32":
        pytest.skip("Ctrl-C cannot be sent to one process")
    working_directory, temporary_directory = tmp_path / "work", tmp_path / "temporary"
    working_directory.mkdir()
    temporary_directory.mkdir()
    for name in ("specs", "harness", "fmus", "numpy"):
        (working_directory / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    (tmp_path / "script.py").write_text(handler + SCRIPT)
    model = load_reference_model(2)
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(
        command, cwd=working_directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdin.write(pickle.dumps(model))
        parent.stdin.close()
        assert parent.stdout.readline().strip() == b"ok"
        workers = psutil.Process(parent.pid).children(recursive=True)
        [log] = temporary_directory.glob("*/log")
        while not log.stat().st_size:
            assert parent.poll() is None
        parent.send_signal(signal.SIGINT) if interrupt else parent.kill()
    _, alive = psutil.wait_procs(workers, timeout=3)
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    # On Windows, another process removes the files once the worker has released them.
    wait_until(lambda: not any(temporary_directory.iterdir()), timeout=30)


def test_full_disk_raises_os_error(load_reference_model):
    resource = pytest.importorskip("resource")
    with Simulator(load_reference_model(2), Settings(2)) as simulator:
        simulator.run(Stimulus())
        for process in psutil.Process(simulator._workers[0]._process.pid).children():
            process.rlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(OSError, match="too large"):
            simulator.run(Stimulus(parameters={"period": 2**-14}))
        assert simulator.run(Stimulus()).status is Status.OK
