"""Builds HTML and SVG. Whatever is not an element is text, so escaping cannot be forgotten."""

from collections.abc import Iterable
from html import escape

from portwright.model import printable


class Element(str):
    """Finished markup."""

    __slots__ = ()


def tag(name: str, *children: object, **attributes: object) -> Element:
    """A child is an element, text, `None`, or an iterable of these. `class_` is `class`."""
    words = (
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Element(f"<{name}{''.join(words)}>{_content(children)}</{name}>")


def _content(child: object) -> str:
    if isinstance(child, Element):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_content, child))
    return "" if child is None else _text(child)


def _text(value: object) -> str:
    return escape(printable(str(value))).encode("ascii", "xmlcharrefreplace").decode()
