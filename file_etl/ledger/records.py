"""What the ledger stores as JSON. A change to any of these is a change of the ledger's format."""

from typing import ClassVar, Literal

from file_etl.config.keys import ModeName
from file_etl.config.layout import Layout, Record, Shape
from file_etl.config.table_keys import Table

Step = Literal["archived", "staged", "loaded"]
# Whether a file has taken effect, since it came or was last withdrawn, and whether after_load ran then.
Effect = Literal["none", "plain", "after_load"]


# The details of a delivery


class Marker(Record):
    """The `done_file` that approved a delivery."""

    source: str
    signature: str
    copy_name: str | None = None  # beside the delivery's archive copy. An empty marker gets no copy


class SourceFile(Record):
    """A file in the drop folder, as it was found."""

    source: str
    signature: str
    size: int
    sha256: str | None = None  # once it is archived
    listed_as: str | None = None  # its path in its manifest, and in the batch's archive copy


class Batch(Record):
    """A manifest and the files that it lists. Their archive copy is one zip."""

    files: list[SourceFile]  # the manifest first
    fault: str | None = None  # of the manifest. Then the files that it lists were left alone


class Failure(Record):
    step: Step  # the first that the file did not reach
    bad_rows: list[str] = []
    lacks_reference: bool = False


class TableReport(Record):
    """What a file gave one table."""

    table_id: int
    table: str  # as the config named it then
    rows: int
    rejected: int
    layouts: list[Layout] | None  # one for each member. A load of format 1 recorded none
    types: dict[str, str]
    preview: list[list[str | None]]
    notes: list[str]
    added_columns: list[str] = []
    filled_by_triggers: list[str] = []
    left_out: int = 0
    rejected_in_database: int = 0  # of `rejected`
    was_written: bool = False  # so the ledger has its bad rows, and knows which rows it kept


class Details(Record):
    """The facts about a delivery that no query filters on."""

    tag: str  # part of the names of its temporary files
    found_by: str  # the pass
    owner: str | None = None
    exact_source: str | None = None  # if its name is no valid text
    stamped_path: str | None = None  # so that moving the project changes no stamp
    words: dict[str, str] = {}  # the parts of its name that the pattern named, when it was last read
    marker: Marker | None = None
    batch: Batch | None = None
    staged: dict[str, str] = {}  # each staged copy's path, and its checksum
    skipped_members: list[str] = []
    tables: list[TableReport] = []
    failure: Failure | None = None
    effect: Effect = "none"
    left_with_range: bool = False  # its last back-out was of a range of days, whose reload brings it back
    was_exact: bool = False  # when its archive copy was swept, nobody had changed any of its rows

    @property
    def warnings(self) -> list[str]:
        layouts = (layout for report in self.tables for layout in report.layouts or ())
        return list(dict.fromkeys(warning for layout in layouts for warning in layout.warnings))


# What goes out


class Receipt(Record):
    """What a sender is told of a delivery. Its fields are those of the JSON file."""

    name: str
    state: str
    rows: int | None
    rejected: int | None
    reason: str | None
    sha256: str | None


class ExportDetails(Record):
    """The facts about an exported file that no query filters on."""

    last_events: dict[str, int] = {}  # of each feed that it depends on, as its query's snapshot had them
    columns: list[tuple[str, str]] = []  # the name and type of each
    is_retried: bool = False  # it failed by no fault of its own, so the next pass tries again


# The settings of a load, stored once however many deliveries share them


class TableSettings(Record):
    table_id: int
    spec: Table
    shape: Shape
    transform_checksum: str | None = None  # of its module
    variables: dict[str, str] = {}  # each ${NAME} in its SQL, with a keyed digest of the value that it had
    # It was loaded before format 3, and a replay follows the rules of then: two-digit years start in 1969, half a
    # surrogate pair is a question mark, and the SQL is not checked.
    is_lenient: bool = False


class Settings(Record):
    mode: ModeName
    tables: list[TableSettings]

    def of_table(self, table_id: int | None) -> TableSettings | None:
        return next((table for table in self.tables if table.table_id == table_id), None)


# What is remembered of a feed as a whole


class FeedRecord(Record):
    """A record about a whole feed. A feed has at most one of each kind. One with only defaults is not stored."""

    kind: ClassVar[str]


class Sightings(FeedRecord):
    """When each file that has yet to settle was first seen as it is now."""

    kind = "sightings"
    first_seen: dict[str, float] = {}


class Staging(FeedRecord):
    """Staged copies that are written under hidden names."""

    kind = "staging"
    file_id: int = 0
    hidden: dict[str, str] = {}  # for each final location, the hidden one
    committed: bool = False


class Swaps(FeedRecord):
    """The tables whose rebuilt copies are complete, and have still to take their places."""

    kind = "swap"
    tables: list[tuple[str, str, str]] = []  # schema, table, and its copy


class FormerNames(FeedRecord):
    kind = "renamed"
    names: list[str] = []


class LateNotice(FeedRecord):
    kind = "late"
    due: str = ""  # the missed time that was last notified, until the all-clear


class PassProblems(FeedRecord):
    """What kept the last pass from finishing."""

    kind = "trouble"
    problems: list[str] = []


class Differences(FeedRecord):
    """What the last `verify` found."""

    kind = "differences"
    first: list[str] = []
    count: int = 0


class FailedReloads(FeedRecord):
    """Why standing files could not be read again, by their ids."""

    kind = "reloads"
    reasons: dict[int, str] = {}


class NeedsSeen(FeedRecord):
    """The state of the feeds in `needs` when this feed's files that lack a reference were last tried."""

    kind = "needs"
    fingerprint: str = ""


class Home(FeedRecord):
    """The connection's default schema, where the ledger would be without `ledger_schema`. It belongs to no feed."""

    kind = "home"
    default_schema: str = ""


class Withheld(FeedRecord):
    """Whether the file values stored before `preview: false` have been removed from the ledger."""

    kind = "withheld"
    is_done: bool = False


class Compared(FeedRecord):
    """The state of Dagster's storage when it was last fully compared with the ledger."""

    kind = "dagster"
    fingerprint: str = ""


class OpenVersions(FeedRecord):
    """How a history table last marked its open versions. It belongs to that table, and not to a feed."""

    kind = "open"
    current: str | None = None
    open_end: str | None = None


class DatabaseId(FeedRecord):
    """An id that tells this database from any other, whatever its URL. It belongs to no feed."""

    kind = "id"
    id: str = ""


class ExpandedVariables(FeedRecord):
    """The feeds whose stored SQL may still hold variables' values, as in format 2. The record belongs to no feed."""

    kind = "expanded"
    feeds: list[str] = []


class ExportSince(FeedRecord):
    """When an export's schedule was first seen as it is. No earlier time can have been missed."""

    kind = "export since"
    schedule: str = ""
    since: str = ""
