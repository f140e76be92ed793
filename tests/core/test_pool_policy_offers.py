"""A spot pool's offers come and go while its VMs live."""

from dataclasses import replace

import pytest

from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Needs, Offer
from airflow_cloudsched.core.pool_policy import decide
from airflow_cloudsched.core.pool_state import VM, PoolRules, PoolState
from airflow_cloudsched.core.workflow import Task, Workflow
from airflow_cloudsched.simulation.pool import Planned, simulate

SURE = Offer("small", 1, 4, 3 * DOLLAR, boot_s=90, stop_s=20)
EAST = replace(SURE, per_hour=DOLLAR, zone="east", market="spot")
WEST = replace(EAST, per_hour=DOLLAR * 8 // 10, zone="west")
RULES = PoolRules((EAST, SURE), max_vms=4, reaction_s=3)
PLENTY = 1000 * DOLLAR


def jobs(count, seconds=1800):
    return Workflow([Task(f"j{n}", (), seconds, Needs(), "j") for n in range(count)])


def run(offers_at, workflow, budget=PLENTY, rules=RULES):
    planned = Planned()

    def policy(state, rules):
        return planned(state, replace(rules, offers=offers_at(state.now)))

    return simulate(workflow, rules, budget, policy)


@pytest.mark.parametrize("handover_s", [0, 5])
@pytest.mark.parametrize("change_at", [30, 1000])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ((EAST, SURE), (SURE,)),
        ((EAST, SURE), (WEST, SURE)),
        ((EAST,), (WEST,)),
        ((SURE,), (EAST, WEST, SURE)),
        ((EAST, SURE), ()),
    ],
)
def test_vms_are_kept_used_and_renewed_when_the_offers_change(first, later, change_at, handover_s):
    rules = replace(RULES, handover_s=handover_s)
    outcome = run(lambda now: first if now < change_at else later, jobs(12), rules=rules)
    assert outcome.finished
    assert [vm.offer for vm in outcome.vms] == [first[0]] * 4
    assert outcome.makespan < 90 + 3 * 1800 + 20


def test_offers_that_come_and_go_cause_no_new_vms():
    turns = [(SURE,), (EAST, SURE), (WEST, SURE), (EAST, WEST)]
    outcome = run(lambda now: turns[int(now // 170) % 4], jobs(24, 900))
    assert outcome.finished
    assert len(outcome.vms) == 4


def test_spot_vms_finish_on_money_that_the_offers_left_could_not():
    outcome = run(lambda now: (EAST,) if now < 1000 else (SURE,), jobs(12), 7 * DOLLAR)
    assert outcome.finished
    assert {vm.offer for vm in outcome.vms} == {EAST}


def moment(workflow, vms):
    return PoolState(1000, workflow, {}, {}, list(workflow.jobs), vms, PLENTY, PLENTY)


def test_a_vm_that_is_no_longer_offered_counts_towards_the_pool():
    vms = [VM(f"vm-{n}", EAST, 0, True, 1100) for n in range(3)]
    decision, plan = decide(moment(jobs(8), vms), replace(RULES, offers=(SURE,)), None)
    assert set(decision.assignments.values()) == set(decision.renewals) == {vm.id for vm in vms}
    assert [launch.offer for launch in decision.launches] == [SURE]
    assert plan.peak_vms == 4


def test_a_large_vm_still_gives_way_to_a_smaller_spot_one():
    large = VM("vm-1", Offer("large", 16, 64, 40 * DOLLAR, boot_s=90), 0, True, 2000)
    decision, _ = decide(moment(jobs(1, 7200), [large]), RULES, None)
    assert [release.vm for release in decision.releases] == ["vm-1"]
    assert [launch.offer for launch in decision.launches] == [EAST]


@pytest.mark.parametrize("min_vms", [0, 2])
def test_a_pool_with_no_offer_waits_and_is_not_out_of_money(min_vms):
    decision, _ = decide(moment(jobs(8), []), replace(RULES, offers=(), min_vms=min_vms), None)
    assert not decision.launches
    assert not decision.out_of_money
    assert 1000 < decision.wake_at < 1100
