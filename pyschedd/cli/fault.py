"""`pyschedd fault`: fault injection and the manual clock, for tests in any language."""

from argparse import SUPPRESS
from signal import Signals

from pyschedd.cli.pool_options import create_pool_parser
from pyschedd.client import Client
from pyschedd.common.constants import SECONDS_PER_UNIT
from pyschedd.common.errors import UsageError

_SUMMARY = """\
Inject a fault into a pool that was started with PYSCHEDD_TESTING=true.
It returns when the effect is in the queue and the logs.

  evict JOB...              Running jobs lose their slots, and are matched again
  hold JOB... --code N      Hold jobs, with that HoldReasonCode
  kill JOB...               Running jobs are killed by a signal
  exceed-memory JOB...      Running jobs end for using more memory than they requested
  fail-transfer [JOB]       The next transfer fails, of that job or else of any
  fail-url PATTERN          Runs that start from now on fail at a URL that matches
  lose-machine NAME         Its slots are removed, and its jobs are idle again
  restore-machine NAME
  refuse [COUNT]            The next requests fail
  delay SECONDS [COUNT]     The next requests wait
  drop-reply [COUNT]        The next changes are committed, and get no reply
  down, up                  The schedd drops all connections, or accepts them again
  clear                     Clear all faults
  advance SECONDS           Move a manual clock (also 90m, 3h or 2d)"""
_VALUE_OPTIONS = [
    ("--code", "N", "hold: the HoldReasonCode"),
    ("--subcode", "N", "hold: the HoldReasonSubCode"),
    ("--reason", "TEXT", "hold: the HoldReason"),
    ("--signal", "SIGNAL", "kill: a name or a number (default: KILL)"),
]
# fault -> (its positional fields, where ? marks an optional one; its options)
_FAULT_SYNTAX = {
    "evict": ("jobs", ""),
    "hold": ("jobs", "code subcode reason"),
    "kill": ("jobs", "signal"),
    "exceed-memory": ("jobs", ""),
    "fail-transfer": ("job?", "input"),
    "fail-url": ("pattern", ""),
    "lose-machine": ("machine", ""),
    "restore-machine": ("machine", ""),
    "refuse": ("count?", ""),
    "delay": ("seconds count?", ""),
    "drop-reply": ("count?", ""),
    "down": ("", ""),
    "up": ("", ""),
    "clear": ("", ""),
    "advance": ("seconds", ""),
}


def main(argv: list[str]) -> int:
    parser = create_pool_parser("fault FAULT [ARGUMENTS]", _SUMMARY, default_pool="that of CONDOR_CONFIG")
    parser.add_argument("words", nargs="*", help=SUPPRESS)
    for name, metavar, description in _VALUE_OPTIONS:
        parser.add_argument(name, metavar=metavar, help=description)
    parser.add_argument(
        "--input", action="store_const", const="", help="fail-transfer: of input, not of output"
    )
    options = {name: value for name, value in vars(parser.parse_arguments(argv)).items() if value is not None}
    kind, *words = options.pop("words") or [""]
    if kind not in _FAULT_SYNTAX:
        raise UsageError(f"name one of these: {', '.join(_FAULT_SYNTAX)}")
    directory = options.pop("dir", None)
    with Client(directory) as client:
        fields = _build_request_fields(kind, words, options)
        client.request("advance" if kind == "advance" else "fault", kind=kind, **fields)
    return 0


def _build_request_fields(kind: str, words: list[str], options: dict[str, str]) -> dict[str, object]:
    names, allowed_options = (syntax.split() for syntax in _FAULT_SYNTAX[kind])
    for name in options.keys() - allowed_options:
        raise UsageError(f"{kind} does not take --{name}")
    if kind == "hold" and "code" not in options:
        raise UsageError("hold needs --code")
    if len(words) < sum("?" not in name for name in names):
        raise UsageError(f"{kind} needs its {names[len(words)]}")
    fields: dict[str, object] = {"count": 1, "signal": 9}
    if names == ["jobs"]:
        fields["jobs"] = {"ids": words}
    elif len(words) > len(names):
        raise UsageError(f"unexpected argument '{words[len(names)]}'")
    else:
        options |= {name.rstrip("?"): word for name, word in zip(names, words, strict=False)}
    return fields | {name: _parse_field_value(name, text) for name, text in options.items()}


def parse_signal_number(signal: int | str) -> int:
    """Return the number of `signal`, which is written as 11, "11", "segv" or "SIGSEGV"."""
    name = f"SIG{str(signal).upper().removeprefix('SIG')}"
    if name in Signals.__members__:
        return Signals[name].value
    if not str(signal).isdecimal():
        raise UsageError(f"there is no signal '{signal}'")
    return min(int(signal), 2**63 - 1)


def _parse_field_value(name: str, text: str) -> object:
    try:
        if name == "seconds":
            return (
                float(text[:-1]) * SECONDS_PER_UNIT[text[-1]]
                if text[-1:] in SECONDS_PER_UNIT
                else float(text)
            )
        if name == "signal":
            return parse_signal_number(text)
        if name in ("count", "code", "subcode"):
            return max(-(2**63), min(int(text), 2**63 - 1))
    except ValueError:
        raise UsageError(f"'{text}' is not a valid value for {name}") from None
    return True if name == "input" else text
