"""One suite for a local folder, SFTP and S3; then what is particular to each, and OpenPGP."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from datetime import timedelta

import fsspec
import paramiko
import psutil
import pytest

from file_etl.files import sources
from file_etl.storage.remote import S3Store
from file_etl.storage.sftp import SftpStore
from file_etl_tests.support import servers
from file_etl_tests.support.crash import killed_at
from file_etl_tests.support.project import need, zipped

pytestmark = pytest.mark.slow


class Place:
    """A folder as file_etl reaches it, and as a vendor does."""

    def __init__(self, url, storage, fs, path):
        self.url, self.storage, self.fs, self.path = url, storage, fs, path

    def put(self, name, content):
        self.fs.pipe_file(f"{self.path}/{name}", content.encode() if isinstance(content, str) else content)

    def get(self, name):
        return self.fs.cat_file(f"{self.path}/{name}").decode()

    def names(self, folder):
        return sorted(name.removeprefix(f"{self.path}/{folder}/") for name in self.fs.find(f"{self.path}/{folder}"))


@pytest.fixture(scope="module")
def s3():
    with servers.s3() as options:
        yield options


@contextlib.contextmanager
def over_sftp(tmp_path, refusing=""):
    (tmp_path / "far/in").mkdir(parents=True)
    with servers.openssh(tmp_path / "ssh", refusing) as (url, options, server):
        place = Place(f"{url}{tmp_path}/far", options, fsspec.filesystem("file", auto_mkdir=True), f"{tmp_path}/far")
        place.server = server
        yield place


@pytest.fixture(params=["local", "sftp", "s3"])
def place(request, tmp_path):
    if request.param == "sftp":
        with over_sftp(tmp_path) as place:
            yield place
    elif request.param == "s3":
        options, bucket = request.getfixturevalue("s3"), uuid.uuid4().hex
        fs = fsspec.filesystem("s3", **options, use_listings_cache=False, skip_instance_cache=True)
        fs.call_s3("create_bucket", Bucket=bucket)
        yield Place(f"s3://{bucket}", options, fs, bucket)
    else:
        (tmp_path / "far/in").mkdir(parents=True)
        path = (tmp_path / "far").as_posix()
        yield Place(path, {}, fsspec.filesystem("file", auto_mkdir=True), path)


def everything_at(project, place, **keys):
    project.feed(
        f"{place.url}/in/*.csv",
        archive=place.url + "/old/{name}",
        stage=place.url + "/out/{name}",
        storage=place.storage,
        **keys,
    )


def test_files_are_found_archived_staged_restored_and_swept(project, place):
    everything_at(project, place, mode="replace", overwrite=True, subfolders=True, archive_days=1)
    assert project.run().messages == []
    odd = "a [1] #%20 é.csv"
    for name, content in (odd, "v\n1\n"), (odd, "v\n22\n"), ("sub/b.csv", "v\n3\n"):
        place.put(f"in/{name}", content)
        place.put("in/c.csv.part", "not yet")
        assert project.run().messages == []
    assert (place.names("in"), place.names("out"), place.get(f"out/{odd}")) == (
        ["c.csv.part"],
        [odd, "b.csv"],
        "v\n22\n",
    )
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    project.sweep()
    assert place.names("old") == [odd.replace(".csv", "~2.csv"), "b.csv"]
    project.back_out("b.csv")
    assert (project.values("v"), project.differences()) == (["22"], [])


def test_a_source_that_stays_is_taken_once_and_must_be_seen_to_settle(project, place):
    everything_at(project, place, take="copy", settle="1h")
    place.put("in/a.csv", "v\n1\n")
    project.run()
    assert project.states() == []
    everything_at(project, place, take="copy", settle="0.01s")
    time.sleep(0.02)
    for _ in range(2):
        project.run()
    assert (project.states(), place.names("in")) == (["loaded"], ["a.csv"])


def test_a_source_that_is_written_again_with_its_size_and_time_is_taken_again(project, tmp_path):
    with over_sftp(tmp_path) as place:
        project.feed(f"{place.url}/in/*.csv", storage=place.storage, take="copy", resent="append")
        for content in "v\n1\n", "v\n2\n":
            place.put("in/a.csv", content)
            os.utime(f"{place.path}/in/a.csv", (1e9, 1e9))
            project.call("run")
        assert project.values("v") == ["1", "2"]


def test_a_source_that_stays_is_read_only_once_more(project, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_CLOCK_STEP", timedelta(0))
    fetched, read = [], SftpStore.read
    monkeypatch.setattr(SftpStore, "read", lambda store, location: fetched.append(location) or read(store, location))
    with over_sftp(tmp_path) as place:
        project.feed(f"{place.url}/in/*.csv", storage=place.storage, take="copy")
        place.put("in/a.csv", "v\n1\n")
        for _ in range(4):
            project.run()
    assert len(fetched) == 2
    assert project.states() == ["loaded"]


def test_copies_of_a_remote_file_are_private(project, tmp_path):
    with over_sftp(tmp_path) as place:
        project.feed(f"{place.url}/in/*.csv", storage=place.storage, stage=place.url + "/out/{name}")
        place.put("in/a.csv", "v\n1\n")
        project.run()
    copies = project.root / project.deliveries()[0].archive, tmp_path / "far/out/a.csv"
    assert [copy.stat().st_mode & 0o077 for copy in copies] == [0, 0]


def test_a_kill_at_any_commit_loses_and_doubles_nothing(project, place):
    everything_at(project, place)
    project.run()
    for nth in range(1, 99, 2):
        place.put(f"in/{nth}.csv", f"v\n{nth}\n")
        killed = killed_at(nth, project, "run")
        assert project.run().messages == []
        names = sorted(f"{n}.csv" for n in range(1, nth + 1, 2))
        assert (place.names("in"), place.names("old"), place.names("out"), len(project.values("v"))) == (
            [],
            names,
            names,
            len(names),
        )
        if not killed:
            break
    assert nth > 5


def test_a_batch_its_answers_and_an_export_survive_a_kill_at_any_commit(project, place):
    far = {"archive": place.url + "/old/{name}", "storage": place.storage}
    answers = {"receipt": place.url + "/out/{stem}.json", "rejects_to": place.url + "/out/{stem}.bad"}
    feed = {"files": f"{place.url}/in/*.lst", "manifest": "(?P<name>.+)", "columns": {"v": "integer"}, "max_rejects": 1}
    export = {"query": "select max(v) as v from t", "to": place.url + "/out/x{id}.csv", "after": "t"}
    project.configure(feeds={"t": feed | answers | far}, exports={"out": export | far | {"done_file": "{name}.ok"}})
    project.run()
    for nth in range(1, 199, 1 if place.storage else 3):
        place.put(f"in/sub/{nth}.csv", f"v\n{nth}\nx\n")
        place.put(f"in/{nth}.lst", f"sub/{nth}.csv")
        killed = killed_at(nth, project, "run_and_export")
        assert project.run_and_export() == []
        bad, receipt, rows, marker = place.names("out")
        assert (bad, receipt, marker) == (f"{nth}.bad", f"{nth}.json", f"{rows}.ok")
        assert place.get(f"out/{rows}") == f"v\n{nth}\n"
        assert place.names("in") == []
        place.fs.rm([f"{place.path}/out/{name}" for name in (bad, receipt, rows, marker)])
        if not killed:
            break
    assert nth > 20
    assert len(place.names("old")) == 2 * len(project.values("v"))
    assert project.differences() == []


def test_a_manifest_on_a_server_follows_no_link(project, tmp_path):
    with over_sftp(tmp_path) as place:
        project.feed(f"{place.url}/in/*.lst", manifest="(?P<name>.+)", storage=place.storage)
        place.put("private/a.csv", "v\n1\n")
        os.symlink(f"{place.path}/private", f"{place.path}/in/sub")
        place.put("in/a.lst", "sub/a.csv")
        assert "is a link" in project.run().messages[0]


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_listing_of_several_pages_is_whole(project, place):
    place.fs.pipe({f"{place.path}/in/{n:04}.txt": b"" for n in range(1001)})
    place.put("in/z.csv", "v\n1\n")
    everything_at(project, place)
    project.run()
    assert project.values("v") == ["1"]


@pytest.mark.parametrize("known", ["nothing", "another key"])
def test_an_unknown_or_changed_host_key_is_refused(project, tmp_path, known):
    with over_sftp(tmp_path) as place:
        hosts = tmp_path / "ssh/known_hosts"
        hosts.write_text(
            "" if known == "nothing" else f"{hosts.read_text().split()[0]} {(tmp_path / 'ssh/user.pub').read_text()}"
        )
        everything_at(project, place)
        place.put("in/a.csv", "v\n1\n")
        assert "host key" in project.run().problems[0]
        assert (project.states(), place.names("in")) == ([], ["a.csv"])


def test_a_server_without_the_overwriting_rename_still_gets_the_new_copy(project, tmp_path):
    with over_sftp(tmp_path, refusing="posix-rename") as place:
        everything_at(project, place, mode="replace", overwrite=True)
        for content in "v\n1\n", "v\n22\n":
            place.put("in/a.csv", content)
            assert project.run().messages == []
        assert (place.names("in"), place.names("out"), place.get("out/a.csv")) == ([], ["a.csv"], "v\n22\n")


@pytest.mark.parametrize("refusing", ["remove", "remove,rename,posix-rename"])
def test_a_server_that_forbids_deleting_doubles_nothing(project, tmp_path, refusing):
    with over_sftp(tmp_path, refusing) as place:
        project.feed(f"{place.url}/in/*.csv", storage=place.storage)
        place.put("in/a.csv", "v\n1\n")
        for _ in range(2):
            assert "take: copy" in project.run().problems[0]
        assert (project.states(), project.values("v"), place.names("in")) == (["loaded"], ["1"], ["a.csv"])


def test_a_connection_that_drops_in_mid_file_loses_nothing_and_a_file_is_fetched_once(project, tmp_path, monkeypatch):
    with over_sftp(tmp_path) as place:
        everything_at(project, place)
        place.put("in/a.csv", "v\n" + ("x" * 999 + "\n") * 9000)
        fetched, read = [], SftpStore.read

        @contextlib.contextmanager
        def watched(store, location):
            with read(store, location) as file:
                fetched.append(location)
                if len(fetched) == 1:
                    for session in psutil.Process(place.server.pid).children(recursive=True):
                        session.kill()
                yield file

        monkeypatch.setattr(SftpStore, "read", watched)
        assert "stays in the drop folder" in project.run().problems[0]
        assert project.run().messages == []
        assert (project.sql("select count(*) from t"), len(fetched), place.names("old")) == ([(9000,)], 2, ["a.csv"])


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_an_object_that_is_overwritten_just_before_its_deletion_is_not_lost(project, place, monkeypatch):
    project.feed(f"{place.url}/in/*.csv", storage=place.storage, resent="append")
    place.put("in/a.csv", "v\n1\n")
    remove = S3Store.remove_unchanged
    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "remove_unchanged", lambda *args: (place.put("in/a.csv", "v\n2\n"), remove(*args)))
        assert project.run().messages == []
    assert project.run().messages == []
    assert project.values("v") == ["1", "2"]
    assert place.names("in") == []


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_listing_with_milliseconds_loads(project, place, monkeypatch):
    listing = S3Store._list

    def exact(store, folder):
        return [
            info | {"LastModified": info["LastModified"].replace(microsecond=123_000)}
            for info in listing(store, folder)
        ]

    monkeypatch.setattr(S3Store, "_list", exact)
    project.feed(f"{place.url}/in/*.csv", storage=place.storage)
    place.put("in/a.csv", "v\n1\n")
    project.run()
    assert project.values("v") == ["1"]


def test_a_file_url_is_a_path(project):
    url = (project.root / "far away").as_uri()
    project.feed(url + "/in/{date:%Y%m%d}.csv", archive=url + "/old")
    project.drop("20240101.csv", "v\n1\n", "far away/in")
    project.run()
    assert project.names("far away") == ["old/20240101.csv"]


def test_a_latin_1_name_and_a_marked_line_in_known_hosts_stop_no_feed(project, tmp_path):
    with over_sftp(tmp_path) as place:
        hosts, other = tmp_path / "ssh/known_hosts", (tmp_path / "ssh/user.pub").read_text()
        known = hosts.read_text()
        hosts.write_text(f"@cert-authority *.example.com {other}{known}")
        everything_at(project, place)
        (tmp_path / "far/in" / os.fsdecode(b"caf\xe9.csv")).write_text("v\n1\n")
        assert project.run().messages == []
        assert (project.values("v"), place.names("in")) == (["1"], [])
        hosts.write_text(f"{known}@revoked {known}")
        assert "host key" in project.run().problems[0]


def test_an_entry_without_times_loads(project, tmp_path, monkeypatch):
    unpack = paramiko.SFTPAttributes._unpack
    monkeypatch.setattr(
        paramiko.SFTPAttributes, "_unpack", lambda own, m: (unpack(own, m), setattr(own, "st_mtime", None))
    )
    with over_sftp(tmp_path) as place:
        everything_at(project, place)
        place.put("in/a.csv", "v\n1\n")
        assert project.run().messages == []
        assert (project.values("v"), place.names("in")) == (["1"], [])


def test_a_copy_whose_closing_fails_is_not_taken_for_archived(project, tmp_path):
    with over_sftp(tmp_path, refusing="close") as place:
        project.feed(archive=place.url + "/old", storage=place.storage)
        project.drop("a.csv", "v\n1\n")
        assert "stays in the drop folder" in project.run().problems[0]
        assert project.names("drop") == ["a.csv"]


@pytest.fixture(scope="module")
def gpg():
    need("gpg", shutil.which("gpg"))
    with tempfile.TemporaryDirectory() as home:

        def call(*args, data=None):
            options = ["--homedir", home, "--batch", "--pinentry-mode", "loopback", "--passphrase", "sesame"]
            return subprocess.run(["gpg", *options, *args], input=data, capture_output=True, check=True).stdout

        for name in "us", "them":
            call("--quick-generate-key", name, "future-default")
        yield call
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)


def test_openpgp_is_decrypted_then_unpacked_and_the_archive_stays_encrypted(project, gpg):
    (project.root / "key.asc").write_bytes(gpg("--armor", "--export-secret-keys", "=us"))
    project.feed(pgp_key="key.asc", password="sesame")
    sealed = gpg("--encrypt", "--sign", "-u", "=them", "-r", "=us", data=zipped({"a.csv": "v\n1\n"}))
    project.load("a.pgp", sealed)
    project.load("b.csv", gpg("--armor", "--encrypt", "-r", "=us", data=b"v\n2\n"))
    for name, content in {
        "cut": sealed[:-9],
        "altered": sealed[:-30] + bytes([sealed[-30] ^ 1]) + sealed[-29:],
        "for another": gpg("--encrypt", "-r", "=them", data=b"v\n3\n"),
        "not encrypted": gpg("--store", data=b"v\n3\n"),
    }.items():
        assert "could not be decrypted" in project.refuse(f"{name}.csv.gpg", content)
    assert (project.values("v"), project.differences()) == (["1", "2"], [])
    assert (project.root / project.deliveries()[0].archive).read_bytes() == sealed
    project.feed(pgp_key="key.asc", password="barley")
    assert "password" in project.refuse("c.csv.gpg", gpg("--encrypt", "-r", "=us", data=b"v\n4\n"))


def test_a_signers_key_makes_its_signature_required(project, gpg):
    def sealed(*options):
        return gpg("--encrypt", *options, "-r", "=us", data=b"v\n2\n")

    own = gpg("--armor", "--export-secret-keys", "=us")
    (project.root / "key.asc").write_bytes(own)
    project.feed(pgp_key="key.asc", password="sesame")
    project.load("before.csv", "v\n1\n")
    (project.root / "key.asc").write_bytes(own + gpg("--armor", "--export", "=them"))
    project.load("good.csv.gpg", sealed("--sign", "-u", "=them"))
    assert "is not signed" in project.refuse("a.csv.gpg", sealed())
    assert "signed by another key" in project.refuse("b.csv.gpg", sealed("--sign", "-u", "=us"))
    assert "neither encrypted nor signed" in project.refuse("c.csv", "v\n3\n")
    altered = gpg("--sign", "-u", "=them", "-z", "0", data=b"v\nhonest\n").replace(b"honest", b"forged")
    assert "does not fit" in project.refuse("d.csv.gpg", gpg("--encrypt", "--no-literal", "-r", "=us", data=altered))
    assert (project.values("v"), project.differences()) == (["1", "2"], [])


def test_hidden_recipients_are_no_fault(project, gpg):
    (project.root / "key.asc").write_bytes(gpg("--export-secret-keys", "=us"))
    project.feed(pgp_key="key.asc", password="sesame")
    for n, order in enumerate([("=them", "=us"), ("=us", "=them")]):
        project.load(f"{n}.csv.gpg", gpg("--encrypt", "-R", order[0], "-R", order[1], data=b"v\n%d\n" % n))
    assert project.values("v") == ["0", "1"]


def test_no_decrypted_file_outlives_a_kill(project, gpg):
    (project.root / "key.asc").write_bytes(gpg("--export-secret-keys", "=us"))
    (project.root / "die.py").write_text(
        "import os\n\ndef now(frame):\n    os.kill(os.getppid(), 9)\n    os._exit(9)\n"
    )
    project.feed(pgp_key="key.asc", password="sesame", transform="die:now")
    project.drop("a.zip.gpg", gpg("--encrypt", "-r", "=us", data=zipped({"a.csv": "v\n" + "plain-text\n" * 999})))
    with tempfile.TemporaryDirectory() as scratch:
        project.env["TMPDIR"] = scratch
        assert project.start("run").wait() != 0
        files = [
            os.path.join(folder, name)
            for top in (scratch, project.root)
            for folder, _, names in os.walk(top)
            for name in names
        ]
        assert project.states() == ["archived"]
        assert not subprocess.run(["grep", "-l", "plain-text", *files], capture_output=True).stdout
        assert not [name for name in project.names(scratch) if "gpg" in name or os.path.getsize(f"{scratch}/{name}")]


@pytest.mark.parametrize("name", ["a.csv.pgp", "a.xlsx.gpg", "a.parquet.pgp"])
def test_an_export_is_encrypted_to_each_key_and_can_be_loaded_again(project, gpg, name):
    (project.root / "public.asc").write_bytes(gpg("--armor", "--export"))
    (project.root / "key.asc").write_bytes(gpg("--armor", "--export-secret-keys", "=them"))
    feeds = {"t": {"files": "drop/*", "pgp_key": "key.asc", "password": "sesame"}}
    export = {"query": "select 'payroll' as v", "to": f"drop/{name}", "encrypt_to": "public.asc"}
    project.configure(feeds=feeds, exports={"out": export})
    assert project.export().problems == project.run().messages == []
    assert project.values("v") == ["payroll"]
    assert not any(b"payroll" in (project.root / "archive" / own).read_bytes() for own in project.names("archive"))
    (project.root / "public.asc").write_text("no key")
    assert "holds no OpenPGP key" in project.export().problems[0]
    assert project.names("drop") == []


def test_a_batchs_files_are_each_decrypted(project, gpg):
    (project.root / "key.asc").write_bytes(gpg("--armor", "--export-secret-keys", "=us"))
    project.feed("drop/*.lst", manifest=r"(?P<name>\S+) (?P<rows>\d+)", pgp_key="key.asc", password="sesame")
    project.drop("a.csv.pgp", gpg("--encrypt", "-r", "=us", data=b"v\n1\n"))
    project.load("a.lst", "a.csv.pgp 1")
    assert project.values("v") == ["1"]
