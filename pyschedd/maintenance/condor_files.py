"""Parsers for the files in the spool of HTCondor's schedd: job_queue.log and history files."""

import re
from collections.abc import Iterator
from functools import lru_cache
from sys import intern

from pyschedd.classad.cells import cell_from_text
from pyschedd.common.errors import PyscheddError
from pyschedd.queue.validation import validate_attribute_name
from pyschedd_storage.columns import Cell

Ad = dict[str, tuple[str, Cell]]  # lower-case name -> (original-case name, value)
Key = tuple[int, int]  # 0.0 is the header, 0.N a user, N.-1 a cluster, N.-100 a job set

_NEW, _DESTROY, _SET, _DELETE, _BEGIN, _END, _SEQUENCE = map(str, range(101, 108))
_KEY_PATTERN = re.compile(r"([0-9]{1,10})\.(-?[0-9]{1,10})")


class CondorFileError(PyscheddError):
    """An HTCondor file cannot be read, or contains data that cannot be imported."""


def replay_queue_log(path: str) -> dict[Key, Ad]:
    """Return the final state of each ad in the log at `path`.

    Like the schedd, drop an unfinished last transaction.
    """
    ads: dict[Key, Ad] = {}
    pending: list[tuple[int, str]] | None = None
    for line_number, line in _read_lines(path):
        operation = line.partition(" ")[0]
        if operation == _BEGIN:
            pending = []
        elif operation == _END:
            for change in pending or ():
                _apply_record(ads, path, *change)
            pending = None
        elif pending is not None:
            pending.append((line_number, line))
        elif operation != _SEQUENCE:
            _apply_record(ads, path, line_number, line)
    if (0, 0) not in ads:
        raise CondorFileError(f"{path} is not a job_queue.log: it has no header ad")
    return ads


def _apply_record(ads: dict[Key, Ad], path: str, line_number: int, line: str) -> None:
    operation, job, name, text, *_ = *line.split(" ", 3), "", "", ""
    if operation not in (_NEW, _DESTROY, _SET, _DELETE) or not (match := _KEY_PATTERN.fullmatch(job)):
        raise CondorFileError(f"{path}, line {line_number}: {line!r:.60} is not a record of a job_queue.log")
    key = int(match[1]), int(match[2])
    if operation == _NEW:
        ads[key] = {}
    elif operation == _DESTROY:
        ads.pop(key, None)
    elif key not in ads:
        return  # The schedd logs changes to deleted jobs, and ignores them.
    elif operation == _SET:
        _set_attribute(ads[key], name, text, path, line_number)
    elif key[1] >= 0 and name.lower() in ads.get((key[0], -1), ()):
        _set_attribute(
            ads[key], name, "undefined", path, line_number
        )  # This is how a job hides its cluster's value.
    else:
        ads[key].pop(name.lower(), None)


def read_history(path: str) -> Iterator[tuple[int, Ad]]:
    """Yield the line number of each ad's closing banner, and the ad. An incomplete last ad is skipped."""
    ad: Ad = {}
    for line_number, line in _read_lines(path):
        if line.startswith("***"):
            if ad:
                yield line_number, ad
            ad = {}
            continue
        name, equals, text = line.partition("=")
        if not equals:
            raise CondorFileError(f"{path}, line {line_number}: {line!r:.60} is not a line of a history file")
        _set_attribute(ad, name.rstrip(), text, path, line_number)


def _set_attribute(ad: Ad, name: str, text: str, path: str, line_number: int) -> None:
    try:
        lower_name, attribute = _parse_attribute(name, text)
    except PyscheddError as error:
        raise CondorFileError(f"{path}, line {line_number}: {name:.60}: {error}") from None
    ad[lower_name] = attribute if lower_name not in ad else (ad[lower_name][0], attribute[1])


@lru_cache(maxsize=20_000)
def _parse_attribute(name: str, text: str) -> tuple[str, tuple[str, Cell]]:
    return intern(name.lower()), (intern(validate_attribute_name(name)), cell_from_text(text))


def _read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered non-blank lines of `path`, without a last line that a crash truncated."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
            for line_number, line in enumerate(file, 1):
                text = line.strip(" \t\r\n")
                if text and (line.endswith("\n") or text == _END or text.startswith("***")):
                    yield line_number, text
    except OSError as error:
        raise CondorFileError(f"cannot read {path}: {error.strerror}") from None
