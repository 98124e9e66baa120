"""Compares the bundled plants' traces and robustness values with reference values."""

import csv
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from fmus import plants
from fmus.simulator import Simulator, Status
from harness import Problem
from specs import parse
from specs.io.tables import read_stimulus
from specs.stimulus import Stimulus, Waveform

# From the result logs of FalStar. The license is in the same directory.
SIMULINK_RESULTS = Path(__file__).parent / "data" / "simulink-transmission.csv"


class Plant:
    def __init__(self, problem, simulator):
        self.problem = problem
        self.simulator = simulator

    def simulate_stimulus(self, stimulus, confirm=False):
        outcome = self.simulator.run(stimulus, confirm)
        assert outcome.status is Status.OK, outcome.message
        return outcome.trace

    def simulate_inputs(self, **inputs):
        """Each input is a constant, or the values of segments of equal duration."""
        waveforms = {}
        for name, values in inputs.items():
            values = np.array(values, float, ndmin=1)
            times = np.arange(len(values)) * self.problem.stop_time / len(values)
            waveforms[name] = Waveform(times=times, values=values)
        return self.simulate_stimulus(Stimulus(inputs=waveforms))

    def compute_robustness(self, trace):
        return {
            name: formula.robustness(trace, self.problem.stop_time)
            for name, formula in self.problem.requirements.items()
        }


@pytest.fixture(scope="module")
def load_plant():
    with ExitStack() as stack:

        @cache
        def open_plant(name, *record):
            problem = Problem.load(name)
            settings = replace(problem.get_settings(), record=record)
            return Plant(problem, stack.enter_context(Simulator(problem.model, settings)))

        yield open_plant


def get_values_at(trace, signal, times):
    return trace[signal][np.searchsorted(trace.time, np.asarray(times) - 1e-9)]


def test_problems_are_found_by_name():
    assert plants.list_problem_names() == [
        "automatic-transmission",
        "battery-cooler",
        "chasing-cars",
        "cold-store",
        "convoy",
        "fuel-control",
        "fuel-control/power",
        "governed-drive",
        "neural-maglev",
        "neural-maglev/nnx",
        "steam-condenser",
        "steam-condenser/fine",
    ]
    assert plants.find_problem_file("fuel-control/power").parts[-2:] == (
        "fuel_control",
        "power.toml",
    )
    assert all(plants.find_problem_file(name).is_file() for name in plants.list_problem_names())


@pytest.mark.parametrize("name", ["", "cars", "*", "convoy/problem", "../plants/convoy"])
def test_unknown_problem_name_returns_none(name):
    assert plants.find_problem_file(name) is None


@pytest.mark.parametrize(
    ("throttle", "brake", "positions", "robustness"),
    [
        (0, 0, [0, 10, 20, 30, 40], [30, -5, 10, 2, 1, 2.5]),
        (
            1,
            0,
            [-200, -131.7544, -73.5089, -25.2633, 12.9822],
            [-251.228, 54.868, -1.754, 61.868, 7.110, 2.5],
        ),
        (
            1,
            1,
            [-19, -4.7145, 6.5019, 18.6295, 29.8044],
            [21.472, 0.100, 4.502, 1.908, 0.550, 2.050],
        ),
    ],
)
def test_chasing_cars(load_plant, throttle, brake, positions, robustness):
    cars = load_plant("chasing-cars")
    trace = cars.simulate_inputs(throttle=throttle, brake=brake)
    assert [get_values_at(trace, f"y{car}", 20) for car in range(1, 6)] == approx(
        positions, abs=1e-3
    )
    expected = dict(zip(["CC1", "CC2", "CC3", "CC4", "CC5", "CCx"], robustness, strict=True))
    assert cars.compute_robustness(trace) == approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("inputs", "speeds", "rpms", "shifts", "violated"),
    [
        (
            {"throttle": 100, "brake": 0},
            [20.423, 62.378, 90.491, 108.192, 120.213, 130.039, 137.980],
            [2854.4, 4332.2, 4339.7, 3663.9, 3980.2, 4246.5, 4454.0],
            {2.56: 2, 6.16: 3, 12.32: 4},
            {"AT1", "AT2"},
        ),
        (
            {"throttle": 30, "brake": 0},
            [11.570, 30.565, 43.256, 52.474, 59.099, 64.525, 69.080],
            [1861.4, 2091.2, 2197.8, 1993.3, 2097.7, 2214.7, 2325.0],
            {1.2: 2, 4.96: 3, 13.64: 4},
            set(),
        ),
        (
            {"throttle": [50, 100, 0], "brake": [0, 0, 325]},
            [17.142, 45.992, 64.911, 90.182, 108.027, 91.541, 76.597],
            [2471.1, 2580.5, 2549.8, 4327.6, 3659.6, 600, 600],
            {1.64: 2, 4.16: 3, 8.6: 4, 10.08: 3, 17.4: 4},
            {"AT54"},
        ),
    ],
)
def test_transmission(load_plant, inputs, speeds, rpms, shifts, violated):
    transmission = load_plant("automatic-transmission")
    trace = transmission.simulate_inputs(**inputs)
    times = [1, 5, 10, 15, 20, 25, 30]
    assert get_values_at(trace, "speed", times) == approx(speeds, abs=0.002)
    assert get_values_at(trace, "RPM", times) == approx(rpms, abs=0.3)
    shifted = np.flatnonzero(np.diff(trace["gear"])) + 1
    assert {round(trace.time[i], 2): trace["gear"][i] for i in shifted} == shifts
    results = {n: f.judge(trace, 30) for n, f in transmission.problem.requirements.items()}
    assert {n for n, j in results.items() if j.verdict.name == "VIOLATED"} == violated


