from airflow_cloudsched.stores.folder import FolderStore


def test_a_key_is_located_by_its_plain_path(tmp_path):
    assert FolderStore(tmp_path / "a b").locate("c%d/é") == f"{tmp_path}/a b/c%d/é"
