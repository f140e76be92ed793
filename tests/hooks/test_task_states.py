from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_cloudsched.hooks.task_states import read_states
from tests.support.fake_run import job


def test_a_copy_of_a_map_is_told_from_a_task_with_the_same_key(monkeypatch):
    truth = {
        ("m", 0): "success",
        ("m", 1): "deferred",
        ("m_0", -1): None,
        ("n", 0): "failed",
        ("unexpanded", -1): None,
        ("step_1", -1): "scheduled",
        ("not_ours", -1): "running",
    }

    def get_task_states(dag_id, run_ids, task_ids):
        states = {
            task if index < 0 else f"{task}_{index}": state
            for (task, index), state in truth.items()
            if task_ids is None or task in task_ids
        }
        return {run_ids[0]: states}

    monkeypatch.setattr(RuntimeTaskInstance, "get_task_states", get_task_states)
    maps = [job(name, 1, copies=2) for name in ("m", "n", "unexpanded")]
    assert read_states("d", "r", [*maps, job("m_0", 1), job("step_1", 1)]) == {
        ("m", 0): "done",
        ("m", 1): "running",
        ("m_0", -1): "waiting",
        ("n", 0): "failed",
        ("unexpanded", -1): "waiting",
        ("step_1", -1): "queued",
    }
