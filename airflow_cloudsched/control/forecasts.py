"""Tell the user what a pool is expected to cost, and when the money is not enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from airflow_cloudsched.control import events, vms
from airflow_cloudsched.control.phrases import count, moment, pretend, standing
from airflow_cloudsched.control.snapshot import Snapshot
from airflow_cloudsched.core.budget import Balance
from airflow_cloudsched.core.durations import show_duration
from airflow_cloudsched.core.money import Money, show
from airflow_cloudsched.core.pool_policy import Plan, estimate
from airflow_cloudsched.errors import BudgetExhausted, BudgetTooSmall
from airflow_cloudsched.ledger.budgets import of_pool, spent_and_reserved
from airflow_cloudsched.ledger.tables import PoolRow

_BY_PROFILES = (
    " Its VM types follow what earlier jobs used: see `cloudsched profiles`, and `--forget` one"
    " that is out of date."
)


def least_needed(pool: PoolRow, snapshot: Snapshot) -> tuple[int, Money]:
    """Count and price the jobs. Those that a branch may skip must not cause a refusal."""
    state = snapshot.state
    optional = {task.id for task in pool.spec.tasks if task.optional}
    skipped = {
        task.id: None
        for task in snapshot.outlook.tasks
        if task.family.partition("/")[0] in optional
        and task.id not in state.running
        and task.id not in state.ready
    }
    certain = replace(
        state,
        finished={**skipped, **state.finished},
        due={task: since for task, since in state.due.items() if task not in skipped},
    )
    outlook = snapshot.outlook
    jobs = outlook.jobs_among(task for task in outlook.tasks if task.id not in certain.finished)
    return jobs, estimate(certain, snapshot.rules).least_cost


def too_small(
    pool: PoolRow, jobs: int, needed: Money, balances: Sequence[Balance]
) -> BudgetTooSmall | None:
    tightest = balances[0] if balances else None
    if not jobs or tightest is None or (needed <= tightest.left and tightest.phase == "open"):
        return None
    return BudgetTooSmall(
        f"pool {pool.name!r} needs at least {show(needed, up=True)}{pretend(pool.site)} for its"
        f" {count(jobs, 'job')}; {standing(tightest)}. Nothing was launched."
        f" {remedy(tightest, needed)}, then clear this task with its downstream tasks."
        f"{_BY_PROFILES if pool.spec.adaptive else ''}"
    )


def exhausted(pool: PoolRow, snapshot: Snapshot, needed: Money) -> BudgetExhausted:
    done, total = snapshot.outlook.count_jobs()
    tightest = snapshot.balances[0]
    return BudgetExhausted(
        f"pool {pool.name!r} ran out of money{pretend(pool.site)}: {standing(tightest)}."
        f" {done} of {count(total, 'job')} finished, and their outputs are kept."
        f" {remedy(tightest, max(needed, tightest.left + 1))}, then clear the failed tasks."
        " Jobs that take longer than predicted need more."
    )


def expectation(pool: PoolRow, snapshot: Snapshot) -> list[str]:
    """The lines that the set-up task logs."""
    now, guess = snapshot.state.now, estimate(snapshot.state, snapshot.rules)
    done, total = snapshot.outlook.count_jobs()
    limits = "; ".join(map(standing, snapshot.balances))
    lines = [
        f"Pool {pool.name!r} is open on {pool.site.conn_id!r}{pretend(pool.site)}"
        f" for {count(total - done, 'job')}: {limits}"
    ]
    left = (task for task in snapshot.outlook.tasks if task.id not in snapshot.outlook.finished)
    unknown = snapshot.outlook.jobs_among(task for task in left if task.runtime is None)
    unpredicted = guess.unpredicted and unknown
    if unpredicted:
        lines.append(
            f"No predicted runtime for {count(unpredicted, 'job')}: the pool starts small"
            " and learns. expected_runtime gives a better estimate."
        )
    if unpredicted < total - done and guess.least_cost <= snapshot.state.money_left:
        ending = ""
        if guess.end is not None:
            ending = f", ending {moment(guess.end, now)} (in {show_duration(guess.end - now)})"
        lines.append(f"Expect {show(guess.cost)} on up to {count(guess.peak_vms, 'VM')}{ending}")
    if guess.in_time is False:
        lines.append("No plan meets finish_within, so the pool goes as fast as its money allows")
    return lines


def show_spend(pool: PoolRow, spent: Money, tightest: Balance) -> str:
    cost = f"Cost {show(spent)}"
    if pool.max_cost is not None:
        cost += f" of {show(pool.max_cost)}"
    cost += pretend(pool.site)
    if tightest.budget is not None:
        cost += f", {show(max(0, tightest.left))} left in budget {tightest.budget!r}"
    return cost


def show_meter(session: Session, pool: PoolRow, snapshot: Snapshot, plan: Plan) -> None:
    now = snapshot.state.now
    spent = spent_by(session, pool, now)
    done, total = snapshot.outlook.count_jobs()
    size = sum(vm.state in ("booting", "ready") for vm in vms.not_gone(session, pool.id))
    rest = ""
    if plan.end is not None and done < total:
        if plan.made_at == now:
            pool.expected_cost = spent + plan.cost
        expected = max(spent, pool.expected_cost or 0)
        rest = f"expect {show(expected)}, ending {moment(max(now, plan.end), now)}"
    failed = snapshot.outlook.failed_jobs
    counts = f"{count(size, 'VM')} | {done} of {count(total + failed, 'job')} done"
    counts += f", {failed} failed" if failed else ""
    events.meter(session, pool, now, show_spend(pool, spent, snapshot.balances[0]), counts, rest)


def spent_by(session: Session, pool: PoolRow, now: float) -> Money:
    return spent_and_reserved(session, of_pool(pool.id), now)[0]


def remedy(balance: Balance, needed: Money) -> str:
    # The least cost is a floor: it leaves nothing for a slow scheduler or a slow job.
    enough = show(balance.limit - balance.left + balance.promised + needed + needed // 4, up=True)
    if balance.budget is None:
        return f"Raise max_cost to about {enough}"
    how = " with `cloudsched budget set`" if balance.by_command else ""
    if balance.phase != "open":
        return f"Extend the budget{how}" if balance.phase == "over" else "Wait until it starts"
    wait = balance.per != "total" and needed <= balance.limit
    return f"Raise the budget to about {enough}{how}" + (
        f" or wait for the next {balance.per}" if wait else ""
    )
