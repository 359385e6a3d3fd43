"""The states of a delivery, and the groups of them that the code speaks of."""

from enum import StrEnum

from file_etl.config.keys import Feed


class State(StrEnum):
    FOUND = "found"
    ARCHIVED = "archived"
    STAGED = "staged"  # in effect, in a feed that has no table
    LOADED = "loaded"
    SUPERSEDED = "superseded"
    DUPLICATE = "duplicate"
    FAILED = "failed"
    BACKED_OUT = "backed_out"
    WITHDRAWN = "withdrawn"  # changed or gone before it was archived. Its row lasts until its partition is removed

    @property
    def words(self) -> str:
        return self.replace("_", " ")


PENDING = (State.FOUND, State.ARCHIVED)  # a pass has still to finish it
IN_EFFECT = (State.LOADED, State.STAGED)
STANDING = (*IN_EFFECT, State.SUPERSEDED)  # it counts towards the table, though a newer one may displace it


def state_in_effect(feed: Feed) -> State:
    return State.LOADED if feed.tables else State.STAGED
