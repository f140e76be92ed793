"""Crash the controller, or put it to sleep, between any two of its side effects."""

import itertools
import random
import shutil
from collections import Counter

import pytest

from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import ChargeRow
from tests.support.fake_run import FakeRun, job

SMALLEST = [job("a", 50, copies=2)]
WIDE_NARROW_WIDE = [job("a", 60, copies=3), job("b", 150, "a"), job("c", 60, "b", copies=3)]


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


@pytest.mark.parametrize("fate", ["crash", 120])
def test_one_fault_at_any_gap_gives_no_second_vm_no_overspend_and_leaves_none(tmp_path, fate):
    Ledger(f"sqlite:///{tmp_path}/empty.db")
    for gap in itertools.count():
        url = f"sqlite:///{shutil.copy(tmp_path / 'empty.db', tmp_path / f'{gap}.db')}"
        run = FakeRun(url, SMALLEST, max_cost=2000, max_vms=2, step_s=30).open()
        saboteur = Saboteur(run, {gap: fate}.get)
        saboteur.finish()
        assert set(run.states.values()) == {"done"}, gap
        assert len(run.site.machines) <= 2, gap
        assert len(run.site.starts) == 2, gap
        assert run.report()["cost_usd"] * DOLLAR == run.site.bill(), gap
        if saboteur.gaps <= gap:
            break
    assert gap > 25


@pytest.mark.parametrize("seed", range(5))
def test_many_faults_on_a_tight_budget_never_overspend_or_leave_a_vm(ledger_url, seed):
    dice = random.Random(seed)
    max_cost = dice.choice([900, 1200, 5000])
    run = FakeRun(ledger_url, WIDE_NARROW_WIDE, max_cost=max_cost, max_vms=3, step_s=30).open()
    fates = [None] * 30 + ["crash"] * 3 + [30, 510]
    Saboteur(run, lambda _: dice.choice(fates)).finish()
    assert all(error.startswith("BudgetExhausted") for error in run.errors.values())
    assert max_cost < 5000 or not run.errors
