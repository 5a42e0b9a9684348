"""The options that condor_submit_dag and condor_dagman share, and their settings."""

import itertools
import os
from collections.abc import Iterable, Mapping

from pyschedd.common.errors import UsageError
from pyschedd.common.options import Option, ParsedOption, get_option_values
from pyschedd.dag.graph import DagError
from pyschedd.settings.errors import ConfigError, MacroError
from pyschedd.settings.loader import load
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file
from pyschedd.settings.statements import Definition, Reader


class DagOption(Option):
    """An option that is case-insensitive, and treats - and _ as equal."""

    __slots__ = ()

    def matches_name(self, word: str) -> bool:
        word = word.lower()
        return super().matches_name(word.replace("_", "-")) or super().matches_name(word.replace("-", "_"))


SHARED_DAG_OPTIONS = [
    DagOption("maxj|obs", "N", "Have at most N nodes in the queue"),
    DagOption("maxi|dle", "N", "Submit no node while N jobs are idle"),
    DagOption("maxpr|e", "N", "Run at most N PRE scripts at once"),
    DagOption("maxpo|st", "N", "Run at most N POST scripts at once"),
    DagOption("maxh|old", "N", "Run at most N HOLD scripts at once"),
    DagOption("p|riority", "N", "Add N to the priority of every node"),
    DagOption("b|atch-name", "NAME", "Name the DAG and its jobs, as condor_q shows them"),
    DagOption("f|orce", help="Overwrite the files of an earlier run, and start from the beginning"),
    DagOption("up|date_submit", help="Overwrite the .condor.sub file, and keep its limits"),
    DagOption("au|torescue", "0|1", "Whether to resume from the newest rescue file"),
    DagOption("dores|cuefrom", "N", "Resume from rescue file N"),
    DagOption("res|cuefile", "FILE", "Resume from that rescue file"),
    DagOption("dorec|overy", help="Resume from the nodes log, as after a crash"),
    DagOption("us|edagdir", help="Run each DAG file in its own directory"),
    DagOption("alw|aysrunpost", help="Run a POST script even if the PRE script failed"),
    DagOption("dontalw|aysrunpost", help="Skip the POST script if the PRE script failed"),
    DagOption("not|ification", "WHEN", "When DAGMan's own job sends mail"),
    DagOption("sup|press_notification", help="Suppress mail from nodes"),
    DagOption("dont_s|uppress_notification", help="Allow mail from nodes"),
    DagOption("imp|ort_env", help="Pass the entire environment to DAGMan"),
    DagOption("inc|lude_env", "NAMES", "Pass these comma-separated variables to DAGMan"),
    DagOption("insert_e|nv", "NAME=VALUE", "Set variables for DAGMan, separated by ;"),
    DagOption("o|utfile_dir", "DIRECTORY", "The directory for the .dagman.out file"),
    DagOption("dagm|an", "PROGRAM", "Run that condor_dagman"),
    DagOption("do_r|ecurse", help="Write the .condor.sub files of sub-DAGs now"),
    DagOption("no_r|ecurse", help="Write each when its node starts (the default)"),
    DagOption("loa|d_save", "FILE", "Resume from that save point file"),
    DagOption("dry|run", help="Submit no jobs: treat every node as NOOP"),
    DagOption("subm|itmethod", "0|1", "With 0, run condor_submit for each node"),
    # These do not affect jobs.
    DagOption("v|erbose"),
    DagOption("de|bug", "LEVEL"),
    DagOption("allowv|ersionmismatch"),
    DagOption("val|grind", unsupported_reason="condor_dagman is a Python program"),
    DagOption("dum|prescue", unsupported_reason="a DAG that cannot be read is reported with its line"),
    DagOption("setu|ponly", unsupported_reason="use -no_submit"),
]
# The options that sub-DAGs inherit
_INHERITED_OPTIONS = (
    "verbose notification dagman usedagdir outfile_dir autorescue allowversionmismatch import_env "
    "include_env insert_env do_recurse no_recurse suppress_notification dont_suppress_notification force "
    "submitmethod"
)
_START_OPTIONS = ("dorescuefrom", "rescuefile", "load_save")
_CONFLICTING_OPTIONS = (*itertools.combinations(_START_OPTIONS, 2), ("dorecovery", "load_save"))


