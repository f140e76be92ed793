"""Put the demo's DAG in its folder: the example, or a replay of a workflow file."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import airflow_cloudsched
from airflow_cloudsched.core.money import Money, show
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.core.pool_policy import estimate
from airflow_cloudsched.core.pool_spec import PoolSpec
from airflow_cloudsched.core.pool_state import PoolRules
from airflow_cloudsched.core.workflow import Workflow
from airflow_cloudsched.errors import BadInput, BudgetTooSmall
from airflow_cloudsched.simulation.pool import opening_state

MAX_JOBS = 2000
_MAX_ID = 200


def install_example(folder: Path) -> str:
    """Return the DAG's id."""
    package = Path(airflow_cloudsched.__file__).parent
    # A wheel carries the examples inside the package, and a checkout beside it.
    examples = next(
        path
        for path in (package / "dags_examples", package.parent / "dags_examples")
        if path.is_dir()
    )
    shutil.copytree(
        examples, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    return "mandelbrot"


def check_replay(workflow: Workflow, max_cost: Money, offers: Sequence[Offer]) -> None:
    """Refuse now what the run would refuse a minute later."""
    if len(workflow.tasks) > MAX_JOBS:
        raise BadInput(
            f"the demo replays up to {MAX_JOBS:,} jobs, and this workflow has"
            f" {len(workflow.tasks):,}. `cloudsched simulate pool` takes larger ones."
        )
    rules = PoolRules(tuple(offer for offer in offers if not offer.spot), PoolSpec.max_vms)
    least = estimate(opening_state(workflow, max_cost, rules), rules).least_cost
    if least > max_cost:
        raise BudgetTooSmall(
            f"the workflow needs at least {show(least, up=True)} (pretend money), and --max-cost"
            f" is {show(max_cost)}. Nothing was launched. Raise it, or lower --time-scale."
        )


def install_replay(folder: Path, workflow: Workflow) -> str:
    """Return the DAG's id. The workflow's text goes into a data file, never into code."""
    ids = task_ids(workflow)
    jobs = [
        {"id": ids[task.id], "parents": [ids[p] for p in task.parents], "seconds": task.runtime}
        for task in workflow.tasks.values()
    ]
    folder.mkdir(exist_ok=True)
    (folder / "replay.json").write_text(json.dumps(jobs))
    shutil.copyfile(Path(__file__).with_name("replay_dag.py"), folder / "replay.py")
    return "replay"


def task_ids(workflow: Workflow) -> dict[str, str]:
    """A distinct id that Airflow accepts for each job, as near to its own as can be."""
    taken = {"pool_setup", "pool_keeper", "pool_teardown", "upstream_join_id", "downstream_join_id"}
    ids = {}
    for name in workflow.tasks:
        base = candidate = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_MAX_ID] or "job"
        copy = 1
        while candidate in taken:
            copy += 1
            candidate = f"{base}-{copy}"
        taken.add(candidate)
        ids[name] = candidate
    return ids
