"""The order in which feeds load, from the dependencies between them."""

from collections.abc import Iterable, Iterator, Mapping

from file_etl.config.column_keys import Lookup
from file_etl.config.keys import Feed
from file_etl.config.values import nearest

Needs = dict[str, list[str]]  # for each feed, those that go first


def filling(feeds: Iterable[Feed], table: str) -> list[Feed]:
    """Returns the feeds that fill a table. A name without a schema may match any, as only the database knows which."""
    may_fill = [feed for feed in feeds if any(may_be_same(spec.table, table) for spec in feed.tables.values())]
    if "." not in table:
        return may_fill
    return [
        feed for feed in may_fill if any(s.table.lower() == table.lower() for s in feed.tables.values())
    ] or may_fill


def may_be_same(one: str, other: str) -> bool:
    steps = (reversed(name.lower().split(".")) for name in (one, other))
    return all(own == theirs for own, theirs in zip(*steps, strict=False))


def reads(lookup: Lookup, table: str) -> bool:
    """Whether a lookup may read the table, by naming it directly or in its query."""
    return any(may_be_same(own, table) for own in lookup.tables)


def looked_up(feeds: Iterable[Feed], lookup: Lookup) -> list[Feed]:
    """Returns the feeds that fill a table that the lookup may read."""
    return [feed for feed in feeds if any(reads(lookup, spec.table) for spec in feed.tables.values())]


def needs_of(feeds: Mapping[str, Feed], parents: Iterable[tuple[str, str]] = ()) -> Needs:
    """Returns each feed's direct dependencies, from its `needs`, its SQL, its lookups and its foreign keys.

    Each pair in `parents` is a feed's name and a table that only the database knows it to need. Tables may need each
    other, so a dependency that would create a cycle is left out.
    """
    wanted = [(feed.name, other) for feed in feeds.values() for other in feed.needs if other in feeds]
    read = [(feed.name, table) for feed in feeds.values() for table in feed.read_tables]
    wanted += [(name, other.name) for name, table in (*read, *parents) for other in filling(feeds.values(), table)]
    needs: Needs = {name: [] for name in feeds}
    for name, other in dict.fromkeys(wanted):
        if name not in (other, *all_before(needs, other)):
            needs[name].append(other)
    return needs


def all_before(needs: Needs, name: str) -> set[str]:
    """Returns all feeds that the named feed depends on, directly or indirectly."""
    found, waiting = set[str](), [name]
    while waiting:
        new = set(needs.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def mistakes_in_needs(feeds: Mapping[str, Feed]) -> Iterator[tuple[Feed, str]]:
    """Yields each feed whose `needs` names an unknown feed or forms a cycle, with the problem."""
    written = {name: feed.needs for name, feed in feeds.items()}
    for feed in list(feeds.values()):
        if unknown := [other for other in feed.needs if other not in feeds]:
            yield feed, f"there is no feed {unknown[0]}.{nearest(unknown[0], feeds)}"
        elif circle := [
            other for other in feed.needs if other != feed.name and feed.name in all_before(written, other)
        ]:
            yield feed, f"{circle[0]} needs {feed.name} in turn, so neither could go first."
