"""The argument parser of `pyschedd`'s own subcommands."""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import Any, NoReturn, override

from pyschedd.common.errors import UsageError


class SubcommandParser(argparse.ArgumentParser):
    """A parser that also accepts options as the condor_* commands do, and raises UsageError.

    `usage` is what follows "pyschedd", and `examples` has one command line on each line.
    """

    def __init__(self, usage: str, summary: str, examples: str = "") -> None:
        self._options_with_value: set[str] = set()
        super().__init__(
            usage=f"pyschedd {usage}",
            description=summary,
            epilog=examples and "\n  ".join(["examples:", *examples.splitlines()]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            color=False,  # Commands escape the control characters in their output.
        )

    @override
    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        action = super().add_argument(*names, **settings)
        if action.nargs is None:
            self._options_with_value.update(action.option_strings)
        return action

    def add_flag(self, name: str, help: str) -> None:
        """Add the option `name`, which takes no value."""
        self.add_argument(name, action="store_true", help=help)

    def add_repeatable_option(self, name: str, metavar: str, help: str) -> None:
        """Add the option `name`, whose values are collected in a list."""
        self.add_argument(name, action="append", default=[], metavar=metavar, help=f"{help}; may be repeated")

    def parse_arguments(self, argv: list[str]) -> argparse.Namespace:
        """Parse `argv`, in which options may come between positional arguments."""
        return self.parse_intermixed_args(list(self._normalize_options(argv)))

    def _normalize_options(self, argv: list[str]) -> Iterator[str]:
        """Rewrite `-name VALUE` as `--name=VALUE`, so one dash is enough and VALUE may start with one."""
        words = iter(argv)
        for word in words:
            name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
            if word == "--":
                yield from (word, *words)
            elif not (word.startswith("-") and name[:1].isalpha()):
                yield word
            elif "help".startswith(name):
                yield "--help"
            elif not equals and f"--{name}" in self._options_with_value:
                yield "=".join([f"--{name}", *islice(words, 1)])
            else:
                yield f"--{name}{equals}{value}"

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"Error: {message}\nUsage: {self.usage}")