class DagOptions:
    """Parsed DAG options. `files` are the DAG files; output files are named after the first."""

    def __init__(self, parsed_options: Iterable[ParsedOption]) -> None:
        self.parsed_options = list(parsed_options)
        self.files = self.get_strings("") + self.get_strings("dag")
        self._last_by_name = {option.name: option for option in self.parsed_options}

    def validate_options(self) -> None:
        for first, second in _CONFLICTING_OPTIONS:
            if first in self and second in self:
                raise UsageError(f"-{first} can not be used with the following flag: -{second}")
        if self.get_integer("submitmethod") > 1:
            raise UsageError("-submitmethod must be 0 or 1")

    @property
    def has_start_file(self) -> bool:
        """Whether an option names the rescue file or save point file to start from."""
        return bool(self.get_integer("dorescuefrom")) or "rescuefile" in self or "load_save" in self

    def __contains__(self, name: str) -> bool:
        return name in self._last_by_name

    def get_string(self, name: str) -> str:
        return self._last_by_name[name].value if name in self else ""

    def get_strings(self, name: str) -> list[str]:
        return get_option_values(self.parsed_options, name)

    def get_integer(self, name: str, default: int = 0) -> int:
        number = self._last_by_name[name].parse_integer() if name in self else default
        if number < 0 and name != "priority":
            raise UsageError(f"-{name} must not be negative")
        return number

    def get_flag(self, on_name: str, off_name: str, default: bool) -> bool:
        """Return whether `on_name` was passed later than `off_name`, or `default` if neither was."""
        return next(
            (
                option.name == on_name
                for option in reversed(self.parsed_options)
                if option.name in (on_name, off_name)
            ),
            default,
        )

    def is_auto_rescue_enabled(self, settings: Settings) -> bool:
        boolean_value = {"true": True, "false": False}.get(self.get_string("autorescue").lower())
        return (
            bool(self.get_integer("autorescue", settings.get_boolean("DAGMAN_AUTO_RESCUE")))
            if boolean_value is None
            else boolean_value
        )

    def build_subdag_options(
        self, file: str, priority: int, is_retry: bool, rescue_number: int = 0
    ) -> DagOptions:
        """Return the options of the sub-DAG `file`. It starts from its `rescue_number` if it has one."""
        names = set(_INHERITED_OPTIONS.split()) - ({"force"} if is_retry else set())
        subdag_options = [
            ParsedOption("update_submit", []),
            ParsedOption("priority", [str(priority)]),
            ParsedOption("", [file]),
        ]
        if not is_retry and rescue_number and os.path.exists(f"{file}.rescue{rescue_number:03d}"):
            subdag_options.append(ParsedOption("dorescuefrom", [str(rescue_number)]))
        return DagOptions(
            [*(option for option in self.parsed_options if option.name in names), *subdag_options]
        )

    @property
    def halt_file(self) -> str:
        return f"{self.files[0]}.halt"

    @property
    def lock_file(self) -> str:
        return self.get_string("lockfile") or f"{self.files[0]}.lock"

    @property
    def debug_log(self) -> str:
        directory, file = self.get_string("outfile_dir"), self.files[0]
        return (os.path.join(directory, os.path.basename(file)) if directory else file) + ".dagman.out"


def load_dag_settings(environ: Mapping[str, str], config: str = "") -> Settings:
    """Load the pool's configuration, overridden by the DAG's `config` file."""
    settings = load(environ, "DAGMAN")
    if config := config or settings.get_text("DAGMAN_CONFIG_FILE"):
        try:
            text = read_text_file(config)
        except MacroError:
            raise DagError(f"Can't read DAGMan config file: {config}") from None
        for statement in Reader(settings.scope).read_text(text, config):
            if not isinstance(statement, Definition):
                raise ConfigError("expected NAME = value", statement.file, statement.line)
            settings.add_definition(statement)
    return settings
