"""Parses ads in each of the text formats that `formats` produces."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from pyschedd.classad.cells import cell_from_text, is_attribute_name
from pyschedd.classad.expression import Expression
from pyschedd.classad.parser import Parser, parse_expression
from pyschedd.classad.printer import cell_from_tree
from pyschedd.classad.python_values import cell_from_python
from pyschedd.classad.values import ERROR, ExpressionError
from pyschedd_protocol.ad_frame import Cell

type Attributes = Iterable[tuple[str, Cell]]


def read_ads(text: str, format_name: str | None, source: str) -> list[dict[str, Cell]]:
    text = text.removeprefix("\ufeff")
    try:
        return [
            _build_ad(attributes) for attributes in _FORMAT_PARSERS[format_name or _detect_format(text)](text)
        ]
    except RecursionError:
        raise ExpressionError(f"{source}: nested too deeply") from None
    except ExpressionError as error:
        line = "" if error.position is None else ", line " + str(text.count("\n", 0, error.position) + 1)
        raise ExpressionError(f"{source}{line}: {error.reason}") from None


def _detect_format(text: str) -> str:
    start = "".join(text.lstrip()[:1000].split())[:2]
    if start in ("[{", '{"', "[]"):
        return "json"
    return {"<": "xml", "[": "new", "{": "new", "/": "new"}.get(start[:1], "long")


def _build_ad(attributes: Attributes) -> dict[str, Cell]:
    """Build an ad from `attributes`. A repeated name keeps its first letter case and its last value."""
    original_names: dict[str, str] = {}
    return {original_names.setdefault(name.lower(), name): cell for name, cell in attributes}


def _parse_long_format(text: str) -> Iterator[Attributes]:
    """Ads end at a blank line, or at a banner such as those of condor_q and of history files."""
    attributes: list[tuple[str, Cell]] = []
    position = 0
    for raw_line in [*text.split("\n"), ""]:
        line = raw_line.strip()
        if not line or line.startswith(("***", "--")):
            if attributes:
                yield attributes
            attributes = []
        elif not line.startswith("#"):
            attributes.append(_parse_assignment(line, position))
        position += len(raw_line) + 1


def _parse_assignment(line: str, position: int) -> tuple[str, Cell]:
    name, equals, expression = line.partition("=")
    name = name.rstrip()
    if not equals or not is_attribute_name(name):
        raise ExpressionError(f"expected NAME = EXPRESSION but found {line[:60]!r}", position)
    try:
        return name, cell_from_text(expression)
    except ExpressionError as error:
        raise ExpressionError(f"{name}: {error.reason}", position) from None


def _parse_new_format(text: str) -> Iterator[Attributes]:
    parser = Parser(text, old_syntax=False)
    while parser.kind != "end":
        closing_token = "}" if parser.accept_token("{") else "end"
        while parser.kind == "[":
            yield [(name, cell_from_tree(tree)) for name, tree in parser.parse_record_fields().items()]
            parser.accept_token(",")
        if parser.kind != closing_token:
            raise parser.make_syntax_error("'['" if closing_token == "end" else "'[' or '}'")
        parser.accept_token("}")


def _parse_json_format(text: str) -> Iterator[Attributes]:
    """Parse any number of JSON objects or lists of objects, which includes JSON Lines."""
    decoder, non_whitespace = json.JSONDecoder(), re.compile(r"\S")
    position = 0
    while start := non_whitespace.search(text, position):
        try:
            data, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise ExpressionError(getattr(error, "msg", str(error)), getattr(error, "pos", None)) from None
        for ad in data if isinstance(data, list) else [data]:
            if not isinstance(ad, dict):
                raise ExpressionError("expected an object or a list of objects", start.start())
            yield [_convert_attribute(name, item, _from_json) for name, item in ad.items()]


def _convert_attribute(name: str, item: object, convert: Callable[..., object]) -> tuple[str, Cell]:
    try:
        return name, cell_from_python(convert(item))
    except (ExpressionError, ValueError) as error:
        raise ExpressionError(f"{name}: {error}") from None


def _compile_new_syntax(text: str) -> Expression:
    return Expression(parse_expression(text, old_syntax=False))


def _from_json(data: object) -> object:
    if isinstance(data, list):
        return [_from_json(item) for item in data]
    if isinstance(data, dict):
        return {name: _from_json(item) for name, item in data.items()}
    if isinstance(data, str) and data.startswith("/Expr(") and data.endswith(")/"):
        return _compile_new_syntax(data[6:-2])
    return data


def _parse_xml_format(text: str) -> Iterator[Attributes]:
    try:
        root = fromstring(text.lstrip())
    except (ParseError, ValueError) as error:
        raise ExpressionError(str(error)) from None
    for ad in [root] if root.tag == "c" else root:
        yield [_convert_attribute(field.get("n", ""), field, _from_xml) for field in ad]


def _from_xml(element: Element) -> object:
    text = element.text or ""
    if element.tag not in _XML_CONVERTERS or (element.tag == "a" and len(element) != 1):
        raise ExpressionError(f"unexpected <{element.tag}>")
    return _XML_CONVERTERS[element.tag](element, text)


_XML_CONVERTERS: dict[str, Callable[[Element, str], object]] = {
    "a": lambda element, _: _from_xml(element[0]),
    "c": lambda element, _: {field.get("n", ""): _from_xml(field) for field in element},
    "l": lambda element, _: [_from_xml(item) for item in element],
    "b": lambda element, _: element.get("v") == "t",
    "i": lambda _, text: int(text),
    "r": lambda _, text: float(text),
    "s": lambda _, text: _compile_new_syntax('"' + text.replace('"', '\\"') + '"'),
    "e": lambda _, text: _compile_new_syntax(text),
    "at": lambda _, text: _compile_new_syntax(f'absTime("{text}")'),
    "rt": lambda _, text: _compile_new_syntax(f'relTime("{text}")'),
    "un": lambda *_: None,
    "er": lambda *_: ERROR,
}
_FORMAT_PARSERS = {
    "long": _parse_long_format,
    "new": _parse_new_format,
    "json": _parse_json_format,
    "jsonl": _parse_json_format,
    "xml": _parse_xml_format,
}
