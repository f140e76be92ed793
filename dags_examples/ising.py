"""Cool a two-dimensional magnet on spot VMs, and rehearse three revocations on the way.

The first gives notice, the second gives none, and the third comes in the middle of an upload.
The picture of the spins is the same, byte for byte, as from a run that is never broken.
A job this short saves no money, since each of its four VMs is billed for a whole minute.
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_cloudsched import Revocation, SpotOperator

SECOND = timedelta(seconds=1)

with DAG("ising", doc_md=__doc__):
    SpotOperator(
        task_id="anneal",
        cloud_conn_id="local",
        max_cost=0.10,
        code="ising_code/",
        command="python3 anneal.py 0.1",
        output_files=["spins.pbm"],
        expected_runtime=25 * SECOND,
        finish_within=timedelta(minutes=30),
        checkpoint="ckpt/",
        checkpoint_every=2 * SECOND,
        checkpoint_signal="SIGUSR1",
        simulate_revocations=[
            Revocation(after=4 * SECOND),
            Revocation(after=9 * SECOND, notice=0 * SECOND),
            Revocation(after=13 * SECOND, during_upload=True),
        ],
    )
