"""A report as JSON, CSV, Markdown or JUnit XML. In each, users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from xml.etree import ElementTree

from app.base.cells import marked
from app.base.text import printable
from app.reports.report import Item, Report

Rows = Iterable[Sequence[object]]

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&#~@:$!]")


def as_json(report: Report) -> str:
    return json.dumps(report.data, indent=2) + "\n"


def as_csv(report: Report) -> str:
    headings = list(dict.fromkeys(heading for item in report.items for heading in item.figures))
    return csv_text(headings, ([item.figures.get(heading) for heading in headings] for item in report.items))


def csv_text(headings: Sequence[str], rows: Rows) -> str:
    return csv_lines((headings, *rows))


def csv_lines(rows: Rows) -> str:
    output = io.StringIO()
    csv.writer(output).writerows([_csv_cell(cell) for cell in row] for row in rows)
    return output.getvalue()


def _csv_cell(cell: object) -> object:
    return marked(cell) if isinstance(cell, str) else cell


def as_markdown(report: Report) -> str:
    headings, rows = report.table
    lines = [[x.rstrip(">") for x in headings], ["--:" if x.endswith(">") else "---" for x in headings]] if rows else []
    lines += [[_escape_markdown(cell or "") for cell in row] for row in rows]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    remarks = "".join(f"- {_escape_markdown(remark)}\n" for remark in report.remarks)
    return f"### {_escape_markdown(report.headline)}\n\n{table}\n{remarks}"


def _escape_markdown(text: str) -> str:
    """Entities keep text from becoming markup, a link or a mention."""
    return _MARKDOWN_SIGNS.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def as_junit(report: Report) -> str:
    groups: dict[str, list[Item]] = {}
    for item in report.items:
        groups.setdefault(item.group, []).append(item)
    root = ElementTree.Element("testsuites")
    for name, items in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", name=printable(name), tests=str(len(items)))
        suite.set("failures", str(sum(bool(item.failures) for item in items)))
        for item in items:
            _add_junit_case(suite, item)
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()


def _add_junit_case(suite: ElementTree.Element, item: Item) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(item.name))
    if item.failures:
        # Some CI systems show the message, and GitLab shows the body.
        failure = ElementTree.SubElement(case, "failure", message=printable(item.failures[0]))
        failure.text = "\n".join(map(printable, item.failures))
    elif item.skipped:
        ElementTree.SubElement(case, "skipped", message=printable(item.skipped))


BY_SUFFIX: dict[str, Callable[[Report], str]] = {".json": as_json, ".csv": as_csv, ".md": as_markdown, ".xml": as_junit}
