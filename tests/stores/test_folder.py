import pytest

from airflow_cloudsched.stores.folder import FolderStore


def test_a_key_is_located_by_its_plain_path(tmp_path):
    assert FolderStore(tmp_path / "a b").locate("c%d/é") == f"{tmp_path}/a b/c%d/é"


@pytest.mark.parametrize("ask", [FolderStore.exists, FolderStore.read])
def test_a_folder_that_cannot_be_reached_is_not_taken_for_a_missing_file(tmp_path, ask):
    store = FolderStore(tmp_path / "store")
    assert not ask(store, "key")
    (tmp_path / "store").symlink_to("store")
    with pytest.raises(OSError, match="symbolic links"):
        ask(store, "key")
