import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from airflow_cloudsched.clouds.base import CloudUnreachable
from airflow_cloudsched.clouds.local_vm.record import Host, Launch, Record

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's adoption of orphans")

LAUNCHER = """
import os, pickle, signal, sys
cloud, request = pickle.load(sys.stdin.buffer)
{before}
cloud.launch(request)
"""
CRASH_ONCE_THE_REQUEST_IS_SENT = """
import subprocess
def crash(self, request, **_):
    self.stdin.write(request)
    self.stdin.close()
    os._exit(9)
subprocess.Popen.communicate = crash
"""


def launcher(local, before=""):
    """A process that launches once its input is closed."""
    process = subprocess.Popen(
        [sys.executable, "-c", LAUNCHER.format(before=before)], stdin=subprocess.PIPE
    )
    process.stdin.write(pickle.dumps((local.cloud, local.request())))
    return process


def finish(*launchers):
    for process in launchers:
        process.stdin.close()
    return [process.wait(60) for process in launchers]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def busy_vm(local):
    """The top process, the guard, the agent, a job, and a daemon that left the job."""
    local.launch()
    local.submit("(setsid sh -c 'echo $$; exec sleep 100' &); exec sleep 100")
    daemon = psutil.Process(int(local.until(lambda: local.runner.output("a", 0))))
    top = psutil.Process(local.cloud.pid("lab", "vm"))
    [guard] = top.children()
    [agent] = (child for child in guard.children() if child != daemon)
    [job] = agent.children()
    return {"top": top, "guard": guard, "agent": agent, "job": job, "daemon": daemon}


def record_of(folder, key, host, at):
    record = Record(folder, "lab", key)
    nobody = (os.getpid(), "another start time")
    record.claim(Launch("pool", "local.small", at, host, nobody, nobody))
    return record


def test_a_vm_is_detached_from_its_launcher(local):
    read_end, write_end = os.pipe()
    os.set_inheritable(write_end, True)
    before = set(psutil.Process().children(recursive=True))
    local.launch()
    assert set(psutil.Process().children(recursive=True)) <= before
    assert os.getsid(local.cloud.pid("lab", "vm")) != os.getsid(0)
    os.close(write_end)
    os.set_blocking(read_end, False)
    assert os.read(read_end, 1) == b""
    os.close(read_end)


def test_a_vm_outlives_its_launcher_and_inherits_nothing_from_it(local):
    before = "os.environ['SECRET'] = 'x'; signal.signal(signal.SIGQUIT, signal.SIG_IGN)"
    assert finish(launcher(local, before)) == [0]
    check = "import signal, sys; print(sys.prefix == sys.base_prefix, int(signal.getsignal(3)))"
    assert local.run(f"test -z \"$SECRET\"; python3 -c '{check}'").last_line == "True 0"


def test_launchers_that_race_make_one_vm(local, folder):
    starts = folder / "starts"
    local.submit(f"echo $PPID >>'{starts}'")
    assert finish(*[launcher(local) for _ in range(5)]) == [0] * 5
    local.until(lambda: local.runner.result("a"))
    local.end_all()
    assert len(starts.read_text().split()) == 1


@pytest.mark.parametrize(
    "crash",
    [
        "import subprocess; subprocess.run = lambda *a, **k: os._exit(9)",
        "import subprocess; subprocess.Popen.communicate = lambda *a, **k: os._exit(9)",
        CRASH_ONCE_THE_REQUEST_IS_SENT,
    ],
    ids=["before the start", "before the request is sent", "after the request is sent"],
)
def test_a_launch_can_be_repeated_after_its_launcher_crashed(local, crash):
    assert finish(launcher(local, crash)) == [9]
    local.launch()
    assert local.run("echo once").outcome == "ok"
    assert len(local.cloud.live("lab")) == 1


