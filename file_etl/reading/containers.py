"""Opens zip, gzip and OpenPGP. What is unpacked goes to temporary files that have no name, so no kill can leave one."""

import contextlib
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import stream_unzip

from file_etl.config.patterns import Pattern
from file_etl.config.templates import split_name
from file_etl.errors import BadFile, quoted, shortened
from file_etl.reading import pgp
from file_etl.reading.pgp import Secrets
from file_etl.storage.store import BLOCK, File

MAX_MEMBERS = 50_000
MAX_UNPACKED_BYTES = 200 << 30
MAX_RATIO, RATIO_FROM_BYTES = 500, 1 << 30  # real data packs some tenfold, and deflate at most a thousandfold
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin"}
_ANY = Pattern("*")


@dataclass(frozen=True)
class Member:
    """A file within a delivery, or the delivery itself."""

    name: str  # which says the format
    path: str | None  # within a zip
    open: Callable[[], contextlib.AbstractContextManager[File]]
    was_encrypted: bool = False
    listed_as: str | None = None  # in a batch, the path of the file that it is, or that it was unpacked from

    @property
    def is_listed(self) -> bool:
        """Whether a manifest names it. Then it counts, even if it is named like an unfinished upload."""
        return self.listed_as is not None and not (self.path or "").startswith(f"{self.listed_as}/")


@contextlib.contextmanager
def unpacked(file: File, name: str, secrets: Secrets) -> Iterator[list[Member]]:
    """Decrypts and decompresses a file, and yields its members. A file that is not a zip is one member."""
    with contextlib.ExitStack() as stack:
        stem, extension = split_name(name)
        is_named_pgp = extension.lower() in (".pgp", ".gpg") or (extension.lower() == ".asc" and secrets.pgp_key)
        if is_pgp := bool(secrets.pgp_key and (is_named_pgp or pgp.is_encrypted(file))):
            plain = stack.enter_context(tempfile.TemporaryFile())
            _fill(plain, pgp.decrypt(file, secrets), _size(file))
            file, name = plain, stem if is_named_pgp else name
            if not split_name(name)[1]:  # as in payroll.pgp, which does not say what is inside
                name += {b"PK\x03": ".zip", b"\x1f\x8b\x08": ".gz"}.get(file.read(3), "")
        elif secrets.pgp_key:
            pgp.refuse_plain(secrets)
        stem, extension = split_name(name)
        if extension.lower() in (".gz", ".gzip"):
            plain = stack.enter_context(tempfile.TemporaryFile())
            _fill(plain, _gunzip(file), _size(file))
            file, name = plain, stem
        if name.lower().endswith(".zip"):
            members = [member for member in _zip_members(file, secrets.password) if not _is_junk(member)]
            yield [replace(member, was_encrypted=True) for member in members] if is_pgp else members
        else:
            yield [Member(name, None, lambda: contextlib.nullcontext(_rewound(file)), is_pgp)]


@contextlib.contextmanager
def unpacked_batch(file: File, paths: Collection[str], secrets: Secrets) -> Iterator[list[Member]]:
    """Yields the members of a batch's archive copy: the files at `paths` in that zip, each decrypted and unpacked."""
    with contextlib.ExitStack() as stack:
        members = []
        for listed in (member for member in _zip_members(file, None) if member.path in paths):
            try:
                own = _within(listed, secrets, stack) if is_packed(listed.name, secrets.pgp_key) else [listed]
            except BadFile as error:
                raise error.within(f"in {shortened(listed.path or '', 200)}") from None
            members += [replace(member, listed_as=listed.path) for member in own]
        yield members


def _within(packed: Member, secrets: Secrets, stack: contextlib.ExitStack) -> list[Member]:
    """Returns the members of a batch's packed file.

    A zip stays open in `stack`. Any other file is unpacked each time that it is read, as a process may have only so
    many files open.
    """

    @contextlib.contextmanager
    def opened() -> Iterator[list[Member]]:
        with packed.open() as file, unpacked(file, packed.name, secrets) as members:
            yield members

    @contextlib.contextmanager
    def opened_again() -> Iterator[File]:
        with opened() as [member], member.open() as file:
            yield file

    with contextlib.ExitStack() as own:
        members = own.enter_context(opened())
        if len(members) == 1 and members[0].path is None:
            path = (packed.path or "").removesuffix(packed.name) + members[0].name
            return [replace(members[0], path=path, open=opened_again)]
        stack.push(own.pop_all())
    return [replace(member, path=f"{packed.path}/{member.path}") for member in members]


def is_packed(name: str, pgp_key: str | None) -> bool:
    """Whether `unpacked` may give other bytes than the file's own."""
    return bool(pgp_key) or name.lower().endswith((".zip", ".gz", ".gzip"))


