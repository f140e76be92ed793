"""Find a detailed corner of the Mandelbrot set, and draw it.

The stages are wide, narrow, wide and narrow, so the pool grows, shrinks and grows again.
The long narrow job runs on a spot VM of its own, is revoked, and resumes from its checkpoint.
There is no `>>`: the files that the jobs read and write make the graph.
"""

import os
from datetime import timedelta

from airflow.sdk import DAG

from airflow_cloudsched import SpotOperator, VMOperator, VMPool

PARTS = 4

with DAG("mandelbrot", doc_md=__doc__, default_args={"code": "mandelbrot_code/"}):
    max_cost = float(os.environ.get("DEMO_MAX_COST", "1"))
    with VMPool("workers", cloud_conn_id="local", max_cost=0.75 * max_cost, jobs_per_vm=1):
        VMOperator.partial(task_id="survey", expected_runtime=timedelta(seconds=6)).expand_kwargs(
            [
                {"command": f"python3 survey.py {n} {PARTS}", "output_files": [f"survey/{n}.json"]}
                for n in range(PARTS)
            ]
        )
        SpotOperator(
            task_id="dive",
            cloud_conn_id="local",
            max_cost=0.25 * max_cost,
            command="python3 dive.py",
            input_files=["survey/"],
            output_files=["view.json"],
            expected_runtime=timedelta(seconds=12),
            checkpoint="ckpt/",
            checkpoint_every=timedelta(seconds=3),
            simulate_revocations=[timedelta(seconds=1)],
        )
        VMOperator.partial(
            task_id="render", input_files=["view.json"], expected_runtime=timedelta(seconds=8)
        ).expand_kwargs(
            [
                {"command": f"python3 render.py {n} {PARTS}", "output_files": [f"rows/{n}.json"]}
                for n in range(PARTS)
            ]
        )
        VMOperator(
            task_id="paint",
            command="python3 paint.py",
            input_files=["rows/"],
            output_files=["mandelbrot.png"],
            expected_runtime=timedelta(seconds=2),
        )
