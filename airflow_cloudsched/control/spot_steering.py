"""The middle of a spot task's step: ask the policy, and write its move down as intents."""

from __future__ import annotations

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_cloudsched.control import checkpoints, events, jobs, spot_forecasts, vms
from airflow_cloudsched.control.closing import MAX_BOOT_FAILURES, stop, stop_unless_working
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.spot_ending import wind_up
from airflow_cloudsched.control.spot_snapshot import (
    SpotSnapshot,
    attempts_of,
    fleet_of,
    take_spot_snapshot,
)
from airflow_cloudsched.core.leases import Leases
from airflow_cloudsched.core.pool_state import VM, PoolRules, PoolState
from airflow_cloudsched.core.rehearsals import next_revocation
from airflow_cloudsched.core.spot_policy import next_move, on_demand_reserve
from airflow_cloudsched.core.spot_state import GiveUp, Move, Stay
from airflow_cloudsched.core.workflow import Workflow
from airflow_cloudsched.errors import TooManyRevocations
from airflow_cloudsched.ledger import budgets
from airflow_cloudsched.ledger.locks import Turn
from airflow_cloudsched.ledger.tables import AttemptRow, JobRow, PoolRow, VMRow
from airflow_cloudsched.runners.base import Rehearsal

_LEAST_WAIT_S, _MOST_WAIT_S = 10.0, 120.0  # for a last checkpoint before a move


def steer_spot(controller: Controller, turn: Turn) -> None:
    with turn.write() as (session, pool):
        if pool.state != "open":
            return
        now = controller.clock()
        job = session.scalar(
            select(JobRow).filter_by(pool_id=pool.id).order_by(JobRow.submitted_at.desc()).limit(1)
        )
        if job is None or job.submitted_at < pool.opened_at:
            return  # the task is still sending its files
        if not job.active:
            wind_up(controller, session, pool, job, now)
        elif pool.boot_failures >= MAX_BOOT_FAILURES and job.state == "queued":
            stop_unless_working(session, pool, now)
        elif error := _too_many_revocations(session, pool, job):
            stop(session, pool, now, error)
        if job.active:
            _go_on(controller, session, pool, job, now)


def _go_on(
    controller: Controller, session: Session, pool: PoolRow, job: JobRow, now: float
) -> None:
    _place(controller, session, pool, job, now)
    snapshot = take_spot_snapshot(session, pool, job.fingerprint, now)
    fleet = [vm for vm in vms.not_gone(session, pool.id) if vm.serving]
    move: Stay | Move | GiveUp = Stay("", now)
    # A move that has begun is seen through.
    if sum(not vm.revoked for vm in fleet) < 2 and pool.boot_failures < MAX_BOOT_FAILURES:
        move = next_move(snapshot.job, snapshot.state)
    if isinstance(move, GiveUp) and not vms.not_gone(session, pool.id):
        stop(session, pool, now, spot_forecasts.exhausted(pool, snapshot, move))
        return
    if snapshot.state.current or (isinstance(move, Stay) and not fleet):
        waiting = move.reason if isinstance(move, Stay) and not fleet else ""
        events.meter(session, pool, now, *spot_forecasts.meter(session, pool, snapshot, waiting))
    _lease(controller, session, pool, snapshot, fleet, move if isinstance(move, Move) else None)
    if pool.budget_id is not None and snapshot.job.deadline is not None:
        reserve = on_demand_reserve(snapshot.job, snapshot.state)
        # It lapses like a lease, so that a run that has died does not keep the money.
        budgets.hold(session, pool, reserve, now + pool.spec.lease_s, now)


def _place(
    controller: Controller, session: Session, pool: PoolRow, job: JobRow, now: float
) -> None:
    """The newest VM takes the job once it is ready, and the one before it has let go."""
    live = jobs.live_attempts(session, pool.id)
    for attempt in live:
        if attempt.job_id != job.id and attempt.vm.serving:
            vms.release(session, pool, attempt.vm, "its task was cleared", now)
    fleet = [vm for vm in vms.not_gone(session, pool.id) if vm.serving and not vm.revoked]
    if not fleet or fleet[-1].state != "ready":
        return
    *older, newest = fleet
    for attempt in live:
        if attempt.vm in older and attempt.state == "running":
            attempt.state = "draining"
            within_s = _drain_s(session, pool, newest)
            runner = controller.connect(attempt.vm.site).runner
            vms.order(session, attempt.vm, runner.drain_order(attempt.id, within_s))
    if not live:
        for vm in older:
            vms.release(session, pool, vm, f"the job moves to {newest.name}", now)
        _start(controller, session, pool, job, newest, now)


