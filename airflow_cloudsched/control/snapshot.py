"""Read a pool from the ledger as the plain data that the policy takes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median

from sqlalchemy import bindparam, case, func, select
from sqlalchemy.orm import Session

from airflow_cloudsched.control import (
    capacity,
    job_views,
    jobs,
    members,
    packing,
    payers,
    refusals,
    task_records,
    vms,
    waiting_jobs,
)
from airflow_cloudsched.control.batch_progress import batch_progress, parts_by_owner
from airflow_cloudsched.control.job_views import JobView
from airflow_cloudsched.control.task_records import TaskView
from airflow_cloudsched.core.budget import Balance, least_free
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.outlook import Instance, Outlook, Progress, look_ahead
from airflow_cloudsched.core.pool_state import VM, PoolRules, PoolState
from airflow_cloudsched.core.shortlist import REVOCATIONS_ON_SPOT, planning_offers
from airflow_cloudsched.ledger import budgets, limits
from airflow_cloudsched.ledger.tables import AttemptRow, JobRow, PoolRow, VMRow

HANDOVER_S = 6.0  # Airflow resumes and ends one task, then schedules and starts the next
_BOOTS = (
    select(VMRow.ready_at - VMRow.launched_at)
    .filter_by(pool_id=bindparam("pool"), site_id=bindparam("site"), taken_at=None)
    .where(VMRow.ready_at.is_not(None), VMRow.launched_at.is_not(None))
    .order_by(VMRow.serial)
    .limit(5)
)
# A VM that hung shows nothing about its job after its last heartbeat.
_SEEN_UNTIL = case(
    (VMRow.heartbeat < AttemptRow.ended_at, VMRow.heartbeat), else_=AttemptRow.ended_at
)
_LONGEST_LOST = (
    select(AttemptRow.job_id, func.max(_SEEN_UNTIL - AttemptRow.started_at))
    .join(AttemptRow.job)
    .join(AttemptRow.vm)
    .where(JobRow.pool_id == bindparam("pool"), AttemptRow.state == "lost")
    .group_by(AttemptRow.job_id)
)


@dataclass(frozen=True)
class Snapshot:
    state: PoolState
    rules: PoolRules
    outlook: Outlook
    balances: Sequence[Balance]  # the tightest first
    queued: dict[str, str]  # a ready task's name -> its job's id
    out_of_stock: set[Offer]  # planned with, but not to be launched for now
    # If it shows one cloud of several:
    site_id: str | None = None
    vms_elsewhere: int = 0
    kept_warm: Collection[str] = ()  # idle VMs that a job which is not placed yet may want


def take_snapshot(session: Session, pool: PoolRow, now: float) -> Snapshot:
    progress, queued = _progress(session, pool)
    outlook = look_ahead(pool.spec.tasks, progress, pool.opened_at)
    outlook.tasks = packing.as_measured(session, pool, outlook)
    return snapshot_at(session, pool, outlook, queued, now)


def snapshot_at(
    session: Session,
    pool: PoolRow,
    outlook: Outlook,
    queued: dict[str, str],
    now: float,
    site_id: str | None = None,
) -> Snapshot:
    """With `site_id`, only that site's VMs and offers are in it."""
    spec = pool.spec
    fleet = [vm for vm in vms.not_gone(session, pool.id) if site_id in (None, vm.site_id)]
    places = packing.places_on(session, pool, [vm.id for vm in fleet])
    boot_s = _measured_boot(session, pool, site_id or pool.site_id)

    def timed(offer: Offer) -> Offer:
        return offer if boot_s is None else replace(offer, boot_s=boot_s)

    # A VM with a notice is shown as lapsed while its jobs run on, so that it gets no new ones.
    busy = {running.vm for running in outlook.running.values()}
    usable = [
        VM(
            vm.id,
            timed(vm.offer),
            vm.requested_at,
            vm.state == "ready",
            min(now, vm.paid_until) if vm.revoked else vm.paid_until,
            places[vm.id],
        )
        for vm in fleet
        if vm.serving and vm.draining_since is None and (vm.id in busy or not vm.revoked)
    ]
    full = refusals.over_quota(session, pool, now)
    short = capacity.lately_short(session, pool, now) | full
    spot = spec.spot and not _often_revoked(session, pool)
    its = [each for each in pool.offers if site_id in (None, each.site)]
    allowed = [each for each in its if spot or not each.spot] or its
    kinds = {task.needs for task in outlook.tasks if task.needs}
    offers = planning_offers(allowed, short, kinds)
    capped = all(each in full for each in offers)
    balances = budgets.balances(session, pool, now)
    if brought := payers.balance(session, pool, now):
        balances = sorted([*balances, brought], key=lambda balance: balance.left)
    state = PoolState(
        now=now,
        workflow=outlook.workflow(
            waiting_jobs.arrived(session, pool) if spec.order == "fifo" else None
        ),
        finished=outlook.finished,
        running=outlook.running,
        ready=outlook.ready,
        due=outlook.due,
        vms=usable,
        ending_vms=len(fleet) - len(usable),
        money_left=balances[0].left,
        money_free=least_free(balances),
    )
    above = limits.Tree(session).upwards(pool.budget_id) if pool.budget_id else []
    of_budgets = limits.vm_limits(session, above).values() if above else ()
    most = min([members.most_vms(session, pool, now), *of_budgets])
    rules = PoolRules(
        offers=tuple(map(timed, offers)),
        max_vms=max(1, spec.min_vms, len(fleet)) if capped else most,
        min_vms=min(spec.min_vms, most),
        jobs_per_vm=spec.jobs_per_vm,
        deadline=None if spec.finish_within is None else pool.opened_at + spec.finish_within,
        lease_s=spec.lease_s,
        handover_s=HANDOVER_S,
        reaction_s=spec.reaction_s,
        overhead_per_hour=spec.overhead_per_hour,
    )
    state = replace(state, held=waiting_jobs.held(session, state, rules, queued))
    out_of_stock = set(map(timed, short))
    return Snapshot(state, rules, outlook, balances, queued, out_of_stock, site_id)


