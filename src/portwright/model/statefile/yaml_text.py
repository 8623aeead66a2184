"""Turns YAML into trees of values, and finds the line of a value again when asked.

It works on libyaml's events, without recursion, and without YAML 1.1's guessing of types: a
scalar stays text unless it is null, or a number that prints as exactly the same text. An alias
shares its anchor's value, and is charged for the size that it would have if written out.

`yaml.compose` is not used because its nodes take several times the time and memory of the values,
and it neither refuses a repeated key nor bounds aliases.
"""

import re
from typing import Any, TypeAlias

import yaml
from yaml import events

from portwright.model.errors import quote
from portwright.model.limits import MAX_ALIAS_VALUES, MAX_NESTING
from portwright.model.scalars import BLANK, Unquoted

from .shapes import Path
from .syntax import TOO_DEEP, BadText, check_value_count

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_Outline: TypeAlias = dict[str | int, tuple[int, "_Outline"]]

_NO_KEY: Any = object()
_MERGE = Unquoted("<<")
_SPECIAL: dict[str, object] = {
    "": BLANK,
    **dict.fromkeys(("~", "null", "Null", "NULL")),
    **{word: Unquoted(word) for word in ("true", "True", "TRUE", "false", "False", "FALSE")},
}
_NUMBER = re.compile(r"(?!-0$)-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "map", "null", "seq")}
_TEXT_TAG = "tag:yaml.org,2002:str"
_HINTS = (
    (rb"(?m)^```", "remove the Markdown fences"),
    (rb"(?m)^ *\t", "indent with spaces, not tabs"),
    (rb"\xc2\xa0", "this line or the one before has a no-break space"),
    (rb"(?m)::([,\]}\s]|$)|[\[,] *::", "put quotes around an IPv6 address with :: at an end"),
)
_CHARACTERS_PER_VALUE = 64  # so that an alias to a long text is not free


def load(data: bytes) -> list[Any]:
    """The tree of each document in the file."""
    line_end = max(b"\n", b"\r", key=data.count)
    check_value_count(data, (b",", b"[", b"{", b"- ", line_end))
    try:
        return _Builder().build(_Parser(data))
    except yaml.MarkedYAMLError as error:
        raise _explain(error, data) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadText(f"not valid YAML: {error.reason}", line) from None
    except UnicodeError:
        raise BadText("not valid YAML: an escape stands for no character") from None


def _explain(error: yaml.MarkedYAMLError, data: bytes) -> BadText:
    cause, mark = f"not valid YAML: {error.problem}", error.problem_mark
    if mark is None:
        return BadText(cause)
    if "nesting depth" in cause:
        # libyaml scans ahead of the events, so it may reach a limit of its own first.
        return BadText(TOO_DEEP, mark.line + 1)
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        cause += f", {error.context} from line {error.context_mark.line + 1}"
    # The parser often notices a line late.
    nearby = b"\n".join(data.splitlines()[max(mark.line - 1, 0) : mark.line + 1])
    hint = next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, nearby)), "")
    return BadText(cause + hint, mark.line + 1)


def _refuse(cause: str, event: Any) -> BadText:
    return BadText(cause, event.start_mark.line + 1)


def _unquoted(text: str) -> object:
    if text in _SPECIAL:
        return _SPECIAL[text]
    if text[0] <= "9" and (number := _NUMBER.fullmatch(text)):
        return Unquoted(text) if number[1] else int(text)
    return text


def _check_tag(event: Any) -> None:
    # `! 10.0.0.0/8` is a negation to iptables, and to YAML just the prefix with an empty tag.
    if event.tag not in _TAGS and event.tag != _TEXT_TAG:
        raise _refuse(f"the YAML tag {quote(event.tag)} has no meaning here", event)


def _merged(mapping: dict[str, Any], start: Any) -> dict[str, Any]:
    given = mapping.pop(_MERGE)
    for source in given if isinstance(given, list) else [given]:
        if not isinstance(source, dict):
            raise _refuse(f"'<<' merges mappings, not {quote(source)}", start)
        for key, value in source.items():
            mapping.setdefault(key, value)
    return mapping


