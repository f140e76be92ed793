from dataclasses import replace

import pytest

from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.spot_policy import next_move, on_demand_reserve, refusal
from airflow_cloudsched.core.spot_state import (
    Current,
    GiveUp,
    Move,
    Sighting,
    SpotJob,
    SpotState,
    Stay,
)

HOUR = 3600
SURE = Offer("small", 1, 4, 3 * DOLLAR, boot_s=360, minimum_s=0)
EAST = replace(SURE, per_hour=DOLLAR, zone="east", market="spot")
WEST = replace(EAST, per_hour=DOLLAR * 11 // 10, zone="west")
FAST = replace(SURE, instance_type="fast", per_hour=8 * DOLLAR)
FAST_SPOT = replace(FAST, per_hour=DOLLAR * 3 // 2, zone="east", market="spot")
JOB = SpotJob(
    (SURE, EAST, WEST), {"small": 10 * HOUR, "fast": 5 * HOUR}, 360, 15 * HOUR, 600, reaction_s=10
)
LAST_MOMENT = 5 * HOUR - 360 - 10


def state(now=0.0, saved=0.0, on=None, usd=1000, done=None, **zones):
    """Each zone is a list of (time, available)."""
    sightings = {("small", z): [Sighting(*pair) for pair in seen] for z, seen in zones.items()}
    current = on and Current(on, now - HOUR, now - HOUR + 360, saved if done is None else done)
    return SpotState(now, saved, current, sightings, int(usd * DOLLAR))


def outage(now, **more):
    return state(now, east=[(now, False)], west=[(now, False)], **more)


def offer_of(move):
    assert isinstance(move, Move), move
    return move.offer


def test_a_job_starts_on_the_spot_offer_that_is_cheapest_for_its_work():
    assert offer_of(next_move(JOB, state())) == EAST
    job = replace(JOB, offers=(*JOB.offers, FAST_SPOT))
    assert offer_of(next_move(job, state())) == FAST_SPOT


@pytest.mark.parametrize("now", [100, 1000])
def test_a_zone_that_has_just_revoked_is_left_for_another(now):
    assert offer_of(next_move(JOB, state(now, east=[(0, True), (100, False)]))) == WEST


def test_a_refusal_long_ago_is_not_held_against_a_zone():
    assert offer_of(next_move(JOB, state(east=[(-100 * HOUR, False)]))) == EAST


def test_a_zone_that_revoked_earlier_runs_often_is_passed_over():
    flapping = [(-50 * HOUR + n * 600, n % 2 == 0) for n in range(30)]
    assert offer_of(next_move(JOB, state(east=flapping))) == WEST


@pytest.mark.parametrize(("hours_ago", "zone"), [(2, "west"), (200, "east")])
def test_a_long_outage_counts_against_a_zone_for_a_while(hours_ago, zone):
    end = -hours_ago * HOUR
    seen = state(east=[(end - 20 * HOUR, False), (end, False)])
    assert offer_of(next_move(JOB, seen)).zone == zone


def test_refused_launches_are_tried_again_after_a_back_off():
    stay = next_move(JOB, outage(0))
    assert isinstance(stay, Stay)
    assert 60 < stay.wake_at < HOUR
    assert isinstance(next_move(JOB, replace(outage(0), now=5)), Stay)
    assert offer_of(next_move(JOB, replace(outage(0), now=900))).spot


def test_waiting_ends_in_time_for_on_demand():
    job = replace(JOB, changeover_s=0, at_risk_s=0, reaction_s=0)
    assert next_move(job, outage(5 * HOUR - 0.5)).wake_at == 5 * HOUR
    assert offer_of(next_move(job, outage(5 * HOUR))) == SURE
    assert offer_of(next_move(JOB, outage(LAST_MOMENT))) == SURE


def test_spot_is_left_before_a_revocation_could_miss_the_deadline():
    assert next_move(JOB, state(LAST_MOMENT - 50, on=EAST)).wake_at == LAST_MOMENT
    assert offer_of(next_move(JOB, state(LAST_MOMENT, on=EAST, done=0.01))) == SURE


def test_a_job_that_saves_nothing_takes_spot_only_with_time_to_run_twice():
    job = replace(JOB, at_risk_s=None)
    assert offer_of(next_move(job, state())) == SURE
    roomy = replace(job, deadline=21 * HOUR)
    assert offer_of(next_move(roomy, state())) == EAST
    assert isinstance(next_move(roomy, state(on=SURE, done=0.1)), Stay)


def test_on_demand_is_left_for_spot_only_when_that_pays():
    assert offer_of(next_move(JOB, state(2 * HOUR, 0.1, on=SURE))) == EAST
    assert isinstance(next_move(JOB, state(10 * HOUR, 0.999, on=SURE)), Stay)


def test_spot_never_takes_the_money_that_on_demand_would_need():
    assert on_demand_reserve(JOB, state()) == 30.3 * DOLLAR
    move = next_move(JOB, state(usd=30.4))
    assert (move.offer, "money" in move.reason) == (SURE, True)
    assert offer_of(next_move(JOB, state(usd=30.301, on=EAST))) == SURE
    assert offer_of(next_move(JOB, state(usd=31))) == EAST


def test_the_reserve_is_for_the_cheapest_type_that_is_in_time():
    job = replace(JOB, offers=(SURE, FAST))
    assert on_demand_reserve(job, state(saved=0.5)) == 15.3 * DOLLAR
    assert on_demand_reserve(job, state(7 * HOUR)) == 40.8 * DOLLAR
    assert on_demand_reserve(replace(job, deadline=None), state()) == 0


def test_spot_that_is_no_cheaper_is_not_waited_for():
    job = replace(JOB, offers=(SURE, replace(EAST, per_hour=SURE.per_hour)))
    assert offer_of(next_move(job, state())) == SURE


def test_with_no_deadline_on_demand_is_used_only_if_there_is_no_spot_offer():
    job = replace(JOB, deadline=None)
    assert isinstance(next_move(job, outage(1000 * HOUR)), Stay)
    assert offer_of(next_move(replace(job, offers=(FAST, SURE)), state())) == SURE


def test_with_unknown_runtimes_the_cheapest_spot_offer_is_taken():
    job = replace(JOB, offers=(SURE, WEST, FAST_SPOT, EAST), runtimes={})
    assert offer_of(next_move(job, state())) == EAST
    assert refusal(job, state(usd=0.2)) is None
    assert refusal(job, state(usd=0.01)).lacks == "money"


def test_a_late_job_goes_as_fast_as_the_money_allows():
    job = replace(JOB, offers=(SURE, EAST, FAST))
    assert offer_of(next_move(job, state(14 * HOUR))) == FAST
    assert offer_of(next_move(job, state(14 * HOUR, on=SURE))) == FAST
    assert offer_of(next_move(job, state(14 * HOUR, usd=35))) == SURE
    assert offer_of(next_move(job, state(14 * HOUR, usd=15))) == EAST


def test_a_job_that_overruns_its_estimate_keeps_its_on_demand_vm():
    for now in (14.8 * HOUR, 14.95 * HOUR, 20 * HOUR):
        assert isinstance(next_move(JOB, state(now, 0.99, on=SURE)), Stay)


def test_it_gives_up_only_with_no_vm_and_no_money_for_progress():
    assert offer_of(next_move(JOB, state(usd=1))) == EAST
    assert isinstance(next_move(JOB, state(usd=0, on=EAST)), Stay)
    give_up = next_move(JOB, state(usd=0.1))
    assert (give_up.lacks, give_up.needed) == ("money", EAST.price(360 + 600))


def test_it_copes_while_on_demand_is_not_offered():
    job = replace(JOB, offers=(EAST, WEST))
    assert offer_of(next_move(job, state(LAST_MOMENT))) == EAST
    assert isinstance(next_move(job, outage(LAST_MOMENT)), Stay)
    assert isinstance(next_move(job, state(HOUR, 0.1, on=SURE)), Stay)
    assert isinstance(next_move(replace(job, offers=()), state()), Stay)


def test_an_impossible_deadline_or_budget_is_refused():
    assert refusal(JOB, state(usd=30.3)) is None
    assert refusal(JOB, state(usd=30)) == GiveUp("money", 10.1 * HOUR, 30.3 * DOLLAR)
    assert refusal(replace(JOB, deadline=10 * HOUR), state()).lacks == "time"
    assert refusal(replace(JOB, deadline=10 * HOUR, offers=(SURE, FAST)), state()) is None
    assert refusal(replace(JOB, deadline=None), state(usd=10.1)) is None
    assert refusal(replace(JOB, deadline=None), state(usd=10)).needed == 10.1 * DOLLAR
