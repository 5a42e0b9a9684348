"""The environment, options and warnings of one submission."""

import os
from collections.abc import Mapping

from pyschedd.settings.settings import Settings

# Values of JobSubmitMethod
METHOD_CONDOR_SUBMIT = 0
METHOD_DAGMAN = 1
METHOD_PYTHON = 2


class SubmitContext:
    """The state of one submission.

    `directory` is the base of relative paths. `warnings` are HTCondor's, and `hints` are pyschedd's.
    """

    def __init__(self, settings: Settings, environ: Mapping[str, str], directory: str, now: float) -> None:
        self.settings = settings
        self.environ = environ
        self.directory = directory
        self._now = now
        self.clock_read_count = 0
        self.method = METHOD_PYTHON
        self.file = ""
        self.is_dry_run = False
        self.is_factory = False
        self.is_spooled = False
        self.is_interactive = False
        self.checks_executable = True
        self.allows_crlf = False
        self.opens_files = not settings.get_boolean("SUBMIT_SKIP_FILECHECKS")
        self.collects_hints = False
        # Dictionaries serve as ordered sets: a rule may run for many jobs, and each message is reported once.
        self.warnings: dict[str, None] = {}
        self.file_warnings: dict[str, None] = {}
        self.hints: dict[str, None] = {}
        self.used_macros: set[str] = set()
        # The words of each command that Python gave as a list or dictionary, by the command's raw value
        self.word_lists: dict[str, list[str]] = {}

    @property
    def now(self) -> float:
        """The time of the submission. The result of a rule that reads it is not cached."""
        self.clock_read_count += 1
        return self._now

    def add_warning(self, text: str) -> None:
        self.warnings[text] = None

    def add_hint(self, text: str) -> None:
        self.hints[text] = None

    def resolve_path(self, name: str) -> str:
        return os.path.join(self.directory, name)
