"""Renders outbox entries as log bytes. Jobs that differ only in their ids share one template."""

from collections.abc import Iterable, Sequence
from itertools import repeat

from pyschedd.eventlog.event_fields import (
    DATE_ATTRIBUTES,
    Fields,
    Job,
    build_event_fields,
    get_seconds_since,
    to_integer,
    to_single_line,
)
from pyschedd.eventlog.events import (
    RENDERED_ATTRIBUTES,
    REQUIRED_ATTRIBUTES,
    Entry,
    Event,
    get_listed_names,
    split_words,
)
from pyschedd.eventlog.format_options import EVENT_TERMINATORS, TEXT, LogFormatOptions
from pyschedd.eventlog.serializer import build_event_ad, format_event, format_text_events
from pyschedd.eventlog.text_formats import EVENT_FORMATS, JOB_AD_INFORMATION, format_body
from pyschedd_protocol.ad_frame import Cell, Frame

_ENTRY_SIZE = 500  # roughly, in bytes, without its text
_TEXT_TYPES = (str, bytes)
_UNRENDERED_ATTRIBUTES = {
    event: frozenset(REQUIRED_ATTRIBUTES[event]).difference(RENDERED_ATTRIBUTES[event])
    for event in REQUIRED_ATTRIBUTES
}
_RUN_EVENTS = (Event.EXECUTE, Event.TERMINATED)
_MAX_SMALL_ENTRY_ROWS = 16
_UNUSED_ID = 7_310_593_858_020_254_331


class _BodyCache(dict[object, dict[object, str]]):
    """Event bodies, keyed by an entry's common attributes and then by the rest. It is cleared when full."""

    _MAX_CHARACTERS = 16 << 20
    _character_count = 0

    def record_size(self, body: str, job: Job) -> None:
        self._character_count += (
            len(body) + sum(len(cell) for cell in job.values() if isinstance(cell, _TEXT_TYPES)) + _ENTRY_SIZE
        )
        if self._character_count > self._MAX_CHARACTERS:
            self.clear()
            self._character_count = 0


_body_cache = _BodyCache()


class SharedTextRenderer:
    """Renders an entry whose jobs have many logs: all its text events at once, when the first is needed."""

    def __init__(self, entry: Entry, format_options: LogFormatOptions) -> None:
        self._entry = entry
        self._format_options = format_options
        self._events: list[bytes] = []

    def render_rows(self, rows: Sequence[int]) -> bytes:
        """Return the events of `rows` as text, without JobAdInformationAttrs."""
        terminator = EVENT_TERMINATORS[TEXT]
        if not self._events:
            text = render_entry(self._entry, None, self._format_options, TEXT, allows_job_ad_info=False)
            self._events = text.split(terminator)
        if len(self._events) != self._entry.jobs.size + 1:  # A body contains the terminator.
            return render_entry(self._entry, rows, self._format_options, TEXT, allows_job_ad_info=False)
        return terminator.join([*map(self._events.__getitem__, rows), b""])