def test_transmission_stops_under_braking_and_accelerates_again(load_plant):
    trace = load_plant("automatic-transmission").simulate_inputs(
        throttle=[0, 30, *[0] * 7, 30], brake=325
    )
    assert get_values_at(trace, "speed", [2, 26]) == approx([0, 0], abs=1e-4)
    assert trace["speed"].min() > -1e-4
    assert get_values_at(trace, "speed", [6, 30]).min() > 10


def test_transmission_matches_simulink(load_plant):
    transmission = load_plant("automatic-transmission")
    with SIMULINK_RESULTS.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 265
    for row in rows:
        steps = [step.split() for step in row["input"].strip("[]").split(";")]
        times, throttle, brake = np.array(steps, float).T
        inputs = {
            "throttle": Waveform(times=times, values=throttle),
            "brake": Waveform(times=times, values=brake),
        }
        trace = transmission.simulate_stimulus(Stimulus(inputs=inputs))
        # FalStar gives gear predicates no margin, so only speed and RPM determine the robustness.
        top_speed = 120 - trace["speed"].max()
        third_gear = trace["speed"][trace["gear"] == 3].min(initial=np.inf) - 30
        slow = parse("always[0,10] (speed < 80)").robustness(trace)
        revving = parse("eventually[0,30] (4500 < RPM)").robustness(trace)
        if "RPM" in row["property"]:
            actual, tolerance = max((slow, 0.1), (revving, 40))
        else:
            actual, tolerance = third_gear if "gear" in row["property"] else top_speed, 0.1
        assert actual == approx(float(row["robustness"]), abs=tolerance), row


@pytest.mark.parametrize(
    ("name", "inputs", "rows", "robustness"),
    [
        (
            "fuel-control",
            {"throttle": 20, "engine": 1000},
            [
                (1, -0.02817, 1, 0.99828, 0.41275),
                (5, -0.00003, 1, 0.99828, 0.40399),
                (50, 0, 0, 0.99828, 0.40399),
            ],
            {"AFC29": 0.00700},
        ),
        (
            "fuel-control",
            {"throttle": [0, 50] * 5, "engine": 1100},
            [
                (1, -0.01548, 1, 0.88822, 0.42999),
                (10.5, 0.00035, 0, 0.91063, 0.42458),
                (11, 0.00819, 0, 0.88858, 0.42610),
                (15.5, -0.00736, 0, 0.99978, 0.45596),
                (16, 0.00012, 0, 0.99978, 0.45236),
                (21, 0.00819, 0, 0.88858, 0.42610),
            ],
            {"AFC27": -0.00060, "AFC29": -0.00262},
        ),
        (
            "fuel-control/power",
            {"throttle": 70, "engine": 900},
            [
                (1, -0.03344, 1, 0.99994, 0.36518),
                (10.5, 0.05653, 1, 0.99994, 0.41821),
                (11, 0.00556, 1, 0.99994, 0.41821),
                (50, 0, 1, 0.99994, 0.41821),
            ],
            {"AFC33": 0.00144},
        ),
    ],
)
def test_fuel_control(load_plant, name, inputs, rows, robustness):
    engine = load_plant(name, "p", "Fc")
    trace = engine.simulate_inputs(**inputs)
    times, *columns = np.array(rows).T
    for signal, expected in zip(["mu", "mode", "p", "Fc"], columns, strict=True):
        assert get_values_at(trace, signal, times) == approx(expected, abs=3e-5), signal
    actual = engine.compute_robustness(trace)
    assert {name: actual[name] for name in robustness} == approx(robustness, abs=2e-5)


def test_fuel_control_enters_power_mode_at_the_lowest_pedal_of_its_range(load_plant):
    trace = load_plant("fuel-control/power", "p", "Fc").simulate_inputs(throttle=61.2, engine=1000)
    assert trace["mode"].min() == 1


