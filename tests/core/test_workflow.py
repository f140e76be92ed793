import pytest

from airflow_cloudsched.core.workflow import Task, Workflow
from airflow_cloudsched.errors import BadInput


def test_tasks_keep_the_given_order_and_order_puts_parents_first():
    workflow = Workflow([Task("b", ("a", "a")), Task("a")])
    assert (list(workflow.tasks), workflow.order) == (["b", "a"], ["a", "b"])


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([Task("a"), Task("a")], "duplicate task id 'a'"),
        ([Task("a", ("ghost",))], "'a' has an unknown parent, 'ghost'"),
        ([Task("a", ("a",))], "cycle a -> a"),
        ([Task("after", ("a",)), Task("a", ("b",)), Task("b", ("a",))], "cycle a -> b -> a"),
    ],
)
def test_a_broken_graph_names_the_task(tasks, message):
    with pytest.raises(BadInput, match=message):
        Workflow(tasks)


def test_a_very_long_chain_needs_no_recursion():
    chain = [Task(str(n), (str(n - 1),), 1) for n in range(1, 100_000)]
    assert Workflow([Task("0"), *chain]).rank["99999"] == 99_999
    with pytest.raises(BadInput, match=r"0 -> 1 -> .* -> \.\.\. -> 0$"):
        Workflow([Task("0", ("99999",)), *chain])
