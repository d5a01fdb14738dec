"""`muster.toml`: the models of a repository, and how each is measured and judged."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from app.base.documents import Amount, Count, Document, Flag, Name, Text, refuse
from app.base.manifest import FileFormat
from app.base.text import decode
from app.errors import FaultCode, Invalid, Malformed, TooLarge
from app.fleet.labels import parse_selector
from app.results.budgets import parse_budget
from app.schemas.measurements import AskedLengths, Scenario

FILE_NAME = "muster.toml"
_MAX_BYTES = 2**20


def _accepted_by(parse: Any) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            parse(text)
        except Invalid as error:
            raise refuse(FaultCode.INVALID_VALUE, error.detail) from None
        return text

    return AfterValidator(validate)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Budgets = list[Annotated[Text, _accepted_by(parse_budget)]]
Selector = Annotated[str, _accepted_by(parse_selector)]
# Git and other systems know no backslash.
Location = Annotated[str, Field(min_length=1), AfterValidator(lambda path: path.replace("\\", "/"))]
_Shapes = dict[str, list[Count]]


class ScenarioEntry(Document):
    name: Scenario
    rate: Amount | None = Field(None, description="Frames a second, for `paced`")
    seconds: Amount | None = None
    budgets: Budgets = Field([], description="For this scenario alone")

    @model_validator(mode="after")
    def _paced_has_a_rate(self) -> Self:
        if (self.name is Scenario.PACED) != (self.rate is not None):
            raise ValueError('Only `paced` has a rate, and it needs one: { name = "paced", rate = 30 }')
        return self


class Terms(Document):
    """What a model, the whole file and an override can each set."""

    shapes: Annotated[list[_Shapes], BeforeValidator(_listed, json_schema_input_type=list[_Shapes] | _Shapes)] = Field(
        [], description="A case for each item, which gives shapes by input name"
    )
    lengths: Annotated[
        list[AskedLengths], BeforeValidator(_listed, json_schema_input_type=list[AskedLengths] | AskedLengths)
    ] = Field([], description="Of a language model: a case for each item, as in { prompt = 512, answer = 128 }")
    inputs: Annotated[list[Location], BeforeValidator(_listed, json_schema_input_type=list[str] | str)] = Field(
        [],
        description="A data set: an .npz, or NAME=FILE.npy, with the samples along the first axis. "
        "For a language model, a text",
    )
    labels: Text | None = Field(None, description="The array of `inputs` that has each sample's class")
    state: dict[Text, Text] = Field({}, description="Outputs, each with the input that gets it with the next sample")
    scenarios: list[
        Annotated[ScenarioEntry, BeforeValidator(_named, json_schema_input_type=Scenario | ScenarioEntry)]
    ] = Field([ScenarioEntry(name=Scenario.BURST)], min_length=1)
    seconds: Amount | None = Field(None, description="The longest that a burst takes")
    budgets: Budgets = Field([], description="Each as in `p99Us<=5ms`. One replaces an outer one on the same metric")
    threshold: Amount | None = Field(None, description="The slowdown that is allowed, as in 0.15")
    wait: Count | None = Field(None, description="Seconds to wait for a device that is offline")

    def within(self, outer: "Terms") -> "Terms":
        return outer.model_copy(update=self.stated | {"budgets": _merged(outer.budgets, self.budgets)})

    @property
    def stated(self) -> dict[str, Any]:
        """The terms that the file gives here, without those that only have their defaults."""
        return {key: getattr(self, key) for key in Terms.model_fields if key in self.model_fields_set}

    def budgets_in(self, scenario: ScenarioEntry) -> list[str]:
        """A budget holds in the scenario that gives its metric. Others hold in the burst, or with none, in each."""
        has_burst = any(each.name is Scenario.BURST for each in self.scenarios)
        usual = Scenario.BURST if has_burst else scenario.name
        fitting = [x for x in self.budgets if (parse_budget(x).metric.scenario or usual) is scenario.name]
        return _merged(fitting, scenario.budgets)

    def require_fitting(self, model: str) -> None:
        for budget in self.budgets:
            needed = parse_budget(budget).metric.scenario
            if needed and not any(each.name is needed for each in self.scenarios):
                raise Invalid(f"{model}: the budget '{budget}' needs `{needed}` among its scenarios.")
        if (self.labels or self.state) and not self.inputs:
            raise Invalid(f"{model}: 'labels' and 'state' describe a data set. Give it as 'inputs'.")


def _merged(outer: list[str], inner: list[str]) -> list[str]:
    parsed = {text: parse_budget(text) for text in (*outer, *inner)}
    return list({(parsed[x].metric.name, parsed[x].is_upper_limit): x for x in (*outer, *inner)}.values())


class Choosing(Document):
    devices: list[Name] | None = Field(None, min_length=1, description="Else all that can measure the file")
    selector: Selector | None = Field(None, description="Only devices whose labels match, as in `tier=release`")

    @property
    def chooses(self) -> bool:
        return self.devices is not None or self.selector is not None

    def includes(self, device: str, labels: Mapping[str, str]) -> bool:
        is_named = self.devices is None or device in self.devices
        return is_named and parse_selector(self.selector or "")(labels)


class Override(Choosing, Terms):
    """Other terms for a class of device."""

    skip: Flag = Field(False, description="The model is not measured there")

    @model_validator(mode="after")
    def _names_its_devices(self) -> Self:
        if not self.chooses:
            raise ValueError("Say which devices it is for, with 'selector' or 'devices'")
        return self


class _Scope(Choosing, Terms):
    overrides: list[Override] = Field([], description="Of those that match a device, the later ones win")


class ModelEntry(_Scope):
    file: Location = Field(description="Relative to this file, or a URL")
    signature: Text | None = Field(None, description="The entry point of a TFLite file")
    format: FileFormat | None = Field(None, description="For a file or a folder that Muster does not recognise")


class LabFile(_Scope):
    """Keys at the top are defaults for every model."""

    main: Text | None = Field(None, description="The branch that stores versions. Else the repository's default")
    models: dict[Name, ModelEntry] = Field(min_length=1)


@dataclass(frozen=True)
class LabModel:
    """One model, with all that the file says of it."""

    name: str
    file: str
    signature: str | None
    choosing: Choosing
    # From the outermost to the innermost. An override counts only on its devices.
    layers: tuple[Terms, ...]
    format: str | None = None

    @property
    def has_overrides(self) -> bool:
        return any(isinstance(layer, Override) for layer in self.layers)

    @property
    def input_arguments(self) -> list[str]:
        """On any device."""
        return [argument for layer in self.layers for argument in layer.inputs]

    def terms_on(self, device: str = "", labels: Mapping[str, str] | None = None) -> Terms | None:
        """None if it is skipped there. Without a device, those that no override touches."""
        terms, is_skipped = Terms(), False
        for layer in self.layers:
            if isinstance(layer, Override):
                if not (device and layer.includes(device, labels or {})):
                    continue
                is_skipped = layer.skip if "skip" in layer.model_fields_set else is_skipped
            terms = layer.within(terms)
        terms.require_fitting(self.name)
        return None if is_skipped else terms


@dataclass(frozen=True)
class Lab:
    path: Path
    main: str | None
    models: dict[str, LabModel]

    @classmethod
    def find(cls, path: Path | None = None) -> "Lab":
        """That file, or the nearest one from the working folder upwards."""
        found = path or nearest_file()
        if found is None or not found.is_file():
            raise Invalid(f"There is no {path or FILE_NAME} here. Name a model, or write one with `muster init`.")
        with found.open("rb") as file:
            return cls.parse(found.absolute(), file.read(_MAX_BYTES + 1))

    @classmethod
    def parse(cls, path: Path, content: bytes) -> "Lab":
        if len(content) > _MAX_BYTES:
            raise TooLarge(f"{path.name} has over {_MAX_BYTES} bytes. Check that it is the right file.")
        try:
            stated = LabFile.parse(tomllib.loads(decode(content)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Malformed(f"{path.name} is not TOML: {error}.") from None
        except Invalid as error:
            raise Invalid(f"{path.name}: {error.detail}", error.faults) from None
        models = {name: _model(name, entry, stated) for name, entry in stated.models.items()}
        for model in models.values():
            model.terms_on()
        return cls(path, stated.main, models)


def nearest_file() -> Path | None:
    return next(filter(Path.is_file, (folder / FILE_NAME for folder in (Path.cwd(), *Path.cwd().parents))), None)


def _model(name: str, entry: ModelEntry, top: LabFile) -> LabModel:
    chooser = entry if entry.chooses else top
    choosing = Choosing(devices=chooser.devices, selector=chooser.selector)
    plain = (Terms().model_copy(update=scope.stated) for scope in (top, entry))
    return LabModel(
        name, entry.file, entry.signature, choosing, (*plain, *top.overrides, *entry.overrides), entry.format
    )
