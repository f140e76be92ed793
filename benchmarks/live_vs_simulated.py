"""Replay a workflow in a real Airflow on local VMs, and give the simulator's error on the same run.

The simulator gets the live pool's own offers, limits and budget. It runs once with what is known
beforehand, and once with the hand-overs and runtimes that the live run had, which tells Airflow's
delays from faults of the model. A makespan is from the pool's opening to the end of its last job.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from sqlalchemy import select

from airflow_cloudsched.cli.demo.dags import task_ids
from airflow_cloudsched.control.snapshot import HANDOVER_S
from airflow_cloudsched.core.money import Money, to_usd
from airflow_cloudsched.core.pool_state import PoolRules
from airflow_cloudsched.core.workflow import Workflow
from airflow_cloudsched.formats.wfformat import read_workflow
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import JobRow, PoolRow
from airflow_cloudsched.simulation.pool import Planned, simulate


@dataclass(frozen=True)
class Live:
    """Times are seconds from the pool's opening, by job."""

    rules: PoolRules
    budget: Money
    ready: dict[str, float]
    started: dict[str, float]
    ended: dict[str, float]

    def handover_s(self, workflow: Workflow, name: str) -> float:
        unblocked = max((self.ended[p] for p in workflow.tasks[name].parents), default=0.0)
        return self.ready[name] - unblocked


def run_demo(args: argparse.Namespace, home: Path) -> dict[str, float]:
    command = [str(Path(sys.executable).with_name("cloudsched")), "demo", "--exit", "--json"]
    command += [f"--workflow={args.workflow}", f"--time-scale={args.time_scale}", f"--home={home}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"The live run failed:\n{done.stderr}")
    totals: dict[str, float] = json.loads(done.stdout)
    return totals


def read_live(home: Path, workflow: Workflow) -> Live:
    names = {f"workers.{task_id}": name for name, task_id in task_ids(workflow).items()}
    with Ledger(f"sqlite:///{home / 'cloudsched' / 'ledger.db'}").read() as session:
        pool = session.scalars(select(PoolRow)).one()
        rules = PoolRules(
            tuple(offer for offer in pool.offers if not offer.spot),
            pool.spec.max_vms,
            lease_s=pool.spec.lease_s,
            handover_s=HANDOVER_S,
            reaction_s=pool.spec.reaction_s,
        )
        live = Live(rules, pool.max_cost or 0, {}, {}, {})
        for job in session.scalars(select(JobRow).filter_by(state="done")):
            name, attempt = names[job.task_id], job.attempts[-1]
            live.ready[name] = job.submitted_at - pool.opened_at
            live.started[name] = attempt.started_at - pool.opened_at
            live.ended[name] = (attempt.ended_at or 0.0) - pool.opened_at
    return live


def report(workflow: Workflow, live: Live, totals: dict[str, float]) -> None:
    took = {name: live.ended[name] - live.started[name] for name in workflow.jobs}
    waits = {name: live.handover_s(workflow, name) for name in workflow.jobs}
    plain = Workflow(replace(task, family="") for task in workflow.tasks.values())  # as replayed
    outcomes = {
        "Simulated beforehand": simulate(plain, live.rules, live.budget, Planned()),
        "Simulated with the live delays": simulate(
            plain, live.rules, live.budget, Planned(), took, lambda name, now: now + waits[name]
        ),
    }
    makespan, cost = max(live.ended.values()), totals["cost_usd"]
    print("| Run | Makespan | Error | Cost | Error | Most VMs |\n" + "|---" * 6 + "|")
    print(f"| Live | {makespan:.0f} s | | ${cost:.4f} | | {totals['peak_vms']} |")
    for label, outcome in outcomes.items():
        usd = to_usd(outcome.cost)
        print(
            f"| {label} | {outcome.makespan:.0f} s | {outcome.makespan / makespan - 1:+.0%}"
            f" | ${usd:.4f} | {usd / cost - 1:+.0%} | {outcome.peak_vms} |"
        )
    print(
        f"\nAirflow handed over a job in {median(waits.values()):.1f} s at the median, and"
        f" {max(waits.values()):.1f} s at worst. The planner expects {HANDOVER_S:g} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workflow", type=Path, metavar="WORKFLOW", help="a WfFormat file")
    parser.add_argument("--time-scale", type=float, default=0.5, metavar="K")
    parser.add_argument("--home", type=Path, help="a new folder to keep Airflow's logs in")
    args = parser.parse_args()
    if args.home and args.home.exists():
        parser.error(f"{args.home} exists; give a new folder")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each task would compile its imports
    workflow = read_workflow(args.workflow, args.time_scale)
    with tempfile.TemporaryDirectory() as scratch:
        home = args.home or Path(scratch)
        totals = run_demo(args, home)
        report(workflow, read_live(home, workflow), totals)


if __name__ == "__main__":
    main()