def _drain_s(session: Session, pool: PoolRow, successor: VMRow) -> float:
    """A move to spot can wait for the job's next mark. One to on-demand is in a hurry."""
    spec, last = checkpoints.spot_spec(pool), checkpoints.newest(session, pool.id)
    if spec.checkpoint is None:
        return 0.0
    wait_s = min(spec.checkpoint_every, _MOST_WAIT_S) if successor.offer.spot else 0.0
    return max(wait_s, _LEAST_WAIT_S) + 2 * (last.saved.upload_s if last else 0.0)


def _start(
    controller: Controller, session: Session, pool: PoolRow, job: JobRow, vm: VMRow, now: float
) -> None:
    saved, spec = checkpoints.to_resume(session, pool, job.fingerprint), job.spec
    if saved is not None and spec.checkpointing is not None:
        spec = replace(
            spec, checkpointing=replace(spec.checkpointing, restore=saved.saved.manifest)
        )
    if vm.offer.spot:
        spec = replace(spec, rehearsal=_rehearsal(session, pool, now))
    attempt = jobs.assign(session, controller.connect(vm.site).runner, job, vm, spec, now)
    if saved is not None:
        attempt.started_from, attempt.restored = saved.done, saved.number


def _rehearsal(session: Session, pool: PoolRow, now: float) -> Rehearsal | None:
    spec = checkpoints.spot_spec(pool)
    on_spot: list[AttemptRow] = [
        each
        for each in attempts_of(session, pool)
        if each.vm.offer.spot and each.started_at >= spec.started_at
    ]
    played = sum(
        each.vm.end_kind == "rehearsed" or (each.vm.serving and each.vm.revoked) for each in on_spot
    )
    found = next_revocation(spec.rehearsals, played, sum(each.ran_s(now) for each in on_spot))
    if found is None:
        return None
    return Rehearsal(found.after.total_seconds(), found.notice.total_seconds(), found.during_upload)


def _too_many_revocations(
    session: Session, pool: PoolRow, job: JobRow
) -> TooManyRevocations | None:
    spec = checkpoints.spot_spec(pool)
    fleet = [vm for vm in fleet_of(session, pool) if vm.requested_at >= spec.started_at]
    revoked = sum(vm.revoked for vm in fleet)
    if job.state != "queued" or revoked <= spec.max_revocations:
        return None
    return TooManyRevocations(
        f"task {pool.name!r} was revoked {revoked} times, and max_revocations is"
        f" {spec.max_revocations}. Clear the task to go on from its last checkpoint."
    )


def _lease(
    controller: Controller,
    session: Session,
    pool: PoolRow,
    snapshot: SpotSnapshot,
    fleet: list[VMRow],
    move: Move | None,
) -> None:
    now, left = snapshot.state.now, snapshot.state.money_left
    free = min(balance.free for balance in snapshot.balances)
    held = [VM(vm.id, vm.offer, vm.requested_at, True, vm.paid_until) for vm in fleet]
    leases = Leases(
        PoolState(now, Workflow(()), {}, {}, (), held, left, free),
        PoolRules(pool.offers, 2, lease_s=pool.spec.lease_s, reaction_s=snapshot.job.reaction_s),
        held,
        move.offer.per_hour if move else 0,
    )
    for vm in fleet:
        if vm.id in leases.renewals:
            vms.renew(session, controller.connect(vm.site).runner, vm, leases.renewals[vm.id], now)
    if move is not None:
        leases.launch([(move.offer, move.reason)])
        for launch in leases.launches:
            vms.intend(session, pool, launch, now)
        if not leases.launches and not vms.not_gone(session, pool.id):
            events.warn(session, pool, now, "Waiting: other pools have reserved the money")
