import pytest

from airflow_cloudsched.control import pool_step, short_jobs
from airflow_cloudsched.control.job_log import JobEnd
from tests.support.fake_run import FakeRun, job
from tests.support.sleep import instead_of_sleep


def second_job(url, monkeypatch, predicted_s, real_s, *others):
    """It has just been submitted, and the first job's VM is idle."""
    run = FakeRun(url, [job("a", 5), job("b", predicted_s, "a"), *others], min_vms=1, max_vms=1)
    run.commands["b"] = str(real_s)
    run.open().run_until(lambda: run.site.starts)
    run.site.advance(10)
    run.step()
    run.schedule()
    run.schedule()
    assert not run.starts_of("b")
    instead_of_sleep(monkeypatch, run.site.advance)
    return run


def see_through(run, name="b"):
    began = run.site.now
    return short_jobs.see_through(run.controller, run.jobs[name, -1]), run.site.now - began


@pytest.mark.parametrize(("predicted_s", "real_s"), [(None, 1), (1, 1), (9, 1), (4, 5), (9, 10)])
def test_a_short_job_on_an_idle_vm_needs_no_trigger(sqlite_url, monkeypatch, predicted_s, real_s):
    end, stayed_s = see_through(second_job(sqlite_url, monkeypatch, predicted_s, real_s))
    assert end == JobEnd(None, "")
    assert stayed_s <= real_s + 2


@pytest.mark.parametrize(("predicted_s", "most_s"), [(None, 3), (9, 12), (10, 0), (60, 0)])
def test_a_long_job_is_started_and_left_to_a_trigger(sqlite_url, monkeypatch, predicted_s, most_s):
    run = second_job(sqlite_url, monkeypatch, predicted_s, 60)
    end, stayed_s = see_through(run)
    assert end is None
    assert stayed_s <= most_s
    run.site.advance(1)
    assert len(run.starts_of("b")) == 1
    assert set(run.finish().states.values()) == {"done"}


@pytest.mark.parametrize("by_itself", [True, False])
def test_a_task_leaves_at_once_if_a_step_gives_the_vm_to_another_job(
    sqlite_url, monkeypatch, by_itself
):
    run, step = second_job(sqlite_url, monkeypatch, 9, 60, job("c", 8, "a")), pool_step.step
    monkeypatch.setattr(pool_step, "step", lambda *its, **_: step(*its) and by_itself)
    assert see_through(run, "c") == (None, 0)
    run.site.advance(1)
    assert (len(run.starts_of("b")), len(run.starts_of("c"))) == (1, 0)


def test_with_no_idle_vm_the_task_neither_steps_nor_stays(sqlite_url):
    run = FakeRun(sqlite_url, [job("a", 1)]).open()
    run.schedule()
    assert see_through(run, "a") == (None, 0)
    assert not run.rows()


def test_a_step_that_fails_does_not_fail_the_task(sqlite_url, monkeypatch, caplog):
    run = second_job(sqlite_url, monkeypatch, 1, 1)

    def fail():
        raise RuntimeError("the cloud is away")

    run.site.before_effect = fail
    assert see_through(run) == (None, 0)
    assert "the cloud is away" in caplog.text
