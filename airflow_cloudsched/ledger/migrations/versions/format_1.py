"""Format 1: budgets, pools, VMs, charges, jobs and files."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cloudsched_budgets",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("pretend", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_budgets"),
        sa.UniqueConstraint("name", "pretend", name="uq_cloudsched_budgets_name_pretend"),
    )
    op.create_table(
        "cloudsched_installation",
        sa.Column("id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_installation"),
    )
    op.create_table(
        "cloudsched_sites",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("conn_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("pretend", sa.Boolean(), nullable=False),
        sa.Column("store", sa.Text(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_sites"),
    )
    op.create_table(
        "cloudsched_files",
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("site_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("executable", sa.Boolean(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["site_id"], ["cloudsched_sites.id"], name="fk_cloudsched_files_site_id"
        ),
        sa.PrimaryKeyConstraint("dag_id", "run_id", "name", name="pk_cloudsched_files"),
    )
    op.create_table(
        "cloudsched_limits",
        sa.Column("budget_id", sa.Integer(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("per", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["budget_id"], ["cloudsched_budgets.id"], name="fk_cloudsched_limits_budget_id"
        ),
        sa.PrimaryKeyConstraint("budget_id", "dag_id", name="pk_cloudsched_limits"),
    )
    op.create_table(
        "cloudsched_pools",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("site_id", sa.Text(), nullable=False),
        sa.Column("budget_id", sa.Integer(), nullable=True),
        sa.Column("max_cost", sa.BigInteger(), nullable=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("offers", sa.JSON(), nullable=False),
        sa.Column("plan", sa.JSON(), nullable=True),
        sa.Column("expected_cost", sa.BigInteger(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("failure", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double(), nullable=True),
        sa.Column("held", sa.BigInteger(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("boot_failures", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("locked_until", sa.Double(), nullable=False),
        sa.Column("stepped_at", sa.Double(), nullable=False),
        sa.Column("synced_at", sa.Double(), nullable=False),
        sa.Column("logged_event", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["budget_id"], ["cloudsched_budgets.id"], name="fk_cloudsched_pools_budget_id"
        ),
        sa.ForeignKeyConstraint(
            ["site_id"], ["cloudsched_sites.id"], name="fk_cloudsched_pools_site_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_pools"),
        sa.UniqueConstraint(
            "dag_id", "run_id", "name", name="uq_cloudsched_pools_dag_id_run_id_name"
        ),
    )
    op.create_table(
        "cloudsched_sightings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("site_id", sa.Text(), nullable=False),
        sa.Column("instance_type", sa.Text(), nullable=False),
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("market", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("available", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["site_id"], ["cloudsched_sites.id"], name="fk_cloudsched_sightings_site_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_sightings"),
    )
    op.create_index("ix_cloudsched_sightings_site_id_at", "cloudsched_sightings", ["site_id", "at"])
    op.create_table(
        "cloudsched_events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_events_pool_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_events"),
    )
    op.create_index("ix_cloudsched_events_pool_id", "cloudsched_events", ["pool_id"])
    op.create_table(
        "cloudsched_jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("asks", sa.JSON(), nullable=False),
        sa.Column("locations", sa.JSON(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("failure", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("submitted_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_jobs_pool_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_jobs"),
    )
    op.create_index("ix_cloudsched_jobs_pool_id_state", "cloudsched_jobs", ["pool_id", "state"])
    op.create_table(
        "cloudsched_tasks",
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_tasks_pool_id"
        ),
        sa.PrimaryKeyConstraint("pool_id", "task_id", "map_index", name="pk_cloudsched_tasks"),
    )
    op.create_table(
        "cloudsched_vms",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("serial", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=True),
        sa.Column("site_id", sa.Text(), nullable=False),
        sa.Column("budget_id", sa.Integer(), nullable=True),
        sa.Column("offer", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("requested_at", sa.Double(), nullable=False),
        sa.Column("paid_until", sa.Double(), nullable=False),
        sa.Column("launched_at", sa.Double(), nullable=True),
        sa.Column("ready_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("launch_reason", sa.Text(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.Column("kept_until", sa.Double(), nullable=True),
        sa.Column("end_kind", sa.Text(), nullable=True),
        sa.Column("end_reason", sa.Text(), nullable=True),
        sa.Column("heartbeat", sa.Double(), nullable=True),
        sa.Column("heard_at", sa.Double(), nullable=True),
        sa.Column("last_order", sa.Integer(), nullable=False),
        sa.Column("sent_order", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["budget_id"], ["cloudsched_budgets.id"], name="fk_cloudsched_vms_budget_id"
        ),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_vms_pool_id"
        ),
        sa.ForeignKeyConstraint(
            ["site_id"], ["cloudsched_sites.id"], name="fk_cloudsched_vms_site_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_vms"),
    )
    op.create_index("ix_cloudsched_vms_pool_id", "cloudsched_vms", ["pool_id"])
    op.create_index("ix_cloudsched_vms_state", "cloudsched_vms", ["state"])
    op.create_table(
        "cloudsched_attempts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("command_started", sa.Double(), nullable=True),
        sa.Column("progress", sa.Double(), nullable=True),
        sa.Column("started_from", sa.Double(), nullable=False),
        sa.Column("restored", sa.Integer(), nullable=True),
        sa.Column("checkpoints", sa.Integer(), nullable=False),
        sa.Column("saved_s", sa.Double(), nullable=False),
        sa.Column("drained_by", sa.Double(), nullable=True),
        sa.Column("logged", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["cloudsched_jobs.id"], name="fk_cloudsched_attempts_job_id"
        ),
        sa.ForeignKeyConstraint(
            ["vm_id"], ["cloudsched_vms.id"], name="fk_cloudsched_attempts_vm_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_attempts"),
    )
    op.create_index("ix_cloudsched_attempts_job_id", "cloudsched_attempts", ["job_id"])
    op.create_index("ix_cloudsched_attempts_vm_id", "cloudsched_attempts", ["vm_id"])
    op.create_table(
        "cloudsched_charges",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("budget_id", sa.Integer(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("per_hour", sa.BigInteger(), nullable=False),
        sa.Column("starts", sa.Double(), nullable=False),
        sa.Column("ends", sa.Double(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["budget_id"], ["cloudsched_budgets.id"], name="fk_cloudsched_charges_budget_id"
        ),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_charges_pool_id"
        ),
        sa.ForeignKeyConstraint(
            ["vm_id"], ["cloudsched_vms.id"], name="fk_cloudsched_charges_vm_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_cloudsched_charges"),
    )
    op.create_index(
        "ix_cloudsched_charges_budget_id_starts", "cloudsched_charges", ["budget_id", "starts"]
    )
    op.create_index("ix_cloudsched_charges_pool_id", "cloudsched_charges", ["pool_id"])
    op.create_index("ix_cloudsched_charges_vm_id", "cloudsched_charges", ["vm_id"])
    op.create_table(
        "cloudsched_orders",
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["vm_id"], ["cloudsched_vms.id"], name="fk_cloudsched_orders_vm_id"
        ),
        sa.PrimaryKeyConstraint("vm_id", "number", name="pk_cloudsched_orders"),
    )
    op.create_table(
        "cloudsched_checkpoints",
        sa.Column("pool_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("attempt_id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("done", sa.Double(), nullable=False),
        sa.Column("saved", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["cloudsched_attempts.id"], name="fk_cloudsched_checkpoints_attempt_id"
        ),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["cloudsched_pools.id"], name="fk_cloudsched_checkpoints_pool_id"
        ),
        sa.PrimaryKeyConstraint("pool_id", "number", name="pk_cloudsched_checkpoints"),
    )
    installation = sa.table("cloudsched_installation", sa.column("id"))
    op.execute(installation.insert().values(id=uuid.uuid4().hex[:16]))