@linux_only
@pytest.mark.parametrize("victim", ["top", "guard", "agent"])
def test_a_killed_vm_clears_up_with_nobody_looking(local, folder, victim):
    processes = busy_vm(local)
    killed_at = time.time()
    processes[victim].kill()
    local.until(lambda: not any(map(is_alive, processes.values())))
    assert list((folder / "work").iterdir()) == []
    gone_at = time.time()
    assert killed_at <= local.ended().ended <= gone_at
    assert local.runner.result("a") is None


@linux_only
def test_a_hung_vm_can_be_ended_and_has_ended_only_when_all_of_it_is_gone(local, folder):
    processes = busy_vm(local)
    for process in processes.values():
        process.suspend()
    local.cloud.end("lab", "vm")
    local.ended()
    assert not any(map(is_alive, processes.values()))
    assert list((folder / "work").iterdir()) == []
    assert local.cloud.pid("lab", "vm") is None


@linux_only
def test_whoever_looks_clears_up_after_both_supervisors_are_killed(local, folder):
    processes = busy_vm(local)
    record = Record(folder, "lab", "vm")
    local.until(lambda: processes["daemon"].pid in [each.pid for each in record.processes()])
    for number in signal.SIGSTOP, signal.SIGKILL:
        processes["top"].send_signal(number)
        processes["guard"].send_signal(number)
    local.ended()
    assert not any(map(is_alive, processes.values()))
    assert list((folder / "work").iterdir()) == []


def test_a_vm_whose_records_are_deleted_ends(local, folder):
    local.launch()
    local.run("true")
    top = psutil.Process(local.cloud.pid("lab", "vm"))
    processes = [top, *top.children(recursive=True)]
    shutil.rmtree(folder / "vms")
    local.until(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("boot_s", [100])
def test_the_lease_holds_during_the_boot_delay(local):
    local.launch(lease_s=0.5)
    local.ended()
    heartbeat = local.runner.heartbeat("vm")
    assert (heartbeat.ended, heartbeat.ready_at) == ("lease", None)


@pytest.mark.parametrize("boot_s", [1])
def test_a_renewal_carries_a_vm_through_its_boot_delay(local, boot_s):
    local.runner.send("vm", 1, local.runner.lease_order(time.time() + 120))
    local.launch(lease_s=0.1)
    heartbeat = local.until(lambda: local.runner.heartbeat("vm"))
    assert heartbeat.ended is None
    assert heartbeat.at >= local.cloud.find("lab", "vm").launched + boot_s


def test_a_reused_pid_is_neither_live_nor_ended_by_us(local, folder):
    record_of(folder, "vm", Host.this(), at=100.0)  # holds this test's own pid
    local.cloud.end("lab", "vm")
    assert local.cloud.find("lab", "vm").ended == 100.0


@pytest.mark.parametrize(
    "difference", [{"name": "elsewhere"}, {"pid_namespace": "a container"}, {"boot": "a namesake"}]
)
def test_another_hosts_vm_is_unknown_not_gone(local, folder, difference):
    record = record_of(folder, "vm", Host.this()._replace(**difference), at=time.time())
    local.cloud.end("lab", "vm")
    assert (local.cloud.find("lab", "vm"), local.cloud.live("lab")) == (None, [])
    assert record.ended() is None


def test_a_vm_from_before_a_reboot_has_ended(local, folder):
    record_of(folder, "vm", Host.this()._replace(boot="earlier"), at=100.0)
    assert local.cloud.find("lab", "vm").ended == 100.0


def test_listing_live_vms_does_not_read_ended_ones(local, folder, monkeypatch):
    for number in range(20):
        record_of(folder, f"vm-{number}", Host.this(), at=100.0).close(200.0)
    assert local.cloud.live("lab") == []
    monkeypatch.setattr(json, "loads", pytest.fail)
    assert local.cloud.live("lab") == []


def test_a_folder_that_cannot_be_used_is_an_unreachable_cloud(local, folder):
    folder.mkdir()
    (folder / "programs").touch()
    with pytest.raises(CloudUnreachable, match="programs"):
        local.launch()
