"""Rules for a job's files: standard streams, transfer lists, transfer modes and sizes."""

from pyschedd.submit import file_checks
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.column_ops import map_column, zip_columns
from pyschedd.submit.errors import SubmitError, TransferError
from pyschedd.submit.units import parse_size

# accepted value -> canonical value
_SHOULD_TRANSFER_VALUES = {
    **dict.fromkeys(("yes", "true", "always"), "YES"),
    **dict.fromkeys(("no", "false", "never"), "NO"),
    **dict.fromkeys(("if_needed", "auto"), "IF_NEEDED"),
}
_WHEN_TO_TRANSFER_VALUES = {
    **dict.fromkeys(("", "on_exit", "onexit", "no", "false", "never"), "ON_EXIT"),
    **dict.fromkeys(("on_exit_or_evict", "yes", "true", "always"), "ON_EXIT_OR_EVICT"),
    **dict.fromkeys(("on_success", "onsuccess"), "ON_SUCCESS"),
}
_INPUT_KEYS = ("transfer_input_files", "transferinputfiles")
_OUTPUT_KEYS = ("transfer_output_files", "transferoutputfiles")
_REMAP_KEYS = ("transfer_output_remaps", "transferoutputremaps")


def set_standard_input(jobs: JobSubset) -> None:
    _set_stream(jobs, "input", "In")


def set_standard_output(jobs: JobSubset) -> None:
    _set_stream(jobs, "output", "Out")


def set_standard_error(jobs: JobSubset) -> None:
    _set_stream(jobs, "error", "Err")


def _set_stream(jobs: JobSubset, key: str, name: str) -> None:
    lowercase_name = name.lower()
    is_transferred = jobs.get_boolean("transfer_" + key, "transfer" + lowercase_name) is not False
    is_streamed = bool(jobs.get_boolean("stream_" + key, "stream" + lowercase_name))
    if jobs.has_command(key, "std" + lowercase_name):
        paths = jobs.get_text_column(key, "std" + lowercase_name)
        if is_streamed or not is_transferred:
            file_checks.reject_urls(paths, f"{key} must be transferred, and not streamed, to be a URL")
        jobs.set_attribute_column(name, paths)
        is_transferred &= not (
            file_checks.NULL_DEVICE in paths
            and jobs.require_uniform([path == file_checks.NULL_DEVICE for path in paths])
        )
        if is_transferred:
            file_checks.check_files(jobs, paths, are_outputs=key != "input")
    else:
        jobs.set_default(name, file_checks.NULL_DEVICE)
        is_transferred &= jobs.get_attribute(name) != file_checks.NULL_DEVICE
    if is_transferred:
        jobs.select_command("stream_" + key, "stream" + lowercase_name)
        jobs.set_attribute("Stream" + name, is_streamed)
    else:
        jobs.select_command("transfer_" + key, "transfer" + lowercase_name)
        jobs.set_attribute("Transfer" + name, False)


def set_transfer_modes(jobs: JobSubset) -> None:
    when_keys = ("whentotransferoutput", "when_to_transfer_output")
    when_to_transfer = jobs.get_text(*when_keys).strip() or str(
        jobs.get_attribute("WhenToTransferOutput") or ""
    )
    if when_to_transfer.lower() not in _WHEN_TO_TRANSFER_VALUES:
        raise TransferError(
            f"invalid value ({when_to_transfer}) for WhenToTransferOutput. "
            "Please either specify ON_EXIT, or ON_EXIT_OR_EVICT and try again."
        )
    should_transfer = _resolve_should_transfer(jobs, when_to_transfer)
    jobs.set_attribute("ShouldTransferFiles", should_transfer)
    if should_transfer == "NO":
        _reject_transfer_commands(jobs)
    else:
        jobs.select_command(*when_keys)
        jobs.set_attribute("WhenToTransferOutput", _WHEN_TO_TRANSFER_VALUES[when_to_transfer.lower()])
    if should_transfer != "YES" and (domain := jobs.get_knob("FILESYSTEM_DOMAIN")):
        jobs.set_default("FileSystemDomain", domain)


def _resolve_should_transfer(jobs: JobSubset, when_to_transfer: str) -> str:
    text = jobs.get_text("shouldtransferfiles", "should_transfer_files").strip()
    text = text or str(jobs.get_attribute("ShouldTransferFiles") or "")
    should_transfer = _SHOULD_TRANSFER_VALUES.get(
        (text or jobs.get_knob("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES")).lower(), "IF_NEEDED"
    )
    if text and text.lower() not in _SHOULD_TRANSFER_VALUES:
        raise TransferError(
            f"invalid value ({text}) for ShouldTransferFiles. "
            "Please either specify YES, NO, or IF_NEEDED and try again."
        )
    if when_to_transfer and should_transfer == "NO":
        raise TransferError(
            f"WhenToTransferOutput specified as {when_to_transfer} yet ShouldTransferFiles "
            f"defined as {text or should_transfer}. "
            "Please remove this contradiction from your submit file and try again."
        )
    if (
        _WHEN_TO_TRANSFER_VALUES[when_to_transfer.lower()] != "ON_EXIT_OR_EVICT"
        or should_transfer != "IF_NEEDED"
    ):
        return should_transfer
    if not text:
        return "YES"
    raise TransferError(
        '"when_to_transfer_output = ON_EXIT_OR_EVICT" and "should_transfer_files = IF_NEEDED" are '
        "incompatible. The behavior of these two settings together would produce incorrect file access "
        "in some cases. Please decide which one of those two settings you're more interested in. If you "
        'really want "IF_NEEDED", set "when_to_transfer_output = ON_EXIT". If you really want '
        '"ON_EXIT_OR_EVICT", please set "should_transfer_files = YES". After you have corrected this '
        "incompatibility, please try running condor_submit again.\n"
    )


