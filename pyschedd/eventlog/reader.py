"""Incremental parser of event logs in text, XML or JSON. It does no I/O."""

import time
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from pyschedd.classad.formats import read_ads
from pyschedd.common.errors import PyscheddError
from pyschedd.eventlog.format_options import EVENT_TERMINATORS, JSON, TEXT, XML
from pyschedd.eventlog.text_formats import EVENT_FORMATS, Fields, parse_body, parse_leading_fields

MAX_EVENT_SIZE = 16 << 20
_SEPARATOR = "\n...\n"
_SKIPPED_CHARACTERS = ".\ufeff \t\r\n\0"  # A power cut can leave NULs.
_FORMAT_BY_FIRST_CHARACTER = {"<": XML, "{": JSON}
_UNTERMINATED_ENDINGS = tuple(ending[:-1] for ending in EVENT_TERMINATORS.values())


class LogError(PyscheddError):
    """The file is not an event log, or is corrupt."""


class LoggedEvent:
    """`job` is (cluster, proc, subproc). `text` is as in the log, without the dots and the last newline."""

    __slots__ = ("job", "number", "text")

    def __init__(self, number: int, job: tuple[int, int, int], text: str) -> None:
        self.number = number
        self.job = job
        self.text = text

    @property
    def log_format(self) -> int:
        return _FORMAT_BY_FIRST_CHARACTER.get(self.text[0], TEXT)

    @property
    def body(self) -> str:
        """What follows the time, in a text log."""
        return "".join(self.text.split(" ", 4)[4:])

    def get_timestamp(self, now: float) -> float:
        """Return the event's Unix time. The legacy date format has no year, and uses that of `now`."""
        if self.log_format == TEXT:
            stamp = " ".join(self.text.split(None, 4)[2:4])
        else:
            stamp = str(self.fields().get("EventTime"))
        if stamp[2:3] == "/":
            stamp = f"{time.localtime(now).tm_year}-{stamp.replace('/', '-')}"
        try:
            return _parse_timestamp(stamp)
        except ValueError:
            raise self.make_corruption_error(f"its time is {stamp!r}") from None

    def fields(self, last_field: str | None = None) -> Fields:
        """Return the event's fields, named as in HTCondor's event ads. Much slower than the other members.

        The fields that follow `last_field` in the event's text may be omitted, and that result is shared.
        """
        try:
            return self._parse_fields(last_field)
        except PyscheddError as error:
            raise self.make_corruption_error(error) from None

    def make_corruption_error(self, cause: object) -> LogError:
        return LogError("event {:03d} of job {}.{} is damaged: {}".format(self.number, *self.job[:2], cause))

    def _parse_fields(self, last_field: str | None) -> Fields:
        if (log_format := self.log_format) != TEXT:
            return read_ads(self.text, "xml" if log_format == XML else "json", "its text")[0]
        if self.number not in EVENT_FORMATS:
            return {}
        if last_field:
            return parse_leading_fields(self.number, self.body, last_field)
        return parse_body(self.number, self.body)


class LogReader:
    """Parses the bytes passed to `feed`.

    `name` is for error messages. `unfinished` buffers the incomplete next event.
    """

    __slots__ = ("_line_count", "name", "unfinished")

    def __init__(self, name: str) -> None:
        self.name = name
        self.unfinished = b""
        self._line_count = 0

    def feed(self, data: bytes) -> Iterator[LoggedEvent]:
        """Return the events that `data` completes.

        Corrupt input raises LogError, after the events before it.
        """
        data = self.unfinished + data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        end = len(data) if data.endswith(_UNTERMINATED_ENDINGS) else _find_last_event_end(data)
        self.unfinished = data[end:]
        first_line = self._line_count + 1
        self._line_count += data.count(b"\n", 0, end)
        return self._parse_events(data[:end].decode("utf-8", "surrogateescape"), first_line)

    def _parse_events(self, text: str, first_line: int) -> Iterator[LoggedEvent]:
        delimited_text = text + "\n"
        for last_character, ending in ((">", "\n</c>"), ("}", "\n}")):
            if last_character in delimited_text:
                delimited_text = delimited_text.replace(ending + "\n", ending + _SEPARATOR)
        for piece in delimited_text.split(_SEPARATOR):
            if piece := piece.lstrip(_SKIPPED_CHARACTERS):
                try:
                    yield _parse_ad_event(piece) if piece[0] in "<{" else _parse_text_event(piece)
                except ValueError:
                    raise self._make_syntax_error(
                        first_line + text.count("\n", 0, text.find(piece)), piece
                    ) from None
        self._check_unfinished()

    def _check_unfinished(self) -> None:
        start = self.unfinished[:200].decode("utf-8", "ignore")
        trimmed = start.lstrip(_SKIPPED_CHARACTERS)
        if trimmed[:1] not in "01<{" or len(self.unfinished) > MAX_EVENT_SIZE:
            raise self._make_syntax_error(self._line_count + 1 + start.count("\n", 0, -len(trimmed)), trimmed)

    def _make_syntax_error(self, line: int, text: str) -> LogError:
        beginning = text[:60].partition("\n")[0]
        return LogError(f"{self.name}, line {line}: {beginning!r} does not begin a job event")


@lru_cache(maxsize=16)  # Successive events mostly have the same time.
def _parse_timestamp(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _find_last_event_end(data: bytes) -> int:
    end = 0
    for ending in EVENT_TERMINATORS.values():
        if (position := data.rfind(ending, end)) >= 0:
            end = position + len(ending)
    return end


def _parse_text_event(text: str) -> LoggedEvent:
    number, job, _ = text.split(" ", 2)
    cluster, proc, subproc = job[1:-1].split(".")
    return LoggedEvent(int(number), (int(cluster), int(proc), int(subproc)), text)


def _parse_ad_event(text: str) -> LoggedEvent:
    """Parse an XML or JSON event. Users' text cannot imitate the markers, since < and " are escaped in it."""
    if text[0] == "<":
        text = text[text.index("<c>") :]
        prefix, suffix = '<a n="{}"><i>', "<"
    else:
        prefix, suffix = '\n  "{}": ', ","
    number, cluster, proc, subproc = (
        int(text.partition(prefix.format(name))[2].partition(suffix)[0].removesuffix("}"))
        for name in ("EventTypeNumber", "Cluster", "Proc", "Subproc")
    )
    return LoggedEvent(number, (cluster, proc, subproc), text)
