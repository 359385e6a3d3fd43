"""Turns the feeds of one document into Feeds. A mistake within one is kept on that feed, with its place."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import pydantic
from pydantic_core import ErrorDetails

from file_etl.config import sql_text
from file_etl.config.columns import KINDS
from file_etl.config.document import Document, Mapping, Place
from file_etl.config.keys import Feed
from file_etl.config.locations import base_name, is_url, resolve, server_of
from file_etl.config.patterns import OWN_PREFIX
from file_etl.config.table_keys import Read, Table
from file_etl.config.values import PERIOD, advice_on, is_feed_name, nearest
from file_etl.config.variables import as_written
from file_etl.errors import ConfigError, hide, quoted

DEFAULT_ARCHIVE = "archive/{feed}/{now:%Y/%m/%d}/{name}"
# The keys by which a feed claims files and tables, and asks for help. Those of a group are sound only together.
_CLAIMS = [
    ("files",), ("subfolders",), ("take",), ("done_file",), ("archive",), ("stage",),
    ("notify",), ("enabled",), ("preview",), ("table",), ("tables",), ("keep_latest",), ("mode", "key"),
    ("needs",), ("receipt",), ("rejects_to",),
]  # fmt: skip
_NAMES_IN_A_FOLDER = dict.fromkeys(("archive", "stage"), "{name}") | {
    "receipt": "{name}.json",
    "rejects_to": "{name}.rejects.csv",
}
_SECRET = re.compile("pass|secret|token|credential|^key$", re.IGNORECASE)
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_OF_USERS_WORDS = ("columns", "stamp", "reject_when", "tables")  # mappings whose keys may be any words


class FeedReader:
    def __init__(self, document: Document, root: str, logins: dict[str, str], inherited: Mapping) -> None:
        """Adds the passwords in URLs to `logins` as feeds are read. `inherited` is the including file's defaults."""
        self.document = document
        self.root = root
        self.logins = logins
        self.implied: set[str] = set()  # the feeds whose table keys stand on the feed itself
        own = document.mapping(document.keys.get("defaults"), ("defaults",))
        self.refuse_unknown(own, [*Feed.key_names(), *Table.key_names()], ("defaults",))
        self.defaults = _merged(inherited, own)
        self.written: Mapping = {}
        self.mistakes = {name: list(own) for (part, name), own in document.mistakes.items() if part == "feeds"}
        for name, keys in document.mapping(document.keys.get("feeds"), ("feeds",)).items():
            if self.written and self._is_stray_key(name, keys):
                above = next(reversed(self.written))
                problem = f"this is a key of a feed, not a feed. If it belongs to {above}, indent it further."
                self.mistakes.setdefault(above, []).append(str(document.error(("feeds", name), problem)))
            else:
                self.written[name] = keys

    def _is_stray_key(self, name: str, value: object) -> bool:
        """Whether an entry under `feeds` is named like a key, and is more likely a key of the feed above it."""
        known = [*Feed.key_names(), *Table.key_names()]
        keys = [*known, *Read.key_names()]
        if not isinstance(value, dict):
            return bool(difflib.get_close_matches(name.lower(), keys, cutoff=0.8)) if value else name in keys
        is_feed = "files" in self.defaults and value.keys() <= set(known) and name not in _OF_USERS_WORDS
        return name in keys and "files" not in value and not is_feed

    def refuse_unknown(self, keys: Mapping, known: list[str], place: Place) -> None:
        for key in keys:
            if key in Read.key_names() and "read" in known:
                raise self.document.error((*place, key), "this key belongs under read.")
            if key not in known:
                raise self.document.error((*place, key), "there is no such key." + advice_on(key, known))

    def feed(self, name: str, taken: Iterable[str]) -> Feed:
        """Builds the named feed.

        `taken` holds the names of the feeds that are already built. A feed that has a mistake is held up. It keeps only
        the valid keys that claim its files and tables.
        """
        keys, mistakes = dict(self.defaults), self.mistakes.get(name, [])
        try:
            keys = _merged(self.defaults, self.document.mapping(self.written[name], ("feeds", name)))
            if name.lower() in map(str.lower, taken):
                raise self.document.error(("feeds", name), "another feed has this name, in this or another case.")
            if not mistakes:
                return self._feed(name, keys)
        except ConfigError as error:
            mistakes = [*mistakes, str(error)]
        return self.held_up(name, keys, taken, "\n".join(mistakes))

    def held_up(self, name: str, keys: Mapping, taken: Iterable[str], mistake: str) -> Feed:
        """Builds a held-up feed that carries `mistake`, under a valid name that is not in `taken`."""
        feed = self._claims(free_name(name, taken), keys)
        return feed.model_copy(update={"mistake": mistake, "salvaged_tables": list(_tables_read_by(keys))})

    def _claims(self, name: str, keys: Mapping) -> Feed:
        """Builds a feed from only the groups of keys in `_CLAIMS` that are valid."""
        sound: Mapping = {"files": f"{OWN_PREFIX}unknown"}
        if isinstance(tables := keys.get("tables"), dict):
            names = {
                table: own.get("table", table) if isinstance(own, dict) else table for table, own in tables.items()
            }
            keys = keys | {"tables": {table: {"table": spelled} for table, spelled in names.items()}}
        for group in _CLAIMS:
            with contextlib.suppress(ConfigError):
                wider = sound | {key: keys[key] for key in group if key in keys}
                self._feed(name, wider)
                sound = wider
        return self._feed(name, sound)

    def _feed(self, name: str, given: Mapping) -> Feed:
        """Builds and validates a Feed: gives each table its keys, and turns paths into locations."""
        document, place, keys = self.document, ("feeds", name), dict(given)
        hide_secrets(keys)
        self.refuse_unknown(keys, [*Feed.key_names(), *Table.key_names()], place)
        shared = {key: keys.pop(key) for key in Table.key_names() if key in keys}
        if keys.get("mode") == "history":
            shared.setdefault("valid", PERIOD)
        if "tables" in keys:
            keys["tables"] = {
                table: _merged({**shared, "table": table}, document.mapping(own, (*place, "tables", table)))
                for table, own in document.mapping(keys["tables"], (*place, "tables")).items()
            }
            _tell_of_each_other(list(keys["tables"].values()), "records", "other_records")
            _tell_of_each_other(list(keys["tables"].values()), "sheet", "other_sheets")
        elif str(shared.get("table")).lower() in _FALSE:
            keys["member"] = shared.get("member")
        else:
            self.implied.add(name)
            keys["tables"] = {name: {"table": name, **shared}}
        switch = str(keys.get("keep_latest", "false")).lower()
        if switch in _TRUE + _FALSE:
            keys["keep_latest"] = {} if switch in _TRUE else None
        keys.setdefault("mode", "append" if keys["keep_latest"] is None else "replace")
        keys.setdefault("archive", DEFAULT_ARCHIVE)
        self._locate(name, keys, place)
        keys["storage"] = self.storage_options(document.mapping(keys.get("storage"), (*place, "storage")))
        try:
            return Feed.model_validate({**keys, "name": name})
        except pydantic.ValidationError as error:
            raise self.explained(error, place) from None

    def _locate(self, name: str, keys: Mapping, place: Place) -> None:
        """Turns a feed's paths into locations. A plain folder stands for every name in it."""
        paths = {key: text for key, text in keys.items() if isinstance(text, str) and text}
        if files := paths.get("files"):
            files = self._without_login(files.replace("{feed}", name))
            if re.search(r"([*?]|\{date|\{[A-Za-z]\w*\}).*[/\\]", files):
                raise self.document.error(
                    (*place, "files"), "only the name may hold a pattern. To look below, set subfolders."
                )
            if files.endswith(("/", "\\")):
                files = files.rstrip("/\\") + "/*"
            keys["files"] = resolve(files, self.root)
        for key in paths.keys() & _NAMES_IN_A_FOLDER:
            keys[key] = self.template_location(paths[key], _NAMES_IN_A_FOLDER[key])
        if pgp_key := paths.get("pgp_key"):
            keys["pgp_key"] = resolve(self._without_login(pgp_key), self.root)

    def template_location(self, text: str, name: str) -> str:
        """Turns a template's path into a location. A plain folder stands for the template `name` in that folder."""
        is_plain_folder = "{" not in text and "." not in base_name(text.replace("\\", "/"))
        if is_plain_folder or text.endswith(("/", "\\")):
            text = text.rstrip("/\\") + f"/{name}"
        return resolve(self._without_login(text), self.root.replace("{", "{{").replace("}", "}}"))

    def _without_login(self, text: str) -> str:
        """Returns a URL without its password, and saves the password in `logins`. Other text is unchanged."""
        found = re.match(r"(\w+://[^/:@]*):([^/]*)(@[^/@]*(?:/.*)?)$", text) if is_url(text) else None
        if not found:
            return text
        hide_url(text)
        self.logins[server_of(found[1] + found[3])] = unquote(found[2])
        return found[1] + found[3]

    def storage_options(self, options: Mapping) -> Mapping:
        """Converts `storage` options from text. fsspec has no model, so each name and value suggests the type."""
        typed: Mapping = {}
        for key, value in options.items():
            if isinstance(value, dict):
                value = self.storage_options(value)
            elif isinstance(value, str) and _SECRET.search(key):
                hide(value)
            elif isinstance(value, str) and key in ("known_hosts", "key_filename"):
                value = resolve(value, self.root)
            elif isinstance(value, str) and key != "username":
                value = int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)
            typed[key] = value
        return typed

    def explained(self, error: pydantic.ValidationError, within: Place) -> ConfigError:
        """Converts pydantic's validation errors to one ConfigError, with the file, line and key of each."""
        return ConfigError("\n".join(dict.fromkeys(self._explain(problem, within) for problem in error.errors())))

    def _explain(self, problem: ErrorDetails, within: Place) -> str:
        place = (*within, *(str(part) for part in problem["loc"] if part != "[key]"))
        context, given = problem.get("ctx", {}), problem["input"]
        message = problem["msg"].removeprefix("Value error, ").replace("Input should be", "this should be")
        if problem["type"] == "unknown_key":
            place = (*place, context["key"])
        elif problem["type"] == "missing":
            message = "this key is required"
        elif problem["type"] == "literal_error":
            message += "." + nearest(str(given), re.findall(r"'(.*?)'", context["expected"]))
        elif problem["type"] == "string_pattern_mismatch":
            forms = {"at": "30-39", "min_rows": "100 or 50%", "transform": "module:function", "table": "schema.table"}
            message = f"write it like {forms[place[-1]]}"
        elif problem["type"] in ("model_type", "dict_type"):
            message = "keys and values are needed here"
        elif place[-1:] == ("type",):
            message += "." + nearest(str(given), set(KINDS) - {str(given)})
        if place[:1] == ("feeds",) and place[2:3] == ("tables",) and place[1] in self.implied:
            place = place[:2] + place[4:]
        if isinstance(given, str) and not {"password", "database", "notify", "storage"} & set(place):
            message = f"{quoted(as_written(given))}: {message}"
        return str(self.document.error(place, message if message.endswith((".", "?")) else message + "."))


