"""condor_submit"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

from pyschedd.classad.cells import quote
from pyschedd.client import Client
from pyschedd.common.constants import HELD
from pyschedd.common.errors import NoDaemonError, PyscheddError, RefusedError, UsageError
from pyschedd.common.options import Command, Option, ParsedOption
from pyschedd.queue import job_checks
from pyschedd.queue.flocking import FlockConfig
from pyschedd.settings.errors import MacroError
from pyschedd.settings.loader import load
from pyschedd.settings.sources import read_text_file
from pyschedd.submit import ad_printer
from pyschedd.submit.api import Cluster, Submission
from pyschedd.submit.context import METHOD_CONDOR_SUBMIT, SubmitContext
from pyschedd.submit.description import DescriptionParser
from pyschedd.submit.errors import SubmitCheckError, SubmitError
from pyschedd.submit.queue_statement import get_queue_arguments, read_standard_input
from pyschedd.tools import spool_client, ssh_to_job, submit_hints
from pyschedd.tools.connection import SCHEDD_OPTIONS, connect_to_schedd
from pyschedd.tools.stdio import print_hint
from pyschedd_protocol.batch import Batch

COMMAND = Command(
    "condor_submit [OPTIONS] [NAME=VALUE...] [FILE | -]",
    "Queue the jobs that a submit description describes. Without a FILE it is read from standard input.\n"
    "NAME=VALUE is set before the description is read.",
    [
        Option("ter|se", help="Print only the ids of the first and last job"),
        Option("v|erbose", help="Print each job's ad"),
        *SCHEDD_OPTIONS,
        Option("a|ppend", "LINE", "Add a line just before each queue statement"),
        Option("q|ueue it|erate", "ARGUMENTS...", "The queue statement, for a description without one"),
        Option("table", "FILE", "Queue a job for each row of a comma-separated file with a header"),
        Option("b|atch-name", "NAME", "Name the batch, as condor_q shows it"),
        Option("batch-i|d", "ID", "Set JobBatchId"),
        Option("fi|le", "FILE", "The submit description"),
        Option("dry|-run", "FILE", "Queue nothing; write the ads to FILE (- for standard output)"),
        Option("du|mp", "FILE", "Like -dry-run, but look at no files"),
        Option("max|jobs", "N", "Queue nothing if there would be more than N jobs"),
        Option("sin|gle-cluster", help="Queue nothing if there would be more than one cluster"),
        Option("fa|ctory g|enerator", help="Submit as a job factory"),
        Option("dis|able", help="Do not open input and output files, whatever SUBMIT_SKIP_FILECHECKS says"),
        Option("u|nused", help="Turn off, or on, the warnings of unused lines"),
        Option("allow-cr|lf-script", help="Accept a script with DOS line endings"),
        Option("s|pool", help="Send the input files to the schedd; condor_transfer_data fetches the output"),
        Option("r|emote", "NAME", "Like -spool -name NAME"),
        Option("i|nteractive", help="Start a shell in the job, instead of its executable"),
        Option(
            "cap|abilities", unsupported_reason="there are no extended submit commands; use +Name = value"
        ),
        Option("digest", unsupported_reason="a job factory keeps no digest; use -dry-run"),
    ],
    "condor_submit job.sub\n"
    "condor_submit job.sub -append 'request_memory = 2GB'\n"
    "condor_submit executable=/bin/sleep 'arguments=$(Item)' -queue in 10 20 30",
)
_INTERACTIVE_DESCRIPTION = """
executable = $(interactive_executable)
arguments = $(interactive_args)
transfer_executable = false
environment = "TMOUT=7200"
notification = never
priority = 1000
request_memory = 512
queue
"""
_MULTIPLE_QUEUE_WARNING = """
Warning: Use of multiple queue statements in a single submit file is deprecated.
         This functionality will be removed in the 25.x feature series. To see
         how multiple queue statements can be converted into one visit:
