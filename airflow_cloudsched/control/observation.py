"""The first half of a step: look at the clouds and stores, and record what is there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy.orm import Session

from airflow_cloudsched.clouds.base import CloudUnreachable, CloudVM
from airflow_cloudsched.control import events, jobs, vms
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.core.durations import show_duration
from airflow_cloudsched.core.money import show
from airflow_cloudsched.ledger import charges
from airflow_cloudsched.ledger.tables import PoolRow, VMRow
from airflow_cloudsched.runners.base import Heartbeat, Result

T = TypeVar("T")

SILENT_S = 180.0  # without a new heartbeat
LATE_BOOT_S = 600.0  # past the expected boot, without a first heartbeat
MAX_INIT_S = 3600.0
UNKNOWN_S = 120.0  # past its lease, for a VM that its cloud does not know

_OWN_ENDS = {
    "lease": "its lease lapsed",
    "idle": "it was idle with no word from Airflow",
    "init_failed": "its init_script failed",
    "error": "its agent failed",
}


@dataclass
class Sightings:
    """A key that is absent could not be looked up. None means that nothing was found."""

    at: float
    clouds: dict[str, CloudVM | None] = field(default_factory=dict)
    heartbeats: dict[str, Heartbeat | None] = field(default_factory=dict)
    results: dict[str, Result | None] = field(default_factory=dict)
    troubles: set[str] = field(default_factory=set)


def observe(controller: Controller, pool_id: str) -> Sightings:
    with controller.ledger.read() as session:
        fleet = {vm.id: vm.site for vm in vms.not_gone(session, pool_id)}
        attempts = {each.id: each.vm.site for each in jobs.live_attempts(session, pool_id)}
    seen = Sightings(controller.clock())
    for row in {*fleet.values(), *attempts.values()}:
        site = controller.connect(row)
        keys = [key for key in fleet if fleet[key] is row]
        # The cloud comes first: all that a VM wrote is in the store before the VM is gone.
        try:
            live = {vm.key: vm for vm in site.cloud.live(controller.ledger.id)}
            for key in keys:
                seen.clouds[key] = live.get(key) or site.cloud.find(controller.ledger.id, key)
        except CloudUnreachable as error:
            seen.troubles.add(f"Cannot reach the cloud of {row.conn_id!r}: {error}")
        seen.heartbeats |= _read_each(site.runner.heartbeat, keys, seen.troubles)
        running = [key for key in attempts if attempts[key] is row]
        seen.results |= _read_each(site.runner.result, running, seen.troubles)
    return seen


def _read_each(read: Callable[[str], T], keys: list[str], troubles: set[str]) -> dict[str, T]:
    found = {}
    for key in keys:
        try:
            found[key] = read(key)
        except OSError as error:
            troubles.add(f"Cannot read the store: {error}")
    return found


def record(session: Session, pool: PoolRow, seen: Sightings, now: float) -> None:
    for trouble in sorted(seen.troubles):
        events.warn(session, pool, now, trouble)
    for vm in vms.not_gone(session, pool.id):
        _hear(pool, vm, seen)
        if vm.serving and (fault := _fault(vm, seen)):
            _give_up_on(session, pool, vm, fault, now)
        _settle_if_gone(session, pool, vm, seen, now)
    for attempt in jobs.live_attempts(session, pool.id):
        if result := seen.results.get(attempt.id):
            jobs.finish(session, pool, attempt, result, now)
        elif attempt.id in seen.results and (
            attempt.vm.state == "gone" or seen.at > attempt.vm.paid_until
        ):
            jobs.lose(session, pool, attempt, now)
    for job in jobs.active(session, pool.id):
        if job.deadline is not None and seen.at > job.deadline:
            jobs.time_out(job, now)


def _hear(pool: PoolRow, vm: VMRow, seen: Sightings) -> None:
    if in_cloud := seen.clouds.get(vm.id):
        vm.launched_at = in_cloud.launched
        if vm.state == "intended":
            vm.state = "booting"
    beat = seen.heartbeats.get(vm.id)
    if vm.id not in seen.heartbeats:
        vm.heard_at = seen.at  # a store that is down says nothing against the VM
    if beat is None:
        return
    if beat.at != vm.heartbeat:
        vm.heartbeat, vm.heard_at = beat.at, seen.at
    if beat.ready_at is not None and vm.ready_at is None:
        vm.ready_at, pool.boot_failures = beat.ready_at, 0
    if vm.ready_at is not None and vm.state == "booting":
        vm.state = "ready"


def _fault(vm: VMRow, seen: Sightings) -> str | None:
    """Why a VM that should be serving is of no more use."""
    beat, in_cloud = seen.heartbeats.get(vm.id), seen.clouds.get(vm.id)
    if beat is not None and beat.ended:
        return ": ".join(filter(None, (_OWN_ENDS[beat.ended], beat.detail.strip())))
    if seen.at > vm.lease_end:
        return _OWN_ENDS["lease"]
    if in_cloud is not None and in_cloud.ended is not None:
        return "it was ended from outside"
    age = seen.at - (vm.launched_at or seen.at)
    quiet = seen.at - (vm.heard_at or vm.launched_at or seen.at)
    if vm.heartbeat is None and quiet > vm.offer.boot_s + LATE_BOOT_S:
        return f"its agent did not start in {show_duration(age)}"
    if vm.heartbeat is not None and quiet > SILENT_S:
        return f"its agent was silent for {show_duration(quiet)}"
    if vm.ready_at is None and age > vm.offer.boot_s + MAX_INIT_S:
        return f"its init_script did not end in {show_duration(age)}"
    return None


def _give_up_on(session: Session, pool: PoolRow, vm: VMRow, fault: str, now: float) -> None:
    vms.retire(vm, fault)
    events.warn(session, pool, now, f"Lost {vm.name}: {fault}")
    if vm.ready_at is None and vm.launched_at is not None:
        pool.boot_failures += 1


def _settle_if_gone(
    session: Session, pool: PoolRow, vm: VMRow, seen: Sightings, now: float
) -> None:
    in_cloud = seen.clouds.get(vm.id)
    if in_cloud is not None and in_cloud.ended is not None:
        if overrun := charges.settle(session, vm, in_cloud.launched, in_cloud.ended):
            events.warn(session, pool, now, f"Overrun: {vm.name} cost {show(overrun)} unpaid")
    elif vm.id in seen.clouds and in_cloud is None and seen.at > vm.paid_until + UNKNOWN_S:
        charges.settle(session, vm, vm.requested_at, vm.paid_until)
        text = f"The cloud has no record of {vm.name}, so its whole lease is charged"
        events.warn(session, pool, now, text)
