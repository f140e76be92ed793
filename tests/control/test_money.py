import re

import pytest

from airflow_cloudsched.core.budget import Budget
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Needs
from airflow_cloudsched.core.pool_spec import Copy, TaskSpec
from airflow_cloudsched.errors import BadInput, BudgetTooSmall
from tests.support.fake_run import FakeRun, job

CHAIN = [job("a", 100), job("b", 100, "a"), job("c", 100, "b")]


def amount_in(text, after):
    return float(re.search(rf"{after} \$([\d,]+\.\d+)", text)[1].replace(",", ""))


def test_a_budget_too_small_is_refused_with_an_amount_that_is_enough(sqlite_url):
    run = FakeRun(sqlite_url, CHAIN, max_cost=200)
    with pytest.raises(BudgetTooSmall, match=r"for its 3 jobs.*Nothing was launched") as refusal:
        run.open()
    assert not run.site.machines
    needed = amount_in(str(refusal.value), "needs at least")
    assert 330 <= needed < 500
    run.open(max_cost=int(amount_in(str(refusal.value), "max_cost to about") * DOLLAR)).finish()
    assert set(run.states.values()) == {"done"}


def test_jobs_that_a_branch_may_skip_do_not_cause_a_refusal(sqlite_url):
    tasks = [job("a", 100), job("rare", 10_000, "a", optional=True)]
    assert "is open" in FakeRun(sqlite_url, tasks, max_cost=300).open().log()


def test_money_that_runs_out_stops_the_pool_and_a_clear_goes_on_from_there(ledger_url):
    run = FakeRun(ledger_url, CHAIN, max_cost=500, commands={"b": "900"}).open().finish()
    assert run.site.bill() <= 500 * DOLLAR
    assert run.states == {("a", -1): "done", ("b", -1): "failed", ("c", -1): "failed"}
    assert re.match(
        r"BudgetExhausted: .* 1 of 3 jobs finished, and their outputs are kept\."
        r" Raise max_cost to about .*, then clear the failed tasks",
        run.errors["b", -1],
    )
    lost = run.report()["lost_usd"]
    assert amount_in(run.errors["b", -1], "to about") > run.report()["cost_usd"] + lost > 600
    run.clear("failed")
    with pytest.raises(BudgetTooSmall, match="for its 2 jobs"):
        run.open()
    run.open(max_cost=2000 * DOLLAR).finish()
    assert set(run.states.values()) == {"done"}
    assert len(run.starts_of("a")) == 1
    assert run.report()["cost_usd"] * DOLLAR == run.site.bill()


def test_the_lower_of_two_limits_holds_and_the_log_says_so(ledger_url):
    low = FakeRun(ledger_url, [job("a", 100)], budget=Budget("grant", 400), dag_id="low")
    low.open().finish()
    high = FakeRun(ledger_url, CHAIN, budget=Budget("grant", 9000), dag_id="high", site=low.site)
    with pytest.raises(BudgetTooSmall, match=r"'grant' \(\$400.00 in total, set by DAG 'low'\)"):
        high.open()
    low.open(budget=Budget("grant", 5000))
    assert "$5,000.00 in total in 'low', $9,000.00 in total in 'high'. The lower holds" in low.log()
    assert "is open" in high.open().log()


def test_a_dag_that_drops_a_budget_no_longer_limits_it(sqlite_url):
    low = FakeRun(sqlite_url, [job("a", 10)], budget=Budget("grant", 100), dag_id="low").open()
    low.open(budget=None)
    high = FakeRun(sqlite_url, CHAIN, budget=Budget("grant", 9000), dag_id="high", site=low.site)
    assert "different limits" not in high.open().log()


def test_pretend_money_never_counts_against_real_money(sqlite_url):
    trial = FakeRun(sqlite_url, CHAIN, budget=Budget("grant", 600), pretend=True).open().finish()
    assert "(pretend money)" in trial.log()
    real = FakeRun(sqlite_url, CHAIN, budget=Budget("grant", 700), run_id="2", site=trial.site)
    assert "budget 'grant' ($700.00 in total) has $700.00 left" in real.open().log()
    assert "pretend" not in real.log()


def test_a_daily_budget_is_whole_again_the_next_day(sqlite_url):
    daily = Budget("daily", 600, per="day")
    first = FakeRun(sqlite_url, CHAIN, budget=daily).open().finish()
    second = FakeRun(sqlite_url, CHAIN, budget=daily, run_id="2", site=first.site)
    with pytest.raises(BudgetTooSmall, match="or wait for the next day"):
        second.open()
    first.site.now += 86_400
    assert set(second.open().finish().states.values()) == {"done"}


def test_runs_that_share_a_budget_stay_within_it_together(ledger_url):
    shared = {"budget": Budget("shared", 1500), "max_cost": None, "commands": {"a": "400"}}
    first = FakeRun(ledger_url, [job("a", 100, copies=3)], **shared).open()
    second = FakeRun(ledger_url, [job("a", 100, copies=3)], run_id="2", site=first.site, **shared)
    second.open()

    def both():
        second.schedule()
        first.step()
        second.step()

    first.run_until(second.ended, both).finish(both)
    assert 1200 * DOLLAR < first.site.bill() <= 1500 * DOLLAR
    assert any("BudgetExhausted" in error for error in (first.errors | second.errors).values())


def test_an_unknown_type_or_a_job_that_fits_none_is_refused(sqlite_url):
    with pytest.raises(BadInput, match=r"no price for instance type 'huge'.*It has: small"):
        FakeRun(sqlite_url, CHAIN, instance_types=("huge",)).open()
    with pytest.raises(BadInput, match=r"job 'a' needs 2 cpus, and fits none .* small \(1 cpus"):
        FakeRun(sqlite_url, [TaskSpec("a", (), (Copy(Needs(2)),))]).open()


def test_a_run_in_flight_keeps_the_limit_that_its_dag_has_since_dropped(sqlite_url):
    old = FakeRun(sqlite_url, CHAIN, budget=Budget("old", 500), commands={"b": "900"}).open()
    FakeRun(sqlite_url, CHAIN, budget=Budget("new", 500), run_id="2", site=old.site).open()
    assert old.finish().site.bill() <= 500 * DOLLAR
