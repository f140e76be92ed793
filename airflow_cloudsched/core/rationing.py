"""When the money cannot cover every job, spend it on those that can finish."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from airflow_cloudsched.core.dispatch import Host, Packer, best_offer, queue_of
from airflow_cloudsched.core.forecast import Forecast
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.pool_state import VM, PoolRules, PoolState


class Ration:
    """Counts what finishing each started job takes, and lets no more start than the rest pays."""

    def __init__(self, state: PoolState, rules: PoolRules) -> None:
        self._state, self._rules, self._forecast = state, rules, Forecast(state)
        self._vms = {vm.id: vm for vm in state.vms}
        self._busy_until = {
            vm.id: state.now if vm.ready else max(state.now, vm.launched + vm.offer.boot_s)
            for vm in state.vms
        }
        self._hoped_until = dict(self._busy_until)
        self._working = False
        for name, run in state.running.items():
            task = state.workflow.tasks.get(name)
            if task and run.vm in self._vms:
                rest = self._forecast.rest(task, state.now - run.started)
                hoped = state.now + rest * self._forecast.luck(task)
                self._busy_until[run.vm] = max(self._busy_until[run.vm], state.now + rest)
                self._hoped_until[run.vm] = max(self._hoped_until[run.vm], hoped)
                self._working = True
        # For the whole lives of the VMs that are there, with a nano-dollar of rounding for each.
        self._money = len(state.vms) + max(
            state.money_left + sum(vm.offer.price(state.now - vm.launched) for vm in state.vms),
            state.money_free + sum(vm.offer.bill(vm.paid_until - vm.launched) for vm in state.vms),
        )
        self._left = self._money - sum(_bill(vm, self._busy_until[vm.id]) for vm in state.vms)

    def allow(self, job: str, vm_id: str) -> bool:
        """Set money aside for the job on this VM, if there is enough."""
        vm, before = self._vms[vm_id], self._busy_until[vm_id]
        start = self._state.now if vm.ready else max(self._state.now, vm.launched + vm.offer.boot_s)
        expected, hoped = self._seconds(job)
        if _bill(vm, max(before, start + hoped)) - _bill(vm, before) > max(0, self._left):
            return False
        self._busy_until[vm_id] = max(before, start + expected)
        self._left -= _bill(vm, self._busy_until[vm_id]) - _bill(vm, before)
        self._working = True
        return True

    def launches(self, assigned: Collection[str], room: int) -> list[tuple[Offer, str]]:
        """Up to `room` VMs, each for a ready job that the money can finish."""
        state, rules = self._state, self._rules
        booting = Packer(rules.jobs_per_vm)
        for vm in state.vms:
            if not vm.ready:
                booting.add(Host(vm.id, vm.offer, vm.launched, state.now))
        wanted: list[tuple[Offer, str]] = []
        for job in queue_of(state) if room > 0 else ():
            needs = state.workflow.jobs[job]
            if job in assigned:
                continue
            if host := booting.find(needs):
                if not host.id or self.allow(job, host.id):
                    booting.start(host, needs)
                continue
            expected, hoped = self._seconds(job)
            offer = best_offer(rules.offers, needs, 1, rules.jobs_per_vm)
            if offer and len(wanted) < room and self._launch_cost(offer, hoped) <= self._left:
                self._left -= self._launch_cost(offer, expected)
                self._working = True
                wanted.append((offer, f"for {job}, which the remaining money can still finish"))
                booting.add(host := Host("", offer, state.now, state.now))
                booting.start(host, needs)
        return wanted

    def worth_renewing(self, vms: Sequence[VM]) -> list[VM]:
        """If not every running job can finish, the VMs whose jobs are nearest to it."""
        now = self._state.now
        left = self._money - sum(_bill(vm, now) for vm in self._state.vms)
        kept: list[VM] = []
        for vm in sorted(vms, key=lambda vm: self._hoped_until[vm.id]):
            left -= _bill(vm, self._hoped_until[vm.id]) - _bill(vm, now)
            if left >= 0 or not kept:
                kept.append(vm)
        return kept

    def hopeless(self) -> bool:
        """Whether no job that could be next can be finished on a new VM."""
        state, rules = self._state, self._rules
        workflow, offered = state.workflow, {*state.ready, *state.due}
        behind_a_job: set[str] = set()
        for name in workflow.order:
            if name in state.finished:
                continue
            needs = workflow.jobs.get(name)
            if needs is not None and (name in offered or name not in behind_a_job):
                offer = best_offer(rules.offers, needs, 1, rules.jobs_per_vm)
                if offer and self._launch_cost(offer, self._seconds(name)[1]) <= state.money_left:
                    return False
            if needs is not None or name in behind_a_job:
                behind_a_job.update(workflow.children[name])
        return True

    def _seconds(self, job: str) -> tuple[float, float]:
        """The runtime to set money aside for, and the one that the money must cover.

        A job that takes nothing from any other may try its luck.
        """
        task = self._state.workflow.tasks[job]
        expected = self._forecast.runtime(task)
        return expected, expected if self._working else expected * self._forecast.luck(task)

    def _launch_cost(self, offer: Offer, seconds: float) -> Money:
        life_s = offer.boot_s + seconds + offer.stop_s
        return offer.bill(max(life_s, self._rules.shortest_lease_s(offer)))


def _bill(vm: VM, busy_until: float) -> Money:
    return vm.offer.bill(busy_until + vm.offer.stop_s - vm.launched)
