"""Parses command lines as HTCondor does: one or two dashes, abbreviations, and `-option:modifiers`."""

from collections.abc import Iterable, Iterator, Sequence

from pyschedd.common.error_messages import format_error_message
from pyschedd.common.errors import UsageError


class Option:
    """The definition of one option of a command.

    `name_patterns` lists its names. A `|` marks the shortest abbreviation: "con|straint" accepts -con and
    -constr. `values` names its arguments; a last one that ends in "..." takes every word up to the next
    option, unless it is a comma-separated list, as "A,B,..." is.
    `unsupported_reason` marks an HTCondor option that pyschedd does not support, and says why.
    """

    __slots__ = ("help", "name", "name_patterns", "unsupported_reason", "values")

    def __init__(
        self, name_patterns: str, values: str = "", help: str = "", unsupported_reason: str = ""
    ) -> None:
        self.name_patterns = name_patterns.split()
        self.name = self.name_patterns[0].replace("|", "")
        self.values = values.split()
        self.help = help
        self.unsupported_reason = unsupported_reason

    @property
    def is_variadic(self) -> bool:
        return any(value.endswith("...") and "," not in value for value in self.values[-1:])

    def matches_name(self, word: str) -> bool:
        for pattern in self.name_patterns:
            required_prefix, _, optional_suffix = pattern.partition("|")
            if word.startswith(required_prefix) and (required_prefix + optional_suffix).startswith(word):
                return True
        return False


class ParsedOption:
    """An option from the command line. A positional argument has the name "" and is its own value."""

    __slots__ = ("modifiers", "name", "values")

    def __init__(self, name: str, values: list[str], modifiers: str = "") -> None:
        self.name = name
        self.values = values
        self.modifiers = modifiers

    @property
    def value(self) -> str:
        return self.values[0]

    def parse_integer(self) -> int:
        try:
            return int(self.value)
        except ValueError:
            raise UsageError(f"-{self.name} needs an integer, not '{self.value}'") from None


def get_option_values(parsed_options: Iterable[ParsedOption], name: str = "") -> list[str]:
    """Return the value of each occurrence of option `name`, or by default the positional arguments."""
    return [option.value for option in parsed_options if option.name == name]


HELP = Option("h|elp", help="Show this text")


class Command:
    """The option parser of one command, which also generates its -help. The first matching option is used."""

    def __init__(self, usage: str, summary: str, options: Sequence[Option], examples: str = "") -> None:
        self.usage = usage
        self.summary = summary
        self.options = [*options, HELP]
        self.examples = examples

    def parse_arguments(self, argv: Sequence[str]) -> Iterator[ParsedOption]:
        """Yield the options in `argv`, in order. -help prints the help and exits."""
        position = 0
        while position < len(argv):
            word = argv[position]
            position += 1
            if not _is_option(word):
                yield ParsedOption("", [word])
                continue
            name, _, modifiers = word.removeprefix("-").removeprefix("-").partition(":")
            option = self._find_option(name, word)
            end = position + len(option.values)
            if end > len(argv):
                raise UsageError(
                    f"{word} needs {' '.join(option.values)}", self._format_error("incomplete option", word)
                )
            if option.is_variadic:
                while end < len(argv) and not argv[end].startswith("-"):
                    end += 1
            yield ParsedOption(option.name, list(argv[position:end]), modifiers)
            position = end

    def _find_option(self, name: str, word: str) -> Option:
        option = next((option for option in self.options if option.matches_name(name)), None)
        if option is None:
            report = self._format_error("unknown option", word) or f"Error: unrecognized argument {word}"
            raise UsageError(f"unrecognized argument {word}", f"{report}\nUsage: {self.usage}")
        if option.unsupported_reason:
            raise UsageError(f"-{option.name} is not supported: {option.unsupported_reason}")
        if option is HELP:
            print(self.format_help())
            raise SystemExit(0)
        return option

    def _format_error(self, error_kind: str, word: str) -> str:
        return format_error_message(self.usage.split()[0], error_kind, word)

    def format_help(self) -> str:
        documented_options = [option for option in self.options if option.help]
        names = [" ".join([f"-{option.name}", *option.values]) for option in documented_options]
        width = max(map(len, names))
        rows = [
            f"  {name:{width}}  " + option.help.replace("\n", "\n" + " " * (width + 4))
            for name, option in zip(names, documented_options, strict=True)
        ]
        parts = [f"Usage: {self.usage}", self.summary, "\n".join(["Options:", *rows])]
        if self.examples:
            parts.append("Examples:\n  " + self.examples.replace("\n", "\n  "))
        return "\n\n".join(parts)


def _is_option(word: str) -> bool:
    """Return whether `word` is an option. A lone dash is standard input, and -5 is a number."""
    return word.startswith("-") and len(word) > 1 and not word[1].isdigit()