class _Builder:
    """A builder of one file's trees, which keeps its anchors and the cost of its aliases."""

    def __init__(self) -> None:
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._aliased = 0

    def build(self, parser: Any) -> list[Any]:
        # This loop runs for every key and value, so it keeps its state in local variables.
        documents: list[Any] = []
        parent: Any = documents
        key = _NO_KEY
        stack: list[tuple[Any, Any, Any, int]] = []
        keys: dict[str, str] = {}  # one copy of each, however many mappings have it
        size = 0
        value: Any
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is events.ScalarEvent:
                value = event.value
                if event.tag is not None:
                    _check_tag(event)
                weight = 1 + len(value) // _CHARACTERS_PER_VALUE
                if key is _NO_KEY and type(parent) is dict:
                    value = keys.setdefault(value, value)
                elif not event.style and event.tag != _TEXT_TAG:
                    value = _unquoted(value)
                if event.anchor is not None:
                    self._anchors[event.anchor] = value, weight
                size += weight
            elif kind is events.MappingStartEvent or kind is events.SequenceStartEvent:
                self._check_start(event, len(stack))
                stack.append((parent, key, event, size))
                parent, key = {} if kind is events.MappingStartEvent else [], _NO_KEY
                size += 1
                continue
            elif kind is events.MappingEndEvent or kind is events.SequenceEndEvent:
                value = parent
                parent, key, event, size_before = stack.pop()
                if kind is events.MappingEndEvent and _MERGE in value:
                    value = _merged(value, event)
                if event.anchor is not None:
                    self._anchors[event.anchor] = value, size - size_before
            elif kind is events.AliasEvent:
                value, weight = self._expand(event)
                size += weight
            else:
                continue

            if type(parent) is list:
                parent.append(value)
            elif key is not _NO_KEY:
                parent[key], key = value, _NO_KEY
            elif not isinstance(value, str):
                raise _refuse(f"a key must be text, not {quote(value)}", event)
            elif value in parent:
                raise _refuse(f"the key {quote(value)} is given twice", event)
            else:
                key = value
        return documents

    def _check_start(self, event: Any, depth: int) -> None:
        if depth >= MAX_NESTING:
            raise _refuse(TOO_DEEP, event)
        if event.tag is not None:
            _check_tag(event)
        if event.anchor is not None:
            # An alias inside means this value, not an older one of the same name.
            self._anchors.pop(event.anchor, None)

    def _expand(self, event: Any) -> tuple[Any, int]:
        if event.anchor not in self._anchors:
            cause = f"the alias {quote(event.anchor)} has no anchor that ends before it"
            raise _refuse(cause, event)
        value, weight = self._anchors[event.anchor]
        self._aliased += weight
        if self._aliased > MAX_ALIAS_VALUES:
            cause = f"aliases stand for more than the limit of {MAX_ALIAS_VALUES:,} values"
            raise _refuse(cause, event)
        return value, weight


class Lines:
    """Finds values in YAML that `load` accepted. A path starts with the document's index."""

    def __init__(self, data: bytes) -> None:
        self._root: _Outline = {}
        anchors: dict[str, _Outline] = {}
        leaf: _Outline = {}
        stack = [(self._root, False)]
        key: tuple[str, int] | None = None
        for event in iter(_Parser(data).get_event, None):
            if isinstance(event, events.CollectionEndEvent):
                stack.pop()
            if not isinstance(event, events.NodeEvent):
                continue
            node: Any = event
            (parent, is_mapping), line = stack[-1], node.start_mark.line + 1
            if is_mapping and key is None:
                key = getattr(event, "value", ""), line
                continue
            children = leaf
            if isinstance(event, events.AliasEvent):
                children = anchors.get(node.anchor, leaf)
            elif isinstance(event, events.CollectionStartEvent):
                children = anchors[node.anchor] = {}
                stack.append((children, isinstance(event, events.MappingStartEvent)))
            step, line = key or (len(parent), line)
            parent[step], key = (line, children), None

    def line_of(self, path: Path) -> int:
        """The line of the value at `path`, or of the nearest one around it."""
        line, children = 1, self._root
        for step in path:
            merged = children.get(_MERGE, (0, {}))[1]
            sources = (children, merged, *(merged[i][1] for i in merged if isinstance(i, int)))
            if (found := next((each[step] for each in sources if step in each), None)) is None:
                break
            line, children = found
        return line
