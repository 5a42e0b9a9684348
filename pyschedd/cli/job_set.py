"""How a subcommand's arguments name a set of jobs: its schedd, ids, batches, users and constraints."""

from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyschedd.classad.cells import quote
from pyschedd.cli.arguments import SubcommandParser
from pyschedd.client import Client
from pyschedd.common.errors import UsageError
from pyschedd.common.options import ParsedOption
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.job_selection import (
    build_id_constraint,
    build_selector,
    parse_job_id,
    raise_if_invalid_expression,
)


class JobSet(NamedTuple):
    """The jobs that any of `ids`, `batches` or `names` selects, and that meet all `constraints`.

    A name is that of a batch or a user. With no field set, it is the whole queue.
    """

    ids: Sequence[str] = ()
    batches: Sequence[str] = ()
    names: Sequence[str] = ()
    constraints: Sequence[str] = ()

    @property
    def includes_history(self) -> bool:
        """Whether finished jobs belong to the set, as they do to any but the whole queue."""
        return any(self)

    @property
    def single_id(self) -> str | None:
        """The job or cluster id, if that alone names the set."""
        return self.ids[0] if len(self.ids) == 1 and not any(self[1:]) else None

    def build_selector(self) -> dict[str, Any]:
        """Return the protocol's selector for the set."""
        terms = [f"JobBatchName =?= {quote(name)}" for name in (*self.batches, *self.names)]
        terms += [f"{'User' if '@' in name else 'Owner'} =?= {quote(name)}" for name in self.names]
        if not terms:
            return build_selector(self.ids, self.constraints)
        terms += [build_id_constraint(*job_id) for job_id in map(parse_job_id, self.ids) if job_id]
        return build_selector([], [" || ".join(terms), *self.constraints])


def add_job_set_options(parser: SubcommandParser) -> None:
    parser.add_repeatable_option("--batch", "NAME", "The jobs of this batch")
    parser.add_repeatable_option("--constraint", "EXPRESSION", "Only the jobs for which this is true")


def add_schedd_options(parser: SubcommandParser) -> None:
    for option in SCHEDD_OPTIONS:
        if option.values:
            parser.add_argument(f"--{option.name}", metavar=option.values[0], help=option.help)
        else:
            parser.add_flag(f"--{option.name}", SUPPRESS)


def connect_to_named_schedd(arguments: Namespace) -> Client:
    """Return a client of the schedd that the options of `add_schedd_options` name."""
    return connect_to_schedd(
        [ParsedOption(name, [value]) for name, value in get_schedd_options(arguments).items()]
    )


def get_schedd_options(arguments: Namespace) -> dict[str, str]:
    """Return the values of those options of `add_schedd_options` that were given, by name."""
    return {
        option.name: value
        for option in SCHEDD_OPTIONS
        if isinstance(value := getattr(arguments, option.name), str)
    }


def parse_job_set(words: Sequence[str], arguments: Namespace) -> JobSet:
    """Return the set that the positional `words` and the options of `add_job_set_options` name."""
    if not all(map(str.strip, [*words, *arguments.batch])):
        # An unset shell variable must not select every job.
        raise UsageError("a job id or batch name is empty")
    constraints = arguments.constraint
    raise_if_invalid_expression([ParsedOption("constraint", [text]) for text in constraints if text.strip()])
    ids = [word.removesuffix(".") for word in words if parse_job_id(word)]
    return JobSet(ids, arguments.batch, [word for word in words if not parse_job_id(word)], constraints)
