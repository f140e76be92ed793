"""Run Airflow's four components as child processes that listen on loopback only.

`airflow standalone` would not do: its log servers listen on every interface.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

from airflow_cloudsched.errors import CloudschedError

T = TypeVar("T")

COMPONENTS = {
    "api-server": [],
    "scheduler": ["--skip-serve-logs"],
    "dag-processor": [],
    "triggerer": ["--skip-serve-logs"],
}
_START_S = 300.0
_STOP_S = 5.0
_LOCK_S = 60  # SQLite's usual 5 s wait for a lock ends the scheduler on a busy machine
# The API server can wait for a lock that another of its own requests holds. Its callers try again,
# so it gives up long before the scheduler would.
_API_LOCK_S = 10
_DATABASE = "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"


class AirflowBroke(CloudschedError):
    """A component of the demo's Airflow ended, or did not start."""


class LocalAirflow:
    def __init__(self, home: Path, dags: Path, env: Mapping[str, str]) -> None:
        self.home = home
        self.url = f"http://127.0.0.1:{_free_port()}"
        self.ledger_url = f"sqlite:///{home}/cloudsched/ledger.db"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {**self._environment(dags), **env}
        self.password = ""
        # A proxy named in the environment must not get loopback requests.
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def start(self) -> None:
        self._write_password()
        self._spawn("migrate", ["db", "migrate"])
        if self.processes["migrate"].wait():
            raise self._broke("migrate")
        del self.processes["migrate"]
        for name in COMPONENTS:
            self.start_component(name)
        self.wait_for(self._log_in, "its API server")

    def start_component(self, name: str) -> None:
        self._spawn(name, [name, *COMPONENTS[name]])

    def stop(self, *names: str, grace_s: float = _STOP_S) -> None:
        """End these components, or all of them, with every process that they started."""
        children = [self.processes.pop(name) for name in names or list(self.processes)]
        family = [member for child in children for member in _family(child)]
        if grace_s:
            for child in children:
                child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                deadline = time.monotonic() + grace_s
                for child in children:
                    child.wait(max(0.0, deadline - time.monotonic()))
        for member in [*family, *(member for child in children for member in _family(child))]:
            with contextlib.suppress(psutil.Error):
                member.kill()  # psutil checks that the id still belongs to the same process
        for child in children:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # for orphans, which no family lists
            child.wait()

    def api(self, method: str, path: str, **options: Any) -> Any:
        """Call the REST API. Returns None for something that is not there."""
        response = self._client.request(method, f"/api/v2{path}", **options)
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        return response.raise_for_status().json() if response.content else {}

    def wait_for(self, look: Callable[[], T | None], what: str, patience_s: float = _START_S) -> T:
        give_up_at = time.monotonic() + patience_s
        while time.monotonic() < give_up_at:
            self.check()
            with contextlib.suppress(httpx.HTTPError):
                if found := look():
                    return found
            time.sleep(0.5)
        raise AirflowBroke(f"gave up waiting for {what}; see the logs in {self.home / 'logs'}")

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise self._broke(name)

    def _environment(self, dags: Path) -> dict[str, str]:
        """The user's own Airflow settings are dropped, so that their database is never touched."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        settings = {
            "API__BASE_URL": self.url,
            "API__HOST": "127.0.0.1",
            "API__PORT": self.url.rpartition(":")[2],
            "CLOUDSCHED__LEDGER_CONN_ID": "",
            "CLOUDSCHED__LEDGER_URL": self.ledger_url,
            "CLOUDSCHED__POLL_SECONDS": "1",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "CORE__DAGS_FOLDER": str(dags),
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__HOSTNAME_CALLABLE": f"{__name__}.loopback",
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__PARALLELISM": "4",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
            "CORE__TEST_CONNECTION": "Enabled",
            "DAG_PROCESSOR__REFRESH_INTERVAL": "10",
            "DATABASE__SQL_ALCHEMY_CONN": self._database(_LOCK_S),
            # The UI asks a log server before it reads the disk; it must not find someone else's.
            "LOGGING__TRIGGER_LOG_SERVER_PORT": str(_free_port()),
            "LOGGING__WORKER_LOG_SERVER_PORT": str(_free_port()),
            # The one scheduler, after a long wait for a lock, would take itself for dead and
            # restart its own tasks. It still looks for orphans when it starts.
            "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "1000000",
            "WORKERS__EXECUTION_API_TIMEOUT": "120",  # its first answer is slow on a busy machine
            "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",  # a worker can linger this long after its task
        }
        return {
            **kept,
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            "AIRFLOW_HOME": str(self.home),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def _database(self, lock_s: int) -> str:
        return f"sqlite:///{self.home}/airflow.db?timeout={lock_s}"

    def _write_password(self) -> None:
        """A random one, since other users of this machine can reach loopback too."""
        path = self.home / "simple_auth_manager_passwords.json.generated"
        passwords = json.loads(path.read_text() or "{}") if path.exists() else {}
        self.password = passwords.setdefault("admin", secrets.token_hex(6))
        path.touch(mode=0o600)
        path.write_text(json.dumps(passwords))

    def _log_in(self) -> bool:
        login = {"username": "admin", "password": self.password}
        token = self._client.post("/auth/token", json=login).raise_for_status().json()
        self._client.headers["Authorization"] = f"Bearer {token['access_token']}"
        return True

    def _spawn(self, name: str, arguments: list[str]) -> None:
        env = dict(self.env)
        if name == "api-server" and env[_DATABASE] == self._database(_LOCK_S):
            env[_DATABASE] = self._database(_API_LOCK_S)
        self._log(name).parent.mkdir(exist_ok=True)
        with self._log(name).open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                cwd=self.home,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _log(self, name: str) -> Path:
        return self.home / "logs" / f"{name}.log"

    def _broke(self, name: str) -> AirflowBroke:
        tail = self._log(name).read_text(errors="replace").splitlines()[-15:]
        return AirflowBroke("\n".join([f"Airflow's {name} ended. From {self._log(name)}:", *tail]))


def loopback() -> str:
    return "127.0.0.1"


def _family(child: subprocess.Popen[bytes]) -> list[psutil.Process]:
    if child.poll() is not None:
        return []
    try:
        return [psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)]
    except psutil.Error:
        return []


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
