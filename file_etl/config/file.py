"""Finds file_etl.yaml and turns it into a Config, or into a message that says where it is wrong."""

import functools
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pydantic
import yaml
from pydantic_core import ErrorDetails

from file_etl.config.columns import KINDS
from file_etl.config.keys import Config, Feed, Table
from file_etl.config.locations import base_name, is_url, resolve, server_of
from file_etl.config.values import nearest
from file_etl.errors import ConfigError, hide, quoted

DEFAULT_NAME = "file_etl.yaml"
DEFAULT_ARCHIVE = "archive/{feed}/{now:%Y/%m/%d}/{name}"
Place = tuple[str, ...]
_SECRET = re.compile("pass|secret|token|credential|^key$", re.IGNORECASE)
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


def config_path(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(os.path.abspath(given or os.environ.get("FILE_ETL_CONFIG") or DEFAULT_NAME))


def load_config(given: str | os.PathLike[str] | None = None) -> Config:
    path = config_path(given)
    return parse_config(read_config_text(path), path)


def read_config_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(f"There is no {path}. Name one with --config, or make one: file-etl add FILE") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it again in that encoding.") from None


@functools.lru_cache(maxsize=4)  # every sensor tick reads the config afresh
def parse_config(text: str, path: Path) -> Config:
    document = _Document(path)
    raw = document.parse(text)
    try:
        return Config.model_validate(document.expanded(raw))
    except pydantic.ValidationError as error:
        messages = dict.fromkeys(document.explain(problem) for problem in error.errors())
    raise ConfigError("\n".join(messages))


class _Document:
    """Every scalar stays text until a model says what it is, so `no` is no boolean and `012345` no number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path.parent.as_posix().rstrip("/")
        self.lines: dict[Place, int] = {}
        self.logins: dict[str, str] = {}
        self.implied: set[str] = set()  # the feeds whose table keys stand on the feed itself

    def parse(self, text: str) -> dict[str, Any]:
        try:
            node = yaml.compose(text, yaml.SafeLoader)
            return self._mapping(self._value(node, ()) if node else None, ())
        except yaml.YAMLError as error:  # its own message quotes the line, which may hold a password
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not YAML")
            raise ConfigError(
                f"{self.path.name}{f' line {mark.line + 1}' if mark else ''}: {problem}. "
                "Indent with spaces, and put 'single quotes' round a value that holds a backslash, {braces} or a *."
            ) from None

    def _value(self, node: yaml.Node, place: Place) -> Any:
        if len(place) > 20:
            raise self._error(place[:3], "this is nested too deep.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, str(n))) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._pairs(node, place)
        if node.tag.endswith(":null") and (not node.value or "nulls" not in place):
            return None
        return re.sub(r"\$\{(\w+)\}", lambda found: self._variable(found, place), node.value)

    def _pairs(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        pairs: dict[str, Any] = {}
        last = ""
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self._error(place, "put quotes round a value that starts with {.")
            self.lines[*place, key] = key_node.start_mark.line + 1
            value = self._value(value_node, (*place, key))
            if key == "<<":
                for other in reversed(value if isinstance(value, list) else [value]):
                    inherited |= self._mapping(other, place)
            elif value is None and re.fullmatch(r"\d+\s*\)", key) and isinstance(pairs.get(last), str):
                pairs[last] += "," + key  # YAML split {amount: decimal(10,2)} at the comma
            elif value is None and re.search(r":\S", key):
                raise self._error((*place, key.partition(":")[0]), "put a space after the colon.")
            elif key in pairs:
                raise self._error((*place, key), "this key is given twice.")
            else:
                pairs[last := key] = value
        if place[-1:] in (("columns",), ("tables",), ("feeds",)):  # where a bare name means something
            pairs = {name: value or {} for name, value in pairs.items()}
        return inherited | {key: value for key, value in pairs.items() if value is not None}

    def _variable(self, found: re.Match[str], place: Place) -> str:
        if found[1] not in os.environ:
            raise self._error(place, f"the environment variable {found[1]} is not set.")
        before, after = found.string[: found.start()], found.string[found.end() :]
        is_url_password = re.search(r"://[^/@]*:$", before) and after.startswith("@")
        return quote(os.environ[found[1]], safe="") if is_url_password else os.environ[found[1]]

    def _mapping(self, value: Any, place: Place) -> dict[str, Any]:
        if value is not None and not isinstance(value, dict):
            raise self._error(place, "keys and values are needed here.")
        return dict(value or {})

    def expanded(self, raw: dict[str, Any]) -> dict[str, Any]:
        """Applies defaults, gives each table its keys and turns paths into locations."""
        defaults = self._mapping(raw.pop("defaults", None), ("defaults",))
        self._refuse(raw, ("path", "logins"), ())
        known = [*Feed.key_names(), *Table.key_names()]
        for key in defaults:
            if key not in known:
                raise self._error(("defaults", key), "there is no such key." + nearest(key, known))
        feeds = {
            name: self._feed(name, _merged(defaults, self._mapping(keys, ("feeds", name))))
            for name, keys in self._mapping(raw.get("feeds"), ("feeds",)).items()
        }
        _hide_url(raw.get("database"))
        return {**raw, "path": self.path, "feeds": feeds, "logins": self.logins}

    def _refuse(self, keys: dict[str, Any], reserved: tuple[str, ...], place: Place) -> None:
        for key in reserved:
            if key in keys:
                raise self._error((*place, key), "there is no such key.")

    def _feed(self, name: str, keys: dict[str, Any]) -> dict[str, Any]:
        place = ("feeds", name)
        self._refuse(keys, ("name",), place)
        shared = {key: keys.pop(key) for key in Table.key_names() if key in keys}
        if "tables" in keys:
            keys["tables"] = {
                table: _merged({**shared, "table": table}, self._mapping(own, (*place, "tables", table)))
                for table, own in self._mapping(keys["tables"], (*place, "tables")).items()
            }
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
        self._locate(keys, place)
        keys["storage"] = self._options(self._mapping(keys.get("storage"), (*place, "storage")))
        notify = keys.get("notify", [])
        for secret in (keys.get("password"), *(notify if isinstance(notify, list) else [notify])):
            hide(secret if isinstance(secret, str) else None)
        return {**keys, "name": name}

    def _locate(self, keys: dict[str, Any], place: Place) -> None:
        """Turns a feed's paths into locations. A plain folder stands for every name in it."""
        paths = {key: text for key, text in keys.items() if isinstance(text, str) and text}
        if files := paths.get("files"):
            files = self._without_login(files)
            if re.search(r"([*?]|\{date).*[/\\]", files):
                raise self._error((*place, "files"), "only the name may hold a pattern. To look below, set subfolders.")
            if files.endswith(("/", "\\")):
                files = files.rstrip("/\\") + "/*"
            keys["files"] = resolve(files, self.root)
        for key in paths.keys() & {"archive", "stage"}:
            text = paths[key]
            is_plain_folder = "{" not in text and "." not in base_name(text)
            if is_plain_folder or text.endswith(("/", "\\")):
                text = text.rstrip("/\\") + "/{name}"
            keys[key] = resolve(self._without_login(text), self.root.replace("{", "{{").replace("}", "}}"))
        if pgp_key := paths.get("pgp_key"):
            keys["pgp_key"] = resolve(self._without_login(pgp_key), self.root)

    def _without_login(self, text: str) -> str:
        found = re.match(r"(\w+://[^/:@]*):([^/]*)(@[^/@]*(?:/.*)?)$", text) if is_url(text) else None
        if not found:
            return text
        _hide_url(text)
        self.logins[server_of(found[1] + found[3])] = unquote(found[2])
        return found[1] + found[3]

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        """fsspec options have no model, so their names and looks give their types."""
        typed: dict[str, Any] = {}
        for key, value in options.items():
            if isinstance(value, dict):
                value = self._options(value)
            elif isinstance(value, str) and _SECRET.search(key):
                hide(value)
            elif isinstance(value, str) and key in ("known_hosts", "key_filename"):
                value = resolve(value, self.root)
            elif isinstance(value, str) and key != "username":
                value = int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)
            typed[key] = value
        return typed

    def explain(self, problem: ErrorDetails) -> str:
        place = tuple(str(part) for part in problem["loc"] if part != "[key]")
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
        if place[2:3] == ("tables",) and place[1] in self.implied:
            place = place[:2] + place[4:]
        if isinstance(given, str) and not {"password", "database", "notify", "storage"} & set(place):
            message = f"{quoted(given)}: {message}"
        return str(self._error(place, message if message.endswith((".", "?")) else message + "."))

    def _error(self, place: Place, message: str) -> ConfigError:
        inherited = (*place[:2], *place[4:]), ("defaults", *place[2:]), ("defaults", *place[4:])
        near = [place, *(other for other in inherited if other[-1:] == place[-1:])]
        near += [place[:n] for n in range(len(place) - 1, 0, -1)]
        line = next((f" line {self.lines[other]}" for other in near if other in self.lines), "")
        return ConfigError(f"{self.path.name}{line}{', ' if place else ''}{'.'.join(place)}: {message}")


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Own keys win. `read`, `stamp` and `storage` are merged key by key."""
    both = [
        key
        for key in ("read", "stamp", "storage")
        if isinstance(base.get(key), dict) and isinstance(own.get(key), dict)
    ]
    return base | own | {key: base[key] | own[key] for key in both}


def _hide_url(url: object) -> None:
    found = re.findall(r"://[^/:@]*:(.*)@|(?:pwd|password)(?:=|%3D)([^;&]+)", str(url), re.IGNORECASE)
    for secret in (part for parts in found for part in parts):
        hide(secret)
        hide(unquote(secret))
