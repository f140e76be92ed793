"""Pools that do not plan. They dispatch and lease as the planner does, so the cap holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_cloudsched.core.dispatch import assign
from airflow_cloudsched.core.leases import Leases
from airflow_cloudsched.core.pool_state import Decision, PoolRules, PoolState, Release

IDLE_TIMEOUT_S = 300.0


class Fixed:
    """Launches `max_vms` at the start, or as many as the money can boot, and keeps them."""

    def __init__(self) -> None:
        self._started = False

    def __call__(self, state: PoolState, rules: PoolRules) -> Decision:
        launches = 0 if self._started else rules.max_vms
        self._started = True
        return _decision(state, rules, assign(state, state.vms, rules.jobs_per_vm), [], launches)


class Reactive:
    """Launches a VM for each queued job, and releases one that has been idle for too long."""

    def __init__(self, idle_timeout_s: float = IDLE_TIMEOUT_S) -> None:
        self._timeout_s = idle_timeout_s
        self._expiry: dict[str, float] = {}

    def __call__(self, state: PoolState, rules: PoolRules) -> Decision:
        fresh = state.now + self._timeout_s
        vms = sorted(state.vms, key=lambda vm: self._expiry.get(vm.id, fresh))
        assignments = assign(state, vms, rules.jobs_per_vm)
        busy = {*(run.vm for run in state.running.values()), *assignments.values()}
        idle = {vm.id: self._expiry.get(vm.id, fresh) for vm in vms if vm.ready}
        idle = {vm: at for vm, at in idle.items() if vm not in busy}
        releases = [Release(vm, "idle too long") for vm, at in idle.items() if at <= state.now]
        self._expiry = {vm: at for vm, at in idle.items() if at > state.now}
        queued = len(state.ready) - len(assignments) - sum(not vm.ready for vm in vms)
        launches = min(queued, rules.max_vms - len(vms) - state.ending_vms)
        return _decision(state, rules, assignments, releases, launches, *self._expiry.values())


def _decision(
    state: PoolState,
    rules: PoolRules,
    assignments: Mapping[str, str],
    releases: Sequence[Release],
    launches: int,
    *wake_at: float,
) -> Decision:
    offer, released = rules.offers[0], {release.vm for release in releases}
    kept = [vm for vm in state.vms if vm.id not in released]
    leases = Leases(state, rules, kept, rules.max_vms * offer.per_hour)
    affordable = state.money_free // offer.bill(rules.shortest_lease_s(offer))
    leases.launch([(offer, "for the queue")] * min(launches, affordable))
    return Decision(
        assignments=assignments,
        releases=releases,
        renewals=leases.renewals,
        launches=leases.launches,
        wake_at=min([leases.wake_at(), *wake_at]),
        out_of_money=bool(state.ready) and not (state.vms or state.ending_vms or leases.launches),
    )
