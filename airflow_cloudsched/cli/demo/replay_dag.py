"""Replay a recorded workflow: each job sleeps on a VM for its recorded time."""

import json
import os
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG

from airflow_cloudsched import VMOperator, VMPool

jobs = json.loads(Path(__file__).with_name("replay.json").read_text())
max_cost = float(os.environ["DEMO_MAX_COST"])

dag = DAG("replay", doc_md=__doc__, default_args={"retries": 1, "retry_delay": timedelta(0)})

with dag, VMPool("workers", cloud_conn_id="local", max_cost=max_cost):
    tasks = {
        job["id"]: VMOperator(
            task_id=job["id"],
            command=f"sleep {job['seconds']:.3f}; echo Slept for {job['seconds']:.1f} s",
            expected_runtime=timedelta(seconds=job["seconds"]),
        )
        for job in jobs
    }
    for job in jobs:
        tasks[job["id"]].set_upstream([tasks[parent] for parent in job["parents"]])
