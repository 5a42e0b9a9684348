"""Text formats of ads: -long, -long:new, -json, -jsonl and -xml.

An `AdFormat` works at three levels, so that a caller with many ads can format each shared attribute once:

    json = FORMATS["json"]
    parts = [json.format_attribute(name, ad[name]) for name in sorted(ad, key=str.lower)]
    text = json.join_attributes(parts)  # the same as json.format_ad(ad)
    out.writelines(json.format_document([text, ...]))  # adds the header, separators and footer
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from pyschedd.classad import ad_reader
from pyschedd.classad.cells import cell_to_text
from pyschedd.classad.expression import compile_cell
from pyschedd.classad.literals import (
    format_new_real,
    format_new_string,
    format_old_real,
    is_attribute_name,
    is_finite,
)
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.classad.syntax_tree import ListNode, Literal, Node, RecordNode
from pyschedd.classad.times import format_time_value
from pyschedd.classad.values import UNDEFINED, AbsoluteTime, RelativeTime, Value
from pyschedd_protocol.ad_frame import Cell

_JSON_ESCAPES = (
    {code: f"\\u{code:04X}" for code in range(32)}
    | {code: f"\\u{code:04x}" for code in range(0xDC80, 0xDD00)}  # bytes that are not UTF-8
    | {ord(raw): "\\" + letter for raw, letter in zip('\b\f\n\r\t"\\', 'bfnrt"\\', strict=True)}
)


class AdFormat:
    """An ad is `ad_start`, its attributes joined by `attribute_separator`, and `ad_end`.

    A document is `header`, its ads joined by `ad_separator`, and `footer`.
    """

    __slots__ = (
        "ad_end",
        "ad_separator",
        "ad_start",
        "attribute_separator",
        "footer",
        "format_attribute",
        "header",
    )

    def __init__(
        self,
        format_attribute: Callable[[str, Cell], str],
        ad_delimiters: tuple[str, str, str],
        document_delimiters: tuple[str, str, str] = ("", "", ""),
    ) -> None:
        self.format_attribute = format_attribute
        self.ad_start, self.attribute_separator, self.ad_end = ad_delimiters
        self.header, self.ad_separator, self.footer = document_delimiters

    def join_attributes(self, attributes: Iterable[str]) -> str:
        return self.ad_start + self.attribute_separator.join(attributes) + self.ad_end

    def format_ad(self, ad: Mapping[str, Cell]) -> str:
        """Format `ad` in HTCondor's attribute order, omitting the attributes whose cell is None."""
        names = sorted(ad, key=str.lower)
        return self.join_attributes(
            [self.format_attribute(name, ad[name]) for name in names if ad[name] is not None]
        )

    def format_document(self, ads: Iterable[str]) -> Iterator[str]:
        """Yield the text of a document. As in HTCondor, it is empty if there are no ads, except in XML."""
        is_first = True
        for ad in ads:
            yield (self.header if is_first else self.ad_separator) + ad
            is_first = False
        if not is_first:
            yield self.footer
        elif self is FORMATS["xml"]:
            yield self.header + self.footer


def write_ads(ads: Iterable[Mapping[str, Cell]], form: str = "long") -> str:
    return "".join(FORMATS[form].format_document(map(FORMATS[form].format_ad, ads)))


def read_ads(text: str, form: str | None = None, source: str = "the text") -> list[dict[str, Cell]]:
    """Parse the ads in `text`, detecting the format if `form` is None.

    Raises ExpressionError, which names `source` and the line.
    """
    return ad_reader.read_ads(text, form, source)


def _cell_to_node_or_value(cell: Cell) -> Node | Value:
    """Return the value of a literal, and the syntax tree of any other cell."""
    if not isinstance(cell, bytes | None):
        return cell
    return _unwrap_literal(compile_cell(cell).tree)


def _unwrap_literal(node: Node) -> Node | Value:
    """HTCondor writes a relative time in JSON and XML as its seconds."""
    if type(node) is not Literal:
        return node
    return node.value.seconds if type(node.value) is RelativeTime else node.value


def _get_record_fields(record: RecordNode) -> list[tuple[str, Node | Value]]:
    return list(zip(record.names, map(_unwrap_literal, record.children), strict=True))


def _format_new_syntax(node_or_value: Node | Value) -> str:
    return format_expression(node_or_value, NEW_SYNTAX)


