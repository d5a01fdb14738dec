"""The JSON Schema of `muster.toml`, for editors."""

import json

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from app.lab.file import FILE_NAME, LabFile

SCHEMA_FILE_NAME = "muster.schema.json"


class _ForToml(GenerateJsonSchema):
    """TOML has no null: a key is left out instead."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # An editor would offer the default, which for a key inside a model is not this one but the outer scope's.
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        # Otherwise an entry with an invalid name would not be looked at.
        return {"additionalProperties": False, **described}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text() -> str:
    schema = LabFile.model_json_schema(schema_generator=_ForToml, ref_template="#/definitions/{model}")
    schema["definitions"] = schema.pop("$defs")
    # Editors know the older drafts best.
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": FILE_NAME}, indent=2)
