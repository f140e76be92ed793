import pytest

from airflow_cloudsched.stores.folder import FolderStore


@pytest.fixture(params=["folder"])
def store(request, tmp_path):
    """Each implementation of a store."""
    return {"folder": lambda: FolderStore(tmp_path / "a store %41 é#?")}[request.param]()
