import numpy as np
import pytest

from airflow_cloudsched.core.spot_chain import fit, state_of
from airflow_cloudsched.core.spot_history import Spell, spells_of
from airflow_cloudsched.core.spot_state import Sighting

HOUR, STEP = 3600, 360


def seen(*changes):
    return [Sighting(at, n % 2 == 0) for n, at in enumerate(changes)]


def revocation_chance(chain, hour, age_s):
    return chain.revoked[hour, state_of(True, age_s, STEP)].sum()


def test_a_group_follows_its_oldest_capacity():
    assert spells_of([seen(0, 10, 40), seen(5, 20), []]) == [
        Spell(True, 0, 0, 5, False),
        Spell(True, 0, 5, 10, True, company=True),
        Spell(True, 5, 10, 20, True),
        Spell(False, 20, 20, 40, True),
        Spell(True, 40, 40, 40, False),
    ]


def test_the_time_between_two_runs_is_no_outage():
    spells = spells_of([[Sighting(0, True), Sighting(10, True)], seen(500, 600)])
    assert [spell.available for spell in spells if spell.end > spell.start] == [True, True]


@pytest.mark.parametrize(
    "changes", [(), (0,), (0, 0, 0), range(0, 10**5, 7), range(0, 10**7, 10**5)]
)
def test_each_state_has_chances_that_sum_to_one(changes):
    chain = fit(spells_of([seen(*changes)]), STEP, 2, daily=True)
    assert min(chain.kept.min(), chain.revoked.min()) >= 0
    assert np.allclose((chain.kept + chain.revoked).sum(axis=2), 1)


def test_with_no_history_old_capacity_is_trusted_more_than_new():
    chain = fit([], STEP, 1, daily=True)
    assert revocation_chance(chain, 0, 10 * HOUR) < revocation_chance(chain, 0, 0) / 5


def test_the_hour_at_which_capacity_goes_each_day_is_learnt():
    changes = [(24 * day + hour) * HOUR for day in range(60) for hour in (-6, 9)]
    chain = fit(spells_of([seen(*changes)]), STEP, 1, daily=True)
    assert revocation_chance(chain, 8, 12 * HOUR) > 2 * revocation_chance(chain, 3, 12 * HOUR)


def test_a_stay_is_cut_only_where_company_comes_or_goes():
    spells = spells_of([seen(0, 100), seen(10, 30), seen(20, 40, 90, 100)])
    assert [(s.start, s.end, s.over, s.company) for s in spells if s.available] == [
        (0, 10, False, False),
        (10, 40, False, True),
        (40, 90, False, False),
        (90, 100, True, True),
    ]


def test_it_is_learnt_that_the_last_place_with_capacity_soon_loses_it():
    first, second = (
        seen(*[(30 * n + hour) * HOUR for n in range(60) for hour in (0, hours)])
        for hours in (25, 24)
    )
    chain = fit(spells_of([first, second]), STEP, 2, daily=False)
    alone, in_company = (
        chain.revoked[0, state_of(True, 22 * HOUR, STEP, company=company)].sum()
        for company in (False, True)
    )
    assert alone > 2 * in_company
    assert np.allclose((chain.kept + chain.revoked).sum(axis=2), 1)
