"""A feed that is being built from a package's tasks."""

from dataclasses import dataclass, field

from file_etl.authoring.ssis.files import Files
from file_etl.authoring.ssis.flow import Flow
from file_etl.authoring.ssis.package import Element
from file_etl.authoring.ssis.tsql import is_same_table
from file_etl.authoring.yaml_lines import Keys


@dataclass(eq=False)
class Feed:
    files: Files
    tasks: list[Element]  # its data flows, or else the task that moves its files
    flows: list[Flow] = field(default_factory=list)
    tables: dict[str, Keys] = field(default_factory=dict)
    emptied_for_each_file: set[str] = field(default_factory=set)
    emptied_once: set[str] = field(default_factory=set)  # before its loop
    takes_away: bool = False
    takes_a_name_once: bool = False
    copies: Keys = field(default_factory=dict)  # archive, stage and overwrite
    statements: dict[str, list[str]] = field(default_factory=dict)  # before_load and after_load
    notify: list[str] = field(default_factory=list)

    def table_named(self, name: str) -> str | None:
        return next((own for own in self.tables if is_same_table(own, name)), None)

    def tasks_using(self, table: str) -> list[Element]:
        """Returns the data flows that fill a table, or look it up."""
        return [flow.task for flow in self.flows if flow.uses(table)]

    @property
    def modes(self) -> set[str | None]:
        """The mode that each table needs for its key, or None for one that has no key."""
        return {"history" if "track" in own else "merge" if "key" in own else None for own in self.tables.values()}

    def keys(self, folder: str | None) -> Keys:
        """Returns the feed's config keys. `folder`, if given, replaces the package's source folder."""
        keys: Keys = {"files": self.files.key(folder)}
        if self.files.subfolders:
            keys["subfolders"] = True
        if not self.takes_away:
            keys["take"] = "copy"
        keys |= self.copies
        if self.emptied_for_each_file:
            keys["mode"] = "replace"
        elif keyed := next(filter(None, self.modes), None):
            keys["mode"] = keyed
        elif self.tables and not self.takes_a_name_once:  # SSIS loads a file again that comes again
            keys["resent"] = "replace" if self.emptied_once else "append"
        if len(self.tables) == 1:
            [(name, table)] = self.tables.items()
            keys |= {"table": name} | table
        else:
            keys |= {"tables": self.tables} if self.tables else {"table": False}
        for key, own in sorted(self.statements.items(), reverse=True):
            keys[key] = own if len(own) > 1 else own[0]
        return keys | ({"notify": self.notify} if self.notify else {})