def _tables_read_by(written: object, key: str = "") -> Iterator[str]:
    """Yields the tables that lookups and queries seem to read, anywhere among keys that could not be validated."""
    if isinstance(written, dict):
        for own, value in written.items():
            yield from _tables_read_by(value, own) if not own.endswith(("_load", "_backout")) else ()
    elif isinstance(written, list):
        yield from (table for value in written for table in _tables_read_by(value, key))
    elif isinstance(written, str):
        is_lookup = difflib.get_close_matches(key, ["lookup"]) and re.fullmatch(r"[\w.]+\.\w+", written)
        yield from [written.rpartition(".")[0]] if is_lookup else sql_text.tables_in(written)


def free_name(name: str, taken: Iterable[str]) -> str:
    """Returns a valid name that is like `name`, and is not in `taken`."""
    taken = set(map(str.lower, taken))
    if not is_feed_name(name) or name.lower() in taken:
        name = re.sub(r"\W", "_", name if re.match("[A-Za-z]", name) else f"feed_{name}", flags=re.ASCII)[:40]
    while name.lower() in taken:
        name += "_"
    return name


def hide_secrets(keys: Mapping) -> None:
    """Registers a feed's or an export's password and `notify` URLs as secrets, so that messages mask them."""
    notify = keys.get("notify", [])
    for secret in (keys.get("password"), *(notify if isinstance(notify, list) else [notify])):
        hide(secret if isinstance(secret, str) else None)


