"""The fake site with a market, a bill, guests that have their own clocks, and bad weather."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from airflow_cloudsched.clouds.base import NoCapacity, Refused
from airflow_cloudsched.core.offers import spot_ceiling
from tests.faults.bill import Bill
from tests.faults.scenario import ON_DEMAND, SKEW_S
from tests.support.fake_site import FakeSite
from tests.support.fake_volumes import PER_HOUR, FakeVolumes

TICK_S = 5
USUAL = ON_DEMAND.per_hour // 2


class World(FakeSite):
    def __init__(self, scenario, dice):
        super().__init__()
        self.now, self.dice, self.volumes = scenario.start, dice, _LateVolumes(self)
        self.meter, self.struck = Bill(scenario.budget), Counter()
        self.faults = scenario.faults  # none, once the storm is over
        self.prices = {"a": USUAL, "b": USUAL}  # of spot, by zone
        self.history = []  # (time, zone, price)
        self.until = {}  # when each spell of bad weather ends
        self.due = []  # (time, what happens then)
        self.paid_until = {}  # by the ledger, for telling an overrun
        self.on_start = lambda attempt, job: None
        self.on_result = lambda machine: None
        self.shown_at, self.skews, self.unwritten = {}, {}, {}
        self.ending, self.ever_hung, self.out_of_disk = set(), set(), set()

    def strikes(self, fault, chance):
        return fault in self.faults and self.dice.random() < chance

    def lasts(self, spell):
        return self.now < self.until.get(spell, 0)

    def after(self, seconds, happen):
        self.due.append((self.now + seconds, happen))

    def skew(self):
        if not self.strikes("clock skew", 0.8):
            return 0
        self.struck["clock skew"] += 1
        return self.dice.choice([-SKEW_S, -SKEW_S / 2, SKEW_S / 2, SKEW_S])

    def advance(self, seconds):
        end = self.now + math.ceil(seconds / TICK_S) * TICK_S
        while self.now < end:
            if not (self.alive() or self.due or self.volumes.existing()):
                self.now = end
                return
            self._tick()

    def _tick(self):
        for volume in self.volumes.existing():
            self._charge(volume.pool, volume.key, PER_HOUR, may_overrun=True)
        for machine in self.alive():
            key, offer = machine.request.key, machine.request.offer
            per_hour = self.prices[offer.zone] if offer.spot else offer.per_hour
            self._charge(machine.request.pool, key, per_hour, may_overrun=key in self.ever_hung)
        self.now += TICK_S
        for machine in self.alive():
            if not machine.hung and self.now >= machine.launched + ON_DEMAND.boot_s:
                self._run_guest(machine)
        due = [happen for at, happen in self.due if at <= self.now]
        self.due = [(at, happen) for at, happen in self.due if at > self.now]
        for happen in due:
            with suppress(Refused):
                happen()

    def _charge(self, pool, key, per_hour, *, may_overrun):
        excused = may_overrun and self.now + TICK_S > self.paid_until.get(key, 0)
        self.meter.add(pool, key, self.now, per_hour * TICK_S // 3600, excused=excused)

    def stop(self, machine):
        """One that lived less than the minimum is billed as if it had gone on."""
        if machine.ended is not None:
            return
        request, machine.ended = machine.request, self.now
        per_tick = self._mean_price(machine) * TICK_S // 3600
        for at in range(int(self.now), int(machine.launched + request.offer.minimum_s), TICK_S):
            self.meter.add(request.pool, request.key, at, per_tick)
        if self.strikes("late visibility", 0.3):
            self.shown_at[request.key, "ended"] = self.now + self.dice.choice([20, 60])

    def _mean_price(self, machine):
        offer, lived = machine.request.offer, int(self.now - machine.launched)
        if not lived:
            return self.prices[offer.zone] if offer.spot else offer.per_hour
        return self.meter.by_key[machine.request.key] * 3600 // lived

    # The guests

    def _run_guest(self, machine):
        """While the store is full, a guest's heartbeats are lost, and its results wait."""
        key, heartbeat = machine.request.key, machine.heartbeat
        now, results = self.now, self.results
        self.results = self.unwritten.setdefault(key, {})
        self.now += self.skews[key]
        try:
            self._run_agent(machine)
        finally:
            self.now, self.results = now, results
        if self.lasts("full store"):
            machine.heartbeat = heartbeat
        else:
            results.update(self.unwritten.pop(key))
        if machine.ended is not None:  # by its own clock
            machine.ended = None
            self.stop(machine)

    def _obey(self, machine, order):
        super()._obey(machine, order)
        if order["kind"] == "run":
            self.on_start(order["attempt"], machine.running[order["attempt"]][1])

    def _save(self, machine, attempt):
        if not self.lasts("full store"):
            super()._save(machine, attempt)

    def _end_attempt(self, machine, attempt, outcome):
        if outcome != "ok" or not self.strikes("full disk", 0.03):
            super()._end_attempt(machine, attempt, outcome)
            self.on_result(machine)
            return
        super()._end_attempt(machine, attempt, "failed")
        self.results[attempt] = replace(self.results[attempt], lacked="disk")
        self.out_of_disk.add(attempt.rpartition("-")[0])
        self.struck["full disk"] += 1

    # The cloud

    def offers(self, disk=0):
        return [ON_DEMAND] + [
            replace(
                ON_DEMAND,
                market="spot",
                zone=zone,
                per_hour=spot_ceiling(price, ON_DEMAND.per_hour),
                usual_per_hour=price,
            )
            for zone, price in self.prices.items()
        ]

    def spot_price(self, offer, start, end):
        """Like a real cloud's, this follows from the history of the zone's price."""
        ticks = range(int(start), int(max(end, start + TICK_S)), TICK_S)
        return -(-sum(self._price_at(offer.zone, at) for at in ticks) // len(ticks))

    def _price_at(self, zone, at):
        changes = (
            price for since, where, price in self.history[::-1] if where == zone and since <= at
        )
        return next(changes, USUAL)

    def launch(self, request):
        key, offer = request.key, request.offer
        if key in self.machines:
            return
        if offer.spot and (self.lasts(offer.zone) or self.prices[offer.zone] > offer.max_price):
            self.refused.add(key)
        if key in self.refused:
            raise NoCapacity("none at that price")
        super().launch(request)
        self.skews[key] = self.skew()
        self.hide(key)

    def hide(self, key):
        if self.strikes("late visibility", 0.5):
            self.shown_at[key] = self.now + self.dice.choice([30, 60, 100])

    def is_hidden(self, what):
        return self.now < self.shown_at.get(what, 0)

    def live(self, installation):
        found = (self.find(installation, key) for key in self.machines)
        return [vm for vm in found if vm and vm.ended is None]

    def find(self, installation, key):
        found = super().find(installation, key)
        if self.is_hidden(key) or self.is_hidden((key, "ended")):
            self.struck["late visibility"] += 1
            return None if self.is_hidden(key) else replace(found, ended=None, revoked=None)
        return found

    def end(self, installation, key):
        if self.find(installation, key) is None or key in self.ending:
            return
        self.ending.add(key)
        if self.strikes("late reply", 0.3):
            self.after(self.dice.choice([10, 60]), lambda: self.stop(self.machines[key]))
        else:
            self.stop(self.machines[key])


class _LateVolumes(FakeVolumes):
    def existing(self):
        return super().live(None)

    def create(self, request):
        if request.key not in self.made:
            self.site.hide(request.key)
        super().create(request)

    def live(self, installation):
        return [volume for volume in self.existing() if self.find(installation, volume.key)]

    def find(self, installation, key):
        return None if self.site.is_hidden(key) else super().find(installation, key)
