"""Time a chain of `VMOperator` tasks on a warm local VM, and one of tasks that only defer.

    python -m benchmarks.task_overhead [--seconds 0] [--predicted]    from the top folder

A real Airflow on PostgreSQL runs the two chains in turns. Its timers and ours have their defaults.
Each job sleeps for --seconds, and so does each of the baseline's triggers. A task's time runs from
the end of the task before it to its own end.

The baseline's DAG has no pool, so its tasks also time their calls to listeners, every other task
with ours removed. Loading the plugin is timed in new interpreters: a worker that forks does not
pay for that, and one that starts a pod for each task does.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

from airflow_cloudsched.control.winding_down import wind_down_run
from tests.support.production_airflow import ProductionAirflow, production_airflow
from tests.support.real_airflow import Run, connection

CHAINS = Path(__file__).with_name("chains")
_LOAD = """
import time
import airflow.sdk.execution_time.execute_workload, airflow.sdk.execution_time.task_runner
from airflow.sdk import listener
listener.integrate_listener_plugins = lambda manager: None
manager = listener.get_listener_manager()
began = time.thread_time()
from airflow_cloudsched.plugin.registration import CloudschedPlugin
manager.add_listener(*CloudschedPlugin().listeners)
print(time.thread_time() - began)
"""


def task_seconds(airflow: ProductionAirflow, dag_id: str) -> list[float]:
    """The first task of a chain only warms up."""
    run = Run(airflow, dag_id).trigger()
    try:
        if run.end() != "success":
            sys.exit(f"the run of {dag_id} failed")
    finally:
        wind_down_run(run.controller, dag_id, "test", "the benchmark ended", time.time())
    tasks = airflow.api("GET", f"{run.path}/taskInstances")["task_instances"]
    chain = sorted((t for t in tasks if t["task_id"].isdecimal()), key=lambda t: t["end_date"])
    times = [
        (datetime.fromisoformat(b["end_date"]) - datetime.fromisoformat(a["end_date"]), b)
        for a, b in pairwise(chain)
    ]
    if retried := sum(task["try_number"] > 1 for _, task in times):
        print(f"Left out {retried} of {dag_id} that Airflow failed and retried", file=sys.stderr)
    return [took.total_seconds() for took, task in times if task["try_number"] == 1]


def listener_ms(folder: Path, kind: str) -> float:
    """For one task, which has two processes."""
    tasks = (file.read_text().split() for file in folder.glob(f"{kind}-*"))
    return 1000 * median(sum(map(float, calls)) for calls in tasks)


def load_ms(env: dict[str, str]) -> float:
    def once() -> float:
        said = subprocess.check_output([sys.executable, "-c", _LOAD], env=env, text=True)
        return 1000 * float(said.split()[-1])

    return median(once() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0, help="how long each job takes")
    parser.add_argument("--predicted", action="store_true", help="give each job that runtime")
    parser.add_argument("--tasks", type=int, default=6, help="how many are timed in a chain")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--home", type=Path, help="a new folder, in which to keep Airflow's logs")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each task would compile its imports
    times: dict[str, list[float]] = {"baseline": [], "ours": []}
    with tempfile.TemporaryDirectory() as folder:
        home = (args.home or Path(folder)).absolute()
        (calls := home / "calls").mkdir(parents=True)
        env = {
            "CHAINS": json.dumps({**vars(args), "home": None, "calls": str(calls)}),
            "PYTHONPATH": os.pathsep.join([str(CHAINS), str(CHAINS.parents[1])]),
            "AIRFLOW_CONN_QUICK": connection(boot_seconds=0),
            "AIRFLOW__CLOUDSCHED__POLL_SECONDS": None,
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": None,
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": None,
        }
        with production_airflow(home, CHAINS, env) as airflow:
            for number in range(args.rounds):
                for kind, found in times.items():
                    found += task_seconds(airflow, f"{kind}{number}")
        hook, bare = listener_ms(calls, "with"), listener_ms(calls, "without")
        load = load_ms(airflow.env)
    print("| Chain | Tasks | Mean, seconds | Least | Most |\n|---|---|---|---|---|")
    for kind, found in times.items():
        print(
            f"| {kind} | {len(found)} | {mean(found):.2f} | {min(found):.2f} | {max(found):.2f} |"
        )
    added = mean(times["ours"]) - mean(times["baseline"])
    print(f"\nAdded to each task: {added:+.2f} s, or {added / mean(times['baseline']):+.0%}")
    print(f"Listener calls with no pool: {hook:.2f} ms a task, and {bare:.2f} ms without ours")
    print(f"Loading the plugin in a new interpreter: {load:.2f} ms of CPU")


if __name__ == "__main__":
    main()
