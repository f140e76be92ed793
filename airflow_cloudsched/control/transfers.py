"""Move a job's files between the Airflow worker, earlier jobs and the pool's store."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import joinedload

from airflow_cloudsched.agent import tree
from airflow_cloudsched.control import jobs
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.core.files import FileRef, rebase
from airflow_cloudsched.core.outlook import Instance, name_of
from airflow_cloudsched.errors import BadInput, JobFailed
from airflow_cloudsched.ledger.tables import FileRow, JobRow, PoolRow
from airflow_cloudsched.runners.base import StoredFile
from airflow_cloudsched.stores.base import Store


def stage_inputs(
    controller: Controller, pool: PoolRow, store: Store, refs: Sequence[FileRef], job: Instance
) -> tuple[StoredFile, ...]:
    staged: list[StoredFile] = []
    for ref in refs:
        if ref.on_host:
            found = list(_from_host(store, ref))
            hint = "there is no such file on this Airflow worker"
        else:
            found = list(_from_run(controller, pool, store, ref, job))
            hint = (
                "no job of this run has made it. Name it in another job's output_files, put it"
                " in the code folder, or give its absolute path on the Airflow worker"
            )
        # A folder that exists and is empty is no mistake.
        empty_folder = Path(ref.location).is_dir() if ref.on_host else ref.location.endswith("/")
        if not found and not (empty_folder and (ref.on_host or _declared(controller, pool, ref))):
            raise BadInput(f"job {name_of(job)!r} reads {ref.location!r}, but {hint}")
        staged += found or [StoredFile(f"{ref.path.rstrip('/')}/", "", 0)]
    return tuple(staged)


def fetch_outputs(controller: Controller, job_id: str) -> dict[str, str]:
    """Copy out the outputs that have a path on this host. Return where each output is."""
    with controller.ledger.read() as session:
        job = session.get_one(JobRow, job_id)
        attempt = job.attempts[-1]
        assert attempt.result is not None
        files, locations = jobs.located(job, attempt.result), dict(job.locations)
        store = controller.connect(attempt.vm.site).store
    places: dict[str, str] = {}
    for name, file in files:
        if name.startswith("/"):
            _to_host(store, file, Path(name))
        for path, location in locations.items():
            if path not in places and rebase(file.path, path, path):
                key = file.key.removesuffix(file.path) + path.rstrip("/")
                places[path] = location if location.startswith("/") else store.locate(key)
    return places


def _from_host(store: Store, ref: FileRef) -> Iterator[StoredFile]:
    top = Path(ref.location)
    if not os.path.lexists(top):
        return
    try:
        for entry in tree.walk(top.parent, top.name, confined=False):
            if entry.is_folder:
                continue
            sha256 = tree.hash_file(top.parent / entry.name)
            key = f"inputs/{sha256}"
            if not store.exists(key):
                store.upload(top.parent / entry.name, key)
            path = rebase(entry.name, top.name, ref.path) or ref.path
            yield StoredFile(path, key, entry.size, entry.executable, sha256)
    except (tree.BadFile, OSError) as error:
        raise JobFailed(f"the input {ref.location!r} could not be sent: {error}") from error


def _to_host(store: Store, file: StoredFile, target: Path) -> None:
    try:
        store.download(file.key, target)
        if file.executable:
            target.chmod(target.stat().st_mode | stat.S_IXUSR)
    except OSError as error:
        raise JobFailed(
            f"the output {file.path!r} could not be copied to {target}: {error}."
            f" It is kept at {store.locate(file.key)}"
        ) from error


def _from_run(
    controller: Controller, pool: PoolRow, store: Store, ref: FileRef, job: Instance
) -> Iterator[StoredFile]:
    name = ref.location.rstrip("/")
    # LIKE would ignore case on SQLite.
    inside = func.substr(FileRow.name, 1, len(name) + 1) == f"{name}/"
    query = select(FileRow).filter_by(dag_id=pool.dag_id, run_id=pool.run_id)
    query = query.where((FileRow.name == name) | inside).options(joinedload(FileRow.site))
    with controller.ledger.read() as session:
        rows = list(session.scalars(query.order_by(FileRow.name)))
    stores = {site: controller.connect(site).store for site in {row.site for row in rows}}
    for row in rows:
        if (row.task_id, row.map_index) == job:
            continue  # from an earlier try
        if stores[row.site].url != store.url and not store.exists(row.key):
            with tempfile.TemporaryDirectory() as folder:
                stores[row.site].download(row.key, Path(folder, "file"))
                store.upload(Path(folder, "file"), row.key)
        path = rebase(row.name, name, ref.path) or ref.path
        yield StoredFile(path, row.key, row.size, row.executable, row.sha256)


def _declared(controller: Controller, pool: PoolRow, ref: FileRef) -> bool:
    """Whether a job that finished declared this folder, and so may have left it empty."""
    query = select(JobRow.locations).filter_by(dag_id=pool.dag_id, run_id=pool.run_id, state="done")
    with controller.ledger.read() as session:
        return any(
            rebase(location, ref.location, ".")
            for locations in session.scalars(query)
            for location in locations.values()
        )
