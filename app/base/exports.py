"""CSV, Markdown and JUnit XML, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from app.base.text import printable

Rows = Iterable[Sequence[object]]
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_START = re.compile(r"\s*[=+\-@]")
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&#~@:$!]")


def csv_text(headers: Sequence[str], rows: Rows) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerows([_csv_cell(cell) for cell in row] for row in (headers, *rows))
    return output.getvalue()


def _csv_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def escape_markdown(text: str) -> str:
    """Entities keep text from becoming markup, a link or a mention."""
    return _MARKDOWN_SIGNS.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def markdown_table(headers: Sequence[str], rows: Rows) -> str:
    """A header that ends in > aligns its column to the right."""
    lines = [[header.rstrip(">") for header in headers], ["--:" if x.endswith(">") else "---" for x in headers]]
    lines += [["" if cell is None else escape_markdown(str(cell)) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


class JUnitCase(NamedTuple):
    name: str
    # Why it failed, a line each.
    failures: Sequence[str] = ()
    # Why it was not judged.
    skipped: str | None = None


def junit_xml(suites: Mapping[str, Sequence[JUnitCase]]) -> str:
    root = ElementTree.Element("testsuites")
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", name=printable(name), tests=str(len(cases)))
        suite.set("failures", str(sum(bool(case.failures) for case in cases)))
        for case in cases:
            _add_junit_case(suite, case)
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()


def _add_junit_case(suite: ElementTree.Element, case: JUnitCase) -> None:
    element = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(case.name))
    if case.failures:
        # Some CI systems show the message, and GitLab shows the body.
        failure = ElementTree.SubElement(element, "failure", message=printable(case.failures[0]))
        failure.text = "\n".join(map(printable, case.failures))
    elif case.skipped:
        ElementTree.SubElement(element, "skipped", message=printable(case.skipped))
