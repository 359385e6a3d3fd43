"""The statements that run before a load, after it and after a back-out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from file_etl.config.sql_text import Token
from file_etl.db.connection import Database
from file_etl.db.errors import BrokenTransaction
from file_etl.errors import ConfigError, Refused, quoted, unexpanded
from file_etl.warehouse.sql.user_sql import as_sql_error

PARAMETERS = ("file_id", "file_name", "file_date", "rows", "feed")


@dataclass(frozen=True)
class Statement:
    """One statement of a user's before_load, after_load or after_backout."""

    database: Database
    place: str  # its feed and its key
    tokens: Sequence[Token]

    @property
    def parameters(self) -> list[str]:
        names = [token.text[1:].lower() for token in self.tokens if token.kind == "parameter"]
        return [name for name in names if name in PARAMETERS]

    @property
    def text(self) -> str:
        """The statement for a message: quoted, on one line, and without comments."""
        sql = "".join(token.text for token in self.tokens if token.kind != "comment")
        return quoted(" ".join(unexpanded(sql).split()))

    @property
    def words(self) -> list[str]:
        return [token.text.upper() for token in self.tokens if token.kind == "name"]

    def refuse_commit(self) -> None:
        """Raises ConfigError if the statement would end the load's transaction."""
        words = self.words
        if self.database.dialect.commits(words):
            remedy = "Write DELETE in its place." if words[0] == "TRUNCATE" else "Leave it out."
            raise ConfigError(
                f"{self.place}: {self.text} would end the load's transaction, which must commit as a whole. {remedy}"
            )

    def check(self, values: Mapping[str, object]) -> bool:
        """Has the database check the statement without running it. Returns whether it could. Raises Refused."""
        database, words = self.database, self.words or [""]
        if words[0] == "CALL":
            named = itertools.takewhile(lambda token: token.text != "(", self.tokens)
            name = [token.text.strip('"`') for token in named if token.kind == "name"][-1]
            if not database.catalog.has_routine(name):
                raise Refused(f"{self.place}: there is no procedure {name} that this login may call.")
            return True
        if (start := database.dialect.explain_prefix(words)) is None:
            return False
        statement, parameters = self._bound(values)
        with as_sql_error(database, f"{self.place} {self.text}", sees_rows=False):
            database.run_user_statement(start + statement, parameters)
        return True

    def run(self, values: Mapping[str, object]) -> None:
        """Runs the statement. An error that the file's rows cause raises BadFile. Any other holds the feed up."""
        database, key = self.database, self.place.rpartition(" ")[2]
        try:
            with (
                as_sql_error(database, f"{self.place} {self.text}"),
                database.as_file_error(f"{key} failed"),
                database.checking_transaction(),
            ):
                database.run_user_statement(*self._bound(values))
        except BrokenTransaction:
            raise Refused(
                f"{self.place}: {self.text} ended the load's transaction by itself, so the load may be only partly "
                "done. Take the COMMIT, or what commits, out of it. Then run: file-etl verify"
            ) from None

    def _bound(self, values: Mapping[str, object]) -> tuple[str, list[object]]:
        """Returns the SQL with the driver's parameter markers, and the values for them."""
        parts, parameters = [], []
        for token in self.tokens:
            if token.kind == "parameter" and token.text[1:].lower() in PARAMETERS:
                marker, value = self.database.dialect.parameter(values[token.text[1:].lower()])
                parts.append(marker)
                parameters.append(value)
            else:
                parts.append(
                    token.text.replace("%", "%%") if self.database.dialect.uses_percent_parameters else token.text
                )
        return "".join(parts), parameters


def statements_in(database: Database, place: str, script: str) -> Iterator[Statement]:
    tokens: list[Token] = []
    groups = [tokens]
    for token in database.dialect.tokens(script):
        if database.dialect.ends_statement(tokens, token):
            groups.append(tokens := [])
        else:
            tokens.append(token)
    return (Statement(database, place, own) for own in groups if not all(token.is_blank for token in own))
