"""At a dollar a second, with $300 a day."""

from datetime import UTC, datetime

import pytest

from airflow_cloudsched.core.budget import DAY_S, Budget
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.ledger import budgets, charges
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import PoolRow
from tests.ledger.spending import new_vm, open_pool

MIDNIGHT = datetime(2027, 2, 1, tzinfo=UTC).timestamp()


class Books:
    def __init__(self, session, pool_id):
        self.session, self.pool_id, self.count = session, pool_id, 0

    def lease(self, start, end):
        """In seconds from midnight. None if it is refused."""
        self.count += 1
        vm = new_vm(self.session, self.pool_id, f"vm{self.count}", MIDNIGHT + start)
        return vm if charges.reserve(self.session, vm, MIDNIGHT + end, 0) else None

    def confirm(self, vm, at):
        vm.number, vm.launched_at = self.count, MIDNIGHT + at

    def balance(self, at):
        pool = self.session.get_one(PoolRow, self.pool_id)
        return budgets.balances(self.session, pool, MIDNIGHT + at)[0]


@pytest.fixture
def books(ledger_url):
    pool_id = open_pool(ledger_url, budget=Budget("daily", 300, per="day"))
    with Ledger(ledger_url).write() as session:
        yield Books(session, pool_id)


def test_a_periods_first_seconds_must_also_fit_the_last_in_case_the_clock_is_fast(books):
    assert books.lease(-5000, -4705)
    assert not books.lease(9, 200)
    assert books.lease(10, 200)
    assert not books.lease(14, 100)
    assert books.lease(15, 100)


def test_the_free_money_is_what_a_lease_across_the_edge_leaves(books):
    books.confirm(books.lease(-100, 200), -100)
    before = books.balance(-60)
    assert (before.spent / DOLLAR, before.free / DOLLAR) == pytest.approx((40, 185), abs=1e-4)
    assert books.balance(0).free == 100 * DOLLAR


@pytest.mark.parametrize(
    ("lease", "launched", "kept"),
    [
        ((-400, -200), None, True),
        ((-400, -200), -399, False),
        ((-400, -200), -20, True),  # long after its lease
        ((-400, -200), -190, False),  # late, but gone before midnight
        ((-200, -10), -30, True),  # its billing minimum runs past the lease
        ((-100, 100), -99, False),
        ((-1400, -1200), None, False),
    ],
)
def test_a_period_keeps_a_boots_price_for_a_launch_that_may_be_billed_in_it(
    books, lease, launched, kept
):
    vm = books.lease(*lease)
    if launched is not None:
        books.confirm(vm, launched)
    boot = vm.offer.bill(vm.offer.boot_s + vm.offer.stop_s)
    left = 300 * DOLLAR - max(0, lease[1]) * DOLLAR - boot * kept
    assert books.balance(5000).left == left
    assert not books.lease(5000, 5001 + left / DOLLAR)
    assert books.lease(5000, 5000 + left / DOLLAR)
    assert books.balance(DAY_S + 5000).left == 300 * DOLLAR


def test_it_is_kept_for_a_vm_that_was_never_seen_but_not_for_one_that_was_refused(books):
    unseen, refused = books.lease(-400, -300), books.lease(-400, -300)
    both = books.balance(100).for_late_launches
    charges.settle(books.session, unseen, unseen.requested_at, unseen.paid_until)
    charges.refund(books.session, refused, MIDNIGHT - 390)
    assert books.balance(100).for_late_launches == both / 2 > 0
    assert books.balance(100).spent == 0


def test_no_launch_is_paid_for_whose_late_arrival_the_next_period_could_not_bear(books):
    assert books.lease(100, 350)
    assert not books.lease(-400, -300)
    assert books.lease(-1400, -1300)
