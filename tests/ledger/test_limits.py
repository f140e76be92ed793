from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from airflow_cloudsched.core.budget import Budget
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.ledger import charges, limits
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.standings import standings
from airflow_cloudsched.ledger.tables import ChargeRow
from tests.ledger.spending import in_processes, new_vm, open_pool, spend

# The end of a day of 25 hours in Vienna.
MIDNIGHT = datetime(2027, 10, 31, 23, tzinfo=UTC).timestamp()


def spent(session, now):
    return {each.name: round(each.spent / DOLLAR, 3) for each in standings(session, now)}


def test_a_stored_charge_is_divided_by_a_time_zone_that_is_set_later(ledger_url):
    pool_id = open_pool(ledger_url, budget=Budget("grant", 900, per="day"))
    with Ledger(ledger_url).write() as session:
        old = new_vm(session, pool_id, "old", MIDNIGHT - 200)
        old.number, old.launched_at = 1, MIDNIGHT - 190
        assert charges.reserve(session, old, MIDNIGHT + 400, 0)
        charges.settle(session, old, MIDNIGHT - 200, MIDNIGHT + 300)
        # Each VM also counts 15 s past midnight against the day that ends there.
        local = Budget("grant", 430, per="day", timezone="Europe/Vienna")
        limits.declare(session, local, "dag", pretend=False)
        assert spent(session, MIDNIGHT - 24.5 * 3600) == {"grant": 215}
        assert spent(session, MIDNIGHT + 9000) == {"grant": 300}
        vm = new_vm(session, pool_id, "new", MIDNIGHT - 200)
        vm.number, vm.launched_at = 2, MIDNIGHT - 190
        assert not charges.reserve(session, vm, MIDNIGHT + 131, 0)
        assert charges.reserve(session, vm, MIDNIGHT + 130, 0)
        [today] = standings(session, MIDNIGHT - 50)
        assert (today.spent / DOLLAR, today.reserved / DOLLAR) == pytest.approx((365, 65))
        assert not charges.reserve(session, new_vm(session, pool_id, "x", MIDNIGHT - 99), 0, 0)


def test_a_share_cannot_leave_its_parent_with_the_money_that_it_spent(sqlite_url):
    team = Budget("team", 900, parent=Budget("old", 300))
    pool_id = open_pool(sqlite_url, budget=team)
    with Ledger(sqlite_url).write() as session:
        vm = new_vm(session, pool_id, "vm", MIDNIGHT)
        assert charges.reserve(session, vm, MIDNIGHT + 300, 0)
        limits.declare(session, Budget("team", 900), "other", pretend=False)
        assert not charges.reserve(session, vm, MIDNIGHT + 301, 0)
        assert spent(session, MIDNIGHT + 300) == {"old": 300, "team": 300}
        with pytest.raises(BadInput, match="share of 'old', so it cannot move to 'new'"):
            limits.declare(session, Budget("team", 9, parent=Budget("new", 9)), "x", pretend=False)
        with pytest.raises(BadInput, match="which is a share of it"):
            limits.declare(session, Budget("old", 9, parent=Budget("team", 9)), "x", pretend=False)


def worst_seen(url, pool_id, seed):
    """After each commit, add up the charges by their times."""
    worst, habits = [0, 0, 0], {"around": MIDNIGHT, "turns": 25, "renewing": 0.7, "longest_s": 500}
    for session, _ in spend(url, pool_id, seed, **habits):
        rows = list(session.scalars(select(ChargeRow)))
        before = sum(max(0, min(row.ends, MIDNIGHT) - row.starts) for row in rows)
        after = sum(max(0, row.ends - max(row.starts, MIDNIGHT)) for row in rows)
        live = {row.vm_id for row in rows if row.state == "reserved"}
        worst = list(map(max, worst, (before, after, len(live))))
    return worst


def test_concurrent_shares_never_pass_their_parents_limits_in_its_time_zone(postgres_url):
    grant = Budget("grant", 1500, per="day", timezone="Europe/Vienna", max_vms=5)
    shares = [Budget(f"team-{n}", 10_000, parent=grant) for n in range(6)]
    pools = [open_pool(postgres_url, share.name, budget=share) for share in shares]
    spenders = [(postgres_url, pool_id, n) for n, pool_id in enumerate(pools)]
    before, after, live = map(max, zip(*in_processes(worst_seen, spenders), strict=True))
    assert 1200 < max(before, after) <= 1500.001
    assert live == 5
