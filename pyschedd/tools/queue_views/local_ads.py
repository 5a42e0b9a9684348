"""Ads in the command's own memory, filtered and projected as the daemon would."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from pyschedd.classad.cells import cell_from_value, to_lowercase_keys
from pyschedd.classad.expression import Expression, compile_text
from pyschedd.classad.formats import FORMATS, read_ads
from pyschedd.classad.values import UNDEFINED, is_true
from pyschedd.common.errors import UsageError
from pyschedd.common.options import ParsedOption
from pyschedd.tools.output.input_files import read_text
from pyschedd.tools.queue_views.sources import JobSource
from pyschedd.tools.queue_views.userlog_ads import read_userlog_ads
from pyschedd_protocol.ad_frame import Ad, Cell, Frame

# HTCondor's totals leave out the scheduler universe, and so DAGMan itself.
_COUNTED_STATUS = "JobUniverse =?= 7 ? 0 : JobStatus"


def read_ad_file(file: ParsedOption, now: float) -> list[Ad]:
    """Return the ads in the file that -userlog, -jobads[:FORM] or -file names."""
    path, format_name = file.value, file.modifiers
    if file.name == "userlog":
        return read_userlog_ads(path, now)
    if format_name not in ("", "auto", *FORMATS):
        raise UsageError(f"'{format_name}' names no form; there are auto, {', '.join(FORMATS)}")
    return read_ads(read_text(path), format_name if format_name in FORMATS else None, path)


def make_selector_predicate(selector: dict[str, Any], now: float) -> Callable[[Ad], bool]:
    """Return a predicate that tests one ad against `selector`."""
    ids, owners = set(selector.get("ids", ())), set(selector.get("owners", ()))
    constraint = compile_text(selector.get("constraint", "true"))
    if not ids and not owners and type(constraint.cell) is bool:
        return lambda ad: constraint.cell is True

    def is_selected(original_ad: Ad) -> bool:
        ad = to_lowercase_keys(original_ad)
        cluster = repr(ad.get("clusterid"))
        is_named = cluster in ids or f"{cluster}.{ad.get('procid')!r}" in ids or ad.get("owner") in owners
        return (is_named or not (ids or owners)) and is_true(constraint.evaluate(ad, now=now))

    return is_selected


def project_ads(ads: Sequence[Ad], projection: dict[str, Any], now: float) -> Frame:
    columns = _AdColumns(ads)
    requested_names = map(str.lower, projection.get("attributes", ()) if projection else columns.spellings)
    cells = {
        columns.spellings[name][-1]: columns[name] for name in requested_names if name in columns.spellings
    }
    for text in projection.get("values", ()):
        expression = compile_text(text)
        names = columns.find_input_names(expression)
        rows = zip(*map(columns.__getitem__, names), strict=True) if names else [()] * len(ads)
        values = expression.evaluate_rows({}, names, rows, now=now)
        cells[text] = [None if value is UNDEFINED else cell_from_value(value) for value in values]
    return Frame(len(ads), {}, cells)


class _AdColumns(dict[str, list[Cell]]):
    """The columns of `ads` by lower-case name, each built when it is first read."""

    def __init__(self, ads: Sequence[Ad]) -> None:
        self._ads = ads
        self.spellings: dict[str, list[str]] = {}
        for name in dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, ads)))):
            self.spellings.setdefault(name.lower(), []).append(name)

    def __missing__(self, name: str) -> list[Cell]:
        first_spelling, *other_spellings = self.spellings[name]
        cells = self[name] = [ad.get(first_spelling) for ad in self._ads]
        for spelling in other_spellings:
            cells[:] = [ad.get(spelling, cell) for ad, cell in zip(self._ads, cells, strict=True)]
        return cells

    def find_input_names(self, expression: Expression) -> list[str]:
        """Return the columns that `expression` may read: all of them if it reads another expression."""
        names = [name for name in expression.references if name in self.spellings]
        is_indirect = expression.is_opaque or any(bytes in map(type, self[name]) for name in names)
        return list(self.spellings) if is_indirect else names


class LocalAdSource(JobSource):
    def __init__(
        self, ads: Iterable[Ad], title: str, now: float, selector: dict[str, Any], limit: int | None = None
    ) -> None:
        super().__init__(selector, limit)
        self.ads = ads
        self._title = title
        self._now = now

    def get_title(self) -> str:
        return self._title

    def read_frames(self, projection: dict[str, Any], *, totals: bool = False) -> list[Frame]:
        ads = sorted(filter(make_selector_predicate(self.selector, self._now), self.ads), key=_get_job_id)[
            : self.limit
        ]
        status_frame = project_ads(ads, {"values": [_COUNTED_STATUS, "ServerTime"]}, self._now)
        # A saved listing shows run times as they were when it was made.
        now = next((time for time in status_frame.get_column("ServerTime") if type(time) is int), self._now)
        counts = list(map(status_frame.get_column(_COUNTED_STATUS).count, range(8)))
        self.result = {"time": now, "query": counts}
        return [project_ads(ads, projection, now)]


def _get_job_id(ad: Ad) -> list[int]:
    return [part if type(part) is int else 0 for part in (ad.get("ClusterId"), ad.get("ProcId"))]
