"""The plain pool of `cloudsched simulate pool`: like VMs, one job at a time on each."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_cloudsched.core import money
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.pool_policy import estimate
from airflow_cloudsched.core.pool_state import PoolRules
from airflow_cloudsched.core.workflow import Workflow
from airflow_cloudsched.errors import BudgetTooSmall
from airflow_cloudsched.simulation.pool import Outcome, Policy, opening_state, simulate

_MOST_LEASES = 2000


def simulate_plain_pool(
    workflow: Workflow,
    policy: Policy,
    *,
    budget: Money,
    per_hour: Money,
    max_vms: int,
    boot_s: float,
    actual: Mapping[str, float] | None = None,
) -> Outcome:
    """Raises BudgetTooSmall if, by the predictions, no way to run the workflow is cheap enough."""
    offer = Offer("vm", cpus=1, memory=0, per_hour=per_hour, boot_s=boot_s)
    # Longer leases for years of work, so that renewals do not set the time a simulation takes.
    work_s = sum(task.runtime or 0.0 for task in workflow.tasks.values())
    life_s = max(work_s, sum((actual or {}).values()), boot_s)
    lease_s = max(PoolRules.lease_s, life_s / _MOST_LEASES)
    rules = PoolRules((offer,), max_vms, jobs_per_vm=1, lease_s=lease_s)
    least = estimate(opening_state(workflow, budget, rules), rules).least_cost
    if budget < least:
        raise BudgetTooSmall(
            f"the workflow needs at least {money.show(least, up=True)} for its "
            f"{len(workflow.jobs):,} jobs; the budget is {money.show(budget)}. "
            "Nothing was launched. Raise --budget."
        )
    return simulate(workflow, rules, budget, policy, actual)
