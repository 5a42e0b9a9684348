"""condor_transform_ads."""

import logging
import os
import re
import sys
import time
from collections.abc import Sequence
from logging.handlers import BufferingHandler

from pyschedd.classad.formats import FORMATS, write_ads
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.queue.evaluation import EvaluatorCache
from pyschedd.queue.projection import Projection, ads_to_blocks
from pyschedd.queue.transforms import interpreter
from pyschedd.queue.transforms.parser import parse_transforms
from pyschedd.settings.loader import from_text, load
from pyschedd.settings.settings import Settings
from pyschedd.settings.statements import Definition
from pyschedd.tools.output.input_files import read_text
from pyschedd.tools.queue_views.local_ads import read_ad_file
from pyschedd_protocol.ad_frame import Ad

COMMAND = Command(
    "condor_transform_ads (-rules FILE | -jobtransforms NAMES)... [OPTIONS] [MACRO=VALUE]... FILE...",
    "Apply transforms to the ads in files, as the schedd applies them to jobs, and print the results.",
    [
        Option("r|ules", "FILE", "Apply the rules in this file, or read its JOB_TRANSFORM_* knobs"),
        Option("jobt|ransforms", "A,B,...", "Apply the knobs JOB_TRANSFORM_A and so on"),
        Option("i|n", "FILE", "Read ads from this file; -in:FORM takes long, new, json or xml"),
        Option("o|ut", "FILE", "Write the results to this file; -out:FORM as for -in"),
        Option("l|ong", help="Write the long form (default)"),
        Option("js|on", help="Write JSON"),
        Option("x|ml", help="Write XML"),
        Option("v|erbose", help="Name each ad and transform on standard error"),
        Option("ter|se"),
        Option("d|ebug"),
        *(
            Option(name, unsupported_reason="there is no job router")
            for name in ("jobr|oute", "conv|ertoldroutes")
        ),
        *(Option(name, unsupported_reason="it tests HTCondor itself") for name in ("u|nit-test", "tes|ting")),
    ],
    "condor_q -long 12.0 | condor_transform_ads -jobtransforms Memory -",
)


def main(argv: list[str]) -> int:
    parsed_options = list(COMMAND.parse_arguments(argv))
    settings, now, files = load(os.environ, "SCHEDD"), time.time(), []
    for option in parsed_options:
        if not option.name and re.match(r"[\w.]+=", option.value):
            name, _, value = option.value.partition("=")
            settings.add_definition(Definition(name, value, "<command line>"))
        elif option.name in ("", "in"):
            files.append(option)
    if not (definitions := _read_definitions(parsed_options, settings)):
        raise UsageError("no transform rules specified", "ERROR : no transform rules specified.")
    if not files:
        raise UsageError("no input file", "Warning: no input file specified - nothing to transform.")
    transforms, format_name = parse_transforms(settings, definitions), _get_output_format(parsed_options)
    verbosity = [option.name for option in parsed_options if option.name in ("verbose", "terse")]
    # The interpreter skips a step whose text is no expression, and logs that.
    logging.getLogger(interpreter.__name__).addHandler(warnings := BufferingHandler(sys.maxsize))
    results: list[Ad] = []
    evaluators, projection = EvaluatorCache(now), Projection(None, None, now)
    for file in files:
        for number, block in enumerate(ads_to_blocks(read_ad_file(file, now)), 1):
            runner = interpreter.TransformInterpreter(block, settings, evaluators)
            for definition, transform in zip(definitions, transforms, strict=True):
                if verbosity[-1:] == ["verbose"]:
                    print(f"# {file.value}, ad {number}: {definition.name}", file=sys.stderr)
                runner.run_transform(transform, block.make_full_mask())
            results += projection.build_frame(runner.jobs, block.make_full_mask()).iter_ads()
    text = write_ads(
        [dict(sorted(ad.items(), key=lambda item: item[0].lower())) for ad in results], format_name
    )
    path = next((option.value for option in reversed(parsed_options) if option.name == "out"), "-")
    if path == "-":
        sys.stdout.write(text)
    else:
        with open(path, "w", encoding="utf-8", errors="surrogateescape") as output_file:
            output_file.write(text)
    for record in warnings.buffer:
        print(f"ERROR: {record.getMessage()}", file=sys.stderr)
    return int(bool(warnings.buffer))


def _read_definitions(parsed_options: Sequence[ParsedOption], settings: Settings) -> list[Definition]:
    """Return the transforms that -rules and -jobtransforms name, in order."""
    definitions = []
    for option in parsed_options:
        if option.name == "rules":
            text = read_text(option.value)
            if re.search(r"(?im)^\s*JOB_TRANSFORM_\w+\s*@?=", text):
                for knob in from_text(text).configuration.history:
                    knob.file = option.value
                    settings.add_definition(knob)
                continue
            definitions.append(definition := Definition("rules", text, option.value, 1))
            definition.block_lines = range(1, text.count("\n") + 2)
        elif option.name == "jobtransforms":
            for name in option.value.replace(",", " ").split():
                if not (configured := settings.get_definition(f"JOB_TRANSFORM_{name}")):
                    raise UsageError(f"JOB_TRANSFORM_{name} is not defined")
                definitions.append(configured)
    return definitions


def _get_output_format(parsed_options: Sequence[ParsedOption]) -> str:
    format_name = input_format = "long"
    for option in parsed_options:
        if option.name in FORMATS:
            format_name = option.name
        elif option.name == "in" and option.modifiers in FORMATS:
            input_format = option.modifiers
        elif option.name == "out":
            for modifier in option.modifiers.replace(",", " ").split():
                if modifier not in (*FORMATS, "auto", "nosort"):
                    raise UsageError(f"'{modifier}' names no form; there are auto, {', '.join(FORMATS)}")
                format_name = format_name if modifier == "nosort" else modifier
    return input_format if format_name == "auto" else format_name
