"""The chains of `VMOperator` tasks for task_overhead.py."""

import json
import os
from datetime import timedelta

from airflow.sdk import DAG, chain

from airflow_cloudsched import VMOperator, VMPool

GIVEN = json.loads(os.environ["CHAINS"])
COMMAND = f"sleep {GIVEN['seconds']}" if GIVEN["seconds"] else "true"
PREDICTED = timedelta(seconds=GIVEN["seconds"]) if GIVEN["predicted"] else None
JOB = {"command": COMMAND, "expected_runtime": PREDICTED}

for number in range(GIVEN["rounds"]):
    with DAG(f"ours{number}"):
        with VMPool(
            "p", cloud_conn_id="quick", max_cost=1, min_vms=1, max_vms=1, prefix_group_id=False
        ):
            chain(*(VMOperator(task_id=str(n), **JOB) for n in range(GIVEN["tasks"] + 1)))
