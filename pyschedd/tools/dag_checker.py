"""condor_dag_checker."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator

from pyschedd.classad.formats import write_ads
from pyschedd.classad.python_values import cell_from_python
from pyschedd.common.errors import UsageError
from pyschedd.common.options import Command
from pyschedd.dag.description_check import find_description_errors
from pyschedd.dag.graph import CycleError, Dag, DagError, StatementError
from pyschedd.dag.options import DagOption, DagOptions, load_dag_settings
from pyschedd.dag.parser import read_dag
from pyschedd.dag.statistics import compute_statistics
from pyschedd.settings.settings import Settings

COMMAND = Command(
    "condor_dag_checker [OPTIONS] DAG_FILE...",
    "Report every error in DAG files, without submitting them.",
    [
        DagOption("json", help="Print the errors and statistics as JSON"),
        DagOption("stat|istics", help="Print the size and shape of each DAG"),
        DagOption("checkjdl", help="Also check the submit descriptions"),
        DagOption("checkscr|ipts", help="Also check that the scripts exist"),
        DagOption("checksub|dags", help="Also check the sub-DAGs"),
        DagOption("checkext|ernalfiles", help="All three of these checks"),
        DagOption("strict", help="Report missing submit files and sub-DAG files"),
        DagOption("use|dagdir", help="Read each DAG file in its own directory"),
        DagOption("allow|illegalchars", help="Allow + in node names"),
        DagOption("join|nodes", help="Count join nodes in the statistics (the default)"),
        DagOption("nojoin|nodes", help="Count direct edges instead"),
    ],
    "condor_dag_checker -checkexternalfiles diamond.dag",
)
_EXIT_USAGE = 2


def main(argv: list[str]) -> int:
    try:
        options = _parse_options(argv)
    except UsageError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return _EXIT_USAGE
    settings = load_dag_settings(os.environ)
    has_errors, records = False, []
    for file in options.files:
        dag, errors = _check_dag(file, options, settings, ())
        has_errors |= bool(errors)
        if "json" in options:
            records.append(_build_json_record(file, _get_statistics(dag, errors, options), errors))
        elif "statistics" in options:
            ad = {
                name: cell_from_python(value) for name, value in _get_statistics(dag, errors, options).items()
            }
            print(f"=== {file} statistics ===\n{write_ads([ad]).rstrip()}\n")
        elif errors:
            print(f"Detected {len(errors)} issue{'s' * (len(errors) > 1)} in {file}:")
            print("".join(f"\t* {error}\n" for error in errors))
    if "json" in options:
        print(json.dumps(records, indent=2))
    return int(has_errors)


def _parse_options(argv: list[str]) -> DagOptions:
    options = DagOptions(COMMAND.parse_arguments(argv))
    if "json" in options and "statistics" in options:
        raise UsageError("-json and -statistics cannot be combined")
    if not options.files:
        raise UsageError("no dag file specified")
    return options


def _check_dag(
    file: str, options: DagOptions, settings: Settings, ancestor_files: tuple[str, ...]
) -> tuple[Dag, list[DagError]]:
    errors: list[DagError] = []
    try:
        dag = read_dag(
            [file],
            use_dag_directories="usedagdir" in options,
            allows_plus_in_names="allowillegalchars" in options
            or settings.get_boolean("DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS"),
            on_error=errors.append,
        )
    except DagError as error:
        return Dag(), [error]
    if dag.config and not os.path.exists(dag.config):
        errors.append(DagError(f"the configuration file {dag.config} does not exist"))
    ancestor_files = (*ancestor_files, os.path.realpath(file))
    return dag, [*errors, *_check_external_files(dag, options, settings, ancestor_files)]


def _check_external_files(
    dag: Dag, options: DagOptions, settings: Settings, ancestor_files: tuple[str, ...]
) -> Iterator[DagError]:
    checks_descriptions, checks_scripts, checks_subdags = (
        name in options or "checkexternalfiles" in options
        for name in ("checkjdl", "checkscripts", "checksubdags")
    )
    if checks_descriptions:
        for node, cause in find_description_errors(dag, options, settings, os.environ):
            yield DagError(f"node {node.name} cannot be submitted: {cause}")
    for node in dag.nodes.values():
        for kind, script in node.scripts.items() if checks_scripts else ():
            if not os.path.exists(path := os.path.join(node.directory, script.argv[0])):
                yield DagError(f"the {kind} script of node {node.name}, {path}, does not exist")
        if (
            node.is_noop
            or node.text is not None
            or not (checks_subdags if node.is_subdag else checks_descriptions)
        ):
            continue
        if not os.path.exists(path := os.path.join(node.directory, node.file)):
            if "strict" in options:
                yield DagError(f"the file of node {node.name}, {path}, does not exist")
        elif os.path.realpath(path) in ancestor_files:
            yield DagError(f"node {node.name} runs {path} recursively")
        elif node.is_subdag:
            with contextlib.chdir(node.directory or "."):
                _, errors = _check_dag(node.file, options, settings, ancestor_files)
            yield from errors


def _get_statistics(dag: Dag, errors: list[DagError], options: DagOptions) -> dict[str, object]:
    cycle = next((error.cycle for error in errors if isinstance(error, CycleError)), "")
    statistics = compute_statistics(dag, options.get_flag("joinnodes", "nojoinnodes", True), bool(cycle))
    return statistics | ({"IsCyclic": True, "DetectedCycle": cycle} if cycle else {})


def _build_json_record(file: str, statistics: dict[str, object], errors: list[DagError]) -> dict[str, object]:
    records = [_build_error_record(file, error) for error in errors if not isinstance(error, CycleError)]
    return {
        "DagFile": file,
        **statistics,
        **({"NumErrors": len(records), "Errors": records} if records else {}),
    }


def _build_error_record(dag_file: str, error: DagError) -> dict[str, object]:
    if not isinstance(error, StatementError):
        return {"Reason": str(error), "SourceFile": dag_file, "SourceLine": 0}
    file, _, line = error.location.rpartition(":")
    command = {"DagCommand": error.keyword} if error.keyword else {}
    return {"Reason": error.reason, "SourceFile": file, "SourceLine": int(line), **command}
