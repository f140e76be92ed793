"""A pool whose leases lapse soon after Airflow dies."""

import os

from airflow.sdk import DAG

from airflow_cloudsched import VMOperator, VMPool

os.environ["AIRFLOW__CLOUDSCHED__LEASE_SECONDS"] = "30"
STARTS = f"{os.environ['SCRATCH']}/airflow_killed.starts"

with DAG("airflow_killed"), VMPool("p", cloud_conn_id="quick", max_cost=1, min_vms=2):
    VMOperator(task_id="job", command=f"trap '' TERM; echo $$ >> {STARTS}; sleep 600")
