import itertools
import os
import subprocess
import sys
import threading
import time

import pytest

from airflow_cloudsched.agent.boot import Boot
from airflow_cloudsched.agent.notices import NoticeFile
from airflow_cloudsched.agent.vm import VM
from airflow_cloudsched.clouds.zipapps import agent_zipapp
from airflow_cloudsched.runners.agent import AgentRunner
from airflow_cloudsched.runners.base import JobSpec
from airflow_cloudsched.stores.folder import FolderStore
from tests.support import waiting


class Rig:
    """One agent and its controller's side. Powering off only makes a file."""

    def __init__(self, folder):
        self.folder = folder
        self.vm = "vm"
        self.store = FolderStore(folder / "store")
        self.runner = AgentRunner(self.store)
        self.process = self.thread = self._vm = None
        self._numbers = itertools.count(1)

    def boot(self, *, lease_s=120, init=None, **fields):
        if init is not None:
            self.store.write("init.sh", init.encode())
        defaults = {
            "vm": self.vm,
            "store": self.store.url,
            "folder": str(self.folder / "disk"),
            "path": "/usr/bin:/bin",
            "power_off": ["/bin/sh", "-c", ': > "$0"', str(self.folder / "off")],
            "lease_end": time.time() + lease_s,
            "idle_s": 120,
            "stop_s": 4,
            "init_script": None if init is None else "init.sh",
            "notices": (self.folder / "notice").as_uri(),
            "poll_s": 0.02,
        }
        return Boot(**defaults | fields)

    def start(self, python=sys.executable, **fields):
        """Run the zipapp."""
        zipapp, boot = self.folder / "agent.pyz", self.folder / "boot.json"
        zipapp.write_bytes(agent_zipapp())
        self.boot(**fields).save(boot)
        self.process = subprocess.Popen(
            [python, "-I", "-S", zipapp, boot], env={**os.environ, "LAUNCHER_SECRET": "x"}
        )
        return self

    def start_on(self, store, **fields):
        """Run the agent in this process, on a store that a test can break."""
        self._vm = VM(self.boot(**fields), store)
        self.thread = threading.Thread(target=self._vm.live, daemon=True)
        self.thread.start()

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(30)
        if self.thread:
            self._vm.ending.begin("error")
            self.thread.join(30)

    def send(self, order):
        self.runner.send(self.vm, next(self._numbers), order)

    def submit(self, command, attempt="a", **fields):
        self.send(self.runner.run_order(attempt, JobSpec(command, **fields)))

    def run(self, command, attempt="a", **fields):
        self.submit(command, attempt, **fields)
        return self.result(attempt)

    def result(self, attempt="a"):
        return self.until(lambda: self.runner.result(attempt))

    def log(self, attempt="a"):
        chunks = (self.runner.output(attempt, number) for number in itertools.count())
        return "".join(itertools.takewhile(lambda chunk: chunk is not None, chunks))

    def ended(self):
        """The last heartbeat, once the agent has powered off."""
        self.until((self.folder / "off").exists)
        return self.runner.heartbeat(self.vm)

    def give_notice(self, seconds):
        at = time.time() + seconds
        NoticeFile(self.folder / "notice").post(at)
        return at

    def home(self, name):
        return self.folder / "disk" / "home" / name

    def pid_in(self, name):
        """The pid that a script wrote to a file in its home."""
        file = self.home(name)
        return int(self.until(lambda: file.exists() and file.read_text()))

    is_alive = staticmethod(waiting.is_running)
    until = staticmethod(waiting.until)


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "a vm é%20")
    rig.folder.mkdir()
    yield rig
    rig.stop()


@pytest.fixture
def agent(rig):
    return rig.start()
