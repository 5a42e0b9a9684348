"""`pyschedd bench`: queue throughput, of pyschedd and of any other schedd."""

import json
import os
import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from pyschedd.bench import interrupts
from pyschedd.bench.report import html_report, plot, terminal
from pyschedd.bench.results import Report
from pyschedd.bench.runner import BenchmarkPlan, BenchmarkRunner
from pyschedd.bench.workloads.catalog import DEFAULT_WORKLOADS, WORKLOADS, Workload
from pyschedd.cli.arguments import SubcommandParser
from pyschedd.common.errors import PyscheddError, UsageError
from pyschedd.tools.terminal import get_unfiltered

MAX_JOBS = 10_000_000
_AGAINST_OPTIONS = ("config", "against-up-to", "allow-running", "allow-restart")
_REPORT_RENDERERS: dict[str, Callable[[Report], str]] = {
    "html": html_report.render_html,
    "svg": plot.render_svg,
}


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = SubcommandParser(
        "bench [WORKLOAD[=SIZE,...] | all]... [OPTIONS]",
        "Time queue operations on a private pool, and check each result.\n\n"
        "Workloads, with their default number of jobs (those with * run if you name none):\n"
        + "\n".join(
            f"  {'*' if name in DEFAULT_WORKLOADS else ' '} {name:13}{workload.size:>7,}  {workload.summary}"
            for name, workload in WORKLOADS.items()
        ),
        examples="pyschedd bench\npyschedd bench sweep=10k,100k,1m --html sweep.html\n"
        "pyschedd bench sweep single --against",
    )
    parser.add_argument("workloads", nargs="*", default=list(DEFAULT_WORKLOADS), help=SUPPRESS)
    parser.add_argument(
        "--jobs", metavar="SIZE,...", help="Sizes of the workloads that fill a queue, as in 5000,100k,1m"
    )
    parser.add_argument(
        "--calls",
        metavar="N",
        default="20",
        help="Maximum number of jobs that `removal` removes one by one (default: 20)",
    )
    parser.add_argument(
        "--repeat", "--repeats", metavar="N", default="3", help="How often to run each workload (default: 3)"
    )
    parser.add_argument("--seed", metavar="N", default="1", help="Seed of the random jobs (default: 1)")
    parser.add_flag(
        "--python", "Use pyschedd.Client, and htcondor2 for the other schedd, instead of commands"
    )
    parser.add_flag("--wire", "Drive the private pool with HTCondor's own commands or bindings too")
    parser.add_repeatable_option("--set", "KNOB=VALUE", "Set a knob of the private pool")
    parser.add_argument(
        "--dir", metavar="DIRECTORY", help="Keep the pool and the jobs' files under it, to choose the disk"
    )
    parser.add_flag("--against", "Also measure the schedd that CONDOR_CONFIG and PATH reach")
    parser.add_argument("--config", metavar="FILE", help="With --against: that schedd's configuration")
    parser.add_argument("--against-up-to", metavar="SIZE", help="Skip larger sizes on that schedd")
    parser.add_flag("--allow-running", "Let `short` run jobs there")
    parser.add_flag("--allow-restart", "Let `restart` restart that schedd")
    parser.add_flag("--json", "Print one JSON value instead of the table")
    parser.add_argument(
        "--html", metavar="FILE", help="Write a page with the tables and plots of time against queue size"
    )
    parser.add_argument("--svg", metavar="FILE", help="Write the plots alone")
    return parser.parse_arguments(argv)


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv)
    files = {
        file_format: Path(file_name)
        for file_format in _REPORT_RENDERERS
        if (file_name := getattr(arguments, file_format)) is not None
    }
    plan = _build_plan(arguments, needs_plots=bool(files))
    for path in files.values():
        plot.require_matplotlib()
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise PyscheddError(f"cannot write {path}")
    with interrupts.raise_on_signal(), _show_progress_bar() as report_progress:
        report = BenchmarkRunner(plan, report_progress).run()
    if arguments.json:
        print(json.dumps(report.to_json(), indent=1))
    else:
        terminal.print_report(report)
    for file_format, path in files.items():
        path.write_text(_REPORT_RENDERERS[file_format](report), encoding="utf-8", errors="replace")
    failures = list(report.iter_failures())
    sys.stdout.flush()
    sys.stderr.writelines(f"Error: {failure}\n" for failure in failures)
    return int(bool(failures))


def _build_plan(arguments: Namespace, needs_plots: bool) -> BenchmarkPlan:
    for name in _AGAINST_OPTIONS:
        if not arguments.against and getattr(arguments, name.replace("-", "_")):
            raise UsageError(f"--{name} requires --against")
    environ = dict(os.environ)
    if config := arguments.config:
        if not os.path.isfile(config):
            raise UsageError(f"--config: there is no file {config}")
        environ["CONDOR_CONFIG"] = os.path.abspath(config)
    if not arguments.seed.isdecimal():
        raise UsageError(f"--seed needs an integer, not '{arguments.seed}'")
    return BenchmarkPlan(
        cases=list(dict.fromkeys(_iter_cases(arguments.workloads, arguments.jobs, needs_plots))),
        repeats=_parse_count(arguments.repeat, "--repeat"),
        max_calls=_parse_count(arguments.calls, "--calls"),
        seed=int(arguments.seed),
        directory=arguments.dir or None,
        knobs=arguments.set,
        use_python_api=arguments.python,
        use_cedar=arguments.wire,
        baseline_environ=environ if arguments.against else None,
        baseline_max_size=_parse_count(
            str(MAX_JOBS) if arguments.against_up_to is None else arguments.against_up_to, "--against-up-to"
        ),
        permissions={
            permission for permission in ("running", "restart") if getattr(arguments, f"allow_{permission}")
        },
    )


def _iter_cases(words: list[str], jobs: str | None, needs_plots: bool) -> Iterator[tuple[Workload, int]]:
    for word in words:
        name, has_sizes, explicit_sizes = word.lower().partition("=")
        if name != "all" and name not in WORKLOADS:
            raise UsageError(f"there is no workload '{word}'. Choose from: all, {', '.join(WORKLOADS)}")
        for workload in WORKLOADS.values() if name == "all" else [WORKLOADS[name]]:
            if has_sizes or (jobs and workload.fills_queue):
                texts = (explicit_sizes if has_sizes else jobs or "").split(",")
                sizes = sorted(_parse_count(text, name if has_sizes else "--jobs") for text in texts)
            elif needs_plots and workload.fills_queue:
                sizes = [workload.size // 25, workload.size // 5, workload.size]
            else:
                sizes = [workload.size]
            yield from ((workload, size) for size in sizes)


def _parse_count(text: str, option_name: str) -> int:
    digits = text.strip().lower().replace("k", "000").replace("m", "000000")
    if not (digits.isdecimal() and len(digits) < 20 and digits[0] != "0" and int(digits) <= MAX_JOBS):
        raise UsageError(f"{option_name} needs a number from 1 to 10m, such as 500 or 20k, not '{text}'")
    return int(digits)


@contextmanager
def _show_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar. It is redrawn only between operations, so that it does not affect their timing."""
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    console, is_hidden = Console(file=get_unfiltered(sys.stderr)), not sys.stderr.isatty()
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda text, fraction: bar.update(task, description=text, completed=fraction, refresh=True)
