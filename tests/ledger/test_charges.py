import multiprocessing
import random
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from airflow_cloudsched.core.budget import Budget
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.ledger import budgets, charges
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import ChargeRow, PoolRow, VMRow
from tests.support.fake_run import FakeRun, job
from tests.support.fake_site import SMALL

MIDNIGHT = datetime(2027, 2, 1, tzinfo=UTC).timestamp()


def open_pool(url, run_id="run", **limits):
    run = FakeRun(url, [job("a", 1)], run_id=run_id, **limits).open()
    run.controller.ledger.close()
    return run.pool_id


def new_vm(session, pool_id, key, at):
    pool = session.get_one(PoolRow, pool_id)
    return VMRow(
        id=key,
        pool_id=pool_id,
        serial=0,
        site_id=pool.site_id,
        budget_id=pool.budget_id,
        offer=SMALL,
        state="intended",
        requested_at=at,
        paid_until=at + 1,
    )


def dollars(session):
    rows = session.scalars(select(ChargeRow).order_by(ChargeRow.starts))
    return [(row.state, row.amount / DOLLAR) for row in rows]


def test_a_lease_is_split_at_a_periods_end_and_each_part_must_fit(ledger_url):
    pool_id = open_pool(ledger_url, budget=Budget("grant", 300, per="month"))
    with Ledger(ledger_url).write() as session:
        vm = new_vm(session, pool_id, "vm", MIDNIGHT - 200)
        assert charges.reserve(session, vm, MIDNIGHT + 300, 0)
        assert not charges.reserve(session, vm, MIDNIGHT + 301, 0)
        assert charges.reserve(session, vm, MIDNIGHT, 0)
        assert vm.paid_until == MIDNIGHT + 300
        assert dollars(session) == [("reserved", 200), ("reserved", 300)]
        pool = session.get_one(PoolRow, pool_id)
        month = budgets.balances(session, pool, MIDNIGHT + 100)[0]
        assert (month.spent / DOLLAR, month.reserved / DOLLAR) == pytest.approx((100, 200))
        charges.settle(session, vm, MIDNIGHT - 190, MIDNIGHT + 50)
        assert dollars(session) == [("settled", 190), ("settled", 50)]


def test_a_reservation_takes_from_every_limit_or_from_none(ledger_url):
    pool_id = open_pool(ledger_url, max_cost=100, budget=Budget("grant", 1000))
    with Ledger(ledger_url).write() as session:
        assert not charges.reserve(session, new_vm(session, pool_id, "vm", 1e9), 1e9 + 101, 0)
        assert dollars(session) == []
        assert session.get(VMRow, "vm") is None


def test_a_billing_minimum_is_reserved_and_stays_in_the_day_that_reserved_it(sqlite_url):
    pool_id = open_pool(sqlite_url)
    with Ledger(sqlite_url).write() as session:
        vm = new_vm(session, pool_id, "vm", MIDNIGHT - 60)
        assert charges.reserve(session, vm, MIDNIGHT - 10, 0)
        assert dollars(session) == [("reserved", 60)]
        assert charges.settle(session, vm, MIDNIGHT - 40, MIDNIGHT - 30) == 0
        assert dollars(session) == [("settled", 60)]
        assert (vm.launched_at, vm.ended_at) == (MIDNIGHT - 40, MIDNIGHT - 30)


def spend(url, pool_id, seed, barrier, verdicts):
    """Launch, renew and settle at random, and look at both limits after each commit."""
    dice, ledger, mine = random.Random(seed), Ledger(url), []
    worst_day = worst_pool = granted = refused = 0
    barrier.wait()
    for turn in range(50):
        with ledger.write() as session:
            if mine and dice.random() < 0.3:
                vm = session.get_one(VMRow, mine.pop())
                life = dice.uniform(0, 0.2) * (vm.paid_until - vm.requested_at)
                charges.settle(session, vm, vm.requested_at, vm.requested_at + life)
            else:
                if mine and dice.random() < 0.5:
                    vm = session.get_one(VMRow, dice.choice(mine))
                else:
                    vm = new_vm(session, pool_id, f"{seed}-{turn}", MIDNIGHT - dice.uniform(0, 300))
                paid = charges.reserve(session, vm, vm.paid_until + dice.uniform(1, 900), 0)
                granted, refused = granted + paid, refused + (not paid)
                if paid and vm.id not in mine:
                    mine.append(vm.id)
        with ledger.read() as session:
            total = select(func.sum(ChargeRow.amount))
            worst_day = max(
                worst_day, *session.scalars(total.group_by(ChargeRow.starts >= MIDNIGHT)), 0
            )
            worst_pool = max(worst_pool, *session.scalars(total.group_by(ChargeRow.pool_id)), 0)
    verdicts.put((worst_day, worst_pool, granted, refused))


@pytest.mark.parametrize("seed", range(2))
def test_many_processes_never_get_spent_plus_reserved_above_a_limit(ledger_url, seed):
    limits = {"max_cost": 3000, "budget": Budget("shared", 4000, per="day")}
    pools = [open_pool(ledger_url, f"run-{n}", **limits) for n in range(3)]
    context = multiprocessing.get_context("fork")
    barrier, verdicts = context.Barrier(6), context.Queue()
    workers = [
        context.Process(
            target=spend, args=(ledger_url, pools[n % 3], 10 * seed + n, barrier, verdicts)
        )
        for n in range(6)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 6
    days, by_pool, granted, refused = zip(*(verdicts.get() for _ in workers), strict=True)
    assert 3500 * DOLLAR < max(days) <= 4000 * DOLLAR
    assert max(by_pool) <= 3000 * DOLLAR
    assert min(sum(granted), sum(refused)) > 15
