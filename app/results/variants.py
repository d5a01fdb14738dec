"""A variant against what its device offers."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.errors import FaultCode, Invalid, pointer, suggestion

Variant = Mapping[str, str]
Offer = Mapping[str, Sequence[str]]


class KeyedVariant(NamedTuple):
    settings: Variant
    key: str

    @classmethod
    def of(cls, variant: Variant, offer: Offer) -> "KeyedVariant":
        return cls(variant, variant_key(variant, offer))

    @property
    def changes(self) -> Variant:
        return json.loads(self.key) if self.key else {}


DEFAULTS = KeyedVariant({}, "")


def defaults_of(offer: Offer) -> dict[str, str]:
    return {setting: values[0] for setting, values in offer.items()}


def is_offered(variant: Variant, offer: Offer) -> bool:
    return all(value in offer.get(setting, ()) for setting, value in variant.items())


def require_offered(variant: Variant, offer: Offer, device: str) -> None:
    for setting, value in variant.items():
        if setting not in offer:
            hint = suggestion(setting, offer) or f" It offers: {', '.join(offer) or 'none'}."
            detail = f"{device} offers no setting '{setting}'.{hint} `muster agent --vary` adds one."
            raise Invalid.at(pointer("variant", setting), detail, FaultCode.UNKNOWN_KEY)
        if value not in offer[setting]:
            detail = f"{device} offers {setting} as {', '.join(offer[setting])}, and not as '{value}'."
            raise Invalid.at(pointer("variant", setting), detail)


def changes_in(variant: Variant, offer: Offer) -> dict[str, str]:
    """The settings that are not at their defaults."""
    defaults = defaults_of(offer)
    return {setting: value for setting, value in variant.items() if value != defaults.get(setting)}


def variant_key(variant: Variant, offer: Offer) -> str:
    """The same however many defaults are spelled out, and empty for the defaults themselves."""
    changes = changes_in(variant, offer)
    return json.dumps(changes, sort_keys=True) if changes else ""


def variant_text(variant: Variant) -> str:
    return " ".join(f"{setting}={value}" for setting, value in variant.items()) or "defaults"
