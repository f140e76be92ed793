"""Crash a stepper, or put it to sleep, and check what must hold all the same."""

from collections import Counter

from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.ledger.tables import ChargeRow


class Crash(BaseException):
    pass


class Saboteur:
    """Runs each step, and asks `fate` at every gap: None, "crash", or seconds to sleep."""

    def __init__(self, run, fate):
        self.run, self.fate = run, fate
        self.in_step = self.dead = False
        self.gaps = 0
        run.site.before_effect = self.gap

    def __call__(self):
        self.in_step = True
        try:
            self.run.step()
        except Crash:
            pass
        finally:
            self.in_step = self.dead = False
        self.check()

    def gap(self):
        if self.dead:  # a dead process runs no `finally`
            raise Crash
        if not self.in_step:
            return
        fate, self.gaps = self.fate(self.gaps), self.gaps + 1
        if fate == "crash":
            self.dead = True
            raise Crash
        if fate:  # others go on stepping, and then this stepper wakes with its old view
            self.in_step = False
            self.run.run_for(fate)
            self.in_step = True

    def check(self):
        run = self.run
        assert sum(charge.amount for charge in run.rows(ChargeRow)) <= run.request.max_cost
        assert run.site.bill() <= run.request.max_cost
        assert set(run.site.machines) <= {vm.id for vm in run.rows()}
        assert len(run.site.alive()) <= run.request.spec.max_vms
        running = Counter(a.rpartition("-")[0] for m in run.site.alive() for a in m.running)
        assert max(running.values(), default=1) == 1

    def finish(self):
        self.run.finish(self)
        self.fate = lambda _: None
        self.run.run_until(lambda: not self.run.vms_left(), self)
        assert not self.run.site.alive()
        assert self.run.report()["cost_usd"] * DOLLAR >= self.run.site.bill()
        assert self.run.report()["overrun_usd"] == 0
