"""Commands that only set an attribute: those of the table, `+Name`, and the site's SUBMIT_ATTRS."""

from collections.abc import Sequence

from pyschedd.classad.ad_reader import read_ads
from pyschedd.classad.cells import cell_from_text, is_attribute_name
from pyschedd.classad.values import ExpressionError
from pyschedd.settings import literals
from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import (
    JobSubset,
    parse_boolean_value,
    parse_expression_texts,
    parse_expression_value,
    parse_integer_value,
)
from pyschedd.submit.column_ops import apply_template, join_segments, map_column
from pyschedd.submit.commands import COMMANDS_BY_KEY, SubmitCommand
from pyschedd.submit.errors import SubmitError, SubmitRejectedError
from pyschedd_protocol.ad_frame import Cell

_SITE_KNOBS = ("SUBMIT_ATTRS", "SUBMIT_EXPRS", "SYSTEM_SUBMIT_ATTRS")


def reject_unsupported_commands(jobs: JobSubset) -> None:
    for key, definition in jobs.definitions.items():
        reason = COMMANDS_BY_KEY[key].unsupported_reason if key in COMMANDS_BY_KEY else ""
        if key.startswith("jobset.") and key not in COMMANDS_BY_KEY:
            raise SubmitRejectedError(
                f"{definition.name} is not supported: a job set has only a name; use MY.{definition.name[7:]}"
            )
        if reason and any(
            text.strip().lower() not in ("", "false", "0") for text in set(jobs.get_text_column(key))
        ):
            raise SubmitRejectedError(f"{definition.name} is not supported: {reason}")


def apply_simple_commands(jobs: JobSubset) -> None:
    for key in jobs.definitions:
        if key in COMMANDS_BY_KEY and COMMANDS_BY_KEY[key].attribute:
            _apply_command(jobs, COMMANDS_BY_KEY[key])


def apply_site_commands(jobs: JobSubset) -> None:
    """EXTENDED_SUBMIT_COMMANDS is an ad of commands, each of which sets the attribute of its name."""
    if not (text := jobs.get_knob("EXTENDED_SUBMIT_COMMANDS")):
        return
    try:
        ads = read_ads(text, None, "EXTENDED_SUBMIT_COMMANDS")
    except ExpressionError as error:
        raise SubmitRejectedError(str(error)) from None
    for name, sample in (pair for ad in ads for pair in ad.items()):
        if sample not in (None, b"undefined") and jobs.has_command(name.lower()):
            if sample == b"error":
                raise SubmitError(
                    f"{name}={jobs.get_text(name.lower())} has been disabled by the administrator."
                )
            _apply_command(jobs, SubmitCommand(f"{name}={name}:{_infer_command_type(sample)}"))


def _infer_command_type(sample: Cell) -> str:
    """Infer the value type of a site's command from its `sample` value."""
    if isinstance(sample, str):
        return "list" if "," in sample else "path" if sample.lower().startswith("file") else "name"
    return {bool: "boolean", int: "integer"}.get(type(sample), "expression")


def _apply_command(jobs: JobSubset, command: SubmitCommand) -> None:
    def set_command_attribute(jobs: JobSubset) -> None:
        if jobs.has_command(*command.keys):
            jobs.set_attribute_column(command.attribute, _convert_command_values(jobs, command))

    jobs.apply_rule(set_command_attribute)


def _convert_command_values(jobs: JobSubset, command: SubmitCommand) -> Sequence[Cell]:
    if command.type == "expression":
        return parse_expression_column(jobs, command.attribute, *command.keys)
    texts, now = jobs.get_text_column(*command.keys), jobs.context.now
    if command.type == "url" and not all("://" in text for text in texts):
        jobs.context.add_warning(f"{command.keys[0]} must be a URL, did you mean output_directory ?")
    if command.type in ("path", "log"):
        paths = file_checks.join_paths(jobs.get_attribute_column("Iwd"), texts)
        if command.type == "log" and not jobs.context.is_dry_run:
            file_checks.check_logs(paths)
        return paths
    if command.type == "boolean":
        return map_column(lambda text: parse_boolean_value(command.keys[0], text, now), texts)
    if command.type == "integer":
        return parse_canonical_integers(texts) or map_column(
            lambda text: parse_integer_value(command.keys[0], text, now), texts
        )
    if command.type == "list":
        return map_column(lambda text: ",".join(literals.split_list(text)), texts)
    return map_column(file_checks.strip_quotes, texts) if command.type == "name" else texts


def set_custom_attributes(jobs: JobSubset) -> None:
    for key, definition in jobs.definitions.items():
        if key.startswith("my."):
            jobs.cause, name = definition, definition.name[3:]
            if not is_attribute_name(name):
                raise SubmitRejectedError(f"'{name}' cannot be the name of an attribute")
            jobs.set_attribute_column(name, parse_expression_column(jobs, name, key))


def parse_expression_column(jobs: JobSubset, name: str, *keys: str) -> Sequence[Cell]:
    """Parse a command's value as an expression for each job. An empty value is undefined."""

    def parse_cell(text: str) -> Cell:
        return parse_expression_value(name, text) if text.strip() else b"undefined"

    segments = jobs.get_segments(*keys)
    is_quoted = isinstance(segments[0], str) and segments[0].startswith('"')
    if is_quoted and (strings := apply_template(parse_cell, segments, '"\\')):
        return strings
    texts = join_segments(segments)
    return parse_canonical_integers(texts) or parse_expression_texts(parse_cell, texts)


def parse_canonical_integers(texts: list[str]) -> list[int]:
    """Return `texts` as integers if all are canonical non-negative decimals, and otherwise []."""
    digits = "".join(texts)
    if not (digits.isascii() and digits.isdigit() and all(texts)) or max(map(len, texts)) > 18:
        return []
    has_leading_zero = ("," + ",".join(texts)).count(",0") > texts.count("0")
    return [] if has_leading_zero else list(map(int, texts))


def apply_site_defaults(jobs: JobSubset) -> None:
    """The knobs that SUBMIT_ATTRS names become attributes, which commands may then replace."""
    for name in _get_site_attribute_names(jobs):
        if strip_attribute_prefix(name) == name and (text := jobs.get_knob(name)):
            try:
                jobs.set_attribute(name, cell_from_text(text))
            except ExpressionError as error:
                jobs.context.add_hint(
                    f"{jobs.location}: {name} is omitted from the job, because "
                    f"it is not an expression: {error}"
                )


def apply_site_overrides(jobs: JobSubset) -> None:
    """Set the attributes that SUBMIT_ATTRS lists as +Name. Only the user's +Name overrides them."""
    for name in _get_site_attribute_names(jobs):
        if strip_attribute_prefix(name) != name and (text := jobs.get_knob(strip_attribute_prefix(name))):
            jobs.set_expression(strip_attribute_prefix(name), text)


def _get_site_attribute_names(jobs: JobSubset) -> list[str]:
    return literals.split_list(" ".join(map(jobs.context.settings.get_text, _SITE_KNOBS)))


def strip_attribute_prefix(name: str) -> str:
    return name[3:] if name.lower().startswith("my.") else name.removeprefix("+")
