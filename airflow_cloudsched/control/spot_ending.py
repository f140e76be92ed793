"""What becomes of a spot task's VM once its job has ended."""

from __future__ import annotations

from sqlalchemy.orm import Session

from airflow_cloudsched.control import checkpoints, events, jobs, vms
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.phrases import moment
from airflow_cloudsched.core.budget import least_free
from airflow_cloudsched.ledger import budgets, charges
from airflow_cloudsched.ledger.tables import AttemptRow, JobRow, PoolRow

_LAST_SAVE_S = 60.0  # for a job that has timed out


def wind_up(
    controller: Controller, session: Session, pool: PoolRow, job: JobRow, now: float
) -> None:
    saving = job.state == "failed" and jobs.live_attempts(session, pool.id)
    if saving and now < (job.ended_at or now) + _LAST_SAVE_S:
        return
    last = job.attempts[-1] if job.attempts else None
    if last and last.result and last.result.kept_folder and last.vm.serving:
        _keep(controller, session, pool, last, now)
    reason = {"done": "the job is done", "failed": "the job failed"}.get(job.state, job.message)
    for vm in vms.not_gone(session, pool.id):
        if vm.serving:
            vms.release(session, pool, vm, str(reason), now)
    pool.state, pool.closed_at = "closed", now


def _keep(
    controller: Controller, session: Session, pool: PoolRow, attempt: AttemptRow, now: float
) -> None:
    vm, keep_s = attempt.vm, checkpoints.spot_spec(pool).keep_vm_s or 0.0
    free = least_free(budgets.balances(session, pool, now))
    affordable = vm.paid_until + max(0.0, vm.offer.seconds_for(max(0, free)) - 1)
    charges.reserve(session, vm, min(now + keep_s + vm.offer.stop_s, affordable), now)
    paid = vm.lease_end >= now + keep_s - 1
    vm.state, vm.end_kind, vm.end_reason = "kept", "released", "it was kept for debugging"
    vm.kept_until = min(now + keep_s, vm.lease_end)
    runner = controller.connect(vm.site).runner
    vms.order(session, vm, runner.lease_order(vm.kept_until, hold=True))
    assert attempt.result is not None
    text = (
        f"Keeping {vm.name} until {moment(vm.kept_until, now)}"
        f"{'' if paid else ', which is all that the money allows'}."
        f" The job's folder is {attempt.result.kept_folder}"
    )
    events.note(session, pool, now, "resize", text)
