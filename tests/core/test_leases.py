from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_cloudsched.core.leases import Leases
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.pool_state import VM, PoolRules, PoolState
from airflow_cloudsched.core.workflow import Workflow

NOW = 1_800_000_000.25
OFFER = Offer("small", 1, 0, 97_000_003, boot_s=90, stop_s=5)
RULES = PoolRules((OFFER,), max_vms=8, reaction_s=3)


def leases(free, *paid_ahead):
    vms = [VM(f"vm-{n}", OFFER, NOW - 500.1, True, NOW + s) for n, s in enumerate(paid_ahead)]
    return Leases(PoolState(NOW, Workflow([]), {}, {}, (), vms, free, free), RULES, vms, 0), vms


def test_a_lease_is_renewed_once_a_quarter_of_it_has_passed():
    found, _ = leases(100 * DOLLAR, 900, 910)
    assert found.renewals == {"vm-0": NOW + 1200}
    assert found.wake_at() == NOW + 10


def test_leases_shorten_as_money_falls_and_are_shared_evenly():
    found, _ = leases(OFFER.price(400), 10, 30)
    assert NOW + 30 < found.renewals["vm-0"] == found.renewals["vm-1"] < NOW + 200


def test_renewals_come_before_launches():
    found, _ = leases(OFFER.price(100), 6)
    found.launch([(OFFER, "for a job")])
    assert found.renewals
    assert not found.launches


def test_a_lease_that_has_lapsed_is_not_renewed():
    assert not leases(DOLLAR, 4)[0].renewals


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-10, DOLLAR // 20), st.lists(st.floats(5, 1200), max_size=5), st.integers(0, 3))
def test_leases_never_take_more_than_the_free_money(free, paid_ahead, launches):
    found, vms = leases(free, *paid_ahead)
    found.launch([(OFFER, "for a job")] * launches)
    taken = sum(OFFER.bill(launch.paid_until - NOW) for launch in found.launches)
    for vm in vms:
        until = found.renewals.get(vm.id, vm.paid_until)
        assert until >= vm.paid_until
        taken += OFFER.bill(until - vm.launched) - OFFER.bill(vm.paid_until - vm.launched)
    assert taken <= max(0, free)
    assert all(launch.paid_until - OFFER.stop_s > NOW + OFFER.boot_s for launch in found.launches)