def _format_new_attribute(name: str, cell: Cell) -> str:
    return (
        f"{NEW_SYNTAX.format_name(name)} = "
        f"{_format_new_syntax(compile_cell(cell).tree if isinstance(cell, bytes | None) else cell)}"
    )


def _escape_json(text: str) -> str:
    is_plain = text.isprintable() and '"' not in text and "\\" not in text
    return text if is_plain else text.translate(_JSON_ESCAPES)


def _format_json(node_or_value: Node | Value, indent: str) -> str:
    """Format as JSON. `indent` is the line break and indentation of the current line, or "" for a single
    line.
    """
    if type(node_or_value) is str:
        return f'"{_escape_json(node_or_value)}"'
    if isinstance(node_or_value, int):
        return str(node_or_value).lower()
    if type(node_or_value) is float and is_finite(node_or_value):
        return format_old_real(node_or_value)
    inner_indent = indent and indent + "  "
    if type(node_or_value) is ListNode:
        items = [
            inner_indent + _format_json(_unwrap_literal(item), inner_indent)
            for item in node_or_value.children
        ]
        return f"[{','.join(items)}{indent}]"
    if type(node_or_value) is RecordNode:
        return (
            "{"
            + ",".join(
                [_format_json_field(*field, inner_indent) for field in _get_record_fields(node_or_value)]
            )
            + indent
            + "}"
        )
    return (
        "null"
        if node_or_value is UNDEFINED
        else f'"\\/Expr({_escape_json(_format_new_syntax(node_or_value))})\\/"'
    )


def _format_json_field(name: str, node_or_value: Node | Value, indent: str) -> str:
    return f'{indent}"{_escape_json(name)}": {_format_json(node_or_value, indent)}'


def _escape_xml(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _format_xml(node_or_value: Node | Value, indent: str) -> str:
    if type(node_or_value) is ListNode:
        return (
            "<l>"
            + "".join([_format_xml(_unwrap_literal(item), indent) for item in node_or_value.children])
            + "</l>"
        )
    if type(node_or_value) is RecordNode:
        fields = [_format_xml_field(*field, indent + "    ") for field in _get_record_fields(node_or_value)]
        return f"<c>\n{''.join(fields)}{indent}</c>"
    return (
        f"<e>{_escape_xml(_format_new_syntax(node_or_value))}</e>"
        if isinstance(node_or_value, Node)
        else _format_xml_literal(node_or_value)
    )


def _format_xml_literal(value: Value) -> str:
    if type(value) is str:
        return f"<s>{_escape_xml(format_new_string(value, ''))}</s>"
    if type(value) is int:
        return f"<i>{value}</i>"
    if type(value) is bool:
        return '<b v="t"/>' if value else '<b v="f"/>'
    if type(value) is float:
        return "<r>" + format_new_real(value or 0.0).removeprefix('real("').removesuffix('")') + "</r>"
    if type(value) is AbsoluteTime:
        return f"<at>{format_time_value(value)}</at>"
    return "<un/>" if value is UNDEFINED else "<er/>"


def _format_xml_field(name: str, node_or_value: Node | Value, indent: str) -> str:
    if not is_attribute_name(name):
        name = _escape_xml(format_new_string(name, "")).replace('"', "&quot;")
    return f'{indent}<a n="{name}">{_format_xml(node_or_value, indent)}</a>\n'


_XML_HEADER = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'

FORMATS = {
    "long": AdFormat(lambda name, cell: f"{name} = {cell_to_text(cell)}\n", ("", "", "\n")),
    "new": AdFormat(_format_new_attribute, ("[ ", "; ", " ]\n"), ("{\n", ",\n", "}\n")),
    "json": AdFormat(
        lambda name, cell: _format_json_field(name, _cell_to_node_or_value(cell), "\n  "),
        ("{", ",", "\n}\n"),
        ("[\n", ",\n", "]\n"),
    ),
    "jsonl": AdFormat(
        lambda name, cell: _format_json_field(name, _cell_to_node_or_value(cell), ""), ("{", ",", "}\n")
    ),
    "xml": AdFormat(
        lambda name, cell: _format_xml_field(name, _cell_to_node_or_value(cell), "    "),
        ("<c>\n", "", "</c>\n"),
        (_XML_HEADER, "", "</classads>\n"),
    ),
}
