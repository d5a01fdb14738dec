"""Bases for JSON documents: camelCase keys, enum names in any case, and every fault reported at once."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from app.errors import Fault, FaultCode, Invalid, pointer, suggestion

MAX_FAULTS = 200
Path = tuple[str | int, ...]
Finding = tuple[Path, FaultCode, str]


class ResponseModel(BaseModel):
    """What Muster sends. Unknown keys are ignored, so that an old client reads a newer server."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True, defer_build=True
    )


class Document(ResponseModel):
    """What users send. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls.model_validate(value, by_name=False)
        except ValidationError as error:
            raise Invalid.of([_fault(cls, found) for found in error.errors()[:MAX_FAULTS]]) from None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Choice(StrEnum):
    """An enum whose names are accepted in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        wanted = value.strip().lower() if isinstance(value, str) else None
        return next((member for member in cls if member.value.lower() == wanted), None)


def refuse(code: FaultCode, detail: str) -> PydanticCustomError:
    """The exception with which a validator reports a fault under one of our codes."""
    return PydanticCustomError(code.value, "{detail}", {"detail": detail})


T = TypeVar("T")


def validate_with(findings: Sequence[Finding], handler: Callable[[Any], T], value: Any) -> T:
    """Reports `findings` together with pydantic's own; a plain validator would hide one kind behind the other."""
    if not findings:
        return handler(value)
    errors = [InitErrorDetails(type=refuse(code, detail), loc=path, input=None) for path, code, detail in findings]
    try:
        handler(value)
    except ValidationError as error:
        errors[:0] = [
            InitErrorDetails(type=PydanticCustomError(e["type"], "{m}", {"m": e["msg"]}), loc=e["loc"], input=None)
            for e in error.errors()
        ]
    raise ValidationError.from_exception_data("document", errors)


def _whole(value: Any) -> Any:
    """Spreadsheets and JavaScript write 4096 as 4096.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Flag = Annotated[bool, Field(strict=True)]
Int64 = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63), BeforeValidator(_whole)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**63), BeforeValidator(_whole)]
Amount = Annotated[float, Field(strict=True, ge=0, le=1e30, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1, max_length=255)]
Sentence = Annotated[str, Field(min_length=1, max_length=2000)]
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
NAME_RULE = "1 to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit"
Name = Annotated[str, Field(pattern=NAME_PATTERN, description=NAME_RULE)]


def _fault(model: type[BaseModel], error: ErrorDetails) -> Fault:
    path = tuple(part for part in error["loc"] if part != "[key]")
    key = next((str(part)[:100] for part in reversed(path) if isinstance(part, str)), "The document")
    kind, where = error["type"], pointer(*path)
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
    return (f"A name has {NAME_RULE}" if NAME_PATTERN in message else message.removeprefix("Value error, ")).rstrip(".")


def _keys_at(model: type[BaseModel], path: Path) -> list[str]:
    for part in path:
        field = next((field for field in model.model_fields.values() if field.alias == part), None)
        model = (_model_in(field.annotation) if field else None) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
