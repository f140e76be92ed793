"""Put the live spot policy in the simulator: show it sightings, and carry out its moves."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.spot_policy import next_move
from airflow_cloudsched.core.spot_state import Current, Move, Sighting, SpotJob, SpotState, Stay
from airflow_cloudsched.formats.spot_trace import TICK_S
from airflow_cloudsched.simulation.spot import Scenario, World

_TYPE = "vm"
_HISTORY_TICKS = 20_000
_PLENTY = 10**15 * DOLLAR


class Adaptive:
    """With `blind`, it learns of capacity as it does live: from its launches and revocations."""

    def __init__(self, scenario: Scenario, *, blind: bool = False) -> None:
        def offer(price: float, zone: int | None) -> Offer:
            per_hour, boot_s = max(1, round(price * DOLLAR)), scenario.changeover * TICK_S
            if zone is None:
                return Offer(_TYPE, 1, 0, per_hour, boot_s, minimum_s=0)
            return Offer(_TYPE, 1, 0, per_hour, boot_s, minimum_s=0, zone=str(zone), market="spot")

        zones = range(len(scenario.zones))
        self._start, self._work, self._blind = scenario.start, scenario.work, blind
        self._offers = {None: offer(scenario.price_ratio, None)} | {z: offer(1, z) for z in zones}
        self._job = SpotJob(
            offers=tuple(self._offers.values()),
            runtimes={_TYPE: scenario.work * TICK_S},
            changeover_s=scenario.changeover * TICK_S,
            deadline=self._seconds(scenario.deadline),
            at_risk_s=scenario.checkpoint_every * TICK_S,
        )
        self._seen: list[list[Sighting]] = [[] for _ in zones]
        self._sightings = {(_TYPE, str(zone)): self._seen[zone] for zone in zones}
        self._capacity: list[bool] = []
        self._wake_at = 0.0

    def __call__(self, world: World) -> None:
        now = self._seconds(world.tick)
        if not self._blind and not world.tick:
            self._recall(world.history(_HISTORY_TICKS))
        changed = self._feel(world, now) if self._blind else self._look(world, now)
        if not changed and now + TICK_S <= self._wake_at:
            return
        while isinstance(move := next_move(self._job, self._state(world, now)), Move):
            zone = int(move.offer.zone) if move.offer.spot else None
            launched = world.launch(zone)
            if zone is not None:
                self._note(zone, now, launched)
            if launched:
                break
        self._wake_at = move.wake_at if isinstance(move, Stay) else now

    def _recall(self, history: Sequence[Sequence[bool]]) -> None:
        for zone, ticks in enumerate(history):
            tick = -len(ticks)
            for available, run in groupby(ticks):
                length = len(list(run))
                self._note(zone, self._seconds(tick), available)
                self._note(zone, self._seconds(tick + length - 1), available)
                tick += length

    def _look(self, world: World, now: float) -> bool:
        """Note every zone, and say whether there is news that could matter."""
        before, self._capacity = self._capacity, world.capacity()
        for zone, available in enumerate(self._capacity):
            self._note(zone, now, available)
        return world.zone is None and before != self._capacity

    def _feel(self, world: World, now: float) -> bool:
        if world.zone is not None:
            self._note(world.zone, now, True)
        if world.revoked is not None:
            self._note(world.revoked, now, False)
        return world.revoked is not None

    def _note(self, zone: int, at: float, available: bool) -> None:
        """Keep the first and the last of each run of sightings that agree."""
        seen = self._seen[zone]
        if len(seen) > 1 and seen[-1].available == seen[-2].available == available:
            seen.pop()
        seen.append(Sighting(at, available))

    def _state(self, world: World, now: float) -> SpotState:
        current = None
        if world.launched is not None:
            launched = self._seconds(world.launched)
            works_from = launched + self._job.changeover_s
            current = Current(
                self._offers[world.zone], launched, works_from, world.done / self._work
            )
        return SpotState(now, world.saved / self._work, current, self._sightings, _PLENTY)

    def _seconds(self, tick: int) -> float:
        return float((self._start + tick) * TICK_S)
