"""Adds a feed or an export to the text of the config file, and saves the file."""

import os
from pathlib import Path
from typing import Literal

import yaml

from file_etl.authoring.yaml_lines import scalar
from file_etl.config.file import read_config_text
from file_etl.errors import Refused

Section = Literal["feeds", "exports"]
_NEW_CONFIG = "database: sqlite:///warehouse.db\n\nfeeds:\n"


def text_of(path: Path) -> str:
    """Returns the text of the config file, or that of a new config if the file does not exist."""
    return read_config_text(path) if path.exists() else _NEW_CONFIG


def with_entry(text: str, section: Section, name: str, lines: list[str], as_comment: bool = False) -> str:
    """Returns the config text with a feed or an export added. No other line is rewritten, so comments stay."""
    text = text if text.endswith("\n") or not text else text + "\n"
    root = yaml.compose(text)
    pairs = root.value if root else []
    at = next((n for n, (key, _) in enumerate(pairs) if key.value == section), None)
    existing, indent = text.splitlines(keepends=True), 2
    if isinstance(root, yaml.MappingNode) and root.flow_style:
        raise Refused("The config is written on one line, in {braces}. Write it in indented form, and add again.")
    if at is None:
        existing.append(f"{section}:\n")
        end = len(existing)
    else:
        key, feeds = pairs[at]
        if isinstance(feeds, yaml.MappingNode) and feeds.value:
            if feeds.flow_style:
                raise Refused(f"The config's {section} are in {{braces}}. Write them in indented form, and add again.")
            indent = feeds.value[0][0].start_mark.column
        elif feeds.start_mark.index < feeds.end_mark.index:  # {} or null
            existing = (text[: feeds.start_mark.index] + text[feeds.end_mark.index :]).splitlines(keepends=True)
        end = pairs[at + 1][0].start_mark.line if at + 1 < len(pairs) else len(existing)
        while end > key.start_mark.line + 1 and (
            not existing[end - 1].strip() or existing[end - 1].startswith(("#", "..."))
        ):
            end -= 1
    gap = "" if existing[end - 1].lstrip().startswith(section) else "\n"
    own = [f"{scalar(name)}:", *(f"  {line}" for line in lines)]
    block = gap + "".join(f"{' ' * indent}{'# ' * as_comment}{line}\n" for line in own)
    return "".join([*existing[:end], block, *existing[end:]])


def save(path: Path, text: str) -> None:
    """Replaces the config file atomically, keeping its permissions, byte-order mark and line ends."""
    path = path.resolve()
    before = path.read_bytes() if path.exists() else b""
    new = path.with_name(f".{path.name}.new")
    path.parent.mkdir(parents=True, exist_ok=True)
    new.touch(path.stat().st_mode if before else 0o666)  # it may hold a password
    new.write_text(
        text,
        encoding="utf-8-sig" if before.startswith(b"\xef\xbb\xbf") else "utf-8",
        newline="\r\n" if b"\r\n" in before else "\n",
    )
    os.replace(new, path)
