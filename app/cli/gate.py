"""What an upload changed, as text, Markdown or JUnit XML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from app.base.exports import escape_markdown
from app.base.text import printable
from app.schemas.devices import Upload

_IMPROVEMENTS_SHOWN = 15


class _Item(NamedTuple):
    """One line of a report."""

    subject: str
    text: str
    worse: bool


def _headline(upload: Upload) -> str:
    if upload.stored:
        state = "stored as"
    elif upload.unchanged:
        state = "not stored again; it is"
    else:
        state = "would be"
    against = f", compared with revision {upload.compared_with}" if upload.compared_with else ""
    if upload.revision == 1 and not upload.unchanged:
        against = ", with nothing to compare it with"
    verdict = "REGRESSION" if upload.regression else "No regression"
    return f"{upload.device}: {state} revision {upload.revision}{against}. {verdict}."


def _items(upload: Upload) -> Iterator[_Item]:
    for model in upload.affected_models:
        yield _Item(f"model {model.model}", f"Model {model.model} {model.effect}. {model.detail}", worse=True)
    regressions = [change for change in upload.changes if change.regression]
    others = [change for change in upload.changes if not change.regression]
    for change in regressions + others[:_IMPROVEMENTS_SHOWN]:
        yield _Item(f"{change.kind} {change.subject}", change.detail, change.regression)
    if len(others) > _IMPROVEMENTS_SHOWN:
        yield _Item("more", f"{len(others) - _IMPROVEMENTS_SHOWN} more changes are no regression.", worse=False)


def as_text(uploads: Sequence[Upload]) -> str:
    lines = []
    for upload in uploads:
        lines.append(_headline(upload))
        lines += [f"  {'worse' if item.worse else 'fine '}  {item.text}" for item in _items(upload)]
    return "\n".join(map(printable, lines))


def as_markdown(uploads: Sequence[Upload]) -> str:
    lines = []
    for upload in uploads:
        lines += [f"### {escape_markdown(_headline(upload))}", ""]
        lines += [f"- {'**Worse:** ' if item.worse else ''}{escape_markdown(item.text)}" for item in _items(upload)]
        lines.append("")
    return "\n".join(lines)


def as_junit(uploads: Sequence[Upload]) -> str:
    root = ElementTree.Element("testsuites")
    for upload in uploads:
        items = list(_items(upload)) or [_Item("capabilities", "", worse=False)]
        failed = [item for item in items if item.worse and upload.regression]
        suite = ElementTree.SubElement(
            root, "testsuite", name=upload.device, tests=str(len(items)), failures=str(len(failed))
        )
        for item in items:
            case = ElementTree.SubElement(suite, "testcase", classname=upload.device, name=printable(item.subject))
            if item in failed:
                ElementTree.SubElement(case, "failure", message=printable(item.text))
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()
