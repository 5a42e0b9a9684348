"""Builds the commands that `pyschedd why` suggests."""

import shlex
from collections.abc import Mapping

type Advice = dict[str, str]


def make_advice(command: str, purpose: str) -> Advice:
    return {"command": command, "purpose": purpose}


class AdviceBuilder:
    """Its commands act on the schedd that `schedd_options` ("name", "pool" and "address") select."""

    def __init__(self, schedd_options: Mapping[str, str]) -> None:
        self.schedd_options = schedd_options

    def format_command(self, program: str, arguments: str = "") -> str:
        """Return the command that runs `program` with `arguments`, which is shell text."""
        dashes = "--" if program.startswith("pyschedd") else "-"
        options = (f"{dashes}{name} {shlex.quote(value)}" for name, value in self.schedd_options.items())
        return " ".join(filter(None, [program, *options, arguments]))

    def build_advice(self, program: str, arguments: str, purpose: str) -> Advice:
        return make_advice(self.format_command(program, arguments), purpose)
