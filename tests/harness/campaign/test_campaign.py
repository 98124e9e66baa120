import csv
from dataclasses import replace
from pathlib import Path
from statistics import mean

import pytest

from harness import Campaign, Dataset, falsify

REQUIREMENTS = {"=low": "always (level < 2.5)", "never": "always (level < 5)"}


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def list_costs(scores):
    return [(s.requirement, s.seed, s.simulations, s.inputs) for s in scores.scores]


def test_campaign_resumes_and_writes_tables(tank):
    problem = tank(REQUIREMENTS)
    campaign = Campaign(problems=[problem], methods=["corners"], seeds=[0, 1], budget=12)

    def interrupt(result, completed_count, total_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        campaign.run("out", progress=interrupt)
    steps = []
    scores = campaign.run("out", progress=lambda result, *step: steps.append(step))
    assert steps == [(2, 4), (3, 4), (4, 4)]
    single_runs = [
        falsify(problem, requirements=["=low"], method="corners", seed=seed, dataset=f"d{seed}")
        for seed in (0, 1)
    ]
    low, never = scores.rows
    assert (low.success_rate, low.mean_simulations) == (1, mean(r.simulations for r in single_runs))
    assert (never.falsified, never.mean_simulations) == (0, None)
    assert [row["requirement"] for row in read_rows("out/table.csv")] == ["'=low", "never"]
    first = read_rows("out/arch-comp-corners.csv")[0]
    values = single_runs[0]["=low"].inputs["flow"]["values"]
    assert first["input"] == f"[{'; '.join(f'{t}.0 {v}' for t, v in enumerate(values))}]"
    assert first["falsified"] == "yes"
    assert (
        sum(len(Dataset.open(path).list_run_ids()) for path in Path("out/runs").glob("*.h5")) == 4
    )


def test_scores_are_independent_of_jobs_and_recomputed_after_an_edit(tank):
    options = {"methods": ["random"], "seeds": [0, 1], "budget": 5, "keep_traces": False}
    campaign = Campaign(problems=[tank(REQUIREMENTS)], together=True, **options)
    scores = campaign.run("one")
    assert list_costs(scores) == list_costs(campaign.run("two", jobs=2))
    assert [path.suffix for path in Path("two/runs").iterdir()] == [".json"] * 2
    edited = replace(campaign, problems=[tank(REQUIREMENTS, leak=1)]).run("one")
    assert scores.rows[0].falsified > edited.rows[0].falsified == 0


def test_scores_include_notices_and_resuming_removes_partial_runs(tank):
    problem = tank({"late": "always (level < 1 -> always[0,1] level < 5)"})
    campaign = Campaign(problems=[problem], methods=["random"], seeds=[0], budget=1)
    (score,) = campaign.run("out").scores
    assert "late looks ahead past the end." in score.notices[0]
    (result,) = Path("out/runs").glob("*.json")
    result.unlink()
    (result.with_suffix("") / "dataset").mkdir(parents=True)
    campaign.run("out")
    assert sorted(path.suffix for path in Path("out/runs").iterdir()) == [".h5", ".json"]


def test_campaign_command(cli):
    arguments = "--requirement", "CC3", "--method", "corners", "--seeds", 1, "--output", "out"
    status, output = cli("campaign", "chasing-cars", *arguments)
    assert (status, output.splitlines()[-3].split()[:4]) == (
        0,
        ["chasing-cars", "CC3", "corners", "1/1"],
    )
