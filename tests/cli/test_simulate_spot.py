import json
import subprocess
import sys

import pytest

from airflow_cloudsched.cli.main import main


@pytest.fixture
def command(tmp_path):
    """Zone 0 has capacity for the job's first hour, and zone 1 after it. Later flags win."""
    for name, data in (("a", [1, 1] + [0] * 8), ("b", [0, 0] + [1] * 8)):
        trace = {"metadata": {"gap_seconds": 3600}, "data": data}
        (tmp_path / f"{name}.json").write_text(json.dumps(trace))
    flags = ["--work=4", "--deadline=8", "--changeover=0.2", "--price-ratio=3", "--start=1"]
    return ["simulate", "spot", str(tmp_path / "a.json"), str(tmp_path / "b.json"), *flags]


@pytest.mark.parametrize("policy", ["greedy", "uniform"])
def test_json_holds_every_vm(command, capsys, policy):
    assert main([*command, "--json", f"--policy={policy}"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "finished_h": 4.4,
        "cost": 4.4,
        "vms": [
            {"zone": 0, "start_h": 0.0, "end_h": 1.0},
            {"zone": 1, "start_h": 1.0, "end_h": 4.4},
        ],
    }


def test_on_demand_has_no_zone_and_hours_round_to_ticks(command, capsys):
    assert main([*command, "--json", "--policy=on-demand", "--work=3.97"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["vms"] == [{"zone": None, "start_h": 0.0, "end_h": 4.2}]
    assert report["cost"] == pytest.approx(12.6)


def test_the_report_names_the_zones_and_the_saving(command, capsys):
    assert main(command) == 0
    report = capsys.readouterr().out
    assert "35% of on-demand" in report
    assert "spot in b" in report


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--deadline=4.1", "DeadlineImpossible: the job needs 4.2 h"),
        ("--start=2.1", "a.json: ends after 10 h, before the deadline at 10.1 h"),
        ("--start=-1", "--start must be from 0"),
        ("--work=0.01", "--work must round to at least one tick"),
        ("--work=nan", "--work must be from 0"),
        ("--changeover=inf", "--changeover must be from 0"),
        ("--price-ratio=0", "--price-ratio must be above 0"),
    ],
)
def test_bad_input_exits_2_with_a_message(command, capsys, flag, message):
    assert main([*command, flag, "--json"]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err


def test_it_imports_neither_airflow_nor_sqlalchemy(command):
    script = (
        f"import sys; from airflow_cloudsched.cli.main import main; main({command!r});"
        "sys.exit(bool({'airflow', 'sqlalchemy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
