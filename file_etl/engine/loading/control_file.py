"""Checks a file against the counts, sums and checksums in its `done_file`, or a batch's against its manifest."""

import hashlib
import re
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from file_etl.config.keys import CHECKSUMS
from file_etl.config.locations import parent
from file_etl.config.table_keys import Table
from file_etl.config.templates import Template, split_name
from file_etl.engine.context import FeedContext
from file_etl.errors import BadFile, private, quoted, shortened
from file_etl.files.folders import is_marker
from file_etl.ledger.delivery import Delivery
from file_etl.reading import text
from file_etl.reading.containers import Member, matching
from file_etl.reading.expressions import Expression, Match
from file_etl.reading.manifest import listed_in
from file_etl.reading.trailers import Totals, TotalsByFile
from file_etl.storage.store import BLOCK, File

_PLACE = "its control file"
_LONGEST_BYTES = 1 << 20
_FILE_NAME = re.compile(r"(?<![\w.-])[\w.-]{1,255}\.[A-Za-z]\w{0,7}(?![\w.-])")


class Control:
    """Checks a delivery against what its sender states of it, if anything.

    Create it before the delivery is read, have each table's reader add to `totals`, and then call `check`.
    """

    def __init__(self, context: FeedContext, delivery: Delivery, members: list[Member]) -> None:
        self._members = members
        self._files: dict[str | None, _StatedTotals] = {}
        if delivery.details.batch and context.feed.manifest:
            self._read_manifest(context, delivery)
        elif context.feed.control:
            stated = self._files[None] = _StatedTotals(_PLACE, _stated(context, delivery))
            stated.check_checksums(delivery.sha256, partial(context.copies.open_any, delivery))

    def _read_manifest(self, context: FeedContext, delivery: Delivery) -> None:
        checksums = {file.listed_as: file.sha256 for file in delivery.sources}
        name = delivery.sources[0].listed_as or ""
        with context.copies.open_any(delivery) as copy, zipfile.ZipFile(copy) as archive:
            with archive.open(archive.infolist()[0]) as manifest:
                listed = listed_in(manifest, name, context.feed.manifest or "")
            for path, groups in listed:
                if path not in checksums:
                    raise BadFile(f"it lists {quoted(path)}, which was not taken with it. Have the batch sent again.")
                stated = self._files[path] = _StatedTotals(f"for {shortened(path, 200)}, the manifest", groups)
                stated.check_checksums(checksums[path], partial(archive.open, path))

    @property
    def states_rows(self) -> bool:
        return bool(self._files) and all("rows" in file.stated for file in self._files.values())

    def totals(self, spec: Table) -> TotalsByFile:
        """Returns new totals for one table's reader, for each file that the table takes."""
        taken: dict[str | None, list[Member]] = {}
        for member in matching(self._members, spec.member):
            taken.setdefault(member.listed_as, []).append(member)
        return {path: self._files[path].totals(spec, own) for path, own in taken.items() if path in self._files}

    def check(self) -> None:
        for file in self._files.values():
            file.check()


class _StatedTotals:
    """What is stated of one file, by the name of its group in the expression."""

    def __init__(self, place: str, stated: dict[str, str]) -> None:
        self.place = place
        self.stated = stated
        self._totals: list[Totals] = []
        self._counted: list[object] = []

    def check_checksums(self, sha256: str | None, opened: Callable[[], AbstractContextManager[File]]) -> None:
        for name in self.stated.keys() & CHECKSUMS:
            stated, actual = self.stated.pop(name).strip(), sha256 if name == "sha256" else _md5(opened)
            if stated.lower() != actual:
                raise BadFile(f"{self.place} gives the {name} {quoted(stated)}, but the file has {actual}.")

    def totals(self, spec: Table, members: list[Member]) -> Totals:
        """Returns new totals for one table's reader. Records that several tables read are counted once."""
        is_new = (members, spec.read) not in self._counted
        self._counted.append((members, spec.read))
        summed = {group for other in self._totals for group in other.sums}
        groups = [group for group in self.stated if spec.can_sum(group) and group not in summed]
        self._totals.append(Totals(spec, [*groups, "rows"] if is_new else groups))
        return self._totals[-1]

    def check(self) -> None:
        """Checks each stated total that some table has added up."""
        for group, stated in self.stated.items():
            if added := [totals for totals in self._totals if group in totals.sums]:
                for other in added[1:]:
                    added[0].add(group, int(other.sums[group]))
                added[0].check(group, {self.place: stated})


def _stated(context: FeedContext, delivery: Delivery) -> dict[str, str]:
    """Returns the values that the control file states, by the group names of `control`.

    If the control file lists several files, the line with this delivery's name is used. Another file's line never is.
    """
    content = _content(context, delivery)
    matches = Expression("control", context.feed.control or "", re.MULTILINE).find_all(content)
    if not matches:
        raise BadFile(f"{_PLACE} does not match control. It starts {quoted(private(content))}.")
    named = re.compile(rf"(?<![\w.-]){re.escape(delivery.name)}(?![\w.-])", re.IGNORECASE)
    own = [match for match in matches if named.search(_lines_of(match))]
    if len({tuple(match.groupdict().items()) for match in matches}) > 1:
        if len(own) != 1:
            raise BadFile(f"{_PLACE} matches control in several places, and not just one of them names this file.")
    elif not own:
        about = _lines_of(matches[0]) if named.search(content) else content
        for other in (name for name in _FILE_NAME.findall(about) if _is_another_file(context, delivery, name)):
            raise BadFile(f"{_PLACE} is about {quoted(other)}, and has no line for this file. Have both sent again.")
    return {group: value or "" for group, value in (own or matches)[0].groupdict().items()}


def _is_another_file(context: FeedContext, delivery: Delivery, name: str) -> bool:
    """Whether a name in a control file is that of another data file, and not of this one unpacked or decrypted."""
    feed, (stem, extension), (own_stem, own_extension) = (
        context.feed,
        split_name(name.lower()),
        split_name(delivery.name.lower()),
    )
    if stem == own_stem or delivery.name.lower().startswith(f"{name.lower()}.") or is_marker(feed, name):
        return False
    is_shared = not Template(feed.done_file or "").fields & {"name", "stem"}
    sharing = [own for own in context.config.feeds.values() if is_shared and own.folder == feed.folder]
    return (is_shared and extension == own_extension) or any(own.pattern.match(name) for own in (feed, *sharing))


def _lines_of(match: Match) -> str:
    """Returns the whole lines that a match lies on."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    return before.rpartition("\n")[2] + match[0] + after.partition("\n")[0]


def _content(context: FeedContext, delivery: Delivery) -> str:
    """Returns the text of the delivery's archived control file."""
    marker = delivery.details.marker
    if not marker or not marker.copy_name:
        raise BadFile(f"{_PLACE} is empty, or came before control was set. Have both files sent again.")
    location = f"{parent(context.copies.find(delivery) or '')}/{marker.copy_name}"
    store = context.stores.at(location)
    if not store.entry(location):
        raise BadFile(f"{_PLACE} is no longer in the archive. Have both files sent again.")
    with store.read(location) as file:
        content = text.start_of(file, "utf-8", _LONGEST_BYTES)
        if file.read(1):
            raise BadFile(f"{_PLACE} is longer than the limit of {_LONGEST_BYTES >> 20} MB.")
    return "\n".join(content.splitlines())


def _md5(opened: Callable[[], AbstractContextManager[File]]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with opened() as file:
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.hexdigest()
