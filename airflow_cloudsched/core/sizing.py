"""Search for the pool size that ends soonest within the money, or is cheapest in time."""

from __future__ import annotations

from collections.abc import Callable

from airflow_cloudsched.core.backlog import DELAY, Backlog
from airflow_cloudsched.core.schedule import Schedule, Shape, schedule

_RESERVE = 2.0  # standard deviations of the remaining cost that are held back
_STAKE = 0.25  # standard deviations that speed may cost even when the reserve is not there
_NEXT_TO_NOTHING = 0.002  # of the time that is left
_GROWTH = 4  # for each boot, while runtimes are unknown


class Search:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._rules = backlog, backlog.rules
        self._trials: dict[Shape, Schedule] = {}
        self._bulk = (True, False) if len(self._rules.offers) > 1 else (True,)

    def cheapest(self) -> Schedule:
        return min((self._trial(Shape(1, bulk)) for bulk in self._bulk), key=lambda s: s.cost)

    def best(self) -> Schedule:
        cheapest = self.cheapest()
        allowance = self._allowance(cheapest)
        choices = [self._best_of(bulk, allowance) for bulk in self._bulk]
        choices = [choice for choice in choices if choice.cost <= allowance] or [cheapest]
        goal = self._goal(min(choice.end for choice in choices))
        return min((c for c in choices if c.end <= goal), key=lambda choice: choice.cost)

    def _allowance(self, cheapest: Schedule) -> float:
        """What a plan may be expected to cost."""
        money, doubt = self._backlog.money, self._backlog.doubt
        staked = cheapest.cost + _STAKE * doubt
        if money < cheapest.cost:
            return staked
        return max(money - _RESERVE * doubt, min(money, staked))

    def _best_of(self, bulk: bool, allowance: float) -> Schedule:
        def sized(size: int) -> Schedule:
            return self._trial(Shape(size, bulk))

        fastest = sized(self._largest_size())
        if fastest.cost > allowance:
            too_dear = _first(2, fastest.width, lambda size: sized(size).cost > allowance)
            fastest = sized(too_dear - 1)
        goal = self._goal(fastest.end)
        top = max(1, min(fastest.shape.size, fastest.width))
        if top == 1 or sized(top - 1).end > goal:
            return fastest
        lean = sized(_first(1, top - 1, lambda size: sized(size).end <= goal))
        return lean if lean.cost <= fastest.cost else fastest

    def _goal(self, soonest: float) -> float:
        """The latest end that is as good as the soonest."""
        now, rules = self._backlog.state.now, self._rules
        goal = soonest + max(_NEXT_TO_NOTHING * (soonest - now), rules.reaction_s / 2)
        if rules.deadline is None:
            return goal
        sigma = self._backlog.forecast.sigma
        in_time = now + (rules.deadline - rules.reaction_s - now) / (1 + min(sigma, 1.0) / 2)
        return max(soonest, in_time) if soonest <= rules.deadline else goal

    def _largest_size(self) -> int:
        """`max_vms`, or fewer while nothing is known of the jobs that are next."""
        backlog = self._backlog
        front = [i for _, i in backlog.arrivals if backlog.kind[i] != DELAY]
        known = sum(index not in backlog.blind for index in front)
        if known == len(front):
            return self._rules.max_vms
        ready = sum(vm.ready for vm in backlog.state.vms)
        return min(self._rules.max_vms, max(1, _GROWTH * ready, len(backlog.state.vms)) + known)

    def _trial(self, shape: Shape) -> Schedule:
        if shape not in self._trials:
            self._trials[shape] = schedule(self._backlog, shape)
        return self._trials[shape]


def _first(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Bisect for the least number from `low` that `holds`. It is taken to hold for `high`."""
    while low < high:
        middle = (low + high) // 2
        if holds(middle):
            high = middle
        else:
            low = middle + 1
    return low
