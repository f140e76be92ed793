from airflow_cloudsched.core.dispatch import assign
from airflow_cloudsched.core.offers import Needs, Offer
from airflow_cloudsched.core.pool_state import VM, PoolState, Running
from airflow_cloudsched.core.workflow import Task, Workflow

OFFER = Offer("four", 4, 16, 1, boot_s=0, stop_s=5)


def vm(name, ready=True, paid_until=100):
    return VM(name, OFFER, 0, ready, paid_until)


def assigned(tasks, vms, running=None, jobs_per_vm=None):
    running = running or {}
    ready = [task.id for task in tasks if not task.parents and task.id not in running]
    return assign(PoolState(10, Workflow(tasks), {}, running, ready, vms, 0, 0), vms, jobs_per_vm)


def test_the_job_with_the_longest_tail_goes_first():
    tasks = [Task("long", runtime=50), Task("short", runtime=1), Task("after", ("short",), 99)]
    assert assigned(tasks, [vm("a")], jobs_per_vm=1) == {"short": "a"}


def test_jobs_fit_by_cpus_and_memory():
    tasks = [
        Task(f"j{n}", needs=needs) for n, needs in enumerate([Needs(3), Needs(2), Needs(1, 17)])
    ]
    assert assigned([*tasks, Task("fits")], [vm("a")]) == {"j0": "a", "fits": "a"}


def test_a_busy_vm_is_filled_so_that_an_idle_one_can_go():
    tasks = [Task("old"), Task("new")]
    assert assigned(tasks, [vm("busy"), vm("idle")], {"old": Running(0, "busy")}) == {"new": "busy"}


def test_a_vm_that_is_booting_or_has_lapsed_gets_no_job():
    assert not assigned([Task("j")], [vm("booting", ready=False), vm("lapsed", paid_until=14)])
