from pathlib import Path

import numpy as np
import pytest

from harness.analysis.log_import import import_logs
from specs.errors import UsageError
from specs.io.tables import write_table
from tests.harness.strategies import record_observations

NEVER = {"never": "always (level < 5)"}


def test_imported_log_is_training_data_and_gives_no_verdict(tank):
    Path("log.csv").write_text("Time;flow;level\n10;0,5;0\n10,7;0,5;99\n11;1;\n12;1;99\n")
    problem = tank(NEVER)
    assert [import_logs(problem, [Path("log.csv")], Path("falsify-data")) for _ in "ab"] == [1, 0]
    result, (observation,) = record_observations(problem)
    assert (result.exit_status, observation.point) == (0, None)
    assert observation.trace.time == pytest.approx([0, 0.7, 2])
    Path("bad.csv").write_text("time,flow,levle\n0,1,2\n1,1,2\n")
    with pytest.raises(UsageError, match="no column 'level'"):
        import_logs(problem, [Path("bad.csv")], Path("falsify-data"))


def test_automaton_is_learned_from_an_imported_log(tank, cli):
    time = np.linspace(0, 4, 401)
    flow = np.repeat(np.random.default_rng(0).random(9), 50)[:401]
    level = np.append(0, np.cumsum(2.5 * flow[:-1] * np.diff(time)))
    write_table("log.csv", {"time": time, "flow": flow, "level": level})
    import_logs(tank(), [Path("log.csv")], Path("logs"))
    status, output = cli("learn", "logs")
    assert (status, "2.5" in output, "flow" in output) == (0, True, True)
