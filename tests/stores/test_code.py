import io
import os
import shutil
import tarfile

import pytest

from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.stores import code
from airflow_cloudsched.stores.code import ship_code
from airflow_cloudsched.stores.folder import FolderStore


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "code" / "lib").mkdir(parents=True)
    (tmp_path / "code" / "run.sh").write_text("echo hi")
    (tmp_path / "code" / "lib" / "é.py").write_text("x = 1")
    return tmp_path / "code"


def test_the_same_content_gives_the_same_archive(folder, store, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    os.utime(copy / "run.sh", (1, 1))
    (copy / "run.sh").chmod(0o600)
    for skipped in ".git", "lib/__pycache__":
        (copy / skipped).mkdir()
        (copy / skipped / "file").touch()
    other = FolderStore(tmp_path / "other")
    key = ship_code(folder, store)
    assert ship_code(copy, other) == key
    assert other.read(key) == store.read(key)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text("echo ho"),
        lambda file: file.chmod(0o755),
        lambda file: file.rename(file.with_name("go.sh")),
    ],
    ids=["bytes", "executable", "name"],
)
def test_changed_content_gives_a_new_key(folder, store, change):
    before = ship_code(folder, store)
    change(folder / "run.sh")
    assert ship_code(folder, store) != before


def test_code_that_is_in_the_store_is_not_uploaded_again(folder, store):
    key = ship_code(folder, store)
    store.write(key, b"untouched")
    assert store.read(ship_code(folder, store)) == b"untouched"


def test_a_link_is_shipped_as_what_it_leads_to(folder, store, tmp_path):
    (tmp_path / "shared.py").write_text("shared")
    (folder / "link.py").symlink_to(tmp_path / "shared.py")
    (folder / "again").symlink_to("lib")
    with tarfile.open(fileobj=io.BytesIO(store.read(ship_code(folder, store)))) as tar:
        assert tar.extractfile("link.py").read() == b"shared"
        assert tar.getmember("again/é.py").isfile()


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: path.symlink_to("absent"), "link to nothing"),
        (lambda path: path.symlink_to(".."), "loop"),
        (lambda path: path.symlink_to(path.name), "loop"),
        (os.mkfifo, "neither a plain file nor a folder"),
    ],
)
def test_what_cannot_be_shipped_is_refused_by_name(folder, store, make, problem):
    make(folder / "lib" / "odd")
    with pytest.raises(BadInput, match=f"'lib/odd' .*{problem}"):
        ship_code(folder, store)


def test_a_huge_folder_is_refused_without_being_read(folder, store):
    with (folder / "data.bin").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(BadInput, match=r"limit of 100MiB.*'data\.bin' alone is 1TiB"):
        ship_code(folder, store)


def test_too_many_files_are_refused(folder, store, monkeypatch):
    monkeypatch.setattr(code, "MAX_ENTRIES", 2)
    with pytest.raises(BadInput, match="2 files"):
        ship_code(folder, store)


@pytest.mark.parametrize(
    ("name", "problem"), [("no", "does not exist"), ("run.sh", "not a folder")]
)
def test_code_must_be_a_folder(folder, store, name, problem):
    with pytest.raises(BadInput, match=problem):
        ship_code(folder / name, store)
