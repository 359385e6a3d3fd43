"""A JSON Schema of the config, made from its models, so that editors can complete and check keys.

It is for the YAML as any parser reads it, where `no` is false, `1` a number, and `decimal(10,2)` may be cut in two.
"""

from typing import Any, TypeAlias

from pydantic.json_schema import GenerateJsonSchema

from file_etl.config.keys import Config
from file_etl.config.values import Keys

Schema: TypeAlias = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_SCALE = r"^\d+\s*\)$"  # what is left of decimal(10,2) after the comma


def json_schema() -> Schema:
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    models = schema["$defs"]
    feed, table = models["Feed"], models["Table"]
    table["properties"]["table"]["type"] = ["string", "boolean"]
    for model in feed, table:
        model["required"] = []  # as any key may be inherited
    feed["properties"] |= table["properties"]
    feed["properties"]["keep_latest"]["anyOf"] += [{"type": "boolean"}, _VARIABLE]
    feed["properties"]["tables"]["additionalProperties"] = _or_bare("Table")
    models["Export"]["required"] = ["query", "to"]
    models["Column"]["patternProperties"] = {_SCALE: {"type": "null"}}
    schema["properties"]["feeds"]["additionalProperties"] = _or_bare("Feed")
    schema["properties"] |= {"defaults": {"$ref": "#/$defs/Feed"}, "include": feed["properties"]["needs"]}
    return {"$schema": _AsWritten.schema_dialect, "title": "file_etl.yaml", **schema}


def _or_bare(model: str) -> Schema:
    """Returns a schema that allows the model or null, as a name without keys of its own inherits them all."""
    return {"anyOf": [{"$ref": f"#/$defs/{model}"}, {"type": "null"}]}


class _AsWritten(GenerateJsonSchema):
    """Generates the schema of values as users write them in YAML, not as the models hold them."""

    def model_schema(self, schema: Any) -> Schema:
        model: type[Keys] = schema["cls"]
        made = super().model_schema(schema)
        return {
            "type": "object",
            "properties": {key: made["properties"][key] for key in model.key_names()},
            "required": [key for key in made.get("required", ()) if key in model.key_names()],
            "additionalProperties": False,
        }

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        """Includes a field's default only if it is a string, integer or boolean. Others are not worth showing."""
        default, made = schema.get("default"), self.generate_inner(schema["schema"])
        return made | {"default": default} if isinstance(default, str | int) else made

    def str_schema(self, schema: Any) -> Schema:
        return {"type": ["string", "number", "boolean", "null"]}

    def bool_schema(self, schema: Any) -> Schema:
        return {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": r"^(yes|no|on|off)$|\$\{"}]}

    def int_schema(self, schema: Any) -> Schema:
        return {"anyOf": [super().int_schema(schema), _VARIABLE]}

    def literal_schema(self, schema: Any) -> Schema:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE]}
