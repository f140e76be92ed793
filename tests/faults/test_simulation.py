"""The whole system under seeded faults. benchmarks/faults.py plays many more, or replays one."""

import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from airflow_cloudsched.control import jobs, observation, volume_steering
from airflow_cloudsched.ledger import budgets, charges
from tests.faults.checks import Checks, Violation
from tests.faults.ledger import reused_ledger
from tests.faults.scenario import FAULTS, draw
from tests.faults.simulation import play

SEEDS, LOT = 200, 50


@pytest.fixture
def ledger():
    with reused_ledger() as ledger:
        yield ledger


@pytest.mark.parametrize("first", range(0, SEEDS, LOT))
def test_every_rule_holds_under_every_kind_of_fault(ledger, first):
    struck, endings = Counter(), Counter()
    for seed in range(first, first + LOT):
        outcome = play(ledger, seed)
        if outcome.failure:
            replay = f"python benchmarks/faults.py --first {seed} --seeds 1"
            raise AssertionError(f"{outcome.log}\nTo replay: {replay}") from outcome.failure
        struck.update(outcome.struck)
        endings.update(how for _, how in outcome.endings)
    assert set(struck) >= {*FAULTS, "new period"}
    assert endings["done"] > endings.total() / 2


@pytest.mark.parametrize("seed", [1093, 1309, 3475, 5119, 9269, 9380, 9404])
def test_a_seed_that_has_found_a_fault_passes(ledger, seed):
    assert play(ledger, seed).failure is None


def test_a_seed_replays_exactly_in_another_process(ledger):
    outcome = max((play(ledger, seed) for seed in range(3)), key=lambda each: each.steps)
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    replay = subprocess.run(
        [sys.executable, script, "--first", str(outcome.seed), "--seeds", "1"],
        env={**os.environ, "PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert outcome.log in replay.stdout
    assert f"digest {outcome.digest}" in replay.stdout


def forget_what_was_spent(patch):
    """Each lease must still fit the limit, but those before it no longer count."""
    for module in budgets, charges:
        patch.setattr(module, "committed_between", lambda *_: 0)
    # The ledger would give it away first. The cloud's bill must show it too.
    patch.setattr(Checks, "_reservations", lambda _: None)


def requeue_before_the_vm_is_gone(patch):
    give_up_on = observation._give_up_on

    def hastily(session, pool, vm, fault, seen, now):
        give_up_on(session, pool, vm, fault, seen, now)
        for attempt in jobs.live_attempts(session, pool.id):
            if attempt.vm is vm and attempt.id in seen.results and not seen.results[attempt.id]:
                jobs.lose(session, pool, attempt, now)

    patch.setattr(observation, "_give_up_on", hastily)


def take_a_silent_store_for_an_empty_one(patch):
    read_each = observation._read_each

    def or_nothing(read, keys, *rest):
        return dict.fromkeys(keys) | read_each(read, keys, *rest)

    patch.setattr(observation, "_read_each", or_nothing)


@pytest.mark.parametrize(
    ("remove_safeguard", "rule"),
    [
        (forget_what_was_spent, "overspent"),
        (requeue_before_the_vm_is_gone, "runs twice"),
        (take_a_silent_store_for_an_empty_one, "result lost"),
    ],
)
def test_the_simulation_fails_without_a_safeguard(ledger, monkeypatch, remove_safeguard, rule):
    remove_safeguard(monkeypatch)
    failures = (play(ledger, seed).failure for seed in range(SEEDS))
    assert any(isinstance(each, Violation) and each.rule == rule for each in failures)


def test_the_simulation_sees_a_volume_that_outlives_its_lease(ledger, monkeypatch):
    monkeypatch.setattr(volume_steering, "review", lambda *_, **__: None)
    failures = (play(ledger, seed).failure for seed in range(SEEDS) if has_a_volume(seed))
    assert getattr(next(filter(None, failures)), "rule", None) == "unreaped"


def has_a_volume(seed):
    spots = (run.options["spot"] for run in draw(random.Random(seed)).runs if run.seconds)
    return any(spot.get("checkpoint_on") == "volume" for spot in spots)
