"""Bases for JSON documents: camelCase keys, enum names in any case, and every fault reported at once."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import StrEnum
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from app.base.names import NAME_PATTERN, NAME_RULE
from app.errors import Fault, FaultCode, Invalid, VersionMismatch, pointer, suggestion

MAX_FAULTS = 200
Path = tuple[str | int, ...]
PathFault = tuple[Path, FaultCode, str]
# The validation context of what a user has just sent, as opposed to what was stored.
USER_INPUT = "user input"
_keeps_unknown_choices = ContextVar("keeps_unknown_choices", default=False)


class ResponseModel(BaseModel):
    """What Muster sends. Its keys are camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True)

    @classmethod
    def from_server(cls, content: bytes | str) -> Self:
        """Reads JSON that a newer server may have written: unknown keys are dropped, and unknown choices kept."""
        reset = _keeps_unknown_choices.set(True)
        try:
            return cls.model_validate_json(content, extra="ignore")
        except ValidationError as error:
            fault = _fault(cls, error.errors()[0])
            raise VersionMismatch(
                f"This version of Muster cannot read the server's answer at {fault.pointer or '/'}. "
                "Install the server's version."
            ) from None
        finally:
            _keeps_unknown_choices.reset(reset)


class Document(ResponseModel):
    """What users send. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls.model_validate(value, by_name=False, context=USER_INPUT)
        except ValidationError as error:
            raise Invalid.of([_fault(cls, found) for found in error.errors()[:MAX_FAULTS]]) from None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Choice(StrEnum):
    """An enum whose names are accepted in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        for member in cls:
            if member.value.lower() == value.strip().lower():
                return member
        if not _keeps_unknown_choices.get():
            return None
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = value
        return unknown


def refuse(code: FaultCode, detail: str) -> PydanticCustomError:
    """The exception with which a validator reports a fault under one of our codes."""
    return PydanticCustomError(code.value, "{detail}", {"detail": detail})


T = TypeVar("T")


def validate_with(faults: Sequence[PathFault], handler: Callable[[Any], T], value: Any) -> T:
    """Runs pydantic's `handler`, and reports its errors and `faults` together instead of only the first kind."""
    if not faults:
        return handler(value)
    errors = [InitErrorDetails(type=refuse(code, detail), loc=path, input=None) for path, code, detail in faults]
    try:
        handler(value)
    except ValidationError as error:
        errors[:0] = [
            InitErrorDetails(type=PydanticCustomError(e["type"], "{m}", {"m": e["msg"]}), loc=e["loc"], input=None)
            for e in error.errors()
        ]
    raise ValidationError.from_exception_data("document", errors)


def _as_integer(value: Any) -> Any:
    """Spreadsheets and JavaScript write 4096 as 4096.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Flag = Annotated[bool, Field(strict=True)]
Int64 = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63), BeforeValidator(_as_integer)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**63), BeforeValidator(_as_integer)]
Amount = Annotated[float, Field(strict=True, ge=0, le=1e30, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1, max_length=255)]
Sentence = Annotated[str, Field(min_length=1, max_length=2000)]
Name = Annotated[str, Field(pattern=NAME_PATTERN, description=NAME_RULE)]


def documented_as(model: type) -> BeforeValidator:
    """The API docs show this type's schema, as for a field that carries a document as plain JSON."""
    return BeforeValidator(lambda value: value, json_schema_input_type=model)


def _fault(model: type[BaseModel], error: ErrorDetails) -> Fault:
    path = tuple(part for part in error["loc"] if part != "[key]")
    key = next((str(part)[:100] for part in reversed(path) if isinstance(part, str)), "The document")
    kind = error["type"]
    where = pointer(*path)
    if kind == "missing":
        return Fault(where, FaultCode.MISSING, f"'{key}' is required.")
    if kind == "extra_forbidden":
        known = _keys_at(model, path[:-1])
        hint = suggestion(key, known) or f" Known keys: {', '.join(known)}."
        return Fault(where, FaultCode.UNKNOWN_KEY, f"Unknown key '{key}'.{hint}")
    if kind in FaultCode.__members__:
        return Fault(where, kind, f"{key}: {error['msg']}")
    message = "Input should be a JSON object" if kind == "model_type" else in_words(error["msg"])
    return Fault(where, FaultCode.INVALID_VALUE, f"{key}: {message}.")


def in_words(message: str) -> str:
    """One of pydantic's messages, without its jargon or a full stop."""
    if NAME_PATTERN in message:
        return f"A name has {NAME_RULE}"
    return message.removeprefix("Value error, ").rstrip(".")


def _keys_at(model: type[BaseModel], path: Path) -> list[str]:
    for part in path:
        field = next((field for field in model.model_fields.values() if field.alias == part), None)
        model = (_model_in(field.annotation) if field else None) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
