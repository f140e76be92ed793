"""One checkpointing job on recorded spot capacity. Time moves in ticks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from airflow_cloudsched.errors import DeadlineImpossible
from airflow_cloudsched.formats.spot_trace import TICK_S

TICKS_PER_HOUR = 3600 // TICK_S


@dataclass(frozen=True)
class Scenario:
    """Spot costs 1 an hour, and on-demand `price_ratio`. The other numbers are ticks."""

    zones: Sequence[Sequence[bool]]
    start: int
    work: int
    deadline: int  # from the start
    changeover: int
    price_ratio: float
    checkpoint_every: int = 0  # ticks of work; 0 if a revocation loses nothing

    @property
    def on_demand_cost(self) -> float:
        return (self.changeover + self.work) * self.price_ratio / TICKS_PER_HOUR


@dataclass(frozen=True)
class Stint:
    """The life of one VM, in ticks from the job's start."""

    zone: int | None  # None for on-demand
    start: int
    end: int


@dataclass(frozen=True)
class Outcome:
    finished: int
    cost: float
    vms: Sequence[Stint]


class World:
    """What a policy sees and does in one tick. It shows nothing of later ticks."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self.tick = self.done = self.saved = 0
        self.launched: int | None = None  # None with no VM
        self.zone: int | None = None  # None unless the VM is spot
        self.revoked: int | None = None  # the zone that took the VM away in this tick
        self._vms: list[Stint] = []

    def capacity(self) -> list[bool]:
        at = self._scenario.start + self.tick
        return [zone[at] for zone in self._scenario.zones]

    def history(self, ticks: int) -> list[Sequence[bool]]:
        """Each zone's last `ticks` before this one, or as many as there are."""
        at = self._scenario.start + self.tick
        return [zone[max(0, at - ticks) : at] for zone in self._scenario.zones]

    def launch(self, zone: int | None) -> bool:
        """Leave the current VM for a new one, unless `zone` has no capacity."""
        if zone is not None and not self.capacity()[zone]:
            return False
        self.release()
        self.launched, self.zone = self.tick, zone
        return True

    def release(self) -> None:
        """Save the work and end the VM."""
        self.saved = self.done
        self._end_vm()

    def _end_vm(self) -> None:
        if self.launched is not None and self.launched < self.tick:
            self._vms.append(Stint(self.zone, self.launched, self.tick))
        self.launched = self.zone = None
        self.done = self.saved

    def run(self, policy: Policy) -> Outcome:
        scenario = self._scenario
        while self.done < scenario.work:
            if self.tick >= scenario.deadline:
                raise RuntimeError(
                    f"the policy missed the deadline, {scenario.work - self.done} ticks short"
                )
            self.revoked = None
            if self.zone is not None and not scenario.zones[self.zone][scenario.start + self.tick]:
                self.revoked = self.zone
                self._end_vm()
            policy(self)
            if self.launched is not None and self.tick >= self.launched + scenario.changeover:
                self.done += 1
                if self.done - self.saved >= scenario.checkpoint_every:
                    self.saved = self.done
            self.tick += 1
        self._end_vm()
        ticks = [(vm.end - vm.start, vm.zone is None) for vm in self._vms]
        cost = sum(n * (scenario.price_ratio if sure else 1) for n, sure in ticks)
        return Outcome(self.tick, cost / TICKS_PER_HOUR, self._vms)


Policy = Callable[[World], None]


def simulate(scenario: Scenario, policy: Policy) -> Outcome:
    """`policy` is called once in each tick, and serves one run."""
    needed = scenario.changeover + scenario.work
    if needed > scenario.deadline:
        raise DeadlineImpossible(
            f"the job needs {needed / TICKS_PER_HOUR:g} h even on-demand, with one changeover; "
            f"the deadline is {scenario.deadline / TICKS_PER_HOUR:g} h. Give it more time."
        )
    return World(scenario).run(policy)
