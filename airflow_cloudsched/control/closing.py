"""End a pool. The VMs are marked here, and the next step ends them."""

from __future__ import annotations

from sqlalchemy.orm import Session

from airflow_cloudsched.control import events, jobs, vms
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.errors import CloudschedError
from airflow_cloudsched.ledger.locks import lock_pool
from airflow_cloudsched.ledger.tables import PoolRow


def stop(session: Session, pool: PoolRow, now: float, error: CloudschedError) -> None:
    """Fail every job, and those still to come, until the set-up task runs again."""
    pool.state = "stopped"
    pool.failure, pool.message = type(error).__name__, str(error)
    events.warn(session, pool, now, f"{pool.failure}: {error}")
    for job in jobs.active(session, pool.id):
        jobs.fail(job, now, error)
    _release_all(session, pool, now, "the pool stopped")


def close(controller: Controller, pool_id: str, why: str, *, as_of: float | None = None) -> bool:
    """Close a pool, unless a cleared task has opened it again since `as_of`."""
    with controller.ledger.write() as session:
        pool, now = lock_pool(session, pool_id), controller.clock()
        if as_of is not None and pool.opened_at > as_of:
            return False
        if pool.state != "closed":
            pool.state, pool.closed_at = "closed", now
        for job in jobs.active(session, pool.id):
            jobs.cancel(job, now, why)
        _release_all(session, pool, now, why)
        return True


def _release_all(session: Session, pool: PoolRow, now: float, why: str) -> None:
    for vm in vms.not_gone(session, pool.id):
        if vm.serving:
            vms.retire(vm, why)
            events.note(session, pool, now, "resize", f"Released {vm.name}: {why}")