def _often_revoked(session: Session, pool: PoolRow) -> bool:
    """Whether a job that waits has been revoked so often that it should go on-demand."""
    revoked = select(JobRow.id).join(AttemptRow).join(VMRow).where(VMRow.end_kind == "revoked")
    waiting = revoked.where(JobRow.pool_id == pool.id, JobRow.state == "queued")
    often = waiting.group_by(JobRow.id).having(func.count() >= REVOCATIONS_ON_SPOT)
    return session.scalar(often.limit(1)) is not None


def _measured_boot(session: Session, pool: PoolRow, site_id: str) -> float | None:
    """From the pool's first few VMs, since only they know how long the init script takes."""
    boots = [boot or 0.0 for boot in session.scalars(_BOOTS, {"pool": pool.id, "site": site_id})]
    return max(0.0, round(median(boots))) if boots else None


def _progress(session: Session, pool: PoolRow) -> tuple[dict[Instance, Progress], dict[str, str]]:
    ours = {task.id for task in pool.spec.tasks if task.copies[0].needs is not None}
    every_job = job_views.read(session, pool.id, ended=True).values()
    latest = {(job.task_id, job.map_index): job for job in every_job if not job.owner_id}
    parts = parts_by_owner(every_job)
    has_batches = any(job.is_owner for job in latest.values())
    owners = job_views.owners(session, pool.id, ended=True) if has_batches else {}
    progress = {}
    for instance, row in task_records.records(session, pool.id).items():
        job = latest.get(instance)
        if job is not None and job.is_owner:
            progress[instance] = batch_progress(row, owners[job.id], parts[job.id], pool.opened_at)
        elif job is not None and job.active:
            continue  # see below
        elif instance[0] in ours:
            progress[instance] = _job_progress(row, job)
        else:
            progress[instance] = Progress(row.state, row.since, row.seconds)
    active = {instance: job for instance, job in latest.items() if job.active and not job.is_owner}
    longest = dict(session.execute(_LONGEST_LOST, {"pool": pool.id}).all())
    for instance, job in active.items():
        outlasts = longest.get(job.id) or 0.0
        progress[instance] = Progress("ready", job.submitted_at, copy=job.asks, outlasts=outlasts)
    # An attempt holds its place on the VM, and keeps a new try waiting, until it is gone.
    for attempt in jobs.live_attempts(session, pool.id):
        if attempt.job.owner_id:
            continue
        progress[attempt.job.task_id, attempt.job.map_index] = Progress(
            "running",
            attempt.started_at,
            vm=attempt.vm_id,
            copy=attempt.job.asks,
            outlasts=longest.get(attempt.job_id) or 0.0,
        )
    waiting = [*active.values(), *(part for each in parts.values() for part in each.values())]
    return progress, {jobs.label(job): job.id for job in waiting if job.active and job.asks.needs}


def _job_progress(task: TaskView, job: JobView | None) -> Progress:
    asks = job.asks if job else None
    if task.state != "running":
        return Progress(task.state, task.since, task.seconds, copy=asks)
    if job is None or job.ended_at is None or job.submitted_at < task.since:
        return Progress("waiting", task.since, copy=asks)
    if job.state == "done":
        return Progress("done", job.ended_at, task.seconds, copy=asks)
    return Progress("waiting", job.ended_at, copy=asks)  # Airflow may retry it
