"""Run the demo from start to end, and leave no process behind."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import json
import signal
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import httpx
from sqlalchemy import select

from airflow_cloudsched.cli.demo import dags
from airflow_cloudsched.cli.demo.local_airflow import AirflowBroke, LocalAirflow
from airflow_cloudsched.cli.demo.run_costs import RunCosts
from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.control.controller import Controller, connect, local_site
from airflow_cloudsched.control.winding_down import wind_down_run
from airflow_cloudsched.core.money import from_usd, to_usd
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats.wfformat import read_workflow
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import PoolRow

# Jobs here take seconds, so boots and the billing minimum are scaled down to match.
_LOCAL_CLOUD = {"boot_seconds": 3, "minimum_seconds": 10}
_CONNECTION = {"conn_type": "cloudsched_local", "extra": _LOCAL_CLOUD}
_PICTURE = "mandelbrot.png"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(args: argparse.Namespace) -> int:
    limit = from_usd(args.max_cost, "--max-cost")
    max_cost, home = to_usd(limit), args.home.expanduser().absolute()
    workflow = None
    if args.workflow is not None:
        workflow = read_workflow(args.workflow, args.time_scale)
        site = connect(local_site("local", LocalSettings.from_extra(_LOCAL_CLOUD, home)))
        dags.check_replay(workflow, limit, site.cloud.offers())
    elif args.time_scale != 1:
        raise BadInput("--time-scale scales the runtimes of a --workflow file, and none was given")
    with _sole_use_of(home):
        folder = home / "demo-dags"
        dag_id = dags.install_replay(folder, workflow) if workflow else dags.install_example(folder)
        env = {"AIRFLOW_CONN_LOCAL": json.dumps(_CONNECTION), "DEMO_MAX_COST": repr(max_cost)}
        return _Demo(LocalAirflow(home, folder, env), dag_id, max_cost, args).run()


@contextlib.contextmanager
def _sole_use_of(home: Path) -> Iterator[None]:
    in_use = any((home / name).exists() for name in ("airflow.cfg", "airflow.db", "cloudsched"))
    if in_use and not (home / "demo.lock").exists():
        raise BadInput(f"{home} is the home of another Airflow; give the demo its own --home")
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock = (home / "demo.lock").open("w")
    except OSError as error:
        raise BadInput(f"cannot use {home} as the Airflow home: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another demo is running in {home}; give another --home") from None
        yield


class _Demo:
    def __init__(
        self, airflow: LocalAirflow, dag_id: str, max_cost: float, args: argparse.Namespace
    ) -> None:
        self.airflow, self.max_cost, self.args = airflow, max_cost, args
        self.controller = Controller(Ledger(airflow.ledger_url))
        self.began = datetime.now(UTC)
        self.dag_id, self.run_id = dag_id, f"demo_{self.began:%Y%m%dT%H%M%S}"
        self.costs = RunCosts(self.controller, self.dag_id, self.run_id)

    def run(self) -> int:
        status = 130
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        try:
            self._start()
            status = self._report(self._follow())
            if not self.args.exit:
                self._say(f"{self._where()}\nAirflow stays up. Press Ctrl-C to stop it.")
            while not self.args.exit:
                self.airflow.check()
                time.sleep(1)
        except KeyboardInterrupt:
            pass
        except AirflowBroke as error:
            print(error, file=sys.stderr)
            status = 1
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            self._stop()
        return status

    def _say(self, text: str) -> None:
        print(text, file=sys.stderr if self.args.json else sys.stdout, flush=True)

    def _where(self) -> str:
        page = f"{self.airflow.url}/dags/{self.dag_id}/runs/{self.run_id}"
        return f"See {page} (user admin, password {self.airflow.password})"

    def _start(self) -> None:
        airflow, path = self.airflow, f"/dags/{self.dag_id}"
        self._say(f"Starting Airflow in {airflow.home}. This takes about half a minute.")
        airflow.start()
        self._fail_unfinished_runs()

        def parsed_afresh() -> bool:
            parsed = (airflow.api("GET", path) or {}).get("last_parsed_time")
            return parsed is not None and datetime.fromisoformat(parsed) > self.began

        airflow.wait_for(parsed_afresh, f"the DAG {self.dag_id!r} to be parsed")
        run = {"dag_run_id": self.run_id, "logical_date": None}
        airflow.api("PATCH", path, json={"is_paused": False})
        airflow.api("POST", f"{path}/dagRuns", json=run)
        self._say(f"Running the DAG {self.dag_id!r}. {self._where()}")

    def _fail_unfinished_runs(self) -> None:
        """An interrupted demo leaves a run that would otherwise go on beside this one."""
        runs = self.airflow.api("GET", "/dags/~/dagRuns", params={"state": ["queued", "running"]})
        for run in runs["dag_runs"]:
            if run["dag_run_id"].startswith("demo_"):
                path = f"/dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"
                self.airflow.api("PATCH", path, json={"state": "failed"})

    def _follow(self) -> str:
        """Print the pool's log until the run ends, and return the run's state."""
        path, state = f"/dags/{self.dag_id}/dagRuns/{self.run_id}", "queued"
        while state not in ("success", "failed"):
            time.sleep(1)
            self.airflow.check()
            with contextlib.suppress(httpx.HTTPError):  # a busy server; ask again
                state = (self.airflow.api("GET", path) or {"state": "failed"})["state"]
            for line in self.costs.news():
                self._say(line)
        return state

    def _report(self, state: str) -> int:
        totals, lines = self.costs.totals()
        if picture := self.costs.fetch(_PICTURE, self.airflow.home):
            lines.append(f"The picture is at {picture}")
        logs = self.airflow.home / "logs" / f"dag_id={self.dag_id}"
        verdict = "succeeded" if state == "success" else "failed"
        if refusal := self.costs.refusal():
            print(refusal, file=sys.stderr)
        else:
            self._say("\n".join([*lines, f"The run {verdict}. Its task logs are in {logs}"]))
        if self.args.json:
            print(json.dumps({"state": state, "max_cost_usd": self.max_cost, **totals}), flush=True)
        return 2 if refusal else int(state != "success")

    def _stop(self) -> None:
        """Airflow goes first, so that nothing launches a VM behind our back."""
        self.airflow.stop()
        with self.controller.ledger.read() as session:
            runs = session.execute(select(PoolRow.dag_id, PoolRow.run_id).distinct()).all()
        for dag_id, run_id in runs:
            wind_down_run(self.controller, dag_id, run_id, "the demo stopped", time.time())
