from airflow_cloudsched.core.outlook import Progress, look_ahead
from airflow_cloudsched.core.pool_state import Running
from tests.support.fake_run import delay, job


def test_two_wide_maps_are_joined_by_one_node():
    outlook = look_ahead([job("a", 1, copies=300), job("b", 1, "a", copies=300)], {}, 0)
    assert sum(len(task.parents) for task in outlook.tasks) == 600
    assert outlook.count_jobs() == (0, 600)


def test_what_follows_a_finished_task_has_been_due_since_it_ended():
    specs = [job("a", 1), job("b", 1, "a"), delay("c", 1, "a"), job("d", 1, "b")]
    outlook = look_ahead(specs, {("a", -1): Progress("done", 50, seconds=3)}, 0)
    assert (outlook.due, outlook.running) == ({"b": 50}, {"c": Running(50)})


def test_a_failure_drops_only_the_descendants_that_need_success():
    specs = [job("a", 1), job("b", 1, "a"), job("c", 1, "b"), job("d", 1, "c", needs_success=False)]
    outlook = look_ahead(specs, {("a", -1): Progress("failed", 5)}, 0)
    assert (set(outlook.finished), set(outlook.due)) == ({"a", "b", "c"}, {"d"})
