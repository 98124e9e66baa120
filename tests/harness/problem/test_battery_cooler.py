"""The bundled requirements document, on simulated traces."""

import numpy as np
import pytest

from fmus import plants
from fmus.simulator import Simulator
from harness import Problem
from harness.problem.assessment import create_record, evaluate_requirements
from specs.io.tables import read_stimulus


@pytest.mark.parametrize("is_precise", [False, True])
def test_each_requirement_is_violated_by_its_witness_but_not_by_a_nominal_input(is_precise):
    problem = Problem.load("battery-cooler")
    directory = plants.find_problem_file("battery-cooler").with_name("witnesses")
    with Simulator(problem.model, problem.get_settings()) as simulator:

        def list_violations(stimulus):
            outcome = simulator.run(stimulus, is_precise)
            confirms = "" if is_precise else None
            record = create_record(problem, stimulus, outcome, outcome.trace, confirms=confirms)
            return evaluate_requirements(problem, record).violated

        for name in problem.requirements:
            witness = read_stimulus(directory / f"{name}.csv")
            assert problem.space.encode_stimulus(witness) is not None
            assert name in list_violations(witness)
        assert not list_violations(
            problem.space.decode_point(np.full(problem.space.dimension, 0.5))
        )
