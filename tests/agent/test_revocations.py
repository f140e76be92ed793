import sys
import time
from pathlib import Path

import pytest

from airflow_cloudsched.runners.base import Rehearsal
from tests.agent.checkpointed import run, saved, saved_text, submit
from tests.agent.faulty_store import Faulty

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs to see signal handlers")

MARKED = "echo old >ckpt/state; mark; touch ~/up; "
LISTENER = """
cat >job.py <<'END'
import os, pathlib, signal, time
def save(*_):
    with open(os.environ["HOME"] + "/heard", "a") as file:
        print(os.getpid(), file=file)
    pathlib.Path("ckpt/state").write_text("fresh")
    pathlib.Path(os.environ["CLOUDSCHED_CHECKPOINT_READY"]).touch()
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGINT, save)
if os.fork():
    pathlib.Path.home().joinpath("up").write_text(str(os.getpid()))
time.sleep(100)
END
"""


def test_a_notice_shows_at_once_and_the_next_mark_is_saved(agent):
    submit(agent, MARKED + "await go; unmark; echo new >ckpt/state; mark; sleep 100")
    agent.until(agent.home("up").exists)
    at = agent.give_notice(100)
    agent.until(lambda: agent.runner.heartbeat("vm").revoked_at == at)
    agent.until(lambda: saved(agent))
    assert agent.run("echo ran", "late").outcome == "interrupted"
    agent.home("go").touch()
    heartbeat = agent.ended()
    assert (heartbeat.ended, list(heartbeat.jobs)) == ("revoked", ["a"])
    assert (agent.result().outcome, agent.log("late")) == ("interrupted", "")
    assert saved_text(agent, saved(agent)[-1]) == "new"


@linux_only
@pytest.mark.parametrize("name", ["SIGUSR1", "SIGINT"])
def test_the_signal_reaches_the_program_and_spares_the_rest(agent, name):
    around = "trap : EXIT; (sleep 100 || touch ~/hurt) & python3 job.py | cat"
    submit(agent, LISTENER + around + "; touch ~/hurt", signal=name)
    program = agent.pid_in("up")
    agent.send(agent.runner.drain_order("a", 100))
    result = agent.result()
    assert (result.outcome, result.exit_code) == ("interrupted", -15)
    assert agent.home("heard").read_text().split() == [str(program)]
    assert not agent.home("hurt").exists()
    assert [each.size for each in saved(agent)] == [len("fresh")]
    assert agent.run("true", "next").outcome == "ok"


@linux_only
@pytest.mark.parametrize("other_trap", ["", "trap : EXIT; "])
def test_a_job_that_saves_and_exits_on_the_signal_is_interrupted_not_done(agent, other_trap):
    trap = "trap 'unmark; echo fresh >ckpt/state; mark; exit 0' USR1; "
    submit(agent, other_trap + trap + MARKED + "await never", signal="SIGUSR1")
    agent.until(agent.home("up").exists)
    agent.give_notice(100)
    assert agent.result().outcome == "interrupted"
    assert saved(agent)[-1].size == len("fresh\n")


@linux_only
def test_a_job_with_no_handler_gets_no_signal_and_keeps_its_last_mark(agent):
    submit(agent, MARKED + "await go", signal="SIGUSR1")
    agent.until(agent.home("up").exists)
    agent.give_notice(100)
    agent.until(lambda: saved(agent))
    agent.home("go").touch()
    assert agent.result().outcome == "ok"
    assert "has a handler for SIGUSR1" in agent.log()


def test_an_upload_that_cannot_finish_is_not_begun(rig):
    rig.start_on(Faulty(rig.store, lambda method, *_: method == "upload" and time.sleep(0.5)))
    more = "await go; unmark; for n in {1..1000}; do echo $n >ckpt/$n; done"
    # The heartbeat can show the notice before the attempt has begun to wait for a mark.
    submit(rig, MARKED + more + "; while :; do mark; sleep 1; done", every_s=0)
    rig.until(lambda: saved(rig))
    rig.give_notice(100)
    rig.until(lambda: rig.runner.heartbeat("vm").revoked_at)
    rig.home("go").touch()
    assert (rig.result().outcome, len(saved(rig))) == ("interrupted", 1)
    assert "its upload needs" in rig.log()


