import random
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest

from airflow_cloudsched.simulation.spot import Scenario, Stint, simulate
from airflow_cloudsched.simulation.spot_adaptive import Adaptive
from airflow_cloudsched.simulation.spot_baselines import greedy, on_demand, uniform_progress
from airflow_cloudsched.simulation.spot_optimum import optimum

POLICIES = [
    Adaptive,
    partial(Adaptive, blind=True),
    greedy,
    uniform_progress,
    partial(uniform_progress, eager=True),
    on_demand,
]


def zone(dice, ticks):
    """Spells with heavy tails."""
    trace, available = [], dice.random() < 0.5
    while len(trace) < ticks:
        trace += [available] * min(200, int(3 * dice.paretovariate(0.8)) - 2)
        available = not available
    return trace[:ticks]


def any_scenario(seed):
    dice = random.Random(seed)
    work, changeover = dice.randint(1, 80), dice.choice([0, 1, 2, 2, 5])
    deadline = work + changeover + dice.choice([0, 1, 3, 10, 30, 90])
    start = dice.choice([0, 300])
    zones = [zone(dice, start + deadline) for _ in range(dice.randint(1, 3))]
    return Scenario(zones, start, work, deadline, changeover, dice.choice([0.5, 1, 1.2, 3, 10]))


def run(scenario, policy=Adaptive):
    return simulate(scenario, policy(scenario))


@pytest.mark.parametrize("seed", range(50))
def test_every_policy_does_the_work_in_time_on_capacity_that_was_there(seed):
    scenario = any_scenario(seed)
    for policy in POLICIES:
        outcome = run(scenario, policy)
        vms = outcome.vms
        assert outcome.finished == vms[-1].end <= scenario.deadline
        assert sum(max(0, vm.end - vm.start - scenario.changeover) for vm in vms) == scenario.work
        assert all(before.end <= after.start for before, after in pairwise(vms))
        for vm in vms:
            if vm.zone is not None:
                assert all(scenario.zones[vm.zone][scenario.start :][vm.start : vm.end])
        assert outcome.cost >= optimum(scenario) - 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_the_deadline_holds_when_revocations_lose_work(seed):
    scenario = replace(any_scenario(seed), checkpoint_every=1 + seed % 7)
    assert run(scenario, partial(Adaptive, blind=True)).finished <= scenario.deadline


@pytest.mark.parametrize("seed", range(5))
def test_the_future_changes_no_earlier_launch(seed):
    scenario = Scenario([zone(random.Random(seed), 700)], 500, 120, 170, 2, 3)
    other = [scenario.zones[0][:580] + [not there for there in scenario.zones[0][580:]]]
    first, second = (
        [(vm.zone, vm.start) for vm in run(each).vms if vm.start < 80]
        for each in (scenario, replace(scenario, zones=other))
    )
    assert first == second


def test_adaptive_is_nearer_the_optimum_than_the_baselines():
    zones = [zone(random.Random(1), 4000)]
    scenarios = [Scenario(zones, start, 200, 250, 2, 3) for start in range(1000, 3700, 300)]
    best = sum(map(optimum, scenarios))
    ours, *others = (
        sum(run(scenario, policy).cost for scenario in scenarios) - best
        for policy in (Adaptive, greedy, uniform_progress)
    )
    assert ours < 0.75 * min(others)


def test_steady_capacity_needs_one_spot_vm():
    scenario = Scenario([[False] * 70, [True] * 70], 0, 50, 70, 2, 3)
    assert run(scenario).vms == [Stint(1, 0, 52)]
    assert optimum(scenario) == pytest.approx(5.2)


def test_on_demand_starts_at_once_if_it_is_no_dearer():
    assert run(Scenario([[True] * 70], 0, 50, 70, 2, 1)).vms == [Stint(None, 0, 52)]


def test_a_revocation_loses_the_work_since_the_last_checkpoint():
    scenario = Scenario([[True] * 9 + [False] + [True] * 90], 0, 20, 100, 2, 3, checkpoint_every=5)
    assert run(scenario, greedy).vms == [Stint(0, 0, 9), Stint(0, 10, 27)]
