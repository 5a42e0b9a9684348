"""The macros of a submit description: the user's, the built-in ones, and those that differ by job."""

import time
from collections.abc import Callable, Sequence

from pyschedd.settings.macro_syntax import escape_macros
from pyschedd.settings.macros import Scope
from pyschedd.settings.statements import Definition
from pyschedd.submit import item_quoting
from pyschedd.submit.column_ops import Segment, join_segments, map_column
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.items import QUOTING_CHARACTERS
from pyschedd.submit.statement import QueueStatement

_BUILTIN_MACROS = {
    "cluster": "1",
    "clusterid": "$(Cluster)",
    "process": "0",
    "procid": "0",
    "row": "0",
    "itemindex": "0",
    "step": "0",
    "jobid": "$(ClusterId).$(ProcId)",
    "joblistid": "$(ClusterId)",
    "taskid": "0",
    "node": "",
    "islinux": "1",
    "iswindows": "0",
    "request_cpus": "$(RequestCpus)",
    "request_memory": "$(RequestMemory)",
    "vm_vcpus": "$(Request_Cpus)",
    "vm_memory": "$(Request_Memory)",
}
# As in HTCondor, no other knob can be read from a submit file.
_KNOBS = frozenset(("arch", "opsys", "opsysandver", "opsysmajorver", "opsysver", "spool"))
_DATE_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "submit_time": "%s"}


class SubmitMacros:
    """Looks up raw macro values, and records which names were used."""

    def __init__(self, context: SubmitContext, definitions: dict[str, Definition]) -> None:
        self.context = context
        self.definitions = definitions
        self.bindings: dict[str, str] = {}
        self.scope = Scope(self._look_up_macro, context.environ, now=context.now, directory=context.directory)

    def _look_up_macro(self, key: str) -> str | None:
        self.context.used_macros.add(key)
        if key in self.bindings:
            return self.bindings[key]
        if key in self.definitions:
            return self.definitions[key].raw
        if key in _KNOBS:
            return escape_macros(self.context.settings.get_text(key))
        if key in _DATE_FORMATS:
            return time.strftime(_DATE_FORMATS[key], time.localtime(self.context.now))
        return escape_macros(self.context.file) if key == "submit_file" else _BUILTIN_MACROS.get(key)


class _LazyColumns(dict[str, "Sequence[str]"]):
    """The macros that vary between jobs. Each column is built on first use."""

    def __init__(self, used: set[str]) -> None:
        self.factories: dict[str, Callable[[], Sequence[str]]] = {}
        self._used = used

    def __contains__(self, key: object) -> bool:
        return key in self.factories

    def __missing__(self, key: str) -> Sequence[str]:
        self._used.add(key)
        column = self[key] = self.factories[key]()
        return column


class BatchMacros(SubmitMacros):
    """The macros of some of a statement's jobs, which are numbered from 0 within the statement.

    `convert_item` is applied to the value of each queue variable.
    """

    def __init__(
        self,
        context: SubmitContext,
        statement: QueueStatement,
        jobs: range,
        cluster: int,
        first_proc: int,
        convert_item: Callable[[str], str] | None = None,
    ) -> None:
        super().__init__(context, statement.definitions)
        self._batch_arguments = context, statement, jobs, cluster, first_proc
        self._masked_macros: BatchMacros | None = None
        self.size = len(jobs)
        self._columns = _LazyColumns(context.used_macros)
        self._segment_cache: dict[str, list[Segment]] = {}
        count, items = statement.count, statement.items
        first_item, last_item = jobs[0] // count, jobs[-1] // count
        self._bind_counter(("cluster", "clusterid"), jobs[:1], lambda _: cluster)
        self._bind_counter(("process", "procid"), jobs, first_proc.__add__)
        self._bind_counter(("step",), jobs if count > 1 else jobs[:1], count.__rmod__)
        self._bind_counter(("row", "itemindex"), jobs, lambda job: items.rows[job // count])
        # The statement's line, and the step and item of the first of these jobs
        self.start_position = statement.line.line, jobs[0] % count, items.rows[first_item]
        self.fields = items.get_columns(first_item, last_item + 1)
        self.are_items_literal = items.is_literal
        self.has_literal_dollar = self._needs_escaping = False
        for key, values in self.fields.items():
            if convert_item:
                values = list(map(convert_item, values))
            text = "".join(values) if items.is_literal else ""
            self._needs_escaping |= any(character in text for character in QUOTING_CHARACTERS)
            if "$" in text:
                self.has_literal_dollar = True
                values = list(map(escape_macros, values))
            if first_item == last_item:
                self.bindings[key] = values[0]
            elif count == 1:
                self._columns.factories[key] = values.copy
            else:
                self._columns.factories[key] = [values[job // count - first_item] for job in jobs].copy

    def _bind_counter(self, keys: Sequence[str], jobs: range, get_number: Callable[[int], int]) -> None:
        for key in keys:
            if key in self.definitions:
                continue
            if len(jobs) == 1:
                self.bindings[key] = str(get_number(jobs[0]))
            else:
                self._columns.factories[key] = lambda: list(map(str, map(get_number, jobs)))

    def expand_definition(self, definition: Definition) -> list[Segment]:
        """Expand `definition` into segments.

        They are cached, so that a restarted rule sees the same random values.
        """
        raw, name = definition.raw, definition.name
        if "$" not in raw:
            return [raw]
        words = self.context.word_lists.get(raw)
        if self.size == 1 and not words and not self._needs_escaping:
            return [self.scope.expand(raw)]
        if name not in self._segment_cache:
            self._segment_cache[name] = (
                self._expand_words(words) if words else self._expand_command(name, raw)
            )
        return self._segment_cache[name]

    def _expand_command(self, name: str, raw: str) -> list[Segment]:
        """Expand the value `raw` of the command `name`, and escape the literal items that it quotes."""
        if not self._needs_escaping:
            return self._expand_text(raw)
        if not (escape_items := item_quoting.find_escape_function(name.lower())):
            return self._expand_text(raw)
        if not self._masked_macros:
            self._masked_macros = BatchMacros(*self._batch_arguments, item_quoting.mask_item)
        texts = map_column(escape_items, join_segments(self._masked_macros._expand_text(raw)))
        return [texts[0] if len(texts) == 1 else texts]

    def _expand_text(self, raw: str) -> list[Segment]:
        return [
            segment
            if isinstance(segment, str)
            else self.scope.expand_piece_rows(segment, self._columns, self.size)
            for segment in self.scope.split(raw, self._columns)
        ] or [""]

    def _expand_words(self, words: list[str]) -> list[Segment]:
        """Quote each word after its expansion, so that an item can neither split it nor add another."""
        segments: list[Segment] = []
        literal = '"'
        for word in words:
            literal += " '"
            for segment in self._expand_text(word):
                if isinstance(segment, str):
                    literal += _double_quotes(segment)
                else:
                    text = "".join(segment)
                    segments += [
                        literal,
                        list(map(_double_quotes, segment)) if "'" in text or '"' in text else segment,
                    ]
                    literal = ""
            literal += "'"
        return [*segments, literal + '"']


def _double_quotes(text: str) -> str:
    return text.replace("'", "''").replace('"', '""')