def render_entry(
    entry: Entry,
    rows: Sequence[int] | None,
    format_options: LogFormatOptions,
    log_format: int,
    allows_job_ad_info: bool,
) -> bytes:
    """Render the events of `rows`, or of all rows if None.

    JobAdInformationAttrs applies only with `allows_job_ad_info`.
    """
    jobs = entry.jobs

    def render_job(job: Job) -> bytes:
        return _render_job_event(entry, job, format_options, log_format, allows_job_ad_info)

    row_count = jobs.size if rows is None else len(rows)
    has_job_ad_info = allows_job_ad_info and get_listed_names(jobs, "JobAdInformationAttrs")
    is_plain_text = log_format == TEXT and not has_job_ad_info
    # Short jobs have many small entries with the same few bodies.
    prefers_cache = is_plain_text and entry.event in _RUN_EVENTS and row_count <= _MAX_SMALL_ENTRY_ROWS
    if row_count == 1 and not prefers_cache:
        return render_job(get_job_at(jobs, rows[0] if rows else 0))

    names = _get_rendered_names(entry)
    job, varying = split_columns(jobs, names, rows)
    procs = _select_rows(jobs.get_column("ProcId"), rows)
    if not varying and "ClusterId" in job and not prefers_cache:
        placeholder_id = _find_placeholder_id(job)
        pieces = render_job(job | {"ProcId": placeholder_id}).split(b"%d" % placeholder_id)
        if len(pieces) == 2 and pieces[0].endswith(b"."):
            return _join_with_proc_ids(*pieces, procs=procs)

    varying.pop("ClusterId", None)
    if is_plain_text and (varying or prefers_cache):
        bodies = _render_bodies(entry, job, varying) * (1 if varying else row_count)
        events = zip(_select_rows(jobs.get_column("ClusterId"), rows), procs, repeat(0), bodies, strict=False)
        return format_text_events(entry.event, events, entry.time, format_options).encode(
            "utf-8", "surrogateescape"
        )

    keys = build_row_keys(varying.values()) if varying else [()] * len(procs)
    templates = {}
    for key in set(keys):
        group_job = job | dict(zip(varying, key, strict=False))
        placeholder_id = _find_placeholder_id(group_job)
        text = render_job(group_job | {"ClusterId": placeholder_id, "ProcId": placeholder_id + 1})
        templates[key] = _build_template(text, placeholder_id, placeholder_id + 1)
    ids = zip(keys, _select_rows(jobs.get_column("ClusterId"), rows), procs, strict=True)
    return b"".join([templates[key] % {b"c": cluster, b"p": proc} for key, cluster, proc in ids])


def _render_bodies(entry: Entry, job: Job, varying: dict[str, list[Cell]]) -> list[str]:
    """Return each row's body, or one for all if nothing is `varying`.

    Runs differ mainly in slot and duration, so most bodies are already cached.
    """

    now = int(entry.time)

    def to_relative_times(name: str, cells: list[Cell]) -> list[Cell]:
        if name not in DATE_ATTRIBUTES:
            return cells
        # Most dates are integers, and function calls are slow.
        return [
            now - cell if type(cell) is int and 0 < cell <= now else get_seconds_since(cell, now)
            for cell in cells
        ]

    rendered_names = [name for name in job if name not in _UNRENDERED_ATTRIBUTES[entry.event]]
    shared = [to_relative_times(name, [job[name]])[0] for name in rendered_names]
    cached_bodies = _body_cache.setdefault(
        (entry.event, *varying, None, *rendered_names, *shared, *map(type, shared)), {}
    )
    keys = build_row_keys(to_relative_times(name, cells) for name, cells in varying.items()) or [()]
    bodies = list(map(cached_bodies.get, keys))
    for row in [row for row, body in enumerate(bodies) if body is None]:
        if (body := cached_bodies.get(keys[row])) is None:
            row_job = job | {name: cells[row] for name, cells in varying.items()}
            body = cached_bodies[keys[row]] = format_body(
                entry.event, build_event_fields(entry.event, row_job, entry.time)
            )
            _body_cache.record_size(body, row_job)
        bodies[row] = body
    return bodies  # type: ignore[return-value]


def get_job_at(jobs: Frame, row: int) -> Job:
    return jobs.common | {name: cells[row] for name, cells in jobs.columns.items()}


def split_columns(
    jobs: Frame, names: Iterable[str], rows: Sequence[int] | None = None
) -> tuple[Job, dict[str, list[Cell]]]:
    """Return the attributes that `rows` have in common, and the columns among `names` in which they
    differ.
    """
    common = dict(jobs.common)
    varying = {}
    for name in names:
        if name in jobs.columns:
            cells = _select_rows(jobs.columns[name], rows)
            first = cells[0]
            # True, 1 and 1.0 are equal, but are not written alike.
            if cells.count(first) == len(cells) and (type(first) is str or len(set(map(type, cells))) == 1):
                common[name] = first
            else:
                common.pop(name, None)
                varying[name] = cells
    return common, varying


