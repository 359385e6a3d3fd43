"""A copy is open to nobody to whom its source was not."""

import io
import os
import shutil
import stat
import subprocess
import sys

import pytest
import pyzipper

from file_etl_tests.support.project import need

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a copy has the rights that its folder hands down")
OTHER_GROUP = 4711


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def copies(project):
    """The archive copy and the staged one."""
    assert project.run().messages == []
    return [project.root / folder / name for folder in ("archive", "out") for name in project.names(folder)]


@pytest.fixture
def source(project):
    project.feed(stage="out/{name}")
    return project.drop("a.csv", "v\n1\n")


def setfacl(*arguments):
    need("setfacl", shutil.which("setfacl"))
    subprocess.run(["setfacl", *arguments], check=True)


@pytest.mark.parametrize(("own", "copied"), [(0o600, 0o600), (0o640, 0o640), (0o644, 0o644), (0o777, 0o644)])
def test_a_copy_has_the_readers_of_its_source(project, source, own, copied):
    source.chmod(own)
    assert list(map(mode_of, copies(project))) == [copied, copied]


def test_a_closed_drop_folder_closes_the_copies(project, source):
    source.parent.chmod(0o700)
    assert list(map(mode_of, copies(project))) == [0o600, 0o600]


def test_a_copy_that_a_group_may_read_has_that_group(project, source):
    need("root", os.geteuid() == 0)
    os.chown(source, -1, OTHER_GROUP)
    source.chmod(0o640)
    assert [(copy.stat().st_gid, mode_of(copy)) for copy in copies(project)] == [(OTHER_GROUP, 0o640)] * 2


def test_an_acl_s_mask_is_not_taken_for_the_group_s_rights(project, source):
    source.chmod(0o600)
    setfacl("-m", "u:4711:r", source)
    assert list(map(mode_of, copies(project))) == [0o600, 0o600]


@pytest.mark.parametrize("how", ["setgid", "default ACL"])
def test_only_an_outgoing_folder_hands_rights_down(project, source, how):
    source.chmod(0o600)
    for folder in project.root / "archive", project.root / "out":
        folder.mkdir()
        if how == "setgid":
            folder.chmod(0o2775)
        else:
            setfacl("-d", "-m", "u:4711:rx", folder)
    assert list(map(mode_of, copies(project))) == [0o600, 0o640]


def test_a_decrypted_copy_is_private(project):
    with pyzipper.AESZipFile(packed := io.BytesIO(), "w", encryption=pyzipper.WZ_AES) as archive:
        archive.setpassword(b"secret")
        archive.writestr("a.csv", "v\n1\n")
    project.feed(stage="out/{name}", password="secret")
    project.drop("a.zip", packed.getvalue())
    assert list(map(mode_of, copies(project))) == [0o644, 0o600]


def test_the_state_folder_and_a_new_database_are_closed_to_others(project, source):
    (project.root / ".file_etl").mkdir(0o755)
    project.call("run")
    assert [mode_of(project.root / name) for name in (".file_etl", "warehouse.db")] == [0o750, 0o640]
