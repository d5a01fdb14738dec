"""Reads YAML as the JSON value that it stands for, and remembers the line of each part."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from app.base.text import MAX_JSON_DEPTH, holds_unstorable
from app.errors import Fault, Malformed, TooLarge, pointer

MAX_YAML_CHARACTERS = 2**20
# These two count an alias each time that it is used.
_MAX_VALUES = 50_000
_MAX_EXPANDED_CHARACTERS = 8 * MAX_YAML_CHARACTERS
_TAG = "tag:yaml.org,2002:"
_DATA_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value")}
# PyYAML follows YAML 1.1, in which 010 is eight, 1:30 is ninety and 1e-3 is text.
_INTEGER = re.compile(r"[-+]?\d(_?\d){0,40}", re.ASCII)
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,32}")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MAX_NUMBER_LENGTH = 100
_Path = tuple[str | int, ...]


@dataclass
class YamlDocument:
    value: Any = None
    # By JSON pointer.
    lines: dict[str, int] = field(default_factory=dict)

    def with_line(self, fault: Fault) -> Fault:
        """A fault at something that is missing gets the line of what should hold it."""
        where = fault.pointer
        while where and where not in self.lines:
            where = where.rpartition("/")[0]
        return Fault(fault.pointer, fault.code, f"Line {self.lines.get(where, 1)}: {fault.detail}")


def parse_yaml(text: str, text_keys: tuple[str, ...] = ()) -> YamlDocument:
    """Under the top-level `text_keys` values stay as they were written, so that version 1.10 is not 1.1."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise TooLarge(f"YAML has at most {MAX_YAML_CHARACTERS} characters. Send a larger document as JSON.")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # Text that was copied from a web page or a PDF has these.
    try:
        _check_nesting(text)
        root = yaml.compose(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except (yaml.YAMLError, UnicodeError):
        raise Malformed("The YAML holds a control character; remove it.") from None
    builder = _Builder(text_keys)
    return YamlDocument(root and builder.value(root, ()), builder.lines)


def _check_nesting(text: str) -> None:
    """libyaml's composer recurses in C, and would crash the process."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_JSON_DEPTH:
            raise _too_deep(event)


def _line(part: Any) -> int:
    return int(part.start_mark.line) + 1


def _too_deep(part: Any) -> TooLarge:
    return TooLarge(f"At line {_line(part)} the YAML nests deeper than {MAX_JSON_DEPTH} levels, or holds itself.")


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Malformed:
    assert error.problem_mark is not None
    line, column = error.problem_mark.line, error.problem_mark.column
    has_tab = "".join(text.split("\n")[line : line + 1]).lstrip(" ").startswith("\t")
    problem = ", ".join(filter(None, (error.context, error.problem)))
    hint = " Indent with spaces, not tabs." if has_tab else ""
    return Malformed(f"Not YAML at line {line + 1}, column {column + 1}: {problem}.{hint}")


class _Builder:
    """Makes only lists, dicts and scalars, whatever tags the text has."""

    def __init__(self, text_keys: tuple[str, ...]) -> None:
        self.lines: dict[str, int] = {}
        self._text_keys = text_keys
        self._values = 0
        self._characters = 0

    def value(self, node: yaml.Node, path: _Path) -> Any:
        self._admit(node, len(path))
        where = pointer(*path)
        self._characters += len(where)
        self.lines.setdefault(where, _line(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*path, at)) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node, is_text=bool(path) and path[0] in self._text_keys)
        members = self._members(node, len(path))
        self.lines |= {pointer(*path, name): _line(key) for name, (key, _) in members.items()}
        return {name: self.value(member, (*path, name)) for name, (_, member) in members.items()}

    def _members(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Each key and its value by name, with what `<<` merges in. Keys are text, as in JSON."""
        if not isinstance(node, yaml.MappingNode):
            raise Malformed(f"Line {_line(node)}: '<<' takes a mapping, or a list of them.")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, member in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise Malformed(f"Line {_line(key)}: a key must be a name, not a list or a mapping.")
            if key.value in own:
                lines = f"lines {_line(own[key.value][0])} and {_line(key)}"
                raise Malformed(f"The key {key.value[:100]!r} appears twice, at {lines}; keep one.")
            self._characters += len(key.value) + depth + 1
            own[_storable(key)] = key, member
        if "<<" not in own:
            return own
        _, merged = own.pop("<<")
        for source in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            self._admit(source, depth + 1)
            own = self._members(source, depth + 1) | own
            self._values += len(own)
        return own

    def _admit(self, node: yaml.Node, depth: int) -> None:
        if depth > MAX_JSON_DEPTH:
            raise _too_deep(node)
        if node.tag not in _DATA_TAGS:
            raise Malformed(f"Line {_line(node)}: the tag {node.tag[:100]!r} is not plain data; remove it.")
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MAX_VALUES or self._characters > _MAX_EXPANDED_CHARACTERS:
            raise TooLarge(
                f"At line {_line(node)} the YAML is too large, with its aliases written out. Send it as JSON."
            )


def _storable(node: yaml.ScalarNode) -> str:
    if holds_unstorable(node.value):
        raise Malformed(f"Line {_line(node)}: a string holds a NUL character; remove it.")
    return str(node.value)


def _scalar(node: yaml.ScalarNode, is_text: bool) -> Any:
    text = _storable(node)
    if node.tag == _TAG + "null":
        return None
    if is_text or node.style or len(text) > _MAX_NUMBER_LENGTH:
        return text
    if node.tag == _TAG + "bool":
        return yaml.constructor.SafeConstructor.bool_values.get(text.lower(), text)
    if _INTEGER.fullmatch(text):
        return int(text)
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else text
