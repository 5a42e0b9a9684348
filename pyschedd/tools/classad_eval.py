"""classad_eval."""

import sys
import time

from pyschedd.classad.cells import override_attributes, to_lowercase_keys
from pyschedd.classad.expression import Expression, compile_cell
from pyschedd.classad.formats import read_ads
from pyschedd.classad.parser import parse_expression
from pyschedd.classad.printer import NEW_SYNTAX, format_expression
from pyschedd.classad.values import ExpressionError
from pyschedd.common.options import Command, Option
from pyschedd.tools.output.input_files import read_text
from pyschedd.tools.stdio import print_hint
from pyschedd_protocol.ad_frame import Ad

COMMAND = Command(
    "classad_eval [OPTIONS] (AD | ASSIGNMENT | EXPRESSION)...",
    "Evaluate each expression in the ad that the arguments before it have built.",
    [
        Option("file my-file", "FILE", "Replace the ad with the first one in this file"),
        Option("target-file", "FILE", "Use the first ad in this file as TARGET"),
        Option("quiet", help="From here on, do not print the ad before a result"),
        Option("debug"),
    ],
    "classad_eval 'a = 2' 'a * 3'\nclassad_eval -quiet -file job.ad -target-file slot.ad Requirements",
)


def main(argv: list[str]) -> int:
    my_ad: Ad = {}
    target_ad: Ad = {}
    is_quiet, is_printed, words = False, False, iter(argv)
    for word in words:  # Any other word that starts with a dash is an expression, such as -x.
        if word in ("-help", "--help"):
            print(COMMAND.format_help())
        elif word in ("-quiet", "-debug"):
            is_quiet |= word == "-quiet"
        elif word in ("-file", "-my-file", "-target-file"):
            if (path := next(words, None)) is None:
                print(f"classad_eval: {word} requires an argument", file=sys.stderr)
                return 255
            ad = next(iter(read_ads(read_text(path), None, path)), {})
            if word == "-target-file":
                target_ad = ad
            else:
                my_ad, is_printed = ad, False
        elif (changes := _parse_ad(word)) is not None:
            my_ad, is_printed = override_attributes(my_ad, changes), False
        else:
            if not (is_quiet or is_printed):
                print(_format_ad(my_ad))
            is_printed = True
            try:
                expression = Expression(parse_expression(word, old_syntax=False))
            except ExpressionError as error:
                print(f"Unable to turn '{word}' into a ClassAd or an expression.", file=sys.stderr)
                print_hint(str(error))
                return 1
            value = expression.evaluate(
                to_lowercase_keys(my_ad), to_lowercase_keys(target_ad), now=time.time()
            )
            print(format_expression(value, NEW_SYNTAX))
    return 0


def _parse_ad(text: str) -> Ad | None:
    """Return the attributes that `text` assigns, with or without brackets, or None for an expression."""
    try:
        ads = read_ads(text if text.lstrip().startswith("[") else f"[{text}]", "new")
    except ExpressionError:
        return None
    return ads[0]


def _format_ad(ad: Ad) -> str:
    items = (
        f"{name} = {format_expression(compile_cell(cell).tree, NEW_SYNTAX)}" for name, cell in ad.items()
    )
    return f"[ {'; '.join(items)} ]"