def _merged(base: Mapping, own: Mapping) -> Mapping:
    """Merges two sets of keys, where `own` overrides `base`. `read`, `stamp` and `storage` are merged key by key."""
    both = [
        key
        for key in ("read", "stamp", "storage")
        if isinstance(base.get(key), dict) and isinstance(own.get(key), dict)
    ]
    return base | own | {key: base[key] | own[key] for key in both}


def _tell_of_each_other(tables: list[Mapping], key: str, derived: str) -> None:
    """Gives each table, under `read`, the `records` or `sheet` of the other tables that read the same member.

    A nested list that fills its own table is then not also a column of its parent's, and a load knows what none takes.
    """
    reading = [table for table in tables if isinstance(table.get("read"), dict) and key in table["read"]]
    for table in reading:
        others = [other for other in reading if other is not table and other.get("member") == table.get("member")]
        table["read"] = table["read"] | {derived: [other["read"][key] for other in others]}


def hide_url(url: object) -> None:
    """Registers the passwords in a URL or connection string as secrets, so that messages mask them."""
    found = re.findall(r"://[^/:@]*:(.*)@|(?:pwd|password)(?:=|%3D)([^;&]+)", str(url), re.IGNORECASE)
    for secret in (part for parts in found for part in parts):
        hide(secret)
        hide(unquote(secret))
