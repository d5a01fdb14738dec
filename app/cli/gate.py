"""What an upload changed, as text, Markdown or JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from app.base.text import printable
from app.schemas.devices import Upload

_IMPROVEMENTS_SHOWN = 15


def _headline(upload: Upload) -> str:
    state = "stored as" if upload.stored else "not stored again; it is" if upload.unchanged else "would be"
    against = f", compared with revision {upload.compared_with}" if upload.compared_with else ""
    if upload.revision == 1 and not upload.unchanged:
        against = ", with nothing to compare it with"
    verdict = "REGRESSION" if upload.regression else "No regression"
    return f"{upload.device}: {state} revision {upload.revision}{against}. {verdict}."


def _items(upload: Upload) -> Iterator[tuple[str, str, bool]]:
    """Each as (subject, sentence, whether it is bad)."""
    for model in upload.affected_models:
        yield f"model {model.model}", f"Model {model.model} {model.effect}. {model.detail}", True
    others = [change for change in upload.changes if not change.regression]
    for change in [change for change in upload.changes if change.regression] + others[:_IMPROVEMENTS_SHOWN]:
        yield f"{change.kind} {change.subject}", change.detail, change.regression
    if len(others) > _IMPROVEMENTS_SHOWN:
        yield "more", f"{len(others) - _IMPROVEMENTS_SHOWN} more changes are no regression.", False


def as_text(uploads: Sequence[Upload]) -> str:
    lines = []
    for upload in uploads:
        lines += [_headline(upload), *(f"  {'worse' if bad else 'fine '}  {text}" for _, text, bad in _items(upload))]
    return "\n".join(map(printable, lines))


def _plain(text: str) -> str:
    """Entities keep users' text from becoming markup, a link or a mention."""
    return re.sub(r"[\\`*_\[\]<>|&#~@:$!]", lambda match: f"&#{ord(match[0])};", printable(text))


def as_markdown(uploads: Sequence[Upload]) -> str:
    lines = []
    for upload in uploads:
        lines += [f"### {_plain(_headline(upload))}", ""]
        lines += [f"- {'**Worse:** ' if bad else ''}{_plain(text)}" for _, text, bad in _items(upload)] + [""]
    return "\n".join(lines)


def as_junit(uploads: Sequence[Upload]) -> str:
    root = ElementTree.Element("testsuites")
    for upload in uploads:
        items = [(subject, text, bad and upload.regression) for subject, text, bad in _items(upload)]
        items = items or [("capabilities", "", False)]
        failures = str(sum(bad for _, _, bad in items))
        suite = ElementTree.SubElement(root, "testsuite", name=upload.device, tests=str(len(items)), failures=failures)
        for subject, text, bad in items:
            case = ElementTree.SubElement(suite, "testcase", classname=upload.device, name=printable(subject))
            if bad:
                ElementTree.SubElement(case, "failure", message=printable(text))
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()
