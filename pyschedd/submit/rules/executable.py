"""Rules for what a job runs: its universe, initial directory, executable, arguments and environment."""

import os
from collections.abc import Mapping

from pyschedd.classad import job_arguments as syntax
from pyschedd.common.constants import LOCAL, SCHEDULER, VANILLA
from pyschedd.settings import literals
from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.column_ops import PLACEHOLDER_MARKER, map_column
from pyschedd.submit.context import SubmitContext
from pyschedd.submit.errors import SubmitCheckError, SubmitError, SubmitRejectedError
from pyschedd.submit.rules import container

INITIAL_DIRECTORY_KEYS = ("initialdir", "iwd", "initial_dir", "job_iwd")
_UNIVERSES = {"vanilla": VANILLA, "scheduler": SCHEDULER, "local": LOCAL} | dict.fromkeys(
    container.CONTAINER_UNIVERSES, VANILLA
)
_UNSUPPORTED_UNIVERSES = ("globus", "grid", "java", "mpi", "parallel", "vm")
_QUOTING_CHARACTERS = syntax.WHITESPACE + "\"'\\"


def set_universe(jobs: JobSubset) -> None:
    text = jobs.get_text("universe", "jobuniverse") or jobs.get_knob("DEFAULT_UNIVERSE") or "vanilla"
    name = text.strip().lower()
    number = _UNIVERSES.get(name) or literals.parse_integer_literal(name)
    if number in _UNIVERSES.values():
        jobs.set_attribute("JobUniverse", number)
        container.set_image(jobs, name)
    elif name == "standard":
        raise SubmitError("'Standard' is not a supported universe.")
    elif number or name in _UNSUPPORTED_UNIVERSES:
        raise SubmitRejectedError(
            f"universe = {text} is not supported: use vanilla, container, docker, local or scheduler"
        )
    else:
        raise SubmitError(f"I don't know about the '{text}' universe.")


def set_initial_directory(jobs: JobSubset) -> None:
    directories = [jobs.context.directory]
    if jobs.has_command(*INITIAL_DIRECTORY_KEYS):
        directories = file_checks.join_paths(directories, jobs.get_text_column(*INITIAL_DIRECTORY_KEYS))
        for directory in dict.fromkeys(directories):
            if not os.access(directory + "/", os.X_OK):
                raise SubmitError(f"No such directory: {directory}")
    jobs.set_attribute_column("Iwd", directories)
    jobs.builder.macros.scope.directory = directories[0]


def set_executable(jobs: JobSubset) -> None:
    jobs.select_command("copy_to_spool", "copytospool")  # No warning that it is unused without an executable
    has_shell = jobs.has_command("shell")
    is_optional = jobs.context.is_interactive or container.is_container_job(jobs)
    if has_shell or (is_optional and not jobs.has_command("executable", "cmd")):
        jobs.set_attribute("Cmd", "/bin/sh" if has_shell else "")
        jobs.set_attribute("TransferExecutable", False)
        return
    is_transferred = not _is_transfer_disabled(jobs)
    if not is_transferred:
        jobs.set_attribute("TransferExecutable", False)
    is_lenient = jobs.get_text("skip_filechecks").lower() == "warn"
    if not jobs.has_command("executable", "cmd"):
        raise SubmitError("No 'executable' parameter was provided")
    names = jobs.get_text_column("executable", "cmd")
    file_checks.reject_urls(names, "list a URL in transfer_input_files, not as the executable")
    if is_transferred and jobs.context.checks_executable:
        for name in dict.fromkeys(names):
            _check_executable(jobs.context, name, is_lenient)
    jobs.set_attribute_column(
        "Cmd", file_checks.join_paths([jobs.context.directory], names) if is_transferred else names
    )
    # The daemon consumes this attribute, so a dry run does not show it.
    if jobs.get_boolean("copy_to_spool", "copytospool") and not jobs.context.is_dry_run:
        jobs.set_attribute("CopyToSpool", True)


def _is_transfer_disabled(jobs: JobSubset) -> bool:
    text = jobs.get_text("transfer_executable", "transferexecutable").strip().lower()
    if not text and container.is_container_job(jobs):
        return jobs.context.settings.get_boolean(
            "SUBMIT_CONTAINER_NEVER_XFER_ABSOLUTE_CMD"
        ) and jobs.get_text("executable", "cmd").startswith("/")
    return text.startswith("f") or text in ("0", "no")


def _check_executable(context: SubmitContext, name: str, is_lenient: bool) -> None:
    if "$$" in name:
        return
    path, suggestion = context.resolve_path(name), ""
    try:
        message = "" if os.stat(path).st_size else f"Executable file {name} has zero length"
    except OSError as error:
        message = f"Can't access executable file {name}: {error.strerror}"
    if not message and _has_crlf_first_line(path):
        message = f"Executable file {name} is a script with CRLF (DOS/Windows) line endings."
        suggestion = (
            f"\nThis generally doesn't work, and you should probably run 'dos2unix {name}' "
            "-- or a similar tool -- before you resubmit."
        )
        is_lenient |= context.allows_crlf
    if message and not is_lenient:
        raise SubmitCheckError(message + suggestion)
    if message:
        context.file_warnings[message] = None


