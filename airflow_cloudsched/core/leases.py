"""Turn free money into leases: renewals first, then launches.

Every VM is paid up to one common horizon, so none lapses while another holds money to spare. The
horizon takes at most half of the money, which leaves the rest for launches and for other pools.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.pool_state import VM, Launch, PoolRules, PoolState

_SHARE = 0.5
_MICROSECOND = 1e-6


class Leases:
    """The leases of one decision. `vms` are those to keep alive."""

    def __init__(
        self, state: PoolState, rules: PoolRules, vms: Sequence[VM], peak_per_hour: Money
    ) -> None:
        self._now, self._rules = state.now, rules
        self._vms = [vm for vm in vms if vm.lapses >= state.now]
        self._free = max(0, state.money_free)
        self.renewals: dict[str, float] = {}
        self.launches: list[Launch] = []
        self.starved = False  # something was wanted that the free money could not buy

        per_hour = max(peak_per_hour, sum(vm.offer.per_hour for vm in self._vms), 1)
        ahead = sum(vm.offer.per_hour * (vm.paid_until - state.now) for vm in self._vms)
        affordable_s = _SHARE * (self._free * 3600 + ahead) / per_hour
        stop_s = max((vm.offer.stop_s for vm in self._vms), default=0.0)
        self._last_call_s = stop_s + 1.5 * rules.reaction_s + 0.25
        shortest_s = stop_s + 3 * rules.reaction_s + 1
        self._horizon_s = max(min(rules.lease_s, affordable_s), shortest_s)
        self._renew()

    def launch(self, wanted: Sequence[tuple[Offer, str]]) -> None:
        """Buy as many of the (offer, reason) as the money left after the renewals allows."""
        bought: list[tuple[Offer, str, float]] = []
        for offer, reason in wanted:
            least = self._now + self._rules.shortest_lease_s(offer)
            if offer.bill(least - self._now) > self._free or self.starved:
                self.starved = True
                break
            self._free -= offer.bill(least - self._now)
            bought.append((offer, reason, least))
        for count, (offer, reason, least) in enumerate(bought):
            vm = VM("", offer, self._now, False, least)
            share = self._free // (len(bought) - count)
            until = _extended(vm, self._now + self._horizon_s, share)
            self._free -= _extra(vm, until)
            self.launches.append(Launch(offer, until, reason))

    def wake_at(self) -> float:
        """When the next renewal is due; infinite if there is no VM."""
        # A horizon that is shrinking would outrun a wake-up set for the moment it falls due.
        share = 0.75 if self._horizon_s >= self._rules.lease_s else 0.5
        ends = [self.renewals.get(vm.id, vm.paid_until) for vm in self._vms]
        lead = max(share * self._horizon_s, self._last_call_s)
        soon = self._now + max(self._rules.reaction_s / 2, 0.1)
        times = [end - lead if end - lead > self._now else soon for end in ends]
        for launch in self.launches:
            its_lead = max(lead, launch.offer.stop_s + 1.5 * self._rules.reaction_s)
            times.append(max(launch.paid_until - its_lead, soon))
        return min(times, default=math.inf)

    def _renew(self) -> None:
        due_by = self._now + max(0.75 * self._horizon_s, self._last_call_s) + _MICROSECOND
        due = sorted((vm for vm in self._vms if vm.paid_until <= due_by), key=lambda vm: vm.lapses)
        target = self._now + self._horizon_s
        if sum(_extra(vm, target) for vm in due) > self._free:
            self.starved = True
            target = self._level(due, target)
        for vm in due:
            until = _extended(vm, target, self._free)
            if until > vm.paid_until:
                self._free -= _extra(vm, until)
                self.renewals[vm.id] = until

    def _level(self, vms: Sequence[VM], high: float) -> float:
        """The time to which the free money pays for all of `vms`, rounded up."""
        low = self._now
        for _ in range(40 if self._free else 0):
            middle = (low + high) / 2
            if sum(_extra(vm, middle) for vm in vms) <= self._free:
                low = middle
            else:
                high = middle
        return high


def _extra(vm: VM, until: float) -> Money:
    paid = vm.offer.bill(vm.paid_until - vm.launched)
    return max(0, vm.offer.bill(until - vm.launched) - paid)


def _extended(vm: VM, target: float, money: Money) -> float:
    """The latest end up to `target` that `money` buys, and never an earlier one than now holds."""
    if _extra(vm, target) > money:
        total = vm.offer.bill(vm.paid_until - vm.launched) + money
        target = vm.launched + vm.offer.seconds_for(total)
        while _extra(vm, target) > money:  # a large clock reading rounds the sum
            target -= max(_MICROSECOND, math.ulp(target))
    return max(target, vm.paid_until)