def test_a_job_without_checkpoints_runs_on_and_may_finish(agent):
    agent.submit("touch ~/up; until [ -e ~/go ]; do sleep 0.02; done")
    agent.until(agent.home("up").exists)
    agent.give_notice(100)
    agent.until(lambda: agent.runner.heartbeat("vm").revoked_at)
    agent.home("go").touch()
    assert (agent.ended().ended, agent.result().outcome) == ("revoked", "ok")


def test_a_job_that_outlasts_the_notice_is_interrupted(agent):
    agent.submit("trap '' TERM; echo $$ >~/pid; sleep 100")
    pid = agent.pid_in("pid")
    agent.give_notice(1)
    assert (agent.ended().ended, agent.result().outcome) == ("revoked", "interrupted")
    assert not agent.is_alive(pid)


def test_a_source_of_notices_that_is_not_known_ends_the_vm(rig):
    assert "not a source of notices" in rig.start(notices="nonsense").ended().detail


def test_a_drain_may_come_before_its_attempt(agent):
    agent.send(agent.runner.drain_order("a", 100))
    assert (run(agent, "echo ran").outcome, agent.log()) == ("interrupted", "")


def test_a_rehearsal_with_notice_saves_first(agent):
    job = "while :; do unmark; echo 1 >ckpt/state; mark; sleep 0.05; done"
    submit(agent, job, job={"rehearsal": Rehearsal(0, notice_s=100)})
    heartbeat = agent.ended()
    assert (heartbeat.ended, agent.result().outcome) == ("rehearsal", "interrupted")
    assert heartbeat.revoked_at > heartbeat.at
    assert saved(agent)


def test_a_rehearsal_without_notice_leaves_only_a_heartbeat(agent):
    job = "trap 'touch ~/heard' TERM USR1; " + MARKED + "await never"
    submit(agent, job, signal="SIGUSR1", job={"rehearsal": Rehearsal(0.5)})
    heartbeat = agent.ended()
    assert (heartbeat.ended, heartbeat.revoked_at) == ("rehearsal", None)
    assert list(heartbeat.jobs) == ["a"]
    assert (agent.runner.result("a"), saved(agent)) == (None, [])
    assert not agent.home("heard").exists()


def test_a_rehearsal_during_an_upload_leaves_bytes_and_no_checkpoint(agent):
    job = "echo 1 >ckpt/one; echo 2 >ckpt/two; mark; sleep 100"
    submit(agent, job, every_s=0, job={"rehearsal": Rehearsal(0, 30, during_upload=True)})
    assert agent.ended().ended == "rehearsal"
    assert (agent.runner.result("a"), saved(agent)) == (None, [])
    assert len([file for file in (agent.folder / "store" / "s").rglob("*") if file.is_file()]) == 1


def test_a_job_that_ends_first_is_not_rehearsed(agent):
    assert agent.run("true", rehearsal=Rehearsal(100)).outcome == "ok"
    assert agent.run("true", "b").outcome == "ok"


def test_progress_is_in_the_heartbeat_and_junk_is_ignored(rig):
    rig.start(heartbeat_s=0.02).submit('echo "$CLOUDSCHED_PROGRESS" >~/name; sleep 100')
    file = rig.until(lambda: rig.home("name").exists() and rig.home("name").read_text().strip())

    def progress_after(text):
        Path(file).write_bytes(text)
        for _ in range(2):
            last = rig.until(lambda: rig.runner.heartbeat("vm"))
            rig.until(lambda last=last: rig.runner.heartbeat("vm").at != last.at)
        return rig.runner.heartbeat("vm").jobs["a"].progress

    rig.until(lambda: (beat := rig.runner.heartbeat("vm")) and beat.jobs)
    assert [progress_after(text) for text in (b"0.5\n", b"nan", b"7", b"", b"\xff")] == [0.5] * 5
    rig.send(rig.runner.cancel_order("a"))
    rig.until(lambda: not rig.runner.heartbeat("vm").jobs)


@pytest.mark.parametrize("idle_s", [0.5, 6000])
def test_a_held_vm_keeps_its_failed_jobs_folder_until_the_hold_ends_and_no_longer(rig, idle_s):
    until = time.time() + 2
    rig.submit("touch clue; exit 1", keep_folder_on_failure=True)
    rig.submit("true", "b", keep_folder_on_failure=True)
    rig.send(rig.runner.lease_order(until, hold=True))
    heartbeat = rig.start(idle_s=idle_s).ended()
    assert (heartbeat.ended, heartbeat.at >= until) == ("idle", True)
    assert Path(rig.result().kept_folder, "clue").exists()
    assert rig.result("b").kept_folder is None
