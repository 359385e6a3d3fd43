"""Turns the exports of the config's documents into Exports. A mistake within one is kept on that export."""

from collections.abc import Collection, Iterable

import pydantic

from file_etl.config.document import Mapping
from file_etl.config.export_keys import Export
from file_etl.config.feed_reader import DEFAULT_ARCHIVE, FeedReader, free_name, hide_secrets
from file_etl.config.locations import resolve
from file_etl.config.patterns import OWN_PREFIX
from file_etl.config.values import nearest
from file_etl.errors import ConfigError

_INHERITED = ("notify", "storage")  # from `defaults`


def read_exports(readers: Iterable[FeedReader], feeds: Collection[str]) -> dict[str, Export]:
    exports: dict[str, Export] = {}
    for reader in readers:
        document = reader.document
        for name, written in document.mapping(document.keys.get("exports"), ("exports",)).items():
            place, keys = ("exports", name), {key: reader.defaults[key] for key in _INHERITED if key in reader.defaults}
            try:
                keys |= document.mapping(written, place)
                hide_secrets(keys)
                if mistakes := document.mistakes.get(place):
                    raise ConfigError("\n".join(mistakes))
                if name.lower() in map(str.lower, exports):
                    raise document.error(place, "another export has this name, in this or another case.")
                export = _export(reader, name, keys, feeds)
                for other in filter(export.has_same_names_as, exports.values()):
                    raise document.error((*place, "to"), f"the export {other.name} writes to the same name.")
            except ConfigError as error:
                export = _held_up(free_name(name, exports), keys, str(error))
            exports[export.name] = export
    return exports


def _export(reader: FeedReader, name: str, given: Mapping, feeds: Collection[str]) -> Export:
    document, place, keys = reader.document, ("exports", name), {"archive": DEFAULT_ARCHIVE, **given}
    reader.refuse_unknown(keys, Export.key_names(), place)
    for key, in_a_folder in {"to": "{feed}_{now:%Y%m%d}_{id}.csv", "archive": "{name}"}.items():
        if isinstance(keys.get(key), str) and keys[key]:
            keys[key] = reader.template_location(keys[key], in_a_folder)
    if isinstance(keys.get("encrypt_to"), str):
        keys["encrypt_to"] = resolve(keys["encrypt_to"], reader.root)
    keys["storage"] = reader.storage_options(document.mapping(keys.get("storage"), (*place, "storage")))
    try:
        export = Export.model_validate({**keys, "name": name})
    except pydantic.ValidationError as error:
        raise reader.explained(error, place) from None
    for unknown in (feed for feed in export.after if feed not in feeds):
        raise document.error((*place, "after"), f"there is no feed {unknown}.{nearest(unknown, feeds)}")
    return export


def _held_up(name: str, keys: Mapping, mistake: str) -> Export:
    """Builds an export that writes nothing, and keeps only whom to tell and what its lineage is drawn from."""
    sound: Mapping = {
        "name": name,
        "query": "-",
        "to": f"/{OWN_PREFIX}/to",
        "archive": f"/{OWN_PREFIX}archive/{{name}}",
    }
    for key in keys.keys() & {"notify", "query", "after", "enabled"}:
        try:
            Export.model_validate(sound | {key: keys[key]})
        except pydantic.ValidationError:
            continue
        sound[key] = keys[key]
    return Export.model_validate(sound | {"mistake": mistake})
