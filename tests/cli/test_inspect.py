import json

from airflow_cloudsched.cli.main import main

TASKS = [
    {"name": "slow", "parents": ["first"], "runtime": 30},
    {"name": "quick", "parents": ["first"], "runtime": 1},
    {"name": "first", "runtime": 10},
]


def inspect(tmp_path, tasks, *flags):
    (tmp_path / "flow.json").write_text(json.dumps({"workflow": {"tasks": tasks}}))
    return main(["inspect", str(tmp_path / "flow.json"), *flags])


def test_json_lists_the_jobs_in_file_order(tmp_path, capsys):
    assert inspect(tmp_path, TASKS, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["jobs"] == [{"id": t["name"], "parents": t.get("parents", [])} for t in TASKS]
    assert (report["width"], report["critical_path"]) == (2, ["first", "slow"])


def test_the_report_shows_the_critical_path(tmp_path, capsys):
    assert inspect(tmp_path, TASKS) == 0
    assert "Critical path  40 s" in capsys.readouterr().out


def test_a_broken_file_exits_2_and_names_the_task(tmp_path, capsys):
    assert inspect(tmp_path, TASKS[:1]) == 2
    assert "'slow' has an unknown parent" in capsys.readouterr().err
