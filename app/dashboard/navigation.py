"""The dashboard's sections, and the pages of each."""

from typing import NamedTuple


class Tab(NamedTuple):
    address: str
    label: str
    # The start of other paths that belong to it.
    also: str | None = None
    is_for_admins: bool = False


_SECTIONS = {
    "Attention": [Tab("/", "Attention", also="/regressions")],
    "Models": [Tab("/models", "Table"), Tab("/compare/models", "Compare")],
    "Devices": [
        Tab("/fleet", "Fleet", also="/devices"),
        Tab("/agents", "Agents"),
        Tab("/coverage", "Coverage"),
        Tab("/compare", "Compare"),
        Tab("/import", "Import"),
    ],
    "Activity": [
        Tab("/measurements", "Measurements"),
        Tab("/tunings", "Tuning"),
        Tab("/placements", "Placements"),
        Tab("/runs", "Runs"),
    ],
    "Setup": [
        Tab("/tokens", "Tokens", is_for_admins=True),
        Tab("/webhooks", "Webhooks", is_for_admins=True),
        Tab("/docs", "API"),
    ],
}


class Navigation(NamedTuple):
    sections: dict[str, list[Tab]]
    current: Tab | None

    @classmethod
    def at(cls, path: str, is_admin: bool) -> "Navigation":
        sections = {name: [x for x in tabs if is_admin or not x.is_for_admins] for name, tabs in _SECTIONS.items()}
        by_start = {start: x for tabs in sections.values() for x in tabs for start in (x.address, x.also)}
        return cls(sections, by_start.get(path) or by_start.get("/" + path.split("/")[1]))
