"""Count the words in this folder's Python files, one job for each file.

It shows a budget shared between runs, a map whose size is known only at run time, files sent
from the Airflow worker, and a job's result read by an ordinary task.
"""

from pathlib import Path

from airflow.sdk import DAG, task

from airflow_cloudsched import Budget, VMOperator, VMPool

team = Budget("examples", usd=5, per="day")


@task
def list_files() -> list[dict[str, object]]:
    return [
        {"input_files": {"text": str(path)}, "output_files": {"count": f"counts/{path.name}"}}
        for path in sorted(Path(__file__).parent.glob("*.py"))
    ]


@task
def announce(result: dict[str, object]) -> None:
    print(f"{result['last_line']} words, added up on {result['vm']}")


with DAG("word_count", doc_md=__doc__):
    files = list_files()
    with VMPool("workers", cloud_conn_id="local", max_cost=0.50, budget=team, max_vms=4):
        counts = VMOperator.partial(task_id="count", command="wc -w < text > count").expand_kwargs(
            files
        )
        total = VMOperator(
            task_id="add",
            command="cat counts/* | awk '{ sum += $1 } END { print sum }'",
            input_files=["counts/"],
        )
        # These file names are unknown until the DAG runs, so this dependency is written out.
        counts >> total
    announce(total.output)
