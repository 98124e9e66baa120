"""Pins the keys and hashes that released datasets and campaigns hold.

A field's name is its key, and a key that no longer matches silently loads as the default.
"""

from dataclasses import asdict
from pathlib import Path
from typing import get_args

import pytest

from fmus.loading.variables import Variable
from fmus.model import Model
from harness import Campaign, Problem
from harness.campaign.statistics import Score
from harness.campaign.trial import Trial
from harness.dataset.findings import Cause, ModeCoverage, ModePath, SearchEvidence, ViolationCauses
from harness.dataset.journal import Entry
from harness.dataset.records import Header
from harness.dataset.simulation_config import SimulationConfig
from harness.execution.run_context import compute_run_fingerprint
from harness.options import Options
from specs.stl.symbols import ModelSymbols

JOURNAL_KEYS = {
    "started": "problem model model_hash stop_time inputs outputs requirements definitions method "
    "observe seed budget budget_seconds fingerprint source symbols",
    "problem changed": "requirements definitions symbols",
    "settings": "keys parameters start_values fixed_parameters searched_parameters symbols",
    "evidence": "records",
    "phase": "text",
    "notice": "text",
    "loss": "step value",
    "learned": "number errors text",
    "unstored": "simulations failed count seconds",
    "abandoned": "",
    "reused": "count failures",
    "simulated": "number record purpose reason status message failed seconds robustness margins "
    "time_margins violated predicted automaton replay",
    "standing": "name verdict robustness margin time_margin simulations record inputs parameters "
    "explanation counterexample replay unconfirmed regression vacuous inconclusive_reason "
    "time unit evidence causes",
    "coverage": "searched assumptions record_count modes rollout_errors",
    "paused": "paused",
    "finished": "ending message",
}
MODEL_KEYS = {
    ViolationCauses: "original_record needed references modes is_complete",
    Cause: "name setting start end low high reference margin_without",
    ModePath: "name is_learned times modes",
    SearchEvidence: "closest_simulation closest_input is_still_falling premise_counts "
    "prediction_error",
    ModeCoverage: "name is_learned visited_modes unvisited_modes visited_edges unvisited_edges",
    SimulationConfig: "name hash stop_time sample_interval interface ignored",
    Header: "id source status message model confirms signals states inputs parameters seconds run "
    "seed versions simulator_revision has_state_events",
    Trial: "problem contents requirements method seed budget observe time_limit",
    Score: "problem requirement method observe seed falsified simulations seconds "
    "simulation_seconds failed robustness inputs parameters notices held_input",
}


def list_keys(model_type):
    return [field.alias or name for name, field in model_type.model_fields.items()]


def test_journal_keys():
    keys = {
        get_args(entry_type.model_fields["kind"].annotation)[0]: list_keys(entry_type)
        for entry_type in get_args(Entry.__value__)
    }
    assert keys == {kind: ["at", "kind", *names.split()] for kind, names in JOURNAL_KEYS.items()}


def test_symbol_keys():
    assert list(asdict(ModelSymbols())) == [
        "variables",
        "parameters",
        "enumerations",
        "discrete_signals",
    ]


@pytest.mark.parametrize("model_type", MODEL_KEYS)
def test_record_and_campaign_keys(model_type):
    assert list_keys(model_type) == MODEL_KEYS[model_type].split()


def test_hashes_that_resume_runs_and_campaigns():
    variables = (
        *(Variable(name=name, causality="input", start=0.0) for name in "uv"),
        Variable(name="y", causality="output"),
        Variable(name="k", causality="parameter", start=1.0),
    )
    problem = Problem.of(
        Model(
            path=Path("M.fmu"),
            name="M",
            identity="0123",
            variables=variables,
            interfaces=("function",),
        ),
        stop_time=2,
        sample_interval=0.5,
        ignore=["y"],
        inputs={"u": {"range": [0, 1], "segments": 2}, "v": 3},
        parameters={"k": {"range": [1, 2]}},
        assumptions={"a": "always (u < 2)"},
        definitions={"c": 1},
        requirements={"r": "always (u < c)"},
        structure={"components": [{"states": ["y"]}]},
    )
    assert problem.fingerprint.startswith("4f8b5baedebb0f3f")
    assert compute_run_fingerprint(problem, Options(), "nha").startswith("fea797106a71caa0")
    assert [trial.id for trial, _ in Campaign(problems=[problem], seeds=[0]).list_trials()] == [
        "nha-0-efe2a3e53f1a05bc"
    ]