https://htcondor.readthedocs.io/en/latest/auto-redirect.html?category=example&tag=convert-multi-queue-statements
"""


class SubmitOptions:
    """The parsed command line of condor_submit."""

    def __init__(self, argv: list[str]) -> None:
        self.parsed_options = list(COMMAND.parse_arguments(argv))
        self.parsed_options += [
            ParsedOption("name", option.values) for option in self.parsed_options if option.name == "remote"
        ]
        if any(option.name == "spool" and option.modifiers for option in self.parsed_options):
            raise UsageError("-spool:later is not supported: there is no condor_spool_input; use -spool")
        self.options_by_name = {option.name: option for option in self.parsed_options}
        self.file = self.output_mode = ""
        self.definitions: list[str] = []
        self.appended_lines: list[str] = []
        self.queue: str | None = None
        for option in self.parsed_options:
            self._add_option(option.name, " ".join(option.values))
        for name, attribute in (("batch-name", "JobBatchName"), ("batch-id", "JobBatchId")):
            if name in self.options_by_name:
                self.appended_lines.append(
                    f"MY.{attribute} = {_to_string_literal(self.options_by_name[name].value)}"
                )
        self.is_interactive = "interactive" in self.options_by_name
        if self.is_interactive and "factory" in self.options_by_name:
            raise UsageError("Interactive jobs cannot be materialized late")
        if self.is_interactive:
            self.appended_lines.append("MY.InteractiveJob = True")
        if self.queue and self.queue.endswith(" from") and self.file == "-":
            self._read_items_from_standard_input()
        self.output_mode = self.output_mode or ("verbose" if self.file == "-" else "")
        self.ads_file = self.options_by_name.get("dry-run") or self.options_by_name.get("dump")
        if self.ads_file and not self.file and self.needs_file and not self.is_interactive:
            raise UsageError(f"name a submit file: '{self.ads_file.value}' is where the ads would be written")

    def _add_option(self, name: str, value: str) -> None:
        if name in ("terse", "verbose"):
            self.output_mode = name
        elif name == "" and "=" in value:
            self.definitions.append(value)
        elif name in ("", "file"):
            self.file = value
        elif name == "append" and get_queue_arguments(value) is None:
            self.appended_lines.append(value)
        elif name in ("append", "queue", "table"):
            if self.queue is not None:
                raise UsageError("only one -queue command allowed")
            arguments = {"append": get_queue_arguments(value), "queue": value, "table": f"from table {value}"}
            self.queue = f" {arguments[name]}"

    def _read_items_from_standard_input(self) -> None:
        """Move the dash in `-queue from -` from the file argument to the queue statement."""
        self.queue = f"{self.queue} -"
        files = [option.value for option in self.parsed_options if option.name in ("", "file")]
        self.file = next((file for file in reversed(files) if file != "-" and "=" not in file), "")

    @property
    def needs_file(self) -> bool:
        return self.queue is None or not (self.definitions or self.appended_lines)


def _to_string_literal(text: str) -> str:
    return text if text.startswith('"') else quote(text)


def main(argv: list[str]) -> int:
    options = SubmitOptions(argv)
    context = _build_context(options)
    try:
        submit_run = _SubmitRun(options, context)
        submit_run.run()
    except SubmitError as error:
        if not error.format_report().startswith("\n"):
            print_hint("")  # HTCondor's text would continue the line "Submitting job(s)".
        _write_stderr(
            _format_file_warnings(context)
            + error.format_report()
            + _format_warnings(reversed(context.warnings))
        )
        if str(error) not in error.format_report():
            cause = f" ({error.__cause__})" if error.__cause__ else ""
            print_hint(f"{error.location or 'The cause'}: {' '.join(error.reason.split())}{cause}")
        return error.exit_status
    except RefusedError as error:
        step = "create proc" if error.code == "too-many-jobs" else "commit job submission into the queue."
        _write_stderr(f"\nERROR: Failed to {step}\n{'ERROR: ' * (error.code != 'too-many-jobs')}{error}\n")
        return 1
    except NoDaemonError as error:
        _write_stderr(f"\nERROR: {error}\n")
        return 1
    finally:
        for text in context.hints:
            print_hint(text)
    if options.is_interactive and not options.ads_file and submit_run.finished_clusters:
        return _run_interactive_session(options, submit_run.finished_clusters[-1][0])
    return 0


def _run_interactive_session(options: SubmitOptions, cluster_id: int) -> int:
    client = connect_to_schedd(options.parsed_options)
    try:
        return ssh_to_job.run_session(client, f"{cluster_id}.0")
    except PyscheddError:
        # A held job stays, since its reason is the diagnosis. A running one would only block its slot.
        client.remove(constraint=f"ClusterId == {cluster_id} && JobStatus != {HELD}")
        raise


def _build_context(options: SubmitOptions) -> SubmitContext:
    context = SubmitContext(load(os.environ, "SUBMIT"), os.environ, os.getcwd(), time.time())
    context.method = METHOD_CONDOR_SUBMIT
    context.file = "" if options.file == "-" else options.file or ("" if options.needs_file else "null")
    context.is_dry_run = options.ads_file is not None
    context.is_factory = "factory" in options.options_by_name
    context.is_spooled = not options.options_by_name.keys().isdisjoint(("spool", "remote"))
    context.is_interactive = options.is_interactive
    context.checks_executable = "dump" not in options.options_by_name
    context.allows_crlf = "allow-crlf-script" in options.options_by_name
    context.opens_files &= options.options_by_name.keys().isdisjoint(
        ("disable", "dump", "factory", "spool", "remote")
    )
    context.collects_hints = sys.stderr.isatty()
    return context


class _SubmitRun:
    def __init__(self, options: SubmitOptions, context: SubmitContext) -> None:
        self.options = options
        self.context = context
        self.has_heading = options.output_mode != "terse" and options.file != "-"
        self.has_summary = options.output_mode != "verbose"
        self.shows_progress = options.output_mode == ""
        # The id and size of each submitted or written cluster
        self.finished_clusters: list[tuple[int, int]] = []
        self.site_warnings: list[str] = []

    def run(self) -> None:
        options = self.options
        text = (
            self._read_interactive_description()
            if options.is_interactive
            else _read_description_text(options)
        )
        client = None if options.ads_file else connect_to_schedd(options.parsed_options)
        if "dump" in options.options_by_name and options.options_by_name["dump"].value == "-":
            self.has_summary = self.shows_progress = False
        elif self.has_heading:
            heading = "Dry-Run job(s)" if "dry-run" in options.options_by_name else "Storing job ClassAd(s)"
            sys.stdout.write("Submitting job(s)" if client else heading)
        description = DescriptionParser(self.context)
        try:
            submission = self._parse_description(description, text)
            self._check_limits(submission.size, len(clusters := submission.build_clusters()))
        except SubmitError:
            if client and any(statement.size for statement in description.statements):
                client.new_cluster()  # HTCondor has allocated an id by now, and users see the ids
            raise
        if not client:
            self._write_ads(clusters)
        elif clusters:
            self._submit_clusters(client, clusters)
        self._print_report(submission)
        if client and self.finished_clusters and self.context.collects_hints:
            submit_hints.print_mismatch_hints(client, self.finished_clusters)

    def _read_interactive_description(self) -> str:
        """Return the description of an interactive job. INTERACTIVE_SUBMIT_FILE keeps its own executable."""
        options, settings = self.options, self.context.settings
        if not options.file and (path := settings.get_text("INTERACTIVE_SUBMIT_FILE")):
            options.file = self.context.file = path
            return _read_description_text(options)
        options.definitions[:0] = [
            f"interactive_executable={settings.get_text('INTERACTIVE_SUBMIT_CMD_OVERRIDE')}",
            f"interactive_args={settings.get_text('INTERACTIVE_SUBMIT_ARGS_OVERRIDE')}",
        ]
        return _read_description_text(options) if options.file else _INTERACTIVE_DESCRIPTION

    def _parse_description(self, description: DescriptionParser, text: str) -> Submission:
        description.appended_lines, description.queue_override = (
            self.options.appended_lines,
            self.options.queue,
        )
        for definition in self.options.definitions:
            name, _, value = definition.partition("=")
            description.define_command(name.strip(), value.strip())
        description.parse_text(text, self.context.file or "<stdin>")
        description.finish_parsing()
        return Submission(description)

    def _check_limits(self, job_count: int, cluster_count: int) -> None:
        max_jobs = (
            self.options.options_by_name["maxjobs"].parse_integer()
            if "maxjobs" in self.options.options_by_name
            else 0
        )
        if 0 < max_jobs < job_count:
            self._print_progress(max_jobs)
            raise SubmitCheckError(f"Number of submitted jobs would exceed -maxjobs ({max_jobs})")
        if cluster_count > 1 and "single-cluster" in self.options.options_by_name:
            raise SubmitCheckError(
                "Number of submitted clusters would exceed 1 and -single-cluster was specified"
            )

    def _submit_clusters(self, client: Client, clusters: list[Cluster]) -> None:
        first_cluster_id = client.new_cluster(len(clusters))
        clusters_with_ids = list(enumerate(clusters, first_cluster_id))
        cluster_batches: list[Iterable[Batch]] = [
            cluster.iter_batches(cluster_id) for cluster_id, cluster in clusters_with_ids
        ]
        try:
            if self.options.output_mode == "verbose" or self.context.is_spooled:
                cluster_batches = [list(batches) for batches in cluster_batches]
            if self.context.is_spooled:
                self.site_warnings = spool_client.submit_with_spool(
                    client, first_cluster_id, cluster_batches
                ).warnings
            else:
                self.site_warnings = client.submit_batches(first_cluster_id, *cluster_batches).warnings
        except (SubmitError, RefusedError) as error:
            accepted_count = error.details.get("accepted") if isinstance(error, RefusedError) else None
            self._print_progress(
                accepted_count
                if isinstance(accepted_count, int)
                else sum(cluster.built_count for cluster in clusters)
            )
            raise
        for (cluster_id, cluster), batches in zip(clusters_with_ids, cluster_batches, strict=True):
            self.finished_clusters.append((cluster_id, cluster.size))
            if not cluster.is_factory:
                self._print_cluster(cluster_id, cluster, batches)

    def _print_cluster(self, cluster_id: int, cluster: Cluster, batches: Iterable[Batch]) -> None:
        self._print_progress(cluster.size)
        if self.options.output_mode == "verbose":
            for ad in ad_printer.iter_job_ads(batches, cluster_id, int(self.context.now)):
                sys.stdout.write(ad_printer.format_titled_ad(ad))

    def _write_ads(self, clusters: list[Cluster]) -> None:
        assert self.options.ads_file
        name, modifiers = self.options.ads_file.value, self.options.ads_file.modifiers.split(",")
        first_cluster_id = next((word[8:] for word in modifiers if word.startswith("cluster=")), "1")
        if not first_cluster_id.isdigit() or any(
            word not in ("", "full", f"cluster={first_cluster_id}") for word in modifiers
        ):
            raise UsageError("-dry-run takes only the modifiers full and cluster=N")
        with _open_output(name) as file:
            for cluster_id, cluster in enumerate(clusters, int(first_cluster_id)):
                self._write_cluster(file, cluster_id, cluster, "full" in modifiers)

    def _write_cluster(self, file: TextIO, cluster_id: int, cluster: Cluster, is_full: bool) -> None:
        first_ad = None
        batches = map(self._check_batch, cluster.iter_batches(cluster_id))
        for ad in ad_printer.iter_job_ads(batches, cluster_id, int(self.context.now)):
            if is_full:
                file.write("\n" + ad_printer.format_full_ad(ad))
            else:
                file.write("\n" + ("" if first_ad else ad_printer.format_cluster_ad(ad)))
                first_ad = first_ad or ad
                file.write(ad_printer.format_proc_ad(ad, first_ad))
            if self.options.output_mode == "verbose":
                sys.stdout.write(ad_printer.format_titled_ad(ad))
            self._print_progress(1)
        self.finished_clusters.append((cluster_id, cluster.size))

    def _check_batch(self, batch: Batch) -> Batch:
        """Return `batch`, or raise the RefusedError with which the daemon would refuse it."""
        job_checks.check_frame(batch.frame, FlockConfig(self.context.settings))
        return batch

    def _print_progress(self, count: int) -> None:
        if self.shows_progress:
            sys.stdout.write("." * count)

    def _print_report(self, submission: Submission) -> None:
        _write_stderr(_format_file_warnings(self.context))
        if len(submission.description.statements) > 1:
            _write_stderr(_MULTIPLE_QUEUE_WARNING)
        if not self.finished_clusters and self.options.output_mode != "terse":
            name = self.context.file or "(stdin)"
            _write_stderr(f'\nWARNING: "{name}" has only empty "queue" commands -- no jobs queued\n')
        if self.site_warnings:
            _write_stderr(
                "\nWARNING: Committed job submission into the queue with the following warning(s):\n"
            )
            newest_first = reversed(dict.fromkeys(self.site_warnings))
            _write_stderr(_format_warnings(["|".join(f"QMGMT:0:{text}" for text in newest_first)]))
        if self.has_heading:
            print()
        verb = "dry-run" if "dry-run" in self.options.options_by_name else "submitted"
        for cluster_id, size in self.finished_clusters if self.has_summary else ():
            terse = f"{cluster_id}.0 - {cluster_id}.{size - 1}"
            print(
                terse
                if self.options.output_mode == "terse"
                else f"{size} job(s) {verb} to cluster {cluster_id}."
            )
        _write_stderr(_format_warnings(self.context.warnings))
        toggles = sum(option.name == "unused" for option in self.options.parsed_options)
        if (
            self.finished_clusters
            and self.context.settings.get_boolean("WARN_ON_UNUSED_SUBMIT_FILE_MACROS") != toggles % 2
        ):
            if self.options.output_mode == "verbose":
                print()
            _write_stderr(_format_warnings(submission.get_unused_warnings()))


def _read_description_text(options: SubmitOptions) -> str:
    if options.file in ("", "-"):
        return read_standard_input() if options.file or options.needs_file else ""
    try:
        return read_text_file(options.file)
    except MacroError as error:
        cause = error.__cause__.strerror if isinstance(error.__cause__, OSError) else error
        raise SubmitCheckError(f"Failed to open command file ({options.file}) ({cause})") from None


def _open_output(name: str) -> AbstractContextManager[TextIO]:
    if name == "-":
        return nullcontext(sys.stdout)
    try:
        return open(name, "w", encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        raise SubmitCheckError(f"Failed to open file -dry-run output file ({error.strerror})", name) from None


def _format_file_warnings(context: SubmitContext) -> str:
    return "".join(f"\nWARNING: {text}\n" for text in context.file_warnings)


def _format_warnings(texts: Iterable[str]) -> str:
    return "".join(f"WARNING: {text}\n" for text in texts)


def _write_stderr(text: str) -> None:
    """Write `text` to standard error, flushing standard output first to preserve the order."""
    if text:
        sys.stdout.flush()
        sys.stderr.write(text)
        sys.stderr.flush()
