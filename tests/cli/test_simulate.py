import json
import re
import subprocess
import sys

import pytest

from airflow_cloudsched.cli.main import main


@pytest.fixture
def command(tmp_path):
    """Two jobs of 100 s in a row, at a tenth of a cent a second. Later flags win."""
    tasks = [{"name": "a", "runtime": 10}, {"name": "b", "parents": ["a"], "runtime": 10}]
    (tmp_path / "flow.json").write_text(json.dumps({"workflow": {"tasks": tasks}}))
    flags = ["--budget=1", "--price=3.6", "--max-vms=2", "--boot=90", "--time-scale=10"]
    return ["simulate", "pool", str(tmp_path / "flow.json"), *flags]


def actual(tmp_path, **seconds):
    (tmp_path / "actual.json").write_text(json.dumps(seconds))
    return f"--actual={tmp_path / 'actual.json'}"


def test_json_holds_the_whole_schedule(command, capsys):
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "finished": True,
        "makespan_s": 290.0,
        "cost_usd": 0.29,
        "vms": [{"id": "vm-1", "launched_s": 0.0, "ended_s": 290.0}],
        "jobs": [
            {"id": "a", "vm": "vm-1", "start_s": 90.0, "end_s": 190.0},
            {"id": "b", "vm": "vm-1", "start_s": 190.0, "end_s": 290.0},
        ],
    }


@pytest.mark.parametrize(("policy", "cost"), [("fixed", "0.58"), ("reactive", "0.29")])
def test_the_report_shows_what_a_baseline_costs(command, capsys, policy, cost):
    assert main([*command, "--policy", policy]) == 0
    assert f"Cost  ${cost} of $1.00" in capsys.readouterr().out


@pytest.mark.parametrize("policy", ["planned", "reactive", "fixed"])
def test_money_that_runs_out_keeps_what_finished(command, tmp_path, capsys, policy):
    assert main([*command, actual(tmp_path, b=5000), "--policy", policy, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["finished"], [job["id"] for job in report["jobs"]]) == (False, ["a"])
    assert report["cost_usd"] <= 1


def test_a_budget_too_small_is_told_an_amount_that_is_enough(command, capsys):
    assert main([*command, "--price=0.37", "--budget=0.001"]) == 2
    needed = re.search(r"at least \$([\d.]+)", capsys.readouterr().err)[1]
    assert main([*command, "--price=0.37", "--budget", needed]) == 0
    assert capsys.readouterr().out.startswith("Finished")


@pytest.mark.parametrize(
    "flag",
    [
        "--budget=nan",
        "--price=0",
        "--max-vms=0",
        "--boot=-1",
        "--boot=inf",
        "--idle-timeout=nan",
        "--time-scale=0",
    ],
)
def test_a_bad_number_exits_2_and_names_its_flag(command, capsys, flag):
    assert main([*command, flag]) == 2
    assert flag.split("=")[0] in capsys.readouterr().err


def test_an_actual_runtime_for_an_unknown_task_is_refused(command, tmp_path, capsys):
    assert main([*command, actual(tmp_path, ghost=1)]) == 2
    assert "'ghost' is not in the workflow" in capsys.readouterr().err


def test_simulating_loads_neither_airflow_nor_a_database(command):
    script = (
        f"import sys; from airflow_cloudsched.cli.main import main; assert main({command}) == 0;"
        "assert not {'airflow', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
