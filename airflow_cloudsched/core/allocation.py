"""Split a VM's bill into work, boot, idle and lost, and its work among the jobs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.offers import Offer


@dataclass(frozen=True)
class Use:
    """An attempt's time on a VM."""

    id: str
    started: float
    ended: float
    cpus: float
    lost: bool = False


@dataclass(frozen=True)
class Split:
    work: Money = 0
    boot: Money = 0
    idle: Money = 0  # includes the unused part of a billing minimum
    lost: Money = 0

    def __add__(self, other: Split) -> Split:
        return Split(
            self.work + other.work,
            self.boot + other.boot,
            self.idle + other.idle,
            self.lost + other.lost,
        )


def cost_of_uses(offer: Offer, uses: Sequence[Use]) -> dict[str, Money]:
    """At each moment, the jobs on a VM share its whole price in proportion to their cpus."""
    lasting = [use for use in uses if use.ended > use.started]
    edges = [(use.started, True, use) for use in lasting]
    edges += [(use.ended, False, use) for use in lasting]
    seconds: dict[str, float] = defaultdict(float)
    active: set[Use] = set()
    previous = 0.0
    for at, starts, use in sorted(edges, key=lambda edge: edge[:2]):
        cpus = sum(each.cpus for each in active)
        for each in active:
            seconds[each.id] += (at - previous) * each.cpus / cpus
        (active.add if starts else active.remove)(use)
        previous = at
    return {use.id: offer.price(seconds[use.id]) for use in uses}


def split_bill(bill: Money, offer: Offer, boot_s: float, uses: Sequence[Use]) -> Split:
    """The parts add up to `bill` exactly, even if the VM's clock was off."""
    costs = cost_of_uses(offer, uses)
    work = min(bill, sum(costs[use.id] for use in uses if not use.lost))
    lost = min(bill - work, sum(costs[use.id] for use in uses if use.lost))
    boot = min(bill - work - lost, offer.price(max(0.0, boot_s)))
    return Split(work, boot, bill - work - lost - boot, lost)
