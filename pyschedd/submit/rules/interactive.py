"""Rules for `condor_submit -interactive`, whose job only keeps its slot for a shell."""

from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.rules.executable import normalize_arguments


def replace_command(jobs: JobSubset) -> None:
    """Run interactive_executable with interactive_args. OrigCmd keeps the executable to transfer."""
    if not jobs.context.is_interactive:
        return
    executable, arguments = jobs.get_text("interactive_executable"), jobs.get_text("interactive_args")
    is_transferred = jobs.get_attribute("TransferExecutable") is not False
    has_arguments = jobs.has_command("arguments", "args") and jobs.get_attribute("Arguments") not in (
        None,
        normalize_arguments(arguments),
    )
    jobs.set_default("JobDescription", "interactive job")
    if executable:
        if is_transferred:
            jobs.set_attribute_column("OrigCmd", jobs.get_attribute_column("Cmd"))
        jobs.set_attribute("Cmd", executable)
        jobs.set_attribute("TransferExecutable", False)
    if arguments:
        if has_arguments:
            jobs.set_attribute_column("OrigArguments", jobs.get_attribute_column("Arguments"))
        jobs.set_attribute("Arguments", normalize_arguments(arguments))
