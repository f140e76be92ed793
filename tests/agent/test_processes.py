import os
import shutil
import signal
import subprocess

import pytest

from airflow_cloudsched.agent import processes


@pytest.fixture(params=["proc", "ps"], autouse=True)
def source(request, monkeypatch):
    if request.param == "ps":
        if shutil.which("ps") is None:
            pytest.skip("there is no ps")
        monkeypatch.setattr(processes, "HAS_PROC", False)


@pytest.fixture
def cat():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        yield child


def test_a_reused_pid_is_not_signalled(cat):
    earlier = processes.Process(cat.pid, start="another time")
    earlier.send(signal.SIGKILL)
    assert not earlier.is_alive()
    cat.stdin.close()
    assert cat.wait() == 0


def test_a_zombie_counts_as_dead(cat, rig):
    process = processes.identify(cat.pid)
    process.send(signal.SIGKILL)
    rig.until(lambda: not process.is_alive())
    os.kill(cat.pid, 0)  # not reaped yet


def test_a_family_is_listed_parents_first(cat):
    me, child = processes.identify(os.getpid()), processes.identify(cat.pid)
    family = processes.family([child, me])
    assert family[0] == me
    assert family.count(child) == 1
