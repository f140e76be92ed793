import json
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from airflow_cloudsched.agent import protocol
from airflow_cloudsched.clouds.zipapps import agent_zipapp
from airflow_cloudsched.runners.base import StoredFile
from tests.agent.faulty_store import Faulty

STUBBORN = "trap '' TERM; echo $$ >~/pid; sleep 100"


def renew_until_it_runs(rig):
    """Keep a short lease going until the stubborn script has started, however slow the host."""

    def renew():
        rig.send(rig.runner.lease_order(time.time() + 1))
        return (rig.folder / "disk" / "home" / "pid").exists()

    rig.until(renew)


def test_heartbeats_go_on_during_the_init_script_and_jobs_wait_for_it(rig):
    rig.start(init="until [ -e go ]; do sleep 0.02; done; echo set >>made", heartbeat_s=0.05)
    rig.submit("cat ~/made")
    first = rig.until(lambda: rig.runner.heartbeat("vm"))
    rig.until(lambda: rig.runner.heartbeat("vm").at > first.at)
    assert (rig.runner.heartbeat("vm").ready_at, rig.runner.result("a")) == (None, None)
    rig.until((rig.folder / "disk" / "home").exists)
    (rig.folder / "disk" / "home" / "go").touch()
    assert (rig.result().outcome, rig.log()) == ("ok", "set\n")
    rig.until(lambda: rig.runner.heartbeat("vm").ready_at)


def test_a_failed_init_script_ends_the_vm_with_the_tail_of_its_output(rig):
    rig.submit("echo ran")
    heartbeat = rig.start(init="seq 100000; echo no such package >&2; exit 7").ended()
    assert (heartbeat.ended, heartbeat.ready_at) == ("init_failed", None)
    assert heartbeat.detail.startswith("the init script exited with code 7\n")
    assert heartbeat.detail.endswith("100000\nno such package")
    assert len(heartbeat.detail) < 5000
    assert rig.log() == ""


def test_a_missing_init_script_ends_the_vm(rig):
    assert rig.start(init_script="absent").ended().ended == "init_failed"


def test_a_lapsed_lease_interrupts_even_a_job_that_ignores_sigterm(rig):
    rig.submit(STUBBORN)
    renew_until_it_runs(rig.start(lease_s=1))
    assert rig.ended().ended == "lease"
    assert rig.runner.result("a").outcome == "interrupted"
    assert not rig.is_alive(rig.pid_in("pid"))


def test_the_lease_holds_when_the_init_script_never_returns(rig):
    renew_until_it_runs(rig.start(lease_s=1, init=STUBBORN))
    heartbeat = rig.ended()
    assert (heartbeat.ended, heartbeat.ready_at) == ("lease", None)
    assert not rig.is_alive(rig.pid_in("pid"))


def test_a_lease_only_moves_later(rig):
    rig.send(rig.runner.lease_order(time.time() + 120))
    rig.send(rig.runner.lease_order(0))
    assert rig.start(lease_s=0).run("sleep 1.2").outcome == "ok"


def test_a_vm_ends_when_idle_but_not_while_it_sets_up_or_works(rig):
    rig.submit("sleep 0.7")
    assert rig.start(idle_s=0.1, init="sleep 0.7").ended().ended == "idle"
    assert rig.runner.result("a").outcome == "ok"


@pytest.mark.parametrize(
    ("order", "problem"),
    [
        (b'{"version": 2}', "has protocol version 2"),
        (b"{", "is corrupt"),
        (b'{"version": 1, "kind": "dance"}', "is not an order"),
    ],
)
def test_an_order_that_is_not_understood_ends_the_vm(agent, order, problem):
    agent.store.write("vms/vm/orders/1.json", order)
    assert agent.ended().ended == "error"
    assert f"vms/vm/orders/1.json {problem}" in agent.ended().detail


def test_the_vm_powers_off_even_if_its_store_cannot_be_opened(rig):
    assert rig.start(store="nonsense").ended() is None


def test_boot_data_must_give_the_power_off_command(rig):
    zipapp, boot = rig.folder / "agent.pyz", rig.folder / "boot.json"
    zipapp.write_bytes(agent_zipapp())
    fields = protocol.stamp(vars(rig.boot()))
    del fields["power_off"]
    boot.write_text(json.dumps(fields))
    run = subprocess.run([sys.executable, zipapp, boot], capture_output=True, text=True)
    assert run.returncode == 1
    assert "power_off" in run.stderr


def test_the_lease_holds_when_the_store_hangs(rig):
    released = threading.Event()
    pid = rig.folder / "disk" / "home" / "pid"
    rig.submit(STUBBORN)
    rig.start_on(Faulty(rig.store, lambda *_: pid.exists() and released.wait()), lease_s=1)
    try:
        renew_until_it_runs(rig)
        rig.until(lambda: not rig.thread.is_alive())
        assert not rig.is_alive(rig.pid_in("pid"))
    finally:
        released.set()


def test_a_job_survives_a_store_that_fails_every_call_at_first(rig):
    calls = Counter()

    def fail_twice(*call):
        calls[call] += 1
        if calls[call] <= 2:
            raise OSError("hiccup")

    rig.store.write("k", b"data\n")
    rig.start_on(Faulty(rig.store, fail_twice), init="true")
    result = rig.run("tee out <in", inputs=(StoredFile("in", "k", 5),), outputs=("out",))
    assert (result.outcome, rig.log()) == ("ok", "data\n")
    assert rig.store.read(result.outputs[0].key) == b"data\n"


def test_an_output_that_the_store_keeps_refusing_fails_the_job(rig):
    def refuse_uploads(method, *_):
        if method == "upload":
            raise OSError("disk full")

    rig.start_on(Faulty(rig.store, refuse_uploads), patience_s=0.1)
    result = rig.run("touch out", outputs=("out",))
    assert (result.outcome, result.detail) == (
        "failed",
        "output 'out' could not be stored: disk full",
    )


def test_the_result_is_written_last(rig):
    keys = []
    rig.start_on(Faulty(rig.store, lambda method, *rest: method != "exists" and keys.extend(rest)))
    rig.run("echo hi | tee out", outputs=("out",))
    written = [key for key in keys if str(key).startswith("attempts/")]
    assert len(written) == 3
    assert written[-1] == "attempts/a/result.json"


def test_an_unexpected_error_ends_the_vm_and_is_no_fault_of_the_job(rig):
    rig.start_on(Faulty(rig.store, lambda method, *_: method == "upload" and 1 / 0))
    assert rig.run("touch out", outputs=("out",)).outcome == "interrupted"
    rig.until(lambda: rig.runner.heartbeat("vm").ended == "error")
    assert "ZeroDivisionError" in rig.runner.heartbeat("vm").detail