def _has_crlf_first_line(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            line = file.read(128).partition(b"\n")[0]
    except OSError:
        return False
    return line.startswith(b"#!") and line.endswith(b"\r")


def set_arguments(jobs: JobSubset) -> None:
    if jobs.has_command("shell"):
        jobs.set_attribute_column(
            "Arguments", jobs.rewrite_texts(_format_shell_arguments, _QUOTING_CHARACTERS, "shell")
        )
        return
    keys = _select_syntax_keys(jobs, ("arguments", "args"), "allow_arguments_v1")
    if not jobs.has_command(*keys):
        jobs.set_default("Arguments", "")
    elif _is_in_double_quotes(jobs, *keys):
        jobs.set_attribute_column(
            "Arguments", jobs.rewrite_texts(normalize_arguments, _QUOTING_CHARACTERS, *keys)
        )
    else:
        jobs.set_attribute_column("Args", jobs.rewrite_texts(normalize_arguments, _QUOTING_CHARACTERS, *keys))


def _select_syntax_keys(
    jobs: JobSubset, default_keys: tuple[str, str], allow_both_key: str
) -> tuple[str, ...]:
    name = default_keys[0]
    allows_both = jobs.get_boolean(allow_both_key)
    if not jobs.has_command(name + "2"):
        return default_keys
    if jobs.has_command(*default_keys) and not allows_both:
        raise SubmitError(
            f"If you wish to specify both '{name}' and\n'{name}2' for maximal compatibility with "
            f"different\nversions of Condor, then you must also specify\n{allow_both_key}=true."
        )
    return (name + "2",)


def _is_in_double_quotes(jobs: JobSubset, *keys: str) -> bool:
    first = jobs.get_segments(*keys)[0]
    if isinstance(first, str) and first.strip():
        return _starts_with_quote(first)
    texts = jobs.get_text_column(*keys)
    return '"' in "".join(texts) and jobs.require_uniform(list(map(_starts_with_quote, texts)))


def _starts_with_quote(text: str) -> bool:
    return text.lstrip(syntax.WHITESPACE).startswith('"')


def _format_shell_arguments(text: str) -> str:
    return syntax.format_arguments(["-c", text])


def normalize_arguments(text: str) -> str:
    try:
        if _starts_with_quote(text):
            return syntax.format_arguments(syntax.split_v2_arguments(syntax.remove_double_quotes(text)))
        return " ".join(syntax.split_v1_arguments(syntax.unescape_v1_arguments(text)))
    except syntax.QuotingError as error:
        raise SubmitError(f"{error}\nThe full arguments you specified were: {text}") from None


def set_environment(jobs: JobSubset) -> None:
    keys = _select_syntax_keys(jobs, ("environment", "env"), "allow_environment_v1")
    inherited = _get_inherited_variables(jobs)
    if not jobs.has_command(*keys):
        if jobs.has_command("getenv", "get_env") or not jobs.has_attribute("Environment"):
            jobs.set_attribute("Environment", syntax.format_environment(inherited))
    elif keys[0] not in jobs.definitions and not _is_in_double_quotes(jobs, "env"):
        jobs.set_attribute_column(
            "Env",
            map_column(lambda text: _format_v1_environment(inherited, text), jobs.get_text_column("env")),
        )
        jobs.set_attribute("EnvDelim", ";")
    else:

        def merge_environment(text: str) -> str | None:
            job_variables = _parse_environment(text)
            # Variables are sorted, so a template cannot represent names that vary between jobs.
            return (
                None
                if PLACEHOLDER_MARKER in "".join(job_variables)
                else syntax.format_environment(inherited | job_variables)
            )

        special_characters = _QUOTING_CHARACTERS + ("" if _is_in_double_quotes(jobs, *keys) else ";|")
        jobs.set_attribute_column(
            "Environment", jobs.rewrite_texts(merge_environment, special_characters, *keys)
        )


def _parse_environment(text: str) -> dict[str, str]:
    try:
        return syntax.parse_environment(text)
    except syntax.QuotingError as error:
        raise SubmitError(f"{error}\nThe environment you specified was: '{text}'") from None


def _format_v1_environment(inherited: Mapping[str, str], text: str) -> str:
    job_variables = _parse_environment(text)
    if ";" in "".join(job_variables.values()):
        raise SubmitRejectedError("env cannot hold a semicolon: use environment")
    merged = {name: value for name, value in inherited.items() if ";" not in value} | job_variables
    return ";".join(f"{name}={value}" for name, value in sorted(merged.items()))


def _get_inherited_variables(jobs: JobSubset) -> dict[str, str]:
    """Return the variables that getenv copies from the submitter's environment."""
    text, context = jobs.get_text("getenv", "get_env"), jobs.context
    copies_all = literals.to_boolean(text, context.now) if text else False
    if copies_all is False:
        return {}
    if copies_all and not context.settings.get_boolean("SUBMIT_ALLOW_GETENV"):
        raise SubmitError(
            "\ngetenv = true command not allowed because administrator has set SUBMIT_ALLOW_GETENV = false"
        )
    patterns = [] if copies_all else literals.split_list(text.lower().replace(";", " "))
    if [pattern for pattern in patterns if not pattern.startswith("!")] in (["yes"], ["on"]):
        context.add_hint(
            f"{jobs.location}: getenv = {text} asks for a variable of that name. Use true for all."
        )
    selected = syntax.filter_environment(context.environ, patterns)
    return {name: value for name, value in selected.items() if "\n" not in value}
