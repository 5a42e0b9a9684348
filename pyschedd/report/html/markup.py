"""Builds HTML and SVG elements. Every `str` is escaped, so users' text cannot become markup."""

from collections.abc import Iterable
from html import escape

from pyschedd.tools.terminal import sanitize_cell


class Markup(str):
    """Text that is already HTML."""

    __slots__ = ()


type Content = str | Iterable[Content] | None


def build_element(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """Return the element `name`. In attribute names, `_` is `-` and a trailing `_` is dropped."""
    attribute_text = "".join(
        f' {key.removesuffix("_").replace("_", "-")}="{_format_value(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{attribute_text}>{_render_content(content)}</{name}>")


def build_svg(width: float, height: float, label: str, *content: Content) -> Markup:
    """Return a drawing that shrinks to fit. `label` describes it to a screen reader."""
    view_box = f"0 0 {width:.0f} {height:.0f}"
    return build_element("svg", *content, viewBox=view_box, width=round(width), role="img", aria_label=label)


def build_text(text: str, x: float, y: float, anchor: str = "start", class_: str | None = None) -> Markup:
    return build_element("text", text, x=x, y=y, text_anchor=anchor, class_=class_)


def build_rectangle(
    x: float, y: float, width: float, height: float, class_: str, tooltip: str = ""
) -> Markup:
    title = build_element("title", tooltip) if tooltip else None
    return build_element("rect", title, x=x, y=y, width=width, height=height, class_=class_)


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` in the middle, since names mostly differ at their ends."""
    head = max_length // 2
    return text if len(text) <= max_length else f"{text[:head]}…{text[head + 1 - max_length :]}"


def _render_content(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return _escape_text(content)
    return "".join(map(_render_content, content or ()))


def _format_value(value: str | float) -> str:
    return _escape_text(value) if isinstance(value, str) else f"{round(value, 1):g}"


def _escape_text(text: str) -> str:
    """Escape `text`, and replace its control characters and the bytes of a name that are not UTF-8."""
    return escape(text if text.isprintable() else sanitize_cell(text).encode(errors="replace").decode())