# The loop amplifies rounding, so only its first second can be compared closely.
@pytest.mark.parametrize(
    ("reference", "positions", "peak"),
    [
        (1, [1.6477, 2.0050, 0.9460], 2.0430),
        (2, [2.0005, 3.2975, 2.6762], 3.3245),
        (3, [2.0005, 3.8942, 3.6061], 4.0505),
    ],
)
def test_neural_maglev(load_plant, reference, positions, peak):
    maglev = load_plant("neural-maglev")
    trace = maglev.simulate_inputs(Ref=reference)
    assert get_values_at(trace, "Pos", [0.2, 0.5, 1]) == approx(positions, abs=1e-4)
    assert trace["Pos"].max() == approx(peak, abs=1e-3)
    assert trace["Pos"][trace.time > 5].mean() == approx(reference, abs=0.02)
    robustness = maglev.compute_robustness(trace)
    assert 0 < robustness["NN"] < robustness["NN04"]


def test_neural_maglev_starts_up_within_its_bands(load_plant):
    maglev = load_plant("neural-maglev/nnx")
    assert 0 < maglev.compute_robustness(maglev.simulate_inputs(Ref=2))["NNx"] <= 3.3246 - 3.2


@pytest.mark.parametrize(
    ("steam", "pressures", "robustness"),
    [
        (4, [89.8883, 86.4903, 87.3050, 87.3026, 87.2929, 87.2933], 0.2063),
        (3.99, [89.8170, 86.4545, 87.2682, 87.2677, 87.2579, 87.2583], 0.2413),
        ([4.01, 3.99] * 10, [89.9450, 86.6310, 87.2335, 87.3528, 87.4366, 87.1472], 0.0560),
    ],
)
def test_steam_condenser(load_plant, steam, pressures, robustness):
    condenser = load_plant("steam-condenser")
    trace = condenser.simulate_inputs(Fs=steam)
    assert get_values_at(trace, "pressure", [2, 5, 10, 20, 30, 35]) == approx(pressures, abs=2e-4)
    assert condenser.compute_robustness(trace) == approx({"SC": robustness}, abs=2e-4)


def test_steam_condenser_reaches_steady_state(load_plant):
    trace = load_plant("steam-condenser").simulate_inputs(Fs=4)
    assert [trace[name][-1] for name in ("T", "Fcw", "Q")] == approx(
        [79.347, 111.644, 9071.66], rel=1e-5
    )


def test_steam_condenser_leaves_its_band_at_resonance(load_plant):
    condenser = load_plant("steam-condenser/fine")
    levels = "LHHHLLLHHHLLLLHHHLLLHHHLLLHHHLLLHHHLLLHHHLLLHHHHHH"
    point = np.array([level == "H" for level in levels], float)
    trace = condenser.simulate_stimulus(condenser.problem.space.decode_point(point))
    assert condenser.compute_robustness(trace) == approx({"SC": -0.0020}, abs=2e-4)


def read_witness(name, problem):
    return read_stimulus(
        plants.find_problem_file(name).with_name("witness.csv"), problem.space.parameter_names
    )


@pytest.mark.parametrize("name", ["convoy", "cold-store"])
def test_an_admissible_witness_violates_each_example(load_plant, name):
    example = load_plant(name)
    stimulus = read_witness(name, example.problem)
    assert example.problem.space.encode_stimulus(stimulus) is not None
    for confirm in (False, True):
        (robustness,) = example.compute_robustness(
            example.simulate_stimulus(stimulus, confirm)
        ).values()
        assert robustness < -0.5


def test_every_follower_of_the_convoy_reaches_all_its_modes_and_drives_forward(load_plant):
    modes = [f"mode[{follower}]" for follower in (1, 2, 3)]
    convoy = load_plant("convoy", *modes)
    trace = convoy.simulate_stimulus(read_witness("convoy", convoy.problem))
    assert [set(trace[mode]) for mode in modes] == [{1, 2, 3}] * 3
    assert min(trace[f"speed{truck}"].min() for truck in (1, 2, 3, 4)) > 0


def test_cold_store_respects_minimum_dwell_times(load_plant):
    trace = load_plant("cold-store").simulate_inputs(door=0.2, setPoint=[1, 5] * 360)
    switches = trace.time[np.flatnonzero(np.diff(trace["cooling"])) + 1]
    dwell_times = np.diff(switches)
    assert (dwell_times[::2].min(), dwell_times[1::2].min()) == approx((120, 300), abs=10)


def test_cold_store_cools_if_initial_temperature_exceeds_set_point(load_plant):
    assert load_plant("cold-store").simulate_inputs(door=0, setPoint=1)["goods"][-1] < 2
