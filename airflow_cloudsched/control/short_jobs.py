"""See a short job through in its task's own process, which costs less than to defer and resume."""

from __future__ import annotations

import logging
import time
from dataclasses import replace

from sqlalchemy.orm import Session

from airflow_cloudsched.control import jobs, vms
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.job_log import JobEnd, follow
from airflow_cloudsched.ledger.tables import JobRow, PoolRow

log = logging.getLogger(__name__)

STAY_S = 3.0  # past the predicted end
_SHORT_S = 10.0  # a task that defers takes about this long, however short its job
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 1.0


def see_through(controller: Controller, job_id: str) -> JobEnd | None:
    """Start the job on an idle VM, and stay if it may be short. None leaves it to a trigger."""
    try:
        return _see_through(controller, job_id)
    except Exception as error:  # noqa: BLE001
        log.warning("A step failed, and is left to the triggerer: %r", error)
        return None


def _see_through(controller: Controller, job_id: str) -> JobEnd | None:
    with controller.ledger.read() as session:
        job = session.get_one(JobRow, job_id)
        pool = session.get_one(PoolRow, job.pool_id)
        if not _can_start_now(session, pool, job):
            return None
        predicted_s = _predicted_s(pool, job)
    from airflow_cloudsched.control.pool_step import step  # slow to import

    controller = replace(controller, reveal=None)  # another job's secrets are not for this task
    leave_at = controller.clock() + (predicted_s + STAY_S if predicted_s < _SHORT_S else 0.0)
    pause_s, slept_s = _FIRST_PAUSE_S, 0.0
    while True:
        # Tasks that stay side by side share their steps, each of which calls the cloud.
        stepped = step(controller, pool.id, pause_s=slept_s / 2)
        if end := follow(controller, job_id):
            return end
        with controller.ledger.read() as session:
            job = session.get_one(JobRow, job_id)
            passed_over = job.state == "queued" and (
                stepped or not _can_start_now(session, pool, job)
            )
        if passed_over or controller.clock() + pause_s > leave_at:
            return None
        time.sleep(pause_s)
        pause_s, slept_s = min(1.3 * pause_s, _LONGEST_PAUSE_S), pause_s


def _can_start_now(session: Session, pool: PoolRow, job: JobRow) -> bool:
    """Matchmaking, placing among sites and a handout of secrets each take longer than a stay."""
    if pool.spec.htcondor_conn_id or pool.spec.sites or job.spec.secrets:
        return False
    ready = {vm.id for vm in vms.not_gone(session, pool.id) if vm.state == "ready"}
    return bool(ready and ready - {each.vm_id for each in jobs.live_attempts(session, pool.id)})


def _predicted_s(pool: PoolRow, job: JobRow) -> float:
    """By the DAG, or else by earlier runs. With neither, it may be short."""
    planned = (t.copy_of(job.map_index).runtime for t in pool.spec.tasks if t.id == job.task_id)
    return job.asks.runtime or next(planned, None) or 0.0
