"""A cluster that a client builds one attribute at a time, and its conversion to columns."""

from collections.abc import Iterator
from functools import lru_cache

from pyschedd.classad.cells import cell_from_text
from pyschedd.classad.values import ExpressionError
from pyschedd.common.errors import RefusedError
from pyschedd.daemon.frontends.cedar.jobs.job_factory import JobFactory
from pyschedd.queue import validation
from pyschedd.settings.settings import Settings
from pyschedd.submit.api import BATCH_SIZE
from pyschedd.submit.column_ops import map_column
from pyschedd_protocol.ad_frame import Cell, Frame

CLUSTER_AD_PROC = -1  # the proc id that addresses the cluster ad
MAX_CACHED_TEXT_LENGTH = 1000

# Successive submissions mostly send the same values.
_parse_short_text = lru_cache(maxsize=256)(cell_from_text)


class StagedCluster:
    """A cluster before its commit.

    Values are parsed only at the commit, to minimize the latency of each call.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.size = 0
        self.factory: JobFactory | None = None
        self.item_rows: list[str] = []
        self._texts: dict[str, dict[int, str]] = {}  # by lower-case name, and then by proc
        self._original_names: dict[str, str] = {}

    def set_attribute(self, proc: int, name: str, text: str | None) -> None:
        if not CLUSTER_AD_PROC <= proc < self.size:
            raise make_job_not_found_error(self.number, proc, name)
        key = name.lower()
        if key not in self._texts:
            validation.check_attribute_count(len(self._texts) + 1)
            self._original_names[key] = validation.validate_attribute_name(name)
            self._texts[key] = {}
        if text is None:
            self._texts[key].pop(proc, None)
        else:
            self._texts[key][proc] = text

    def build_ad(self, proc: int) -> dict[str, Cell] | None:
        if not CLUSTER_AD_PROC <= proc < self.size:
            return None
        return {
            name: parse_attribute_value(name, text)
            for name, texts in zip(self._original_names.values(), self._texts.values(), strict=True)
            if (text := texts.get(proc, texts.get(CLUSTER_AD_PROC))) is not None
        }

    def iter_frames(self, settings: Settings, now: float) -> Iterator[Frame]:
        cluster_ad = self.build_ad(CLUSTER_AD_PROC) or {}
        if not self.factory:
            starts = range(0, self.size, BATCH_SIZE)
            return (
                self._build_frame(cluster_ad, range(self.size)[start : start + BATCH_SIZE])
                for start in starts
            )
        if self.size:
            raise RefusedError("invalid", f"cluster {self.number} has both jobs and a submit digest")
        return self.factory.iter_frames(self.number, cluster_ad, self.item_rows, settings, now)

    def _build_frame(self, cluster_ad: dict[str, Cell], procs: range) -> Frame:
        frame = Frame(len(procs), dict(cluster_ad), {})
        for key, texts in self._texts.items():
            if key != "procid" and len(texts) > (CLUSTER_AD_PROC in texts):
                name = self._original_names[key]
                cells = _parse_column(name, list(map(texts.get, procs)), frame.common.pop(name, None))
                if len(cells) == 1:
                    frame.common[name] = cells[0]
                else:
                    frame.columns[name] = cells
        return frame


def _parse_column(name: str, texts: list[str | None], inherited: Cell) -> list[Cell]:
    return map_column(lambda text: inherited if text is None else parse_attribute_value(name, text), texts)


def parse_attribute_value(name: str, text: str) -> Cell:
    try:
        return _parse_short_text(text) if len(text) <= MAX_CACHED_TEXT_LENGTH else cell_from_text(text)
    except ExpressionError as error:
        raise RefusedError("invalid", f"the value of {name} is refused: {error}") from None


def make_job_not_found_error(cluster: int, proc: int, name: str) -> RefusedError:
    return RefusedError("not-found", f"Modifying attribute {name} in nonexistent job {cluster}.{proc}")
