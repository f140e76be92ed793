from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from airflow_cloudsched.core.budget import Budget
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.ledger import budgets, charges
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import ChargeRow, PoolRow, VMRow
from tests.ledger.spending import in_processes, new_vm, open_pool, spend

MIDNIGHT = datetime(2027, 2, 1, tzinfo=UTC).timestamp()


def dollars(session):
    rows = session.scalars(select(ChargeRow).order_by(ChargeRow.starts))
    return [(row.state, row.amount / DOLLAR) for row in rows]


def test_a_lease_is_split_at_a_periods_end_and_each_part_must_fit(ledger_url):
    pool_id = open_pool(ledger_url, budget=Budget("grant", 300, per="month"))
    with Ledger(ledger_url).write() as session:
        vm = new_vm(session, pool_id, "vm", MIDNIGHT - 200)
        vm.number, vm.launched_at = 1, MIDNIGHT - 190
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


def worst_seen(url, pool_id, seed):
    """Look at both limits after each commit."""
    days, pools, answers, total = [0], [0], [], select(func.sum(ChargeRow.amount))
    habits = {"around": MIDNIGHT, "turns": 50, "renewing": 0.5, "longest_s": 900}
    for session, paid in spend(url, pool_id, seed, **habits):
        days += session.scalars(total.group_by(ChargeRow.starts >= MIDNIGHT))
        pools += session.scalars(total.group_by(ChargeRow.pool_id))
        answers.append(paid)
    return max(days), max(pools), answers.count(True), answers.count(False)


@pytest.mark.parametrize("seed", range(2))
def test_many_processes_never_get_spent_plus_reserved_above_a_limit(ledger_url, seed):
    limits = {"max_cost": 3000, "budget": Budget("shared", 4000, per="day")}
    pools = [open_pool(ledger_url, f"run-{n}", **limits) for n in range(3)]
    spenders = [(ledger_url, pools[n % 3], 10 * seed + n) for n in range(6)]
    days, by_pool, granted, refused = zip(*in_processes(worst_seen, spenders), strict=True)
    assert 3500 * DOLLAR < max(days) <= 4000 * DOLLAR
    assert max(by_pool) <= 3000 * DOLLAR
    assert min(sum(granted), sum(refused)) > 15
