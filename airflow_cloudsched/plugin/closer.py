"""Close the pools of a run that has failed. The scheduling hook starts this as a process."""

from __future__ import annotations

import sys

from airflow.models.connection import Connection

from airflow_cloudsched.control.winding_down import wind_down_run
from airflow_cloudsched.hooks.ledger import controller_at, ledger_url

if __name__ == "__main__":
    dag_id, run_id, failed_at = sys.argv[1:]
    # Outside a task, only this way of looking up a connection sees Airflow's database.
    controller = controller_at(ledger_url(Connection.get_connection_from_secrets))
    wind_down_run(controller, dag_id, run_id, "the run failed", float(failed_at))
