"""The part of condor_submit_dag before submission: it validates a DAG and writes the DAGMan job's submit
file.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pyschedd.classad import job_arguments
from pyschedd.classad.cells import quote
from pyschedd.client.pool_lookup import find_pool_directory
from pyschedd.common import condor_version
from pyschedd.common.options import ParsedOption
from pyschedd.dag.graph import Dag, DagError
from pyschedd.dag.options import DagOptions, load_dag_settings
from pyschedd.dag.parser import SUBMIT_SUFFIX, read_dag, read_rescue_file
from pyschedd.dag.rescue import RescueFiles
from pyschedd.settings.macro_syntax import escape_macros
from pyschedd.settings.settings import Settings
from pyschedd.settings.sources import read_text_file, write_text_file

type LogFunction = Callable[[str], None]

_GENERATED_FILE_SUFFIXES = (SUBMIT_SUFFIX, ".lib.out", ".lib.err", ".dagman.log")
_GETENV = (
    "CONDOR_CONFIG,_CONDOR_*,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,USER,LANG,LC_ALL,ASAN_OPTIONS,"
    "LSAN_OPTIONS,BEARER_TOKEN,BEARER_TOKEN_FILE,XDG_RUNTIME_DIR"
)
_LIMIT_OPTIONS = ("MaxIdle", "MaxJobs", "MaxPre", "MaxPost", "MaxHold")
_FILES_EXIST_MESSAGE = """
Some file(s) needed by condor_dagman already exist. Either:
- Rename them
- Use the "-f" option to force them to be overwritten
\tor
- Use the "-update_submit" option to update the submit file and continue."""


class SubmitFileResult(NamedTuple):
    """`rescue_number` is that of the automatically selected rescue file, or 0."""

    dag: Dag
    settings: Settings
    rescue_number: int


def write_submit_file(
    options: DagOptions, environ: Mapping[str, str], log: LogFunction, ancestor_files: tuple[str, ...] = ()
) -> SubmitFileResult:
    """Validate the DAG, and write its .condor.sub file."""
    settings = load_dag_settings(environ, options.get_string("config"))
    dag = read_dag_with_options(options, settings)
    config = os.path.abspath(options.get_string("config")) if "config" in options else dag.config
    if dag.config not in ("", config):
        raise DagError(f"Conflicting DAGMan config files specified: {config} and {dag.config}")
    if config:
        settings = load_dag_settings(environ, config)
    if options.get_flag("do_recurse", "no_recurse", False):
        _write_subdag_submit_files(
            dag, options, environ, log, (*ancestor_files, os.path.realpath(options.files[0]))
        )
    rescue_files = RescueFiles(options, settings)
    if "force" in options:
        _remove_previous_run_files(options, rescue_files, log)
    rescue_number = rescue_files.select_number()
    if start_file := rescue_files.get_start_file(rescue_number):
        read_rescue_file(dag, start_file)
    elif "update_submit" not in options and not _has_interrupted_run(options):
        _check_no_files_exist(options)
    if "update_submit" in options:
        options = DagOptions(
            [*_read_previous_limits(options.files[0] + SUBMIT_SUFFIX), *options.parsed_options]
        )
    _remove_if_exists(options.halt_file)
    lines = _generate_submit_lines(options, dag, settings, environ, config)
    write_text_file(options.files[0] + SUBMIT_SUFFIX, "".join(f"{line}\n" for line in lines))
    return SubmitFileResult(dag, settings, 0 if options.has_start_file else rescue_number)


def _has_interrupted_run(options: DagOptions) -> bool:
    """Return whether a run has left its lock file, and so can be resumed from its nodes log."""
    try:
        with open(options.lock_file, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return bool(lock.read(1))
    except OSError:
        return False


def read_dag_with_options(options: DagOptions, settings: Settings) -> Dag:
    prefix_node_names = settings.get_boolean("DAGMAN_MUNGE_NODE_NAMES")
    return read_dag(
        options.files,
        use_dag_directories="usedagdir" in options,
        prefix_node_names=prefix_node_names,
        allows_plus_in_names=settings.get_boolean("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS"),
    )


def _write_subdag_submit_files(
    dag: Dag,
    options: DagOptions,
    environ: Mapping[str, str],
    log: LogFunction,
    ancestor_files: tuple[str, ...],
) -> None:
    for node in dag.nodes.values():
        if node.is_subdag:
            with contextlib.chdir(node.directory or "."):
                if os.path.realpath(node.file) not in ancestor_files:
                    write_submit_file(
                        options.build_subdag_options(node.file, options.get_integer("priority"), False),
                        environ,
                        log,
                        ancestor_files,
                    )


def _remove_previous_run_files(options: DagOptions, rescue_files: RescueFiles, log: LogFunction) -> None:
    rescue_files.rename_newer_files(rescue_files.get_requested_number(), log)
    for suffix in _GENERATED_FILE_SUFFIXES:
        _remove_if_exists(options.files[0] + suffix)


def _remove_if_exists(file: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(file)


def _check_no_files_exist(options: DagOptions) -> None:
    existing = [
        name for suffix in _GENERATED_FILE_SUFFIXES if os.path.exists(name := options.files[0] + suffix)
    ]
    if existing:
        raise DagError(
            "ERROR: ".join(f'"{name}" already exists.\n' for name in existing) + _FILES_EXIST_MESSAGE
        )


def _read_previous_limits(file: str) -> Iterator[ParsedOption]:
    for line in read_text_file(file).splitlines() if os.path.exists(file) else ():
        words = line.split() if line.startswith("arguments") else []
        for position, word in enumerate(words[:-1]):
            if word[1:] in _LIMIT_OPTIONS:
                yield ParsedOption(word[1:].lower(), [words[position + 1]])


def _generate_submit_lines(
    options: DagOptions, dag: Dag, settings: Settings, environ: Mapping[str, str], config: str
) -> Iterator[str]:
    file, program = options.files[0], options.get_string("dagman") or _find_dagman_executable(environ)
    env_get = [
        *options.get_strings("include_env"),
        *(",".join(text.split()) for text in dag.env_get_variables),
    ]
    env_set = [*options.get_strings("insert_env"), *dag.env_set_variables]
    extra_getenv = settings.get_text("DAGMAN_MANAGER_JOB_APPEND_GETENV")
    getenv = (
        "true"
        if extra_getenv.lower() == "true"
        else ",".join(filter(None, [_GETENV, *env_get, extra_getenv]))
    )
    yield f"# Filename: {file}{SUBMIT_SUFFIX}"
    yield f"# Generated by condor_submit_dag {' '.join(options.files)} "
    yield "universe    = scheduler"
    yield f"executable  = {escape_macros(program)}"
    yield f"getenv      = {getenv}"
    yield f"output      = {escape_macros(file)}.lib.out"
    yield f"error       = {escape_macros(file)}.lib.err"
    yield f"log         = {escape_macros(file)}.dagman.log"
    if name := options.get_string("batch-name").strip('"'):
        yield f"My.JobBatchName = {quote(name)}"
    yield "remove_kill_sig = SIGUSR1"
    yield 'My.OtherJobRemoveRequirements = "DAGManJobId =?= $(cluster)"'
    yield "My.IsDaemonCore = True"
    yield "# A DAGMan that is killed is started again, and goes on from its log."
    yield f"on_exit_remove = {settings.get_text('DAGMAN_ON_EXIT_REMOVE')}"
    argv = map(escape_macros, _generate_arguments(options, settings, program, env_get, env_set))
    yield f"arguments = {job_arguments.add_double_quotes(job_arguments.format_arguments(argv))}"
    variables = _build_environment(options, settings, environ, env_set, config)
    yield f"environment = {job_arguments.add_double_quotes(job_arguments.format_environment(variables))}"
    if "notification" in options:
        yield f"notification = {options.get_string('notification')}"
    if insert_file := options.get_string("insert_sub_file") or settings.get_text("DAGMAN_INSERT_SUB_FILE"):
        yield from read_text_file(insert_file).splitlines()
    yield from (f"My.{line}" for line in dag.attributes)
    yield from options.get_strings("append")
    yield "queue"


def _find_dagman_executable(environ: Mapping[str, str]) -> str:
    directories = [f"{find_pool_directory(environ)}/bin", *os.get_exec_path(environ)]
    for directory in directories:
        if os.access(program := os.path.abspath(f"{directory}/condor_dagman"), os.X_OK):
            return program
    raise DagError("Failed to locate condor_dagman executable in PATH")


def _generate_arguments(
    options: DagOptions, settings: Settings, program: str, env_get: list[str], env_set: list[str]
) -> Iterator[str]:
    """Yield the arguments in HTCondor's order and letter case, so that its condor_dagman accepts them too."""

    def forward_options(*option_names: str) -> Iterator[str]:
        names = {option_name.lower(): option_name for option_name in option_names}
        last_by_name = {option.name: option for option in options.parsed_options}
        for name, option_name in names.items():
            yield from [f"-{option_name}", *last_by_name[name].values] if name in last_by_name else ()

    for limit in _LIMIT_OPTIONS:
        options.get_integer(limit.lower())  # Reject an invalid value before DAGMan runs.
    yield from ("-f", "-l", ".", *forward_options("Debug"), "-Lockfile", f"{options.files[0]}.lock")
    yield from (word for file in options.files for word in ("-Dag", file))
    yield from forward_options(*_LIMIT_OPTIONS)
    runs_post = options.get_flag("alwaysrunpost", "dontalwaysrunpost", False)
    yield from forward_options("AlwaysRunPost" if runs_post else "DontAlwaysRunPost", "DoRecovery")
    yield from ("-CsdVersion", condor_version.CONDOR_VERSION)
    yield from forward_options("Priority") if options.get_integer("priority") else ()
    yield from (
        *forward_options("load_save", "RescueFile", "DryRun", "verbose", "notification"),
        "-dagman",
        program,
    )
    yield from forward_options("UseDagDir", "outfile_dir")
    yield from ("-AutoRescue", str(int(options.is_auto_rescue_enabled(settings))))
    yield from forward_options("DoRescueFrom", "AllowVersionMismatch", "import_env")
    yield from (word for text in env_get for word in ("-include_env", text))
    yield from (word for text in env_set for word in ("-insert_env", text))
    yield from forward_options("do_recurse") if options.get_flag("do_recurse", "no_recurse", False) else ()
    suppresses_notification = options.get_flag("suppress_notification", "dont_suppress_notification", False)
    yield from forward_options(
        f"{'' if suppresses_notification else 'dont_'}suppress_notification",
        "SubmitMethod",
        "force",
        "update_submit",
    )


def _build_environment(
    options: DagOptions, settings: Settings, environ: Mapping[str, str], env_set: list[str], config: str
) -> dict[str, str]:
    variables = {}
    if "import_env" in options:
        # A submit file line cannot contain a line break, and would expand macros.
        variables = {name: escape_macros(value) for name, value in environ.items() if "\n" not in value}
    for text in env_set:
        variables |= job_arguments.parse_environment(text)
    variables |= {"_CONDOR_DAGMAN_LOG": escape_macros(options.debug_log), "_CONDOR_MAX_DAGMAN_LOG": "0"}
    # With these, HTCondor's DAGMan and the nodes' tools find the schedd without a collector.
    for knob in ("SCHEDD_DAEMON_AD_FILE", "SCHEDD_ADDRESS_FILE"):
        if path := settings.get_text(knob):
            variables[f"_CONDOR_{knob}"] = escape_macros(path)
    return variables | ({"_CONDOR_DAGMAN_CONFIG_FILE": escape_macros(config)} if config else {})