def _reject_transfer_commands(jobs: JobSubset) -> None:
    lists = [f'"{keys[0]}"' for keys in (_INPUT_KEYS, _OUTPUT_KEYS) if jobs.has_command(*keys)]
    if lists:
        raise TransferError(
            f"you specified files you want Condor to transfer via {' and '.join(lists)}, "
            "but you disabled should_transfer_files."
        )
    for name in ("In", "Out", "Err"):
        file_checks.reject_urls(
            [*map(str, jobs.get_attribute_column(name))], "a URL needs should_transfer_files"
        )
    if jobs.get_boolean("transfer_executable", "transferexecutable"):
        raise TransferError(
            "You explicitly requested that the executable be transfered, but for this to work, you must "
            "enable Condor's file transfer functionality. You need to define either: "
            '"when_to_transfer_output = ON_EXIT" or "when_to_transfer_output = ON_EXIT_OR_EVICT". '
            'Optionally, you can define "should_transfer_files = IF_NEEDED" if you do not want any files '
            "to be transfered if the job executes on a machine in the same FileSystemDomain. See the "
            "Condor manual for more details."
        )


def set_transfer_lists(jobs: JobSubset) -> None:
    if jobs.has_command(*_INPUT_KEYS):
        lists = jobs.rewrite_texts(_normalize_file_list, ', \t"', *_INPUT_KEYS)
        jobs.set_attribute_column("TransferInput", [names or None for names in lists])
        if jobs.context.opens_files:
            for name in jobs.require_uniform(lists).split(","):
                file_checks.check_files(jobs, [name], are_outputs=False)
    if jobs.has_command(*_OUTPUT_KEYS):
        jobs.set_attribute_column(
            "TransferOutput", jobs.rewrite_texts(_normalize_file_list, ', \t"', *_OUTPUT_KEYS)
        )
    if jobs.has_command(*_REMAP_KEYS):
        remaps = jobs.rewrite_texts(file_checks.strip_quotes, ' \t"', *_REMAP_KEYS)
        jobs.set_attribute_column("TransferOutputRemaps", [remap or None for remap in remaps])


def _normalize_file_list(text: str) -> str:
    return ",".join(
        filter(None, (name.strip(" \t\r\n") for name in file_checks.strip_quotes(text).split(",")))
    )


def set_size_attributes(jobs: JobSubset) -> None:
    """Set the size attributes.

    The default disk request depends on the input sizes, so each input is measured, once.
    """
    size_cache: dict[str, int] = {}

    def sum_sizes(job: tuple[str, ...]) -> int:
        directory, *names = job
        size = 0
        for name in filter(None, names):
            path = name if name.startswith("/") else f"{directory}/{name}"
            if path not in size_cache:
                size_cache[path] = file_checks.get_size_kib(path)
            size += size_cache[path]
        return size

    def sum_input_sizes(job: tuple[str, str, str, str | None]) -> int:
        return sum_sizes((*job[:3], *job[3].split(","))) if job[3] else sum_sizes(job[:3])

    directories, executables = jobs.get_attribute_column("Iwd"), jobs.get_attribute_column("Cmd")
    has_one_size = len(executables) == 1 and str(executables[0]).startswith("/")
    executable_sizes = map_column(
        sum_sizes, zip_columns(directories[:1] if has_one_size else directories, executables)
    )
    jobs.set_attribute_column("ExecutableSize", executable_sizes)
    jobs.set_attribute_column(
        "ImageSize", _parse_size_command(jobs, "image_size", "imagesize") or executable_sizes
    )
    if explicit_usage := _parse_size_command(jobs, "disk_usage", "diskusage"):
        jobs.set_attribute_column("DiskUsage", explicit_usage)
    stdin = (
        [file_checks.NULL_DEVICE]
        if jobs.get_attribute("TransferIn") is False
        else jobs.get_attribute_column("In")
    )
    usages = map_column(
        sum_input_sizes,
        zip_columns(directories, executables, stdin, jobs.get_attribute_column("TransferInput")),
    )
    jobs.cause = None
    jobs.set_attribute_column("TransferInputSizeMB", map_column(lambda size: (size + 1023) // 1024, usages))
    if not explicit_usage:
        jobs.set_attribute_column("DiskUsage", usages)


def _parse_size_command(jobs: JobSubset, *keys: str) -> list[int]:
    def parse_kilobytes(text: str) -> int:
        kilobytes = parse_size(text, 1024)
        if not kilobytes:
            raise SubmitError(f"'{text}' is not valid for {keys[0]}. It must be >= 1")
        return kilobytes

    return map_column(parse_kilobytes, jobs.get_text_column(*keys)) if jobs.has_command(*keys) else []
