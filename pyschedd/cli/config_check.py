"""pyschedd config check: reports the errors in a configuration, and the settings that have no effect."""

import json
import os
from argparse import SUPPRESS
from collections.abc import Callable, Iterable, Sequence

from pyschedd.cli.arguments import SubcommandParser
from pyschedd.settings.loader import ConfigError, Settings, load
from pyschedd.settings.validation import Finding, collect_findings, sort_findings

# An additional check returns its findings, or raises ConfigError.
Check = Callable[[Settings], Iterable[Finding] | None]


def main(argv: list[str], extra_checks: Sequence[Check] = ()) -> int:
    parser = SubcommandParser(
        "config check [--json] [FILE]",
        "Check the pool's configuration, or the one whose root is FILE. Exits with 1 if it has errors.",
    )
    parser.add_argument("file", nargs="?", help=SUPPRESS)
    parser.add_flag("--json", "Print the findings as JSON")
    arguments = parser.parse_arguments(argv)
    overrides = {} if arguments.file is None else {"CONDOR_CONFIG": arguments.file}
    all_findings = check_configuration(os.environ | overrides, extra_checks)
    counts = {
        level: sum(finding.level == level for finding in all_findings)
        for level in ("error", "warning", "note")
    }
    if arguments.json:
        print(
            json.dumps(
                {"ok": not counts["error"], "findings": [finding._asdict() for finding in all_findings]},
                indent=2,
            )
        )
    else:
        summary = ", ".join(f"{count} {level}{'s' * (count > 1)}" for level, count in counts.items() if count)
        print(*all_findings, summary or "No errors found.", sep="\n")
    return 1 if counts["error"] else 0


def check_configuration(environ: dict[str, str], extra_checks: Sequence[Check] = ()) -> list[Finding]:
    try:
        settings = load(environ, "SCHEDD")
    except ConfigError as error:
        return [Finding.from_error(error)]
    all_findings = collect_findings(settings)
    error_locations = {(finding.file, finding.line) for finding in all_findings if finding.level == "error"}
    for extra_check in extra_checks:
        try:
            all_findings += extra_check(settings) or ()
        except ConfigError as error:
            if (error.file, error.line) not in error_locations:
                all_findings.append(Finding.from_error(error))
    return sort_findings(settings, all_findings)
