"""A try that dies as it resumes, on real local VMs."""

from datetime import timedelta

import pytest
from airflow.sdk import DAG
from sqlalchemy import select

from airflow_cloudsched import SpotOperator, VMOperator, VMPool
from airflow_cloudsched.control import short_jobs
from airflow_cloudsched.control.job_log import JobEnd
from airflow_cloudsched.hooks.ledger import checked_controller
from airflow_cloudsched.ledger.tables import TaskRow
from tests.support.played_run import played_run


@pytest.fixture(params=[VMOperator, SpotOperator])
def try_(request, tmp_path, monkeypatch, caplog):
    """Run the task's next try. Return how often its command had run, by the result."""
    kind, money = request.param, {"cloud_conn_id": "quick", "max_cost": 1}
    job = {"task_id": "job", "command": f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs"}
    with DAG("d") as dag:
        if kind is SpotOperator:
            SpotOperator(**job, **money)
        else:
            with VMPool("p", prefix_group_id=False, min_vms=1, **money):
                VMOperator(**job)
    monkeypatch.setattr(short_jobs, "_can_start_now", lambda *_: False)
    with played_run(tmp_path, monkeypatch, caplog) as run:
        monkeypatch.setenv("AIRFLOW__CLOUDSCHED__POLL_SECONDS", "0.2")
        task = run.task(dag, "job")

        def next_try(dies=False, cleared=False, cleared_running=False):
            task.dag_run.clear_number += cleared_running
            task.ti.max_tries += cleared
            with monkeypatch.context() as patch:
                if dies:
                    patch.setattr(kind, "execute_complete", lambda *_, **__: 1 / 0)
                run.together(task)
            task.ti.try_number += 1
            return None if dies else int(task.result()["last_line"])

        yield next_try


def test_a_retry_collects_what_the_last_try_did_not_and_runs_again_what_it_did(try_):
    try_(dies=True)
    assert try_() == 1
    with checked_controller().ledger.read() as session:
        assert session.scalars(select(TaskRow.seconds)).one() > 0  # for the next run's plan
    assert try_() == 2


@pytest.mark.parametrize("try_", [VMOperator], indirect=True)
def test_a_clear_runs_the_job_again_and_so_does_a_second_failure_to_collect(try_):
    try_(dies=True)
    try_(dies=True, cleared=True)
    try_(dies=True)
    assert try_() == 3


@pytest.mark.parametrize("try_", [VMOperator], indirect=True)
def test_a_clear_of_a_task_whose_worker_is_dead_runs_the_job_again(try_):
    """Airflow takes it for running, and then restarts it with the same max_tries."""
    try_(dies=True)
    assert try_(cleared_running=True) == 2


def test_a_retry_collects_the_result_of_a_job_that_never_deferred(tmp_path, monkeypatch, caplog):
    money = {"cloud_conn_id": "quick", "max_cost": 1, "min_vms": 1, "max_vms": 1}
    command = f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs"
    with DAG("d") as dag, VMPool("p", prefix_group_id=False, **money):
        warm = VMOperator(task_id="warm", command="true")
        warm >> VMOperator(task_id="job", command=command, expected_runtime=timedelta(seconds=9))
    with played_run(tmp_path, monkeypatch, caplog) as run:
        monkeypatch.setenv("AIRFLOW__CLOUDSCHED__POLL_SECONDS", "0.2")
        run.together(run.task(dag, "warm"))
        task = run.task(dag, "job")
        with monkeypatch.context() as patch:
            patch.setattr(VMOperator, "defer", lambda *_, **__: pytest.fail("it deferred"))
            patch.setattr(VMOperator, "execute_complete", lambda *_, **__: 1 / 0)
            run.together(task)
        assert isinstance(task.error, ZeroDivisionError)
        task.ti.try_number += 1
        run.together(task)
        assert int(task.result()["last_line"]) == 1


def test_a_subclass_that_drops_what_execute_returns_keeps_a_short_jobs_result(
    tmp_path, monkeypatch, caplog
):
    class Own(VMOperator):
        def execute(self, context):
            super().execute(context)

    with DAG("d") as dag, VMPool("p", prefix_group_id=False, cloud_conn_id="quick", max_cost=1):
        Own(task_id="job", command="echo 7")
        VMOperator(task_id="plain", command="echo 7")
    monkeypatch.setattr(short_jobs, "see_through", lambda *_: JobEnd("JobFailed", "it stayed"))
    with played_run(tmp_path, monkeypatch, caplog) as run:
        [task] = run.together(run.task(dag, "job"))
        assert task.result()["last_line"] == "7"
        assert "it stayed" in str(run.together(run.task(dag, "plain"))[0].error)