def matching(members: list[Member], pattern: str | None) -> list[Member]:
    """Returns the members of a zip that match a pattern, or the only member of any other file.

    A pattern with a slash is matched against the end of a member's path, and any other pattern against its name.
    """
    if len(members) == 1 and members[0].path is None:
        return members
    wanted = Pattern((pattern or "*").replace("\\", "/"))
    depth = wanted.text.count("/") + 1

    def is_wanted(member: Member) -> bool:
        end = "/".join((member.path or "").split("/")[-depth:])
        return bool(wanted.match(end, member.is_listed) and (depth == 1 or _ANY.match(member.name, member.is_listed)))

    found = list(filter(is_wanted, members))
    if not found:
        listed = ", ".join(quoted(member.path or "") for member in members[:10]) or "nothing"
        raise BadFile(f"no member matches {wanted.text}. It holds {listed}. See the key member.")
    return found


def _rewound(file: File) -> File:
    file.seek(0)
    return file


def _size(file: File) -> int:
    size = file.seek(0, 2)
    file.seek(0)
    return size


def _check_size(unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise BadFile(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB.")
    if unpacked_bytes > max(RATIO_FROM_BYTES, MAX_RATIO * packed_bytes):
        raise BadFile(f"it unpacks to over 1 GB, and to more than the limit of {MAX_RATIO} times its own size.")


def check_sizes(entries: list[zipfile.ZipInfo]) -> None:
    """Raises BadFile if a zip has too many members, or would unpack to too many bytes."""
    if len(entries) > MAX_MEMBERS:
        raise BadFile(f"it has {len(entries):,} members, and the limit is {MAX_MEMBERS:,}.")
    packed = max((entry.header_offset + entry.compress_size for entry in entries), default=0)
    _check_size(sum(entry.file_size for entry in entries), packed)


def _fill(target: File, chunks: Iterable[bytes], packed_bytes: int) -> None:
    """Writes the chunks to `target` and rewinds it. Raises BadFile if they exceed the limits on unpacked size."""
    for chunk in chunks:
        target.write(chunk)
        _check_size(target.tell(), packed_bytes)
    target.seek(0)


def _gunzip(file: File) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as stream:
            while chunk := stream.read(BLOCK):
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadFile(f"the gzip is cut off or corrupt: {error}.") from None


def _is_junk(member: Member) -> bool:
    """Whether a zip's member is in a hidden folder, or is a system's file such as Thumbs.db."""
    parts = (member.path or "").split("/")
    return any(part.lower() in _JUNK for part in parts) or any(part.startswith(".") for part in parts[:-1])


def _zip_members(file: File, password: str | None) -> list[Member]:
    """Returns a zip's files, sorted by path. Leaves out links."""
    if not _size(file):
        raise BadFile("it is empty: it has no bytes.")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadFile(f"the zip is cut off or corrupt: {error}.") from None
    check_sizes(archive.infolist())
    members = []
    for entry in archive.infolist():
        path = entry.filename.replace("\\", "/")
        parts = [part for part in path.split("/") if part != "."]
        if ".." in parts or re.match(r"/|[A-Za-z]:", path):
            raise BadFile(f"the member {quoted(entry.filename)} climbs out of its folder.")
        is_link = entry.external_attr >> 28 == 0o12
        if parts and parts[-1] and not is_link:
            members.append(_member(archive, file, entry, "/".join(parts), password))
    return sorted(members, key=lambda member: member.path or "")


def _member(archive: zipfile.ZipFile, file: File, entry: zipfile.ZipInfo, path: str, password: str | None) -> Member:
    @contextlib.contextmanager
    def extract() -> Iterator[File]:
        """Extracts the whole member to a temporary file, so that its checksum is checked before any row is read."""
        with tempfile.TemporaryFile() as target:
            _fill(target, _unzip(archive, file, entry, password), entry.compress_size)
            if _size(target) != entry.file_size:
                raise BadFile(f"the zip is corrupt: {quoted(path)} has the wrong size.")
            yield target

    return Member(path.rpartition("/")[2], path, extract, bool(entry.flag_bits & 1))


def _unzip(archive: zipfile.ZipFile, file: File, entry: zipfile.ZipInfo, password: str | None) -> Iterator[bytes]:
    member, encrypted = quoted(entry.filename), entry.flag_bits & 1
    if encrypted and not password:
        raise BadFile(f"{member} is encrypted. Set the feed's password.")
    try:
        # zipfile reads neither Deflate64 (method 9) nor AES (99).
        if entry.compress_type in (9, 99) or (encrypted and entry.compress_type == zipfile.ZIP_DEFLATED):
            file.seek(entry.header_offset)
            for _, _, chunks in stream_unzip.stream_unzip(
                iter(lambda: file.read(1 << 16), b""), password=(password or "").encode()
            ):
                yield from chunks
                return
        with archive.open(entry, pwd=password.encode() if password else None) as stream:
            while chunk := stream.read(BLOCK):
                yield chunk
    except (stream_unzip.IncorrectPasswordError, RuntimeError) as error:
        if isinstance(error, NotImplementedError):
            raise BadFile(f"{member} is packed by a method that cannot be read: {error}.") from None
        raise BadFile(f"the password is wrong for {member}.") from None
    except (
        zipfile.BadZipFile,
        stream_unzip.UnzipError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        OSError,
    ) as error:
        if getattr(error, "errno", None) not in (None, 22):
            raise
        ambiguity = ", or the password is wrong" if encrypted else ""
        raise BadFile(f"the zip is corrupt at {member}{ambiguity}: {str(error) or type(error).__name__}.") from None