def build_row_keys(columns: Iterable[list[Cell]]) -> list[tuple[Cell, ...]]:
    """Return for each row its cells, followed by their types."""
    columns = list(columns)
    return list(zip(*columns, *(map(type, cells) for cells in columns), strict=True))


def _select_rows[T](cells: list[T], rows: Sequence[int] | None) -> list[T]:
    return cells if rows is None else [cells[row] for row in rows]


def _get_rendered_names(entry: Entry) -> list[str]:
    """Return RENDERED_ATTRIBUTES plus the "#" metadata and the attributes that the jobs request."""
    extra_names = [name for name in entry.jobs.columns if name not in REQUIRED_ATTRIBUTES[entry.event]]
    requested = get_listed_names(entry.jobs, "JobAdInformationAttrs")
    names = [
        "ClusterId",
        "JobAdInformationAttrs",
        *RENDERED_ATTRIBUTES[entry.event],
        *extra_names,
        *requested,
    ]
    return [name for name in names if name != "ProcId"]


def _find_placeholder_id(job: Job) -> int:
    """Return a placeholder id such that neither it nor its successor occurs in the text of `job`."""
    text = repr(job)
    number = _UNUSED_ID
    while str(number // 10) in text:
        number += 10
    return number


def _join_with_proc_ids(prefix: bytes, suffix: bytes, *, procs: list[Cell]) -> bytes:
    """The fast path: repeat one text for each of `procs` in one cluster."""
    numbers = (b"%03d," if min(procs) < 100 else b"%d,") * len(procs) % tuple(procs)  # type: ignore[type-var, operator]
    return prefix + numbers[:-1].replace(b",", suffix + prefix) + suffix


def _build_template(text: bytes, cluster: int, proc: int) -> bytes:
    text = text.replace(b"%", b"%%").replace(b"(%d.%d." % (cluster, proc), b"(%(c)03d.%(p)03d.")
    return text.replace(b"%d" % cluster, b"%(c)d").replace(b"%d" % proc, b"%(p)d")


def _render_job_event(
    entry: Entry, job: Job, format_options: LogFormatOptions, log_format: int, allows_job_ad_info: bool
) -> bytes:
    job_id = to_integer(job["ClusterId"]), to_integer(job["ProcId"]), 0
    fields = build_event_fields(entry.event, job, entry.time)
    text = format_event(entry.event, job_id, entry.time, fields, format_options, log_format)
    if allows_job_ad_info and (requested := split_words(job.get("JobAdInformationAttrs"))):
        fields = build_event_ad(
            entry.event, job_id, entry.time, fields, format_options
        ) | _build_job_ad_information(entry, job, requested)
        text += format_event(JOB_AD_INFORMATION, job_id, entry.time, fields, format_options, log_format)
    return text.encode("utf-8", "surrogateescape")


def _build_job_ad_information(entry: Entry, job: Job, requested: list[str]) -> Fields:
    cells = {name: job.get(name) for name in requested if name[0].isalpha() or name[0] == "_"}
    return {
        name: to_single_line(cell) if isinstance(cell, str) else cell
        for name, cell in cells.items()
        if isinstance(cell, str | int | float) and name.lower() not in _RESERVED_FIELDS
    } | {
        "EventTypeNumber": JOB_AD_INFORMATION,
        "TriggerEventTypeNumber": int(entry.event),
        "TriggerEventTypeName": EVENT_FORMATS[entry.event].name,
    }


# A job attribute must not override the event's type, time or job id.
_RESERVED_FIELDS = {"cluster", "proc", "subproc", "mytype", "eventtime", "eventtypenumber", "executeprops"}
